"""What probes have shown of how a member tracks flows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tracking:
    """None where it could not be tried."""

    picks_up: bool | None = None
    """It passes a connection whose start it did not see."""
    survives_gap: bool | None = None
    """It passes a connection that it knew, after missing a part of it."""
    by_vlan: bool = False
    ipv6_passes: bool = False
    """The must_drop packet comes through when it is sent as IPv6."""
