#!/bin/sh
# Join two ports into the transparent bridge that iptables or nftables filters. Not for IDS hosts: an IDS forwards itself.
# Usage: bridge.sh OUTSIDE INSIDE
set -eu

sh "$(dirname "$0")/ports.sh" "$1" "$2"
# Forward all that a Linux bridge can: LLDP and the like, and multicast that nobody here has joined.
ip link add name chain type bridge group_fwd_mask 0xfff8 mcast_snooping 0
ip link set dev chain addrgenmode none
for port in "$1" "$2"; do
    ip link set dev "$port" master chain
    ip link set dev "$port" type bridge_slave learning off
done
ip link set dev chain up
