"""Envs that cannot be solved without memory."""

import gymnasium as gym
import numpy as np


def cartpole_without_velocities(render_mode: str | None = None) -> gym.Env:
    """CartPole-v1 that shows only the cart's position and the pole's angle."""
    env = gym.make("CartPole-v1", render_mode=render_mode)
    shown = np.array([0, 2])
    space = gym.spaces.Box(env.observation_space.low[shown], env.observation_space.high[shown])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[shown], space)


class CueRecall(gym.Env):
    """Shows one of several `cues`, then `delay` blanks, and pays 1 for naming the cue at the end.

    Guessing earns 0.5 with two. With `continuous` there are two, and the answer is the sign of a number.
    """

    def __init__(self, delay: int = 4, continuous: bool = False, cues: int = 2) -> None:
        self.delay = delay
        self.continuous = continuous
        self.cues = 2 if continuous else cues
        self.observation_space = gym.spaces.Discrete(self.cues + 1)  # the last is the blank
        self.action_space = gym.spaces.Box(-1, 1, ()) if continuous else gym.spaces.Discrete(cues)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(self.cues))
        self.steps = 0
        return self.cue, {}

    def step(self, action: float) -> tuple[int, float, bool, bool, dict]:
        self.steps += 1
        over = self.steps > self.delay
        answer = action > 0 if self.continuous else action
        return self.cues, float(over and answer == self.cue), over, False, {}
