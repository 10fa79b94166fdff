from itertools import permutations
from random import Random

from scapy.layers.l2 import ARP

from testbed.addresses import CLIENT_MAC
from testbed.traffic.judged import ATTACK, ETHER, MARK, attacks, benign
from testbed.traffic.taps import ETHERNET, Tap, flush
from testbed.waiting import wait_for
from tests.lab.taps import connections, fragments, numbered_traffic, tag

ORDERS = list(permutations(["ddos", "firewall", "ids"]))


def every_sort_of_frame(number):
    return [
        benign(4),
        benign(6),
        benign(4, MARK.ljust(1472)),
        benign(6, MARK.ljust(1452)),
        *fragments(number),
        bytes(ETHER / ARP(hwsrc=CLIENT_MAC, psrc="198.18.0.77", pdst="198.18.0.78") / MARK.ljust(18)),
        ETHERNET + b"\x88\xb6" + MARK.ljust(1500),
        ETHERNET + b"\x00\x2e" + (b"\x11\x11\x03" + MARK).ljust(46),
        bytes.fromhex("0180c200000e") + ETHERNET[6:] + b"\x88\xcc" + MARK.ljust(46),
    ]


def test_300_reorders_lose_nothing_double_nothing_leak_nothing_and_break_no_connection(ready):
    random, order = Random(1), ORDERS[0]
    with connections(ready) as use_all, numbered_traffic(ready) as arrived:
        for _ in range(300):
            order = random.choice([other for other in ORDERS if other != order])
            assert ready.daemon.pin(order)["order"] == list(order)
            use_all()
            so_far = arrived()
            wait_for(lambda so_far=so_far: arrived() > so_far, "traffic in this order", every_s=0.002)
    assert ready.daemon.chain()["changes"]["pin"] == 300


def test_every_sort_of_frame_visits_every_member_once_and_leaves_as_it_entered_in_every_order(ready):
    for number, order in enumerate(ORDERS, 1):
        ready.daemon.pin(order)
        for near_host, far_host, side in (
            (ready.client, ready.server, "outside"),
            (ready.server, ready.client, "inside"),
        ):
            near, far = Tap(near_host), Tap(far_host)
            members = [Tap(ready.hosts[name], side) for name in order]
            frames = every_sort_of_frame(2 * number + (side == "inside"))
            near.send(*frames)
            flush(near, far)
            assert sorted(far.frames(MARK)) == sorted(frames)
            for member in members:
                assert sorted(seen[:12] + seen[16:] for seen in member.frames(MARK)) == sorted(frames)


def test_a_pinned_order_is_the_one_that_packets_take(ready):
    client, server = Tap(ready.client), Tap(ready.server)
    for order in ORDERS:
        ready.daemon.pin(order)
        flush(client, server)
        members = {name: Tap(ready.hosts[name], "outside") for name in order}
        client.send(*attacks())
        flush(client, server)
        assert [len(members[name].frames(ATTACK)) for name in order] == [6, 4, 2]
    assert server.frames(ATTACK) == []


def test_tagged_frames_are_dropped_and_counted_unless_their_vlan_is_listed(lab):
    config = lab.config()
    config["chains"]["web"] |= {"vlans": [{"id": 100, "priority": 5}], "tag": 300}
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    client, server, firewall = Tap(lab.client), Tap(lab.server), Tap(lab.firewall, "outside")
    frame, full = benign(), benign(4, MARK.ljust(1472))
    refused = [
        tag(frame, 0),
        tag(frame, 7),
        tag(frame, 300),
        tag(tag(frame, 7), 100),
        tag(tag(frame, 7), 100, tpid=0x88A8),
    ]
    client.send(*refused, *(tag(attack, 100) for attack in attacks()), tag(frame, 100, 0), tag(full, 100, 7))
    flush(client, server)
    assert sorted(server.frames(MARK), key=len) == [tag(frame, 100, 5), tag(full, 100, 5)]
    assert {(seen[15], seen[16:18]) for seen in firewall.frames(MARK)} == {(100, b"\x08\x00"), (100, b"\x86\xdd")}
    wait_for(lambda: lab.daemon.chain()["dropped"]["tagged"] == len(refused), "the drops to be counted")
    assert 'cause="tagged",port="1",switch="s1"} 5.0' in lab.daemon.request("GET", "/metrics").text

    lab.switch.vsctl("set", "Open_vSwitch", ".", "other_config:vlan-limit=2")
    wait_for(lambda: "vlan-limit" in (lab.daemon.chain()["cause"] or ""), "the switch to be found out")


def test_chains_share_edges_and_members_and_keep_their_own_orders(lab):
    config = lab.config()
    config["chains"]["web"] |= {"match": {"protocol": "udp", "dst_port": 40001}, "before": [["ddos", "ids"]]}
    config["chains"]["rest"] = {"outside": "s1:1", "inside": "s1:2", "functions": ["firewall"]}
    config["functions"]["ids"]["instances"]["ids1"] = {"outside": "s1:ids-out", "inside": "s1:ids-in"}
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    assert lab.daemon.request("PUT", "/api/v1/chains/web/order", json={"order": ORDERS[5]}).status_code == 422
    lab.daemon.pin(["firewall", "ddos", "ids"])
    client, server, ids, firewall = (
        Tap(lab.client),
        Tap(lab.server),
        Tap(lab.ids, "outside"),
        Tap(lab.firewall, "outside"),
    )
    matched, other = [benign(4), benign(6), *fragments(1)], ETHERNET + b"\x88\xb6" + MARK.ljust(46)
    client.send(*matched, other)
    wait_for(lambda: len(server.frames(MARK)) >= len(matched) + 1, "the frames")
    assert {*matched, other} <= set(server.frames(MARK))
    assert len(ids.frames(MARK)) == len(matched)
    assert len(firewall.frames(MARK)) == len(matched) + 1


def test_fragments_keep_to_one_order_once_a_member_reassembles_them(ready):
    assert ready.daemon.chain()["classes"] == []
    ready.firewall.run("iptables", "-I", "FORWARD", "-m", "conntrack", "--ctstate", "ESTABLISHED", "-j", "ACCEPT")
    (held,) = wait_for(lambda: ready.daemon.chain()["classes"], "the reassembly to be noticed")
    assert (held["name"], held["order"]) == ("fragments", ["ddos", "firewall", "ids"])
    client, server, ids = Tap(ready.client), Tap(ready.server), Tap(ready.ids, "outside")
    for number, (one, other) in enumerate(permutations(ORDERS, 2), 1):
        first, second = fragments(number)[:2]
        for order, frame in ((one, first), (other, second)):
            ready.daemon.pin(order)
            client.send(frame)
            flush(client, server)
        assert len(ids.frames(MARK)) == len(server.frames(MARK)) == 2 * number


def test_a_chain_of_four_functions_and_a_chain_of_one(lab):
    config = lab.config()
    config["functions"]["extra"] = {"kind": "other", "instances": {}}
    extra = lab.add_instance(config, "extra", "x1")
    for functions in (["extra"], ["ids", "extra", "firewall", "ddos"]):
        config["chains"]["web"]["functions"] = functions
        lab.daemon.start(config)
        lab.daemon.wait_ready()
        for order in permutations(functions):
            lab.daemon.pin(order)
            client, server = Tap(lab.client), Tap(lab.server)
            taps = [Tap(extra if name == "extra" else lab.hosts[name], "outside") for name in order]
            client.send(benign())
            flush(client, server)
            assert [len(tap.frames(MARK)) for tap in (*taps, server)] == [1] * (len(order) + 1)
        lab.daemon.stop()
