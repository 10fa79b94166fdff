"""Checks across a config's entries. They see only what passed the schema, and never blame an entry that did not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from chains.edges import MAX_MATCHES
from chains.headers import covers
from chains.labels import LAST_VLAN_ID, MAX_FUNCTIONS, id_count, stated_ids
from chains.model import Chain, Direction, Function, Port, Topology
from chains.pools import MAX_INSTANCES
from orchestrator.config.fabric import fabric_problems
from orchestrator.config.schema import File
from orchestrator.config.source import Problem, Where
from orchestrator.config.values import suggestion
from orchestrator.kinds import KINDS

# Each chain and each listed VLAN takes up to 128 rules; this many stay well inside a software switch's means.
MAX_CHAINS = 256
MAX_VLANS = 64
MAX_ALLOWLIST = 256


@dataclass(frozen=True)
class Consistency:
    file: File
    topology: Topology
    written: Mapping[Where, int]
    """The line of every key in the file, sound or not."""

    def problems(self) -> Iterator[Problem]:
        yield from self._listeners()
        yield from self._switches()
        yield from self._ports()
        yield from self._functions()
        if len(self.topology.allowlist) > MAX_ALLOWLIST:
            yield Problem(("allowlist",), f"more than {MAX_ALLOWLIST} prefixes; each takes a rule during an attack")
        if len(self.topology.chains) > MAX_CHAINS:
            yield Problem(("chains",), f"more than {MAX_CHAINS} chains")
            return
        for chain in self.topology.chains.values():
            yield from self._chain_functions(chain)
            yield from self._constraints(chain)
            yield from self._vlans(chain)
        for earlier, later in combinations(self.topology.chains.values(), 2):
            yield from self._neighbours(earlier, later)
        yield from self._matches()
        yield from fabric_problems(self.topology, self.written)

    def _unknown(self, what: str, table: str, name: str) -> str | None:
        if (table, name) in self.written:
            return None
        declared = [str(where[1]) for where in self.written if len(where) == 2 and where[0] == table]
        return f"unknown {what} {name}{suggestion(name, declared[:1000])}"

    def _listeners(self) -> Iterator[Problem]:
        openflow, api = self.file.openflow, self.file.api
        if not openflow.listen.host.is_loopback and not openflow.allow and ("openflow", "tls") not in self.written:
            yield Problem(
                ("openflow", "listen"),
                f"anyone who reaches {openflow.listen} could pose as a switch; "
                "add tls, for which `rechain keys` makes the files, or list their addresses under allow",
            )
        if not api.listen.host.is_loopback and ("api", "tls") not in self.written:
            yield Problem(
                ("api", "listen"),
                f"the token would cross the network in the clear on {api.listen}; add tls: {{certificate, key}}",
            )
        if self.file.standby and api.listen.host.is_unspecified and ("standby", "url") not in self.written:
            yield Problem(("standby",), f"no client can be sent to {api.listen}; give this daemon's own address as url")
        if api.listen == openflow.listen:
            yield Problem(("api", "listen"), f"openflow listens on {api.listen} too; give each its own port")

    def _switches(self) -> Iterator[Problem]:
        owners: dict[int, str] = {}
        for switch in self.topology.switches.values():
            if (owner := owners.setdefault(switch.dpid, switch.name)) != switch.name:
                yield Problem(("switches", switch.name, "dpid"), f"{switch.name} has the same dpid as {owner}")

    def _uses(self) -> Iterator[tuple[Where, Port, str, Direction | None]]:
        """Each mention of a port: where, by whom, and for an edge the way in which traffic enters there."""
        for function in self.topology.functions.values():
            for instance in function.instances:
                where = ("functions", function.name, "instances", instance.name)
                yield (*where, "outside"), instance.outside, instance.name, None
                yield (*where, "inside"), instance.inside, instance.name, None
        for index, link in enumerate(self.topology.links):
            for end in link.ports:
                yield ("links", index), end, f"link {index + 1}", None
        for chain in self.topology.chains.values():
            yield ("chains", chain.name, "outside"), chain.outside, f"the outside of {chain.name}", Direction.INBOUND
            yield ("chains", chain.name, "inside"), chain.inside, f"the inside of {chain.name}", Direction.OUTBOUND

    def _ports(self) -> Iterator[Problem]:
        owners: dict[Port, tuple[str, Direction | None]] = {}
        for where, port, user, edge in sorted(self._uses(), key=lambda use: self.written.get(use[0], 0)):
            if unknown := self._unknown("switch", "switches", port.switch):
                yield Problem(where, f"port {port}: {unknown}")
            if port in owners and (edge is None or edge is not owners[port][1]):
                owner = owners[port][0]
                both = f"is both ends of {user}" if owner == user else f"belongs to both {owner} and {user}"
                yield Problem(where, f"port {port} {both}; give each its own port")
            owners.setdefault(port, (user, edge))

    def _functions(self) -> Iterator[Problem]:
        owners: dict[str, str] = {}
        for function in self.topology.functions.values():
            where = ("functions", function.name)
            if KINDS[function.kind].needs_must_drop and (*where, "must_drop") not in self.written:
                yield Problem(
                    where,
                    f"{function.name} needs must_drop, a packet that its rules drop, such as "
                    f"{{protocol: tcp, dst_port: 23}}: it is the only proof that {function.kind} reads tagged frames",
                )
            if function.response and not KINDS[function.kind].raises_alerts:
                yield Problem((*where, "respond"), f"respond needs an IDS; {function.kind} raises no alerts")
            if len(function.instances) > MAX_INSTANCES:
                yield Problem((*where, "instances"), f"{function.name} has more than {MAX_INSTANCES} instances")
            if all(each.standby for each in function.instances) and self._all_sound(function):
                yield Problem((*where, "instances"), f"every instance of {function.name} is a standby; one must serve")
            yield from self._lanes(function)
            for instance in function.instances:
                if instance.standby and (weight := (*where, "instances", instance.name, "weight")) in self.written:
                    yield Problem(weight, "a standby takes the weight of the instance that it replaces; remove this")
                if (owner := owners.setdefault(instance.name, function.name)) != function.name:
                    yield Problem(
                        (*where, "instances", instance.name), f"{owner} has an instance named {instance.name} too"
                    )

    def _lanes(self, function: Function) -> Iterator[Problem]:
        for each in (each for each in function.instances if each.bulk):
            where = ("functions", function.name, "instances", each.name, "lane")
            if each.standby:
                yield Problem(where, "a standby stands in for priority instances only; remove lane or standby")
            elif all(other.bulk or other.standby for other in function.instances) and self._all_sound(function):
                yield Problem(where, f"{function.name} has no instance for new connections; leave one without a lane")
            elif ("sflow",) not in self.written:
                yield Problem(where, "only sFlow shows which connections are large; add an sflow section")
            elif chain := next((one for one in self.topology.chains_through(function.name) if one.by_port), None):
                yield Problem(where, f"{chain.name} has steering: port, with which a pool has one lane")

    def _all_sound(self, function: Function) -> bool:
        where = ("functions", function.name, "instances")
        return len(function.instances) == sum(at[:-1] == where for at in self.written)

    def _chain_functions(self, chain: Chain) -> Iterator[Problem]:
        where = ("chains", chain.name, "functions")
        if len(chain.functions) > MAX_FUNCTIONS:
            yield Problem(where, f"{chain.name} has {len(chain.functions)} functions; the limit is {MAX_FUNCTIONS}")
        for index, name in enumerate(chain.functions[: 4 * MAX_FUNCTIONS]):
            if unknown := self._unknown("function", "functions", name):
                yield Problem((*where, index), unknown)
            elif name in chain.functions[:index]:
                yield Problem((*where, index), f"{name} is listed twice; a packet visits each function once")
            elif name in self.topology.functions:
                function = self.topology.functions[name]
                has_payload = ("functions", name, "must_drop", "payload") in self.written
                if (
                    id_count(len(chain.functions)) > 1
                    and not chain.by_port
                    and KINDS[function.kind].raises_alerts
                    and not has_payload
                ):
                    yield Problem(
                        ("functions", name),
                        f"in a chain of five or more functions {name} needs must_drop with a payload: "
                        "it is how admission proves that it tracks flows regardless of the VLAN id",
                    )

    def _constraints(self, chain: Chain) -> Iterator[Problem]:
        where = ("chains", chain.name, "before")
        graph: TopologicalSorter[str] = TopologicalSorter()
        disobeyed = []
        for index, (first, second) in enumerate(chain.before):
            if strangers := [name for name in (first, second) if name not in chain.functions]:
                yield Problem((*where, index), f"before names {strangers[0]}, which is not a function of {chain.name}")
                continue
            graph.add(second, first)
            if chain.functions.index(first) > chain.functions.index(second):
                message = f"{first} must come before {second}, but functions lists {second} first; swap them there"
                disobeyed.append(Problem((*where, index), message))
        try:
            graph.prepare()
        except CycleError as cycle:
            yield Problem(where, f"the constraints contradict each other: {' before '.join(cycle.args[1])}")
        else:
            yield from disobeyed

    def _vlans(self, chain: Chain) -> Iterator[Problem]:
        where = ("chains", chain.name, "vlans")
        if not chain.untagged and where not in self.written:
            yield Problem(where[:2], f"{chain.name} takes no frame at all; list vlans, or remove untagged: false")
        if len(chain.vlans) > MAX_VLANS:
            yield Problem(where, f"more than {MAX_VLANS} VLANs on one chain")
        seen = set()
        for index, vlan in enumerate(chain.vlans):
            if vlan.id in seen or vlan.id == chain.tag:
                cause = "is listed twice" if vlan.id in seen else "is also the chain's tag for untagged frames"
                yield Problem((*where, index), f"VLAN {vlan.id} {cause}")
            seen.add(vlan.id)
        ids, each_takes = _stated_ids(chain), id_count(min(len(chain.functions), MAX_FUNCTIONS))
        if each_takes > 1 and (len(set(ids)) < len(ids) or max(ids, default=0) > LAST_VLAN_ID):
            yield Problem(
                where if chain.vlans else (*where[:2], "tag"),
                f"a chain of {len(chain.functions)} functions uses {each_takes} VLAN ids upwards from each listed VLAN "
                f"and from its tag; keep them that far apart, and at or below {LAST_VLAN_ID + 1 - each_takes}",
            )

    def _neighbours(self, earlier: Chain, later: Chain) -> Iterator[Problem]:
        where = ("chains", later.name)
        ids = [set(_stated_ids(chain)) for chain in (earlier, later)]
        shared = sorted(set(earlier.functions) & set(later.functions))
        if shared and (by_port := next((each for each in (later, earlier) if each.by_port), None)):
            yield Problem(
                where,
                f"{earlier.name} and {later.name} share {shared[0]}, and with steering: port nothing would say which "
                f"frames are {by_port.name}'s; give each its own function",
            )
        elif shared and (clash := ids[0] & ids[1]):
            yield Problem(
                where,
                f"{earlier.name} and {later.name} both send VLAN {min(clash)} through {shared[0]}, "
                "so their frames could not be told apart afterwards",
            )
        edges = [port for port in later.ports if port in earlier.ports]
        arrivals = [{vlan and vlan.id for vlan in chain.arrivals} for chain in (earlier, later)]
        if not edges or not arrivals[0] & arrivals[1] or len(earlier.match) + len(later.match) > MAX_MATCHES:
            return
        if (*where, "match") not in self.written and ("chains", earlier.name, "match") not in self.written:
            yield Problem(where, f"{earlier.name} and {later.name} both take all of port {edges[0]}; give one a match")
        elif later.match and all(any(covers(wide, each) for wide in earlier.match) for each in later.match):
            yield Problem(
                (*where, "match"), f"{earlier.name} takes all that {later.name} matches; list the narrower chain first"
            )

    def _matches(self) -> Iterator[Problem]:
        counts: dict[Port, int] = {}
        for chain in self.topology.chains.values():
            for edge in chain.ports:
                counts[edge] = counts.get(edge, 0) + max(1, len(chain.match))
                if counts[edge] > MAX_MATCHES:
                    yield Problem(("chains", chain.name, "match"), f"more than {MAX_MATCHES} matches on port {edge}")
                    return


def _stated_ids(chain: Chain) -> list[int]:
    return stated_ids(chain, min(len(chain.functions), MAX_FUNCTIONS))
