"""Rules to and from OpenFlow messages. A rule that is written and read back compares equal to itself."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from chains.rules import VLAN_PRESENT, Action, Actions, Masked, Match, Purpose, Rule, Value, Verb
from orchestrator import clock
from orchestrator.errors import NotConfirmed

_FIELD_TYPES = {field.name: field.type for field in ofp.oxm_types}
_FIELD_PLACES = {name: place for place, name in enumerate(_FIELD_TYPES)}
_ENTRY = struct.Struct(ofp.OFP_FLOW_STATS_0_PACK_STR)
_TYPE_AND_LENGTH = struct.Struct("!HH")
_METER = struct.Struct(ofp.OFP_METER_CONFIG_PACK_STR)
_PORT_STATS = struct.Struct(f"!I4xQQ8xQ{ofp.OFP_PORT_STATS_SIZE - 40}x")
_8021Q = 0x8100

PortCounts = tuple[int, int, int]
"""Packets received, packets sent, and bytes sent."""

# Left unsaid, a meter's burst is a whole second's worth, which would fill the member's queue at every change of rate.
_BURST_S = 0.004
_LEAST_BURST = 16


def add(datapath: Any, rule: Rule) -> Any:
    """Adding over an entry with the same match and priority replaces it in one step."""
    instructions = [parser.OFPInstructionMeter(action.value) for action in rule.actions if action.verb is Verb.METER]
    if actions := [_encode_action(action) for action in rule.actions if action.verb is not Verb.METER]:
        instructions.append(parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions))
    return parser.OFPFlowMod(
        datapath,
        cookie=rule.cookie,
        priority=rule.priority,
        hard_timeout=min(max(1, rule.owner - int(clock.now_s())), 0xFFFF) if _is_timed(rule) else 0,
        flags=ofp.OFPFF_RESET_COUNTS,
        match=_encode_match(rule.match),
        instructions=instructions,
    )


def _is_timed(rule: Rule) -> bool:
    return rule.purpose == Purpose.BLOCKED and rule.owner > 0


def meter(datapath: Any, number: int, rate_pps: int | None, *, held: bool) -> Any:
    if rate_pps is None:
        return parser.OFPMeterMod(datapath, ofp.OFPMC_DELETE, 0, number)
    band = parser.OFPMeterBandDrop(rate_pps, max(_LEAST_BURST, round(rate_pps * _BURST_S)))
    command = ofp.OFPMC_MODIFY if held else ofp.OFPMC_ADD
    return parser.OFPMeterMod(datapath, command, ofp.OFPMF_PKTPS | ofp.OFPMF_BURST, number, [band])


@lru_cache(maxsize=4096)
def packet_out_head(port: int, frame_bytes: int) -> bytes:
    """All that goes ahead of the frame. Nobody waits for a reply, so every such message has the id 0."""
    output, datapath = [parser.OFPActionOutput(port)], ProtocolDesc(ofp.OFP_VERSION)
    message = parser.OFPPacketOut(datapath, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, output, bytes(frame_bytes))
    message.serialize()
    return bytes(message.buf[:-frame_bytes])


def port_counts(body: bytes) -> dict[int, PortCounts]:
    whole = body[: len(body) - len(body) % _PORT_STATS.size]
    return {
        number: (received, sent, sent_bytes) for number, received, sent, sent_bytes in _PORT_STATS.iter_unpack(whole)
    }


def first_table_size(body: bytes) -> int | None:
    if len(body) < ofp.OFP_TABLE_FEATURES_SIZE:
        return None
    return int(struct.unpack_from(ofp.OFP_TABLE_FEATURES_PACK_STR, body)[-1]) or None


def meter_rates(body: bytes) -> dict[int, int]:
    rates, offset = {}, 0
    while offset + _METER.size <= len(body):
        length, _, number = _METER.unpack_from(body, offset)
        rates[number] = int.from_bytes(body[offset : offset + length][_METER.size + 4 : _METER.size + 8])
        offset += max(length, _METER.size)
    return rates


class EntryReader:
    """Decodes flow tables, and remembers the last one: nearly every entry is the same at the next reading."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, bool, bytes], tuple[Rule, Any]] = {}

    def read(self, body: bytes) -> dict[Rule, int]:
        known, packets, offset = {}, {}, 0
        try:
            while offset < len(body):
                length, _, _, _, priority, idle_s, hard_s, _, cookie, count, _ = _ENTRY.unpack_from(body, offset)
                key = priority, cookie, bool(idle_s or hard_s), body[offset + _ENTRY.size : offset + length]
                known[key] = self._known.get(key) or _decode(*key)
                packets[known[key][0]] = count
                offset += length
        except Exception as error:  # os-ken's parsers raise whatever the bytes lead them to.
            raise NotConfirmed(f"the switch sent a malformed flow table ({type(error).__name__})") from None
        self._known = known
        return packets

    def delete(self, datapath: Any, rule: Rule) -> Any:
        # Someone else's rule may use fields that we cannot write, so its match goes back as it came.
        as_read = (
            None if rule.ours else next((match for known, match in self._known.values() if known.key == rule.key), None)
        )
        return parser.OFPFlowMod(
            datapath,
            command=ofp.OFPFC_DELETE_STRICT,
            priority=rule.priority,
            out_port=ofp.OFPP_ANY,
            out_group=ofp.OFPG_ANY,
            match=as_read or _encode_match(rule.match),
        )


@lru_cache(maxsize=256)  # Enough for reorders. Each takes kilobytes, and every new class brings some.
def _encode_match(match: Match) -> Any:
    def user(name: str, value: int | str) -> Any:
        return _FIELD_TYPES[name].to_user(int(value).to_bytes(_FIELD_TYPES[name].size))

    # A field must follow those that it depends on, and os-ken's own sorting puts extensions first.
    ordered = sorted(match, key=lambda field: _FIELD_PLACES[field[0]])
    return parser.OFPMatch(
        _ordered_fields=[
            (
                name,
                (user(name, value.value), user(name, value.mask)) if isinstance(value, Masked) else user(name, value),
            )
            for name, value in ordered
        ]
    )


def _encode_action(action: Action) -> Any:
    match action.verb:
        case Verb.PUSH_TAG:
            return parser.OFPActionPushVlan(_8021Q)
        case Verb.POP_TAG:
            return parser.OFPActionPopVlan()
        case Verb.SET_VLAN:
            return parser.OFPActionSetField(vlan_vid=VLAN_PRESENT | int(action.value))
        case Verb.SET_PRIORITY:
            return parser.OFPActionSetField(vlan_pcp=action.value)
        case _:
            return parser.OFPActionOutput(action.value, ofp.OFPCML_NO_BUFFER)


def _decode(priority: int, cookie: int, expires: bool, rest: bytes) -> tuple[Rule, Any]:
    match = parser.OFPMatch.parser(rest, 0)
    fields: dict[str, Value] = {}
    for name, user in match.items():
        _, value, mask = ofp.oxm_from_user(name, user)
        fields[name] = int.from_bytes(value) if mask is None else Masked(int.from_bytes(value), int.from_bytes(mask))
    actions: Actions = (Action(Verb.OTHER),) if expires != _is_timed(Rule(priority, (), (), cookie)) else ()
    for kind, instruction in _elements(rest[(match.length + 7) // 8 * 8 :]):
        if kind == ofp.OFPIT_APPLY_ACTIONS:
            actions += tuple(
                _decode_action(*each) for each in _elements(instruction[ofp.OFP_INSTRUCTION_ACTIONS_SIZE :])
            )
        elif kind == ofp.OFPIT_METER:
            actions = (Action(Verb.METER, parser.OFPInstructionMeter.parser(instruction, 0).meter_id), *actions)
        else:
            actions += (Action(Verb.OTHER),)
    return Rule(priority, tuple(sorted(fields.items())), actions, cookie), match


def _decode_action(kind: int, raw: bytes) -> Action:
    if kind == ofp.OFPAT_POP_VLAN:
        return Action(Verb.POP_TAG)
    if kind == ofp.OFPAT_PUSH_VLAN and parser.OFPActionPushVlan.parser(raw, 0).ethertype == _8021Q:
        return Action(Verb.PUSH_TAG)
    if kind == ofp.OFPAT_OUTPUT:
        return Action(Verb.OUTPUT, parser.OFPActionOutput.parser(raw, 0).port)
    if kind == ofp.OFPAT_SET_FIELD:
        field = parser.OFPActionSetField.parser(raw, 0)
        if field.key == "vlan_vid":
            return Action(Verb.SET_VLAN, field.value & ~VLAN_PRESENT)
        if field.key == "vlan_pcp":
            return Action(Verb.SET_PRIORITY, field.value)
    return Action(Verb.OTHER)


def _elements(raw: bytes) -> Iterator[tuple[int, bytes]]:
    """Split a run of instructions or actions."""
    offset = 0
    while offset < len(raw):
        kind, length = _TYPE_AND_LENGTH.unpack_from(raw, offset)
        if length < _TYPE_AND_LENGTH.size:
            raise ValueError("an element shorter than its header")
        yield kind, raw[offset : offset + length]
        offset += length
