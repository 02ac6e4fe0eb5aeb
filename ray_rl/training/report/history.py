"""What a page shows of a run's results. It stays the same size however long the run is."""

import math
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, cast

from ray_rl.core import EnvRunnerResult, Result, Tree, VideoResult, tree
from ray_rl.training.results import score_of

MOST_POINTS, MOST_VIDEOS = 600, 200
_LAG = 10_000  # iterations that are remembered
_KEYS = {"iteration": "training_iteration", "steps": "num_env_steps_sampled_lifetime", "seconds": "time_total_s"}

Point = dict[str, Any]


class Timeline:
    """When each iteration ended, so that a score or a video that comes late is shown at the weights that earned it."""

    def __init__(self) -> None:
        self._recent: deque[Point] = deque(maxlen=_LAG)

    def add(self, result: Result) -> Point:
        self._recent.append({name: cast(Point, result)[key] for name, key in _KEYS.items()})
        return self._recent[-1]

    def when(self, iteration: int) -> Point:
        """The point at which this iteration ended. An iteration before all that are known gets the earliest point."""
        if not iteration:
            return dict.fromkeys(_KEYS, 0)
        known = next((point for point in reversed(self._recent) if point["iteration"] <= iteration), self._recent[0])
        return known | {"iteration": iteration}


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
    """`locate` returns the address of a video from its path, or None if it has gone."""

    def __init__(self, locate: Callable[[str], str | None], most: int = MOST_POINTS) -> None:
        self._locate = locate
        self._series = {name: Thinned(most) for name in ("training", "evaluation", "restarts")}
        self._videos = {pool: Thinned(min(most, MOST_VIDEOS)) for pool in ("training", "evaluation")}
        self._timeline = Timeline()
        self._timers: Counter[str] = Counter()
        self._restarts: dict[str, int] = {}
        self._evaluated: int | None = None

    def add(self, result: Result) -> None:
        now, trained = self._timeline.add(result), list(result["learners"])
        runners, evaluation = result["env_runners"], result.get("evaluation")
        scores = _scores(runners, trained)
        league = {"elo": result["self_play"]["elo"]} if result.get("self_play") else {}
        self._series["training"].add(now | scores | league | {"learners": result["learners"]})
        self._add_videos(runners["videos"], "training", lambda _: scores["score"])
        self._timers.update(result.get("timers"))
        if evaluation:
            by_weights = {}
            for each in (*evaluation.get("earlier_rounds", ()), evaluation):
                earned, scores = each["weights_iteration"], _scores(each["env_runners"], trained)
                by_weights[earned] = scores["score"]
                if earned != self._evaluated:  # until the next, results repeat the last score
                    self._evaluated = earned
                    games = {"opponents": _numbers(each["opponents"])} if each.get("opponents") else {}
                    self._series["evaluation"].add(self._timeline.when(earned) | scores | games)
            self._add_videos(evaluation["videos"], "evaluation", by_weights.get)
        for kind, count in result.get("restarts", {}).items():
            if count > self._restarts.get(kind, 0):
                self._series["restarts"].add(now | {"kind": kind, "count": count - self._restarts.get(kind, 0)})
            self._restarts[kind] = count

    def best_video(self) -> str | None:
        """The address of the best-scoring point's first video. Training videos count only if there are no others."""
        points = self._videos["evaluation"].points() or self._videos["training"].points()
        return max(reversed(points), key=lambda point: point["score"])["clips"][0]["url"] if points else None

    def to_json(self) -> dict[str, Any]:
        series = {name: each.points() for name, each in self._series.items()}
        series["training"] = [point | {"learners": _numbers(point["learners"])} for point in series["training"]]
        videos = [point for each in self._videos.values() for point in each.points()]
        series["videos"] = sorted(videos, key=lambda point: point["iteration"])
        return series | {"timers": dict(self._timers), "restart_counts": self._restarts}

    def _add_videos(self, videos: list[VideoResult], pool: str, score_at: Callable[[int], float | None]) -> None:
        """Up to format 2, a round may have videos but no score. It then uses its first video's return."""
        for iteration in dict.fromkeys(video["weights_iteration"] for video in videos):
            clips = [
                {"url": url, "score": video["episode_return"], "frames": video["frames"]}
                | {key: value for key, value in video.items() if key in ("opponent", "outcome")}
                for video in videos
                if video["weights_iteration"] == iteration and (url := self._locate(video["path"]))
            ]
            if clips:
                score = clips[0]["score"] if score_at(iteration) is None else score_at(iteration)
                self._videos[pool].add(self._timeline.when(iteration) | {"pool": pool, "score": score, "clips": clips})


def _scores(means: EnvRunnerResult, trained: list[str]) -> Point:
    """A point's "score", which is the metric that ranks checkpoints, and each policy's return."""
    by_policy = means["module_episode_returns_mean"]
    as_made = {name: math.nan if value is None else value for name, value in by_policy.items()}
    _, score = score_of(means | {"module_episode_returns_mean": as_made}, trained)
    return {"score": _number(score), "policies": _numbers(by_policy)}


def _numbers(nested: Tree) -> Tree:
    return tree.apply(_number, nested)


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None
