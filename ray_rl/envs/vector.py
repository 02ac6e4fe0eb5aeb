"""A Gymnasium vector env, of the user's own or native, as `SingleAgentEnvs`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from ray_rl.core.errors import EnvFault, summary
from ray_rl.envs.masks import METHOD, mask_method, shows_mask
from ray_rl.envs.returned import (
    Transition,
    as_env_fault,
    asked_mask,
    brief,
    checked_transition,
    reset_parts,
    step_parts,
)
from ray_rl.envs.single_agent import LIFE_LOST, SingleAgentEnvs, mask_in


class VectorEnvAdapter(SingleAgentEnvs):
    """A vector env in any of Gymnasium's three autoreset modes."""

    can_pause = False

    def __init__(self, env: VectorEnv) -> None:
        self.instances, self.size, self._env = [env], env.num_envs, env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        # Gymnasium's own vector envs share one metadata dict between instances, so the attribute is asked first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._ended = np.zeros(self.size, bool)
        self._first_obs: Sequence[Any] = []
        self._info: Any = {}  # a dict of arrays or, behind DictInfoToList, a dict for each env
        self._at_end = np.zeros(self.size, bool)  # the members that have ended, and have not been reset yet
        self._all_masks, self._mask_methods = _vector_mask_methods(env)

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        self._ended[:] = False
        return self._reset(0, seed=seeds[0])

    def step(self, actions: Sequence[Any], finished: np.ndarray | None = None) -> Transition:
        nested, space = isinstance(self.action_space, spaces.Dict | spaces.Tuple), self.action_space
        batch = concatenate(space, actions, create_empty_array(space, self.size)) if nested else np.asarray(actions)
        with as_env_fault(0, "step"):
            returned = self._env.step(batch)
        obs, reward, terminated, truncated, self._info = step_parts(0, returned)
        for name, values in (("reward", reward), ("terminated", terminated), ("truncated", truncated)):
            self._require_one_each(name, values)
        step = checked_transition(self._rows(obs), reward, terminated, truncated)
        self._ended = step.terminated | step.truncated
        if self._mode is not AutoresetMode.SAME_STEP:
            self._at_end = self._ended.copy()
        if self._mode is not AutoresetMode.SAME_STEP or not self._ended.any():
            return step
        infos = {index: self._info_of(index) for index in np.flatnonzero(self._ended).tolist()}
        if not all("final_obs" in each for each in infos.values()):
            raise EnvFault(0, "a vector env that resets on the same step should put 'final_obs' in its info")
        self._first_obs = step.obs
        return step._replace(obs=[infos[i]["final_obs"] if i in infos else obs for i, obs in enumerate(step.obs)])

    def restart(self, indices: Sequence[int]) -> Sequence[Any] | None:
        mask, self._ended = self._ended, np.zeros(self.size, bool)
        if self._mode is AutoresetMode.NEXT_STEP:
            return None
        if self._mode is AutoresetMode.DISABLED:
            self._first_obs = self._reset(indices[0], options={"reset_mask": mask})
        return [self._first_obs[index] for index in indices]

    def masks(self, indices: Iterable[int]) -> list[Any]:
        if not (self._all_masks or self._mask_methods):
            return self._masks_in_info(indices)
        indices = list(indices)
        both = zip(self._masks_in_info(indices), self._masks_from_methods(indices), strict=True)
        return [asked if given is None else given for given, asked in both]

    def _masks_from_methods(self, indices: Sequence[int]) -> list[Any]:
        if self._all_masks:
            with as_env_fault(0, METHOD):
                everyones = self._all_masks()
            self._require_one_each(f"what {METHOD}() returns", everyones)
            return [everyones[index] for index in indices]
        methods = self._mask_methods
        return [asked_mask(i, methods[i], ended=self._at_end[i]) if i in methods else None for i in indices]

    def _masks_in_info(self, indices: Iterable[int]) -> list[Any]:
        if not isinstance(self._info, dict):
            return [mask_in(self._info[index]) for index in indices]
        masks, present = mask_in(self._info), self._info.get("_action_mask")
        if isinstance(masks, dict):
            masks = [_row_of(masks, index) for index in range(self.size)]
        return [None if masks is None or (present is not None and not present[i]) else masks[i] for i in indices]

    def lives_lost(self) -> np.ndarray | None:
        return self._info[LIFE_LOST] if vars(self._env).get("reports_lives") else None

    def render(self, index: int) -> Any:
        frames: Any = self._env.render()
        return None if frames is None else frames[index]

    def can_render_step(self, index: int) -> bool:
        return not (self._mode is AutoresetMode.SAME_STEP and self._ended[index])  # it has already been reset

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        info = self._info_of(index)
        if not self.can_render_step(index):
            return self._env, info.get("final_info", {})
        return self._env, {key: value for key, value in info.items() if key not in ("final_obs", "final_info")}

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """A vector env that holds single ones, in this process or in others, passes the call on to them."""
        if hasattr(self._env.unwrapped, "call") and not hasattr(self._env.unwrapped, "envs"):
            return list(super().call("call", (name, *arguments), keywords)[0])
        return super().call(name, arguments, keywords)

    def _singles(self) -> Sequence[Any]:
        return getattr(self._env.unwrapped, "envs", self.instances)

    def _info_of(self, index: int) -> dict[str, Any]:
        if not isinstance(self._info, dict):
            return self._info[index]
        return _row_of({"_final_obs": self._ended} | self._info if "final_obs" in self._info else self._info, index)

    def _reset(self, index: int, **keywords: Any) -> Sequence[Any]:
        with as_env_fault(index, "reset"):
            returned = self._env.reset(**keywords)
        obs, self._info = reset_parts(index, returned, dict | list)
        self._at_end[:] = False
        return self._rows(obs)

    def _rows(self, obs: Any) -> Any:
        try:
            rows = obs if isinstance(obs, np.ndarray) else list(iterate(self._env.observation_space, obs))
        except (LookupError, TypeError, ValueError) as error:
            raise EnvFault(0, f"the observations do not fit the vector env's space: {summary(error)}") from None
        self._require_one_each("the observation", rows)
        return rows

    def _require_one_each(self, name: str, values: Any) -> None:
        try:
            fits = len(values) == self.size
        except TypeError:
            fits = False
        if not fits:
            raise EnvFault(0, f"{name} should have an entry for each of {self.size} envs, but is {brief(values)}")


def _vector_mask_methods(env: VectorEnv) -> tuple[Callable[[], Any] | None, dict[int, Callable[[], Any]]]:
    """A function that gives every member's mask, or else each member's own `action_masks`, by index."""
    inner = env.unwrapped
    if own := mask_method(env):
        return own, {}
    if shows_mask(env.single_observation_space) or inner.single_action_space != env.single_action_space:
        return None, {}
    if isinstance(inner, SyncVectorEnv):
        return None, {index: method for index, member in enumerate(inner.envs) if (method := mask_method(member))}
    if isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", METHOD)):
        return partial(inner.call, METHOD), {}
    return None, {}


def _row_of(info: dict[str, Any], index: int) -> dict[str, Any]:
    """One env's share of a vector env's info, in which `_key` says which envs have `key`."""
    return {
        key: _row_of(value, index) if isinstance(value, dict) else value[index]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][index]
    }
