"""Warnings about a run that can start, and whose settings all apply, but that may not learn as expected."""

from collections.abc import Iterator

import numpy as np

from ray_rl.algorithms import assemble
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.settings import Settings
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.goals import has_goals
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.plan.no_effect import COUNTERS_GO_ON, ended_schedules
from ray_rl.training.plan.policies import PolicyPlan

# The largest value of a scaled image is expected between these.
_DIM = 0.02
_BRIGHT = 20.0


def notices(
    settings: Settings, env: EnvInfo, policies: dict[str, PolicyPlan], start: Checkpoint | None
) -> Iterator[str]:
    if settings.evaluation_interval is None:
        for name in settings.given("baselines", "evaluation_scenarios"):
            yield (
                f"Without an evaluation_interval, {name} are played only by trainer.evaluate(). Set one to have them "
                "in every result, or 0 if you will call that yourself."
            )
    for policy in policies.values():
        if not policy.start:
            yield from _badly_scaled_images(policy.module_spec, env)
            yield from _unused_goals(policy, env)
        elif policy.trained and start:
            yield from _spent_learning_rates(policy, start.progress["env_steps"])


def _unused_goals(policy: PolicyPlan, env: EnvInfo) -> Iterator[str]:
    settings = policy.settings
    if env.multi_agent or getattr(settings, "input", None) or not has_goals(policy.module_spec.observation_space):
        return
    is_decided = "hindsight" in settings.model_fields_set
    if is_decided or assemble(settings, policy.module_spec.action_space).having("relabel"):
        return
    hint = f"{env.source.name} has goals. If they are seldom reached, it is learned far sooner with hindsight: true"
    if isinstance(settings, ReplaySettings):
        yield f"{hint}. To go without it, and without this warning, set hindsight: false."
    else:
        yield f"{hint}, which needs an algorithm with a replay, such as SAC or DQN."


def _spent_learning_rates(policy: PolicyPlan, env_steps: int) -> Iterator[str]:
    """A run may always be resumed, even one whose own schedule has brought a learning rate to 0."""
    rates = {"lr", *assemble(policy.settings, policy.module_spec.action_space).learning_rates.values()}
    for name, end, value in ended_schedules(policy, env_steps):
        if name in rates and value == 0:
            problem = f"The schedule of {name} ends at step {end:,} and the checkpoint is at {env_steps:,}"
            yield f"{problem}, so {name} stays at 0. {COUNTERS_GO_ON}"


def _badly_scaled_images(module_spec: ModuleSpec, env: EnvInfo) -> Iterator[str]:
    """Images are scaled by their bounds, which the first observations may show to be far from the truth."""
    observations = module_spec.observations
    firsts = [first.obs for agent, first in env.first.items() if env.spaces[agent][0] == module_spec.observation_space]
    if not (firsts and observations.has_images):
        return
    for name, column in observations.stack(firsts).items():
        leaf = observations.leaves.get(name)
        if not (leaf and leaf.image and module_spec.scales_by_bounds(leaf)):
            continue
        largest = np.abs((column - leaf.shift) * leaf.scale).max()
        if 0 < largest < _DIM or largest > _BRIGHT:
            yield (
                f"The first {leaf.label} runs from {column.min():g} to {column.max():g}, but its space from "
                f"{leaf.space.low.min():g} to {leaf.space.high.max():g}. Images are scaled by those bounds, "
                "so if they are not the true ones, correct them."
            )
