"""Which orders a chain may take. A constraint that holds in every ranking holds in any mix of them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import permutations

from chains.model import Chain, Order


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


def permitted_orders(chain: Chain) -> tuple[Order, ...]:
    return orders_of(chain.functions, chain.before)


@lru_cache(maxsize=1024)
def orders_of(functions: Order, before: tuple[tuple[str, str], ...]) -> tuple[Order, ...]:
    """Every permitted order, the given one first, so that ties fall towards it."""
    return tuple(order for order in permutations(functions) if all(order.index(a) < order.index(b) for a, b in before))
