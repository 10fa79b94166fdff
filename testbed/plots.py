"""Draw recordings. Every picture says that capacities were scaled down."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed import LabError
from testbed.scenario import Recording

_STEP_S = 0.25
_COLOURS = {"rechain": "#0072b2", "fixed order": "#d55e00"}


def plot_timelines(recordings: Mapping[str, Recording], note: str, path: Path) -> None:
    """Requests served under the same floods by each contender, and the function that rechain put first."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    served, first = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    for name, recording in recordings.items():
        times_s = [step * _STEP_S for step in range(int(recording.duration_s / _STEP_S))]
        shares = [100 * recording.served(time_s, time_s + _STEP_S) for time_s in times_s]
        label = f"{name}: {recording.served(0, recording.duration_s):.1%} served"
        served.plot([time_s + _STEP_S / 2 for time_s in times_s], shares, label=label, color=_COLOURS.get(name))
        if recording.samples:
            functions = recording.samples[0][1]["configured_order"]
            leads = [functions.index(chain["order"][0]) for _, chain in recording.samples]
            first.step([time_s for time_s, _ in recording.samples], leads, where="post", color=_COLOURS.get(name))
            first.set_yticks(range(len(functions)), functions)
            first.set_ylim(len(functions) - 0.5, -0.5)
    _shade_floods(served, recording)
    served.set(ylabel="benign requests served, %", ylim=(0, 118), yticks=range(0, 101, 25))
    served.legend(loc="lower right")
    first.set(xlabel="seconds", ylabel="first function", xlim=(0, recording.duration_s))
    save(figure, note, path)


def _shade_floods(axes: Axes, recording: Recording) -> None:
    for phase, start_s, end_s in recording.spans:
        if phase.frames:
            axes.axvspan(start_s, end_s, color="black", alpha=0.06, linewidth=0)
            label = f"{phase.title}\n{phase.rate_pps / 1000:g} kpps"
            axes.text((start_s + end_s) / 2, 104, label, ha="center", va="bottom", fontsize=8)


def save(figure: Figure, note: str, path: Path) -> None:
    figure.supxlabel(note, fontsize=8, color="dimgray")
    try:
        figure.savefig(path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)
    except (OSError, ValueError) as error:
        raise LabError(f"cannot write the plot to {path}: {error}") from None
