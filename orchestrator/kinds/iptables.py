"""iptables on a Linux bridge."""

from orchestrator.kinds import Kind

KIND = Kind(
    needs_must_drop=True,
    when_silent="check that both ports are up and in one bridge, with MAC learning off",
    when_ignoring_tags="on that host, set the sysctl net.bridge.bridge-nf-filter-vlan-tagged to 1",
)
