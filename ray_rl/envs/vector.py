"""A Gymnasium vector env or a batched simulator, as `SingleAgentEnvs`."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from ray_rl.core.errors import EnvFault, user_traceback
from ray_rl.core.scenario import Scenario
from ray_rl.core.stacked import Stacked, taken
from ray_rl.envs.batched import as_vector_env
from ray_rl.envs.batched.arrays import to_numpy
from ray_rl.envs.masks import MASK, METHOD, mask_in, mask_method, mask_methods, shows_mask
from ray_rl.envs.returned import (
    ABSENT,
    as_env_fault,
    asked_mask,
    checked_flags,
    checked_rewards,
    info_entry,
    reset_parts,
    step_parts,
)
from ray_rl.envs.single_agent import LIFE_LOST, NO_ROWS, InfoColumn, Rows, SingleAgentEnvs
from ray_rl.envs.vector_infos import column_of, row_of, values_and_flags
from ray_rl.envs.vector_observations import FINAL_KEYS, ObservationReader, copied, require_one_each, where


class VectorEnvAdapter(SingleAgentEnvs):
    """A vector env in any of Gymnasium's three autoreset modes.

    In the next-step mode, a member spends the next step on its reset. So it answers `reset` only after the next `send`.
    In the same-step mode, the final observation may be lost. The one before it then stands in for it, with its mask.
    """

    in_lockstep = True
    lacks_final_observations = False  # one has been lost

    def __init__(self, given: Any) -> None:
        env: VectorEnv = as_vector_env(given)
        self.instances = [given if isinstance(given, VectorEnv) else env]
        self._given = given  # which the user's callbacks get
        self.size = env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._env = env
        self._ids = range(self.size)
        self.seeds_each = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # Gymnasium's own vector envs share one metadata dict between instances, so the attribute is asked first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._answers = NO_ROWS
        self._ended = np.zeros(self.size, bool)  # the members whose episodes have ended, until `reset` is asked
        self._at_end = np.zeros(self.size, bool)  # those that the vector env has not reset yet
        self._reader = ObservationReader(env)
        self._obs: Sequence[Any] = []  # as the vector env last gave them
        self._last_masks: Sequence[Any] = []  # those that go with them
        self._may_lose_finals = self._mode is AutoresetMode.SAME_STEP and not self.seeds_each
        self._info: Any = {}  # a dict of arrays or, behind DictInfoToList, a dict for each env
        self._all_masks, self._mask_methods = _vector_mask_methods(env)

    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        ended = self._ended
        self._ended = np.zeros(self.size, bool)
        if seeds is not None:
            with as_env_fault(0, "reset"):
                returned = self._env.reset(seed=seeds[0])
            self._take_reset(0, returned)
            self._answer_for_all()
            return
        if self._mode is AutoresetMode.NEXT_STEP:
            return
        if self._mode is AutoresetMode.DISABLED:
            with as_env_fault(ids[0], "reset"):
                returned = self._env.reset(options={"reset_mask": ended})
            self._take_reset(ids[0], returned)
        self._answers = Rows.first(ids, taken(self._obs, ids), self._masks(ids))

    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        """Every member begins an episode, and answers."""
        self._ended = np.zeros(self.size, bool)
        if self.seeds_each:
            self._reset_members(dict(zip(ids, scenarios, strict=True)))
        elif self.side_by_side(scenarios) < len(scenarios):
            raise EnvFault(0, "this vector env takes one set of options for all its members, not several")
        else:
            with as_env_fault(0, "reset"):
                returned = self._env.reset(**scenarios[0].keywords())
            self._take_reset(0, returned)
        self._answer_for_all()

    def side_by_side(self, scenarios: Sequence[Scenario]) -> int:
        count = super().side_by_side(scenarios)
        if self.seeds_each:
            return count
        options = [pickle.dumps(each.options) for each in scenarios[:count]]  # `==` cannot compare arrays in them
        return next((place for place, own in enumerate(options) if own != options[0]), count)

    def send(self, ids: Sequence[int], actions: Sequence[Any]) -> None:
        if len(ids) != self.size:
            raise ValueError(f"A vector env steps all its {self.size} members at once, not {len(ids)} of them.")
        space = self.action_space
        if isinstance(actions, Stacked):
            batch = actions.arrays
        elif isinstance(space, spaces.Dict | spaces.Tuple):
            batch = concatenate(space, actions, create_empty_array(space, self.size))
        else:
            batch = np.asarray(actions)
        before = (copied(self._obs), copied(self._last_masks)) if self._may_lose_finals else None
        with as_env_fault(0, "step"):
            returned = self._env.step(batch)
        self._answers = self._rows(returned, before)

    def receive(self) -> Rows:
        answers = self._answers
        self._answers = NO_ROWS
        return answers

    def info_entry(self, index: int, key: str) -> Any:
        info = self._info
        if not isinstance(info, dict):
            return info_entry(self.env_and_info(index)[1], key)
        if not info:
            return ABSENT
        if "final_info" in info and self._was_reset_with_step(index):
            info = info["final_info"]
            if not isinstance(info, dict):  # it has a dict for each env
                return info_entry(info[index], key)
        values, present = values_and_flags(info, key)
        if values is ABSENT or (present is not None and not present[index]):
            return ABSENT
        if isinstance(values, dict):
            return row_of(values, index, self.size)
        require_one_each(f"info[{key!r}]", values, self.size)
        return values[index]

    def info_column(self, key: str) -> InfoColumn | None:
        info = self._info
        if not isinstance(info, dict):
            return None
        column = column_of(info, key, self.size)
        if self._mode is not AutoresetMode.SAME_STEP or "final_info" not in info:
            return column
        final = column_of(info["final_info"], key, self.size) if isinstance(info["final_info"], dict) else None
        if column is None or final is None:
            return None
        values = np.where(self._ended, final.values, column.values)
        return InfoColumn(values, np.where(self._ended, final.present, column.present))

    def step_infos(self, ids: Sequence[int]) -> list[Any]:
        return [self._info] if isinstance(self._info, dict) else super().step_infos(ids)

    def render(self, index: int) -> Any:
        frames: Any = self._env.render()
        return None if frames is None else frames[index]

    def can_render_step(self, index: int) -> bool:
        return not self._was_reset_with_step(index)

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        info = self._info_of(index)
        if self._was_reset_with_step(index) and (self.seeds_each or "final_info" in info):
            return self._given, info.get("final_info", {})
        return self._given, {key: value for key, value in info.items() if key not in (*FINAL_KEYS, "final_info")}

    def single_envs(self) -> Sequence[Any]:
        return getattr(self._env.unwrapped, "envs", [self._given])

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """A vector env that holds single ones, in this process or in others, passes the call on to them."""
        if hasattr(self._env.unwrapped, "call") and not hasattr(self._env.unwrapped, "envs"):
            return list(super().call("call", (name, *arguments), keywords)[0])
        return super().call(name, arguments, keywords)

    def _reset_members(self, scenarios: Mapping[int, Scenario]) -> None:
        """Gymnasium hands the same options to all the members that it resets, so each that has any is reset alone."""
        spare = next(iter(scenarios.values()))
        seeds: Any = [scenarios.get(index, spare).seed for index in self._ids]
        with as_env_fault(0, "reset"):
            returned = self._env.reset(seed=seeds)
        self._take_reset(0, returned)
        with_options = {index: each for index, each in scenarios.items() if each.options is not None}
        if not with_options:
            return
        infos = [self._info_of(index) for index in self._ids]
        for index, scenario in with_options.items():
            options = scenario.keywords()["options"] | {"reset_mask": np.arange(self.size) == index}
            try:
                returned = self._env.reset(seed=seeds, options=options)
            except Exception as error:
                raise EnvFault(
                    index,
                    "a scenario's options reach one member of a vector env through reset(options={'reset_mask': ...}). "
                    "If a wrapper of the vector env refuses that, evaluate on the single env, by evaluation_config. "
                    f"It raised\n{user_traceback(error)}",
                ) from error
            self._take_reset(index, returned)
            infos[index] = self._info_of(index)
        self._info = infos

    def _take_reset(self, index: int, returned: Any) -> None:
        obs, self._info = reset_parts(index, returned, dict | list)
        self._at_end[:] = False
        self._obs = self._reader.read(obs)

    def _answer_for_all(self) -> None:
        self._last_masks = self._masks(self._ids)
        self._answers = Rows.first(self._ids, self._obs, self._last_masks)

    def _rows(self, returned: Any, before: tuple[Sequence[Any], Sequence[Any]] | None) -> Rows:
        """`before` has the observations and the masks that were acted on, if they may be needed."""
        obs, rewards, terminations, truncations, self._info = step_parts(0, returned)
        require_one_each("reward", rewards, self.size)
        require_one_each("terminated", terminations, self.size)
        require_one_each("truncated", truncations, self.size)
        self._obs = self._reader.read(obs)
        reward = checked_rewards(self._ids, rewards)
        terminated = checked_flags(self._ids, terminations, "terminated")
        truncated = checked_flags(self._ids, truncations, "truncated")
        self._ended = terminated | truncated
        if self._mode is not AutoresetMode.SAME_STEP:
            self._at_end = self._ended.copy()
        observations = self._obs
        masks = self._last_masks = self._masks(self._ids)
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            finals = self._reader.finals_in(self._info)
            if finals is None:
                if before is None:
                    raise EnvFault(0, "a wrapper of this vector env has taken 'final_obs' out of its info")
                self.lacks_final_observations = True
                finals, masks_before = before
                if masks_before[0] is not None:
                    masks = where(self._ended, masks_before, masks)
            elif masks[0] is not None and truncated.any():
                masks = self._with_final_masks(masks, truncated)
            observations = where(self._ended, finals, observations)
        lives_lost = self._info[LIFE_LOST] if vars(self.instances[0]).get("reports_lives") else None
        return Rows(self._ids, observations, masks, reward, terminated, truncated, lives_lost)

    def _with_final_masks(self, masks: Sequence[Any], truncated: np.ndarray) -> Sequence[Any]:
        """A truncation bootstraps from the final observation, but the step's own masks are of the next episode."""
        merged = list(masks)
        for index in np.flatnonzero(truncated).tolist():
            final = mask_in(self._info_of(index).get("final_info"))
            if final is not None:
                merged[index] = final
        return merged

    def _was_reset_with_step(self, index: int) -> bool:
        return self._mode is AutoresetMode.SAME_STEP and bool(self._ended[index])

    def _masks(self, ids: Sequence[int]) -> Sequence[Any]:
        if not (self._all_masks or self._mask_methods):
            return self._masks_in_info(ids)
        if isinstance(self._info, dict) and MASK not in self._info:
            return self._masks_from_methods(ids)
        both = zip(self._masks_in_info(ids), self._masks_from_methods(ids), strict=True)
        return [asked if given is None else given for given, asked in both]

    def _masks_from_methods(self, ids: Sequence[int]) -> Sequence[Any]:
        if self._all_masks:
            with as_env_fault(0, METHOD):
                everyones = to_numpy(self._all_masks())
            require_one_each(f"what {METHOD}() returns", everyones, self.size)
            return self._share_of(ids, everyones)
        masks = []
        for index in ids:
            method = self._mask_methods.get(index)
            masks.append(asked_mask(index, method, ended=self._at_end[index]) if method else None)
        return masks

    def _masks_in_info(self, ids: Sequence[int]) -> Sequence[Any]:
        if not isinstance(self._info, dict):
            return [mask_in(self._info[index]) for index in ids]
        masks = mask_in(self._info)
        if masks is None:
            return [None] * len(ids)
        if isinstance(masks, dict):
            masks = [row_of(masks, index, self.size) for index in self._ids]
        present = self._info.get(f"_{MASK}")
        if present is None or np.all(present):
            return self._share_of(ids, masks)
        return [masks[index] if present[index] else None for index in ids]

    def _share_of(self, ids: Sequence[int], masks: Any) -> Sequence[Any]:
        if isinstance(masks, np.ndarray) and not masks.dtype.hasobject:
            masks = Stacked(masks)
        return masks if ids is self._ids else taken(masks, ids)

    def _info_of(self, index: int) -> dict[str, Any]:
        info = self._info
        return row_of(info, index, self.size) if isinstance(info, dict) else info[index]


def _vector_mask_methods(env: VectorEnv) -> tuple[Callable[[], Any] | None, dict[int, Callable[[], Any]]]:
    """A function that gives every member's mask, or else each member's own `action_masks`, by index."""
    inner = env.unwrapped
    if own := mask_method(env):
        return own, {}
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return None, {}
    if shows_mask(env.single_observation_space) or inner.single_action_space != env.single_action_space:
        return None, {}
    if isinstance(inner, SyncVectorEnv):
        return None, mask_methods(inner.envs)
    if all(inner.call("has_wrapper_attr", METHOD)):
        with closing(inner.env_fns[0]()) as member:  # the others are in other processes
            if mask_method(member):
                return partial(inner.call, METHOD), {}
    return None, {}
