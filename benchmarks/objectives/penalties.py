"""What a user does without `constraints`: take a fixed multiple of the cost off the reward."""

from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

import ray_rl
from benchmarks.untuned.episodes import EPISODES, FRESH
from benchmarks.untuned.training import timed_run
from ray_rl.policy import Policy


class Penalised(gym.Wrapper):
    """`name` is a Gymnasium id or "module:Class"."""

    def __init__(self, name: str, key: str, penalty: float) -> None:
        super().__init__(resolve_name(name)() if ":" in name else gym.make(name))
        self._key = key
        self._penalty = penalty

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - self._penalty * info[self._key], terminated, truncated, info


def return_and_cost(policy: Policy, env: str, key: str, episodes: int) -> dict[str, float]:
    """The means over fresh episodes, which are the same for every policy."""
    settings = {"env": env, "env_config": {}, "info_metrics": {key: "sum"}, "seed": FRESH, "local_mode": True}
    played = ray_rl.compare({"policy": policy}, episodes=episodes, **settings).episodes
    return {"score": float(played["return"].mean()), "cost": float(played[key].mean())}


def train(config: dict[str, Any], steps: int, key: str, penalty: float, episodes: int = EPISODES) -> dict[str, Any]:
    """The score is the env's own return."""
    env = config["env"]
    penalised = {"env": f"{__name__}:Penalised", "env_config": {"name": env, "key": key, "penalty": penalty}}
    with timed_run(config | penalised) as run:
        run.train_until(steps)
        return return_and_cost(run.trainer.policy(), env, key, episodes) | run.cost()
