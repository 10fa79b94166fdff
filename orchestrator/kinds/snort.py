"""Snort 2.9 or 3, inline on AF_PACKET."""

from orchestrator.kinds import Kind

KIND = Kind(
    when_silent="check that Snort is running inline on both ports (-Q --daq afpacket -i A:B)",
    when_too_small="Snort's snaplen",
)
