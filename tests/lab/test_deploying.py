"""The walkthrough in docs/deploy.md, and then the services that it leaves running, under a real systemd."""

import json
import re

from testbed import CONFIGS
from testbed.lab.network import temporary_lab
from testbed.waiting import wait_for
from tests.lab.machine import booted
from tests.lab.taps import numbered_traffic

WALKTHROUGH = CONFIGS.parent / "docs/deploy.md"
CONFIG = "/etc/rechain/rechain.yaml"

AGENT = f"""
rechain install --agent iptables
sed -i 's|^api:.*|api: http://127.0.0.1:8080|; /^ca:/d; s/^instance:.*/instance: firewall-1/' /etc/rechain/agent.yaml
sed -i 's/^ports:.*/ports: [firewall-out, firewall-in]/' /etc/rechain/agent.yaml
install -m 600 /var/lib/rechain/agents/firewall-1 /etc/rechain/token
systemctl start rechain-agent
grep -q functions {CONFIG}
"""


def test_the_walkthrough_works_and_the_service_outlives_a_bad_reload_a_kill_and_a_hang(tmp_path):
    with temporary_lab(bare=True) as lab, booted(lab, tmp_path / "root") as machine:
        hosts = {
            "controller": None,
            "switch": lab.switch,
            "firewall": lab.firewall,
            "ddos filter": lab.ddos,
            "ids": lab.ids,
        }
        blocks = re.findall(r"```sh\n# on the (.+)\n((?s:.*?))```", WALKTHROUGH.read_text())
        assert len(blocks) == WALKTHROUGH.read_text().count("```sh")
        said = "".join(machine.run(script, hosts[host]).stdout for host, script in blocks)
        assert "web: ddos > firewall > ids  (observe)  ready" in said
        assert "web: ddos > firewall > ids  (adaptive)" in said

        def main_pid():
            return machine.unit("rechain", "MainPID")

        def wait_for_another(pid):
            with lab.switch.calling_afterwards():
                wait_for(lambda: main_pid() not in (pid, "0"), "a restart", every_s=0.2)
                wait_for(lambda: machine.unit("rechain", "ActiveState") == "active", "it to start", every_s=0.2)
            wait_for(
                lambda: machine.unit("rechain", "StatusText") == "1 of 1 chains ready", "it to be ready", every_s=0.2
            )

        with numbered_traffic(lab, every_s=0.02):
            first = main_pid()
            refused = machine.run(
                f"cp {CONFIG} /tmp/good; echo 'oops: 1' >>{CONFIG}; systemctl reload rechain", check=False
            )
            assert (refused.returncode, main_pid()) == (1, first)
            machine.run(f"cp /tmp/good {CONFIG}; kill -KILL {first}")
            wait_for_another(first)
            machine.run(f"kill -STOP {(second := main_pid())}")
            machine.run(AGENT)
            wait_for_another(second)
            agent = wait_for(
                lambda: json.loads(machine.run("rechain instances firewall-1 --json").stdout)["agent"], "the agent"
            )
            assert agent["report"]["problems"] == []
            assert machine.run(f"stat -c %U /proc/{main_pid()}").stdout == "rechain\n"
            machine.run("systemctl stop rechain rechain-agent")
        assert machine.unit("rechain", "Result") == machine.unit("rechain-agent", "Result") == "success"

        errors = machine.run("journalctl -u rechain -p err -o cat").stdout
        assert "the old config stays: /etc/rechain/rechain.yaml:" in errors
        assert "Watchdog timeout" in errors
        assert "\nfirewall-1 (firewall) is admitted\n" in machine.run("journalctl -u rechain -o cat").stdout
        exposure = machine.run("systemd-analyze security rechain").stdout
        assert float(re.findall(r"exposure level for rechain.service: ([\d.]+)", exposure)[0]) <= 2
