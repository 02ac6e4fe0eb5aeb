"""Single-agent envs, which answer in arrays: separate copies here, and a Gymnasium vector env in `vector.py`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core.scenario import Scenario
from ray_rl.envs.masks import MASK, mask_in, mask_methods
from ray_rl.envs.protocol import Envs
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.returned import (
    asked_mask,
    checked_flags,
    checked_rewards,
    checked_step,
    env_fault,
    info_entry,
    reset_parts,
)
from ray_rl.envs.turn import Agent, AgentObservation, Ending, Turn

LIFE_LOST = "life_lost"  # in the info of an env that has a wrapper with `reports_lives`


class Rows(NamedTuple):
    """Single-agent envs' answers. Each field has an entry for each id."""

    ids: Sequence[int]
    obs: Sequence[Any]
    masks: Sequence[Any]  # the action mask in the env's info, or else from its `action_masks()`, or None
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lives_lost: np.ndarray | None = None  # if the envs tell. That ends a return, but not an episode
    lost: Sequence[int] = ()  # other envs, which will never answer what they were asked

    @classmethod
    def first(cls, ids: Sequence[int], obs: Sequence[Any], masks: Sequence[Any]) -> "Rows":
        """The answers to a reset."""
        count = len(ids)
        return cls(ids, obs, masks, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool))

    def turns(self) -> dict[int, Turn]:
        turns = {index: Turn(lost=True) for index in self.lost}
        for place, index in enumerate(self.ids):
            turn = Turn(rewards={None: float(self.reward[place])})
            turn.life_lost = self.lives_lost is not None and bool(self.lives_lost[place])
            terminated = bool(self.terminated[place])
            if terminated or self.truncated[place]:
                turn.endings[None] = Ending(terminated, self.obs[place], self.masks[place])
                turn.over = Ending(terminated)
            else:
                turn.observations[None] = AgentObservation(self.obs[place], self.masks[place])
            turns[index] = turn
        return turns


NO_ROWS = Rows.first([], [], [])


class InfoColumn(NamedTuple):
    """One key of every env's info."""

    values: np.ndarray
    present: np.ndarray  # flags the envs that have the key


class SingleAgentEnvs(Envs):
    observation_space: Any
    action_space: Any

    @abstractmethod
    def receive(self) -> Rows: ...

    @abstractmethod
    def info_entry(self, index: int, key: str) -> Any:
        """`info[key]` of the step that this env has just answered, or `ABSENT`."""

    def info_column(self, key: str) -> InfoColumn | None:
        """`info_entry` for every env at once, if they keep it as an array of numbers."""
        return None

    def step_infos(self, ids: Sequence[int]) -> list[Any]:
        """The infos that these envs' last answers came with, as they were given: one may be that of several envs."""
        return [self.env_and_info(index)[1] for index in ids]

    def joint_action(self, actions: dict[Agent, Any]) -> Any:
        return actions[None]


class EnvList(SingleAgentEnvs):
    """Separate envs, which are stepped one after another as they are asked."""

    def __init__(self, envs: list[Any]) -> None:
        self.instances = envs
        self.size = len(envs)
        self.observation_space = envs[0].observation_space
        self.action_space = envs[0].action_space
        self._answers = NO_ROWS
        self._infos: dict[int, Any] = {}  # of each env's last answer
        self._mask_methods = mask_methods(envs)
        self._has_lives = any(getattr(layer, "__dict__", {}).get("reports_lives") for layer in layers_of(envs[0]))

    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        self._reset(ids, None if seeds is None else [Scenario(seed) for seed in seeds])

    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        self._reset(ids, scenarios)

    def _reset(self, ids: Sequence[int], scenarios: Sequence[Scenario] | None) -> None:
        observations = []
        masks = []
        for place, index in enumerate(ids):
            env = self.instances[index]
            try:
                returned = env.reset() if scenarios is None else env.reset(**scenarios[place].keywords())
            except Exception as error:
                raise env_fault(index, "reset", error) from error
            obs, self._infos[index] = reset_parts(index, returned, dict)
            observations.append(obs)
            masks.append(self._mask(index, ended=False))
        self._answers = Rows.first(ids, observations, masks)

    def send(self, ids: Sequence[int], actions: Sequence[Any]) -> None:
        envs = self.instances
        returned: list[Any] = []
        try:
            for index, action in zip(ids, actions, strict=True):
                returned.append(envs[index].step(action))
        except Exception as error:
            raise env_fault(ids[len(returned)], "step", error) from error
        self._answers = self._rows(ids, returned)

    def receive(self) -> Rows:
        answers = self._answers
        self._answers = NO_ROWS
        return answers

    def info_entry(self, index: int, key: str) -> Any:
        return info_entry(self._infos[index], key)

    def render(self, index: int) -> Any:
        return self.instances[index].render()

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        return self.instances[index], self._infos[index]

    def _rows(self, ids: Sequence[int], returned: list[Any]) -> Rows:
        try:
            obs, rewards, terminations, truncations, infos = zip(*returned, strict=True)
        except (TypeError, ValueError):  # checking them one by one names the fault
            obs, rewards, terminations, truncations, infos = zip(*map(checked_step, ids, returned), strict=True)
        self._infos.update(zip(ids, infos, strict=True))
        reward = checked_rewards(ids, rewards)
        terminated = checked_flags(ids, terminations, "terminated")
        truncated = checked_flags(ids, truncations, "truncated")
        if self._mask_methods:
            ended = terminated | truncated
            masks = [self._mask(index, ended=ended[place]) for place, index in enumerate(ids)]
        else:
            masks = [mask_in(info) for info in infos]
        lives_lost = None
        if self._has_lives:
            lives_lost = np.array([info.get(LIFE_LOST, False) for info in infos])
        return Rows(ids, obs, masks, reward, terminated, truncated, lives_lost)

    def _mask(self, index: int, *, ended: bool) -> Any:
        """What `action_masks()` gives is put into the info, where callbacks and datasets find it too."""
        mask = mask_in(self._infos[index])
        if mask is None and index in self._mask_methods:
            mask = asked_mask(index, self._mask_methods[index], ended=ended)
            self._infos[index] = (self._infos[index] or {}) | {MASK: mask}
        return mask
