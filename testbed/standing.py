"""The lab that is left standing for a person to play with."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from testbed import LabError
from testbed.addresses import SERVER
from testbed.demo import CAPACITIES, RATES_PPS
from testbed.lab.agents import Agents
from testbed.lab.layout import Layout
from testbed.lab.ledger import LABS
from testbed.lab.monitoring import Monitoring
from testbed.lab.network import Lab
from testbed.lab.requirements import require_root
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS
from testbed.view import watch

NAME = "lab"
_LAYOUT = "layout.json"


def up(testbed: Path | None, *, monitoring: bool) -> None:
    lab, pages = Lab(NAME, Layout.read(testbed) if testbed else None), []
    if monitoring and lab.layout.external:
        raise LabError("--monitoring needs the lab's own switches and members")
    config = lab.config()
    try:
        lab.build()
        (lab.ledger.directory / _LAYOUT).write_text(lab.layout.model_dump_json())
        lab.limit(CAPACITIES)
        agents = Agents(lab, config) if monitoring else None
        lab.daemon.start(config)
        lab.daemon.wait_ready()
        if agents:
            agents.start(*lab.instances)
            pages = Monitoring(lab).open_to_this_machine()
        lab.ledger.leave_standing()
    finally:
        lab.ledger.abandon()
    own = f", with {lab.ids_kind} as its IDS. {CAPACITIES}" if lab.processes else "."
    print(f"""The lab is up{own}
Config and logs are in {lab.switch.directory}. As root, try:

  rechain lab flood http
  rechain lab exec client curl -s http://{SERVER[4]}/
  rechain lab exec switch rechain top
  rechain lab exec switch ovs-ofctl -O OpenFlow13 dump-flows s1
  rechain lab down""")
    print(*pages, sep="\n", end="\n" * bool(pages))


def down() -> None:
    require_root()
    lab = Lab(NAME)
    was_up = lab.ledger.directory.exists()
    lab.ledger.tear_down()
    print("The lab is removed." if was_up else "No lab is up.")


def execute(host: str, command: Sequence[str]) -> None:
    lab = _standing()
    hosts = lab.hosts
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ["RECHAIN_CONFIG"] = str(lab.daemon.config_path)
    if host not in hosts:
        raise LabError(f"the lab has no host {host!r}; use one of {', '.join(hosts)}")
    words = hosts[host].command(*command)
    os.execvp(words[0], words)


def flood(name: str, rate_pps: int | None, duration_s: float, versions: Sequence[int]) -> None:
    if name.lower() not in FLOODS:
        raise LabError(f"there is no flood {name!r}; use one of {', '.join(FLOODS)}")
    kind = FLOODS[name.lower()]
    phase = Phase(kind.title, duration_s, kind.frames(1, versions), rate_pps or RATES_PPS[name.lower()])
    console = Console(highlight=False, markup=False)
    recording = watch(_standing(), kind.title, [Phase("calm", 1), phase], console)
    served = recording.served(1, 1 + duration_s)
    console.print(f"Sent {recording.sent[0]:,} frames; {served:.1%} of benign requests were served meanwhile.")


def _standing() -> Lab:
    require_root()
    if not (LABS / NAME / _LAYOUT).exists():
        raise LabError("no lab is up; `rechain lab up` builds one")
    return Lab(NAME, Layout.model_validate_json((LABS / NAME / _LAYOUT).read_bytes()))
