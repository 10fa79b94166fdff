"""Checks on how a config's chains lie across its switches: that links join them, and that the rules would fit."""

from collections import Counter
from collections.abc import Iterator, Mapping

from chains.labels import MAX_FUNCTIONS, Labels
from chains.model import Chain, Direction, Topology, joined
from chains.pools import MAX_INSTANCES, home, selections
from chains.transit import MAX_DELIVERIES, deliveries
from orchestrator.config.source import Problem, Where

MAX_SWITCHES = 64
MAX_LINKS = 256

# Each function doubles a chain's rules and each pool multiplies them. This many take a few seconds to install.
MAX_RULES = 50_000


def fabric_problems(topology: Topology, written: Mapping[Where, int]) -> Iterator[Problem]:
    for key, count, limit in (
        ("switches", len(topology.switches), MAX_SWITCHES),
        ("links", len(topology.links), MAX_LINKS),
    ):
        if count > limit:
            yield Problem((key,), f"more than {limit} {key}")
            return
    for index, link in enumerate(topology.links):
        if link.outside.switch == link.inside.switch and link.outside != link.inside:
            yield Problem(("links", index), f"both ends are on {link.outside.switch}; a link joins two switches")
    if ("links", len(topology.links)) not in written:  # Or else they are faulty, and were left out.
        yield from _connections(topology)
    sound = [chain for chain in topology.chains.values() if _sound(topology, chain)]
    yield from _sizes(topology, sound)
    yield from _tunnels(topology, sound)


def _connections(topology: Topology) -> Iterator[Problem]:
    groups = topology.linked_switches
    secure = joined(topology.switches, (link.switches for link in topology.links if link.encrypted))
    for chain in topology.chains.values():
        own = [name for name in topology.switches_of(chain) if name in topology.switches]
        for parts, kind in ((groups, "links"), *([(secure, "encrypted links")] if chain.encrypted else [])):
            if apart := [name for name in own if not any({name, own[0]} <= part for part in parts)]:
                yield Problem(
                    ("chains", chain.name),
                    f"{chain.name} spans {own[0]} and {apart[0]}, and no {kind} join them; declare some under links",
                )
                break


def _sound(topology: Topology, chain: Chain) -> bool:
    pools = [topology.functions.get(name) for name in chain.functions]
    return len(pools) <= MAX_FUNCTIONS and all(
        each and len(each.instances) <= MAX_INSTANCES and home(each) for each in pools
    )


def _sizes(topology: Topology, chains: list[Chain]) -> Iterator[Problem]:
    rules: Counter[str] = Counter()
    for chain in chains:
        pools = [topology.functions[name] for name in chain.functions]
        branches = sum(1 + 2 * len(selections(home(each))) for each in pools) / len(pools)
        states = 1 if chain.by_port else 1 << len(pools) - 1
        for switch in (each.exit(way).switch for each in topology.instances(pools) for way in Direction):
            rules[switch] += round(len(chain.arrivals) * states * branches)
            if rules[switch] > MAX_RULES:
                yield Problem(
                    ("chains", chain.name),
                    f"with {chain.name}, {switch} would hold more than {MAX_RULES} rules; "
                    "use fewer functions, instances or VLANs",
                )
                return


def _tunnels(topology: Topology, chains: list[Chain]) -> Iterator[Problem]:
    fabric_of = {name: at for at, group in enumerate(topology.linked_switches) for name in group}
    needed: Counter[int | None] = Counter()
    for chain in (each for each in chains if len(topology.switches_of(each)) > 1):
        labels = Labels(1, {name: slot for slot, name in enumerate(chain.functions)})
        fabric = fabric_of.get(chain.outside.switch)
        needed[fabric] += len({delivery for _, delivery in deliveries(topology, chain, labels)})
        if needed[fabric] > MAX_DELIVERIES:
            yield Problem(
                ("chains", chain.name),
                f"with {chain.name}, the links would need more than {MAX_DELIVERIES} VLAN ids; "
                "use fewer functions, instances or VLANs across switches",
            )
            return
