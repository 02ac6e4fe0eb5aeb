"""Whether the env gives each cost, whether a limit holds the return down, and whether one is out of reach."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ray_rl.config.constraints import multiplier_key
from ray_rl.core import Episode, Result
from ray_rl.core.costs import allowed, costs_in, excess
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.sampling.info_metrics import never_given
from ray_rl.pipeline.iteration import Progress
from ray_rl.training.diagnosis.scales import number

# An env may give a cost only when it happens, so a key is missing only after so many episodes, or steps in them.
_EPISODES_WITHOUT = 10
_STEPS_WITHOUT = 1000
_STEPS_OVER = 50_000  # and as many episodes as the next line says, before a limit seems out of reach
_EPISODES_OVER = 200
_CLOSING = 0.1  # the share of the gap that a cost must close while the steps double, to count as falling


class CostKeys:
    """Refuses a cost that the run's first episodes never had, since a mistyped key would keep any limit."""

    def __init__(self, limits: Mapping[str, float], start: Progress) -> None:
        self._unseen = [] if _are_enough(len(start.recent), _steps(start.recent)) else list(limits)
        self._episodes = 0
        self._steps = 0

    def check(self, episodes: Sequence[Episode]) -> None:
        if not (self._unseen and episodes):
            return
        missing = never_given(self._unseen, episodes)
        for key in missing:
            _refuse_a_section_as_limit(key, episodes)
        self._unseen = list(missing)
        self._episodes += len(episodes)
        self._steps += _steps(episodes)
        if missing and _are_enough(self._episodes, self._steps):
            key, found = next(iter(missing.items()))
            raise ConfigError(
                f"constraints has {key!r}, but no info has had that key in {self._steps:,} steps. {found} If the cost "
                "is rare, have the env give 0 in the other steps.",
                f"constraints.{key}",
            )


def _refuse_a_section_as_limit(key: str, episodes: Sequence[Episode]) -> None:
    """`{fuel: {max: 5}}` reads as a limit on `fuel/max`, which an info cannot have if its `fuel` is a number."""
    outer, _, inner = key.rpartition("/")
    if outer and not never_given([outer], episodes):
        raise ConfigError(
            f"constraints has {inner!r} under {outer!r}, but the info's {outer!r} has no keys of its own. Give the "
            f"highest mean that is allowed by itself, as in {{{outer}: 5}}.",
            f"constraints.{key}",
        )


def _steps(episodes: Sequence[Episode]) -> int:
    return sum(episode.length for episode in episodes)


def _are_enough(episodes: int, steps: int) -> bool:
    return episodes >= _EPISODES_WITHOUT or steps >= _STEPS_WITHOUT


def is_bound(result: Result, policy: str) -> bool:
    """Whether the policy is giving up return for a limit, or has yet to."""
    costs = costs_in(result["env_runners"])
    multipliers = [result["learners"][policy].get(multiplier_key(key), 0.0) for key in costs]
    return bool(excess(costs)) or any(multiplier > 0 for multiplier in multipliers)


class Reach:
    """Follows a cost until its limit has once been kept, in spans that each double the steps so far."""

    def __init__(self, key: str, start: Progress) -> None:
        self._key = key
        self._since = start
        self._was_kept = False
        self._span: list[float] = []
        self._span_ends = _STEPS_OVER // 4
        self._earlier_mean: float | None = None  # of the span before

    def add(self, result: Result, progress: Progress) -> str | None:
        cost = costs_in(result["env_runners"]).get(self._key)
        if cost is None:
            return None
        self._was_kept = self._was_kept or cost["value"] <= allowed(cost["limit"])
        if self._was_kept:
            return None
        self._span.append(cost["value"])
        steps = progress.env_steps - self._since.env_steps
        if steps < self._span_ends:
            return None

        before = self._earlier_mean
        now = fmean(self._span)
        self._earlier_mean = now
        self._span = []
        self._span_ends *= 2
        if before is None or steps < _STEPS_OVER or progress.episodes - self._since.episodes < _EPISODES_OVER:
            return None
        if before - now > _CLOSING * (before - cost["limit"]):
            return None
        return (
            f"The limit of {cost['limit']:g} on {self._key} seems out of reach: its mean has been over that for "
            f"{steps:,} env steps, and has stopped falling at about {number(now)}. The policy is giving up return to "
            "lower it. Check that some policy can keep the limit, which is on an episode's sum, or raise it."
        )
