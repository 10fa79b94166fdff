"""Turn a fabric's plan into each switch's table, with the rules that outlast a plan for the packets still under way."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import ceil, inf

from chains import headers as hdr
from chains.abilities import needs
from chains.blocks import Block, block_rules
from chains.compiler import compile_rules, lost_probe_rules, probed_port_rules
from chains.lingering import lingering
from chains.migration import Migration
from chains.model import Port, Topology
from chains.plan import Plan
from chains.rules import VLAN_PRESENT, Priority, Purpose, Rule, bind, rule
from chains.transit import Held
from orchestrator import clock
from orchestrator.attachment import Attachment
from orchestrator.migrated import Migrated
from orchestrator.ports import Ports

# A tunnel that no plan uses is removed once every switch has been in step for this long.
RETIRE_S = 0.5

# The longest that Linux holds a fragment, which it does for IPv6.
REASSEMBLY_S = 60


class Tables:
    def __init__(self, attachments: Mapping[str, Attachment], ports: Ports, blocks: Iterable[Block]) -> None:
        self._ports, self._blocks = ports, blocks
        self.migrations: list[Migration] = []
        self.migrated = Migrated()
        self._steering: dict[str, list[Rule]] = {}
        self._lingering: dict[str, list[Rule]] = {}
        self._idle_tunnels: dict[str, list[Rule]] = {}
        self._quarantine: dict[str, list[Rule]] = {}
        self._compiled: dict[str, object] = {}
        """All that each switch's rules were last made from."""
        self._unsettled_s, self._quarantined_s = -inf, time.monotonic() + REASSEMBLY_S
        self.attach(attachments)

    def attach(self, attachments: Mapping[str, Attachment]) -> None:
        self._attachments = attachments
        for name, each in attachments.items():
            each.reconciler.ground.peers = [other.reconciler.ground for other in attachments.values()]
            if name not in self._steering:
                ours = self._steering[name] = [rule for rule in each.reconciler.installed if rule.ours]
                self._quarantine[name] = [
                    rule for rule in ours if rule.purpose == Purpose.BLOCKED and "ip_frag" in dict(rule.match)
                ]

    @property
    def lingers(self) -> bool:
        return any(self._lingering.values())

    def held_tunnels(self) -> Held:
        return {
            (port, int(dict(rule.match)["vlan_vid"]) & ~VLAN_PRESENT): rule.owner  # type: ignore[arg-type]
            for name in self._attachments
            for rule in self._tunnels(name)
            if isinstance(rule.in_port, int) and (port := self._ports.by_number.get(Port(name, rule.in_port)))
        }

    def compile(self, topology: Topology, plan: Plan, on_trial: Collection[Port], *, listening: bool) -> None:
        """`listening`: a link is in doubt, so probes are to be caught wherever they turn up."""
        self._topology = topology
        self.migrated.follow(topology, plan, {name: self._ports.numbers[name] for name in self._attachments})
        for name, attachment in self._attachments.items():
            numbers, chains = (
                self._ports.numbers[name],
                [each for each in topology.chains.values() if name in topology.switches_of(each)],
            )
            inputs = (
                *(numbers, self._ports.owned[name], on_trial, listening),
                *(plan.transit, plan.marks, plan.sees_stacked_tags),
                [(plan.chains[each.name], [plan.pools[one] for one in each.functions]) for each in chains],
                {
                    owner: number
                    for owner, number in plan.meters.items()
                    if topology.chains[owner[0]].outside.switch == name
                },
            )
            if self._compiled.get(name) == (topology, inputs):
                continue
            self._compiled[name], self._unsettled_s, tunnels = (topology, inputs), inf, self._tunnels(name)
            trial = (each for port in on_trial if port.switch == name for each in probed_port_rules(port))
            rules = bind([*compile_rules(topology, plan, name), *trial], numbers)
            unsteered = self._ports.owned[name].difference(numbers.values())
            rules += [rule(Purpose.STRAY, Priority.FLOOR, {"in_port": number}) for number in unsteered]
            rules += lost_probe_rules() if listening else ()
            if attachment.lacking:
                rules = [each for each in rules if attachment.lacking.isdisjoint(needs(each))]
            keys = {each.key for each in rules} if tunnels else ()
            self._steering[name], self._idle_tunnels[name] = rules, [each for each in tunnels if each.key not in keys]

    def excess(self) -> Iterator[tuple[str, int]]:
        """The switches whose classes do not fit, each with the number of rules too many."""
        for name, each in self._attachments.items():
            rules, reconciler = self._steering[name], each.reconciler
            if each.table_size and (over := len(rules) + reconciler.other_rules - each.table_size) > 0:
                yield name, over
            elif reconciler.refused_a_class:
                reconciler.refused_a_class = False
                yield name, sum(rule not in reconciler.installed for rule in rules)

    def steering(self) -> Mapping[str, list[Rule]]:
        return dict(self._steering)

    def linger(self, before: Mapping[str, list[Rule]], reassigned: Collection[Port]) -> None:
        """After a change of config. `reassigned` are the ports, by number, that now lead to something else."""
        for name in self._attachments:
            numbers = [int(port.id) for port in reassigned if port.switch == name]
            self._lingering[name] = lingering(before.get(name, ()), self._steering[name], numbers)
            self._idle_tunnels[name] = [each for each in self._idle_tunnels[name] if each.output not in numbers]

    def let_go(self) -> None:
        self._lingering = {}
        self._unsettled_s = inf

    def cut_tunnels(self) -> bool:
        """Remove those that no plan uses, and tell whether there were any."""
        idle, self._idle_tunnels = self._idle_tunnels, {name: [] for name in self._attachments}
        if cut := any(idle.values()):
            self.install()
        return cut

    def quarantine(self, ports: Iterable[Port]) -> None:
        """Drop the fragments that come out of these ports, until any that went in before now have been given up."""
        # The switch's own timer runs out later, so it acts only when the daemon is away.
        ends_s, self._quarantined_s = ceil(clock.now_s()) + 2 * REASSEMBLY_S, time.monotonic() + REASSEMBLY_S
        for port in ports:
            patterns = ({"in_port": port.id, "eth_type": each, **hdr.FRAGMENT} for each in hdr.ETH_TYPES.values())
            rules = [rule(Purpose.BLOCKED, Priority.BLOCK, each, owner=ends_s) for each in patterns]
            both = *self._quarantine[port.switch], *bind(rules, self._ports.numbers[port.switch])
            self._quarantine[port.switch] = list({each.key: each for each in both}.values())

    def install(self, *, urgent: bool = False) -> None:
        """Blocks and migrations come and go without the steering being compiled again."""
        passing, room = {}, {}
        for name, each in self._attachments.items():
            blocks = bind(block_rules(self._topology, name, self._blocks, clock.now_s()), self._ports.numbers[name])
            idle = (rule for rule in self._idle_tunnels[name] if rule in each.reconciler.installed)
            passing[name] = [*blocks, *self._quarantine[name], *self._lingering.get(name, ()), *idle]
            free = (each.table_size or inf) - len(self._steering[name]) - len(passing[name]) - each.reconciler.foreign
            room[name] = min(free, each.reconciler.migration_room)
        migrated = self.migrated.rules(self.migrations, room)
        for name, each in self._attachments.items():
            rules = passing[name] + migrated[name]
            each.reconciler.want(self._steering[name], rules, self._ports.owned[name], urgent=urgent)

    def tidy(self, now_s: float) -> None:
        """At each tick."""
        if any(self._quarantine.values()) and now_s >= self._quarantined_s:
            self._quarantine = {name: [] for name in self._quarantine}
            self.install()
        if any(self._idle_tunnels.values()):
            in_step = all(each.reconciler.settled and not each.away for each in self._attachments.values())
            self._unsettled_s = min(self._unsettled_s, now_s) if in_step and not self.lingers else now_s
            if now_s - self._unsettled_s >= RETIRE_S:
                self.cut_tunnels()

    def _tunnels(self, name: str) -> list[Rule]:
        used = [each for each in self._steering[name] if each.purpose == Purpose.TRANSIT]
        return used + self._idle_tunnels.get(name, [])
