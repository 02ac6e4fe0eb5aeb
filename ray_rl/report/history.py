"""What a page shows of a run's results. It stays the same size however long the run is."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from ray_rl.config.constraints import multiplier_key
from ray_rl.core import EnvRunnerResult, Result, Tree, VideoResult, tree
from ray_rl.core.costs import Cost, Costs, costs_in, excess
from ray_rl.core.scores import score_of, validation_loss, videos_by_weights
from ray_rl.report.metric_curves import MetricCurves
from ray_rl.report.thinning import Point, Thinned
from ray_rl.report.timeline import Moment, Round, Timeline
from ray_rl.report.toward_stop import TowardStop, number

MOST_POINTS = 600
MOST_VIDEOS = 200
_FINAL_POINTS = 5  # where a run ended up is the mean of so many of its last points, since one may be lucky,
_FINAL_SHARE = 0.5  # or of this share of them if that is fewer
_POOLS = ("training", "evaluation")
_CLIP_KEYS = ("path", "frames", "selected", "opponent", "outcome", "winners")


class History:
    """A point's "score" is what ranks checkpoints. In self-play, that is the Elo or the share of points won."""

    def __init__(self, stop: Mapping[str, Any]) -> None:
        self._series = {name: Thinned(MOST_POINTS) for name in (*_POOLS, "restarts")}
        self._videos = {pool: Thinned(MOST_VIDEOS) for pool in _POOLS}
        self._last = {pool: deque[Point](maxlen=_FINAL_POINTS) for pool in _POOLS}
        self._metrics = MetricCurves()
        self._timeline = Timeline()
        self._toward_stop = TowardStop(stop)
        self._timers: Counter[str] = Counter()
        self._restarts: dict[str, int] = {}
        self._limits: dict[str, float] = {}
        self._done = False
        self._self_play = False
        self._stale = False

    def add(self, result: Result) -> None:
        now, rounds = self._timeline.add(result)
        self._done = bool(result.get("done"))
        self._self_play = "self_play" in result
        self._stale = "stale" in (result.get("evaluation") or {})
        self._limits = result["env_runners"].get("cost_limits", {})
        self._add_training(now, result)
        self._metrics.add_training(now, result)
        self._timers.update(result.get("timers"))
        self._toward_stop.add(result)
        for each in rounds:
            self._add_round(each, list(result["learners"]))
        for kind, count in result.get("restarts", {}).items():
            added = count - self._restarts.get(kind, 0)
            if added > 0:
                self._series["restarts"].add(now._asdict() | {"kind": kind, "count": added})
            self._restarts[kind] = count

    def best_video(self) -> str | None:
        """The path of the best-scoring point's best video. Training videos count only if there are no others."""
        points = self._videos["evaluation"].points() or self._videos["training"].points()
        if not points:
            return None
        clips = max(reversed(points), key=lambda point: (-point.get("excess", 0), point["score"]))["clips"]
        best = (clip for clip in clips if clip.get("selected") == "best")
        return next(best, clips[0])["path"]

    def to_json(self) -> dict[str, Any]:
        training = [point | {"learners": _numbers(point["learners"])} for point in self._series["training"].points()]
        videos = self._videos["training"].points() + self._videos["evaluation"].points()
        return {
            "training": training,
            "evaluation": self._series["evaluation"].points(),
            "restarts": self._series["restarts"].points(),
            "videos": sorted(videos, key=lambda point: point["iteration"]),
            "stop": self._toward_stop.outlook(),
            "done": self._done,
            "self_play": self._self_play,
            "stale": self._stale,
            "final": {pool: self._final_points(pool) for pool in _POOLS},
            "timers": dict(self._timers),
            "restart_counts": dict(self._restarts),
            **self._metrics.to_json(),
            **self._of_limits(),
        }

    def _of_limits(self) -> dict[str, Any]:
        if not self._limits:
            return {}
        limits = {key: {"limit": limit, "multiplier": multiplier_key(key)} for key, limit in self._limits.items()}
        return {"limits": limits, "final_costs": {pool: self._final_costs(pool) for pool in _POOLS}}

    def _final_costs(self, pool: str) -> Point:
        costs = {}
        for key, limit in self._limits.items():
            values = [
                point["costs"][key]["value"] for point in self._final_points(pool) if key in point.get("costs", ())
            ]
            if values:
                costs[key] = Cost(limit=limit, value=fmean(values))
        return _with_excess(costs)

    def _final_points(self, pool: str) -> list[Point]:
        count = math.ceil(self._series[pool].count * _FINAL_SHARE)
        points: list[Point] = [point | {"learners": {}} for point in self._last[pool]]
        return points[-count:]

    def _add_training(self, now: Moment, result: Result) -> None:
        scores = _scores(result["env_runners"], list(result["learners"]))
        if result.get("self_play"):
            scores["elo"] = number(result["self_play"].get("elo"))
            scores["score"] = scores["elo"]
        if (loss := validation_loss(result)) is not None:
            scores["fit"] = number(-loss)
        self._add_point("training", now._asdict() | scores | {"learners": result["learners"]})
        for iteration, videos in videos_by_weights(result["env_runners"]["videos"]).items():
            self._add_videos("training", self._timeline.when(iteration)._asdict() | scores, videos)

    def _add_round(self, played: Round, trained: list[str]) -> None:
        point = played.moment._asdict()
        if played.scores:
            point |= _scores(played.scores["env_runners"], trained)
            point |= self._games(played.scores.get("opponents"))
        if played.scores and played.is_new:
            self._add_point("evaluation", point)
            self._add_metrics(played.moment, played.scores, trained)
        if played.videos:
            self._add_videos("evaluation", point, played.videos)

    def _add_metrics(self, moment: Moment, scores: Mapping[str, Any], trained: list[str]) -> None:
        """A baseline plays in the trained policies' places, so it is scored as they are."""
        self._metrics.add_round(moment, scores)
        for name, means in scores.get("baselines", {}).items():
            headline = _scores(means, trained) | self._games(means.get("opponents"))
            self._metrics.add_baseline(moment, name, means, headline)

    def _add_point(self, pool: str, point: Point) -> None:
        self._series[pool].add(point)
        self._last[pool].append(point)

    def _games(self, opponents: Mapping[str, Any] | None) -> Point:
        if not opponents:
            return {}
        records = _numbers(opponents)
        games = {"opponents": records}
        if self._self_play:
            points = [(each.get("win_rate") or 0) + (each.get("draw_rate") or 0) / 2 for each in records.values()]
            games["score"] = fmean(points)
        return games

    def _add_videos(self, pool: str, point: Point, videos: list[VideoResult]) -> None:
        """Weights that have videos but no score get their first video's return."""
        point = point | {"pool": pool, "clips": [_clip(video) for video in videos]}
        if point.get("score") is None:
            point["score"] = videos[0]["episode_return"]
        self._videos[pool].add(point)


def _clip(video: VideoResult) -> Point:
    clip = {key: value for key, value in video.items() if key in _CLIP_KEYS}
    return clip | {"score": video["episode_return"]}


def _scores(means: EnvRunnerResult, trained: list[str]) -> Point:
    by_policy = means["module_episode_returns_mean"]
    as_made = {name: math.nan if value is None else value for name, value in by_policy.items()}
    _, score = score_of(means | {"module_episode_returns_mean": as_made}, trained)
    point = {"score": number(score), "policies": _numbers(by_policy), "length": number(means.get("episode_len_mean"))}
    return point | _with_excess(costs_in(means))


def _with_excess(costs: Costs) -> Point:
    return {"costs": costs, "excess": excess(costs)} if costs else {}


def _numbers(nested: Tree) -> Tree:
    return tree.apply(number, nested)
