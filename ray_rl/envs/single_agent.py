"""Several single-agent envs stepped together: separate copies, or in `vector.py` a Gymnasium vector env.

Both follow one protocol. `step` returns an ended episode's *final* observation and resets nothing; `restart` then
returns the first observation of the next episode.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import starmap
from typing import Any

import numpy as np

from ray_rl.core.errors import EnvError, MissingMethod, suggestion, summary, user_traceback
from ray_rl.envs.masks import MASK, mask_method
from ray_rl.envs.rendering import frame_rate, layers_of
from ray_rl.envs.returned import (
    Transition,
    as_env_fault,
    asked_mask,
    checked_step,
    checked_transition,
    env_fault,
    reset_parts,
)
from ray_rl.envs.sharing import Claim

logger = logging.getLogger(__name__)

LIFE_LOST = "life_lost"  # in the info of an env that has a wrapper with `reports_lives`


class Envs(ABC):
    """The base of a runner's envs, single- or multi-agent: what rendering and episode callbacks need."""

    instances: list[Any]  # the env objects
    size: int
    claim: Claim | None = None

    @abstractmethod
    def render(self, index: int) -> Any: ...

    @abstractmethod
    def env_and_info(self, index: int) -> tuple[Any, Any]:
        """The env whose episode has just ended, and its last info."""

    def can_render_step(self, index: int) -> bool:
        """Whether `render` would show the step just taken."""
        return True

    def frame_rate(self) -> float:
        return frame_rate(self.instances[0])

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Call a method of each env, or read an attribute. It is that of the outermost wrapper that has one."""
        returned = []
        for env in self._singles():
            layers = [layer for layer in layers_of(env) if hasattr(layer, name)]
            if not layers:
                hint = suggestion(name, [known for layer in layers_of(env) for known in dir(layer)])
                raise MissingMethod(f"{type(next(layers_of(env))).__name__} has no {name!r}.{hint}")
            found = getattr(layers[-1], name)
            try:
                called = callable(found) or arguments or keywords
                returned.append(found(*deepcopy(arguments), **deepcopy(keywords)) if called else found)
            except Exception as error:
                raise EnvError(f"an env's {name}() raised\n{user_traceback(error)}") from error
        return returned

    def _singles(self) -> Sequence[Any]:
        return self.instances

    def close(self) -> None:
        close_all(self.instances)
        if self.claim:
            self.claim.release()


class SingleAgentEnvs(Envs):
    observation_space: Any
    action_space: Any
    can_pause = True  # an env whose episode has ended can be left as it is while the others go on

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        """Start the first `len(seeds)` envs, or all of them if they cannot be started apart."""

    @abstractmethod
    def step(self, actions: Sequence[Any], finished: np.ndarray | None = None) -> Transition:
        """Envs that are `finished` pause if they can. Ignore the values returned for them."""

    @abstractmethod
    def restart(self, indices: Sequence[int]) -> Sequence[Any] | None:
        """These envs' first observations, or None if the next `step` will ignore their actions and return those."""

    @abstractmethod
    def masks(self, indices: Iterable[int]) -> list[Any]:
        """The action mask in each env's latest info dict, or else from its `action_masks()`, or None."""

    def lives_lost(self) -> np.ndarray | None:
        """Which envs lost a life in the last step, if they tell. That ends a return, but not an episode."""
        return None


class EnvList(SingleAgentEnvs):
    def __init__(self, envs: list[Any]) -> None:
        self.instances, self.size = envs, len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._results: list[Any] = []
        self._infos: dict[int, Any] = {}
        self._mask_methods = {index: method for index, env in enumerate(envs) if (method := mask_method(env))}
        self._has_lives = any(getattr(layer, "__dict__", {}).get("reports_lives") for layer in layers_of(envs[0]))

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        return [self.reset_one(index, seed=seed) for index, seed in enumerate(seeds)]

    def step(self, actions: Sequence[Any], finished: np.ndarray | None = None) -> Transition:
        results: list[Any] = []
        try:
            if finished is None:
                for env, action in zip(self.instances, actions, strict=True):
                    results.append(env.step(action))
            else:
                for index, action in enumerate(actions):
                    results.append(self._results[index] if finished[index] else self.instances[index].step(action))
        except Exception as error:
            raise env_fault(len(results), "step", error) from error
        self._results = results
        try:
            obs, reward, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            obs, reward, terminated, truncated, infos = zip(*starmap(checked_step, enumerate(results)), strict=True)
        self._infos = dict(enumerate(infos))
        step = checked_transition(obs, reward, terminated, truncated)
        for index in self._mask_methods:
            if finished is None or not finished[index]:
                self._add_mask(index, ended=step.terminated[index] or step.truncated[index])
        return step

    def restart(self, indices: Sequence[int]) -> Sequence[Any]:
        return [self.reset_one(index) for index in indices]

    def masks(self, indices: Iterable[int]) -> list[Any]:
        infos = self._infos
        return [mask_in(infos[index]) for index in indices]

    def lives_lost(self) -> np.ndarray | None:
        return np.array([info.get(LIFE_LOST, False) for info in self._infos.values()]) if self._has_lives else None

    def render(self, index: int) -> Any:
        return self.instances[index].render()

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        return self.instances[index], self._infos[index]

    def step_one(self, index: int, action: Any) -> Transition:
        with as_env_fault(index, "step"):
            returned = self.instances[index].step(action)
        obs, reward, terminated, truncated, self._infos[index] = checked_step(index, returned)
        self._add_mask(index, ended=terminated or truncated)
        return checked_transition([obs], [reward], [terminated], [truncated])

    def reset_one(self, index: int, **seed: int) -> Any:
        with as_env_fault(index, "reset"):
            returned = self.instances[index].reset(**seed)
        obs, self._infos[index] = reset_parts(index, returned, dict)
        self._add_mask(index, ended=False)
        return obs

    def _add_mask(self, index: int, *, ended: bool) -> None:
        """Put what `action_masks()` gives into the info, where callbacks and datasets find it too."""
        if index in self._mask_methods and mask_in(self._infos[index]) is None:
            mask = asked_mask(index, self._mask_methods[index], ended=ended)
            self._infos[index] = (self._infos[index] or {}) | {MASK: mask}


def mask_in(info: Any) -> Any:
    return info.get(MASK) if isinstance(info, dict) else None


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        try:
            if hasattr(env, "close"):
                env.close()
        except Exception as error:
            logger.warning("%s.close() raised %s", type(env).__name__, summary(error))
