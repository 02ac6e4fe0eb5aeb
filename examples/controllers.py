"""Scripted controllers for two of Gymnasium's envs, to record and to clone.

`python examples/controllers.py` records episodes of each, as Minari datasets. It needs the `offline` extra.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def cartpole(observation: np.ndarray) -> int:
    """Push the cart the way that the pole is falling."""
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def pendulum(observation: np.ndarray) -> np.ndarray:
    """Pump in the energy that the pendulum has when it stands upright, and catch it near the top."""
    cos, sin, speed = observation
    energy = speed**2 / 30 + cos - 1
    near_top = cos > 0.85
    catch = -10 * np.arctan2(sin, cos) - 2 * speed
    pump = -10 * energy * np.sign(speed or 1)
    torque = catch if near_top else pump
    return np.clip([torque], -2, 2).astype(np.float32)


def weak_pendulum(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same with a quarter of the torque, under noise that is twice as large as that. It seldom stays up."""
    return rng.normal(pendulum(observation) / 4, 1.0).clip(-2, 2).astype(np.float32)


CONTROLLERS = {"CartPole-v1": cartpole, "Pendulum-v1": pendulum}


def play(env: gym.Env, controller: Callable[[Any], Any] | None, seed: int) -> EpisodeBuffer:
    """One episode. Without a controller, the actions are random."""
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    observations = [observation]
    actions = []
    rewards = []
    terminations = []
    truncations = []
    over = False
    while not over:
        action = controller(observation) if controller else env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        actions.append(action)
        rewards.append(reward)
        terminations.append(terminated)
        truncations.append(truncated)
        over = terminated or truncated
    return EpisodeBuffer(
        observations=np.array(observations),
        actions=np.array(actions),
        rewards=np.array(rewards),
        terminations=np.array(terminations),
        truncations=np.array(truncations),
    )


if __name__ == "__main__":
    for env_id, controller in CONTROLLERS.items():
        env = gym.make(env_id)
        episodes = [play(env, controller, seed) for seed in range(50)]
        print(minari.create_dataset_from_buffers(f"{controller.__name__}/scripted-v0", episodes, env).id)
    env = gym.make("Pendulum-v1")
    weak = partial(weak_pendulum, rng=np.random.default_rng(0))
    episodes = [play(env, weak, seed) for seed in range(100)]
    print(minari.create_dataset_from_buffers("pendulum/weak-v0", episodes, env).id)
