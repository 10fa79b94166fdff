"""Run agents as on real hosts: from the files in configs/agents, over a management network of their own, with TLS."""

import subprocess
from ipaddress import ip_network
from pathlib import Path

import trustme
import yaml

from testbed import CONFIGS, RECHAIN
from testbed.lab.layout import Json
from testbed.lab.members import snort_version
from testbed.lab.network import Lab
from testbed.waiting import wait_for

MANAGEMENT = ip_network("198.18.254.0/24")
CONTROLLER = MANAGEMENT[1]

AUTHORITY = "ca.pem"

# Entering a namespace mounts a new /sys, without the cgroups in which an agent finds the IDS's quota.
_WITH_CGROUPS = 'exec nsenter --mount=/proc/$PPID/ns/mnt --wd="$PWD" "$@"'

_PATHS = ("alert_fast", "perf_monitor", "suricata_socket")


class Agents:
    def __init__(self, lab: Lab, config: Json) -> None:
        """Changes the config so that agents can reach the daemon."""
        self._lab, self._config = lab, config
        self._authority, certificate = lab.switch.directory / AUTHORITY, lab.switch.directory / "api.pem"
        signer = trustme.CA()
        signer.cert_pem.write_to_path(self._authority)
        issued = signer.issue_cert(str(CONTROLLER))
        issued.private_key_and_cert_chain_pem.write_to_path(certificate)
        config["api"] = {"listen": "0.0.0.0:8080", "tls": {"certificate": str(certificate), "key": str(certificate)}}
        lab.switch.ip(f"address add {CONTROLLER} dev lo")
        self._addresses = {name: MANAGEMENT[number] for number, name in enumerate(lab.instances, 2)}
        for name, address in self._addresses.items():
            host = lab.instances[name]
            lab.switch.ip(
                f"link add m-{name} type veth peer name management netns {host.namespace}",
                f"link set m-{name} up",
                f"route add {address} dev m-{name}",
            )
            host.ip(f"address add {address} peer {CONTROLLER} dev management", "link set management up")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, *instances: str, **changes: object) -> None:
        """In place of any that runs. A change to None leaves that key out."""
        earlier = {}
        for name in instances:
            if running := self.processes.get(name):
                running.kill()
                running.wait()
            host = self._lab.instances[name]
            (host.directory / "agent.yaml").write_text(yaml.safe_dump(self._settings(name) | changes))
            self.processes[name] = host.start("agent", "sh", "-c", _WITH_CGROUPS, "-", *RECHAIN, "agent", "agent.yaml")
            earlier[name] = host.log("agent").count("is taking reports")

        def reporting(name: str) -> bool:
            self._lab.instances[name].check_running("agent", self.processes[name])
            taken = self._lab.instances[name].log("agent").count("is taking reports") > earlier[name]
            return taken and bool(self._lab.daemon.instance(name)["agent"])

        wait_for(lambda: all(map(reporting, instances)), "the agents to report")

    def stop(self) -> None:
        while self.processes:
            process = self.processes.popitem()[1]
            process.kill()
            process.wait()

    def _settings(self, name: str) -> Json:
        kind = next(each["kind"] for each in self._config["functions"].values() if name in each["instances"])
        shipped = CONFIGS / "agents" / f"{kind}{snort_version() if kind == 'snort' else ''}.yaml"
        settings: Json = yaml.safe_load(shipped.read_bytes())
        return settings | {
            **{key: Path(settings[key]).name for key in _PATHS if key in settings},
            "api": f"https://{CONTROLLER}:8080",
            "ca": str(self._authority),
            "instance": name,
            "token_file": str(self._lab.daemon.state_dir / "agents" / name),
        }
