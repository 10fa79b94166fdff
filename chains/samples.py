"""The latest sampled headers of one chain's inbound traffic, on each leg of its way. Memory is fixed."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from chains.crossings import Leg
from chains.signature import KIND, PROTOCOL, SRC, TCP, TCP_FLAGS, Signature

# Enough to see a group that is a fiftieth of a leg's traffic, and few enough to sort every tick.
SAMPLES_PER_LEG = 400

# Users are remembered by this many headers, taken no faster than this: about the last minute or longer.
USERS_KEPT = 1024
USER_GAP_S = 0.04

# A signature holds users if it takes in this share of them. With fewer known than FEW_USERS, that cannot be ruled out.
USERS_SHARE = 0.01
FEW_USERS = 30

# What got through this shortly before a flood was noticed may be the flood itself.
ONSET_S = 0.5

_EVERY_CONNECTION = (TCP_FLAGS["syn"], TCP_FLAGS["ack"], TCP_FLAGS["ack"] | TCP_FLAGS["fin"])

ELSEWHERE = ":"
"""A leg between switches is sampled as two: one that ends here, and one that starts here."""


@dataclass(frozen=True)
class Batch:
    """One leg's samples in a window."""

    headers: Sequence[int]
    each_pps: float
    """The traffic that one sample stands for."""


class Samples:
    def __init__(self) -> None:
        self._legs: dict[Leg, deque[tuple[float, int]]] = {}
        self._users: deque[tuple[float, int]] = deque(maxlen=USERS_KEPT)
        self.one_in = 1
        self.is_flood: Callable[[int], bool] = lambda header: False

    def add(self, leg: Leg, header: int, one_in: int, now_s: float) -> None:
        if leg not in self._legs:
            self._legs[leg] = deque(maxlen=SAMPLES_PER_LEG)
        self._legs[leg].append((now_s, header))
        self.one_in = one_in
        if (
            leg[1] is None
            and not (self._users and now_s - self._users[-1][0] < USER_GAP_S)
            and not self.is_flood(header)
        ):
            self._users.append((now_s, header))

    def window(self, start_s: float, end_s: float) -> Mapping[Leg, Batch]:
        batches = {}
        for leg, kept in self._legs.items():
            headers = [header for _, header in takewhile(lambda sample: sample[0] > start_s, reversed(kept))]
            if headers:
                span_s = end_s - (kept[0][0] if len(headers) == SAMPLES_PER_LEG else start_s)
                batches[leg] = Batch(headers, self.one_in / max(span_s, 0.001))
        return batches

    def has_users(self, signature: Signature, seen_s: float) -> bool:
        """Whether traffic that used to get through every function, before `seen_s`, is in the signature."""
        if signature.fixed(PROTOCOL) == TCP and signature.fixed(KIND) in _EVERY_CONNECTION:
            signature = signature.without(KIND.mask)
        value, mask = signature
        inside = sum(header & mask == value and time_s < seen_s - ONSET_S for time_s, header in self._users)
        return inside > USERS_SHARE * len(self._users)

    def may_have_users(self, signature: Signature) -> bool:
        """Whether too few users are known to vouch for a signature that takes in any source."""
        return len(self._users) < FEW_USERS and signature.fixed(SRC) is None

    def forget_onset(self, signature: Signature, seen_s: float) -> None:
        value, mask = signature
        kept = [
            (time_s, header) for time_s, header in self._users if header & mask != value or time_s < seen_s - ONSET_S
        ]
        self._users = deque(kept, maxlen=USERS_KEPT)
