"""Prometheus, and Grafana where it is installed, on the daemon's host and from the files in configs/."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import yaml

from testbed import CONFIGS, LabError
from testbed.lab.agents import AUTHORITY, CONTROLLER
from testbed.lab.network import Lab
from testbed.waiting import wait_for

PROMETHEUS_PORT, GRAFANA_PORT = 9090, 3000


def installed_grafana() -> Path | None:
    """Its home, which holds the web pages."""
    program = shutil.which("grafana")
    homes = [Path("/usr/share/grafana"), Path(program).resolve().parents[1]] if program else []
    return next((home for home in homes if (home / "conf/defaults.ini").exists()), None)


class Monitoring:
    def __init__(self, lab: Lab, scrape_s: float | None = None) -> None:
        if not shutil.which("prometheus"):
            raise LabError("monitoring needs prometheus; on Debian or Ubuntu, `rechain lab setup` installs it")
        self._host = host = lab.switch
        config = yaml.safe_load((CONFIGS / "prometheus/prometheus.yml").read_bytes())
        config["rule_files"] = [str(CONFIGS / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job |= {"scrape_interval": f"{round(1000 * scrape_s)}ms"} if scrape_s else {}
        if lab.daemon.url.startswith("https"):
            job |= {"scheme": "https", "tls_config": {"ca_file": AUTHORITY, "server_name": str(CONTROLLER)}}
        (host.directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{PROMETHEUS_PORT}"
        storage = "--storage.tsdb.path=prometheus", "--storage.tsdb.retention.size=256MB"
        self._programs = {PROMETHEUS_PORT: ("prometheus", host.start("prometheus", "prometheus", *options, *storage))}
        if home := installed_grafana():
            self._programs[GRAFANA_PORT] = "grafana", self._start_grafana(home)

    def get(self, port: int, path: str, **params: Any) -> Any:
        """Waits until the program answers."""

        def answered() -> httpx.Response | None:
            self._host.check_running(*self._programs[port])
            with suppress(httpx.TransportError), self._host.entered():
                response = httpx.get(f"http://127.0.0.1:{port}{path}", params=params, trust_env=False, verify=False)
                return None if response.status_code == httpx.codes.SERVICE_UNAVAILABLE else response
            return None

        return wait_for(answered, f"{self._programs[port][0]} to answer", timeout_s=60).json()

    def open_to_this_machine(self) -> list[str]:
        """The lab has no uplink, so each port is relayed from this machine's loopback. Returns a line for each."""
        lines = []
        for port, (name, _) in self._programs.items():
            command = sys.executable, "-P", "-m", "testbed.lab.relay", self._host.namespace, str(port)
            quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            relay = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **quiet)
            self._host.ledger.record_process(relay.pid)
            assert relay.stdout
            lines.append(f"{name.title()} is at http://127.0.0.1:{int(relay.stdout.readline())}/")
        return lines + ["Grafana is not installed."] * (GRAFANA_PORT not in self._programs)

    def _start_grafana(self, home: Path) -> "subprocess.Popen[bytes]":
        directory = self._host.directory / "grafana"
        for folder, name in (("datasources", "datasource.yaml"), ("dashboards", "dashboards.yaml")):
            (directory / folder).mkdir(parents=True)
            text = (CONFIGS / "grafana" / name).read_text()
            (directory / folder / name).write_text(text.replace("/usr/local/share/rechain", str(CONFIGS)))
        settings = {
            **dict.fromkeys(("PATHS_PROVISIONING", "PATHS_DATA", "PATHS_LOGS", "PATHS_PLUGINS"), directory),
            **{"SERVER_HTTP_ADDR": "127.0.0.1", "SERVER_HTTP_PORT": GRAFANA_PORT, "AUTH_ANONYMOUS_ENABLED": "true"},
            "SECURITY_DISABLE_INITIAL_ADMIN_CREATION": "true",
        }
        environment = (f"GF_{key}={value}" for key, value in settings.items())
        return self._host.start("grafana", *environment, "grafana", "server", "--homepath", home)
