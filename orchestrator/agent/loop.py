"""Run the agent: alerts and surges are watched by threads of their own, which no slow source or daemon delays."""

import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from pydantic import ValidationError

from chains.gauge import FLOOD_MIN_PPS
from orchestrator.agent.alerts import AlertLog
from orchestrator.agent.power import Throttle
from orchestrator.agent.settings import Settings
from orchestrator.agent.summary import Summariser
from orchestrator.allowance import Allowance
from orchestrator.client import Client
from orchestrator.errors import RechainError
from orchestrator.report import MAX_ALERTS, Alert, Instructions, Report
from orchestrator.service import Supervisor

log = logging.getLogger(__name__)

# Summaries go out slowly, and quickly while the member swallows a flood, which is looked for at every glance.
CALM_REPORT_S = 1.0
QUICK_REPORT_S = 0.2
GLANCE_S = 0.05

# The log is read often only if some rule's alerts are urgent.
URGENT_POLL_S = 0.004
POLL_S = 0.025
URGENT_REPORTS_PER_S = 10
URGENT_BURST = 20

TIMEOUT_S = 2.0


class Agent:
    def __init__(self, settings: Settings, directory: Path) -> None:
        authority = directory / settings.ca if settings.ca else None
        token_file = directory / settings.token_file
        self._clients = cycle([Client(url, token_file, authority, timeout_s=TIMEOUT_S) for url in settings.api])
        self._client = next(self._clients)
        self._path = f"/instances/{settings.instance}/reports"
        self._summariser = Summariser(settings, directory, time.monotonic())
        self._instructions, self._throttle = Instructions(), Throttle() if settings.cpufreq else None
        self._trouble: str | None = "it has not reported yet"
        self._problems: list[str] = []
        self._stopping = threading.Event()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stopping.set())
        alerts, throttle = self._summariser.alerts, self._throttle
        with ThreadPoolExecutor(2) as threads:
            helpers = [threads.submit(self._watch, alerts)] if alerts else []
            helpers += [threads.submit(self._guard, throttle)] if throttle else []
            try:
                for each in helpers:
                    each.add_done_callback(lambda _: self._stopping.set())
                self._summarise()
            finally:
                self._stopping.set()
                if throttle:
                    throttle.hurry(time.monotonic())
            for each in helpers:
                each.result()

    def _guard(self, throttle: Throttle) -> None:
        received, then_s = self._summariser.host.packets()[0], time.monotonic()
        while not self._stopping.wait(GLANCE_S):
            now_received, now_s = self._summariser.host.packets()[0], time.monotonic()
            throttle.glance((now_received - received) / (now_s - then_s), now_s)
            received, then_s = now_received, now_s

    def _summarise(self) -> None:
        summariser, throttle, wait_s, supervisor = self._summariser, self._throttle, GLANCE_S, Supervisor()
        received, swallowed = summariser.host.packets()
        supervisor.tell("READY=1")
        while not self._stopping.is_set():
            supervisor.alive(self._trouble or "reporting")
            time.sleep(GLANCE_S)
            now_s, (now_received, now_swallowed) = time.monotonic(), summariser.host.packets()
            age_s = now_s - summariser.reported_s
            flooded = now_swallowed - swallowed >= FLOOD_MIN_PPS * max(age_s, QUICK_REPORT_S)
            if age_s >= (QUICK_REPORT_S if flooded else wait_s):
                report = summariser.report(self._instructions.mtu, throttle, now_s)
                self._send(report)
                if throttle and report.summary:
                    target_s = None if self._trouble else self._instructions.delay_target_s
                    throttle.settle(report.summary.busy, (now_received - received) / age_s, target_s, now_s)
                received, swallowed, wait_s = now_received, now_swallowed, CALM_REPORT_S
                problems = report.summary.problems if report.summary else []
                for problem in (each for each in problems if each not in self._problems):
                    log.warning("%s", problem)
                self._problems = problems

    def _watch(self, alerts: AlertLog) -> None:
        sending = Allowance(URGENT_REPORTS_PER_S, URGENT_BURST)
        waiting: list[Alert] = []
        while not self._stopping.is_set():
            alerts.watch_for(self._instructions.urgent_rules)
            now_s = time.monotonic()
            waiting = [*waiting, *alerts.poll(now_s)][-MAX_ALERTS:]
            if waiting and sending.take(1, now_s):
                self._send(Report(alerts=waiting))
                waiting = []
            time.sleep(URGENT_POLL_S if alerts.hurried else POLL_S)

    def _send(self, report: Report) -> None:
        """A report that cannot be delivered is dropped. The next one is newer."""
        trouble = None
        try:
            answer = self._client.call("POST", self._path, content=report.model_dump_json(exclude_defaults=True))
            self._instructions = Instructions.model_validate(answer)
        except RechainError as error:
            trouble, self._client = str(error), next(self._clients)
        except ValidationError:
            trouble = "the daemon's answer is not one that this agent understands"
        if trouble != self._trouble:
            log.log(logging.WARNING if trouble else logging.INFO, "%s", trouble or "the daemon is taking reports")
        self._trouble = trouble
