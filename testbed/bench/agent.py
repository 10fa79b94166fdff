"""What an agent costs under a storm of alerts, and how soon an alert becomes a block."""

import json
import os
import time
from math import inf
from pathlib import Path
from random import Random

import psutil

from testbed.addresses import SERVER, USERS
from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.lab.agents import Agents
from testbed.lab.network import Lab
from testbed.traffic.numbered import OPEN_PORT, RATE_PPS, arrivals, template

# The rule in configs/members/ids.rules that alerts and does not drop.
ALERTING_SID, TRIGGER = 9000005, b"/bin/sh -i"
BLOCK_TRIALS, BLOCK_GOAL_MS = 10, 20

STORM_PER_S, STORM_S, CPU_GOAL = 50_000, 6, 10
_BATCH = 250
_ROTATE_BYTES = 64 << 20

# No IDS on two cores raises this many, so lines in its format are written to a file that the agent follows.
_LINES = {
    "alert_fast": '01/02-10:00:00.000000 [drop] [**] [1:{sid}:1] "JNDI lookup in a datagram" [**] [Priority: 0] '
    "{{UDP}} {src}:{port} -> {dst}:443",
    "alert_json": '{{ "timestamp" : "01/02-10:00:00.000000", "pkt_num" : 1, "proto" : "UDP", "pkt_gen" : "raw", '
    '"pkt_len" : 76, "dir" : "C2S", "src_ap" : "{src}:{port}", "dst_ap" : "{dst}:443", "rule" : "1:{sid}:1", '
    '"action" : "drop" }}',
}
_EVE = {
    **{"timestamp": "2027-01-02T10:00:00.000000+0000", "flow_id": 1 << 50, "in_iface": "outside"},
    **{"event_type": "alert", "vlan": [3889], "dest_ip": SERVER[4], "dest_port": 443, "proto": "UDP"},
    **{"pkt_src": "wire/pcap", "app_proto": "failed", "direction": "to_server"},
    "flow": {"pkts_toserver": 1, "pkts_toclient": 0, "bytes_toserver": 74, "bytes_toclient": 0, "start": "0" * 31},
}


def run(arena: Arena) -> Result:
    lab, config = arena.lab, arena.lab.config()
    config["functions"]["ids"]["respond"] = {"rules": [ALERTING_SID]}
    agents = Agents(lab, config)
    delay, cpu = Measure("from the offending packet to the block", "ms"), Measure("the agent's CPU", "% of a core")
    counted, lag = (
        Measure(f"counted, of {STORM_PER_S:,} alerts a second", "a second"),
        Measure("a new rule shows after", "s"),
    )
    with arena.contender(RECHAIN, config=config):
        for seed in arena.seeds:
            random = Random(seed)
            agents.start("ids1")
            agent = psutil.Process(agents.processes["ids1"].pid)
            for trial in range(BLOCK_TRIALS):
                arena.record(delay, RECHAIN, _block_ms(lab, 32768 + (seed * BLOCK_TRIALS + trial) % 30_000, random))
            agent.cpu_percent()
            time.sleep(STORM_S)
            arena.record(cpu, "rechain, calm", agent.cpu_percent())
            for form in (*_LINES, "eve"):
                agents.start("ids1", **{"alert_fast": None, form: "storm.log"})
                agent, name = psutil.Process(agents.processes["ids1"].pid), f"rechain, {form}"
                agent.cpu_percent()
                rate_per_s, lag_s = _storm(lab, lab.ids.directory / "storm.log", form, random)
                for measure, value in ((cpu, agent.cpu_percent()), (counted, rate_per_s), (lag, lag_s)):
                    arena.record(measure, name, value)
    return Result(
        [delay, cpu, counted, lag],
        [
            Target(
                f"the {BLOCK_GOAL_MS} ms allowed for a block, over the median", BLOCK_GOAL_MS / delay.median(RECHAIN), 1
            ),
            Target("CPU in the costliest storm, %", max(map(cpu.median, cpu.runs)), CPU_GOAL, at_least=False),
        ],
    )


def _block_ms(lab: Lab, src_port: int, random: Random) -> float:
    """One connection carries one offending packet among harmless ones, which arrive until the switch blocks it."""
    templates = [template(USERS[4][0], src_port=src_port)] * RATE_PPS
    offence = random.randrange(RATE_PPS // 5, RATE_PPS // 4)
    templates[offence] = template(USERS[4][0], src_port=src_port, payload=TRIGGER)
    arrived = arrivals(lab, templates, OPEN_PORT, 0.6, lambda: None, 0)
    last = max(number for number, each in enumerate(arrived) if each)
    return inf if arrived[-1] else 1000 * (last + 1 - offence) / RATE_PPS


def _storm(lab: Lab, path: Path, form: str, random: Random) -> tuple[float, float]:
    """The rate that the daemon shows, and how long after the storm changes its rule the daemon shows that."""
    sids = 9000002, 9000003
    batches = [b"".join(_line(form, sid, random) for _ in range(_BATCH)) for sid in sids]
    start_s, turn_s, rate_per_s, lag_s = time.monotonic(), STORM_S - 2, 0.0, inf
    with path.open("ab", buffering=0) as log:
        for number in range(STORM_S * STORM_PER_S // _BATCH):
            due_s = number * _BATCH / STORM_PER_S
            time.sleep(max(0.0, start_s + due_s - time.monotonic()))
            log.write(batches[due_s >= turn_s])
            if log.tell() > _ROTATE_BYTES:
                os.truncate(path, 0)
            if due_s >= turn_s and lag_s == inf and number % 10 == 0:
                report = lab.daemon.instance("ids1")["agent"]["report"]
                rate_per_s = report["alerts_per_s"]
                lag_s = due_s - turn_s if f"1:{sids[1]}" in [rule["id"] for rule in report["rules"]] else inf
    path.unlink()
    return rate_per_s, lag_s


def _line(form: str, sid: int, random: Random) -> bytes:
    src, port = f"198.19.{random.randrange(128)}.{random.randrange(256)}", random.randrange(1024, 65536)
    if form in _LINES:
        return _LINES[form].format(sid=sid, src=src, port=port, dst=SERVER[4]).encode() + b"\n"
    alert = {"action": "blocked", "gid": 1, "signature_id": sid, "rev": 1, "signature": "JNDI lookup in a datagram"}
    record = _EVE | {"src_ip": src, "src_port": port, "alert": alert | {"category": "", "severity": 3}}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
