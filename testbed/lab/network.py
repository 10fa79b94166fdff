"""The standard lab: a client, a server and three members on one switch, cabled as configs/rechain.yaml says."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, product

import yaml

from testbed import CONFIGS, LabError
from testbed.lab import ends, members
from testbed.lab.daemon import Daemon, Json
from testbed.lab.host import Host, Word
from testbed.lab.ledger import LABS, Ledger
from testbed.lab.limits import limit_cpu, limit_link
from testbed.lab.requirements import require_machine
from testbed.lab.switch import Switch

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
        return f"Capacities are scaled down: {shaped} by link shaping, ids {self.ids_cores or 1:.0%} of a core."


class Lab:
    def __init__(self, name: str, *, pickup: bool = False) -> None:
        """Name a lab's parts. `build` makes them, unless the lab is standing already. `pickup` is for every IDS."""
        self.ledger = Ledger(LABS / name)
        self.switch = Switch(self.ledger)
        self.client, self.server, self.firewall, self.ids, self.ddos = (
            Host(self.ledger, name) for name in ("client", "server", "firewall", "ids", "ddos")
        )
        self.daemon = Daemon(self.switch)
        self.ids_kind = members.installed_ids()
        self._alerts, self._counting = 0, threading.Lock()
        self._pickup, self._ports = pickup, count(9, 2)
        self.instances = {"ddos1": self.ddos, "fw1": self.firewall, "ids1": self.ids}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        """Of each instance that is an IDS."""

    @property
    def hosts(self) -> dict[str, Host]:
        return {host.name: host for host in (self.switch, self.client, self.server, self.firewall, self.ids, self.ddos)}

    def config(self) -> Json:
        config: Json = yaml.safe_load((CONFIGS / "rechain.yaml").read_bytes())
        config["functions"]["ids"]["kind"] = self.ids_kind
        return config

    def build(self, *, bare: bool = False) -> None:
        """`bare` leaves the members cabled but not set up."""
        require_machine()
        try:
            self.ledger.open()
        except FileExistsError:
            raise LabError("the lab is up already; `rechain lab down` removes it") from None
        self.switch.boot()
        for number, host in enumerate((self.client, self.server), 1):
            host.create()
            self.switch.connect(number, host.name, host, ends.INTERFACE, EDGE_MTU)
        for number, host in ((3, self.firewall), (5, self.ids), (7, self.ddos)):
            host.create()
            self._cable_member(host, number)
        if not bare:
            members.start_firewall(self.firewall)
            members.start_ddos_filter(self.ddos)
            self.start_ids()
        ends.start_client(self.client)
        ends.start_server(self.server)

    def _cable_member(self, host: Host, first_port: int) -> None:
        self.switch.connect(first_port, f"{host.name}-out", host, "outside", MEMBER_MTU)
        self.switch.connect(first_port + 1, f"{host.name}-in", host, "inside", MEMBER_MTU)

    def start_ids(self, instance: str = "ids1", *options: Word, pickup: bool | None = None) -> None:
        """In place of the one that runs there, if any does."""
        if running := self.processes.get(instance):
            running.kill()
            running.wait()
        pickup = self._pickup if pickup is None else pickup
        self.processes[instance] = members.start_ids(self.instances[instance], self.ids_kind, *options, pickup=pickup)

    def add_instance(self, config: Json, function: str, name: str, **settings: object) -> Host:
        """Start one more member of the function's kind, and enter it in the config."""
        host = self.instances[name] = Host(self.ledger, name)
        host.create()
        self._cable_member(host, port := next(self._ports))
        entry = config["functions"][function]
        entry["instances"][name] = {"outside": f"s1:{port}", "inside": f"s1:{port + 1}", **settings}
        if entry["kind"] == self.ids_kind:
            self.start_ids(name)
        else:
            (members.start_firewall if entry["kind"] == "iptables" else members.start_ddos_filter)(host)
        return host

    def count_alerts(self) -> int:
        """The IDS's alerts so far. Counting empties its log, which a long flood would fill memory with."""
        with self._counting:
            logs = product((host.directory for host in self.instances.values()), ("fast.log", "alert_fast.txt"))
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
            for side in ("out", "in"):
                limit_link(self.switch, f"{host.name}-{side}", rate_pps)
        for name, process in self.processes.items():
            limit_cpu(self.ledger, self.instances[name].namespace, process.pid, capacities.ids_cores)


@contextmanager
def temporary_lab(*, pickup: bool = False, bare: bool = False) -> Iterator[Lab]:
    lab = Lab(f"{os.getpid()}.{next(_serials)}", pickup=pickup)
    try:
        lab.build(bare=bare)
        yield lab
    finally:
        lab.ledger.abandon()
