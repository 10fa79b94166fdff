"""Deal a function's traffic among its instances, and move no more of it than must move.

Traffic is dealt in shares, by the low bits of the outside address. Every packet of a connection, in both directions,
and every fragment of a datagram carries that address, whatever order it takes.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, product

from chains.model import Function
from chains.rules import Masked, aligned_runs

SHARE_BITS = 6
SHARES = 1 << SHARE_BITS

# With more, equal instances would differ by a quarter of their load.
MAX_INSTANCES = 16

Holders = tuple[str, ...]
"""The instance that holds each share. Empty if none does. Frames that are not IP go with the first share."""

_NOBODY = ("",) * SHARES


def allot(
    function: Function, held: Holders, usable: Collection[str], pick_up: Collection[str], parked: Collection[str] = ()
) -> Holders:
    """The shares of instances that are not usable must move. Others move only onto those that pick connections up."""
    if not usable:
        return ()
    function = _dealt_among(function, held, usable, pick_up, parked)
    weights = _weights(function, held, usable, pick_up)
    if not weights:
        return ()
    counts = Counter(name for name in held if name in weights)
    willing = [name for name in weights if name in pick_up or not held]
    for _ in range(SHARES - counts.total()):
        counts[min(willing or weights, key=lambda name: _claim(counts[name], weights[name]))] += 1
    while willing:
        taker = min(willing, key=lambda name: _claim(counts[name], weights[name]))
        giver = max(weights, key=lambda name: _claim(counts[name] - 1, weights[name]))
        if _claim(counts[taker], weights[taker]) >= _claim(counts[giver] - 1, weights[giver]):
            break
        counts.update({taker: 1, giver: -1})
    return _moved(held or _NOBODY, {name: counts[name] for name in weights}, (held and home(function)) or _NOBODY)


@lru_cache(maxsize=1024)
def home(function: Function) -> Holders:
    """The holders while every instance is well."""
    return allot(function, (), [each.name for each in function.instances], ())


def _dealt_among(
    function: Function, held: Holders, usable: Collection[str], pick_up: Collection[str], parked: Collection[str]
) -> Function:
    """The bulk lane holds shares only while the priority lane cannot. No standby stands in for a parked instance."""
    awake = [each for each in function.instances if each.name not in parked]
    front = {each.name for each in awake if not each.bulk and each.name in usable}
    behind = {each.name for each in awake if each.bulk and each.name in usable}
    stays_behind = not behind.isdisjoint(held) and front.isdisjoint(held) and front.isdisjoint(pick_up)
    return replace(function, instances=tuple(each for each in awake if each.bulk == (not front or stays_behind)))


def _weights(function: Function, held: Holders, usable: Collection[str], pick_up: Collection[str]) -> dict[str, int]:
    """A standby stands in for one instance, with that instance's weight, so that no other share moves."""
    standbys = [each.name for each in function.instances if each.standby and each.name in usable]
    standing_in = Counter(zip(home(function) or _NOBODY, held, strict=True)) if held else Counter()
    weights, absent = {}, {}
    for each in (each for each in function.instances if not each.standby):
        if each.name in usable:
            weights[each.name] = each.weight
        if each.name not in usable or (
            each.name not in pick_up and any(standing_in[each.name, name] for name in standbys)
        ):
            absent[each.name] = each.weight
    pairs = sorted(
        product(absent, standbys), key=lambda pair: (-standing_in[pair], pair[1] not in held, pair[1] not in pick_up)
    )
    for regular, standby in pairs:
        if regular in absent and standby not in weights:
            weights[standby] = absent.pop(regular)
    if not any(name in pick_up for name in weights):  # Nobody could take over from a standby that is no longer needed.
        weights |= {name: 1 for name in standbys if name in held and name not in weights}
    return weights


def _claim(count: int, weight: int) -> float:
    """Sainte-Laguë's rule, by which no instance loses a share because another has gone. The lowest is next."""
    return (count + 0.5) / weight if count > 0 else 0.0


def _moved(held: Holders, counts: Mapping[str, int], homes: Holders) -> Holders:
    """Shares go home first, so that an instance that returns gets back the ones that it had."""
    lacking = Counter(counts)
    lacking.subtract(held)
    holders = list(held)
    for homeward in (True, False):
        for share in reversed(range(SHARES)):
            if lacking[holders[share]] < 0:
                taker = homes[share] if homeward else next(name for name in reversed(list(counts)) if lacking[name] > 0)
                if lacking[taker] > 0:
                    lacking.update({holders[share]: 1, taker: -1})
                    holders[share] = taker
    return tuple(holders)


def address_bits(share: int) -> int:
    """The share's number, mirrored: neighbouring shares then agree in the lowest bits, and one mask selects them."""
    return int(f"{share:0{SHARE_BITS}b}"[::-1], 2)


@lru_cache(maxsize=1024)
def selections(holders: Holders) -> tuple[tuple[str, Masked], ...]:
    """The address bits that lead to each instance but the first share's, which takes whatever is left."""
    return tuple(_selections(holders))


def _selections(holders: Holders) -> Iterator[tuple[str, Masked]]:
    for name, group in groupby(range(SHARES), holders.__getitem__):
        shares = list(group)
        for start, size in aligned_runs(shares[0], shares[-1] + 1) if name != holders[0] else ():
            yield name, Masked(address_bits(start), SHARES // size - 1)
