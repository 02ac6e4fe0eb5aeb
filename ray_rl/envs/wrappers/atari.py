"""The `atari` preset: the preprocessing of Mnih et al. (2015)."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from ray_rl.core.errors import ConfigError
from ray_rl.envs.single_agent import LIFE_LOST

_FRAMES_A_SECOND = 60


def atari(
    env: Any,
    *,
    screen_size: int = 84,
    frame_skip: int | None = None,
    num_frames: int = 4,
    noop_max: int = 30,
    terminal_on_life_loss: bool = True,
) -> Any:
    """Without `frame_skip`, an env that skips no frames itself gets a skip of 4, and any other keeps its own."""
    game = getattr(env, "unwrapped", env)
    if not (hasattr(game, "ale") and hasattr(game, "_frameskip")):
        raise ConfigError(f"is for ALE's games, not for {type(game).__name__}.")
    own_skip = game._frameskip if isinstance(game._frameskip, int) else 3  # some ids draw it from 2 to 4
    if own_skip > 1 and frame_skip not in (None, 1, own_skip):
        raise ConfigError(f"has frame_skip {frame_skip}, but the env skips frames itself. Use its NoFrameskip-v4 id.")
    skip = 1 if own_skip > 1 else 4 if frame_skip is None else frame_skip
    env = Lives(AtariPreprocessing(env, noop_max, skip, screen_size), report=terminal_on_life_loss)
    env.metadata = env.metadata | {"render_fps": _FRAMES_A_SECOND / (skip * own_skip)}
    return FrameStackObservation(env, num_frames)


class Lives(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE to start each life, in the games that wait for it, and flags the steps that lose one.

    An episode is always the whole game, so returns and videos cover all its lives. Only learning takes the flag for a
    termination.
    """

    def __init__(self, env: Any, *, report: bool) -> None:
        super().__init__(env)
        meanings = env.unwrapped.get_action_meanings()
        self._ale, self._fire = env.unwrapped.ale, meanings.index("FIRE") if "FIRE" in meanings else None
        self.reports_lives = report

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if self._fire is not None:
            obs, _, _, _, info = self.env.step(self._fire)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        obs, reward, terminated, truncated, info = self.env.step(action)
        total, lost = float(reward), self._ale.lives() < lives
        if lost and self._fire is not None and not (terminated or truncated):
            obs, reward, terminated, truncated, info = self.env.step(self._fire)
            total += float(reward)
        return obs, total, terminated, truncated, info | {LIFE_LOST: lost}
