"""Whatever reaches the OpenFlow port: strangers, impostors, floods and noise."""

import socket
import ssl
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from random import Random

import pytest

from testbed import CONFIGS
from testbed.waiting import wait_for
from tests.daemon.peer import ECHO, FLOW_MOD, HELLO, PACKET_IN, PORT_STATUS, Peer, message, port
from tests.daemon.running import running

ATTACHED = 16  # More requests than it takes to be given rules.


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with running(tmp_path_factory.mktemp("peers")) as client:
        yield client


def connected(api):
    return api.get("/api/v1/switches/s1").json()["connected"]


@pytest.fixture
def api(daemon):
    wait_for(lambda: not connected(daemon), "the last peer to be gone")
    return daemon


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        bytes(8),
        message(HELLO, version=1),
        message(HELLO, bytes(8)) + message(19, struct.pack("!HH4x", 12, 0) + bytes(64)),
        message(HELLO) + message(6, struct.pack("!QIBB2xII", 99, 0, 1, 0, 0, 0), xid=2),
        message(HELLO) + message(21, xid=2),
        message(HELLO) + message(3) * 100,
    ],
    ids=["http", "zeros", "openflow-1.0", "zero-lengths", "unknown-dpid", "wrong-reply", "chatter"],
)
def test_a_peer_that_is_not_our_switch_is_cut_off_and_gets_no_rule(api, sent):
    received = b""
    with socket.create_connection(("127.0.0.1", api.openflow_port), timeout=4) as peer, suppress(ConnectionResetError):
        received = peer.recv(4096)
        peer.sendall(sent)
        while chunk := peer.recv(4096):
            received += chunk
    assert len(received) <= 16, "no more than a hello and a request for its features"


def test_a_second_peer_with_the_same_dpid_gets_nothing_and_silent_crowds_keep_nobody_out(api):
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(
                socket.create_connection(("127.0.0.1", api.openflow_port), source_address=("127.0.0.7", 0))
            )
        first, second = stack.enter_context(Peer(api)), stack.enter_context(Peer(api))
        assert first.converse(1, ATTACHED)
        assert not second.converse(1, ATTACHED)
        assert (FLOW_MOD in first.heard, FLOW_MOD in second.heard) == (True, False)
        assert first.converse(1, 3)


@pytest.mark.parametrize(
    "flood",
    [
        message(ECHO),
        message(PORT_STATUS, bytes(8) + port(3)),
        message(PACKET_IN, bytes(16) + struct.pack("!HHII4x", 1, 12, 0x80000004, 4) + bytes(62)),
    ],
    ids=["echo", "port-status", "packet-in"],
)
def test_the_daemon_answers_throughout_a_switchs_flood_of_messages(api, flood):
    with Peer(api) as peer:
        assert peer.converse(1, ATTACHED)

        def send():
            with suppress(OSError):
                for _ in range(200):
                    peer.socket.sendall(flood * (500_000 // len(flood)))

        sender = threading.Thread(target=send)
        sender.start()
        for _ in range(5):  # Each needs the control loop.
            assert api.put("/api/v1/chains/web/mode", json={"mode": "nonsense"}).status_code == 422
            token = api.post("/api/v1/tokens", json={"name": "t", "role": "read"})
            assert (token.status_code, api.delete("/api/v1/tokens/t").status_code) == (201, 204)
        assert sender.is_alive()
        peer.socket.shutdown(socket.SHUT_RDWR)
        sender.join()


def test_no_mangled_conversation_hangs_the_daemon_or_keeps_the_real_switch_out(api):
    random = Random(6)
    extras = message(PORT_STATUS, bytes(8) + port(5)), message(1, bytes(68), xid=9), message(PACKET_IN, bytes(90))

    def mangled(reply):
        if random.random() > 0.2:
            return reply
        body = bytearray(random.choice([reply, reply + random.randbytes(random.choice([8, 64, 112])), *extras]))
        for _ in range(random.randint(0, 4)):
            body[random.randrange(1, len(body))] = random.choice([0, 1, 255, random.randrange(256)])
        body[2:4] = len(body).to_bytes(2)
        return bytes(body) + reply * (body[1] != reply[1])

    for _ in range(150):
        with Peer(api) as peer:
            peer.socket.settimeout(0.03)
            peer.converse(1, ATTACHED, mangled)

    def served():
        with Peer(api) as peer:
            return peer.converse(1, ATTACHED)

    wait_for(served, "a sound peer to be served")
    log = (api.directory / "log").read_text()
    assert "Traceback" not in log
    assert log.count("refused a connection") <= 20


def keys(directory, *words):
    command = [sys.executable, "-m", "orchestrator", "keys", CONFIGS / "paper.yaml", "--directory", directory, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def client_context(trusting, stem=None):
    context = ssl.create_default_context(cafile=trusting)
    context.check_hostname = False
    if stem:
        context.load_cert_chain(f"{stem}.crt", f"{stem}.key")
    return context


def test_only_a_switch_with_the_key_for_its_dpid_gets_in(tmp_path):
    ours, theirs = tmp_path / "keys", tmp_path / "other"
    assert keys(ours).returncode == keys(theirs).returncode == 0
    assert (ours / "switches/s1.key").stat().st_mode & 0o077 == 0
    assert "made" not in keys(ours).stdout
    assert "is for other dpids" in keys(ours, "--share", "s1,s2").stderr
    tls = {"certificate": "keys/daemon.crt", "key": "keys/daemon.key", "authority": "keys/authority.crt"}
    with running(tmp_path, openflow={"tls": tls}) as api:
        for context, cause in (
            (None, "no TLS handshake"),
            (client_context(ours / "daemon.crt"), "no TLS handshake: peer did not return a certificate"),
            (client_context(ours / "daemon.crt", theirs / "switches/s1"), "its certificate is not accepted"),
            (client_context(ours / "daemon.crt", ours / "switches/s2"), "its certificate is not for dpid 0x1"),
        ):
            with suppress(OSError), Peer(api, context) as peer:
                assert not peer.converse(1, ATTACHED)
                assert FLOW_MOD not in peer.heard
            wait_for(lambda cause=cause: cause in (tmp_path / "log").read_text(), f"the log to say {cause!r}")
        with Peer(api, client_context(ours / "daemon.crt", ours / "switches/s1")) as peer:
            assert peer.converse(1, ATTACHED)
            (ours / "authority.crt").write_bytes((theirs / "authority.crt").read_bytes())
            api.post("/api/v1/reload")
            assert not peer.converse(1, 1000)
