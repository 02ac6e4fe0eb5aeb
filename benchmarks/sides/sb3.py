from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import supersuit
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from benchmarks.rows import LR, LSTM_SIZE, SAC_FRAGMENT, SAC_WAIT, Row
from benchmarks.sides import Iterate, Totals, Work


class FirstLayer(BaseFeaturesExtractor):
    """The 64 layer that the other sides have in front of the LSTM."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 64)
        self.linear = torch.nn.Linear(space.shape[0], 64)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.linear(obs).tanh()


def _envs(row: Row, processes: int) -> Any:
    if row.name == "multi":  # SB3 sees each agent as an env
        agents = supersuit.pettingzoo_env_to_vec_env_v1(row.make_env())
        return supersuit.concat_vec_envs_v1(agents, row.envs, num_cpus=processes, base_class="stable_baselines3")
    makers = [row.make_env] * row.envs
    return SubprocVecEnv(makers) if processes else DummyVecEnv(makers)


def _model(row: Row, envs: Any) -> Any:
    common = {"batch_size": row.minibatch, "learning_rate": LR, "device": "cpu"}
    layers = {"net_arch": list(row.hiddens)}
    if row.name == "sac":
        rounds = {"train_freq": SAC_FRAGMENT, "gradient_steps": SAC_FRAGMENT, "learning_starts": SAC_WAIT}
        return SAC("MlpPolicy", envs, policy_kwargs=layers, **rounds, **common)
    common |= {"n_steps": row.batch // row.envs, "n_epochs": row.epochs}
    if row.name == "lstm":
        shared = {"lstm_hidden_size": LSTM_SIZE, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": []}
        policy = shared | {"features_extractor_class": FirstLayer}
        return RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=policy, **common)
    if row.name == "pixels":
        return PPO("CnnPolicy", envs, **common)
    return PPO("MlpPolicy", envs, policy_kwargs=layers, **common)


@contextmanager
def start(row: Row, *, threads: int, processes: int = 0) -> Iterator[Iterate]:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    with closing(_envs(row, processes)) as envs:
        model = _model(row, envs)
        work = Work()
        agents = envs.num_envs // row.envs
        work.watch_torch_optimizers()
        work.watch(
            model.replay_buffer if row.name == "sac" else model.rollout_buffer,
            "_get_samples",
            lambda samples, *_, **__: samples.mask.sum() if row.name == "lstm" else len(samples.actions),
        )

        def iterate() -> Totals:
            model.learn(row.batch * agents, reset_num_timesteps=False)
            return work.totals(model.num_timesteps / agents)

        yield iterate
