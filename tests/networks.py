"""Small topologies for the tests of the core."""

from chains.adoption import adopt, gather
from chains.compiler import compile_rules
from chains.labels import assign_labels
from chains.model import Chain, Function, Instance, Port, Switch, Topology
from chains.plan import ChainPlan, Plan, PoolPlan, Service
from chains.trace import member_wiring, trace

NAMES = ("ddos", "firewall", "ids", "waf")
EIGHT = (*NAMES, "dlp", "geo", "proxy", "tap")
OUTSIDE, INSIDE = Port("s1", 1), Port("s1", 2)


def chain(name="web", functions=NAMES[:3], outside=OUTSIDE, inside=INSIDE, **options):
    return Chain(name, outside, inside, tuple(functions), **options)


def function(name, *weights):
    """A weight of None makes a standby."""
    first = 10 + 40 * EIGHT.index(name)
    instances = (
        Instance(f"{name}{at + 1}", Port("s1", first + 2 * at), Port("s1", first + 2 * at + 1), weight or 1, not weight)
        for at, weight in enumerate(weights or (1,))
    )
    return Function(name, "other", tuple(instances))


def topology(*chains, **weights):
    functions = {name: function(name, *weights.get(name, ())) for name in EIGHT}
    return Topology({"s1": Switch("s1", 1)}, functions, {each.name: each for each in chains or (chain(),)})


def rules_for(network, orders=None, service=None, labels=None, hold_fragments=False, classes=(), pools=None, **options):
    out = {name: PoolPlan(each) for name, each in (service or {}).items() if each is not Service.SERVE}
    labels = labels or assign_labels(network, {})
    plan = Plan(
        {
            name: ChainPlan((orders or {}).get(name, each.functions), labels[name], hold_fragments, tuple(classes))
            for name, each in network.chains.items()
        },
        {name: PoolPlan.at_full_strength(each) for name, each in network.functions.items()} | out | (pools or {}),
        **options,
    )
    return compile_rules(network, plan, "s1")


def journey(network, rules, packet, port=OUTSIDE):
    """The functions visited, and the last hop."""
    hops, wiring = list(trace(network, lambda _: rules, port, packet)), wiring_of(network)
    return tuple(wiring[hop.out_port][0] for hop in hops if hop.out_port in wiring), hops[-1]


def wiring_of(network):
    """On one switch, by port number."""
    return {port.id: (name, back.id, instance) for port, (name, back, instance) in member_wiring(network).items()}


def adopted(network, rules, moved=None):
    by_number = {port._replace(id=(moved or {}).get(port.id, port.id)): port for port in network.ports}
    return adopt(network, network.chains["web"], gather(network, {"s1": rules}, by_number))
