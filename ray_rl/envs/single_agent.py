"""Several single-agent envs stepped together: separate copies, or a Gymnasium vector env of the user's own.

Both follow one protocol. `step` returns an ended episode's *final* observation and resets nothing; `restart` then
returns the first observation of the next episode.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from ray_rl.core.errors import EnvError, EnvFault, MissingMethod, suggestion, summary, user_traceback
from ray_rl.envs.masks import MASK, METHOD, mask_method, shows_mask
from ray_rl.envs.rendering import frame_rate, layers_of
from ray_rl.envs.sharing import Claim

logger = logging.getLogger(__name__)

LIFE_LOST = "life_lost"  # in the info of an env that has a wrapper with `reports_lives`


class Transition(NamedTuple):
    obs: Sequence[Any]  # one for each env
    reward: np.ndarray  # [envs], as are the two flags
    terminated: np.ndarray
    truncated: np.ndarray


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
        step = _transition(obs, reward, terminated, truncated)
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
        return _transition([obs], [reward], [terminated], [truncated])

    def reset_one(self, index: int, **seed: int) -> Any:
        with as_env_fault(index, "reset"):
            returned = self.instances[index].reset(**seed)
        obs, self._infos[index] = _reset_parts(index, returned, dict)
        self._add_mask(index, ended=False)
        return obs

    def _add_mask(self, index: int, *, ended: bool) -> None:
        """Put what `action_masks()` gives into the info, where callbacks and datasets find it too."""
        if index in self._mask_methods and mask_in(self._infos[index]) is None:
            mask = _asked(index, self._mask_methods[index], ended=ended)
            self._infos[index] = (self._infos[index] or {}) | {MASK: mask}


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
        obs, reward, terminated, truncated, self._info = _step_parts(0, returned)
        for name, values in (("reward", reward), ("terminated", terminated), ("truncated", truncated)):
            self._require_one_each(name, values)
        step = _transition(self._rows(obs), reward, terminated, truncated)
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
        return [_asked(i, methods[i], ended=self._at_end[i]) if i in methods else None for i in indices]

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
        obs, self._info = _reset_parts(index, returned, dict | list)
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
            raise EnvFault(0, f"{name} should have an entry for each of {self.size} envs, but is {_brief(values)}")


def _asked(index: int, action_masks: Callable[[], Any], *, ended: bool) -> Any:
    """An env need not have a mask once its episode has ended, though a truncation bootstraps better from one."""
    try:
        return action_masks()
    except Exception as error:
        if ended:
            return None
        raise env_fault(index, METHOD, error) from error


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


def mask_in(info: Any) -> Any:
    return info.get(MASK) if isinstance(info, dict) else None


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        try:
            if hasattr(env, "close"):
                env.close()
        except Exception as error:
            logger.warning("%s.close() raised %s", type(env).__name__, summary(error))


def env_fault(index: int, method: str, error: Exception) -> EnvFault:
    if isinstance(error, EnvFault):  # from one of ray_rl's wrappers, which does not know its env's index
        return EnvFault(index, str(error))
    return EnvFault(index, f"{method}() raised\n{user_traceback(error)}")


@contextmanager
def as_env_fault(index: int, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise env_fault(index, method, error) from error


def checked_reward(index: int, reward: Any, agent: Any = None) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        if math.isfinite(value):
            return value
        problem = "NaN" if math.isnan(value) else str(value)
    except (TypeError, ValueError):
        problem = f"{reward!r:.60}, not a number"
        if agent is None and isinstance(reward, list | tuple | np.ndarray):
            problem += ". If it has an entry for each agent, add env_wrappers: [agents_from_tuple]"
    raise EnvFault(index, f"{_for_agent(agent)}reward is {problem}")


def checked_flag(index: int, flag: Any, name: str, agent: Any = None) -> bool:
    """`terminated` or `truncated`. Any one number will do, and None is false."""
    value = flag.item() if getattr(flag, "shape", None) is not None and math.prod(flag.shape) == 1 else flag
    if value is None or (isinstance(value, int | float) and not math.isnan(value)):
        return bool(value)
    problem = f"{_for_agent(agent)}{name} is {_brief(flag)}, but should be one bool"
    if agent is None and isinstance(flag, list | tuple | np.ndarray):
        problem += ". Reduce it with any() or all(). If it has an entry for each agent, add env_wrappers: "
        problem += "[agents_from_tuple]"
    raise EnvFault(index, problem)


def checked_step(index: int, returned: Any) -> tuple[Any, float, bool, bool, Any]:
    """What a single env's `step` returned, with a plain reward and flags."""
    obs, reward, terminated, truncated, info = _step_parts(index, returned)
    reward = checked_reward(index, reward)
    terminated = checked_flag(index, terminated, "terminated")
    truncated = checked_flag(index, truncated, "truncated")
    return obs, reward, terminated, truncated, info


def _step_parts(index: int, returned: Any) -> Sequence[Any]:
    counted = isinstance(returned, tuple | list)
    if counted and len(returned) == 5:
        return returned
    problem = "step() should return (observation, reward, terminated, truncated, info), "
    problem += f"not {len(returned)} values" if counted else f"not {_brief(returned)}"
    if counted and len(returned) == 4:
        problem += ". Divide the older Gym's `done` into terminated and truncated"
    raise EnvFault(index, problem)


def _reset_parts(index: int, returned: Any, info_type: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], info_type)):
        raise EnvFault(index, f"reset() should return (observation, info), with a dict as info, not {_brief(returned)}")
    return returned


def _for_agent(agent: Any) -> str:
    return "" if agent is None else f"for agent {agent!r}, "


def _brief(value: Any) -> str:
    return f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"


def _transition(obs: Sequence[Any], reward: Any, terminated: Any, truncated: Any) -> Transition:
    try:
        rewards = np.array(reward, np.float64).reshape(len(obs))
    except (TypeError, ValueError):
        rewards = None
    if rewards is None or np.count_nonzero(np.isfinite(rewards)) < len(rewards):
        rewards = np.array([checked_reward(index, value) for index, value in enumerate(reward)])
    return Transition(obs, rewards, _flags(terminated, "terminated"), _flags(truncated, "truncated"))


def _flags(values: Any, name: str) -> np.ndarray:
    try:
        flags = np.array(values)
        if flags.dtype.kind == "b" and flags.ndim == 1:
            return flags
    except (TypeError, ValueError):
        pass
    return np.array([checked_flag(index, value, name) for index, value in enumerate(values)])
