"""Stable-Baselines3's SAC with its `HerReplayBuffer`, both on their defaults."""

import time
from pkgutil import resolve_name
from statistics import fmean
from typing import Any

import gymnasium as gym
from stable_baselines3 import SAC, HerReplayBuffer

from benchmarks.untuned.episodes import EPISODES, FRESH


def success_rate(model: SAC, env: gym.Env) -> float:
    successes = []
    for seed in range(FRESH, FRESH + EPISODES):
        observation, _ = env.reset(seed=seed)
        over = False
        while not over:
            action, _ = model.predict(observation, deterministic=True)
            observation, _, terminated, truncated, info = env.step(action)
            over = terminated or truncated
        successes.append(float(info["is_success"]))
    return fmean(successes)


def train(env: str, seed: int, steps: int, interval: int, reach: float) -> dict[str, Any]:
    """Until the success rate on fresh episodes is `reach`. `env` is "module:Class". Scoring is not timed."""
    make_env = resolve_name(env)
    model = SAC("MultiInputPolicy", make_env(), replay_buffer_class=HerReplayBuffer, seed=seed, device="cpu")
    seconds = 0.0
    curve = []
    while model.num_timesteps < steps:
        began = time.process_time()
        model.learn(interval, reset_num_timesteps=False)
        seconds += time.process_time() - began
        curve.append({"score": success_rate(model, make_env()), "steps": model.num_timesteps, "seconds": seconds})
        if curve[-1]["score"] >= reach:
            break
    return curve[-1] | {"curve": curve}
