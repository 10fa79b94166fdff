"""The daemon's answers, for people. Nothing in them is read as markup."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text


def order_line(chain: Any) -> str:
    until = f" until {_moment(chain['pin_expires'])}" if chain["pin_expires"] else ""
    return f"{chain['name']}: {' > '.join(chain['order'])}  ({chain['mode']}{until})"


def decision_line(decision: Any) -> str:
    chain = f"{decision['chain']}: " if decision["chain"] else ""
    return f"{_moment(decision['time'])}  {chain}{decision['sentence']}"


def block_line(block: Any) -> str:
    keys = ("protocol", "src", "src_port", "dst", "dst_port")
    fields = " ".join(f"{key}={block[key]}" for key in keys if block[key] is not None)
    return f"{block['id']}  {fields}  until {_moment(block['expires'])}  {block['reason']}"


def chain_view(chain: Any) -> RenderableType:
    state = ("ready", "green") if chain["ready"] else ("NOT READY", "bold red")
    members = sorted(chain["members"], key=lambda member: chain["order"].index(member["function"]))
    parts: list[RenderableType] = [Text.assemble((order_line(chain), "bold"), "  ", state), instances_view(members)]
    if chain["cause"] and all(member["state"] == "admitted" for member in members):
        parts.append(Text(chain["cause"], "red"))
    if any(each["rate_pps"] is not None for each in chain["classes"]):
        parts.append(classes_view(chain["classes"]))
    if not chain["signatures"].startswith("on"):
        parts.append(Text(f"signatures are {chain['signatures']}", "dim"))
    return Group(*parts)


def instances_view(members: Sequence[Any]) -> RenderableType:
    rows = (
        [each["name"], each["function"], _state(each), f"{each['share']:.0%}", *_load(each["load"])] for each in members
    )
    notes = [
        Text(f"{each['name']}: {each['cause']}", "dim" if each["state"] == "admitted" else "red")
        for each in members
        if each["cause"]
    ]
    return Group(_table(["instance", "function", "state", ">share", *_LOAD], rows), *notes)


def functions_view(functions: Sequence[Any]) -> RenderableType:
    rows = ([each["name"], each["kind"], each["service"] or "unknown", *_load(each["load"])] for each in functions)
    notes = [
        f"{each['name']}: connections migrate after {each['cutoff_bytes'] >> 10} KB"
        for each in functions
        if each["cutoff_bytes"]
    ]
    notes += [f"{each['name']}: parking is {each['parking']}" for each in functions if each["parking"]]
    return Group(_table(["function", "kind", "service", *_LOAD], rows), *(Text(each, "dim") for each in notes))


def classes_view(classes: Sequence[Any]) -> RenderableType:
    rows = (
        [each["name"], "split" if each["split"] else each["order"][0], _rate(each["rate_pps"]), _rate(each["shed_pps"])]
        for each in classes
    )
    return _table(["class", "first", ">pps", ">shed"], rows)


def switches_view(switches: Sequence[Any]) -> RenderableType:
    parts: list[RenderableType] = []
    for each in switches:
        state = f"connected from {each['address']}, {each['rules']} rules" if each["connected"] else "NOT CONNECTED"
        parts.append(
            Text(f"{each['name']}: dpid {each['dpid']}, {state}{'; ' + each['problem'] if each['problem'] else ''}")
        )
        parts += (Text(f"  {limit}", "dim") for limit in each["limits"])
        rows = (
            [
                str(port["number"]),
                port["name"],
                "up" if port["up"] else "down",
                port["used_as"] or "",
                _rate(sum(port["dropped"].values())),
            ]
            for port in each["ports"]
        )
        parts += [_table([">port", "name", "link", "used as", ">dropped"], rows)] if each["ports"] else []
    return Group(*parts)


def links_view(links: Sequence[Any]) -> RenderableType:
    def row(link: Any) -> list[str]:
        state = "in use" if link["in_use"] else "spare"
        state = state if link["state"] == "admitted" else link["state"].replace("failed", "FAILED")
        state = "OVERLOADED" if any(load["overloaded"] for load in link["loads"]) else state
        loads = (_load(load) for load in link["loads"])
        return [
            link["name"],
            state,
            "yes" if link["encrypted"] else "no",
            *(each[at] for each in loads for at in (0, -1)),
        ]

    notes = [Text(f"{each['name']}: {each['cause']}", "red") for each in links if each["cause"]]
    return Group(_table(["link", "state", "encrypted", ">pps", ">load", ">pps back", ">load"], map(row, links)), *notes)


def rules_view(member: Any) -> RenderableType:
    if not member["agent"]:
        return Text("it has no agent, so which rules fire is not known")
    report = member["agent"]["report"]
    silent = " (SILENT)" if member["agent"]["silent"] else ""
    head = f"agent{silent}: busy {report['busy']:.0%}, memory {report['memory_share']:.0%}"
    rows = (
        [each["id"], _rate(each["rate_per_s"]), "drops" if each["drops"] else "alerts", each["text"]]
        for each in report["rules"]
    )
    return Group(Text(head), _table(["rule", ">a second", "action", "text"], rows))


_LOAD = [">pps", ">dropped", ">lost", ">load"]


def _load(load: Any) -> list[str]:
    utilisation = "-" if load["utilisation"] is None else f"{load['utilisation']:.0%}"
    return [*(_rate(load[key]) for key in ("offered_pps", "verdict_drops_pps", "overload_drops_pps")), utilisation]


def _state(member: Any) -> str:
    if member["drained"] or member["service"] == "bypass":
        return "drained" if member["drained"] else "BYPASSED"
    if member["state"] != "admitted":
        return str(member["state"]).replace("failed", "FAILED")
    if member["load"]["overloaded"] or member["parked"]:
        return "parked" if member["parked"] else "OVERLOADED"
    return "serving" if member["share"] else f"bulk: {member['migrations']}" if member["service"] == "serve" else "idle"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with > stands over numbers."""
    table = Table(box=None, padding=(0, 0, 0, 2))
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, "bold red" if cell in ("FAILED", "BYPASSED", "OVERLOADED") else "") for cell in row))
    return table


def _rate(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _moment(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S}"
