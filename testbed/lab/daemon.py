"""Run rechain in the lab as an operator would: a config file, `rechain run`, and REST."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import httpx
import yaml

from testbed import RECHAIN, LabError
from testbed.lab.host import Word
from testbed.lab.layout import CHAIN, Json
from testbed.lab.switch import OPENFLOW_PORT, Switch
from testbed.waiting import wait_for

API_PORT = 8080


class Daemon:
    def __init__(self, host: Switch, number: int = 0) -> None:
        """Each further daemon on a host has the next number, and with it ports and files of its own."""
        self._host, self._name = host, f"rechain{number or ''}"
        self.openflow_port, self._api = OPENFLOW_PORT + number, f"127.0.0.1:{API_PORT + number}"
        self.config_path = host.directory / f"{self._name}.yaml"
        self.state_dir = host.directory / f"state{number or ''}"
        self.process: subprocess.Popen[bytes] | None = None
        self.environment: dict[str, Word] = {}
        self.cores: set[int] | None = None
        self.started_s = 0.0

    @cached_property
    def url(self) -> str:
        return f"{'https' if 'tls' in yaml.safe_load(self.config_path.read_bytes())['api'] else 'http'}://{self._api}"

    def write(self, config: Json) -> None:
        own = {"state_dir": str(self.state_dir), "api": {"listen": self._api} | config.get("api", {})}
        self.config_path.write_text(yaml.safe_dump(config | own, sort_keys=False))

    def start(self, config: Json, *, calling: bool = True) -> None:
        """`calling`: have the switches call it as soon as it listens."""
        self.write(config)
        settings, self.started_s = (f"{key}={value}" for key, value in self.environment.items()), time.monotonic()
        self.process = process = self._host.start(self._name, *settings, *RECHAIN, "run", self.config_path)
        if self.cores:
            os.sched_setaffinity(process.pid, self.cores)

        def answering() -> bool:
            self._host.check_running(self._name, process)
            try:
                return self.request("GET", "/healthz", token=False).is_success
            except LabError:
                return False

        with self._host.calling_afterwards() if calling else nullcontext():
            wait_for(answering, "rechain to start")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        process.send_signal(how)
        return process.wait(10)

    def wait_ready(self) -> None:
        try:
            wait_for(lambda: self.request("GET", "/readyz").is_success, "every chain to be ready")
        except LabError as error:
            raise LabError(f"{error}; the daemon said:\n{self.log[-2000:]}") from None

    def wait_tracking(self) -> None:
        wait_for(lambda: all(each["tracking"] for each in self.chain()["members"]), "the tracking probes")

    def wait_sampling(self) -> None:
        wait_for(lambda: not self.chain()["signatures"].startswith("waiting"), "the switch's sFlow counter records")

    @property
    def log(self) -> str:
        return self._host.log(self._name)

    @property
    def token(self) -> str:
        return (self.state_dir / "token").read_text().strip()

    @cached_property
    def _client(self) -> httpx.Client:
        return httpx.Client(trust_env=False, verify=False, timeout=10)

    def request(self, method: str, path: str, *, token: bool = True, **options: Any) -> httpx.Response:
        if token:
            options["headers"] = {"Authorization": f"Bearer {self.token}"}
        try:
            with self._host.entered():
                return self._client.request(method, f"{self.url}{path}", **options)
        except httpx.TransportError as error:
            raise LabError(f"the lab's daemon does not answer: {error}") from None

    def chain(self, name: str = CHAIN) -> Json:
        return self.call("GET", f"/api/v1/chains/{name}")

    def instance(self, name: str) -> Json:
        return self.call("GET", f"/api/v1/instances/{name}")

    def command(self, *words: Word) -> "subprocess.CompletedProcess[str]":
        """Run `rechain` with these words on the daemon's host."""
        line = self._host.command(f"RECHAIN_CONFIG={self.config_path}", *RECHAIN, *words)
        return subprocess.run(line, capture_output=True, text=True, check=False, timeout=60)

    def metric(self, name: str) -> float:
        """The sum of its series."""
        lines = self.request("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def pin(self, order: Sequence[str], name: str = CHAIN) -> Json:
        return self.call("PUT", f"/api/v1/chains/{name}/order", json={"order": list(order)})

    def unpin(self, name: str = CHAIN) -> Json:
        return self.call("DELETE", f"/api/v1/chains/{name}/order")

    def call(self, method: str, path: str, **options: Any) -> Json:
        response = self.request(method, path, **options)
        if not response.is_success:
            raise LabError(f"{method} {path} answered {response.status_code}: {response.text}")
        return dict(response.json()) if response.content else {}
