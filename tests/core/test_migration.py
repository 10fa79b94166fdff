"""Which connections move to the bulk lane, and the rules that take them there."""

import struct
from dataclasses import replace
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chains import migration
from chains.adoption import gather
from chains.compiler import compile_rules
from chains.headers import facing
from chains.labels import assign_labels
from chains.migration import Migration, Migrator, Sighting
from chains.migration_rules import adopt_migrations, migration_moulds, migration_rules
from chains.model import Direction, Headers, Lane
from chains.orders import permitted_orders
from chains.plan import ChainPlan, ClassPlan, Plan, PoolPlan
from chains.pools import allot, home
from chains.signature import KIND, Signature, pack, turned
from chains.streams import whole
from chains.trace import Packet, ip_packet, trace
from tests.networks import INSIDE, OUTSIDE, chain, function, topology, wiring_of

SYN, ACK = 0x02, 0x10
ENDS = {4: ("198.18.1.1", "198.18.0.2"), 6: ("2001:db8:1::1", "2001:db8::2")}
ORDERS = permitted_orders(chain())


def header(port=40000, version=4, protocol=6, flags=0):
    return pack(version, *(int(ip_address(each)) for each in ENDS[version]), protocol, flags, port, 80)


def migrator(budget=2):
    made = Migrator()
    made.budget, made.takers = budget, {"ids2": 1}
    return made


def download(into, port=40000, now_s=0.0, step=100_000, first=2**32 - 150_000, chain="web"):
    """The number of samples that it took to migrate, or None."""
    for number in range(20):
        numbers = struct.pack("!II", (first + number * step) % 2**32, 7)
        if into.sight(Sighting(Direction.OUTBOUND, turned(header(port, flags=ACK)), 100_000, numbers, chain), now_s):
            return number + 1
    return None


def test_a_connection_migrates_once_it_is_known_to_have_passed_the_cutoff():
    made = migrator()
    assert download(made) == 7
    (begun,) = made.migrations.values()
    assert begun.ways == (Direction.INBOUND,), "the client goes first"
    made.complete(begun)
    assert list(made.migrations.values()) == [Migration("web", header(), "ids2")]


@pytest.mark.parametrize("odd", [{"step": 0}, {"chain": None}], ids=["retransmitted", "dropped by the function"])
def test_what_only_looks_large_stays(odd):
    assert download(migrator(), **odd) is None


def test_forged_sequence_numbers_do_not_hurry_it():
    assert download(migrator(), step=50_000_000) == 7


def test_the_budget_holds_and_an_idle_migration_makes_way_or_ends():
    made = migrator()
    assert [download(made, port) for port in (1, 2, 3)] == [7, 7, None]
    made.counted(lambda each: each.header == header(1), 2.0)
    assert download(made, 3, now_s=2.0)
    assert list(made.migrations) == [header(1), header(3)]
    made.counted(lambda each: each.header == header(3), 2.0 + migration.IDLE_S)
    assert list(made.migrations) == [header(3)]


def test_connections_of_a_lost_bulk_instance_go_to_another_or_back():
    made = migrator()
    download(made)
    made.takers = {"ids3": 1}
    made.keep(["web"], ["ids3"], 1.0)
    assert made.migrations[header()].instance == "ids3"
    made.takers = {}
    made.keep(["web"], [], 2.0)
    assert not made.migrations


def test_the_cutoff_settles_where_the_lane_is_30_to_50_percent_busy_and_never_under_8_kb():
    made = migrator()
    for second in range(20):
        made.adapt(1.0, second)
    assert made.cutoff_bytes == 8192
    for second in range(20, 60):
        made.adapt(made.cutoff_bytes / 250_000, second)
    assert 0.3 <= made.cutoff_bytes / 250_000 <= 0.5


def with_lanes(pool):
    return replace(pool, instances=(*pool.instances[:-1], replace(pool.instances[-1], lane=Lane.BULK)))


def test_the_bulk_lane_holds_shares_only_while_the_priority_lane_cannot():
    pool, both = with_lanes(function("ids", 1, 1)), ["ids1", "ids2"]
    assert set(home(pool)) == {"ids1"}
    behind = allot(pool, home(pool), ["ids2"], both)
    assert set(behind) == {"ids2"}
    assert allot(pool, behind, both, ["ids2"]) == behind
    assert allot(pool, behind, both, both) == home(pool)


def network(*chains):
    plain = topology(*chains, ids=(1, 1, 1), firewall=(1, 1))
    return replace(plain, functions={**plain.functions, "ids": with_lanes(plain.functions["ids"])})


def table(net, order, moved, classes=()):
    """The steering, and the rules of one migration."""
    labels = assign_labels(net, {})
    chains = {name: ChainPlan(each.functions, labels[name]) for name, each in net.chains.items()}
    chains["web"] = ChainPlan(order, labels["web"], classes=classes)
    plan = Plan(chains, {name: PoolPlan.at_full_strength(each) for name, each in net.functions.items()})
    return compile_rules(net, plan, "s1"), migration_rules(migration_moulds(net, plan, "s1"), plan, moved)


def visits(net, rules, headers, version, way=Direction.INBOUND):
    port, wiring = OUTSIDE if way is Direction.INBOUND else INSIDE, wiring_of(net)
    hops = trace(net, lambda _: rules, port, ip_packet(facing(headers, way), version))
    return [wiring[hop.out_port][::2] for hop in hops if hop.out_port in wiring]


@given(st.sampled_from(ORDERS), st.sampled_from([4, 6]), st.sampled_from(Direction))
def test_only_that_connection_goes_to_the_bulk_instance_and_a_new_daemon_reads_it_back(order, version, way):
    net, moved = network(), Migration("web", header(version=version), "ids3")
    steering, own = table(net, order, moved)
    met = visits(net, steering + own, moved.headers, version, way)
    assert (tuple(dict(met)), dict(met)["ids"]) == (way.along(order), "ids3")
    assert dict(visits(net, steering + own, replace(moved.headers, src_port=5), version, way))["ids"] != "ids3"
    found = gather(net, {"s1": steering + own}, {port: port for port in net.ports})
    assert set(adopt_migrations(net, found)) == {moved}


@given(st.sampled_from(ORDERS), st.sampled_from(ORDERS), st.sampled_from(Direction), st.randoms())
def test_no_mix_of_old_and_new_migration_rules_skips_a_function(old, new, way, random):
    net, moved = network(), Migration("web", header(), "ids3")
    (_, stale), (steering, fresh) = table(net, old, moved), table(net, new, moved)
    rules = steering + [each for each in stale + fresh if random.random() < 0.5]
    assert sorted(name for name, _ in visits(net, rules, moved.headers, 4, way)) == sorted(new)


def test_a_migration_takes_no_connection_from_another_chain_or_from_a_class():
    net = network(chain("strict", ("waf", "ids"), match=(Headers(6, dst_port=80),)), chain())
    moved, order = Migration("web", header(), "ids3"), ("ids", "ddos", "firewall")
    steering, own = table(net, order, moved)
    assert list(dict(visits(net, steering + own, moved.headers, 4))) == ["waf", "ids"]
    flood = ClassPlan(Signature.of(Headers(6), 4), whole(order))
    assert table(network(), order, moved, (flood,))[1] == []
    syns = ClassPlan(flood.signature.narrowed(2 << KIND.shift, KIND.mask), whole(order))
    assert table(network(), order, moved, (syns,))[1]


def test_syns_that_copy_a_migrated_connection_stay_in_their_class():
    net, moved, order = network(), Migration("web", header(), "ids3"), ("ddos", "ids", "firewall")
    syns = Signature.of(Headers(6), 4).narrowed(SYN << KIND.shift, KIND.mask)
    steering, own = table(net, ORDERS[0], moved, (ClassPlan(syns, whole(order)),))
    for flags, migrates in ((SYN, False), (ACK, True)):
        hops = trace(
            net, lambda _: steering + own, OUTSIDE, Packet({**ip_packet(moved.headers, 4).fields, "tcp_flags": flags})
        )
        assert any(hop.rule in own for hop in hops) is migrates
    assert set(adopt_migrations(net, gather(net, {"s1": own}, {port: port for port in net.ports}))) == {moved}
