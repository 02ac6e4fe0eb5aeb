"""The benchmarks' pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

COLOURS = {
    "ray_rl torch": "#0b6bcb",
    "ray_rl torch, overlapping": "#0b6bcb",
    "ray_rl tf": "#55a8f2",
    "ray_rl tf, overlapping": "#55a8f2",
    "rejax": "#9a5bc2",
    "SBX": "#3f9b57",
    "SB3": "#d9822b",
    "RLlib": "#7d8590",
}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ray_rl",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
}


@rc_context(_STYLE)
def speed(rows: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """A panel for each row, with each side's median as a bar and its runs as dots."""
    bars = [len(sides) for sides in rows.values()]
    figure = Figure((8, 0.2 * sum(bars) + 0.35 * len(rows) + 0.4), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=bars)[:, 0]
    for axes, (row, sides) in zip(panels, rows.items(), strict=True):
        shown = {side: colour for side, colour in COLOURS.items() if side in sides}
        for side, colour in shown.items():
            middle = sides[side]["steps_per_s"]
            runs = sides[side]["runs"]
            axes.barh(side, middle, color=colour)
            axes.plot(runs, [side] * len(runs), ".", color="black", markersize=3)
            axes.annotate(f"{middle:,.0f}", (max(runs), side), (6, 0), textcoords="offset points", va="center")
        axes.set(title=row, xticks=[], xmargin=0.1, ylim=(len(shown) - 0.5, -0.5))
        axes.spines["bottom"].set_visible(False)
    figure.supxlabel("Env steps a second, learning included. Each panel has its own scale.", fontsize=9)
    _save(figure, path)


@rc_context(_STYLE)
def learning(tasks: Mapping[str, tuple[float, list[dict[str, Any]]]], path: Path) -> None:
    """Each task's goal and runs: the evaluation's return against env steps, and against seconds."""
    figure = Figure((8, 2.1 * len(tasks)), layout="constrained")
    for pair, (name, (goal, runs)) in zip(figure.subplots(len(tasks), 2, squeeze=False), tasks.items(), strict=True):
        for axes, key, label in zip(pair, ("steps", "training_s"), ("env steps", "seconds of training"), strict=True):
            axes.axhline(goal, color="black", linestyle=":", linewidth=0.8)
            lines = {}
            for run in runs:
                spent = [point[key] for point in run["curve"]]
                scores = [point["score"] for point in run["curve"]]
                (line,) = axes.plot(spent, scores, ".-", color=COLOURS[run["side"]], linewidth=1, markersize=3)
                lines[run["side"]] = line
            axes.set(xlabel=label, xlim=0)
        pair[0].set(title=name, ylabel="return")
        pair[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        pair[1].legend(lines.values(), lines, frameon=False, loc="lower right")
    _save(figure, path)


@rc_context(_STYLE)
def shares(sides: Mapping[str, Mapping[str, Sequence[float]]], path: Path) -> None:
    """Three sides' shares of each env's published score, with their median as a bar and the runs as dots."""
    envs = list(next(iter(sides.values())))
    colours = (COLOURS["ray_rl torch"], COLOURS["ray_rl tf"], COLOURS["SB3"])
    width = 0.8 / len(sides)
    figure = Figure((9.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for number, (side, runs) in enumerate(sides.items()):
        places = np.arange(len(envs)) - 0.4 + width * (number + 0.5)
        axes.bar(places, [median(runs[env]) for env in envs], width, color=colours[number], label=side)
        for place, env in zip(places, envs, strict=True):
            axes.plot([place] * len(runs[env]), runs[env], ".", color="black", markersize=3)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axhline(1, color="black", linestyle=":", linewidth=0.8)
    axes.set_xticks(range(len(envs)), [env.split("-")[0].replace("Continuous", "\nContinuous") for env in envs])
    axes.set(ylabel="0 is random play, and 1 the\nZoo's published score", xmargin=0.01)
    figure.legend(loc="outside upper center", ncols=len(sides), frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None}, facecolor="white")
