"""d3rlpy's IQL on the same logs. It runs in `.venv-d3rlpy`, and takes only Box actions.

It gets the paper's settings for the nearest kind of task, with observations and actions scaled.
"""

import time
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import preprocessing
from d3rlpy.optimizers import AdamFactory, CosineAnnealingLRFactory

from benchmarks.shipping.logs import LOGS
from benchmarks.untuned.episodes import mean_return


def _settings(name: str) -> dict[str, Any]:
    if name == "Maze":  # AntMaze's
        return {"expectile": 0.9, "weight_temp": 10.0, "reward_scaler": preprocessing.ConstantShiftRewardScaler(-1)}
    return {
        "expectile": 0.7,
        "weight_temp": 3.0,
        "reward_scaler": preprocessing.ReturnBasedRewardScaler(multiplier=1000),
    }


def train(name: str, seed: int, updates: int) -> dict[str, float]:
    log = LOGS[name]
    episodes = []
    for each in log.record(seed):
        # It takes an observation for each action. A truncated episode's last step has no successor, and is not drawn.
        rewards = np.float32(each.rewards)[:, None]
        episodes.append(d3rlpy.dataset.Episode(each.observations[:-1], each.actions, rewards, each.terminations[-1]))
    dataset = d3rlpy.dataset.create_infinite_replay_buffer(episodes)

    d3rlpy.seed(seed)
    learner = d3rlpy.algos.IQLConfig(
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(T_max=updates)),
        **_settings(name),
    ).create()
    began = time.process_time()
    learner.fit(dataset, updates, updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    seconds = time.process_time() - began
    score = mean_return(log.make_env(), lambda observation: learner.predict(observation[None])[0])
    return {"score": score, "steps": updates, "seconds": seconds}
