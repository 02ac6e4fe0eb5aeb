"""Keeping a round's episodes as a Minari dataset."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.config import secrets
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.factory import inspect_env
from ray_rl.envs.masks import mask_in
from ray_rl.modules.spaces.masks import Masks
from ray_rl.rllib.episodes import EpisodeHistory
from ray_rl.storage.datasets import DatasetWriter, RecordedEpisode


def keeping_episodes(spec: EnvRunnerSpec, folder: Path) -> EnvRunnerSpec:
    """The spec of a runner in this process that also writes each episode as it ends."""
    env = inspect_env(spec.env)
    if env.multi_agent:
        raise ConfigError(f"{spec.env.name} has several agents, but a Minari dataset has one.")
    if env.vector_size:
        raise ConfigError(f"{spec.env.name} is a vector env. To keep a dataset, give a single one as env.")
    if spec.record_env and spec.selection.ranks:
        raise ConfigError("record_select cannot be worst or best with a dataset, since those may be played twice.")
    observation_space, action_space = env.spaces[None]
    writer = DatasetWriter(folder, observation_space, action_space, _gymnasium_spec(spec))
    masks = replace(spec.module_specs[DEFAULT_POLICY].observations.masks, source="info")
    keeper = _Keeper(writer, masks if env.masks_in_info and masks.choices else None)
    hooks = ("on_episode_start", keeper.began), ("on_episode_step", keeper.stepped), ("on_episode_end", keeper.ended)
    return replace(spec, callbacks=CallbackSpec((), hooks))


def _gymnasium_spec(spec: EnvRunnerSpec) -> EnvSpec | None:
    """What Minari can make the env from, if it has an id and no wrappers."""
    creator = spec.env.creator
    if not (isinstance(creator, EnvSpec) and isinstance(creator.entry_point, str)) or spec.env.wrappers:
        return None
    kwargs = creator.kwargs | spec.env.config
    of_make = {key: kwargs.pop(key) for key in ("max_episode_steps", "disable_env_checker") if key in kwargs}
    if secrets.values_in(kwargs):  # a dataset is shared, and can do without its env
        return None
    return replace(creator, kwargs=kwargs, **of_make)


class _Keeper:
    """It has its own copy of each episode, because the one that hooks are given forgets the start of a long one."""

    def __init__(self, writer: DatasetWriter, masks: Masks | None) -> None:
        self._writer = writer
        self._masks = masks
        self._episodes: dict[int, dict[str, list[Any]]] = {}  # by env

    def began(self, *, episode: EpisodeHistory, env_index: int, **_: Any) -> None:
        self._episodes[env_index] = defaultdict(list)
        self._add(env_index, obs=episode.get_observations(-1), mask=mask_in(episode.get_infos(-1)))

    def stepped(self, *, episode: EpisodeHistory, env_index: int, **_: Any) -> None:
        self._add(env_index, obs=episode.get_observations(-1), mask=mask_in(episode.get_infos(-1)))
        self._add(env_index, action=episode.get_actions(-1), reward=episode.get_rewards(-1))

    def ended(self, *, episode: EpisodeHistory, env_index: int, **_: Any) -> None:
        steps = self._episodes.pop(env_index)
        last = np.arange(len(episode)) == len(episode) - 1
        masks = None if self._masks is None else list(self._masks.stack(steps["obs"], steps["mask"]))
        recorded = RecordedEpisode(
            observations=steps["obs"],
            actions=steps["action"],
            rewards=np.array(steps["reward"]),
            terminated=last & episode.is_terminated,
            truncated=last & episode.is_truncated,
            masks=masks,
        )
        self._writer.add(recorded)

    def _add(self, env_index: int, **values: Any) -> None:
        for name, value in values.items():
            self._episodes[env_index][name].append(deepcopy(value))
