"""Read YAML into plain data, and remember the line of every key.

Scalars stay text. YAML 1.1 would read the name `no` as false and the dpid 010 as eight; the schema knows better.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

# A config of 32 chains and 128 instances is under a tenth of each of these.
MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 16

Where = tuple[str | int, ...]
Data = dict[str, "Data"] | list["Data"] | str | None

_NAME_TABLES = {("switches",), ("functions",), ("chains",)}


class Problem(NamedTuple):
    where: Where
    message: str


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Source:
    data: dict[str, Data] = field(default_factory=dict)
    lines: dict[Where, int] = field(default_factory=dict)
    repeats: list[tuple[int, str]] = field(default_factory=list)

    def line(self, where: Where) -> int:
        """The line of a key, or of the nearest enclosing key that is there."""
        return next((self.lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self.lines), 1)

    def convert(self, node: yaml.Node, where: Where) -> Data:
        line = node.start_mark.line + 1
        self.lines.setdefault(where, line)
        if len(where) > MAX_DEPTH:
            raise Unreadable(line, f"nested more than {MAX_DEPTH} deep")
        if len(self.lines) > MAX_VALUES:
            raise Unreadable(line, f"more than {MAX_VALUES} values once aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*where, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            table = {}
            for key, (key_line, value) in self._entries(node, where, 0).items():
                self.lines[(*where, key)] = key_line
                table[key] = self.convert(value, (*where, key))
            return table
        return None if node.tag.endswith(":null") else str(node.value)

    def _entries(self, node: yaml.Node, where: Where, merges: int) -> dict[str, tuple[int, yaml.Node]]:
        line = node.start_mark.line + 1
        if not isinstance(node, yaml.MappingNode) or merges > 3:
            raise Unreadable(line, "<< merges keys from an anchored mapping, at most 3 merges deep")
        named = where in _NAME_TABLES or (len(where) == 3 and where[2] == "instances")
        merged: dict[str, tuple[int, yaml.Node]] = {}
        own: dict[str, tuple[int, yaml.Node]] = {}
        for key_node, value in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise Unreadable(line, "a key must be a plain word")
            key = key_node.value if named else key_node.value.lower()
            if key in own:
                self.repeats.append((line, f"key {key!r} is repeated (first on line {own[key][0]}); keep one"))
            else:
                own[key] = line, value
        if "<<" in own:
            line, value = own.pop("<<")
            others = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if len(others) > 4:
                raise Unreadable(line, "<< merges at most 4 mappings")
            for other in others:
                merged = self._entries(other, where, merges + 1) | merged
        return merged | own


def read_source(content: bytes) -> Source:
    if len(content) > MAX_BYTES:
        raise Unreadable(1, f"larger than {MAX_BYTES // 1024} KiB, the limit for a config")
    try:
        root = yaml.compose(content, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        hint = "; indent with spaces, not tabs" if "'\\t'" in cause else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += "; the file has no-break spaces, which YAML does not take for spaces"
        if error.context_mark and error.problem_mark and error.context_mark.line != error.problem_mark.line:
            hint += f" (in what starts on line {error.context_mark.line + 1})"
        raise Unreadable(error.problem_mark.line + 1 if error.problem_mark else 1, f"not YAML: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise Unreadable(line, f"not text ({error.reason}); save the file as UTF-8") from None
    except RecursionError:
        raise Unreadable(1, f"nested more than {MAX_DEPTH} deep") from None
    source = Source()
    data = source.convert(root, ()) if root else None
    if not isinstance(data, dict):
        raise Unreadable(1, "expected keys and values, each on a line such as `key: value`")
    source.data = data
    return source
