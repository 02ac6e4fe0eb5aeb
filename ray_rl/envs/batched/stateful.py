"""Simulators that are reset and stepped as a vector env is, in any library's arrays: Isaac Lab's, and most others."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv

from ray_rl.config.options import parameters_of
from ray_rl.core.errors import EnvFault
from ray_rl.envs.batched.arrays import converter_like, to_numpy
from ray_rl.envs.batched.base import Simulator, Step, has, innermost, refusal
from ray_rl.envs.batched.spaces import is_batch_of, one_of
from ray_rl.envs.returned import step_parts

_SINGLE_SPACES = ("single_observation_space", "single_action_space")
_TIME_OUTS = ("time_outs", "truncation", "TimeLimit.truncated")  # as RSL-RL, Brax and the older Gym name them
_DECLARE = (
    "Give it metadata = {'autoreset_mode': MODE}, where MODE is 'SameStep' if the step that ends an episode returns "
    "the next one's first observation, 'NextStep' if the following step does, or 'Disabled' if it waits for "
    "reset(options={'reset_mask': ...})"
)


class Stateful(Simulator):
    """Actions go to the library and the device that its observations come in."""

    def __init__(self, env: Any) -> None:
        owner = _owner_of_spaces(env)
        if has(owner, *_SINGLE_SPACES):
            spaces = owner.single_observation_space, owner.single_action_space
        elif _has_batch_spaces(owner):
            spaces = one_of(owner.observation_space), one_of(owner.action_space)
        else:
            raise refusal(
                env,
                f"steps a batch of {owner.num_envs} envs, so give it one env's spaces, as single_observation_space and "
                "single_action_space.",
            )
        mode = _autoreset_mode(env)
        if mode is None and not isinstance(env, VectorEnv):
            raise refusal(env, f"steps a batch of envs, but does not say when it resets them. {_DECLARE}.")
        super().__init__(env, owner.num_envs, *spaces, mode or AutoresetMode.NEXT_STEP)
        self._is_mode_assumed = mode is None
        self._ended = np.zeros(self.num_envs, bool)  # kept only to check that assumption
        self._to_own: Callable[[Any], Any] | None = None
        # In Isaac Lab, this makes the time limit a part of the task.
        self._limit_terminates = getattr(getattr(innermost(env), "cfg", None), "is_finite_horizon", False)

    @staticmethod
    def fits(env: Any) -> bool:
        owner = _owner_of_spaces(env)
        size = getattr(owner, "num_envs", None)
        if not isinstance(size, Integral):
            return False
        if has(owner, *_SINGLE_SPACES):
            return True
        return int(size) > 1 and (_has_batch_spaces(owner) or _autoreset_mode(env) is not None)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        keywords = {} if options is None else {"options": options}
        if options and self._to_own and "reset_mask" in options:
            keywords["options"] = options | {"reset_mask": self._to_own(options["reset_mask"])}
        parameters = parameters_of(self.env.reset).values()
        if any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            keywords["seed"] = seed
        elif seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        returned = self.env.reset(**keywords)
        obs, info = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})

        self._to_own = converter_like(obs)
        if self._to_own and self._is_mode_assumed:  # such simulators seldom follow Gymnasium's default
            raise EnvFault(0, f"it does not say when it resets its envs. {_DECLARE}")
        self._ended[:] = False
        return to_numpy(obs), to_numpy(info)

    def step(self, actions: Any) -> Step:
        returned = to_numpy(self.env.step(self._to_own(actions) if self._to_own else actions))
        if isinstance(returned, tuple) and len(returned) == 4:
            returned = _with_two_flags(*returned)
        obs, reward, terminated, truncated, info = step_parts(0, returned)
        if self._limit_terminates:
            terminated = np.logical_or(terminated, truncated)
        if self._is_mode_assumed:
            self._check_next_step_resets(reward, np.logical_or(terminated, truncated), info)
        return obs, reward, terminated, truncated, info

    def _check_next_step_resets(self, reward: Any, ended: np.ndarray, info: Any) -> None:
        """A step that only resets an env pays nothing and ends nothing, and no final observation is kept aside."""
        if np.shape(reward) != self._ended.shape or ended.shape != self._ended.shape:
            return  # whoever reads them names that fault
        went_on = self._ended & (ended | np.not_equal(reward, 0))
        if went_on.any() or "final_obs" in info or "final_observation" in info:
            problem = "it does not say when it resets its envs, and does not act as if that were on the next step"
            raise EnvFault(int(went_on.argmax()), f"{problem}. {_DECLARE}")
        self._ended = ended


def _owner_of_spaces(env: Any) -> Any:
    """Gymnasium's wrappers for single envs, which `gymnasium.make` adds, hide the attributes of a batch.

    One that changes the shape of the actions has made a single env of it.
    """
    if has(env, "num_envs", *_SINGLE_SPACES) or isinstance(env, VectorEnv):
        return env
    inner = innermost(env)
    shapes = [getattr(getattr(each, "action_space", None), "shape", None) for each in (env, inner)]
    return inner if shapes[0] == shapes[1] else env


def _has_batch_spaces(env: Any) -> bool:
    spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    return all(is_batch_of(int(env.num_envs), space) for space in spaces)


def _autoreset_mode(env: Any) -> AutoresetMode | None:
    inner = innermost(env)
    metadata = getattr(env, "metadata", None) or {}
    if metadata is Env.metadata:  # Gymnasium's vector envs write their own mode into this, which all envs share
        metadata = {}
    if declared := getattr(inner, "autoreset_mode", None) or metadata.get("autoreset_mode"):
        try:
            return AutoresetMode(declared)
        except ValueError:
            raise refusal(env, f"has the unknown autoreset_mode {declared!r}. {_DECLARE}.") from None
    counts_steps_as_isaac_lab = hasattr(inner, "episode_length_buf")
    is_the_older_gyms = has(inner, "step_async", "step_wait") and not isinstance(env, VectorEnv)
    return AutoresetMode.SAME_STEP if counts_steps_as_isaac_lab or is_the_older_gyms else None


def _with_two_flags(obs: Any, reward: Any, done: Any, info: Any) -> Step:
    """From a step that has one flag for both kinds of ending, and tells of time limits in its info."""
    ended = np.not_equal(done, 0)
    time_outs = [_time_outs(own) for own in info] if isinstance(info, list | tuple) else _time_outs(info)
    truncated = ended & np.not_equal(time_outs, 0)
    return obs, reward, ended & ~truncated, truncated, info


def _time_outs(info: Any) -> Any:
    """From the whole batch's info, or from one env's."""
    keys = [key for key in _TIME_OUTS if key in info] if isinstance(info, Mapping) else []
    return info[keys[0]] if keys else False
