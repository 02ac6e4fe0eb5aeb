"""A result's numbers and videos, each at the env step that it belongs to, for TensorBoard and the loggers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ray_rl.core import Result, VideoResult, tree
from ray_rl.training.report.history import Timeline
from ray_rl.training.report.toward_stop import number
from ray_rl.training.results import OLDER_NAMES

_REPEATS = {*OLDER_NAMES, "episodes_total", "timesteps_total", "done"}


@dataclass
class Row:
    pool: str  # "training" or "evaluation"
    step: int
    numbers: dict[str, float]  # by their paths in the result
    videos: list[VideoResult] = field(default_factory=list)


class Rows:
    """An evaluation comes once, at the step of the weights that earned it."""

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._evaluated: int | None = None

    def of(self, result: Result) -> list[Row]:
        """Give it every result, in order."""
        step = self._timeline.add(result)["steps"]
        rows = [Row("training", step, _numbers({**result, "evaluation": {}}, ""), result["env_runners"]["videos"])]
        evaluation = result.get("evaluation")
        for each in (*evaluation.get("earlier_rounds", ()), evaluation) if evaluation else ():
            assert evaluation
            earned = each["weights_iteration"]
            videos = [video for video in evaluation["videos"] if video["weights_iteration"] == earned]
            numbers, self._evaluated = _numbers(each, "evaluation") if earned != self._evaluated else {}, earned
            rows += [Row("evaluation", self._timeline.when(earned)["steps"], numbers, videos)] * bool(numbers or videos)
        return rows


def _numbers(section: Mapping[str, object], prefix: str) -> dict[str, float]:
    flat = tree.flatten({key: value for key, value in section.items() if key not in _REPEATS}, prefix)
    return {key: value for key, value in flat.items() if number(value) is not None}
