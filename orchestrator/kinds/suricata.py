"""Suricata, inline on AF_PACKET."""

from orchestrator.kinds import Kind

KIND = Kind(
    when_silent="check that Suricata is running with copy-mode: ips on both ports",
    when_too_small="Suricata's default-packet-size",
)
