"""What a search scores its runs by: the metric that chooses a run's best checkpoint."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from ray_rl.config import code
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.core import Result
from ray_rl.core.costs import Cost, costs_in
from ray_rl.core.errors import ConfigError
from ray_rl.training.plan import Plan
from ray_rl.training.score import EVALUATION, is_mean_of_episodes, result_score
from ray_rl.training.trainer import Trainer

_SUCCESS_RATE = f"{EVALUATION}env_runners/success_rate"


class Scored(NamedTuple):
    metric: str
    value: float  # NaN if there is nothing to measure
    costs: dict[str, Cost]


@dataclass(frozen=True)
class Scorer:
    key: str | None  # the user's `checkpoint_score_attribute`
    trained: tuple[str, ...]
    self_play: bool
    plays: bool  # whether the score is that of a round of evaluation, and not of the latest result

    @classmethod
    def of(cls, plan: Plan) -> Self:
        key = plan.settings.checkpoint_score_attribute
        # Training's own mean of episodes lags behind the weights, and is measured while exploring.
        plays = (key or "").startswith(EVALUATION) or (plan.settings.has_env and is_mean_of_episodes(plan))
        if not (key or plays):
            _require_a_held_out_loss(plan)
        return cls(key, tuple(plan.training.trained), bool(plan.settings.self_play), plays)

    @property
    def by_held_out_loss(self) -> bool:
        return self.key.endswith("validation_loss") if self.key else not self.plays

    def score(self, trainer: Trainer, latest: Result, episodes: int | None) -> Scored:
        """That of the current weights."""
        if not self.plays:
            return Scored(*result_score(latest, self.key, self.trained), costs_in(latest["env_runners"]))
        evaluation = trainer.evaluate(episodes=episodes)
        key = self.key and EVALUATION + self.key.removeprefix(EVALUATION)
        metric, value = result_score(evaluation, key, self.trained, EVALUATION, self_play=self.self_play)
        if metric == _SUCCESS_RATE and math.isnan(value):  # an env may give `is_success` only when it is true
            value = 0.0
        return Scored(metric, value, costs_in(evaluation["env_runners"]))


def _require_a_held_out_loss(plan: Plan) -> None:
    problem = "trials would have no score, since there is no env to play"
    if isinstance(plan.settings, ReplaySettings):
        algorithm = code.label(plan.settings.algorithm)
        raise ConfigError(f"{problem} and {algorithm} has no held-out loss. Give an env.", "env")
    if not (plan.dataset and len(plan.dataset.split.held_out)):
        raise ConfigError(
            f"{problem} and no episode is held out. Give an env, or raise validation_fraction.", "validation_fraction"
        )
