import json
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chains.model import Headers
from orchestrator.agent.formats import EVE, FAST, SNORT_JSON


def headers(protocol, src, dst, *ports):
    return Headers(protocol, ip_network(src), ip_network(dst), *ports)


UDP4, TCP6 = headers(17, "198.19.0.7", "198.18.0.2", 5, 53), headers(6, "2001:db8::7", "2001:db8::2", 4000, 80)
PING6 = headers(58, "2001:db8::7:1", "2001:db8::2")
AWKWARD = 'say "no", [**] {TCP} 198.18.0.9:1 -> 198.18.0.9:2'
HEAD, TAIL = "03/04-01:02:03.000004", "[**] [Priority: 1]"
WHOLE = "2001:0db8:0000:0000:0000:0000:0007:0001:128 -> 2001:0db8:0000:0000:0000:0000:0000:0002:0"


def eve(**fields):
    alert = {"action": "blocked", "gid": 1, "signature_id": 77, "signature": AWKWARD}
    return json.dumps({"event_type": "alert", "alert": alert, **fields}, separators=(",", ":"))


CASES = [
    (FAST, f'{HEAD} [block] [**] [1:77:2] "{AWKWARD}" {TAIL} {{UDP}} 198.19.0.7:5 -> 198.18.0.2:53', UDP4, True),
    (
        FAST,
        f'{HEAD} [would_drop] [**] [1:77:2] "{AWKWARD}" {TAIL} {{TCP}} 2001:db8::7:4000 -> 2001:db8::2:80',
        TCP6,
        False,
    ),
    (
        FAST,
        f'{HEAD} [**] [1:77:2] "{AWKWARD}" {TAIL} [AppID: ICMP] {{ICMP}} 2001:db8::7:1 -> 2001:db8::2',
        PING6,
        False,
    ),
    (FAST, f"{HEAD}  [Drop] [**] [1:77:2] {AWKWARD} {TAIL} {{TCP}} 2001:db8::7:4000 -> 2001:db8::2:80\r", TCP6, True),
    (FAST, f"{HEAD}  [wDrop] [**] [1:77:2] {AWKWARD} {TAIL} {{IPv6-ICMP}} {WHOLE}", PING6, False),
    (
        FAST,
        f"\0\0{HEAD}  [Drop] [**] [1:77:2] {AWKWARD} {TAIL} {{PROTO:047}} 198.19.0.7:0 -> 198.18.0.2:0",
        headers(47, "198.19.0.7", "198.18.0.2"),
        True,
    ),
    (
        FAST,
        f"{HEAD}  [**] [1:77:2] {AWKWARD} {TAIL} {{UDP}} 198.19.0.7 -> 198.18.0.2",
        headers(17, "198.19.0.7", "198.18.0.2"),
        False,
    ),
    (
        SNORT_JSON,
        f'{{ "msg" : "{AWKWARD}", "proto" : "TCP", "src_ap" : "2001:db8::7:4000", "dst_ap" : "2001:db8::2:80", '
        '"rule" : "1:77:2", "action" : "block" }',
        TCP6,
        True,
    ),
    (
        SNORT_JSON,
        '{ "proto" : "UDP", "src_addr" : "198.19.0.7", "src_port" : 5, "dst_addr" : "198.18.0.2", "dst_port" : 53, '
        f'"gid" : 1, "sid" : 77, "action" : "allow", "msg" : "{AWKWARD}" }}',
        UDP4,
        False,
    ),
    (EVE, eve(proto="UDP", src_ip="198.19.0.7", src_port=5, dest_ip="198.18.0.2", dest_port=53), UDP4, True),
    (EVE, eve(proto="IPv6-ICMP", src_ip="2001:db8::7:1", src_port=0, dest_ip="2001:db8::2"), PING6, True),
]


@pytest.mark.parametrize(("form", "line", "expected", "dropped"), CASES, ids=range(len(CASES)))
def test_an_alert_is_read_whatever_its_message_holds(form, line, expected, dropped):
    alert, message = form.parse(line.encode())
    assert (alert.rule, alert.headers, alert.dropped, message) == ("1:77", expected, dropped, AWKWARD)
    assert any(each.search(line.encode()) for each in form.finders(["1:5", "1:77"]))
    assert not any(each.search(line.encode()) for each in form.finders(["1:777"]))


def test_bytes_that_are_not_utf_8_spoil_only_the_message():
    assert FAST.parse(CASES[0][1].encode().replace(b"say", b"\xff\xe9")).alert.headers == UDP4


@given(st.sampled_from(CASES), st.integers(0, 200), st.integers(0, 30), st.binary(max_size=8))
def test_no_damage_to_a_line_raises(case, at, cut, junk):
    form, line = case[0], case[1].encode()
    entry = form.parse(line[:at] + junk + line[at + cut :])
    assert entry is None or entry.alert.src


@pytest.mark.parametrize(
    "line", [b"[" * 100_000, b"[]", b'{"alert": 1}', b"0 [**] [1:1:1] [**] " * 400, b'"a" : "' * 1000], ids=range(5)
)
def test_what_is_no_alert_gives_none(line):
    assert [form.parse(line) for form in (FAST, SNORT_JSON, EVE)] == [None] * 3
