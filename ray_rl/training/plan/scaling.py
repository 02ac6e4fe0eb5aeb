"""How a policy's observations and rewards are scaled, where the settings leave that open.

By default only what ray_rl's own code reads is scaled, since a user's code may rely on the env's units. A stored policy
goes on in the units that it has learned in.
"""

from dataclasses import replace
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.algorithms.extensions import extensions_of
from ray_rl.config.algorithm import ReplaySettings, RewardSettings
from ray_rl.config.needs import no_effect
from ray_rl.config.settings import Settings
from ray_rl.core.errors import ConfigError
from ray_rl.learners.rewards import RewardScaling
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.python_state import is_ours
from ray_rl.storage.checkpoint import PolicyState

_GIVEN_SCALED_REWARDS = ("columns", "prepare", "loss", "actor_loss")


def with_default_filter(module_spec: ModuleSpec, start: PolicyState | None, settings: Settings) -> ModuleSpec:
    """The spec with a filter in place of `auto`."""
    if start:
        return replace(module_spec, observation_filter=start.module_spec["observation_filter"])
    robust = replace(module_spec, observation_filter="RobustFilter")
    is_read_by_user = (
        module_spec.rl_module is not None
        or module_spec.model.tokenizer is not None
        or _has_users_code(settings, ("annotate", *_GIVEN_SCALED_REWARDS))
    )
    if is_read_by_user or not filtered_columns(robust):
        return replace(module_spec, observation_filter="NoFilter")
    return robust


def with_default_reward_scaling(settings: Any, start: PolicyState | None) -> Any:
    """The settings with `normalize_rewards` and `center_rewards` decided, so that the algorithm can read them too."""
    if not isinstance(settings, RewardSettings):
        return settings
    names = settings.in_reward_units
    normalised = (
        names is not None and not settings.given(*names) and not _has_users_code(settings, _GIVEN_SCALED_REWARDS)
    )
    centred = normalised or bool(settings.given("normalize_rewards"))
    if start and start.learner["optimizer_steps"] and not start.learner["value_untrained"]:
        stored = start.learner["reward_scale"]
        normalised = stored["count"] > 0
        if normalised:
            centred = stored["centred"]
        if isinstance(settings, ReplaySettings):
            _require_the_same_units(
                settings, {"normalize_rewards": normalised, "center_rewards": normalised and centred}
            )

    if settings.normalize_rewards is not None:
        normalised = settings.normalize_rewards
    elif settings.center_rewards and not normalised:
        raise no_effect("center_rewards", "these rewards are scaled only with normalize_rewards: true")
    if settings.center_rewards is not None:
        centred = settings.center_rewards
    decided = {"normalize_rewards": normalised, "center_rewards": normalised and centred}
    return settings.model_copy(update=decided)


def _require_the_same_units(settings: Any, trained_with: dict[str, bool]) -> None:
    """The policy acts by its Q-values, and would be lost while they were learned again in other units."""
    for name, before in trained_with.items():
        given = getattr(settings, name)
        if given not in (None, before):
            problem = f"{name} is {given}, but the checkpoint's Q-values were learned with {before}"
            raise ConfigError(f"{problem}. Change it only in a new run.", name)


def reward_scaling(settings: Settings) -> RewardScaling | None:
    """None if rewards are learned from as they are. A user's offline algorithm may have `normalize_rewards` alone."""
    if not getattr(settings, "normalize_rewards", False):
        return None
    if not isinstance(settings, RewardSettings):
        return RewardScaling()
    return RewardScaling(bool(settings.center_rewards), settings.clip_reward_outliers)


def _has_users_code(settings: Any, methods: tuple[str, ...]) -> bool:
    """Whether any of these methods, of the algorithm or of an extension, is the user's."""
    algorithm = find_algorithm(settings.algorithm)(settings)
    for member in [algorithm, *extensions_of(algorithm)]:
        owners = [cls for cls in type(member).__mro__ if not vars(cls).keys().isdisjoint(methods)]
        if not all(map(is_ours, owners)):
            return True
    return False
