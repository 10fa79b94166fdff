import pytest

from testbed.bench.port_steering import steer
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS
from testbed.traffic.judged import benign
from testbed.waiting import wait_for
from tests.lab.floods import flood_until

pytestmark = pytest.mark.alone

RATE_PPS = 30_000
WEAK_PPS = 10_000


def start(lab, functions, capacities):
    config = lab.config()
    del config["sflow"]  # Port counters and heartbeats alone.
    config["chains"]["web"]["functions"] = functions
    lab.limit(capacities)
    lab.daemon.start(config)
    lab.daemon.wait_ready()


@pytest.mark.parametrize(
    ("name", "worst", "capacities"),
    [
        ("http", ["ids", "ddos", "firewall"], Capacities(WEAK_PPS, None, 0.05)),
        ("syn", ["ids", "firewall", "ddos"], Capacities(None, WEAK_PPS, 0.05)),
        ("reflection", ["firewall", "ids", "ddos"], Capacities(None, WEAK_PPS, 0.05)),
        ("ids", ["ddos", "firewall", "ids"], Capacities(WEAK_PPS, WEAK_PPS, None)),
    ],
    ids=["http", "syn", "reflection", "ids"],
)
def test_from_the_worst_order_users_are_served_again_during_a_flood(lab, name, worst, capacities):
    flood = FLOODS[name]
    lab.limit(capacities)
    steer(lab, worst)
    assert play(lab, [Phase(name, 1, flood.frames(7), RATE_PPS)]).served(0.5, 1) < 0.9, "the fixed order must suffer"

    start(lab, worst, capacities)
    chain = flood_until(
        lab, flood.frames(8), RATE_PPS, lambda chain: chain["order"][0] == flood.dropped_by, served=0.95, before=()
    )
    assert any(f"{flood.dropped_by} drops" in each["seen"] for each in chain["decisions"])
    if name == "http":
        wait_for(lambda: lab.daemon.chain()["order"] == worst, "the configured order to return")


@pytest.mark.parametrize(
    "capacities", [Capacities(ids_cores=0.05), Capacities(firewall_pps=WEAK_PPS)], ids=["process", "link"]
)
def test_a_function_overloaded_by_users_is_not_taken_for_a_filter(lab, capacities):
    start(lab, ["ddos", "firewall", "ids"], capacities)
    surge = [benign(version, user=user) for version in (4, 6) for user in range(64)]
    loads = []

    def understood(chain):
        loads.append(slow := chain["members"][2 if capacities.ids_cores else 1]["load"])
        learned = capacities.ids_cores or slow["capacity_pps"] == pytest.approx(WEAK_PPS, rel=0.2)
        lasting = sum(each["overloaded"] for each in loads) >= 15
        return lasting and learned and slow["overload_drops_pps"] > slow["verdict_drops_pps"] == 0

    flood_until(lab, surge, 40_000, understood, served=0, before=())
    assert lab.daemon.chain()["decisions"] == []
