"""The live terminal view of a scenario: the order, each function's load, and the share of requests served."""

import math
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from chains.prediction import GOOD_SERVICE
from testbed.lab.layout import Json
from testbed.lab.network import Lab
from testbed.scenario import Phase, Recording, play
from testbed.traffic.client import DEADLINE_S

_BARS = " ▁▂▃▄▅▆▇█"
_STEP_S = 0.5


def watch(lab: Lab, title: str, phases: Sequence[Phase], console: Console) -> Recording:
    """Play the phases in a live view, or with a line each second where the output is not a terminal."""
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            return play(lab, phases, lambda so_far: live.update(_panel(title, so_far), refresh=True))
    printed_s = 0

    def print_line(so_far: Recording) -> None:
        nonlocal printed_s
        now_s, chain = so_far.samples[-1]
        if now_s >= printed_s + 1:
            printed_s += 1
            served = _percent(_recently_served(so_far))
            console.print(f"{now_s:3.0f} s  {_attack(so_far):26} {' > '.join(chain['order']):23} served {served.plain}")

    console.print(title)
    return play(lab, phases, print_line)


def _panel(title: str, so_far: Recording) -> RenderableType:
    now_s, chain = so_far.samples[-1]
    facts = Table.grid(padding=(0, 2))
    facts.add_row("attack", Text(_attack(so_far)))
    facts.add_row("order", Text.assemble((" > ".join(chain["order"]), "bold cyan"), f"  ({chain['mode']})"))
    facts.add_row("served", Text.assemble(_percent(_recently_served(so_far)), " ", _history(so_far)))
    shed_pps = sum(each["shed_pps"] for each in chain["classes"])
    facts.add_row("classes", f"{len(chain['classes'])} with an order of their own, {shed_pps:,} pps shed")
    recent = [each for each in chain["decisions"] if each["cause"] != "pin"]
    facts.add_row("why", Text(recent[-1]["seen"] if recent else "", style="dim", overflow="ellipsis", no_wrap=True))
    clock = f"{min(now_s, so_far.duration_s):.0f} of {so_far.duration_s:.0f} s"
    return Panel(Group(facts, "", _loads(chain)), title=Text(title), subtitle=clock, width=80)


def _loads(chain: Json) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("function")
    for heading in ("offered pps", "dropped by rules", "lost to overload", "delay ms"):
        table.add_column(heading, justify="right")
    members = {member["function"]: member["load"] for member in chain["members"]}
    for name in chain["order"]:
        load = members[name]
        rates = (f"{load[key]:,}" for key in ("offered_pps", "verdict_drops_pps", "overload_drops_pps"))
        table.add_row(name, *rates, f"{load['delay_s'] * 1000:.1f}", style="red" if load["overloaded"] else None)
    return table


def _attack(so_far: Recording) -> str:
    now_s = so_far.samples[-1][0]
    phase = next((phase for phase, _, end_s in so_far.spans if now_s < end_s), None)
    return f"{phase.title}, {phase.rate_pps / 1000:g} kpps" if phase and phase.frames else "none"


def _settled_s(so_far: Recording) -> float:
    """Requests due later than this may yet be served, or not."""
    return min(so_far.samples[-1][0] - DEADLINE_S, so_far.duration_s)


def _recently_served(so_far: Recording) -> float:
    return so_far.served(_settled_s(so_far) - _STEP_S, _settled_s(so_far))


def _style(share: float) -> str:
    return "green" if share >= GOOD_SERVICE else "red"


def _percent(share: float) -> Text:
    return Text("   -") if math.isnan(share) else Text(f"{share:4.0%}", style=f"bold {_style(share)}")


def _history(so_far: Recording) -> Text:
    bars = Text()
    for step in range(int(_settled_s(so_far) / _STEP_S))[-60:]:
        share = so_far.served(step * _STEP_S, (step + 1) * _STEP_S)
        if not math.isnan(share):
            bars.append(_BARS[round(share * (len(_BARS) - 1))], style=_style(share))
    return bars
