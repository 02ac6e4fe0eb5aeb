"""Scoring any player on a Gymnasium env, without ray_rl's own evaluation."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import gymnasium as gym

EPISODES = 100  # that a score is the mean of
FRESH = 1_000_000  # the first seed of those episodes. No run trains on them
WINDOW = 20  # the episodes that a point of a training curve is the mean of


def mean_return(
    env: gym.Env, act: Callable[[Any], Any], reset: Callable[[], None] | None = None, first_seed: int = FRESH
) -> float:
    """`reset` is called as each episode starts, for a player with memory."""
    returns = []
    for seed in range(first_seed, first_seed + EPISODES):
        observation, _ = env.reset(seed=seed)
        if reset:
            reset()
        total = 0.0
        over = False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
            over = terminated or truncated
        returns.append(total)
    return fmean(returns)


def at_random(env: gym.Env) -> float:
    env.action_space.seed(FRESH)
    return mean_return(env, lambda _: env.action_space.sample())


def random_play(env_id: str) -> dict[str, float]:
    return {"score": at_random(gym.make(env_id))}
