"""The lab as a user meets it: through the command, and from an installed wheel."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from testbed import CONFIGS
from testbed.lab.ledger import LABS, Ledger
from testbed.lab.limits import limit_cpu
from testbed.waiting import wait_for

RECHAIN = [sys.executable, "-m", "orchestrator"]
REORDERED = r"firewall > \w+ > "


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def leftovers(name):
    places = [*Path("/run/netns").glob(f"rechain-{name}-*"), *Path("/sys/fs/cgroup").glob(f"**/rechain-{name}-*")]
    inside = [each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(f"{LABS / name}/")]
    return [*places, *inside, *LABS.glob(name)]


@pytest.mark.alone
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, CONFIGS.parent], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run(sys.executable, "-c", "import testbed; print(testbed.CONFIGS)", **installed).stdout

    done = run(tmp_path / "site/bin/rechain", "demo", **installed)
    assert done.returncode == 0, done.stderr
    fixed, adaptive = done.stdout.split("2 of 2")
    assert not re.search(REORDERED, fixed)
    assert re.search(REORDERED, adaptive)
    assert (tmp_path / "rechain-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.alone
def test_a_standing_lab_can_be_played_with_and_goes_without_a_trace():
    try:
        up = run(*RECHAIN, "lab", "up")
        assert up.returncode == 0, up.stderr
        assert "is up already" in run(*RECHAIN, "lab", "up").stderr
        assert (
            "served through"
            in run(*RECHAIN, "lab", "exec", "client", "curl", "-s", "--noproxy", "*", "http://198.18.0.2/").stdout
        )
        assert re.search(REORDERED, run(*RECHAIN, "lab", "flood", "http", "--seconds", "3").stdout)
    finally:
        if up.returncode == 0:
            run(*RECHAIN, "lab", "down")
    assert leftovers("lab") == []
    assert "no lab is up" in run(*RECHAIN, "lab", "flood", "http").stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_the_lab_is_removed_however_the_demo_ends(tmp_path, how):
    with subprocess.Popen(
        [*RECHAIN, "demo"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        assert any(b"The lab is up" in line for line in demo.stdout)
        assert leftovers(f"{demo.pid}.0")
        demo.send_signal(how)
        assert b"Traceback" not in demo.communicate()[1]
    wait_for(lambda: not leftovers(f"{demo.pid}.0"), "the lab to be removed")


@pytest.mark.alone
def test_a_benchmark_prints_one_object_and_draws_a_plot(tmp_path):
    done = run(*RECHAIN, "bench", "controller", "--quick", "--json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert result["ratio"] == result["targets"][0]["value"] > 0
    assert all(each["median"] > 0 for measure in result["measures"] for each in measure["contenders"].values())
    assert (tmp_path / "rechain-controller.png").exists()


def test_a_missing_program_or_missing_root_says_what_to_do():
    hide = "import shutil; which = shutil.which; shutil.which = lambda name: name != 'nft' and which(name)"
    unprivileged = "import os; os.geteuid = lambda: 1000"
    for fault, advice in ((hide, "needs nft; on Debian or Ubuntu, `rechain lab setup`"), (unprivileged, "with sudo")):
        done = run(sys.executable, "-c", f"{fault}; import orchestrator.__main__", "lab", "up")
        assert done.returncode == 1
        assert advice in done.stderr


def test_the_quota_is_written_as_cgroup_v2_documents_it(tmp_path):
    (tmp_path / "cgroup.controllers").write_text("cpuset cpu io\n")
    (tmp_path / "cgroup.subtree_control").write_text("io\n")
    (tmp_path / "mounts").write_text(f"cgroup2 {tmp_path} cgroup2 rw,nosuid 0 0\n")
    limit_cpu(Ledger(tmp_path), "ids", 42, 0.1, tmp_path / "mounts")
    written = [(tmp_path / name).read_text() for name in ("cgroup.subtree_control", "ids/cpu.max", "ids/cgroup.procs")]
    assert written == ["+cpu", "2000 20000", "42"]
