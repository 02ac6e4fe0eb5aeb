"""An id's native vector env, set up to be the same task as the single env that evaluation plays."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper

from ray_rl.config.options import options_for
from ray_rl.core.errors import ConfigError, summary
from ray_rl.envs.single_agent import LIFE_LOST
from ray_rl.envs.source import EnvSource
from ray_rl.envs.wrappers.atari import atari

SETTING = "gym_env_vectorize_mode"
_ALE_KEYS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


@dataclass(frozen=True)
class NativeVector:
    source: EnvSource
    size: int
    threads: int

    def make(self) -> VectorEnv[Any, Any, Any]:
        spec = self.source.creator
        name = self.source.name
        is_ale = isinstance(spec, EnvSpec) and str(spec.entry_point).startswith("ale_py")
        if not (is_ale or (isinstance(spec, EnvSpec) and spec.vector_entry_point)):
            raise _refusal(f"{name} is not a Gymnasium id with a native vector env")
        wrappers = [wrapper.name for wrapper in self.source.wrappers]
        if is_ale and wrappers != ["atari"]:
            raise _refusal("ALE's vector env does its own preprocessing. Give env_wrappers: [atari], and no other")
        if wrappers and not is_ale:
            raise _refusal(f"{wrappers[0]} works on single envs")
        if is_ale and (spec.max_episode_steps or spec.additional_wrappers):
            raise _refusal(f"{name} is registered with max_episode_steps or wrappers, which ALE's vector env lacks")
        try:
            if is_ale:
                return self._ale(spec.kwargs | self.source.config)
            return gym.make_vec(spec, self.size, "vector_entry_point", **self.source.config)
        except ConfigError:
            raise
        except Exception as error:
            raise _refusal(f"the vector env of {name} could not be made. {summary(error)}") from error

    def _ale(self, game: dict[str, Any]) -> VectorEnv[Any, Any, Any]:
        """Left to its defaults, it would clip the score and have no sticky actions."""
        from ale_py.vector_env import AtariVectorEnv

        preset = (atari.__kwdefaults__ or {}) | options_for(atari, self.source.wrappers[0].keywords)
        own_skip = game.pop("frameskip", 4)
        game = {key: value for key, value in game.items() if (key, value) != ("obs_type", "rgb")}
        if unknown := game.keys() - _ALE_KEYS:
            raise _refusal(f"ALE's vector env has no {min(unknown)}")
        if not isinstance(own_skip, int):
            raise _refusal("ALE's vector env cannot skip a random number of frames. Use the NoFrameskip-v4 or v5 id")
        game.setdefault("repeat_action_probability", 0.25)  # as in the single env
        frame_skip = own_skip
        if own_skip <= 1:
            frame_skip = preset["frame_skip"] or 4
        env = AtariVectorEnv(
            **game,
            num_envs=self.size,
            num_threads=min(self.threads, self.size),
            img_height=preset["screen_size"],
            img_width=preset["screen_size"],
            stack_num=preset["num_frames"],
            frameskip=frame_skip,
            maxpool=own_skip == 1 and preset["frame_skip"] != 1,
            noop_max=preset["noop_max"] * own_skip,
            reward_clipping=False,
            use_fire_reset=False,
        )
        return _AsThePreset(env, report=preset["terminal_on_life_loss"])


class _AsThePreset(VectorWrapper):
    """What the `atari` preset does besides: it fills a new game's stack with its first frame, and minds the lives.

    One env of a vector cannot take an extra step. So FIRE takes the place of the agent's first action in each life.
    """

    def __init__(self, env: Any, *, report: bool) -> None:
        super().__init__(env)
        self.reports_lives = report
        actions = [action.name for action in env.ale.get_action_set()]
        self._fire = actions.index("FIRE") if "FIRE" in actions else None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed)
        self._lives = info["lives"].copy()
        self._frames = np.ones(self.num_envs, np.int64)  # of each game so far
        self._waiting = np.ones(self.num_envs, bool)  # for FIRE
        self._ended = np.zeros(self.num_envs, bool)
        return self._filled(obs), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._fire is not None:
            actions = np.where(self._waiting, self._fire, actions)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        lost = (info["lives"] < self._lives) & ~self._ended
        self._frames = np.where(self._ended, 1, self._frames + 1)
        self._waiting = lost | self._ended
        self._ended = terminated | truncated
        self._lives = info["lives"].copy()
        return self._filled(obs), reward, terminated, truncated, info | {LIFE_LOST: lost}

    def _filled(self, obs: np.ndarray) -> np.ndarray:
        for index in np.flatnonzero(self._frames < obs.shape[1]):
            obs[index, : -self._frames[index]] = obs[index, -self._frames[index]]
        return obs


def _refusal(problem: str) -> ConfigError:
    return ConfigError(f"{SETTING} is vector_entry_point, but {problem}.", SETTING)
