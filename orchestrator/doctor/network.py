"""Examine what a config describes: switches by their database, members by the daemon's probes and their agents."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from chains.model import Function, OnFailure
from orchestrator.causes import why_not_moved_onto
from orchestrator.client import Client
from orchestrator.config import Config
from orchestrator.doctor.switch import examine_switch
from orchestrator.errors import RechainError
from orchestrator.report import Advice
from orchestrator.tracking import Tracking


@dataclass
class Examination:
    findings: list[tuple[str, Advice]] = field(default_factory=list)
    """Each with the name of what it is about."""
    not_examined: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{subject}: {advice.problem}\n  to mend: {advice.mend}" for subject, advice in self.findings]
        return "\n".join(
            [*(lines or ["nothing wrong was found"]), *(f"not examined: {each}" for each in self.not_examined)]
        )

    def as_json(self) -> str:
        findings = [{"subject": subject, **advice.model_dump()} for subject, advice in self.findings]
        return json.dumps({"findings": findings, "not_examined": self.not_examined})


def examine_network(config: Config, databases: list[str]) -> Examination:
    result = Examination()
    for switch in config.topology.switches.values():
        for database in databases or [None]:  # type: ignore[list-item]
            try:
                result.findings += [(switch.name, each) for each in examine_switch(config, switch, database)]
                break
            except RechainError as error:
                cause = str(error)
        else:
            result.not_examined.append(f"the settings of {switch.name}: {cause}; name its database with --ovsdb")
    try:
        chains = Client.for_config(config).listing("chains")
    except RechainError as error:
        result.findings.append(
            (
                "daemon",
                Advice(
                    problem=str(error),
                    mend="members are examined through it: it must be running, and its token readable",
                ),
            )
        )
        return result
    members = {member["name"]: member for chain in chains for member in chain["members"]}
    for chain in chains:
        result.findings += [(chain["name"], each) for each in _examine_chain(chain)]
    for name, member in members.items():
        if function := config.topology.function_of.get(name):
            result.findings += [(name, each) for each in _examine_member(member, function)]
        if member["agent"] is None:
            result.not_examined.append(f"the host of {name}: it has no agent; run `rechain doctor --ports A B` there")
        if member["state"] == "admitted" and member["tracking"] is None:
            result.not_examined.append(f"the flow tracking of {name}: its probes wait until it is not overloaded")
    return result


def _examine_chain(chain: Any) -> Iterator[Advice]:
    explained = any(member["state"] in ("failed", "probing") for member in chain["members"])
    if not chain["ready"] and not explained:
        yield _advice(chain["cause"], "check the switch against the config")
    if "no sflow section" in chain["signatures"]:
        yield Advice(
            problem="there is no sFlow, so the chain has one order for all floods and sheds none",
            mend="add an sflow section to the config and point the switch's sFlow at it, or run agents",
        )
    elif chain["signatures"].startswith("waiting") and chain["ready"]:
        yield Advice(
            problem="no sFlow arrives from its switch",
            mend="check the switch's sFlow target and polling, and sflow.allow",
        )


def _examine_member(member: Any, function: Function) -> Iterator[Advice]:
    if member["state"] == "failed" and not member["drained"]:
        yield _advice(member["cause"], "see docs/members.md")
    if member["tracking"]:
        tracking = Tracking(**member["tracking"])
        moves = len(function.instances) > 1 or function.on_failure is OnFailure.BYPASS
        if moves and not (tracking.picks_up and tracking.survives_gap):
            problem, mend = why_not_moved_onto(tracking, function).split("; ", 1)
            yield Advice(problem=f"its flow tracking would break connections that move: {problem}", mend=mend)
        if tracking.ipv6_passes:
            yield Advice(problem="its must_drop packet comes through as IPv6", mend="give each IPv4 rule an IPv6 twin")
    if agent := member["agent"]:
        if agent["silent"]:
            yield Advice(problem=f"its agent has been silent for {agent['age_s']:.0f} s", mend="see the agent's log")
            return
        yield from (
            Advice(problem=f"its agent says: {each}", mend="check the agent's config")
            for each in agent["report"]["problems"]
        )
        yield from map(Advice.model_validate, agent["report"]["advice"])


def _advice(cause: str, otherwise: str) -> Advice:
    """A cause names its remedy after a semicolon."""
    problem, _, mend = cause.partition("; ")
    return Advice(problem=problem, mend=mend or otherwise)
