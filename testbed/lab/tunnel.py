"""An encrypted link as docs/security.md sets one up: OpenVPN in tap mode, between two hosts that a wire joins."""

import subprocess

from testbed import CONFIGS
from testbed.lab.host import Host, Word
from testbed.lab.switch import Switch
from testbed.waiting import wait_for

FILES = CONFIGS / "links"
WIRE = "wire"
ADDRESSES = "198.18.253.1", "198.18.253.2"


class Tunnel:
    def __init__(self, switch: Switch, ports: tuple[str, str]) -> None:
        """Each end's tap device appears in the switch's host, under the name given."""
        self._switch, self._ports = switch, ports
        self.ends = [Host(switch.ledger, f"vpn-{name}") for name in ports]
        for end in self.ends:
            end.create()
        self.ends[0].ip(f"link add {WIRE} type veth peer name {WIRE} netns {self.ends[1].namespace}")
        for end, address in zip(self.ends, ADDRESSES, strict=True):
            end.run("env", "MTU=1500", "sh", CONFIGS / "members/ports.sh", WIRE)
            end.ip(f"address add {address}/30 dev {WIRE}")
        self._fingerprints = [
            end.run("env", "-C", end.directory, "sh", FILES / "openvpn-key.sh").strip() for end in self.ends
        ]

    def start(self, *options: Word, tcp: bool = False) -> None:
        roles = (
            ["--tls-server", "--proto", "tcp-server" if tcp else "udp"],
            ["--tls-client", "--proto", "tcp-client" if tcp else "udp"],
        )
        self.processes = []
        for end, role, peer, fingerprint in zip(
            self.ends, roles, ADDRESSES[::-1], self._fingerprints[::-1], strict=True
        ):
            words = "--config", str(FILES / "openvpn.conf"), *role, "--remote", peer, "--peer-fingerprint", fingerprint
            self.processes.append(process := end.start("openvpn", "openvpn", *words, *options))

            def listening(end: Host = end, process: "subprocess.Popen[bytes]" = process) -> bool:
                end.check_running("openvpn", process)
                return "trunk" in end.run("ls", "/sys/class/net") and ":1194" in end.run("ss", "-Hatun")

            wait_for(listening, "OpenVPN to start")
        for end, name in zip(self.ends, self._ports, strict=True):
            end.ip(f"link set trunk netns {self._switch.namespace} name {name}")

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
