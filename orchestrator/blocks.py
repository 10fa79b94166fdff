"""The blocks in force. One that comes from an alert covers that connection alone, because a source can be forged."""

import asyncio
import logging
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2s

from chains.blocks import Block
from chains.headers import facing
from chains.model import Direction, Function, Headers, Topology
from chains.signature import headers_words
from orchestrator import clock
from orchestrator.config.schema import MAX_BLOCKS
from orchestrator.errors import RechainError, Refused
from orchestrator.frames import PROBE_HOSTS
from orchestrator.history import History
from orchestrator.report import Alert
from orchestrator.store import Store

OUTCOMES = ("blocked", "allowlisted", "over_budget", "no_connection")

# A block that is too long for the switch's own timer is looked at again this often, until it is short enough.
REVIEW_S = 300.0

# An agent sends an alert at once, and may send it again in its summary. This many refusals are kept, to count it once.
REFUSALS_KEPT = 4096


class Blocks:
    def __init__(self, topology: Topology, store: Store, history: History, on_change: Callable[[], None]) -> None:
        self.topology, self._store, self._history, self._on_change = topology, store, history, on_change
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.outcomes: Counter[tuple[str, str]] = Counter()
        """Connections that a rule to respond to fired on, by function and by what came of them."""
        self._refused: OrderedDict[tuple[str, str], None] = OrderedDict()
        self.load()

    def load(self) -> None:
        self._blocks: dict[str, Block] = dict(self._store.facts("blocks"))
        self._expire()

    def shift(self, step_s: float) -> None:
        """The clock has jumped. A block keeps the time that it had left."""
        self._blocks = {each.id: replace(each, expires_s=each.expires_s + step_s) for each in self}
        with suppress(RechainError):
            for block in self:
                self._store.set_fact("blocks", block.id, block)
        self._changed()

    def __iter__(self) -> Iterator[Block]:
        return iter(self._blocks.values())

    def add(self, headers: Headers, chains: Sequence[str], lifetime_s: int, reason: str) -> Block:
        """The same headers and chains again give the block a new lifetime."""
        block = Block(_name(headers, *sorted(chains)), headers, tuple(chains), clock.now_s() + lifetime_s, reason)
        if block.id not in self._blocks and sum(each.function is None for each in self) >= MAX_BLOCKS:
            raise Refused(f"there are {MAX_BLOCKS} blocks already; remove some, or block a wider prefix")
        self._store.set_fact("blocks", block.id, block)
        self._blocks[block.id] = block
        self._changed()
        return block

    def remove(self, name: str) -> None:
        self._store.set_fact("blocks", name, None)
        self._blocks.pop(name, None)
        self._changed()

    def rename(self, chains: Mapping[str, str]) -> None:
        for block in [each for each in self if not chains.keys().isdisjoint(each.chains)]:
            self._blocks[block.id] = replace(block, chains=tuple(chains.get(name, name) for name in block.chains))
            self._store.set_fact("blocks", block.id, self._blocks[block.id])

    def forget_orphans(self) -> list[str]:
        """Remove the blocks that are at no chain of the config, and so would be listed and drop nothing."""
        orphans = [each.id for each in self if self.topology.chains.keys().isdisjoint(each.chains)]
        for name in orphans:
            del self._blocks[name]
            self._history.note(
                "block", f"block {name} is removed", "the config has none of its chains", level=logging.WARNING
            )
            with suppress(RechainError):
                self._store.set_fact("blocks", name, None)
        return orphans

    def respond(self, function: Function, instance: str, alerts: Iterable[Alert]) -> None:
        if (response := function.response) is None:
            return
        chains = tuple(chain.name for chain in self.topology.chains_through(function.name))
        room = response.budget - sum(each.function == function.name for each in self)
        new: list[Block] = []
        for alert in (each for each in alerts if each.rule in response.rules and each.src not in PROBE_HOSTS):
            headers = alert.headers
            name = min(_name(facing(headers, way), function.name, "alert") for way in Direction)
            if name in self._blocks:
                continue
            outcome = self._objection(headers) or ("blocked" if len(new) < room else "over_budget")
            if (name, outcome) not in self._refused:
                self.outcomes[function.name, outcome] += 1
            if outcome == "blocked":
                cause = f"rule {alert.rule} fired on {instance}"
                new.append(Block(name, headers, chains, clock.now_s() + response.lifetime_s, cause, function.name))
                self._blocks[name] = new[-1]
            else:
                self._refused[name, outcome] = None
                if len(self._refused) > REFUSALS_KEPT:
                    self._refused.popitem(last=False)
        if new:
            self._changed()
            self._loop.call_later(0.01, self._keep, new)  # The switch is told first.

    def _objection(self, headers: Headers) -> str | None:
        src, dst = headers.src, headers.dst
        if not (src and dst and headers.src_port and headers.dst_port and src.num_addresses == dst.num_addresses == 1):
            return "no_connection"
        allowed = any(each.network_address in prefix for each in (src, dst) for prefix in self.topology.allowlist)
        return "allowlisted" if allowed else None

    def _keep(self, blocks: Sequence[Block]) -> None:
        more = f" and {len(blocks) - 1} more connections are" if len(blocks) > 1 else " is"
        self._history.note("block", f"{headers_words(blocks[0].headers)}{more} blocked", blocks[0].cause)
        with suppress(RechainError):  # It is in force even if it would not outlast a restart.
            for block in (each for each in blocks if each.id in self._blocks):
                self._store.set_fact("blocks", block.id, block)

    def _changed(self) -> None:
        self._expire()
        self._on_change()

    def _expire(self) -> None:
        now_s = clock.now_s()
        for block in [each for each in self if each.expires_s <= now_s]:
            del self._blocks[block.id]
            with suppress(RechainError):
                self._store.set_fact("blocks", block.id, None)
        if self._timer:
            self._timer.cancel()
        if self._blocks:
            # A little late, so that blocks which end together go in one update.
            wait_s = min(REVIEW_S, min(each.expires_s for each in self) - now_s + 0.05)
            self._timer = self._loop.call_later(wait_s, self._changed)


def _name(headers: Headers, *scope: str) -> str:
    return blake2s(repr((headers, scope)).encode(), digest_size=6).hexdigest()
