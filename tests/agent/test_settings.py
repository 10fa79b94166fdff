import pytest

from orchestrator.agent.host import quota_cores
from orchestrator.agent.settings import load_settings
from orchestrator.config import ConfigError
from testbed import CONFIGS

SHIPPED = (CONFIGS / "agents/suricata.yaml").read_text()


def load(tmp_path, text):
    (tmp_path / "agent.yaml").write_bytes(text.encode())
    return load_settings(tmp_path / "agent.yaml")


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("agents/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_files_are_sound_also_as_windows_saves_them(tmp_path, path):
    assert load(tmp_path, "\ufeff" + path.read_text().replace("\n", "\r\n")) == load_settings(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("https:", "http:", ":2: api: secrets would cross the network in the clear"),
        ("https://", "", ":2: api: write a URL"),
        ("suricata_socket", "suricata_sock", "did you mean suricata_socket?"),
        ("suricata_socket", "eve", "alert_fast and eve hold the same alerts"),
        ("[outside, inside]", "outside", "ports: expected a pair"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, cause):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, SHIPPED.replace(old, new))
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/ids", {"ids/cpu.max": "5000 20000\n"}, 0.25),
        ("0::/ids", {"ids/cpu.max": "max 100000\n"}, float("inf")),
        ("0::/\n3:cpu,cpuacct:/ids", {"cpu/ids/cpu.cfs_quota_us": "40000", "cpu/ids/cpu.cfs_period_us": "20000"}, 2),
    ],
)
def test_a_cpu_quota_is_read_under_either_cgroup_version(tmp_path, line, files, cores):
    for name, text in {"7/cgroup": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_cores(7, tmp_path, tmp_path) == cores
