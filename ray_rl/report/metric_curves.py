"""The curves of the user's own numbers: the success rate, info metrics and callbacks' metrics, and the baselines'.

Each is named by its path in a result, or in a round of evaluation, so that both pools' curves share a chart.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ray_rl.core import EnvRunnerResult, EvaluationResult, Result
from ray_rl.report.names import FlatNames
from ray_rl.report.thinning import Point, Thinned
from ray_rl.report.timeline import Moment
from ray_rl.report.toward_stop import number
from ray_rl.rllib.synonyms import OLDER_NAMES

MOST_METRICS = 100
_MOST_POINTS = 150  # of each, since their charts are small
_BUILT_IN = {*Result.__annotations__, *EvaluationResult.__annotations__, *OLDER_NAMES, "baselines"}
_BUILT_IN_MEANS = EnvRunnerResult.__annotations__.keys() - {"success_rate"}


class MetricCurves:
    """Each is thinned by itself, so a number that a callback gives only now and then keeps its points."""

    def __init__(self) -> None:
        self._names = FlatNames("/")
        self._metrics: dict[str, dict[str, Thinned]] = {}  # by name and pool
        self._left_out: set[str] = set()
        self._baselines: dict[str, dict[str, Thinned]] = defaultdict(_by_name)  # by baseline and name

    def add_training(self, now: Moment, result: Result) -> None:
        self._add("training", now, result)

    def add_round(self, moment: Moment, scores: Mapping[str, Any]) -> None:
        self._add("evaluation", moment, scores)

    def add_baseline(self, moment: Moment, baseline: str, means: Mapping[str, Any], headline: Point) -> None:
        """`headline` has what the main curve would show of it. A number gets a point only when it changes."""
        charted = {
            name: value for name, value in self._numbers({"env_runners": means}).items() if name in self._metrics
        }
        for name, value in (charted | self._numbers({"headline": headline})).items():
            series = self._baselines[baseline][name]
            if series.latest().get("value") != value:
                series.add(moment._asdict() | {"value": value})

    def to_json(self) -> dict[str, Any]:
        return {
            "metrics": {name: _points(pools) for name, pools in self._metrics.items()},
            "metrics_left_out": len(self._left_out),
            "baselines": {baseline: _points(named) for baseline, named in self._baselines.items()},
        }

    def _add(self, pool: str, moment: Moment, result: Mapping[str, Any]) -> None:
        for name, value in self._numbers(_users_own(result)).items():
            if name in self._metrics or len(self._metrics) < MOST_METRICS:
                self._metrics.setdefault(name, _by_name())[pool].add(moment._asdict() | {"value": value})
            else:
                self._left_out.add(name)

    def _numbers(self, nested: Mapping[str, Any]) -> dict[str, float]:
        flat = self._names.flatten(nested)
        return {name: float(value) for name, value in flat.items() if number(value) is not None}


def _users_own(result: Mapping[str, Any]) -> dict[str, Any]:
    """Of what `on_episode_end` returns, only the means. RLlib's copy of those at the top of a result is left out."""
    own = {key: value for key, value in result.items() if key not in _BUILT_IN}
    means = {key: value for key, value in result["env_runners"].items() if key not in _BUILT_IN_MEANS}
    of_episodes = result["env_runners"].get("custom_metrics", {})
    means["custom_metrics"] = {key: value for key, value in of_episodes.items() if not _is_extreme(key, of_episodes)}
    if isinstance(copied := own.get("custom_metrics"), Mapping):
        own["custom_metrics"] = {key: value for key, value in copied.items() if key not in of_episodes}
    return {"env_runners": means} | own


def _is_extreme(key: str, metrics: Mapping[str, Any]) -> bool:
    name, _, statistic = key.rpartition("_")
    return statistic in ("min", "max") and f"{name}_mean" in metrics


def _by_name() -> dict[str, Thinned]:
    return defaultdict(lambda: Thinned(_MOST_POINTS))


def _points(named: Mapping[str, Thinned]) -> dict[str, Any]:
    return {name: series.points() for name, series in named.items()}
