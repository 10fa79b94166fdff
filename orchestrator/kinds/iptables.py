"""iptables on a Linux bridge."""

from orchestrator.kinds import Kind

KIND = Kind(
    needs_must_drop=True,
    when_silent="check that both ports are up and in one bridge, with MAC learning off",
    when_ignoring_tags="on that host, set the sysctl net.bridge.bridge-nf-filter-vlan-tagged to 1",
    when_not_picking_up="accept its services' packets in state NEW without a SYN, and keep nf_conntrack_tcp_loose at 1",
    when_dropping_after_gap="set the sysctl net.netfilter.nf_conntrack_tcp_be_liberal to 1",
)
