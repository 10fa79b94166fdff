"""`rechain tune`: find the capture settings at which this machine's IDS carries most, and write them down."""

import json
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from testbed import LabError
from testbed.lab.members import shipped_config
from testbed.tune import report
from testbed.tune.rig import temporary_rig
from testbed.tune.sweeps import FULL, QUICK, STOCK, Tuning


def run_tune(rules: Sequence[Path], out: Path, max_mtu: int, max_delay_s: float, *, quick: bool, as_json: bool) -> None:
    with temporary_rig(rules) as rig:
        config, plot = out / shipped_config(rig.kind).name, out / "tune.png"
        try:
            out.mkdir(parents=True, exist_ok=True)
            config.touch(exist_ok=False)  # Found out now, and not after the run.
            config.unlink()
        except FileExistsError as error:
            raise LabError(f"{error.filename} exists; remove it, or name another directory with --out") from None
        except OSError as error:
            raise LabError(f"cannot write {error.filename}: {error.strerror}") from None
        tuning = Tuning(rig, QUICK if quick else FULL)
        tuning.run(max_mtu, max_delay_s)
        note = f"{rig.kind} on {len(rig.cores)} of this machine's cores, not scaled down, with UDP over veth."
    config.write_text(tuning.tuned.config(rig.kind))
    report.plot(tuning, note, plot)
    if as_json:
        print(json.dumps({"ids": rig.kind, "quick": quick, "config": str(config)} | report.as_json(tuning)))
        return
    report.show(tuning, console := Console(highlight=False, markup=False, soft_wrap=True))
    console.print(f"{note}\nRecommended: {tuning.tuned}. The config is in {config}, and the plot in {plot}.")
    if tuning.tuned.mtu != STOCK.mtu:
        console.print(f"That MTU helps only where senders use it. Give the chain `mtu: {tuning.tuned.mtu}` too.")
