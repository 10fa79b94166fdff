"""`rechain init`: see which switches call, and draft a config from their ports. It sends them no rule."""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from chains.model import Prefix
from chains.orders import FULL_SEARCH
from orchestrator.config.values import LAST_PORT, Address
from orchestrator.errors import RechainError
from orchestrator.listening import listen
from orchestrator.openflow.app import RechainApp
from orchestrator.openflow.switch import PortState, Switch
from orchestrator.report import printable

# Open vSwitch calls again every 8 s at most. Once one switch has called, the others get a little longer.
OTHERS_S = 1.5

_SIDE = re.compile(r"(.+?)[-_.]?(out|in)(?:side)?", re.IGNORECASE)

# Words in a port's name, the function that they suggest, its kind, and a packet that the shipped rules drop.
_GUESSES = (
    ("ddos|nft", "ddos", "nftables", "{protocol: udp, src_port: 1900}"),
    ("fw|firewall|iptables", "firewall", "iptables", "{protocol: tcp, dst_port: 23}"),
    ("snort", "ids", "snort", '{protocol: udp, dst_port: 9, payload: "rechain-canary"}'),
    ("ids|ips|suricata", "ids", "suricata", '{protocol: udp, dst_port: 9, payload: "rechain-canary"}'),
)

Seen = Mapping[int, Mapping[int, PortState]]
"""Each switch's ports, by dpid and number."""


async def survey(address: Address, allow: Sequence[Prefix], wait_s: float) -> Seen:
    seen: dict[int, dict[int, PortState]] = {}
    called = asyncio.Event()

    async def serve(switch: Switch) -> None:
        await switch.read_ports()
        seen[switch.dpid] = {number: port for number, port in sorted(switch.ports.items()) if number <= LAST_PORT}
        called.set()
        await switch.closed

    app = RechainApp(allow, serve)
    server = await asyncio.get_running_loop().create_server(app.protocol, sock=listen("openflow", address))
    with suppress(TimeoutError):
        await asyncio.wait_for(called.wait(), wait_s)
        await asyncio.sleep(OTHERS_S)
    server.close()
    await app.shut_down()
    if not seen:
        raise RechainError(
            f"no switch called in {wait_s:g} s; point it here: ovs-vsctl set-controller BRIDGE tcp:{address}"
        )
    return dict(sorted(seen.items()))


def listing(seen: Seen) -> Iterator[str]:
    for at, (dpid, ports) in enumerate(seen.items(), 1):
        yield f"s{at}: dpid {dpid:016x}"
        yield from (
            f"  {number:>3}  {printable(name)}{'' if up else '  (down)'}" for number, (name, up, _) in ports.items()
        )


def draft(seen: Seen, address: Address, allow: Sequence[Prefix]) -> Iterator[str]:
    yield "# A draft. Which port is which, and each member's kind, are guesses from the ports' names: check every line."
    yield from (f"#   {line}" for line in listing(seen))
    allowed = f", allow: {json.dumps(list(map(str, allow)))}" if allow else ""
    yield f'openflow: {{listen: "{address}"{allowed}}}'
    yield f'sflow: {{listen: "{address._replace(port=6343)}"}}'
    yield "\nswitches:"
    yield from (f"  s{at}: {{dpid: {dpid:#x}}}" for at, dpid in enumerate(seen, 1))
    functions, chains = ["\nfunctions:"], ["\nchains:"]
    for at, ports in enumerate(seen.values(), 1):
        edges, members = _sorted(ports)
        if len(edges) < 2 or not members:
            chains.append(f"  # s{at} has too few ports for a chain, which needs two edges and two for each member.")
            continue
        suffix, pools = f"-s{at}" if len(seen) > 1 else "", dict[tuple[str, str, str], list[tuple[int, int]]]()
        for number, (stem, pair) in enumerate(members.items(), 1):
            guess = next((each[1:] for each in _GUESSES if re.search(each[0], stem)), (f"member{number}", "other", ""))
            pools.setdefault(next((each for each in pools if each[0] == guess[0]), guess), []).append(pair)
        for (name, kind, must_drop), pairs in pools.items():
            functions += [
                f"  {name}{suffix}:",
                f"    kind: {kind}",
                *([f"    must_drop: {must_drop}"] if must_drop else []),
            ]
            functions.append("    instances:")
            for number, (outside, inside) in enumerate(pairs, 1):
                functions.append(
                    f'      {name}{suffix}-{number}: {{outside: "s{at}:{outside}", inside: "s{at}:{inside}"}}'
                )
        usual = [each[1] for each in _GUESSES]
        names = sorted(
            (name for name, _, _ in pools), key=lambda name: usual.index(name) if name in usual else len(usual)
        )
        chains += [f"  web{suffix}:", f'    outside: "s{at}:{edges[0]}"', f'    inside: "s{at}:{edges[1]}"']
        chains.append(f"    functions: [{', '.join(name + suffix for name in names[:FULL_SEARCH])}]")
        chains.append("    mode: observe                      # explains and changes no order, until you remove this")
    yield from functions + chains


def _sorted(ports: Mapping[int, PortState]) -> tuple[list[int], dict[str, tuple[int, int]]]:
    """The edges, and each member's two ports: those named NAME-out and NAME-in or, failing any, neighbours."""
    sides: dict[str, dict[str, int]] = {}
    for number, port in ports.items():
        if parts := _SIDE.fullmatch(port.name):
            sides.setdefault(parts[1].lower(), {})[parts[2].lower()] = number
    members = {stem: (each["out"], each["in"]) for stem, each in sides.items() if len(each) == 2}
    rest = [number for number in ports if not any(number in pair for pair in members.values())]
    pairs = zip(rest[2::2], rest[3::2], strict=False)
    return rest[:2], members or {f"{ports[pair[0]].name.lower()} {pair[0]}": pair for pair in pairs}
