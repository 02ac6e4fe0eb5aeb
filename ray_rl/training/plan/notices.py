"""Warnings about a run that can start, but that may not do what its settings seem to say."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ray_rl.algorithms import find_algorithm
from ray_rl.config.settings import Settings
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.masks import MASK, has_mask
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.plan.policies import PolicyPlan, same_place

COUNTERS_GO_ON = (
    "Steps and iterations count from the start of the first run. For a fresh start from these weights, make a new run "
    "with checkpoint=PATH."
)
_DIM, _BRIGHT = 0.02, 20.0  # the largest value of a scaled image is expected between these
_FEW_LEVELS = 32


def notices(settings: Any, env: EnvInfo, policies: dict[str, PolicyPlan], start: Checkpoint | None) -> Iterator[str]:
    yield from env.doubts
    if settings.gym_env_vectorize_mode == "async":
        yield "gym_env_vectorize_mode is async, but a runner steps its envs itself. For more processes, add runners."
    if start and settings.checkpoint and not same_place(settings.checkpoint, start.settings.get("checkpoint")):
        yield "checkpoint has no effect on a run that is resumed or restored, which goes on from its own weights."
    if find_algorithm(settings.algorithm).distributed_replay and settings.num_env_runners < 2:
        yield from (f"{name} has no effect with one env runner." for name in settings.given("exploration_spread"))
    if find_algorithm(settings.algorithm).batch_kind == "offline":
        yield from _unused_offline(settings)
    for name, policy in policies.items():
        module_spec = policy.module_spec
        if not module_spec.action_mask and has_mask(module_spec.observation_space, in_info=env.masks_in_info):
            yield f"{env.source.name} gives an {MASK!r}, which is not applied to {module_spec.action_space}."
        if not policy.start and module_spec.scales_by_bounds:
            yield from _badly_scaled_images(module_spec, env)
        elif not policy.start:
            yield from _images_of_few_levels(module_spec)
        elif policy.trained:
            yield from _after_a_restore(policy.settings, name, start)


def _unused_offline(settings: Any) -> Iterator[str]:
    """These are not refused, because an RLlib config or a file that is shared with other algorithms may have them."""
    if not find_algorithm(settings.algorithm)(settings).learns_values:
        yield from (f"{name} has no effect: no reward is read." for name in settings.given("gamma", "clip_rewards"))
    if settings.env is None and "env" not in settings.evaluation_config:
        for name in settings.given("num_envs_per_env_runner", "evaluation_num_env_runners"):
            yield f"{name} has no effect without an env."
    if not settings.evaluation_interval:
        for name in settings.given("record_env", "render_env"):
            yield f"{name} shows nothing while the run trains, since only evaluation plays. Set evaluation_interval."


def _after_a_restore(settings: Settings, name: str, start: Checkpoint | None) -> Iterator[str]:
    algorithm, before, steps = find_algorithm(settings.algorithm), {}, 0
    if start and name in start.policies:
        own = (start.settings["multiagent"]["policies"] or {}).get(name, {})
        before, steps = start.settings | own, start.progress["env_steps"]
    initial = [key for key in settings.given(*algorithm.initial_settings) if getattr(settings, key) != before.get(key)]
    if settings.model.given("log_std_init") and settings.model.log_std_init != before.get("model", {}).get(
        "log_std_init"
    ):
        initial.append("model.log_std_init")
    yield from (
        f"{key} has no effect: training goes on from the value that the checkpoint has learned." for key in initial
    )
    rates = {"lr", *algorithm.learning_rates.values()}
    for key in sorted({*rates, *algorithm.scheduled}):
        schedule = getattr(settings, key)
        end, value = schedule[-1] if isinstance(schedule, list) else (0, schedule)
        if 0 < end <= steps and (schedule != before.get(key) or (key in rates and value == 0)):
            problem = f"The schedule of {key} ends at step {end:,} and the checkpoint is at {steps:,}"
            yield f"{problem}, so {key} stays at {value:g}. {COUNTERS_GO_ON}"


def _images_of_few_levels(module_spec: ModuleSpec) -> Iterator[str]:
    for leaf in module_spec.observations.leaves.values():
        if leaf.dtype is np.uint8 and leaf.space.high.max() < _FEW_LEVELS:
            yield (
                f"The {leaf.label} runs up to {leaf.space.high.max()}, but a tokenizer or module of your own gets a "
                "uint8 image divided by 255. If yours does not allow for that, make the image float32."
            )


def _badly_scaled_images(module_spec: ModuleSpec, env: EnvInfo) -> Iterator[str]:
    """Images are scaled by their bounds, which the first observations may show to be far from the truth."""
    observations = module_spec.observations
    firsts = [first.obs for agent, first in env.first.items() if env.spaces[agent][0] == module_spec.observation_space]
    if not (firsts and observations.has_images):
        return
    for name, column in observations.stack(firsts).items():
        if (leaf := observations.leaves.get(name)) and leaf.image:
            largest = np.abs((column - leaf.shift) * leaf.scale).max()
            if 0 < largest < _DIM or largest > _BRIGHT:
                yield (
                    f"The first {leaf.label} runs from {column.min():g} to {column.max():g}, but its space from "
                    f"{leaf.space.low.min():g} to {leaf.space.high.max():g}. Images are scaled by those bounds, "
                    "so if they are not the true ones, correct them."
                )
