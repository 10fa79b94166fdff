"""What encrypting a link costs, at the rate and packet size of the OSCO paper, and how fast this host's OpenSSL is."""

import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median

from testbed.addresses import SERVER, USERS
from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.lab.host import Host
from testbed.lab.host import run as run_program
from testbed.lab.layout import Layout, Port
from testbed.lab.network import MEMBER_MTU, Lab, interface_of
from testbed.lab.requirements import require_machine
from testbed.lab.tunnel import WIRE, Tunnel
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.numbered import OPEN_PORT, template
from testbed.traffic.sender import Burst

# iperf's `-u -b 100m` with its default datagram, on a wire of 100 Mbit/s. The paper lost 2.5%.
LINK_MBIT, PAYLOAD_BYTES = 100, 1470
GOAL_PERCENT = 1.25

# The preamble, the checksum and the gap between frames, which a veth does not have.
_WIRE_BYTES = 24
_JUMBO = 9000

PLAIN, SHIPPED = "plain", "AES-256-GCM"
_CBC = "--data-ciphers", "AES-256-CBC", "--auth", "SHA256"

# Each with OpenVPN's options, the wire's MTU, and whether the tunnel runs over TCP.
_TUNNELS: dict[str, tuple[Sequence[str], int, bool]] = {
    SHIPPED: ((), 1500, False),
    "AES-128-GCM": (("--data-ciphers", "AES-128-GCM"), 1500, False),
    "ChaCha20-Poly1305": (("--data-ciphers", "CHACHA20-POLY1305"), 1500, False),
    "AES-256-CBC with SHA-256": (_CBC, 1500, False),
    "AES-256-GCM, jumbo wire": ((), _JUMBO, False),
    "AES-256-GCM, jumbo wire, over TCP": ((), _JUMBO, True),
}

_ENDS = Port("s1", 20), Port("s2", 20)

_BULK = {
    "cipher": ("aes-128-gcm", "aes-256-gcm", "aes-256-cbc", "chacha20-poly1305"),
    "hash": ("sha256", "sha512", "sha3-256"),
}
_SIGNATURES = ("rsa2048", "ecdsap256", "ed25519")
_EXCHANGES = ("ecdhp256", "ecdhx25519")


def layout() -> Layout:
    """The firewall and the client on one switch and the server on another, so that traffic crosses the link once."""
    config = Layout.shipped().config
    config["switches"]["s2"] = {"dpid": 2}
    config["functions"] = {"firewall": config["functions"]["firewall"]}
    config["chains"]["web"] |= {"functions": ["firewall"], "inside": "s2:2"}
    config["links"] = [{"ends": [f"{end.switch}:{end.number}" for end in _ENDS]}]
    return Layout(config=config)


def run(arena: Arena) -> Result:
    require_machine(["openvpn", "openssl", "ss"])
    lab, names = arena.lab, (interface_of(_ENDS[0]), interface_of(_ENDS[1]))
    shaped, free = Measure(f"payload over {LINK_MBIT} Mbit/s", "Mbit/s"), Measure("payload, wire not shaped", "Mbit/s")
    delay, tunnel = Measure("round trip when idle", "ms"), Tunnel(lab.switch, names)
    for _ in arena.seeds:
        for name in (PLAIN, *_TUNNELS):
            with _linked(lab, tunnel, names, name) as (host, wire), arena.contender(RECHAIN, ("firewall",)):
                arena.record(delay, name, _round_trip_ms(lab))
                arena.record(free, name, max(_payload_mbit(lab, offered, 0.6) for offered in (400, 1200)))
                shape = f"stab overhead {_WIRE_BYTES} tbf rate {LINK_MBIT}mbit burst 32k limit 64k"
                host.run("tc", "qdisc", "replace", "dev", wire, "root", *shape.split())
                arena.record(shaped, name, _payload_mbit(lab, LINK_MBIT, 2.5 if arena.quick else 5))
                host.run("tc", "qdisc", "replace", "dev", wire, "root", "noqueue")
    lost = {name: 100 * (1 - shaped.median(name) / shaped.median(PLAIN)) for name in _TUNNELS}
    best = min(lost, key=lost.__getitem__)
    arena.note = f"The wire is a veth, shaped by tbf with {_WIRE_BYTES} bytes added to each frame."
    return Result(
        [shaped, free, delay, *_openssl(arena)],
        [
            Target(f"{SHIPPED} over plain, at {LINK_MBIT} Mbit/s", 1 - lost[SHIPPED] / 100, 1 - GOAL_PERCENT / 100),
            Target(f"least loss, by {best}, %", lost[best], GOAL_PERCENT, at_least=False),
        ],
    )


@contextmanager
def _linked(lab: Lab, tunnel: Tunnel, names: tuple[str, str], contender: str) -> Iterator[tuple[Host, str]]:
    """Yields the interface that sends inbound traffic onto the wire."""
    if contender == PLAIN:
        if names[0] not in lab.switch.run("ls", "/sys/class/net").split():
            lab.link(*_ENDS)
        yield lab.switch, names[0]
        lab.switch.ip(f"link delete {names[0]}")
    else:
        options, mtu, tcp = _TUNNELS[contender]
        for end in tunnel.ends:
            end.ip(f"link set {WIRE} mtu {mtu}")
        tunnel.start(*options, tcp=tcp)
        for port, name in zip(_ENDS, names, strict=True):
            lab.switch.plug(port, name, MEMBER_MTU)
        yield tunnel.ends[0], WIRE
        tunnel.stop()
    for name in names:
        lab.switch.vsctl("del-port", name)


def _payload_mbit(lab: Lab, offered_mbit: float, duration_s: float) -> float:
    frame, settle_s = template(USERS[4][0], payload=bytes(PAYLOAD_BYTES - 8)), duration_s / 2
    with lab.server.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink:
        sink.bind(("0.0.0.0", OPEN_PORT))
        start_s, readings = time.monotonic() + LEAD_S, []
        burst = Burst([frame], offered_mbit * 1e6 / 8 / PAYLOAD_BYTES, start_s, settle_s + duration_s + 0.1)
        sending = Sending(lab.client, [burst])
        for at_s in (start_s + settle_s, start_s + settle_s + duration_s):
            time.sleep(max(0.0, at_s - time.monotonic()))
            readings.append((lab.delivered(), time.monotonic()))
        sending.wait()
    (before, then_s), (after, now_s) = readings
    return (after - before) * PAYLOAD_BYTES * 8 / 1e6 / (now_s - then_s)


def _round_trip_ms(lab: Lab) -> float:
    """Of a TCP handshake, which the server's kernel answers."""

    def once() -> float:
        start_s = time.perf_counter()
        with socket.create_connection((SERVER[4], 80), 2, (USERS[4][0], 0)):
            took_s = time.perf_counter() - start_s
        time.sleep(0.01)
        return 1000 * took_s

    with lab.client.entered():
        return median(once() for _ in range(50))


def _openssl(arena: Arena) -> Iterator[Measure]:
    def speed(*words: str) -> list[str]:
        """The fields of the line of results, in the form meant for programs."""
        lines = run_program("openssl", "speed", "-mr", "-seconds", 1, *words)
        return str(re.findall(r"^\+F\d*:(.*)", lines, re.MULTILINE)[0]).split(":")

    for kind, names in _BULK.items():
        bulk = Measure(f"OpenSSL {kind}, {PAYLOAD_BYTES} bytes at a time", "Mbit/s")
        for name in names:
            arena.record(bulk, name, float(speed("-bytes", str(PAYLOAD_BYTES), "-evp", name)[-1]) * 8 / 1e6)
        yield bulk
    signatures, exchanges = Measure("OpenSSL signatures", "a second"), Measure("OpenSSL key exchanges", "a second")
    for name in _SIGNATURES:
        fields = speed(name)
        first = 3 if name == "ed25519" else 2
        for verb, rate in zip(("sign", "verify"), fields[first : first + 2], strict=True):
            arena.record(signatures, f"{name}, {verb}", float(rate))
    for name in _EXCHANGES:
        arena.record(exchanges, name, float(speed(name)[2]))
    yield from (signatures, exchanges)
