"""The agent's config file: where the daemon is, who the agent is, and what it reads."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PlainValidator

from orchestrator.config import read_file, refuse_if_any, values
from orchestrator.config.salvage import schema_problems
from orchestrator.config.schema import Name, OneOrMore, Section, Text, Url
from orchestrator.config.source import Problem

_ALERT_LOGS = ("alert_fast", "alert_json", "eve")


def _log(value: object) -> str:
    if (word := values.text(value)).endswith("*") or not word or not word.isprintable():
        raise ValueError("give a path or a pattern that does not end in *, which would take in rotated copies too")
    return word


Logs = Annotated[list[Annotated[str, PlainValidator(_log)]], OneOrMore]


class Settings(Section):
    api: Annotated[list[Url], Field(min_length=1, max_length=16), OneOrMore]
    ca: Text | None = None
    instance: Name
    token_file: Text
    ports: tuple[Text, Text] = ("outside", "inside")
    alert_fast: Logs = Field(default_factory=list)
    alert_json: Logs = Field(default_factory=list)
    eve: Logs = Field(default_factory=list)
    perf_monitor: Logs = Field(default_factory=list)
    suricata_socket: Text | None = None
    iptables: bool = False
    nftables: bool = False
    cpufreq: bool = False


def load_settings(path: Path) -> Settings:
    source = read_file(path)
    refuse_if_any(path, source, schema_problems({"": Settings}, source.data))
    settings = Settings.model_validate(source.data)
    logs = [key for key in _ALERT_LOGS if getattr(settings, key)]
    twice = [Problem((key,), f"{logs[0]} and {key} hold the same alerts; give one of them") for key in logs[1:]]
    refuse_if_any(path, source, twice)
    return settings
