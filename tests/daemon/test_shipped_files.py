"""The files that are generated or that other programs read."""

import runpy
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from orchestrator import drafting
from orchestrator.config import load_config
from orchestrator.config.published import json_schema
from orchestrator.config.values import address
from orchestrator.installing import install
from orchestrator.openflow.switch import PortState
from testbed import CONFIGS


def test_the_published_schema_is_current_takes_the_shipped_configs_and_catches_mistakes():
    assert (CONFIGS / "rechain.schema.json").read_text() == json_schema() + "\n", "run: rechain schema"
    validator = jsonschema_rs.validator_for(json_schema())
    for path in CONFIGS.glob("*.yaml"):
        text = path.read_text()
        validator.validate(yaml.safe_load(text))
        for right, wrong in (("kind: iptables", "kind: ipchains"), ("dst_port: 23", "dst_port: 70000"), ("dpid", "id")):
            assert not validator.is_valid(yaml.safe_load(text.replace(right, wrong)))


def test_the_dashboards_are_current_and_need_no_import_step():
    generator = runpy.run_path(CONFIGS / "grafana/generate.py")
    for name in generator["DASHBOARDS"]:
        text = (generator["FOLDER"] / f"{name}.json").read_text()
        assert text == generator["render"](name), "run: python configs/grafana/generate.py"
        assert "__inputs" not in text
        assert text.count('"uid": "${datasource}"') == text.count('"uid"') - 1


def test_the_alert_rules_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alert_cases.yml")], check=True)


def test_installing_again_keeps_the_config(tmp_path):
    list(install(tmp_path, None))
    config = tmp_path / "etc/rechain/rechain.yaml"
    assert load_config(config).topology.chains
    config.write_text("mine")
    assert "kept /etc/rechain/rechain.yaml" in install(tmp_path, None)
    assert config.read_text() == "mine"
    assert "@" not in (tmp_path / "etc/systemd/system/rechain.service").read_text().split("User=")[0]


@pytest.mark.parametrize(
    ("names", "instances"),
    [
        ("wan lan fw1_out fw1_in fw2-outside fw2-inside snort-out snort-in", {"firewall": 2, "ids": 1}),
        ("eth1 eth2 eth3 eth4 eth5 eth6 eth7", {"member1": 1, "member2": 1}),
        ('a b x"\u2028:-out x"\u2028:-in', {"member1": 1}),
    ],
)
def test_a_draft_is_a_sound_config_whatever_the_ports_are_called(tmp_path, names, instances):
    ports = {number: PortState(name, True) for number, name in enumerate(names.split(" "), 1)}
    (tmp_path / "draft.yaml").write_text("\n".join(drafting.draft({7: ports}, address("127.0.0.1:6653"), [])))
    functions = load_config(tmp_path / "draft.yaml").topology.functions
    assert {name: len(each.instances) for name, each in functions.items()} == instances
