import pytest

from chains.difference import difference
from chains.labels import Labels
from chains.orders import permitted_orders
from chains.plan import Service
from chains.rules import Action, Priority, Purpose, Rule, Verb, bind
from tests.networks import NAMES, adopted, chain, rules_for, topology

NETWORK = topology(chain(functions=NAMES))
NUMBERS = {port.id: port.id for port in NETWORK.ports}
RULES = rules_for(NETWORK)
INSTANCES = {f"{name}1" for name in NAMES}


def foreign(priority, **match):
    return Rule(priority, tuple(match.items()), (Action(Verb.OUTPUT, 2),), 0)


def test_a_table_that_is_right_needs_nothing():
    assert not difference(RULES, RULES, NUMBERS)


def test_a_reorder_only_redirects_rules_that_are_there():
    steps = difference(RULES, rules_for(NETWORK, {"web": NAMES[::-1]}), NUMBERS)
    assert (steps.prepare, steps.extend, steps.delete) == ([], [], [])
    assert steps.redirect


def test_closing_a_chain_waits_for_no_other_step():
    steps = difference(RULES, rules_for(NETWORK, service={"ids": Service.BLOCK}), NUMBERS)
    assert steps.prepare
    assert not steps.redirect


def test_guards_go_into_an_empty_table_before_the_entries_that_they_guard():
    steps = difference([], RULES, NUMBERS)
    assert {rule.purpose for rule in steps.extend} == {Purpose.ENTRY}
    assert steps.extend == sorted(steps.extend, key=lambda rule: -rule.priority)


def test_the_way_on_from_a_new_instance_is_there_before_any_packet_is_sent_to_it():
    pooled = topology(chain(functions=NAMES), ids=(1, 1))
    new = {port.id for port in pooled.functions["ids"].instances[1].ports}
    steps = difference(RULES, rules_for(pooled), NUMBERS)
    assert steps.lays_ground
    assert {rule.in_port for rule in steps.prepare} == new
    assert not new & {rule.in_port for rule in steps.extend + steps.redirect}


def test_foreign_rules_go_only_if_they_concern_our_ports():
    harmful = [foreign(5, in_port=1), foreign(65535)]
    harmless = [foreign(65535, in_port=99), foreign(Priority.FLOOR - 1)]
    assert difference(RULES + harmful + harmless, RULES, NUMBERS).delete == harmful


def test_a_rule_to_a_missing_port_drops_and_one_from_it_is_left_out():
    bound = bind(RULES, {port: port for port in NUMBERS if port != 2})
    assert all(rule.in_port != 2 and Action(Verb.OUTPUT, 2) not in rule.actions for rule in bound)
    assert any(rule.purpose == Purpose.HOP and not rule.actions for rule in bound)


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("order", permitted_orders(NETWORK.chains["web"]))
def test_a_new_daemon_reads_back_what_the_last_one_installed(order, hold):
    labels = Labels(1234, dict(zip(NAMES, (2, 0, 3, 1), strict=True)))
    installed = rules_for(NETWORK, {"web": order}, labels={"web": labels}, hold_fragments=hold)
    held = adopted(NETWORK, installed)
    assert (held.order, held.labels, held.trusted, held.holds_fragments) == (order, labels, INSTANCES, hold)


def test_a_member_that_had_failed_or_has_moved_is_not_trusted():
    assert "ids1" not in adopted(NETWORK, rules_for(NETWORK, service={"ids": Service.BLOCK})).trusted
    assert adopted(NETWORK, RULES, {10: 5}).trusted == INSTANCES - {"ddos1"}
    assert not adopted(NETWORK, []).trusted


def test_a_bypass_is_read_back_and_a_closed_chain_is_not_taken_for_one():
    for service, bypassed in ((Service.BYPASS, {"ids"}), (Service.BLOCK, set())):
        installed = rules_for(NETWORK, service={"ids": service})
        assert adopted(NETWORK, installed).bypassed == bypassed
