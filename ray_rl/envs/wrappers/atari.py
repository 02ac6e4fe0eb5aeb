"""The `atari` preset: the preprocessing of Mnih et al. (2015)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from ray_rl.core.errors import ConfigError
from ray_rl.envs.single_agent import LIFE_LOST

_FRAMES_A_SECOND = 60
_RANGES = {"screen_size": (1, 1000), "frame_skip": (1, 1000), "num_frames": (1, 64), "noop_max": (0, 10_000)}
_NOOP = 0  # the emulator's own number for it
_CONTINUOUS_FIRE = np.array([0, 0, 1], np.float32)  # the joystick's radius and angle, and the button


def atari(
    env: Any,
    *,
    screen_size: int | tuple[int, int] = 84,
    frame_skip: int | None = None,
    num_frames: int = 4,
    noop_max: int = 30,
    terminal_on_life_loss: bool = True,
) -> Any:
    """The usual preprocessing of an ALE game.

    Each frame is scaled to a grey square with a side of `screen_size`, and an observation stacks `num_frames` of them.
    An action lasts `frame_skip` frames, of which the last two are combined. Left out, it is 4, but an id that skips
    frames itself keeps its own skip. A game starts with up to `noop_max` frames of doing nothing, and FIRE is pressed
    to start each life. With `terminal_on_life_loss`, values take a lost life for the end.

    It works for every game, and with `continuous: true` in `env_config`. It reads the screen alone, so it refuses
    `obs_type: ram` and `sound_obs`.
    """
    game = getattr(env, "unwrapped", env)
    if not (hasattr(game, "ale") and hasattr(game, "_frameskip")):
        raise ConfigError(f"is for ALE's games, not for {type(game).__name__}.")
    if len(env.observation_space.shape or ()) < 2:
        raise ConfigError("works on the game's screen alone. Leave it out for obs_type ram, or with sound_obs.")
    sides = screen_size if isinstance(screen_size, tuple | list) else [screen_size]
    for side in sides:
        _require_in_range("screen_size", side)
    if frame_skip is not None:
        _require_in_range("frame_skip", frame_skip)
    _require_in_range("num_frames", num_frames)
    _require_in_range("noop_max", noop_max)
    own_skip = game._frameskip if isinstance(game._frameskip, int) else 3  # some ids draw it from 2 to 4
    if own_skip > 1 and frame_skip not in (None, 1, own_skip):
        raise ConfigError(f"has frame_skip {frame_skip}, but the env skips frames itself. Use its NoFrameskip-v4 id.")
    skip = frame_skip or 4
    if own_skip > 1:
        skip = 1
    if game.continuous or game.get_action_meanings()[0] != "NOOP":  # Gymnasium waits by taking action 0
        env = _IdleStart(env, noop_max * own_skip)
        noop_max = 0
    size = sides[0], sides[-1]
    env = Lives(AtariPreprocessing(env, noop_max, skip, size), report=terminal_on_life_loss)
    env.metadata = env.metadata | {"render_fps": _FRAMES_A_SECOND / (skip * own_skip)}
    return FrameStackObservation(env, num_frames)


def _require_in_range(keyword: str, value: Any) -> None:
    least, most = _RANGES[keyword]
    if not (isinstance(value, int | np.integer) and least <= value <= most):
        raise ConfigError(f"needs {keyword} from {least} to {most:,}, not {value!r}.")


class _IdleStart(gym.Wrapper[Any, Any, Any, Any]):
    """Starts a game with a random number of idle frames, which the emulator plays whatever the env's actions are.

    The observation is from before them, since the preprocessing around this reads the screen itself.
    """

    def __init__(self, env: Any, most_frames: int) -> None:
        super().__init__(env)
        self._ale = env.unwrapped.ale
        self._most_frames = most_frames

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        frames = self.np_random.integers(1, self._most_frames + 1) if self._most_frames else 0
        for _ in range(frames):
            self._ale.act(_NOOP)
            if self._ale.game_over():
                return self.env.reset(seed=seed, options=options)
        return obs, info


class Lives(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE to start each life, in the games that wait for it, and flags the steps that lose one.

    An episode is always the whole game, so returns and videos cover all its lives. Only learning takes the flag for a
    termination.
    """

    def __init__(self, env: Any, *, report: bool) -> None:
        super().__init__(env)
        meanings = env.unwrapped.get_action_meanings()
        self._ale = env.unwrapped.ale
        self._fire: Any = meanings.index("FIRE") if "FIRE" in meanings else None
        if env.unwrapped.continuous:
            self._fire = _CONTINUOUS_FIRE
        self.reports_lives = report

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if self._fire is not None:
            obs, _, _, _, info = self.env.step(self._fire)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        obs, reward, terminated, truncated, info = self.env.step(action)
        total = float(reward)
        lost = self._ale.lives() < lives
        if lost and self._fire is not None and not (terminated or truncated):
            obs, reward, terminated, truncated, info = self.env.step(self._fire)
            total += float(reward)
        return obs, total, terminated, truncated, info | {LIFE_LOST: lost}
