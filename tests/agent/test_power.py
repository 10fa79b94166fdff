"""cpufreq and RAPL, on a tree laid out as the kernel's documentation has it."""

import shutil

import pytest

from orchestrator.agent.power import CAUTION_S, Throttle, Wattmeter
from orchestrator.errors import RechainError

POLICIES = "devices/system/cpu/cpufreq"


def write(directory, **files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (directory / name).write_text(f"{value}\n")


@pytest.fixture
def caps(tmp_path):
    """One CPU with listed steps, one that takes any frequency, and one that is offline."""
    limits = {"scaling_min_freq": 1_200_000, "scaling_max_freq": 1_200_000, "cpuinfo_max_freq": 3_000_000}
    write(tmp_path / POLICIES / "policy0", **limits, scaling_available_frequencies="3000000 2100000 1200000 800000 ")
    write(tmp_path / POLICIES / "policy1", **limits)
    write(tmp_path / POLICIES / "policy2")
    return lambda: [int(each.read_text()) // 1000 for each in sorted(tmp_path.glob(f"{POLICIES}/*/scaling_max_freq"))]


def test_the_frequency_is_the_least_that_holds_the_target_and_the_highest_in_any_doubt(tmp_path, caps):
    throttle = Throttle(tmp_path)
    assert caps() == [3000, 3000]
    throttle.settle(0.245, 10_000, 0.005, 0)
    assert caps() == [2100, 1500]
    throttle.settle(0.01, 0, 0.005, 1)
    assert (caps(), throttle.frequency_hz) == ([1200, 1200], 1.2e9)
    throttle.glance(5000, 2)
    throttle.settle(0.01, 0, 0.005, 3)
    assert caps() == [3000, 3000]
    throttle.settle(0.01, 0, 0.005, 2 + CAUTION_S)
    assert caps() == [1200, 1200]
    throttle.settle(0.01, 0, None, 3 + CAUTION_S)
    assert caps() == [3000, 3000]


def test_a_tight_target_needs_more_speed_than_the_load_alone(tmp_path, caps):
    Throttle(tmp_path).settle(0.2, 1000, 0.0005, 0)
    assert caps()[1] > 1500


def test_a_cpu_that_goes_offline_is_reported_and_the_others_are_still_set(tmp_path, caps):
    throttle = Throttle(tmp_path)
    shutil.rmtree(tmp_path / POLICIES / "policy0")
    throttle.settle(0.01, 0, 0.005, 0)
    assert (caps(), "cannot write" in throttle.problem) == ([1200], True)


def test_a_host_with_no_cpufreq_says_so_and_reports_no_watts(tmp_path):
    with pytest.raises(RechainError, match="this host has none"):
        Throttle(tmp_path)
    assert Wattmeter(tmp_path).watts(0) is None


def test_watts_are_those_of_the_packages_across_a_counter_that_wraps(tmp_path):
    def record(**used_uj):
        for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "package-1")):
            files = {"name": name, "energy_uj": used_uj[name.replace("-", "")], "max_energy_range_uj": 262_143_999_999}
            write(tmp_path / f"class/powercap/intel-rapl:{zone}", **files)

    record(package0=262_134_000_000, core=0, package1=5_000_000)
    meter = Wattmeter(tmp_path)
    assert meter.watts(10) is None
    record(package0=50_000_000, core=40_000_000, package1=45_000_000)
    assert meter.watts(12) == 50
