"""Run the real daemon on loopback, with no switch."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import yaml

from testbed import CONFIGS
from testbed.waiting import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def configure(directory, openflow_port, api_port, openflow=None, **api):
    config = yaml.safe_load((CONFIGS / "rechain.yaml").read_text())
    config |= {"state_dir": "state", "openflow": {"listen": f"127.0.0.1:{openflow_port}", **(openflow or {})}}
    config |= {"api": {"listen": f"127.0.0.1:{api_port}", **api}, "sflow": {"listen": f"127.0.0.1:{free_port()}"}}
    (directory / "rechain.yaml").write_text(yaml.safe_dump(config))
    return [sys.executable, "-m", "orchestrator", "run", directory / "rechain.yaml"]


@contextmanager
def running(directory, context=None, **api):
    openflow_port, api_port = free_port(), free_port()
    url = f"{'https' if context else 'http'}://127.0.0.1:{api_port}"
    with (
        (directory / "log").open("a") as log,
        subprocess.Popen(configure(directory, openflow_port, api_port, **api), stderr=log) as process,
        httpx.Client(base_url=url, verify=context or False, trust_env=False) as client,
    ):

        def alive():
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        try:
            wait_for(alive, "the daemon")
            client.headers["Authorization"] = f"Bearer {(directory / 'state/token').read_text().strip()}"
            client.openflow_port, client.directory, client.process = openflow_port, directory, process
            yield client
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert "Traceback" not in (directory / "log").read_text()
