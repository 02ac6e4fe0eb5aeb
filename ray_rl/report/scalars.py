"""A result's numbers and videos, each at the env step that it belongs to, for TensorBoard and the loggers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ray_rl.core import Result, VideoResult
from ray_rl.report.names import FlatNames
from ray_rl.report.timeline import Timeline
from ray_rl.report.toward_stop import number
from ray_rl.rllib.synonyms import OLDER_NAMES

_REPEATS = {*OLDER_NAMES, "done"}


@dataclass
class Row:
    pool: str  # "training" or "evaluation"
    step: int
    seconds: float  # of the run, at that step
    numbers: dict[str, float]  # by their paths in the result
    videos: list[VideoResult] = field(default_factory=list)


class Rows:
    """An evaluation comes once, at the step of the weights that earned it."""

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._names = FlatNames("/")

    def of(self, result: Result) -> list[Row]:
        """Give it every result, in order."""
        now, rounds = self._timeline.add(result)
        numbers = self._numbers({**result, "evaluation": {}})
        rows = [Row("training", now.steps, now.seconds, numbers, result["env_runners"]["videos"])]
        for each in rounds:
            if each.scores:
                numbers = self._numbers({"evaluation": _without_repeats(each.scores)}) if each.is_new else {}
                rows.append(Row("evaluation", each.moment.steps, each.moment.seconds, numbers, each.videos))
        return rows

    def _numbers(self, section: Mapping[str, object]) -> dict[str, float]:
        flat = self._names.flatten(_without_repeats(section))
        return {key: value for key, value in flat.items() if number(value) is not None}


def _without_repeats(section: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in section.items() if key not in _REPEATS}
