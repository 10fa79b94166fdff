"""Snort 2.9 or 3, inline on AF_PACKET."""

from orchestrator.kinds import Kind

KIND = Kind(
    when_silent="check that Snort is running inline on both ports (-Q --daq afpacket -i A:B)",
    when_too_small="Snort's snaplen",
    when_tracking_vlans="set packets.vlan_agnostic = true, or in Snort 2.9 `config vlan_agnostic`",
    when_not_picking_up="remove require_3whs from its TCP stream settings",
    when_dropping_after_gap="turn off the TCP normalizer's `block` and `trim_win`",
    keys_fragments_as_flows=True,
    raises_alerts=True,
)
