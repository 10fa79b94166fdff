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
    assert done.stderr == f"{path}:24: port s1:3 belongs to both fw1 and ids1; give each its own port\n"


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
