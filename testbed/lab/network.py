"""A lab: a client, a server, members and switches, cabled as a config says, by default configs/rechain.yaml."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, product
from typing import get_args

from chains.labels import TAG_BYTES
from testbed import LabError
from testbed.lab import ends, members
from testbed.lab.borrowing import borrow, require_spare
from testbed.lab.daemon import Daemon
from testbed.lab.host import Host, Word
from testbed.lab.layout import CHAIN, Json, Layout, Port
from testbed.lab.ledger import LABS, Ledger
from testbed.lab.limits import limit_cpu, limit_link
from testbed.lab.requirements import require_machine
from testbed.lab.switch import BRIDGE, COLLECTOR, OPENFLOW_PORT, Switch, ThisMachine
from testbed.lab.tunnel import Tunnel

EDGE_MTU = 1500
MEMBER_MTU = 1504

_serials = count()


@dataclass(frozen=True)
class Capacities:
    """None leaves a member as fast as the machine makes it."""

    ddos_pps: int | None = None
    firewall_pps: int | None = None
    ids_cores: float | None = None

    def __str__(self) -> str:
        links = {"ddos": self.ddos_pps, "firewall": self.firewall_pps}
        shaped = " and ".join(f"{name} {rate_pps / 1000:g} kpps" for name, rate_pps in links.items() if rate_pps)
        shaped += " by link shaping, " * bool(shaped)
        return f"Capacities are scaled down: {shaped}ids {self.ids_cores or 1:.0%} of a core."


class Lab:
    def __init__(
        self, name: str, layout: Layout | None = None, *, pickup: bool = False, switches: type[Switch] = Switch
    ) -> None:
        """Name a lab's parts. `build` makes them, unless the lab is standing already. `pickup` is for every IDS."""
        self.ledger, self.layout = Ledger(LABS / name), layout or Layout.shipped()
        self.switch = (ThisMachine if self.layout.external else switches)(self.ledger)
        self.client, self.server, self.firewall, self.ids, self.ddos = (
            Host(self.ledger, name) for name in ("client", "server", "firewall", "ids", "ddos")
        )
        self.daemon = Daemon(self.switch)
        self.ids_kind = members.installed_ids()
        self._alerts, self._counting = 0, threading.Lock()
        self._mtu: int = self.layout.config["chains"].get(CHAIN, {}).get("mtu", EDGE_MTU)
        self._pickup, self._rules, self._ports = pickup, members.FILES / "ids.rules", count(9, 2)
        # Each function's first instance has the host of that function's name.
        first = {host.name: host for host in (self.ddos, self.firewall, self.ids)}
        self.instances = {
            name: first.pop(function, Host(self.ledger, name))
            for name, (function, _) in self.layout.instances.items()
            if self.layout.builds(name)
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        """Of each instance that is an IDS."""
        self.tunnels: list[Tunnel] = []

    @property
    def hosts(self) -> dict[str, Host]:
        return {host.name: host for host in (self.switch, self.client, self.server, *self.instances.values())}

    def config(self) -> Json:
        config: Json = self.layout.fresh_config() | {"api": {}}
        for function in config["functions"].values():
            if function["kind"] in get_args(members.IdsKind) and self.instances.keys() & function["instances"]:
                function["kind"] = self.ids_kind
        if not self.layout.external:
            config |= {"openflow": {"listen": f"127.0.0.1:{OPENFLOW_PORT}"}, "sflow": {"listen": COLLECTOR}}
        return config

    def build(self, *, bare: bool = False) -> None:
        """`bare` leaves the members cabled but not set up."""
        layout, config = self.layout, self.config()
        require_machine(["openvpn", "openssl", "ss"] * any(link.get("encrypted") for link in config.get("links") or ()))
        if borrowed := [*layout.ports.values(), *layout.hosts.values()]:
            require_spare(borrowed)
        try:
            self.ledger.open()
        except FileExistsError:
            raise LabError("the lab is up already; `rechain lab down` removes it") from None
        self.switch.boot({name: _dpid(each["dpid"]) for name, each in config["switches"].items()})
        for host in (self.client, self.server):
            host.create()
            if host.name in layout.hosts:
                borrow(host, layout.hosts[host.name], ends.INTERFACE)
            elif layout.edge(host.name) not in layout.ports:
                self.switch.connect(Port.of(layout.edge(host.name)), host.name, host, ends.INTERFACE, self._mtu)
                host.ip(f"link set {ends.INTERFACE} mtu {self._mtu}")
            else:  # The user's own is at that edge.
                host.ip(f"link add {ends.INTERFACE} type veth peer name nowhere")
        for port, interface in layout.ports.items():
            borrow(self.switch, interface, name := interface_of(Port.of(port)))
            self.switch.plug(Port.of(port), name, self._mtu + TAG_BYTES)
        for link in () if layout.external else config.get("links") or ():
            self.link(*map(Port.of, link["ends"]), encrypted=bool(link.get("encrypted")))
        for name, host in self.instances.items():
            function, entry = layout.instances[name]
            self._build_member(name, host, entry, None if bare else config["functions"][function]["kind"])
        ends.start_client(self.client)
        ends.start_server(self.server)

    def link(self, one: Port, other: Port, *, encrypted: bool = False) -> None:
        names = interface_of(one), interface_of(other)
        if encrypted:
            self.tunnels.append(Tunnel(self.switch, names))
            self.tunnels[-1].start()
        else:
            self.switch.ip(f"link add {names[0]} type veth peer name {names[1]}")
        for port, name in zip((one, other), names, strict=True):
            self.switch.plug(port, name, self._mtu + TAG_BYTES)

    def _build_member(self, name: str, host: Host, entry: Json, kind: str | None) -> None:
        host.create()
        host.environment = {"MTU": str(self._mtu + TAG_BYTES)}  # For ports.sh.
        for side, short in (("outside", "out"), ("inside", "in")):
            self.switch.connect(Port.of(entry[side]), f"{host.name[-11:]}-{short}", host, side, self._mtu + TAG_BYTES)
        if kind == self.ids_kind:
            self.start_ids(name)
        elif kind:
            (members.start_firewall if kind == "iptables" else members.start_ddos_filter)(host)

    def start_ids(self, instance: str = "ids1", *options: Word, pickup: bool | None = None) -> None:
        """In place of the one that runs there, if any does."""
        if running := self.processes.get(instance):
            running.kill()
            running.wait()
        config = members.shipped_config(self.ids_kind, pickup=self._pickup if pickup is None else pickup)
        options += members.snaplen_options(self.ids_kind, self._mtu) if self._mtu > EDGE_MTU else ()
        self.processes[instance] = members.start_ids(
            self.instances[instance], self.ids_kind, *options, config=config, rules=self._rules
        )

    def add_instance(self, config: Json, function: str, name: str, switch: str = BRIDGE, **settings: object) -> Host:
        """Start one more member of the function's kind, and enter it in the config."""
        host, port, own = Host(self.ledger, name), next(self._ports), config["functions"][function]
        entry = {"outside": f"{switch}:{port}", "inside": f"{switch}:{port + 1}", **settings}
        self.instances[name], own["instances"][name] = host, entry
        self._build_member(name, host, entry, own["kind"])
        return host

    def pool(self, config: Json, instances: int, *, ballast: bool = False) -> None:
        """Make the IDS a pool of so many, each of which picks connections up."""
        self._pickup, self._rules = True, members.with_ballast(self.ids.directory) if ballast else self._rules
        self.start_ids()
        for number in range(2, instances + 1):
            self.add_instance(config, "ids", f"ids{number}")

    def count_alerts(self) -> int:
        """The IDS's alerts so far. Counting empties its log, which a long flood would fill memory with."""
        with self._counting:
            logs = product((host.directory for host in self.instances.values()), members.ALERT_LOGS.values())
            for path in (directory / name for directory, name in logs):
                if path.exists():
                    self._alerts += path.read_bytes().count(b"\n")
                    os.truncate(path, 0)
            return self._alerts

    def delivered(self) -> int:
        """The packets that have reached the server."""
        return int(self.server.run("cat", f"/sys/class/net/{ends.INTERFACE}/statistics/rx_packets"))

    def limit(self, capacities: Capacities) -> None:
        for host, rate_pps in ((self.ddos, capacities.ddos_pps), (self.firewall, capacities.firewall_pps)):
            for side in ("out", "in") if host in self.instances.values() else ():
                limit_link(self.switch, f"{host.name}-{side}", rate_pps)
        for name, process in self.processes.items():
            limit_cpu(self.ledger, self.instances[name].namespace, process.pid, capacities.ids_cores)


def interface_of(port: Port) -> str:
    """In the switches' host, for a port that no member of the lab's is behind."""
    return f"{port.switch[-9:]}-{port.number}"


def _dpid(written: int | str) -> int:
    """`rechain check` has passed it."""
    digits = str(written).replace(":", "")
    return int(
        digits,
        16 if "x" in digits.lower() or (len(digits) == 16 and not (digits.isdigit() and digits[0] != "0")) else 10,
    )


@contextmanager
def temporary_lab(
    layout: Layout | None = None, *, pickup: bool = False, bare: bool = False, switches: type[Switch] = Switch
) -> Iterator[Lab]:
    lab = Lab(f"{os.getpid()}.{next(_serials)}", layout, pickup=pickup, switches=switches)
    try:
        lab.build(bare=bare)
        yield lab
    finally:
        lab.ledger.abandon()
