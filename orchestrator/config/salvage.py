"""Validate a config against the schema, and keep all of it that is sound, so that one run reports every problem."""

from collections.abc import Mapping
from itertools import pairwise

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.schema import SECTIONS, File, Section
from orchestrator.config.source import Data, Problem, Where
from orchestrator.config.values import suggestion

_TABLES = ("switches", "functions", "chains")

_WORDS = {
    "model_type": "expected keys and values here",
    "dict_type": "expected named entries here",
    "list_type": "expected a list, such as [a, b]",
    "tuple_type": "expected a pair, such as [a, b]",
    "too_long": "expected a pair, such as [a, b]",
    "too_short": "must not be empty",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "string_type": "expected text",
}


def salvage(data: dict[str, Data]) -> tuple[File, list[Problem]]:
    """Report the schema's errors, then cut each faulty value out of `data`, and in turn whatever needed it."""
    problems = [Problem((key,), f"{key}: give at least one entry") for key in _TABLES if not data.get(key)]
    problems += schema_problems(SECTIONS, data)
    # A function of no known kind still has ports that may clash.
    functions, faulty = data.get("functions"), {error["loc"] for _, error in _errors(File, data)}
    for name, function in functions.items() if isinstance(functions, dict) else ():
        if isinstance(function, dict) and ("functions", name, "kind") in faulty:
            function["kind"] = "other"
    while errors := _errors(File, data):
        places = sorted({where for where, _ in errors}, key=len, reverse=True)
        if not sum(_cut(data, where) for where in places):
            data.clear()
    return File.model_validate(data), problems


def schema_problems(sections: Mapping[str, type[Section]], data: Data) -> list[Problem]:
    """`sections` has the section that is found under each key, and the whole file's under the empty one."""
    return [Problem(where, _message(error, sections)) for where, error in _errors(sections[""], data)]


def _errors(model: type[Section], data: Data) -> list[tuple[Where, ErrorDetails]]:
    try:
        model.model_validate(data)
    except ValidationError as invalid:
        return [(_place(error, data), error) for error in invalid.errors(include_input=False)]
    return []


def _place(error: ErrorDetails, data: Data) -> Where:
    """As much of the error's path as exists in the file."""
    place: list[str | int] = []
    for step in error["loc"]:
        if isinstance(data, dict) and step in data:
            data = data[str(step)]
        elif isinstance(data, list) and step in range(len(data)):
            data = data[int(step)]
        elif step == 0:
            continue  # One value written where a list is allowed.
        else:
            break
        place.append(step)
    return tuple(place)


def _cut(data: Data, where: Where) -> bool:
    """Remove a key. A list goes whole, because half of an order or a match would mean something else."""
    for step, following in pairwise((*where, None)):
        if not isinstance(data, dict) or not isinstance(step, str) or step not in data:
            break
        if not isinstance(following, str):
            del data[step]
            return True
        data = data[step]
    return False


def _message(error: ErrorDetails, sections: Mapping[str, type[Section]]) -> str:
    path = [step for step in error["loc"] if isinstance(step, str) and step != "[key]"]
    if error["type"] == "extra_forbidden":
        *parents, key = path
        names_at = {1, 3} if parents[:1] == ["functions"] and "instances" in parents[2:3] else {1}
        keys = [step for at, step in enumerate(parents) if parents[0] not in _TABLES or at not in names_at]
        known = (sections.get(".".join(keys)) or sections[keys[-1]]).model_fields
        return f"unknown key {key[:80]!r}{suggestion(key, known)}"
    if error["type"] == "missing" and isinstance(error["loc"][-1], str):
        cause = f"{path.pop()} is missing"
    elif error["type"] == "missing":
        cause = _WORDS["tuple_type"]
    elif error["type"] == "model_type" and path[-1] == "vlans":
        cause = "write each as {id: 100, priority: 0}; the label uses the priority bits, so state what they leave as"
    else:
        cause = _WORDS.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return f"{'.'.join(step[:80] for step in path)}: {cause}" if path else cause
