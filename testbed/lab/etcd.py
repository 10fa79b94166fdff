"""Three etcd servers, each on a host of its own, which reach each other through the daemon's host. Clients use TLS."""

from collections.abc import Iterable

import trustme

from testbed.lab.host import Host
from testbed.lab.layout import Json
from testbed.lab.requirements import require_machine
from testbed.lab.switch import Switch

ROUTER = "198.18.252.254"
ADDRESSES = [f"198.18.252.{number}" for number in (1, 2, 3)]


class Etcd:
    def __init__(self, router: Switch) -> None:
        require_machine(["etcd"])
        self._router, signer = router, trustme.CA()
        self._authority, self._key = router.directory / "etcd-ca.pem", router.directory / "etcd.pem"
        signer.cert_pem.write_to_path(self._authority)
        signer.issue_cert(*ADDRESSES).private_key_and_cert_chain_pem.write_to_path(self._key)
        router.run("sysctl", "net.ipv4.ip_forward=1")
        router.ip(f"address add {ROUTER} dev lo")
        members = ",".join(f"etcd{at}=http://{address}:2380" for at, address in enumerate(ADDRESSES))
        for at, address in enumerate(ADDRESSES):
            host = Host(router.ledger, f"etcd{at}")
            host.create()
            router.ip(
                f"link add {host.name} type veth peer name eth0 netns {host.namespace}",
                f"link set {host.name} up",
                f"route add {address} dev {host.name}",
            )
            host.ip(
                f"address add {address} peer {ROUTER} dev eth0",
                "link set eth0 up",
                f"route add 198.18.252.0/24 via {ROUTER}",
            )
            peer, client = f"http://{address}:2380", f"https://{address}:2379"
            host.start(
                *("etcd", "env", "-i", "etcd", "--name", host.name, "--initial-cluster", members),
                *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
                *("--listen-client-urls", client, "--advertise-client-urls", client),
                *("--cert-file", self._key, "--key-file", self._key),
                *("--client-cert-auth", "--trusted-ca-file", self._authority),
            )

    def settings(self, servers: Iterable[int]) -> Json:
        """A daemon's `standby` section."""
        tls = {"certificate": str(self._key), "key": str(self._key), "authority": str(self._authority)}
        return {"etcd": [f"https://{ADDRESSES[at]}:2379" for at in servers], "tls": tls}

    def partition(self, *servers: int) -> None:
        """Cut these off from the other servers, and no others."""
        drops = "".join(f"iifname etcd{at} drop; oifname etcd{at} drop; " for at in servers)
        self._router.run(
            "nft", "flush ruleset; table ip t { chain c { type filter hook forward priority 0; " + drops + "}; }"
        )
