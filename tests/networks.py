"""Small topologies for the tests of the core."""

from chains.compiler import compile_rules
from chains.labels import assign_labels
from chains.model import Chain, Function, Instance, Port, Switch, Topology
from chains.plan import ChainPlan, Plan, Service
from chains.trace import member_wiring, trace

NAMES = ("ddos", "firewall", "ids", "waf")
OUTSIDE, INSIDE = Port("s1", 1), Port("s1", 2)


def chain(name="web", functions=NAMES[:3], outside=OUTSIDE, inside=INSIDE, **options):
    return Chain(name, outside, inside, tuple(functions), **options)


def topology(*chains):
    functions = {
        name: Function(name, "other", (Instance(f"{name}1", Port("s1", 10 + 2 * at), Port("s1", 11 + 2 * at)),))
        for at, name in enumerate(NAMES)
    }
    return Topology({"s1": Switch("s1", 1)}, functions, {each.name: each for each in chains or (chain(),)})


def rules_for(network, orders=None, service=None, labels=None, hold_fragments=False, classes=(), **options):
    labels = labels or assign_labels(network, "s1", {})
    plan = Plan(
        {
            name: ChainPlan((orders or {}).get(name, each.functions), labels[name], hold_fragments, tuple(classes))
            for name, each in network.chains.items()
        },
        dict.fromkeys(network.functions, Service.SERVE) | (service or {}),
        **options,
    )
    return compile_rules(network, plan, "s1")


def journey(network, rules, packet, port=OUTSIDE):
    """The functions visited, and the last hop."""
    hops = list(trace(network, rules, port, packet))
    wiring = member_wiring(network, "s1")
    return tuple(wiring[hop.out_port][0] for hop in hops if hop.out_port in wiring), hops[-1]
