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


KINDS: dict[str, Kind] = {
    module.name: import_module(f"{__name__}.{module.name}").KIND for module in iter_modules(__path__)
}
