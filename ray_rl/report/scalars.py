"""A result's numbers and videos, each at the env step that it belongs to, for TensorBoard and the loggers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ray_rl.core import Result, VideoResult
from ray_rl.report.history import Timeline
from ray_rl.report.names import FlatNames
from ray_rl.report.toward_stop import number
from ray_rl.training.results import OLDER_NAMES

_REPEATS = {*OLDER_NAMES, "episodes_total", "timesteps_total", "done"}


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
        self._evaluated: int | None = None

    def of(self, result: Result) -> list[Row]:
        """Give it every result, in order."""
        now = self._timeline.add(result)
        numbers = self._numbers({**result, "evaluation": {}})
        rows = [Row("training", now["steps"], now["seconds"], numbers, result["env_runners"]["videos"])]
        evaluation = result.get("evaluation")
        if not evaluation:
            return rows
        for each in (*evaluation.get("earlier_rounds", ()), evaluation):
            earned = each["weights_iteration"]
            videos = [video for video in evaluation["videos"] if video["weights_iteration"] == earned]
            numbers = self._numbers({"evaluation": _without_repeats(each)}) if earned != self._evaluated else {}
            self._evaluated = earned
            if numbers or videos:
                then = self._timeline.when(earned)
                rows.append(Row("evaluation", then["steps"], then["seconds"], numbers, videos))
        return rows

    def _numbers(self, section: Mapping[str, object]) -> dict[str, float]:
        flat = self._names.flatten(_without_repeats(section))
        return {key: value for key, value in flat.items() if number(value) is not None}


def _without_repeats(section: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in section.items() if key not in _REPEATS}
