"""Examine a Linux interface that carries a chain's frames."""

import re
from collections.abc import Iterator

from chains.labels import TAG_BYTES
from orchestrator.agent.source import output_of
from orchestrator.errors import RechainError
from orchestrator.report import Advice

_OFFLOADS = {
    "generic-receive-offload": "gro",
    "large-receive-offload": "lro",
    "generic-segmentation-offload": "gso",
    "tcp-segmentation-offload": "tso",
}


def examine_offloads(port: str) -> Iterator[Advice]:
    try:
        turned_on = re.findall(r"^([\w-]+): on$", output_of("ethtool", "--show-features", port), re.MULTILINE)
    except RechainError as error:
        yield Advice(problem=f"the offloads of {port} were not examined: {error}", mend="install ethtool")
        return
    if offloads := [short for name, short in _OFFLOADS.items() if name in turned_on]:
        yield Advice(
            problem=f"{port} has offloads on ({', '.join(offloads)}), which merge and cut frames",
            mend=f"ethtool -K {port} {' '.join(f'{each} off' for each in offloads)}",
        )


def examine_mtu(port: str, mtu: int, chain_mtu: int, mend: str) -> Iterator[Advice]:
    """`mend` is a command that ends with the MTU."""
    if mtu < (needed := chain_mtu + TAG_BYTES):
        problem = f"{port} has MTU {mtu}, which leaves no room for the tag on a packet of {chain_mtu} bytes"
        yield Advice(problem=problem, mend=f"{mend}{needed}")
