"""What a page shows of a run's results. It stays the same size however long the run is."""

import math
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from ray_rl import tree
from ray_rl.runs.results import Result

MOST_POINTS, MOST_VIDEOS = 600, 200
_LAG = 10_000  # iterations that a score may come after the weights that earned it

Point = dict[str, Any]


class Thinned:
    """Evenly spaced points of a series, with the first, the last and the one of the highest "score"."""

    def __init__(self, most: int) -> None:
        self._most, self._stride, self._count = most, 1, 0
        self._kept: dict[int, Point] = {}
        self._last: dict[int, Point] = {}
        self._best: dict[int, Point] = {}

    def add(self, point: Point) -> None:
        self._last = {self._count: point}
        if point.get("score") is not None and all(point["score"] >= best["score"] for best in self._best.values()):
            self._best = self._last
        if self._count % self._stride == 0:
            self._kept |= self._last
        if len(self._kept) > self._most:
            self._stride *= 2
            self._kept = {number: kept for number, kept in self._kept.items() if number % self._stride == 0}
        self._count += 1

    def points(self) -> list[Point]:
        return [point for _, point in sorted((self._kept | self._best | self._last).items())]


class History:
    """`locate` gives the address of a video from its path, or None if it has gone."""

    def __init__(self, locate: Callable[[str], str | None], most: int = MOST_POINTS) -> None:
        self._locate = locate
        self._series = {name: Thinned(most) for name in ("training", "evaluation", "restarts")}
        self._series["videos"] = Thinned(min(most, MOST_VIDEOS))
        self._recent: deque[Point] = deque([{"iteration": 0, "steps": 0, "seconds": 0.0}], _LAG)
        self._timers: Counter[str] = Counter()
        self._restarts: dict[str, int] = {}
        self._evaluated: int | None = None

    def add(self, result: Result) -> None:
        keys = {"iteration": "training_iteration", "steps": "num_env_steps_sampled_lifetime", "seconds": "time_total_s"}
        self._recent.append(now := {name: result[key] for name, key in keys.items()})
        runners, evaluation = result["env_runners"], result.get("evaluation")
        self._series["training"].add(now | _scores(runners) | {"learners": result["learners"]})
        self._add_videos(runners["videos"], "training", runners)
        self._timers.update(result.get("timers"))
        if evaluation:
            if evaluation["weights_iteration"] != self._evaluated:  # until the next, results repeat the last score
                self._evaluated = evaluation["weights_iteration"]
                self._series["evaluation"].add(self._when(self._evaluated) | _scores(evaluation["env_runners"]))
            self._add_videos(evaluation["videos"], "evaluation", evaluation["env_runners"])
        for role, count in result.get("restarts", {}).items():
            if count > self._restarts.get(role, 0):
                self._series["restarts"].add(now | {"role": role, "count": count - self._restarts.get(role, 0)})
            self._restarts[role] = count

    def to_json(self) -> dict[str, Any]:
        series = {name: each.points() for name, each in self._series.items()}
        series["training"] = [point | {"learners": _numbers(point["learners"])} for point in series["training"]]
        return series | {"timers": dict(self._timers), "restart_counts": self._restarts}

    def _add_videos(self, videos: list[dict[str, Any]], pool: str, means: Result) -> None:
        for iteration in dict.fromkeys(video["weights_iteration"] for video in videos):
            clips = [
                {"url": url, "score": video["episode_return"], "frames": video["frames"]}
                for video in videos
                if video["weights_iteration"] == iteration and (url := self._locate(video["path"]))
            ]
            if clips:
                score = _number(means["episode_return_mean"])
                score = clips[0]["score"] if score is None else score
                self._series["videos"].add(self._when(iteration) | {"pool": pool, "score": score, "clips": clips})

    def _when(self, iteration: int) -> Point:
        known = next((point for point in reversed(self._recent) if point["iteration"] <= iteration), self._recent[0])
        return known | {"iteration": iteration}


def _scores(means: Result) -> Point:
    return {"score": _number(means["episode_return_mean"]), "policies": _numbers(means["module_episode_returns_mean"])}


def _numbers(nested: Result) -> Result:
    return tree.apply(_number, nested)


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None
