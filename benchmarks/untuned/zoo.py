"""Stable-Baselines3's PPO, with the settings that its RL Zoo tuned for each env, read from the installed package."""

import ast
import time
from importlib.metadata import distribution
from statistics import fmean
from typing import Any

import torch
import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.races import mean_return
from benchmarks.untuned.episodes import EPISODES, FRESH, WINDOW

_CURVE_INTERVAL_S = 0.5


def tuned_settings(env_id: str) -> dict[str, Any]:
    """The Zoo has MuJoCo's envs at version 4."""
    file = distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams/ppo.yml")
    settings = yaml.safe_load(file.read_text("utf-8"))[env_id.replace("-v5", "-v4")]
    if "policy_kwargs" in settings:
        settings["policy_kwargs"] = _value(ast.parse(settings["policy_kwargs"], mode="eval").body)
    return settings


def _value(node: ast.expr) -> Any:
    """`policy_kwargs` is Python text. Only literals, `dict(...)` and torch's layers are read, and nothing is run."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            return {keyword.arg: _value(keyword.value) for keyword in node.keywords}
        case ast.Attribute(value=ast.Name(id="nn")):
            return getattr(torch.nn, node.attr)
    return ast.literal_eval(node)


class _Clock(BaseCallback):
    """It records the training returns, and ends the run at the first env step past `limit_s` CPU seconds."""

    def __init__(self, limit_s: float) -> None:
        super().__init__()
        self._limit_s = limit_s
        self._began = time.process_time()
        self._next_point_s = 0.0
        self.curve: list[dict[str, float]] = []

    def cost(self) -> dict[str, float]:
        return {"steps": self.num_timesteps, "seconds": time.process_time() - self._began}

    def _on_step(self) -> bool:
        cost = self.cost()
        episodes = self.model.ep_info_buffer
        if cost["seconds"] >= self._next_point_s and len(episodes) == WINDOW:
            self.curve.append(cost | {"return": fmean(episode["r"] for episode in episodes)})
            self._next_point_s = cost["seconds"] + _CURVE_INTERVAL_S
        return cost["seconds"] < self._limit_s


def train(env_id: str, seed: int, seconds: float) -> dict[str, Any]:
    """For so many CPU seconds, or for the Zoo's own number of steps if that ends sooner."""
    settings = tuned_settings(env_id)
    steps = int(settings.pop("n_timesteps"))
    envs = make_vec_env(env_id, settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
    model = PPO(env=envs, seed=seed, device="cpu", stats_window_size=WINDOW, **settings)
    clock = _Clock(seconds)
    model.learn(steps, callback=clock)
    cost = clock.cost()
    return {"score": mean_return(model, env_id, EPISODES, FRESH)} | cost | {"curve": clock.curve}
