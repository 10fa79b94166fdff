"""What happens when the last instance fails, and what must never look like a failure."""

import signal
import time

import pytest

from testbed.lab.network import Capacities
from testbed.traffic.floods import FLOODS
from testbed.traffic.judged import ATTACK, attacks
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.sender import Burst
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.taps import connections


def start_with_bypass(lab, function, **chain):
    config = lab.config()
    config["functions"][function]["on_failure"] = "bypass"
    config["chains"]["web"] |= chain
    lab.daemon.start(config)
    lab.daemon.wait_ready()


def attacks_through(lab):
    client, server = Tap(lab.client), Tap(lab.server)
    flush(client, server)
    client.send(*attacks())
    flush(client, server)
    return server.frames(ATTACK)


def wait_for_service(lab, name, service):
    wait_for(lambda: lab.daemon.instance(name)["service"] == service, f"{name} to be at {service}")
    lab.daemon.pin(lab.daemon.chain()["order"])  # Answers once the switch holds it.


def test_connections_survive_a_bypass_and_the_return_after_a_freeze_or_a_restart(pickup_lab):
    lab = pickup_lab
    start_with_bypass(lab, "ids")
    with connections(lab) as use_old:
        for how in (signal.SIGSTOP, signal.SIGKILL):
            lab.processes["ids1"].send_signal(how)
            wait_for_service(lab, "ids1", "bypass")
            assert [b"jndi" in frame for frame in attacks_through(lab)] == [True, True]
            use_old(beyond_window=True)
            with connections(lab):
                lab.processes["ids1"].send_signal(signal.SIGCONT) if how is signal.SIGSTOP else lab.start_ids()
                wait_for(lambda: "held down" in (lab.daemon.instance("ids1")["cause"] or ""), "the hold-down")
                wait_for_service(lab, "ids1", "serve")
            use_old(beyond_window=True)
            assert attacks_through(lab) == []


def test_with_bypass_a_firewall_that_stops_filtering_or_loses_its_link_is_left_out(lab):
    start_with_bypass(lab, "firewall")
    lab.firewall.run("iptables", "-P", "FORWARD", "ACCEPT")
    wait_for_service(lab, "fw1", "bypass")
    lab.firewall.ip("link set outside down")
    assert lab.daemon.request("PUT", "/api/v1/instances/fw1/drain?force=true").status_code == 409
    assert len(attacks_through(lab)) == 2


@pytest.mark.alone
def test_no_flood_makes_a_function_with_bypass_look_dead(lab):
    start_with_bypass(lab, "ids", shed=False, functions=["ids"])
    lab.limit(Capacities(ids_cores=0.05))
    client, server, frames = Tap(lab.client), Tap(lab.server), FLOODS["ids"].frames(1)
    start_s = time.monotonic() + LEAD_S
    bursts = [
        Burst(frames, *each) for each in ((500_000, start_s, 2), (15_000, start_s + 3, 1), (200_000, start_s + 4, 2))
    ]
    flood = Sending(lab.client, bursts)
    wait_for(lambda: lab.daemon.instance("ids1")["load"]["overloaded"], "the IDS to be overloaded")
    flood.wait()
    flush(client, server)
    assert server.frames(b"jndi") == []
    assert "bypassed" not in lab.daemon.log
