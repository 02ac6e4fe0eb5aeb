"""Checking a dataset against a run's env and settings, and what going on from a cloned policy needs."""

import math
from dataclasses import replace
from typing import Any

from ray_rl.algorithms.base import Algorithm
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import available_bytes, in_words
from ray_rl.env_runners.episode_stream import DatasetSpec
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.providers import with_minigrid_codes
from ray_rl.envs.source import EnvSource
from ray_rl.learners.state import OFFLINE, WARMUP_LEFT
from ray_rl.modules.module_spec import space_mismatch
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.datasets import Dataset
from ray_rl.training.plan.policies import PolicyPlan

_BUFFER_STEPS, _BUFFER_BYTES = 16_384, 128e6
_BUFFER_COPIES = 5  # kept, read, in lanes with their padding, and as sequences
_WARMUP_BATCHES, _WARMUP_STEPS = 10, 20_000


def with_dataset(env: EnvInfo | None, dataset: Dataset) -> EnvInfo:
    """The env's info if it fits the dataset. Without an env, the dataset's spaces take its place."""
    first, name = dataset.episode(0), f"the dataset {dataset.name}"
    spaces = with_minigrid_codes(dataset.spaces[0], first.observations[0]), dataset.spaces[1]
    if env is None:
        return EnvInfo(EnvSource(name, None, {}), {None: spaces}, {}, first.masks is not None)
    if env.multi_agent:
        raise ConfigError(f"{env.source.name} has several agents, but a Minari dataset has one.", "env")
    if problem := space_mismatch(spaces, env.spaces[None], name, env.source.name):
        raise ConfigError(f"{problem}.", "input")
    return replace(env, masks_in_info=env.masks_in_info or first.masks is not None)


def dataset_spec(dataset: Dataset, policy: PolicyPlan, algorithm: type[Algorithm]) -> DatasetSpec:
    settings, module_spec = policy.settings, policy.module_spec
    batch, given = settings.train_batch_size, settings.shuffle_buffer_size
    if module_spec.model.recurrent and batch < (length := module_spec.sequence_length):
        raise ConfigError(f"train_batch_size ({batch}) is less than model.max_seq_len ({length}).", "train_batch_size")
    if given and given < batch:
        raise ConfigError(
            f"shuffle_buffer_size ({given}) is less than train_batch_size ({batch}).", "shuffle_buffer_size"
        )
    step_bytes = sum(array.nbytes for array in tree.leaves(module_spec.zero_inputs()))
    steps = given or max(min(_BUFFER_STEPS, int(_BUFFER_BYTES / step_bytes)), batch)
    if (needed := _BUFFER_COPIES * steps * step_bytes) > (free := available_bytes()):
        problem = (
            f"shuffle_buffer_size is {steps:,}, which needs {in_words(needed)}, but the driver has {in_words(free)}"
        )
        raise ConfigError(f"{problem} free.", "shuffle_buffer_size")
    held_out = min(math.ceil(settings.validation_fraction * dataset.episodes - 1e-9), dataset.episodes - 1)
    return DatasetSpec(dataset.location, dataset.fingerprint(), held_out, steps, algorithm(settings).learns_values)


def value_warmup(settings: Any, policies: dict[str, PolicyPlan], start: Checkpoint | None) -> int | None:
    """`value_warmup_timesteps`. A clone's advantages are noise until its value function has caught up with it."""
    if settings.value_warmup_timesteps is not None:
        return settings.value_warmup_timesteps
    whole = max(_WARMUP_BATCHES * settings.train_batch_size, _WARMUP_STEPS)
    learners = [policy.start.learner for policy in policies.values() if policy.trained and policy.start]
    left = max((whole if each.get(OFFLINE) else each.get(WARMUP_LEFT, 0) for each in learners), default=0)
    return left + (start.progress["env_steps"] if start else 0) if left else None
