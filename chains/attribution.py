"""Tell from port counters whose traffic is whose. Where chains share a port, the answer may be that nobody knows."""

from collections.abc import Callable, Mapping

from chains.model import Chain, Direction, Order, Port, Topology

Stop = tuple[str | Port, Direction]
"""A function, or the edge that a chain is left by."""


def sole_feeders(topology: Topology, orders: Mapping[str, Order]) -> dict[Stop, set[Port]]:
    """For each stop, the ports that its traffic comes into the switch by, if they feed nothing else."""
    targets: dict[Port, set[Stop]] = {}
    for name, order in orders.items():
        chain = topology.chains[name]
        for direction in Direction:
            sources = [chain.entrance(direction)]
            for function in direction.along(order):
                for source in sources:
                    targets.setdefault(source, set()).add((function, direction))
                sources = [each.exit(direction) for each in topology.functions[function].instances]
            for source in sources:
                targets.setdefault(source, set()).add((chain.exit(direction), direction))
    feeders: dict[Stop, set[Port]] = {}
    for source, stops in targets.items():
        for stop in stops:
            feeders.setdefault(stop, set()).add(source)
    return {stop: sources for stop, sources in feeders.items() if all(len(targets[each]) == 1 for each in sources)}


def portions(
    topology: Topology, chain: Chain, missing_pps: Callable[[Port, Port], float]
) -> dict[tuple[str, Direction], float]:
    """A chain's part in the drops of each function that it shares, by how much goes missing between its edges."""
    parts = {}
    for function in chain.functions:
        users = topology.chains_through(function)
        if len(users) > 1:
            for direction in Direction:
                edges = {(user.entrance(direction), user.exit(direction)) for user in users}
                total_pps = sum(missing_pps(*pair) for pair in edges)
                own_pps = missing_pps(chain.entrance(direction), chain.exit(direction))
                parts[function, direction] = own_pps / total_pps if total_pps else 0.0
    return parts
