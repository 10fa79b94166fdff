#!/bin/sh
# Make interfaces fit to carry a chain's frames. Run it on every member host, and on a software switch's member ports.
# Usage: [MTU=1504] ports.sh INTERFACE...
set -eu

for port in "$@"; do
    # With no address and no IPv6, the host sends no frames of its own.
    ipv6="/proc/sys/net/ipv6/conf/$port/disable_ipv6"
    [ ! -e "$ipv6" ] || echo 1 >"$ipv6"
    # Offloads merge frames and leave checksums unfinished, and neither survives being forwarded.
    for offload in gro lro gso tso tx rx; do
        ethtool -K "$port" "$offload" off >/dev/null 2>&1 || true # Not every card has each of them.
    done
    # Four bytes over the chain's MTU leave room for the tag.
    ip link set dev "$port" mtu "${MTU:-1504}" promisc on up
done
