"""The delay from packet to alert, and what the load says of an IDS's buffer and threads."""

from datetime import UTC, datetime

import pytest

from orchestrator.agent.formats import delay_s
from orchestrator.doctor.load import REMEMBERED_S, LoadWatch
from orchestrator.report import Process, Summary

WRITTEN_S = datetime(2027, 1, 1, 0, 0, 0, 50_000, UTC).timestamp()


@pytest.mark.parametrize(
    ("line", "wanted_s"),
    [
        (b"12/31/2026-23:59:59.950000  [Drop] [**] [1:2:1] x", 0.1),
        (b"01/01-05:44:59.950000 [**] [1:2:1] in Kathmandu", 0.1),
        (b'{"timestamp":"2026-12-31T18:59:57.050000-0500","event_type":"alert"', 3.0),
        (b"01/01-00:00:00.052000 [**] within a tick of the clock", 0.0),
        (b"01/01-00:03:00.000000 [**] the clock was set back", None),
        (b"no time", None),
    ],
)
def test_the_delay_needs_neither_year_nor_zone(line, wanted_s):
    assert delay_s(line, WRITTEN_S) == wanted_s


def mends(watch, now_s=0, **seen):
    summary = Summary(interval_s=1, processes=[Process(name="snort", pid=1, cpu_cores=1, memory_bytes=1)], **seen)
    return [each.mend.split()[0] for each in watch.advice(summary, now_s)]


def test_loss_at_ease_asks_for_more_buffer_and_is_remembered_for_a_while():
    watch = LoadWatch()
    assert mends(watch, busy=0.3, overload_drops_pps=200) == mends(watch, 60) == ["raise"]
    assert mends(watch, REMEMBERED_S) == []


def test_loss_that_is_counted_after_a_busy_moment_is_not_blamed_on_the_buffer():
    watch = LoadWatch()
    assert mends(watch, busy=1) == mends(watch, 3, busy=0.1, overload_drops_pps=200) == []


def test_a_full_thread_asks_for_more_only_where_a_core_is_free_and_late_alerts_for_less_buffer():
    assert mends(LoadWatch(), busy=1, busiest_thread=1, cores=[1, 0.05]) == ["give"]
    assert mends(LoadWatch(), busy=1, busiest_thread=1, cores=[1, 0.8]) == []
    assert mends(LoadWatch(), detection_delays_s=[0.001, 2]) == ["lower"]
