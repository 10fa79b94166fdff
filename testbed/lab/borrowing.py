"""Take an existing interface into a lab host. The ledger puts it back as it was."""

import json
import re
from collections.abc import Iterable

from testbed import LabError
from testbed.lab.host import Host, run

_OFFLOADS = {
    "rx": "rx-checksumming",
    "tx": "tx-checksumming",
    "tso": "tcp-segmentation-offload",
    "gso": "generic-segmentation-offload",
    "gro": "generic-receive-offload",
    "lro": "large-receive-offload",
}


def require_spare(interfaces: Iterable[str]) -> None:
    """Moving an interface takes its addresses and routes away, and floods will be sent out of it."""
    listed = json.loads(run("ip", "-json", "address"))
    present = {each["ifname"]: each for each in listed}
    routed = {
        each.get("dev")
        for family in ("-4", "-6")
        for each in json.loads(run("ip", "-json", family, "route"))
        if each["dst"] != "fe80::/64"
    }
    for name in interfaces:
        if (found := present.get(name)) is None:
            raise LabError(f"there is no interface {name}; this machine has {', '.join(present)}")
        addresses = [
            each["local"] for each in found["addr_info"] if each["scope"] != "link" or each["family"] == "inet"
        ]
        # The two ends of a veth name each other, which is no use of either.
        above = [each["ifname"] for each in listed if each.get("link") == name and found.get("link") != each["ifname"]]
        for in_use, how in (
            (addresses, f"has the address {' '.join(addresses[:1])}"),
            (found.get("master"), f"belongs to {found.get('master')}"),
            (above, f"carries {' '.join(above[:1])}"),
            (name in routed, "has a route"),
        ):
            if in_use:
                raise LabError(f"the interface {name} {how}; the lab takes only interfaces that nothing else uses")


def borrow(host: Host, interface: str, new_name: str) -> None:
    (found,), features = (
        json.loads(run("ip", "-json", "link", "show", "dev", interface)),
        run("ethtool", "-k", interface),
    )
    offloads = [
        word
        for short, long in _OFFLOADS.items()
        for state in re.findall(rf"^{long}: (on|off)$", features, re.M)
        for word in (short, state)
    ]
    settings = [
        "mtu",
        str(found["mtu"]),
        "address",
        found["address"],
        "promisc",
        "on" if "PROMISC" in found["flags"] else "off",
    ]
    settings += ["up"] if "UP" in found["flags"] else []
    host.ledger.record("interface", json.dumps([host.namespace, new_name, interface, settings, offloads]))
    run("ip", "link", "set", "dev", interface, "netns", host.namespace, "name", new_name)
