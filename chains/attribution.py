"""Tell from port counters whose traffic is whose. Where chains share a port, the answer may be that nobody knows."""

from collections.abc import Callable, Mapping
from itertools import pairwise

from chains.model import Chain, Direction, Order, Port, Topology


def sole_feeders(topology: Topology, orders: Mapping[str, Order]) -> dict[Port, set[Port]]:
    """For each port that traffic leaves the switch by, the ports that it came in by, if they feed nothing else."""
    targets: dict[Port, set[Port]] = {}
    for name, order in orders.items():
        chain = topology.chains[name]
        for direction in Direction:
            stops = [topology.functions[function].instance for function in direction.along(order)]
            targets.setdefault(chain.entrance(direction), set()).add(stops[0].entrance(direction))
            for here, there in pairwise(stops):
                targets.setdefault(here.exit(direction), set()).add(there.entrance(direction))
            targets.setdefault(stops[-1].exit(direction), set()).add(chain.exit(direction))
    feeders: dict[Port, set[Port]] = {}
    for source, ports in targets.items():
        for port in ports:
            feeders.setdefault(port, set()).add(source)
    return {port: sources for port, sources in feeders.items() if all(len(targets[each]) == 1 for each in sources)}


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
