"""Give each class its route: the order that drops it soonest or, where several functions each drop a part, a split.

The split is a linear program, after Condon et al. (PODS 2006): share each class among its orders so that the busiest
function's utilisation is least.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import highspy
import numpy as np

from chains.capacity import Costs
from chains.crossings import Crossings
from chains.model import Order
from chains.streams import BUCKETS, Route, Stream, total_work

# A function that drops less than this share of a class has no say in its route.
MIN_DROP_SHARE = 0.1

# Among splits that are equally good for the busiest function, the one with less work in all wins.
_WORK_WEIGHT = 0.01

# And orders that are in use win over others. Many splits are equally good, and a leap between them brings new errors.
_NOVELTY_WEIGHT = 0.02


def droppers(drops: Mapping[str, float]) -> list[str]:
    return sorted((name for name in drops if drops[name] >= MIN_DROP_SHARE), key=lambda name: -drops[name])


def soonest(orders: Sequence[Order], name: str) -> Order:
    return min(orders, key=lambda order: order.index(name))


@dataclass(frozen=True)
class Mixed:
    """A stream that several functions each drop a part of."""

    stream: Stream
    orders: Sequence[Order]
    divisible: bool = True


def split(mixed: Sequence[Mixed], fixed: Sequence[Stream], costs: Mapping[str, Costs]) -> list[Route]:
    """Routes for the mixed streams, given the streams whose routes stay as they are."""
    names = list(costs)
    base = np.array(list(total_work(fixed, costs).values()))
    works = [_works(each, names, costs) for each in mixed]
    in_use = [dict(each.stream.route) for each in mixed]
    novel = [order not in used for each, used in zip(mixed, in_use, strict=True) for order in each.orders]
    shares = _solve(works, base, np.array(novel, dtype=float) / len(mixed))
    # Shares are rounded down to buckets, and each bucket left over goes where it burdens the busiest function least.
    totals = base + sum(share @ work for share, work in zip(shares, works, strict=True))
    routes = []
    for each, share, work in zip(mixed, shares, works, strict=True):
        totals = totals - share @ work
        step = 1 if each.divisible else BUCKETS
        buckets = np.floor(share * BUCKETS / step + 1e-6) * step
        while buckets.sum() < BUCKETS:
            wanted = np.flatnonzero(share > 1e-6) if each.divisible else np.arange(len(share))
            busiest = (totals + (buckets @ work + step * work[wanted]) / BUCKETS).max(axis=1)
            buckets[wanted[busiest.argmin()]] += step
        totals = totals + buckets @ work / BUCKETS
        routes.append(tuple((each.orders[at], int(buckets[at])) for at in map(int, np.flatnonzero(buckets))))
    return routes


def rerouted(mixed: Sequence[Mixed], routes: Sequence[Route]) -> list[Stream]:
    return [replace(each.stream, route=route) for each, route in zip(mixed, routes, strict=True)]


Matrix = np.ndarray[tuple[int, ...], np.dtype[np.float64]]


def _works(mixed: Mixed, names: Sequence[str], costs: Mapping[str, Costs]) -> Matrix:
    """`streams.work` for every order at once: a row for each order, a column for each function or trunk."""
    stream = mixed.stream
    drops = np.array([stream.drops.get(name, 0.0) for name in names])
    ahead, visited = _precedence(tuple(mixed.orders), tuple(names), stream.crossings)
    passed = np.maximum(visited - ahead @ drops - drops, 0)
    pass_s, drop_s = np.array([(costs[name].pass_s, costs[name].drop_s) for name in names]).T
    return np.asarray(stream.rate_pps * (passed * pass_s + drops * drop_s))


@lru_cache(maxsize=256)
def _precedence(orders: tuple[Order, ...], names: tuple[str, ...], crossings: Crossings) -> tuple[Matrix, Matrix]:
    """By order, name and function, the visits that come after the function; and by order and name, all visits."""
    visited = np.array([[name in order for name in names] for order in orders], dtype=float)
    ahead = np.array(
        [[[a in order and b in order[: order.index(a)] for b in names] for a in names] for order in orders], dtype=float
    )
    for row, order in enumerate(orders):
        crossed = crossings.loads(order, 1.0, {})
        for function in order if crossed else ():
            left = crossings.loads(order, 1.0, {function: 1.0})
            for trunk in crossed.keys() & set(names):
                visited[row, names.index(trunk)] = crossed[trunk]
                ahead[row, names.index(trunk), names.index(function)] = crossed[trunk] - left[trunk]
    return ahead, visited


def _solve(works: Sequence[Matrix], base: Matrix, novelty: Matrix) -> list[Matrix]:
    """Columns: each stream's share in each order, then the busiest utilisation. Rows: functions, then streams."""
    sizes = [len(work) for work in works]
    shares, functions = np.vstack(works), len(base)
    columns = len(shares)
    values = np.hstack([shares, np.ones((columns, 1))])
    rows = np.hstack(
        [np.tile(np.arange(functions), (columns, 1)), functions + np.repeat(np.arange(len(works)), sizes)[:, None]]
    )

    program = highspy.HighsLp()
    program.num_col_, program.num_row_ = columns + 1, functions + len(works)
    program.col_cost_ = np.append(_WORK_WEIGHT * shares.sum(axis=1) + _NOVELTY_WEIGHT * novelty, 1.0)
    program.col_lower_, program.col_upper_ = np.zeros(columns + 1), np.full(columns + 1, highspy.kHighsInf)
    program.row_lower_ = np.append(np.full(functions, -highspy.kHighsInf), np.ones(len(works)))
    program.row_upper_ = np.append(-base, np.ones(len(works)))
    program.a_matrix_.start_ = np.append(np.arange(columns + 1) * (functions + 1), values.size + functions)
    program.a_matrix_.index_ = np.append(rows.ravel(), np.arange(functions))
    program.a_matrix_.value_ = np.append(values.ravel(), -np.ones(functions))

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(option, value)
    solver.passModel(program)
    solver.run()
    return np.split(np.maximum(solver.getSolution().col_value[:-1], 0), np.cumsum(sizes)[:-1])
