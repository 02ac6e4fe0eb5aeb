from collections.abc import Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.rows import Row
from benchmarks.sides import Iterate, Totals, count_torch_steps


class FirstLayer(BaseFeaturesExtractor):
    """The 64 layer that the other sides have in front of the LSTM."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 64)
        self.linear = torch.nn.Linear(space.shape[0], 64)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.linear(obs).tanh()


@contextmanager
def start(row: Row, *, threads: int) -> Iterator[Iterate]:
    torch.set_num_threads(threads)
    settings = {
        "n_steps": row.batch // row.envs,
        "batch_size": row.minibatch,
        "n_epochs": row.epochs,
        "learning_rate": row.lr,
        "seed": 0,
        "device": "cpu",
    }
    with closing(DummyVecEnv([row.make_env] * row.envs)) as envs:
        if row.lstm:
            shared = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": []}
            policy = shared | {"features_extractor_class": FirstLayer}
            model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=policy, **settings)
        else:
            model = PPO("MlpPolicy", envs, policy_kwargs={"net_arch": row.hiddens}, **settings)
        steps = count_torch_steps()
        yield lambda: Totals(model.learn(row.batch, reset_num_timesteps=False).num_timesteps, len(steps))
