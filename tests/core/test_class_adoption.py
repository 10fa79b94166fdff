from ipaddress import ip_network

from hypothesis import given, settings
from hypothesis import strategies as st

from chains.adoption import gather
from chains.class_adoption import adopt_classes
from chains.model import Headers
from chains.orders import permitted_orders
from chains.plan import ClassPlan
from chains.signature import IS_FRAGMENT, KIND, Signature
from chains.streams import BUCKETS, whole
from tests.networks import chain, rules_for, topology

SYN = Signature.of(Headers(6, ip_network("198.19.0.0/17"), dst_port=80), 4).narrowed(2 << KIND.shift, KIND.mask)
SIGNATURES = {
    SYN: ["ipv4_src", "tcp_src"],
    Signature.of(Headers(17, ip_network("198.19.0.16/28"), ip_network("198.18.0.2/32"), 53), 4): [
        "ipv4_src",
        "udp_dst",
    ],
    Signature.of(Headers(58, ip_network("2001:db8::7/128")), 6).narrowed(128 << KIND.shift, KIND.mask): [],
    Signature.of(Headers(), 6).narrowed(IS_FRAGMENT.mask, IS_FRAGMENT.mask): ["ipv6_src"],
}


@st.composite
def plans(draw, signature):
    one, other = draw(st.permutations(permitted_orders(chain())))[:2]
    buckets, field, spared = (
        draw(st.integers(1, BUCKETS - 1)),
        draw(st.sampled_from([None, *SIGNATURES[signature]])),
        draw(st.booleans()),
    )
    return ClassPlan(signature, ((one, buckets), (other, BUCKETS - buckets)) if field else whole(one), field, spared)


@settings(max_examples=60)
@given(st.permutations(list(SIGNATURES)).flatmap(lambda some: st.tuples(*map(plans, some))), st.booleans())
def test_a_new_daemon_reads_back_every_class_with_its_route_and_its_meter(classes, pooled):
    network = topology(ids=(1, 1) if pooled else (1,))
    rules = rules_for(network, classes=classes, meters={("web", SYN): 7})
    found = gather(network, {"s1": rules}, {port: port for port in network.ports})
    assert adopt_classes(network, chain(), found) == [(each, 7 if each.signature == SYN else None) for each in classes]
