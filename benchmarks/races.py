"""Stable-Baselines3 and SBX on some of the learning tasks, with the settings that SB3's RL Zoo has for them."""

import time
from importlib import import_module
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from examples.memory_envs import cartpole_without_velocities

CONFIRMING_EPISODES = 100
EPISODES = 20
_PACKAGES = {"SB3": "stable_baselines3", "SBX": "sbx"}  # each is installed only where it is raced
_CARTPOLE = {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
}
_LSTM = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}


def _entrant(side: str, name: str, seed: int) -> tuple[Any, Any, int]:
    """The model, its env's maker, and the steps that its schedules are for. Threads are the faster choice for each."""
    torch.set_num_threads(2 if name == "sac" else 1)
    peer = import_module("sb3_contrib" if name == "lstm" else _PACKAGES[side])
    if name == "sac":
        model = peer.SAC("MlpPolicy", gym.make("Pendulum-v1"), learning_rate=1e-3, seed=seed)
        return model, "Pendulum-v1", 20_000
    if name == "cartpole":
        model = peer.PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, **_CARTPOLE)
        return model, "CartPole-v1", 100_000
    envs = VecNormalize(make_vec_env(cartpole_without_velocities, 8), gamma=_CARTPOLE["gamma"])
    model = peer.RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=_LSTM, seed=seed, **_CARTPOLE)
    return model, cartpole_without_velocities, 100_000


class _Judge(BaseCallback):
    """It evaluates every so many steps, and ends the run by the rule that ray_rl's are ended by."""

    def __init__(self, env: Any, seed: int, reach: float, every: int, launched: float) -> None:
        super().__init__()
        self._env = env
        self._seed = seed
        self._reach = reach
        self._every = every
        self._launched = launched
        self.curve: list[dict[str, float]] = []
        self._began = time.time()
        self._judging = 0.0
        self._confirming = 0.0

    def _on_step(self) -> bool:
        return not (self.curve and self.curve[-1]["score"] >= self._reach)

    def _on_rollout_start(self) -> None:
        """It has just learned from all the steps so far."""
        if not self.num_timesteps or self.num_timesteps % self._every:
            return
        began = time.time()
        score = self._score(EPISODES, self._seed)
        evaluated = time.time()
        point = {"training_s": began - self._began - self._judging}
        point["wall_s"] = evaluated - self._launched - self._confirming
        if score >= self._reach:
            score = self._score(CONFIRMING_EPISODES, 1_000_000 + self._seed)
        self.curve.append(point | {"steps": self.num_timesteps, "score": score})
        self._judging += time.time() - began
        self._confirming += time.time() - evaluated

    def _score(self, episodes: int, seed: int) -> float:
        return mean_return(self.model, self._env, episodes, seed + self.num_timesteps)


def mean_return(model: Any, env: Any, episodes: int, seed: int) -> float:
    """Of the model's likeliest actions, with the scaling of observations that it learned behind."""
    envs = make_vec_env(env, EPISODES, seed=seed)
    if trained := model.get_vec_normalize_env():
        envs = VecNormalize(envs, training=False, norm_reward=False)
        envs.obs_rms = trained.obs_rms
    return float(evaluate_policy(model, envs, episodes)[0])


def race(side: str, name: str, seed: int, reach: float, every: int, launched: float) -> dict[str, Any]:
    model, env, steps = _entrant(side, name, seed)
    judge = _Judge(env, seed, reach, every, launched)
    model.learn(steps, callback=judge)
    return {"side": side, "curve": judge.curve}
