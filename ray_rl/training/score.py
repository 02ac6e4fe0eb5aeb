"""The score that ranks a run's checkpoints: of a whole result, and of one episode."""

import math
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ray_rl.core import Episode, tree
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.scores import score_of, validation_loss
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.env_runners.sampling.info_metrics import never_given
from ray_rl.rllib.synonyms import Synonyms
from ray_rl.training.plan import Plan
from ray_rl.training.results import evaluation_result

EVALUATION = "evaluation/"

_POINTS = {"win": 1.0, "draw": 0.5, "loss": 0.0, None: math.nan}
_SUCCESS_RATE = "env_runners/success_rate"
_MEAN_OF_EPISODES = re.compile(
    r"(env_runners/)?(episode_(return|reward|len)_mean|\w+_(returns?|reward)_mean/.+)|opponents/.+/(win|draw|loss)_rate"
)


def result_score(
    result: Any, key: str | None, trained: Sequence[str], prefix: str = "", *, self_play: bool = False
) -> tuple[str, float]:
    """The score's name and value. `key` is `checkpoint_score_attribute`, and a round's `prefix` is `EVALUATION`.

    Without a key, self-play is ranked by its games, offline training by its held-out loss, and others by return.
    """
    if key:
        value = tree.flatten(result).get(key.removeprefix(prefix))
        return key, float(value) if isinstance(value, int | float) else math.nan
    if (loss := validation_loss(result)) is not None:
        return "-validation_loss", -loss
    if not self_play:
        metric, value = score_of(result["env_runners"], trained)
        return f"{prefix}env_runners/{metric}", value
    if records := result.get("opponents"):
        points = fmean(each["win_rate"] + each["draw_rate"] / 2 for each in records.values())
        return f"{prefix}opponents/{'+'.join(records)}", points
    return "self_play/elo", result["self_play"]["elo"]


def is_mean_of_episodes(plan: Plan) -> bool:
    """Whether episodes that are played without the callbacks can give the run's score."""
    key = plan.settings.checkpoint_score_attribute
    if key is None:
        return True
    key = key.removeprefix(EVALUATION)
    of_info = [f"env_runners/{name}_mean" for name in plan.settings.measured]
    return key in (_SUCCESS_RATE, *of_info) or bool(_MEAN_OF_EPISODES.fullmatch(key))


class EpisodeScore:
    """What one episode of a pool adds to the mean that is the run's score. It is NaN if it adds nothing."""

    def __init__(self, plan: Plan, pool: EnvRunnerSpec) -> None:
        key = plan.settings.checkpoint_score_attribute
        self._key = key and key.removeprefix(EVALUATION)
        self._pool = pool
        self._trained = plan.training.trained
        self._self_play = bool(plan.settings.self_play)
        self._is_return = not key and len(self._trained) == len(pool.policies)
        self._synonyms = Synonyms({}, 0, 0.0, multi_agent=plan.multi_agent)
        self.sign = -1 if plan.settings.checkpoint_score_order == "min" else 1
        self.metric = ("" if pool.training else EVALUATION) + self._of_a_round([])[0]
        self.is_rate = self.metric.endswith("_rate")

    def __call__(self, episode: Episode) -> float:
        if self._is_return:
            return episode.total_return
        if self._self_play and not self._key:
            opponents = self._pool.opponents
            outcomes = [episode.outcome(name, opponents) for name in opponents]
            return _POINTS[next(filter(None, outcomes), None)]
        _, value = self._of_a_round([episode])
        if self._key == _SUCCESS_RATE and math.isnan(value):  # an env may give `is_success` only when it is true
            return 0.0
        return value

    def is_given_in(self, episodes: Sequence[Episode]) -> bool:
        """False if the score is from a key of the info that the env has not given, though it counts as 0."""
        if self._key == _SUCCESS_RATE:
            return any(SUCCESS in episode.info for episode in episodes)
        keys = [key for key in self._pool.info_metrics if self._key == f"env_runners/{key}_mean"]
        return not never_given(keys, episodes)

    def _of_a_round(self, episodes: list[Episode]) -> tuple[str, float]:
        pool = self._pool
        result = evaluation_result(episodes, pool.policies, 0, [], pool.opponents, pool.info_metrics)
        shown = self._synonyms.added_to_round(result)
        return result_score(shown, self._key, self._trained, self_play=self._self_play)
