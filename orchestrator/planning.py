"""`rechain plan`: read a described mix of traffic, and report what each step of the plan would make of it."""

import json
import re
from math import inf
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, PlainValidator

from chains import prediction
from chains.capacity import Costs
from chains.class_rules import MAX_CLASSES
from chains.orders import FULL_SEARCH, orders_of
from chains.streams import rate_words, route_words, total_work
from orchestrator.config import read_file, refuse_if_any, values
from orchestrator.config.salvage import schema_problems
from orchestrator.config.schema import Name, Section
from orchestrator.config.source import Problem

# Preamble and gap, which a frame takes up on the wire besides its own bytes.
_WIRE_BYTES = 20
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class Amount(NamedTuple):
    per_second: float
    bits: bool

    def pps(self, frame_bytes: int) -> float:
        return self.per_second / (8 * (frame_bytes + _WIRE_BYTES)) if self.bits else self.per_second


def _amount(value: object) -> Amount:
    word = values.text(value)
    parts = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([kmgt]?)(pps|bit/s|bps)", word.lower())
    if not parts or "Bps" in word or not float(parts[1]):
        raise ValueError(f"{word[:80]!r} is not a rate; write one above zero, such as 18 kpps or 2.5 Gbit/s")
    return Amount(float(parts[1]) * _PREFIXES[parts[2]], parts[3] != "pps")


Rate = Annotated[Amount, PlainValidator(_amount)]


class Function(Section):
    capacity: Rate
    drop_capacity: Rate | None = None


class Flood(Section):
    rate: Rate
    dropped_by: Name
    signature: bool = True


class MixFile(Section):
    frame_bytes: Annotated[int, PlainValidator(values.number(64, 9216))] = 64
    functions: Annotated[dict[Name, Function], Field(min_length=1)]
    before: list[tuple[Name, Name]] = Field(default_factory=list)
    users: Rate
    floods: Annotated[list[Flood], Field(min_length=1)]


def load_mix(path: Path) -> prediction.Mix:
    source = read_file(path)
    refuse_if_any(path, source, schema_problems({"": MixFile, "functions": Function, "floods": Flood}, source.data))
    file = MixFile.model_validate(source.data)
    named = [(("floods", at, "dropped_by"), flood.dropped_by) for at, flood in enumerate(file.floods)]
    problems = [
        Problem(where, f"unknown function {name}{values.suggestion(name, file.functions)}")
        for where, name in [*named, *((("before", at), name) for at, pair in enumerate(file.before) for name in pair)]
        if name not in file.functions
    ]
    for key, count, limit in (
        ("functions", len(file.functions), FULL_SEARCH),
        ("floods", len(file.floods), MAX_CLASSES),
    ):
        if count > limit:
            problems.append(Problem((key,), f"{count} {key}; the limit is {limit}"))
    refuse_if_any(path, source, problems)
    orders = orders_of(tuple(file.functions), tuple(file.before))
    refuse_if_any(path, source, [] if orders else [Problem(("before",), "the constraints contradict each other")])
    size = file.frame_bytes
    return prediction.Mix(
        {
            name: Costs(1 / each.capacity.pps(size), 1 / (each.drop_capacity or each.capacity).pps(size))
            for name, each in file.functions.items()
        },
        orders,
        file.users.pps(size),
        [prediction.Flood(flood.rate.pps(size), flood.dropped_by, flood.signature) for flood in file.floods],
    )


def plan_report(path: Path, *, as_json: bool) -> str:
    mix = load_mix(path)
    steps = {f"fixed: {', '.join(order)}": prediction.fixed(order) for order in mix.orders}
    steps |= {
        "order": prediction.best_order,
        "+ signatures": prediction.signatures,
        "+ split": prediction.splitting,
        "+ shed": prediction.shedding,
    }
    width = max(map(len, steps))
    lines = [f"{'':{width}}  users served  busiest function  survives up to"]
    report = {}
    for name, step in steps.items():
        streams, survives_pps = step(mix), prediction.survives_pps(step, mix)
        served, utilisations = prediction.served_share(streams, mix.costs), total_work(streams, mix.costs)
        report[name] = {
            "served_share": round(served, 4),
            "utilisation": {function: round(each, 3) for function, each in utilisations.items()},
            "survives_pps": None if survives_pps == inf else round(survives_pps),
        }
        limit = "the switch's limit" if survives_pps == inf else rate_words(survives_pps)
        lines.append(f"{name:{width}}  {served:12.0%}  {max(utilisations.values()):16.0%}  {limit}")
    lines += ["", f"The plan for {rate_words(mix.attack_pps)} of attack:"]
    titles = [
        "users and floods with no signature",
        *(f"flood {at}" for at, each in enumerate(mix.floods, 1) if each.has_signature),
    ]
    for title, stream, offered in zip(titles, streams, prediction.splitting(mix), strict=True):
        route = route_words(stream.route)
        lines.append(f"  {title}: {route}{f', held to {rate_words(stream.rate_pps)}' if stream != offered else ''}")
    return json.dumps({"attack_pps": round(mix.attack_pps), "steps": report}) if as_json else "\n".join(lines)
