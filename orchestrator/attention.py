"""Choose which chains to measure at a tick. In a large fabric, those that are calm take turns.

Heartbeats and must_drop probes go on for all, so no failure is noticed later for it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from chains.gauge import FLOOD_MIN_PPS
from chains.model import Chain, joined
from orchestrator.lineup import Lineup
from orchestrator.member import Member
from orchestrator.ports import Ports

# Up to this many instances, all are measured at every tick.
FEW_MEMBERS = 16

# Otherwise all counters are read this often, and a calm chain is measured at one in this many of those sweeps.
SWEEP_S = 0.1
TURNS = 8

# A chain whose edges take in this much more than when it was last measured is followed closely for this long.
SURGE = 1.2
RESTLESS_S = 1.0


@dataclass(eq=False)
class Group:
    """Chains that share functions, and so can only be planned together."""

    chains: list[Chain]
    functions: list[str]
    members: list[Member]
    switches: set[str]
    measured_pps: float = 0.0
    restless_s: float = -inf


class Attention:
    def __init__(self, lineup: Lineup, ports: Ports) -> None:
        self._ports, topology = ports, lineup.topology
        self.thrifty = len(lineup.members) > FEW_MEMBERS
        ties = ([chain.name for chain in topology.chains_through(name)] for name in lineup.pools)
        self._groups = []
        for names in joined(topology.chains, ties):
            chains = [chain for name, chain in topology.chains.items() if name in names]
            functions = list(dict.fromkeys(name for chain in chains for name in chain.functions))
            members = [member for name in functions for member in lineup.pools[name].members.values()]
            self._groups.append(
                Group(chains, functions, members, {name for chain in chains for name in topology.switches_of(chain)})
            )
        self._swept_s, self._sweeps = -inf, 0

    def restless(self, busy: Callable[[str], bool], now_s: float) -> list[Group]:
        """`busy` tells whether a chain's plan is changing or has classes."""
        if not self.thrifty:
            return self._groups
        for group in self._groups:
            if any(busy(chain.name) for chain in group.chains) or any(each.troubled(now_s) for each in group.members):
                group.restless_s = max(group.restless_s, now_s - RESTLESS_S + SWEEP_S)
        return [group for group in self._groups if now_s - group.restless_s < RESTLESS_S]

    def sweep_due(self, now_s: float) -> bool:
        return self.thrifty and now_s - self._swept_s >= SWEEP_S * 0.9

    def after_sweep(self, restless: Iterable[Group], now_s: float) -> list[Group]:
        """Those, and the calm ones whose turn it is or whose traffic has surged."""
        self._swept_s, self._sweeps, due = now_s, self._sweeps + 1, dict.fromkeys(restless)
        for at, group in enumerate(self._groups):
            edges = {port for chain in group.chains for port in chain.ports}
            rate_pps = sum(self._ports.received[port].rate_pps(now_s - SWEEP_S, now_s) for port in edges)
            if rate_pps > SURGE * group.measured_pps + FLOOD_MIN_PPS:
                group.restless_s = now_s
            if group.restless_s == now_s or (at + self._sweeps) % TURNS == 0:
                due[group], group.measured_pps = None, rate_pps
        return list(due)
