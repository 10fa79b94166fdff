"""Following real files through what happens to logs."""

import os
from itertools import count

import pytest

from orchestrator.agent.alerts import AlertLog
from orchestrator.agent.follow import LINGER_S, MAX_LINE_BYTES, MAX_READ_BYTES, Follower
from orchestrator.agent.formats import FAST
from orchestrator.agent.snort import PerfMonitor
from orchestrator.agent.source import Drops
from orchestrator.agent.suricata import Counters
from orchestrator.errors import RechainError
from orchestrator.report import MAX_ALERTS

clock = count(100)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "a.log").write_bytes(b"past\nhalf")
    return tmp_path / "a.log"


@pytest.fixture
def read(log):
    follower = Follower([str(log)])
    yield lambda: b"".join(each.data for each in follower.read(next(clock)))
    follower.close()


def test_the_past_is_left_and_a_half_written_line_waits_for_its_end(log, read):
    append(log, b" of the past\none\ntw")
    assert read() == b"one\n"
    append(log, b"o\n")
    assert read() == b"two\n"


def test_a_truncated_log_is_read_from_its_start(log, read):
    log.write_bytes(b"new\n")
    assert read() == b"new\n"


def test_a_rotated_log_is_read_to_its_end_and_then_let_go(log, read):
    old = log.rename(log.with_suffix(".1"))
    append(old, b"\nlate\n")
    append(log, b"fresh\n")
    assert read() == b"late\nfresh\n"
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert {read() for _ in range(int(LINGER_S) + 1)} == {b""}
    assert len(os.listdir("/proc/self/fd")) == descriptors - 1  # noqa: PTH208


def test_a_huge_backlog_is_skipped_and_an_endless_line_dropped(log, read):
    os.truncate(log, 20 << 30)
    append(log, b"\nnewest\n")
    assert read() == b"newest\n"
    for _ in range(3):
        append(log, b"x" * MAX_LINE_BYTES)
        assert read() == b""
    append(log, b"\nnext\n")
    assert read() == b"next\n"


def test_a_missing_log_or_a_pipe_is_named_and_taken_up_when_it_is_there(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    follower = Follower([str(tmp_path / "*.txt"), str(tmp_path / "pipe")])
    assert ["No such file" in follower.problems[0], "not a plain file" in follower.problems[1]] == [True, True]
    (tmp_path / "0_alert.txt").write_bytes(b"first\n")
    assert [each.data for each in follower.read(next(clock))] == [b"first\n"]


def alert(sid, port=1):
    return b"1 [drop] [**] [1:%d:1] m [**] [Priority: 0] {UDP} 198.19.0.1:%05d -> 198.18.0.2:53\n" % (sid, port)


def test_a_storm_is_counted_whole_and_sampled_and_one_urgent_alert_in_it_is_found(log):
    alerts = AlertLog([str(log)], FAST)
    alerts.watch_for(["1:33"])
    storm = (alert(11) * 3 + alert(22)) * 20_000
    assert len(storm) > MAX_READ_BYTES
    append(log, storm + alert(33, 7) * 2 + alert(11))
    assert [(each.rule, each.src_port) for each in alerts.poll(next(clock))] == [("1:33", 7)]
    rate_per_s, rules, sample = alerts.take(2.0)
    assert rate_per_s == pytest.approx(40_000, rel=0.01)
    assert sum(rule.rate_per_s for rule in rules) == pytest.approx(40_000, rel=0.03)
    assert max(rules, key=lambda rule: rule.rate_per_s).id == "1:11"
    assert 0 < len(sample) <= MAX_ALERTS


def test_every_threads_file_is_sampled_and_a_noisy_connection_hides_no_other(tmp_path):
    alerts, urgent = AlertLog([str(tmp_path / "*.log")], FAST), []
    alerts.watch_for(["1:22"])
    for tick in range(100):
        append(tmp_path / "0.log", alert(11) * 4)
        append(tmp_path / "1.log", alert(22) * 20 + alert(22, 100 + tick))
        urgent += alerts.poll(100 + tick / 100)
    assert len(urgent) == 101
    assert max(alerts.take(1.0)[1], key=lambda rule: rule.rate_per_s).id == "1:22"


def test_a_log_in_another_format_is_named(log):
    alerts = AlertLog([str(log)], FAST)
    append(log, b'{ "rule" : "1:1:1" }\n' * 50)
    alerts.poll(next(clock))
    assert "names its format" in alerts.problems[0]


@pytest.mark.parametrize(
    "header",
    [
        b"#timestamp,daq.received,daq.dropped,daq.block,daq.blacklist\n",
        b"#### Perfmon start: pid=1 ####\n#time,pkt_stats.pkts_recv,pkt_stats.pkts_drop,total_blocked_verdicts,other\n",
    ],
    ids=["3", "2.9"],
)
def test_snorts_rows_give_rates_across_threads_and_restarts(tmp_path, header):
    one, two = tmp_path / "0_perf.csv", tmp_path / "1_perf.csv"
    one.write_bytes(header + b"1,9,9,9,0\n" * 100_000)
    monitor = PerfMonitor([str(tmp_path / "*.csv")])
    assert monitor.read(0) == Drops()
    append(one, b"10,900,0,0,0\n12,900,100,400,0\n13,9")
    two.write_bytes(header + b"11,5,5,5,0\n12,900,1,2,0\n")
    assert monitor.read(1) == Drops(202, 51)
    append(one, b"\xff\n" + header + b"500,9,9,9,0\n501,9,0,7,0\n")
    assert monitor.read(10) == Drops(7, 0)
    assert monitor.read(20) == Drops()


def test_a_perf_monitor_without_daq_counters_is_named(log):
    log.write_bytes(b"#timestamp,detection.alerts\n")
    monitor = PerfMonitor([str(log)])
    append(log, b"1,2\n")
    with pytest.raises(RechainError, match="no header with daq counters"):
        monitor.read(1)


def test_suricatas_totals_give_rates_across_a_restart_with_memory_drops_as_overload():
    counters = Counters()
    record = b'{"event_type":"stats","stats":{"capture":{"kernel_drops":%d},'
    record += b'"ips":{"blocked":%d,"drop_reason":{"flow_memcap":%d}}}}\n'
    readings = []
    for now_s, totals in ((0, (9000, 9000, 0)), (4, (9400, 13_800, 800)), (8, (0, 40, 0))):
        counters.scan(b"{}\n" + record % totals, now_s)
        readings.append(counters.read(now_s))
    assert readings[:2] == [Drops(0, 0), Drops(1000, 300)]
    assert readings[2].verdict_pps == 10
    assert counters.read(60) == Drops()
