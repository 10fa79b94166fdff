"""Find what one setting carries of one kind of traffic: for ever, and through a burst with the help of its buffer."""

from dataclasses import dataclass
from functools import cache
from math import sqrt
from random import Random
from string import ascii_letters
from typing import NamedTuple

from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6

from testbed.addresses import SERVER, USERS
from testbed.traffic import MAX_RATE_PPS
from testbed.traffic.taps import ETHERNET
from testbed.tune.rig import Rig
from testbed.tune.settings import Settings

FLOWS = 64

# Long enough for the sender to fill any buffer that is tried.
_LONGEST_FILL_S = 8.0


class Trial(NamedTuple):
    offered_mbps: float
    lost_share: float


@dataclass(frozen=True)
class Row:
    settings: Settings
    version: int
    packet_bytes: int
    burst_s: float
    loss_free_mbps: float
    """The highest rate at which a burst of that length lost nothing."""
    sustained_mbps: float
    """What it forwards while it has a queue. Anything above this is only postponed loss."""
    buffer_packets: int
    buffer_delay_s: float
    """What a full buffer adds."""
    sender_bound: bool
    """The sender could not overload it, so the sustained rate is a lower bound."""
    trials: tuple[Trial, ...]


@cache
def frames(version: int, packet_bytes: int, mtu: int) -> list[bytes]:
    """UDP with random letters, in fragments where a packet exceeds the MTU."""
    random, made = Random(0), list[bytes]()
    for number in range(FLOWS):
        ends = {"src": USERS[version][number], "dst": SERVER[version]}
        ip, udp = IP(**ends, id=number) if version == 4 else IPv6(**ends), UDP(sport=40000 + number, dport=443)
        payload = "".join(random.choices(ascii_letters, k=packet_bytes - len(ip / udp))).encode()
        if packet_bytes <= mtu:
            packets = [ip / udp / payload]
        elif version == 4:
            packets = fragment(ip / udp / payload, mtu - len(ip))
        else:
            packets = fragment6(ip / IPv6ExtHdrFragment(id=number) / udp / payload, mtu)
        made += [ETHERNET + {4: b"\x08\x00", 6: b"\x86\xdd"}[version] + bytes(each) for each in packets]
    return made


def measure(rig: Rig, settings: Settings, version: int, packet_bytes: int, burst_s: float, steps: int) -> Row:
    """Rates count the bytes of whole IP packets, so fragments' extra headers earn nothing."""
    own = frames(version, packet_bytes, settings.mtu)
    mbps = 8 * packet_bytes * FLOWS / len(own) / 1e6
    rig.run(settings)
    rig.warm(own)
    fill_s = 0.1
    while (held := rig.offer(own, MAX_RATE_PPS, fill_s, frozen=True)).arrived == held.sent and fill_s < _LONGEST_FILL_S:
        fill_s *= 3
    flat_s = min(1.0, max(0.3, burst_s))
    flat_out = rig.offer(own, MAX_RATE_PPS, flat_s)
    sustained_pps, sender_pps = flat_out.meanwhile / flat_s, flat_out.sent / flat_s

    trials, best_pps = list[Trial](), 0.0
    high_pps = min(sender_pps, 1.25 * sustained_pps + held.arrived / burst_s)
    low_pps = min(high_pps, sustained_pps) / 4
    while len(trials) < steps or (not best_pps and len(trials) < 3 * steps):
        rate_pps = sqrt(low_pps * high_pps) if best_pps or len(trials) < steps else high_pps / 2
        seen = rig.offer(own, rate_pps, burst_s)
        trials.append(Trial(mbps * seen.sent / burst_s, max(0.0, 1 - seen.arrived / max(1, seen.sent))))
        if seen.arrived >= seen.sent:
            low_pps, best_pps = rate_pps, max(best_pps, seen.sent / burst_s)
        else:
            high_pps = rate_pps
    return Row(
        *(settings, version, packet_bytes, burst_s, mbps * best_pps, mbps * sustained_pps, held.arrived, held.drain_s),
        sender_bound=flat_out.meanwhile > 0.98 * flat_out.sent,
        trials=tuple(sorted(trials)),
    )
