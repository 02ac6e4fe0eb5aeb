"""What a page shows of a run's results. It stays the same size however long the run is."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from ray_rl.core import EnvRunnerResult, Result, Tree, VideoResult, tree
from ray_rl.report.toward_stop import TowardStop, number
from ray_rl.training.results import score_of, validation_loss

MOST_POINTS, MOST_VIDEOS = 600, 200
_LAG = 10_000  # iterations that are remembered
_FINAL_SHARE, _FINAL_POINTS = 0.1, 5  # where a run ended up is the mean of its last tenth, or last five if fewer
_CLIP_KEYS = ("path", "frames", "selected", "opponent", "outcome")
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
        self._most, self._stride, self.count = most, 1, 0
        self._kept: dict[int, Point] = {}
        self._last: dict[int, Point] = {}
        self._best: dict[int, Point] = {}

    def add(self, point: Point) -> None:
        self._last = {self.count: point}
        if point.get("score") is not None and all(point["score"] >= best["score"] for best in self._best.values()):
            self._best = self._last
        if self.count % self._stride == 0:
            self._kept |= self._last
        if len(self._kept) > self._most:
            self._stride *= 2
            self._kept = {number: kept for number, kept in self._kept.items() if number % self._stride == 0}
        self.count += 1

    def points(self) -> list[Point]:
        return [point for _, point in sorted((self._kept | self._best | self._last).items())]


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    series = Thinned(most)
    for point in points:
        series.add(point)
    return series.points()


class History:
    """A point's "score" is what ranks checkpoints. In self-play, that is the Elo or the share of points won."""

    def __init__(self, stop: Mapping[str, Any]) -> None:
        self._series = {name: Thinned(MOST_POINTS) for name in ("training", "evaluation", "restarts")}
        self._videos = {pool: Thinned(MOST_VIDEOS) for pool in ("training", "evaluation")}
        self._last = {pool: deque[Point](maxlen=_FINAL_POINTS) for pool in self._videos}
        self._timeline, self._toward_stop = Timeline(), TowardStop(stop)
        self._timers: Counter[str] = Counter()
        self._restarts: dict[str, int] = {}
        self._evaluated: int | None = None
        self._done = self._self_play = False

    def add(self, result: Result) -> None:
        now, trained = self._timeline.add(result), list(result["learners"])
        runners, evaluation = result["env_runners"], result.get("evaluation")
        scores, self._done, self._self_play = _scores(runners, trained), bool(result.get("done")), "self_play" in result
        if result.get("self_play"):
            scores |= dict.fromkeys(("score", "elo"), number(result["self_play"].get("elo")))
        if (loss := validation_loss(result)) is not None:
            scores["fit"] = number(-loss)
        self._add_point("training", now | scores | {"learners": result["learners"]})
        self._add_videos(
            runners["videos"], "training", {each["weights_iteration"]: scores for each in runners["videos"]}
        )
        self._timers.update(result.get("timers"))
        self._toward_stop.add(result)
        if evaluation and (evaluation["weights_iteration"] != self._evaluated or evaluation["videos"]):
            by_weights = {}
            for each in (*evaluation.get("earlier_rounds", ()), evaluation):
                earned = each["weights_iteration"]
                by_weights[earned] = _scores(each["env_runners"], trained) | self._games(each.get("opponents"))
                if earned != self._evaluated:  # until the next, results repeat the last score
                    self._evaluated = earned
                    self._add_point("evaluation", self._timeline.when(earned) | by_weights[earned])
            self._add_videos(evaluation["videos"], "evaluation", by_weights)
        for kind, count in result.get("restarts", {}).items():
            if count > self._restarts.get(kind, 0):
                self._series["restarts"].add(now | {"kind": kind, "count": count - self._restarts.get(kind, 0)})
            self._restarts[kind] = count

    def best_video(self) -> str | None:
        """The path of the best-scoring point's best video. Training videos count only if there are no others."""
        points = self._videos["evaluation"].points() or self._videos["training"].points()
        clips = max(reversed(points), key=lambda point: point["score"])["clips"] if points else [{"path": None}]
        return next((clip for clip in clips if clip.get("selected") == "best"), clips[0])["path"]

    def to_json(self) -> dict[str, Any]:
        series = {name: each.points() for name, each in self._series.items()}
        series["training"] = [point | {"learners": _numbers(point["learners"])} for point in series["training"]]
        videos = [point for each in self._videos.values() for point in each.points()]
        series["videos"] = sorted(videos, key=lambda point: point["iteration"])
        final: dict[str, list[Point]] = {
            pool: [point | {"learners": {}} for point in last][-math.ceil(self._series[pool].count * _FINAL_SHARE) :]
            for pool, last in self._last.items()
        }
        facts = {"stop": self._toward_stop.outlook(), "done": self._done, "self_play": self._self_play}
        return series | facts | {"final": final, "timers": dict(self._timers), "restart_counts": dict(self._restarts)}

    def _add_point(self, pool: str, point: Point) -> None:
        self._series[pool].add(point)
        self._last[pool].append(point)

    def _games(self, opponents: Mapping[str, Any] | None) -> Point:
        records = _numbers(opponents or {})
        points = [(each.get("win_rate") or 0) + (each.get("draw_rate") or 0) / 2 for each in records.values()]
        return {"opponents": records} | ({"score": fmean(points)} if self._self_play else {}) if records else {}

    def _add_videos(self, videos: list[VideoResult], pool: str, scores: Mapping[int, Point]) -> None:
        """Weights that have videos but no score get their first video's return."""
        for iteration in dict.fromkeys(video["weights_iteration"] for video in videos):
            clips: list[Point] = [
                {key: value for key, value in video.items() if key in _CLIP_KEYS} | {"score": video["episode_return"]}
                for video in videos
                if video["weights_iteration"] == iteration
            ]
            point = self._timeline.when(iteration) | scores.get(iteration, {}) | {"pool": pool, "clips": clips}
            self._videos[pool].add(point | ({"score": clips[0]["score"]} if point.get("score") is None else {}))


def _scores(means: EnvRunnerResult, trained: list[str]) -> Point:
    by_policy = means["module_episode_returns_mean"]
    as_made = {name: math.nan if value is None else value for name, value in by_policy.items()}
    _, score = score_of(means | {"module_episode_returns_mean": as_made}, trained)
    return {"score": number(score), "policies": _numbers(by_policy), "length": number(means.get("episode_len_mean"))}


def _numbers(nested: Tree) -> Tree:
    return tree.apply(number, nested)
