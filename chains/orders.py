"""Which orders a chain may take. A constraint that holds in every ranking holds in any mix of them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import permutations

from chains.model import Chain, Order

# Up to this many functions every order is weighed. Eight would have 40,320.
FULL_SEARCH = 4


def next_function(ranking: Order, owed: Collection[str]) -> str | None:
    return next((name for name in ranking if name in owed), None)


def objection(chain: Chain, order: Sequence[str]) -> str | None:
    """Why the chain may not take this order, or None if it may."""
    if sorted(order) != sorted(chain.functions):
        return f"an order of {chain.name} names each of {', '.join(chain.functions)} exactly once"
    for first, second in chain.before:
        if order.index(first) > order.index(second):
            return f"{first} must come before {second} in {chain.name}"
    return None


def permitted_orders(chain: Chain, leaders: Sequence[str] = ()) -> tuple[Order, ...]:
    """The orders to choose from, the configured one first.

    For a long chain that is not all of them: only the `leaders`, the most pressing first, are brought to the front.
    """
    if len(chain.functions) <= FULL_SEARCH:
        return orders_of(chain.functions, chain.before)
    fronts = (front for size in range(FULL_SEARCH + 1) for front in permutations(leaders[:FULL_SEARCH], size))
    return tuple(
        dict.fromkeys(_ranked(chain, [*front, *(leaders if front else ()), *chain.functions]) for front in fronts)
    )


def _ranked(chain: Chain, wishes: Sequence[str]) -> Order:
    """Each function in turn, right behind those that must come before it."""
    order: list[str] = []

    def place(name: str) -> None:
        if name not in order:
            for first in (first for first, second in chain.before if second == name):
                place(first)
            order.append(name)

    for name in wishes:
        place(name)
    return tuple(order)


@lru_cache(maxsize=1024)
def orders_of(functions: Order, before: tuple[tuple[str, str], ...]) -> tuple[Order, ...]:
    """Every permitted order, the given one first, so that ties fall towards it."""
    return tuple(order for order in permutations(functions) if all(order.index(a) < order.index(b) for a, b in before))
