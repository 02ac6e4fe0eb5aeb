"""The page of a comparison of policies. It is given every number and sentence, and works out no statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray_rl.report import template
from ray_rl.report.toward_stop import number

Interval = tuple[float, float, float]  # a mean, and the low and high ends of its 95% interval


@dataclass(frozen=True)
class ShownContestant:
    name: str
    source: str  # one line on what it is
    values: Mapping[str, Sequence[float]]  # by metric, with "return" first: one value for each scenario, or NaN
    means: Mapping[str, Interval]  # by metric
    videos: Mapping[int, Path] = field(default_factory=dict)  # by the scenario's place


@dataclass(frozen=True)
class ShownDifference:
    first: str
    second: str
    metric: str
    interval: Interval  # of the first's mean less the second's
    verdict: str  # a sentence on whether the difference is real


@dataclass(frozen=True)
class ShownComparison:
    env: str
    scenarios: Sequence[str]  # a label for each
    paired: bool  # whether a scenario was the same episode for every contestant
    contestants: Sequence[ShownContestant]
    differences: Sequence[ShownDifference]
    notes: Sequence[str] = ()
    estimated_from: str = ""  # what the means are estimates from, if nothing was played. There are then no scenarios

    def to_json(self, beside: Path) -> dict[str, Any]:
        """For a page in the folder `beside`."""
        return {
            "env": self.env,
            "scenarios": list(self.scenarios),
            "paired": bool(self.paired),
            "contestants": [_contestant(each, beside) for each in self.contestants],
            "differences": [vars(each) | {"interval": _numbers(each.interval)} for each in self.differences],
            "notes": list(self.notes),
            "estimatedFrom": self.estimated_from,
        }


def check_comparison_page(path: Path) -> None:
    """Raise if writing the page would be refused, because a file is there that is not an earlier comparison's."""
    template.refuse_another(path, "comparison")


def write_comparison_page(path: Path, comparison: ShownComparison) -> None:
    """The page links to the videos where they lie. It shows two contestants' side by side where both have one."""
    names = [each.name for each in comparison.contestants]
    title = " against ".join(names) if len(names) <= 2 else f"{len(names)} policies compared"
    if comparison.estimated_from:
        title = "Estimates from a log"
    template.write(path, "comparison", title, comparison.to_json(path.parent))


def _contestant(contestant: ShownContestant, beside: Path) -> dict[str, Any]:
    """Its metrics are a list, since a script would reorder the keys of a mapping that look like numbers."""
    metrics = []
    for name, values in contestant.values.items():
        metrics.append({"name": name, "values": _numbers(values), "interval": _numbers(contestant.means[name])})
    videos = {str(place): template.address(beside, path) for place, path in contestant.videos.items()}
    return {"name": contestant.name, "source": contestant.source, "metrics": metrics, "videos": videos}


def _numbers(values: Sequence[float]) -> list[float | None]:
    return [number(float(value)) for value in values]
