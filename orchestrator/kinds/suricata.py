"""Suricata, inline on AF_PACKET."""

from orchestrator.kinds import Kind

KIND = Kind(
    when_silent="check that Suricata is running with copy-mode: ips on both ports",
    when_too_small="Suricata's default-packet-size",
    when_tracking_vlans="set vlan.use-for-tracking: false",
    when_not_picking_up="set stream.midstream: true and app-layer.error-policy: ignore",
    when_dropping_after_gap="set stream.drop-invalid: no",
    raises_alerts=True,
)
