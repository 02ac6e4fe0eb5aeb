"""Datasets for tests, all written by Minari itself."""

import os
import warnings
from copy import deepcopy
from itertools import count
from pathlib import Path
from unittest import mock

import minari
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer


def stacked(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def played(env, controller, seed):
    (observation, info), steps = env.reset(seed=seed), []
    observations, infos = [deepcopy(observation)], [info]
    while not (steps and any(steps[-1][2:])):
        action = controller(observation) if controller else env.action_space.sample()
        observation, *outcome, info = env.step(action)
        observations, infos, steps = (
            [*observations, deepcopy(observation)],
            [*infos, info],
            [*steps, (action, *outcome)],
        )
    actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
    return EpisodeBuffer(
        observations=stacked(env.observation_space, observations),
        actions=stacked(env.action_space, actions),
        rewards=rewards,
        terminations=terminations,
        truncations=truncations,
        infos={key: np.array([each[key] for each in infos]) for key in info} or None,
    )


def recorded(env, controller=None, episodes=12, **options):
    """The folder of a new dataset. Without a controller, the actions are random."""
    root = Path("minari").resolve()
    name = next(f"recorded-v{number}" for number in count() if not (root / f"recorded-v{number}").exists())
    env.action_space.seed(0)
    buffers = [played(env, controller, seed) for seed in range(episodes)]
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(root)), warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(name, buffers, **spaces, **options)
    return str(root / name)
