"""Take charge of a switch only when no other daemon has it, and fence out any that had.

Another daemon gives itself away by its heartbeats, which the switch hands to every controller. The OpenFlow master role
then keeps all others from writing.
"""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2s
from math import inf

from chains.rules import Purpose
from orchestrator import frames
from orchestrator.config import Config
from orchestrator.errors import NotConfirmed
from orchestrator.openflow.switch import Switch
from orchestrator.standby.cluster import Cluster

# A daemon at work sends heartbeats at least twice in this time.
LISTEN_S = 0.13

# Once heard, another daemon must be silent for ten times as long as it was heard, up to this, which outlasts a restart.
# A few heartbeats left in a member's queue then cost next to nothing.
LONGEST_SILENCE_S = 30.0

POLL_S = 0.02
CHECK_S, ANSWER_S = 1.0, 3.0


def identity_of(config: Config) -> bytes:
    """The same across restarts, and for all daemons of one cluster."""
    own = (socket.gethostname(), config.state_dir.resolve(), config.openflow.listen)
    return blake2s(
        repr(config.standby.cluster if config.standby else own).encode(), digest_size=frames.IDENTITY_BYTES
    ).digest()


@dataclass
class Rival:
    """When another daemon's heartbeats were heard on one switch. It outlasts a connection."""

    first_s: float = inf
    last_s: float = -inf


async def take_charge(
    switch: Switch, identity: bytes, cluster: Cluster | None, heard: Rival, on_rival: Callable[[], None]
) -> None:
    loop = asyncio.get_running_loop()
    began_s = checked_s = loop.time()
    heard.last_s = began_s if heard.last_s - heard.first_s > LISTEN_S else -inf  # It needs time to connect again too.

    def hear(number: int, frame: bytes, now_s: float) -> None:
        if frames.sender_of(frame) not in (None, identity) and switch.caught_on_known_port(number):
            heard.first_s, heard.last_s = now_s if heard.last_s == -inf else heard.first_s, now_s

    switch.on_frame = hear
    async with asyncio.timeout(2 * ANSWER_S):
        await switch.read_ports()
        probed = any(rule.purpose == Purpose.PROBE for rule in await switch.read_rules())
    while True:
        now_s = loop.time()
        heard_s = heard.last_s - heard.first_s
        rival = now_s - heard.last_s < min(LONGEST_SILENCE_S, LISTEN_S + 10 * heard_s)
        if rival and heard_s > LISTEN_S:
            on_rival()
        if not rival and not (probed and now_s - began_s < LISTEN_S) and (cluster is None or cluster.leading):
            async with asyncio.timeout(ANSWER_S):
                if await _become_master(switch, cluster):
                    heard.first_s, heard.last_s = inf, -inf
                    return
        await asyncio.sleep(POLL_S)
        if now_s - checked_s >= CHECK_S or switch.closed.done():
            checked_s = now_s
            async with asyncio.timeout(ANSWER_S):
                await switch.ping()


async def _become_master(switch: Switch, cluster: Cluster | None) -> bool:
    try:
        seen = await switch.read_generation()
    except NotConfirmed:
        return not switch.closed.done()  # It has no roles.
    if cluster is None:
        return await switch.become_master(seen + 1)
    if await switch.become_master(cluster.generation):
        return True
    cluster.outranked(seen)
    return False
