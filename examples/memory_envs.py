"""Envs that cannot be solved without memory."""

import gymnasium as gym
import numpy as np


def cartpole_without_velocities(render_mode: str | None = None) -> gym.Env:
    """CartPole-v1 that shows only the cart's position and the pole's angle."""
    env = gym.make("CartPole-v1", render_mode=render_mode)
    shown = np.array([0, 2])
    space = gym.spaces.Box(env.observation_space.low[shown], env.observation_space.high[shown])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[shown], space)
