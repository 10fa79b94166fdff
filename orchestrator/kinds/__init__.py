"""What rechain knows about each kind of member. A kind is one file here that defines KIND."""

from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules


@dataclass(frozen=True)
class Kind:
    needs_must_drop: bool = False
    """True where a stock host forwards tagged frames unread, which heartbeats alone would not show."""
    when_silent: str = "check that it is running and forwards between its two ports"
    when_ignoring_tags: str = "make it inspect frames that carry an 802.1Q tag"
    when_too_small: str = ""
    when_tracking_vlans: str = "make it ignore the id"
    when_not_picking_up: str = "let it accept connections whose start it has not seen"
    when_dropping_after_gap: str = "let it pass segments that are outside the window that it last saw"
    keys_fragments_as_flows: bool = False
    """True where one setting decides whether flows and fragments are told apart by VLAN id, so one shows the other."""
    raises_alerts: bool = False
    """True for an IDS. It keeps flows, and its rules have the ids that `respond` names."""


KINDS: dict[str, Kind] = {
    module.name: import_module(f"{__name__}.{module.name}").KIND for module in iter_modules(__path__)
}
