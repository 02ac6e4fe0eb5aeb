from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune import register_env

from benchmarks.rows import Row
from benchmarks.sides import Iterate, Totals, count_torch_steps


@contextmanager
def start(row: Row, *, runners: int, threads: int) -> Iterator[Iterate]:
    torch.set_num_threads(threads)
    ray.init(include_dashboard=False, log_to_driver=False)
    register_env("row", lambda _: row.make_env())
    model = DefaultModelConfig(
        fcnet_hiddens=row.hiddens,
        vf_share_layers=row.lstm,
        use_lstm=row.lstm,
        lstm_cell_size=64,
        max_seq_len=row.sequence,
    )
    algorithm = (
        PPOConfig()
        .environment("row")
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=row.envs // max(runners, 1))
        .training(
            train_batch_size_per_learner=row.batch,
            minibatch_size=row.minibatch,
            num_epochs=row.epochs,
            lr=row.lr,
            lambda_=0.95,
            clip_param=0.2,
            use_kl_loss=False,
        )
        .rl_module(model_config=model)
        .debugging(seed=0)
        .build_algo()
    )
    steps = count_torch_steps()
    try:
        yield lambda: Totals(int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]), len(steps))
    finally:
        algorithm.stop()
