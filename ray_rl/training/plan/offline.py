"""Checking a dataset against a run's env and settings."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ray_rl.algorithms import find_algorithm
from ray_rl.config import run_defaults
from ray_rl.config.offline import OfflineSettings
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.providers import with_minigrid_codes
from ray_rl.envs.source import EnvSource
from ray_rl.modules.module_spec import conversions_of, space_mismatch
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import read_chosen
from ray_rl.storage.datasets import Dataset, open_dataset
from ray_rl.storage.datasets.split import split_episodes
from ray_rl.training.plan.memory import Need, bytes_of, footprint, require_memory
from ray_rl.training.plan.policies import PolicyPlan

_BUFFER_COPIES = 5  # kept, read, in lanes with their padding, and as sequences
_KEPT_BYTES = 64_000_000
_EPISODE_BYTES = 1000  # of Python's objects
_MOST_SHUFFLED = 10**8  # episodes, in all the trials of how large a dataset was: a few seconds


def open_input(settings: Any, env: EnvInfo | None, start: Checkpoint | None) -> Dataset:
    """A table is read into the spaces that are given, or else the env's, or else those of the policy that goes on."""
    if env and env.multi_agent:
        raise ConfigError(f"{env.source.name} has several agents, but a dataset has one.", "env")
    given = settings.observation_space, settings.action_space
    known = env.spaces[None] if env else _stored_spaces(settings, start)
    observations, actions = (other if own is None else own for own, other in zip(given, known, strict=True))
    clones = isinstance(settings, OfflineSettings) and not find_algorithm(settings.algorithm)(settings).learns_values
    dataset = open_dataset(settings.input, settings.input_columns, (observations, actions), needs_outcomes=not clones)
    if not env and (problem := space_mismatch(dataset.spaces, given, f"the dataset {dataset.name}", "the config")):
        raise ConfigError(f"{problem}.", "input")
    return dataset


def _stored_spaces(settings: Any, start: Checkpoint | None) -> tuple[Any, Any]:
    if start is None and settings.checkpoint:
        start, _ = read_chosen(settings.checkpoint, None)
    if start is None or DEFAULT_POLICY not in start.policies:
        return None, None
    stored = conversions_of(start.policies[DEFAULT_POLICY].module_spec)
    return stored["observation_space"], stored["action_space"]


def with_dataset(env: EnvInfo | None, dataset: Dataset) -> EnvInfo:
    """The env's info if it fits the dataset. Without an env, the dataset's spaces take its place."""
    first = dataset.episode(0)
    name = f"the dataset {dataset.name}"
    spaces = with_minigrid_codes(dataset.spaces[0], first.observations[0]), dataset.spaces[1]
    if env is None:
        return EnvInfo(EnvSource(name, None, {}), {None: spaces}, {}, first.masks is not None)
    if problem := space_mismatch(spaces, env.spaces[None], name, env.source.name):
        raise ConfigError(f"{problem}.", "input")
    return replace(env, masks_in_info=env.masks_in_info or first.masks is not None)


def with_split(settings: Any, dataset: Dataset, start: Checkpoint | None) -> Any:
    """The settings with a number for `validation_shuffled`. They may hold out nothing that `start` has learned from."""
    if "validation_fraction" not in settings.names():
        return settings
    before = start.settings if start and "validation_fraction" in start.settings else None
    shuffled = getattr(settings, "validation_shuffled", 0)
    if before and before["input"] == settings.input:
        if settings.validation_fraction > before["validation_fraction"]:
            _refuse_new_split("validation_fraction", before)
        if before.get("validation_shuffled", 0) not in (shuffled, "auto"):
            _refuse_new_split("validation_shuffled", before)
    if shuffled != "auto":
        return settings
    episodes = _episodes_at_first(dataset, start) if start and before else dataset.episodes
    return settings.model_copy(update={"validation_shuffled": episodes})


def _refuse_new_split(name: str, before: dict[str, Any]) -> NoReturn:
    raise ConfigError(
        f"the run has learned with {name} {before[name]}, and this change would hold out episodes that it has learned "
        "from. Leave it as it was, or start a new run.",
        name,
    )


def _episodes_at_first(dataset: Dataset, start: Checkpoint) -> int:
    """The most episodes with which the run would have read exactly the steps that it did. Failing that, all."""
    lengths = dataset.lengths()
    for episodes in range(dataset.episodes, 0, -1)[: _MOST_SHUFFLED // dataset.episodes]:
        split = split_episodes(episodes, start.settings["validation_fraction"], shuffled=episodes)
        passes, rest = divmod(start.progress["episodes"], len(split.learned))
        last_pass = split.order(start.settings["seed"], passes)[:rest]
        if passes * np.sum(lengths[split.learned]) + np.sum(lengths[last_pass]) == start.progress["env_steps"]:
            return episodes
    return dataset.episodes


def dataset_spec(dataset: Dataset, policy: PolicyPlan) -> DatasetSpec:
    """Settings that have no `shuffle_buffer_size` or `validation_fraction` read at the default pace, and read all."""
    settings = policy.settings
    module_spec = policy.module_spec
    batch = settings.train_batch_size
    given = getattr(settings, "shuffle_buffer_size", None)
    length = module_spec.sequence_length
    if module_spec.model.recurrent and batch < length:
        raise ConfigError(f"train_batch_size ({batch}) is less than model.max_seq_len ({length}).", "train_batch_size")
    if given and given < batch:
        raise ConfigError(
            f"shuffle_buffer_size ({given}) is less than train_batch_size ({batch}).", "shuffle_buffer_size"
        )
    step_bytes = bytes_of(module_spec.zero_inputs())
    sequence = min(length, dataset.steps / dataset.episodes)
    step_bytes += int(footprint(module_spec).state / sequence)
    steps = given or run_defaults.shuffle_buffer_size(step_bytes, batch)
    cause = f"shuffle_buffer_size is {steps:,}"
    require_memory([Need(_BUFFER_COPIES * steps * step_bytes, cause, "shuffle_buffer_size")])
    held_out = getattr(settings, "validation_fraction", 0.0)
    return DatasetSpec(
        source=dataset,
        fingerprint=dataset.fingerprint(),
        steps=dataset.steps,
        split=dataset.split(held_out, getattr(settings, "validation_shuffled", 0)),
        buffer_steps=steps,
        kept_steps=_kept_steps(dataset, step_bytes) or steps,
        needs_values=find_algorithm(settings.algorithm)(settings).learns_values,
    )


def _kept_steps(dataset: Dataset, step_bytes: int) -> int:
    """All of a small dataset. Keeping a part of a large one would save little."""
    size = dataset.steps * step_bytes + dataset.episodes * _EPISODE_BYTES
    return dataset.steps if size <= _KEPT_BYTES else 0
