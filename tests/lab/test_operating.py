"""The daemon as an operator sees it: the commands, the API's description, and the dashboards' queries."""

import json
import re
import subprocess
import sys

import pytest

from testbed import CONFIGS
from testbed.lab.agents import Agents
from testbed.lab.monitoring import GRAFANA_PORT, PROMETHEUS_PORT, Monitoring, installed_grafana
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS, mixed
from testbed.waiting import wait_for
from tests.lab.floods import flood_until, shed

CONFIGURED = ["ddos", "firewall", "ids"]


def said(lab, *words):
    done = lab.daemon.command(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.alone
def test_a_chain_that_observes_explains_and_changes_no_rule_and_why_tells_the_gain_once_it_adapts(lab):
    config = lab.config()
    config["chains"]["web"]["mode"] = "observe"
    lab.limit(Capacities(ddos_pps=10_000))
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()
    sent, frames = lab.daemon.metric("rechain_switch_rule_changes_total"), FLOODS["http"].frames(1)

    def saying(*patterns):
        return lambda chain: all(
            any(re.search(pattern, each["sentence"]) for each in chain["decisions"]) for pattern in patterns
        )

    advice = "the order would be firewall, ", r"port (\d+) would go by firewall, "
    gain = r"firewall drops \d+% of [\d.]+ kpps by verdict.*; ddos load fell from \d+% to \d+%"

    def adapted(chain):
        """In one flood: a change that is made between two gains nothing."""
        if chain["mode"] == "observe" and saying(*advice)(chain):
            assert lab.daemon.metric("rechain_switch_rule_changes_total") == sent
            assert said(lab, "mode", "adaptive").endswith("  (adaptive)\n")
        return saying(gain)(chain) and len(chain["classes"]) > 1

    flood_until(lab, frames, 30_000, adapted, before=())
    port = re.findall(advice[1], said(lab, "why", "-n", 50))[0]
    assert re.search(gain, said(lab, "why", "-n", 50))
    traced = said(lab, "trace", "--src", "198.19.0.9", "--dst", "198.18.0.2", "--dst-port", port)
    assert "1. firewall (fw1)" in traced
    assert "ipv4 tcp syn" in said(lab, "top", "--count", 1)


def test_a_pin_ends_with_its_lifetime_also_across_a_restart_and_the_record_says_who_did_what(ready):
    daemon = ready.daemon
    (daemon.state_dir / "ops").write_text(said(ready, "token", "make", "ops", "--role", "admin"))
    pinned = said(
        ready, "order", "--pin", "ids,ddos,firewall", "--seconds", 5, "--token-file", daemon.state_dir / "ops"
    )
    assert pinned.startswith("web: ids > ddos > firewall  (pinned until ")
    daemon.stop()
    daemon.start(ready.config())
    wait_for(lambda: (daemon.chain()["order"], daemon.chain()["mode"]) == (CONFIGURED, "adaptive"), "the pin to end")
    records = json.loads(said(ready, "why", "--json", "-n", 50))["decisions"]
    assert [(each["actor"], each["seen"]) for each in records if each["chain"]] == [
        ("ops", "an operator pinned the order for 5 s"),
        ("rechain", "the pin's lifetime has ended"),
    ]
    assert re.search(r"\n +5 +ids-out +up +s1:5", said(ready, "switches"))
    assert re.search(r"\n +firewall +iptables +serve", said(ready, "functions"))
    ready.ddos.ip("link set inside down")
    wait_for(lambda: not daemon.chain()["ready"], "the chain to close")
    status = daemon.command("status")
    assert (status.returncode, "ddos1: the link on port s1:8 is down" in status.stdout) == (5, True)


def test_the_api_keeps_to_its_openapi_description(ready):
    checks = "--exclude-checks", "positive_data_acceptance"  # A schema cannot say which orders a chain permits.
    command = [sys.executable, "-m", "schemathesis.cli", "run", "http://127.0.0.1:8080/openapi.json", *checks]
    options = "--generation-deterministic", "--max-examples", 10, "--phases", "examples,coverage,fuzzing"
    token = ready.daemon.call("POST", "/api/v1/tokens", json={"name": "fuzzer", "role": "admin"})["token"]
    words = *command, *options, "--exclude-path", "/api/v1/events", "--header", f"Authorization: Bearer {token}"
    line = ready.switch.command("no_proxy=*", "NO_PROXY=*", *words)
    done = subprocess.run(line, cwd=ready.switch.directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr


def queries():
    for path in sorted(CONFIGS.glob("grafana/dashboards/*.json")):
        board = json.loads(path.read_text())
        yield from (target["expr"] for panel in board["panels"] for target in panel["targets"])
        yield from (each["expr"] for each in board["annotations"]["list"])
        lists = (each["query"] for each in board["templating"]["list"] if each["type"] == "query")
        yield from (re.fullmatch(r"label_values\((.*), \w+\)", each)[1] for each in lists)


def series(lab):
    return {
        line.rpartition(" ")[0] for line in lab.daemon.request("GET", "/metrics").text.splitlines() if line[0] != "#"
    }


@pytest.mark.alone
def test_under_attack_every_query_of_every_dashboard_has_data_and_no_series_is_the_attackers(lab):
    config = lab.config()
    agents = Agents(lab, config)
    lab.limit(Capacities(12_000, 12_000, 0.15))
    lab.daemon.start(config)
    monitoring = Monitoring(lab, scrape_s=0.5)
    agents.start(*lab.instances)
    lab.daemon.wait_sampling()
    wait_for(
        lambda: monitoring.get(PROMETHEUS_PORT, "/api/v1/query", query="rechain_build_info")["data"]["result"],
        "a scrape",
    )
    calm = series(lab)
    floods = mixed((FLOODS[name].frames(5) for name in ("http", "ids", "reflection")), 5)

    def values(query):
        query = re.sub(r"\$\w+", ".+", query.replace("$__rate_interval", "10s"))
        found = monitoring.get(PROMETHEUS_PORT, "/api/v1/query", query=f"max_over_time(({query})[1m:500ms])")
        return [float(each["value"][1]) for each in found["data"]["result"]]

    def recorded(chain):
        rates = (f"rechain_{name}_per_second" for name in ("class_shed_packets", "agent_alerts"))
        return shed(chain) and all(any(values(each)) for each in rates)

    flood_until(lab, floods, 70_000, recorded, served=0)
    missing = list(dict.fromkeys(queries()))
    for _ in range(10):
        if missing := [query for query in missing if not values(query)]:
            play(lab, [Phase("three", 1, floods, 70_000)])
    assert missing == []
    assert all(re.match(r"rechain_\w+_(capacity|utilisation|drops|power)_", each) for each in series(lab) - calm)
    rules = monitoring.get(PROMETHEUS_PORT, "/api/v1/rules")["data"]["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    subprocess.run(["promtool", "check", "metrics"], input=lab.daemon.request("GET", "/metrics").content, check=True)


@pytest.mark.skipif(not installed_grafana(), reason="Grafana is not installed")
def test_grafana_provisions_every_dashboard(ready):
    monitoring = Monitoring(ready)
    wait_for(
        lambda: len(monitoring.get(GRAFANA_PORT, "/api/search", tag="rechain")) == 4, "the dashboards", timeout_s=60
    )
