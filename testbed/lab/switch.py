"""Open vSwitch on its userspace datapath, with its own database, in its own namespace."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from testbed import CONFIGS
from testbed.lab.host import Host, Word
from testbed.lab.ledger import Ledger
from testbed.waiting import wait_for

BRIDGE = "s1"
CONTROLLER = "tcp:127.0.0.1:6653"
_NOBODY = "tcp:127.0.0.1:9"
COLLECTOR = "127.0.0.1:6343"
SAMPLING = 64

# The forwarding thread keeps to this core, and the load generators keep off it.
SWITCH_CORE = max(os.sched_getaffinity(0))


class Switch(Host):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger, "switch")
        self.environment = dict.fromkeys(
            ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"), str(self.directory)
        )

    def boot(self) -> None:
        self.create()
        self.run("ovsdb-tool", "create")
        database = self.start("ovsdb-server", "ovsdb-server", f"--remote=punix:{self.directory}/db.sock")

        def listening() -> bool:
            self.check_running("ovsdb-server", database)
            return (self.directory / "db.sock").exists()

        wait_for(listening, "ovsdb-server to start")
        self.vsctl("--no-wait", "init")
        self.start_forwarding()
        self.add_bridge(BRIDGE, dpid=1)
        os.sched_setaffinity(self.forwarder.pid, {SWITCH_CORE})  # Now that its other threads have started.
        self.sample(SAMPLING)
        # Without this, a rule for an IPv6 prefix costs the switch a cache entry for each address outside it.
        tries = f"--id=@t create flow_table prefixes=nw_src,nw_dst,ipv6_src -- set bridge {BRIDGE} flow_tables=0=@t"
        self.vsctl("--", *tries.split())

    def sample(self, one_in: int | None) -> None:
        if one_in is None:
            self.vsctl("clear", "bridge", BRIDGE, "sflow")
            return
        agent = f'agent=127.0.0.1 target="{COLLECTOR}" header=128 sampling={one_in} polling=1'
        self.vsctl(*f"-- --id=@s create sflow {agent} -- set bridge {BRIDGE} sflow=@s".split())

    def start_forwarding(self) -> "subprocess.Popen[bytes]":
        self.forwarder = self.start("ovs-vswitchd", "ovs-vswitchd", "--pidfile", "--disable-system")
        # A real switch does not wait for a core. This one's receive buffer holds about a millisecond of a large flood,
        # so its forwarding thread goes ahead of everything else, where the machine allows that.
        with suppress(PermissionError):
            os.sched_setscheduler(self.forwarder.pid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
        return self.forwarder

    def add_bridge(self, name: str, dpid: int) -> None:
        bridge = f"datapath_type=netdev fail_mode=secure protocols=OpenFlow13 other-config:datapath-id={dpid:016x}"
        controller = f'connection_mode=out-of-band max_backoff=1000 target="{CONTROLLER}"'
        script = f"add-br {name} -- set bridge {name} {bridge} controller=@c -- --id=@c create controller {controller}"
        self.vsctl(*script.split())

    @contextmanager
    def calling_afterwards(self) -> Iterator[None]:
        """Call the controller the moment that the block ends, and not some seconds later at the next retry."""
        self.vsctl("set", "controller", BRIDGE, f'target="{_NOBODY}"')
        yield
        self.vsctl("set", "controller", BRIDGE, f'target="{CONTROLLER}"')

    def connect(self, number: int, name: str, host: Host, interface: str, mtu: int, bridge: str = BRIDGE) -> None:
        """Cable a new interface of the host to a new port of the switch."""
        self.ip(f"link add {name} type veth peer name {interface} netns {host.namespace}")
        self.run("env", f"MTU={mtu}", "sh", CONFIGS / "members/ports.sh", name)
        self.vsctl("add-port", bridge, name, "--", "set", "interface", name, f"ofport_request={number}")

    def vsctl(self, *words: Word) -> str:
        return self.run("ovs-vsctl", "--timeout=20", *words)

    def ofctl(self, verb: str, *words: Word, stdin: str | None = None) -> str:
        return self.run("ovs-ofctl", "-O", "OpenFlow13", verb, BRIDGE, *words, stdin=stdin)
