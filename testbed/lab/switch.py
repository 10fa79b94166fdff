"""The daemon's host: Open vSwitch on its userspace datapath, with a bridge for each switch, in its own namespace."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product

from testbed import CONFIGS
from testbed.lab.host import Host, Word
from testbed.lab.layout import Port
from testbed.lab.ledger import Ledger
from testbed.waiting import wait_for

BRIDGE = "s1"
OPENFLOW_PORT = 6653
CONTROLLER = f"tcp:127.0.0.1:{OPENFLOW_PORT}"
_NOBODY = "tcp:127.0.0.1:9"
COLLECTOR = "127.0.0.1:6343"
SAMPLING = 64

# The forwarding thread keeps to this core, and the load generators keep off it.
SWITCH_CORE = max(os.sched_getaffinity(0))


class Switch(Host):
    def __init__(self, ledger: Ledger, name: str = "switch") -> None:
        super().__init__(ledger, name)
        self.environment = dict.fromkeys(
            ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"), str(self.directory)
        )
        self.targets: dict[str, str] = {}
        """By bridge, the controller that it calls."""

    def boot(self, dpids: Mapping[str, int]) -> None:
        self.create()
        self.run("ovsdb-tool", "create")
        database = self.start("ovsdb-server", "ovsdb-server", f"--remote=punix:{self.directory}/db.sock")

        def listening() -> bool:
            self.check_running("ovsdb-server", database)
            return (self.directory / "db.sock").exists()

        wait_for(listening, "ovsdb-server to start")
        self.vsctl("--no-wait", "init")
        self.start_forwarding()
        for name, dpid in dpids.items():
            self.add_bridge(name, dpid)
        os.sched_setaffinity(self.forwarder.pid, {SWITCH_CORE})  # Now that its other threads have started.
        self.sample(SAMPLING)

    def sample(self, one_in: int | None) -> None:
        agent = f'agent=127.0.0.1 target="{COLLECTOR}" header=128 sampling={one_in} polling=1'
        steps = [f"--id=@s create sflow {agent}"] if one_in else []
        self._script(*steps, *(f"set bridge {name} sflow={'@s' if one_in else '[]'}" for name in self.targets))

    def wipe(self) -> None:
        for name, verb in product(self.targets, ("del-flows", "del-meters")):
            self.ofctl(verb, bridge=name)

    def start_forwarding(self) -> "subprocess.Popen[bytes]":
        self.forwarder = self.start("ovs-vswitchd", "ovs-vswitchd", "--pidfile", "--disable-system", "--mlockall")
        # A real switch does not wait for a core. This one's receive buffer holds about a millisecond of a large flood,
        # so its forwarding thread goes ahead of everything else, where the machine allows that.
        with suppress(PermissionError):
            os.sched_setscheduler(self.forwarder.pid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
        return self.forwarder

    def add_bridge(self, name: str, dpid: int) -> None:
        bridge = f"datapath_type=netdev fail_mode=secure protocols=OpenFlow13 other-config:datapath-id={dpid:016x}"
        controller = f'connection_mode=out-of-band max_backoff=1000 target="{CONTROLLER}"'
        self.targets[name] = CONTROLLER
        self._script(
            f"add-br {name}",
            f"set bridge {name} {bridge} controller=@c flow_tables=0=@t",
            f"--id=@c create controller {controller}",
            # Without this, a rule for an IPv6 prefix costs the switch a cache entry for each address outside it.
            "--id=@t create flow_table prefixes=nw_src,nw_dst,ipv6_src",
        )

    def call(self, target: str, *bridges: str) -> None:
        """Have bridges call another controller, keeping their rules."""
        self.targets |= dict.fromkeys(bridges, target)
        self._script(*(f'set controller {name} target="{target}"' for name in bridges))

    def call_all(self, ports: Iterable[int]) -> None:
        """Have the first bridge call several daemons. A connection that stands is left alone."""
        self.vsctl("set-controller", BRIDGE, *(f"tcp:127.0.0.1:{port}" for port in ports))

    @contextmanager
    def calling_afterwards(self) -> Iterator[None]:
        """Call the controller the moment that the block ends, and not some seconds later at the next retry."""
        self._script(*(f'set controller {name} target="{_NOBODY}"' for name in self.targets))
        yield
        self._script(*(f'set controller {name} target="{target}"' for name, target in self.targets.items()))

    def connect(self, port: Port, name: str, host: Host, interface: str, mtu: int) -> None:
        """Cable a new interface of the host to a new port of a switch."""
        self.ip(f"link add {name} type veth peer name {interface} netns {host.namespace}")
        self.plug(port, name, mtu)

    def plug(self, port: Port, name: str, mtu: int) -> None:
        """Make a port of an interface that is here."""
        self.run("env", f"MTU={mtu}", "sh", CONFIGS / "members/ports.sh", name)
        self._script(f"--may-exist add-port {port.switch} {name}", f"set interface {name} ofport_request={port.number}")

    def _script(self, *steps: str) -> None:
        if self.targets:
            self.vsctl(*(word for step in steps for word in ("--", *step.split())))

    def vsctl(self, *words: Word) -> str:
        return self.run("ovs-vsctl", "--timeout=20", *words)

    def ofctl(self, verb: str, *words: Word, stdin: str | None = None, bridge: str = BRIDGE) -> str:
        return self.run("ovs-ofctl", "-O", "OpenFlow13", verb, bridge, *words, stdin=stdin)


class ThisMachine(Switch):
    """The daemon's host where the switches are someone else's. It has no bridge and no namespace of its own."""

    def boot(self, dpids: Mapping[str, int]) -> None:
        self.directory.mkdir()

    def command(self, *words: Word) -> list[str]:
        return ["env", *map(str, words)]

    @contextmanager
    def entered(self) -> Iterator[None]:
        yield
