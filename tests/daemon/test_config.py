from ipaddress import ip_network

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from chains.model import Headers, OnFailure, Port, Vlan
from orchestrator.config import ConfigError, load_config
from orchestrator.errors import RechainError
from testbed import CONFIGS

CONTRACT = """\
openflow: {listen: "127.0.0.1:6653"}
sflow: {listen: "127.0.0.1:6343"}
api: {listen: "127.0.0.1:8080"}
state_dir: /var/lib/rechain

switches:
  s1: {dpid: 1}
links: []

functions:
  ddos:
    kind: nftables
    must_drop: {protocol: udp, src_port: 1900}
    instances:
      ddos1: {outside: "s1:7", inside: "s1:8"}
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s1:3", inside: "s1:4"}
  ids:
    kind: snort
    must_drop: {protocol: udp, dst_port: 9, payload: "rechain-canary"}
    on_failure: block
    instances:
      ids1: {outside: "s1:5", inside: "s1:6"}

chains:
  web:
    outside: "s1:1"
    inside: "s1:2"
    functions: [ddos, firewall, ids]
"""
SECOND = '  mail:\n    outside: "s1:1"\n    inside: "s1:2"\n    functions: [ids]\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "rechain.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.fixture
def problems(load):
    def problems(content):
        with pytest.raises(ConfigError) as raised:
            load(content)
        return [line.partition("rechain.yaml:")[2] for line in str(raised.value).splitlines()]

    return problems


def test_the_contract_is_read(load):
    topology = load(CONTRACT).topology
    assert topology.chains["web"].functions == ("ddos", "firewall", "ids")
    assert topology.functions["ids"].instances[0].ports == (Port("s1", 5), Port("s1", 6))
    assert topology.functions["ids"].must_drop.payload == b"rechain-canary"
    assert topology.functions["ddos"].on_failure is OnFailure.BLOCK


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_sound(path):
    assert load_config(path).topology.chains


def test_everything_listens_on_loopback_by_default(load):
    config = load(CONTRACT[CONTRACT.index("switches") :])
    assert (str(config.openflow.listen), str(config.api.listen)) == ("127.0.0.1:6653", "127.0.0.1:8080")


def test_the_optional_keys_of_a_chain_are_read(load):
    options = "    before: [[ddos, ids]]\n    match: {dst: 198.18.0.0/24}\n    vlans: [{id: 100, priority: 3}]\n"
    web = load(CONTRACT + options + SECOND).topology.chains["web"]
    assert (web.before, web.vlans) == ((("ddos", "ids"),), (Vlan(100, 3),))
    assert web.match == (Headers(dst=ip_network("198.18.0.0/24")),)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CONTRACT.replace("\n", "\r\n").encode(),
        CONTRACT.encode("utf-16"),
        CONTRACT.replace("udp", "UDP")
        .replace("snort", "Snort")
        .replace("chains:", "Chains:")
        .replace("kind:", "KIND:"),
        CONTRACT.replace('"', "").replace("links: []", "links:").replace("\n", "  \n\n"),
        CONTRACT.replace("dpid: 1", "dpid: 0000000000000001").replace("dst_port: 23", 'dst_port: "23"'),
        CONTRACT.replace("    kind: snort\n", "    <<: {kind: snort}\n"),
    ],
    ids=["bom-crlf", "utf-16", "case", "loose", "numbers", "merge"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).topology == load(CONTRACT).topology


@pytest.mark.parametrize(
    ("written", "dpid"), [("0000000000000010", 16), ("0x10", 16), ("10", 10), ("00:00:00:00:00:00:00:1A", 26)]
)
def test_a_dpid_is_read_as_switches_print_it(load, written, dpid):
    assert load(CONTRACT.replace("dpid: 1", f'dpid: "{written}"')).topology.switches["s1"].dpid == dpid


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("on_failure", "on_falure", 24, "unknown key 'on_falure'; did you mean on_failure?"),
        ('"s1:6"}', '"s1:6", standby: true}', 25, "every instance of ids is a standby"),
        ('"s1:6"}', '"s1:6", weight: 0}', 26, "0 is out of range"),
        (
            '"s1:6"}',
            '"s1:6"}\n      x: {outside: "s1:9", inside: "s1:10", standby: yes, weight: 2}',
            27,
            "takes the weight",
        ),
        ("on_failure: block", "respond: {rules: [ET-1]}", 24, "write its sid"),
        ("kind: iptables", "kind: iptables\n    respond: {rules: 7}", 18, "respond needs an IDS"),
        ("links: []", "api: {}", 8, "key 'api' is repeated (first on line 3)"),
        ('"s1:5"', '"s1:3"', 26, "port s1:3 belongs to both fw1 and ids1"),
        ('"s1:2"', '"s1:1"', 31, "belongs to both the outside of web and the inside of web"),
        ('"s1:5"', '"s2:5"', 26, "unknown switch s2"),
        ('"s1:5"', "5", 26, "write SWITCH:NUMBER"),
        ("firewall, ids]", "firewal, ids]", 32, "unknown function firewal; did you mean firewall?"),
        ("firewall, ids]", "ids, ids]", 32, "ids is listed twice"),
        ("ddos, firewall, ids]", "]", 32, "must not be empty"),
        ("ids]", "ids]\n    before: [[ddos, ids], [ids, ddos]]", 33, "contradict"),
        ("ids]", "ids]\n    before: [[ids, ddos]]", 33, "ids must come before ddos"),
        ("ids]", "ids]\n    before: [ids, ddos]", 33, "expected a pair"),
        ("ids]", "ids]\n    vlans: [100]", 33, "{id: 100, priority: 0}"),
        ("ids]", "ids]\n    match: {dst_port: 80}", 33, "ports need a protocol"),
        ("ids]", "ids]\n    match:", 33, "give at least one of"),
        ("ids]", "ids]\n    match: {dst: 198.18.0.1/24}", 33, "host bits"),
        ("ids]\n", "ids]\n" + SECOND, 33, "both take all of port s1:1"),
        ("    must_drop: {protocol: tcp, dst_port: 23}\n", "", 16, "firewall needs must_drop"),
        (" {protocol: tcp, dst_port: 23}", "", 18, "give at least one of"),
        ("dst_port: 23", "dst_port: 70000", 18, "out of range"),
        ("kind: snort", "kind: zeek", 22, "'zeek' is not known"),
        ("    kind: snort\n", "", 21, "kind is missing"),
        ("dpid: 1", "dpid: 010", 7, "could be decimal or hex"),
        ("dpid: 1}", "dpid: 1}\n  s2: {dpid: 1}", 8, "same dpid as s1"),
        ("127.0.0.1:8080", "0.0.0.0:8080", 3, "in the clear"),
        ("127.0.0.1:6653", "0.0.0.0:6653", 1, "under allow"),
        ("    kind: snort", "\tkind: snort", 22, "indent with spaces"),
        ("fw1:", '"fw\\e[31m":', 20, "'fw\\x1b[31m' cannot be a name"),
    ],
)
def test_a_mistake_gets_one_message_with_its_line_and_cause(problems, old, new, line, cause):
    (message,) = problems(CONTRACT.replace(old, new, 1))
    assert message.startswith(f"{line}: ")
    assert cause in message


def test_all_mistakes_are_reported_at_once(problems):
    broken = CONTRACT.replace("on_failure", "x").replace('"s1:5"', '"s1:3"').replace("links: []", "api: {}")
    broken = broken.replace("kind: nftables", "kind: nft").replace('"s1:2"', '"s9:2"')
    broken = broken.replace("dst_port: 23", "dst_port: x") + "    before: [[ids, ddos], [ddos, ids]]\n"
    assert [message.partition(":")[0] for message in problems(broken)] == ["8", "12", "18", "24", "26", "31", "33"]


def test_a_bad_kind_does_not_hide_a_clash_of_that_functions_ports(problems):
    messages = problems(CONTRACT.replace("kind: snort", "kind: zeek").replace('"s1:5"', '"s1:3"'))
    assert [message.partition(":")[0] for message in messages] == ["22", "26"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "expected keys"),
        (b"a: \xff\n", "UTF-8"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "nested"),
        ("a: &a {<<: *a}", "merges"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases"),
        ("#" * 300_000, "larger than"),
    ],
    ids=["empty", "latin-1", "deep", "cycle", "merge-cycle", "laughs", "large"],
)
def test_what_is_no_config_at_all_is_refused(problems, content, cause):
    assert cause in problems(content)[0]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(RechainError, match=r"absent\.yaml: cannot read it: No such file"):
        load_config(tmp_path / "absent.yaml")


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


ANYTHING = st.recursive(
    st.none() | st.integers() | st.text(max_size=6) | st.sampled_from(["s1:1", "ids", "tcp", "::/0"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "kind", "[key]", "", "0"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.data())
def test_no_config_gives_a_traceback(tmp_path, data):
    config = yaml.safe_load(
        CONTRACT + "    before: [[ddos, ids]]\n    match: [{protocol: 6}]\n    vlans: [{id: 9, priority: 0}]"
    )
    for _ in range(2):
        parent, key = data.draw(st.sampled_from(list(places(config))))
        parent[key] = data.draw(ANYTHING)
    path = tmp_path / "rechain.yaml"
    path.write_text(yaml.safe_dump(config))
    try:
        outcome = [f"{path}:{len(load_config(path).topology.chains)}"]
    except ConfigError as error:
        outcome = str(error).splitlines()
    assert all(line.startswith(f"{path}:") for line in outcome)


def long_chain(length, instances=1, options=""):
    names = [f"f{number}" for number in range(length - 3)]
    functions = "".join(
        f"  {name}:\n    kind: other\n    instances:\n"
        + "".join(
            f'      {name}-{n}: {{outside: "s1:{name}o{n}", inside: "s1:{name}i{n}"}}\n' for n in range(instances)
        )
        for name in names
    )
    return CONTRACT.replace("\nchains:", f"{functions}chains:").replace("ids]", f"ids, {', '.join(names)}]") + options


def test_a_long_chain_is_refused_only_beyond_its_limits(load, problems):
    assert len(load(long_chain(8, 2)).topology.chains["web"].functions) == 8
    for text, cause in (
        (long_chain(9), "the limit is 8"),
        (long_chain(5, 17), "more than 16 instances"),
        (long_chain(8, 7), "more than 50000 rules"),
        (long_chain(6, options="    vlans: [{id: 100, priority: 0}, {id: 103, priority: 0}]"), "uses 4 VLAN ids"),
        (long_chain(5).replace(', payload: "rechain-canary"', ""), "needs must_drop with a payload"),
    ):
        assert cause in problems(text)[0]


RING = (CONFIGS / "paper.yaml").read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({'"s2:27"]': '"s4:30"]', '"s2:28", ': '"s4:31", '}, "web spans s1 and s2, and no links join them"),
        ({'"s2:27"]': '"s1:30"]'}, "both ends are on s1"),
        ({"  web:": "  web:\n    require_encrypted: true"}, "no encrypted links join them"),
        ({"  web:": '  b: {outside: "s1:1", inside: "s1:2", functions: [ids], steering: port}\n  web:'}, "share ids"),
        ({'6653"}': '6653", tls: {certificate: a, key: b, autority: c}}'}, "did you mean authority"),
        ({"127.0.0.1:6653": "0.0.0.0:6653"}, "`rechain keys` makes the files"),
        ({"switches:": "standby: {etcd: http://192.0.2.1:2379}\nswitches:"}, "in the clear"),
        ({"switches:": "switches:\n" + "".join(f"  x{n}: {{dpid: {n + 9}}}\n" for n in range(61))}, "more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_fabric_is_named(tmp_path, changes, cause):
    text = RING
    for right, wrong in changes.items():
        text = text.replace(right, wrong)
    (tmp_path / "ring.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / "ring.yaml")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lane: bulk", "lane: slow", "'slow' is not known"),
        ("lane: bulk", "lane: bulk, standby: true", "a standby stands in for priority instances only"),
        ('"s1:6"}', '"s1:6", lane: bulk}', "has no instance for new connections"),
        ("sflow:", "#", "add an sflow section"),
        ("firewall, ids]", "firewall, ids]\n    steering: port", "with which a pool has one lane"),
        ("5e-3", "5ms", "write it with no unit"),
        ("5e-3", "5", "use 0.0005 to 1 seconds"),
        ("{delay_target_s: 5e-3}", "", "delay_target_s"),
    ],
)
def test_lanes_and_parking_that_cannot_work_are_refused(load, problems, old, new, cause):
    pool = '"s1:6"}\n      ids2: {outside: "s1:9", inside: "s1:10", lane: bulk}\n    parking: {delay_target_s: 5e-3}'
    sound = CONTRACT.replace('"s1:6"}', pool)
    ids = load(sound).topology.functions["ids"]
    assert (ids.bulk_lane, ids.parking.delay_target_s) == (["ids2"], 0.005)
    assert cause in problems(sound.replace(old, new))[0]
