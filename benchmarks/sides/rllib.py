from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

from benchmarks.rows import LR, LSTM_SIZE, NATURE_CNN, SAC_FRAGMENT, SAC_WAIT, SEQUENCE, Row
from benchmarks.sides import Iterate, Work


def _env(row: Row) -> Any:
    env = row.make_env()
    if row.name == "pixels":  # RLlib's CNN takes no uint8, so its own Atari wrappers scale images like this
        scaled = gym.spaces.Box(0, 1, env.observation_space.shape)
        return gym.wrappers.TransformObservation(env, lambda image: image / np.float32(255), scaled)
    return ParallelPettingZooEnv(env) if row.name == "multi" else env


def _ppo(row: Row) -> PPOConfig:
    model = DefaultModelConfig(
        fcnet_hiddens=list(row.hiddens),
        vf_share_layers=row.shared,
        use_lstm=row.name == "lstm",
        lstm_cell_size=LSTM_SIZE,
        max_seq_len=SEQUENCE,
    )
    if row.name == "pixels":  # a last kernel as large as its input is the dense layer that both heads share
        model.conv_filters = [[*layer, "valid"] for layer in (*NATURE_CNN, (row.hiddens[0], 7, 1))]
    config = PPOConfig().rl_module(model_config=model)
    if row.name == "multi":
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    return config.training(
        train_batch_size_per_learner=row.batch,
        minibatch_size=row.minibatch,
        num_epochs=row.epochs,
        lr=LR,
        lambda_=0.95,
        clip_param=0.2,
        use_kl_loss=False,
    )


def _sac(row: Row) -> SACConfig:
    model = DefaultModelConfig(fcnet_hiddens=list(row.hiddens), fcnet_activation="relu", head_fcnet_hiddens=[])
    return (
        SACConfig()
        .rl_module(model_config=model)
        .env_runners(rollout_fragment_length=SAC_FRAGMENT)
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=row.batch // 8)
        .training(
            train_batch_size_per_learner=row.minibatch,
            training_intensity=row.minibatch,
            num_steps_sampled_before_learning_starts=SAC_WAIT,
        )
    )


def _samples(_: Any, __: Any, *, fwd_out: Any, batch: dict[str, Any]) -> int:
    return sum(each["loss_mask"].sum() if "loss_mask" in each else len(each["rewards"]) for each in batch.values())


@contextmanager
def start(row: Row, *, runners: int, threads: int) -> Iterator[Iterate]:
    torch.set_num_threads(threads)
    ray.init(include_dashboard=False, log_to_driver=False)
    register_env("row", lambda _: _env(row))
    work = Work()
    work.watch_torch_optimizers()
    work.watch(Learner, "compute_losses", _samples)
    config = _sac(row) if row.name == "sac" else _ppo(row)
    algorithm = (
        config.environment("row")
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=row.envs // max(runners, 1))
        .debugging(seed=0)
        .build_algo()
    )
    try:
        yield lambda: work.totals(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
    finally:
        algorithm.stop()
