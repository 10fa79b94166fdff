import json
import subprocess
import sys

import pytest

from testbed import CONFIGS

CONFIG = CONFIGS / "rechain.yaml"


def rechain(*words):
    return subprocess.run([sys.executable, "-m", "orchestrator", *words], capture_output=True, text=True, check=False)


def test_check_accepts_a_sound_config():
    done = rechain("check", CONFIG)
    assert (done.returncode, done.stdout) == (0, "chain web: s1:1 > ddos > firewall > ids > s1:2\nok\n")


@pytest.mark.parametrize("command", ["check", "run", "trace"])
def test_a_bad_config_gives_file_line_and_cause(tmp_path, command):
    path = tmp_path / "bad.yaml"
    path.write_text(CONFIG.read_text().replace('"s1:5"', '"s1:3"'))
    done = rechain(command, path)
    assert done.returncode == 1
    assert done.stderr == f"{path}:25: port s1:3 belongs to both fw1 and ids1; give each its own port\n"


def test_trace_lists_the_stops():
    lines = rechain(
        "trace", CONFIG, "--from", "s1:2", "--dst", "2001:db8::1", "--order", "ids,ddos,firewall"
    ).stdout.splitlines()
    assert [line.split()[1] for line in lines[1:-1]] == ["firewall", "ddos", "ids"]
    assert (lines[0], lines[-1]) == ("enters chain web at s1:2", "leaves at s1:1, untagged")


def test_trace_says_why_a_packet_is_dropped():
    assert "is dropped: it has a tag that no chain here lists" in rechain("trace", CONFIG, "--vlan", "5").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--from", "s1:3"], "not the edge"), (["--order", "ids"], "exactly once"), (["--src", "x"], "not an IP address")],
)
def test_trace_refuses_what_it_cannot_follow(words, cause):
    done = rechain("trace", CONFIG, *words)
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize("name", ["10g.yaml", "100g.yaml"])
def test_plan_shows_that_each_step_serves_no_fewer_users(name):
    steps = json.loads(rechain("plan", CONFIGS / "mixes" / name, "--json").stdout)["steps"]
    served = [
        steps[step]["served_share"]
        for step in ("fixed: ddos, firewall, ids", "order", "+ signatures", "+ split", "+ shed")
    ]
    assert served == sorted(served)
    assert served[0] < 0.95 < served[-1]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3 Mpps", "3 GBps", ":7: functions.firewall.capacity: '3 GBps' is not a rate"),
        ("dropped_by: ids", "dropped_by: idss", ":15: unknown function idss; did you mean ids?"),
        ("users:", "before: [[ids, ddos], [ddos, ids]]\nusers:", ":10: the constraints contradict"),
        ("{rate: 3", "{rte: 3", ":14: unknown key 'rte'; did you mean rate?"),
    ],
)
def test_plan_names_a_mistake_in_the_mix(tmp_path, old, new, cause):
    (tmp_path / "mix.yaml").write_text((CONFIGS / "mixes/10g.yaml").read_text().replace(old, new))
    done = rechain("plan", tmp_path / "mix.yaml")
    assert done.returncode == 1
    assert cause in done.stderr
