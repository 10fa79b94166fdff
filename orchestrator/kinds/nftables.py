"""nftables on a Linux bridge."""

from orchestrator.kinds import Kind

KIND = Kind(
    needs_must_drop=True,
    when_silent="check that both ports are up and in one bridge, and that no rule drops ethertype 0x88b5",
    when_ignoring_tags=(
        "in the bridge family write `meta protocol ip`, since `ether type ip` misses tagged frames; "
        "for the ip and inet families set the sysctl net.bridge.bridge-nf-filter-vlan-tagged to 1"
    ),
    when_not_picking_up="accept its services' packets in state NEW without a SYN, and keep nf_conntrack_tcp_loose at 1",
    when_dropping_after_gap="set the sysctl net.netfilter.nf_conntrack_tcp_be_liberal to 1",
)
