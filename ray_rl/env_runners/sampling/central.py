"""Gathering what a central critic sees. It is made once for each env step, and the agents' steps refer to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.core import Fragment, Tree
from ray_rl.core.errors import EnvFault
from ray_rl.envs.multi_agent import MultiAgentEnvs
from ray_rl.envs.turn import Agent, Turn
from ray_rl.modules.spaces.actions import is_bounded
from ray_rl.modules.spaces.critic_inputs import ACTIONS, PRESENT, CriticInputs
from ray_rl.modules.spaces.observations import Columns, Observations

_UNLISTED = "Agent {!r} is not among the env's possible_agents, so other agents' critics see nothing of it."


@dataclass
class _Scene:
    """One env's episode, up to now."""

    actions: np.ndarray  # each agent's latest, side by side
    seen: dict[int, Any] = field(default_factory=dict)  # each agent's latest observation, by its number
    truncated: list[int] = field(default_factory=list)  # agents that stay for one step, since they bootstrap from it
    row: Columns | None = None  # this step's, once a policy has asked for it


class CentralView:
    """It follows a runner's envs, for all the policies whose critics see the same."""

    def __init__(self, inputs: CriticInputs, envs: MultiAgentEnvs, warn: Callable[[str], None]) -> None:
        self._inputs = inputs
        self._envs = envs
        self._warn = warn
        self._numbers = {agent: number for number, agent in enumerate(inputs.agents)}
        ends = np.cumsum(inputs.action_widths, dtype=int).tolist()
        self._places = [slice(end - width, end) for end, width in zip(ends, inputs.action_widths, strict=True)]
        self._features = [_action_features(space) for space in inputs.action_spaces]
        self._scenes: dict[int, _Scene] = {}

    def number(self, agent: Agent) -> int:
        return self._numbers.get(str(agent), len(self._numbers))

    def begin(self, env: int) -> None:
        self._scenes[env] = _Scene(np.zeros(sum(self._inputs.action_widths), np.float32))

    def observed(self, env: int, turn: Turn) -> None:
        scene = self._scenes[env]
        endings = {self.number(agent): end for agent, end in turn.endings.items()}
        self._forget(scene, scene.truncated)
        scene.row = None
        scene.truncated = [number for number, end in endings.items() if not end.terminated]
        if self._inputs.by_agent or self._places:
            for agent, obs in turn.seen.items():
                number = self.number(agent)
                scene.seen[number] = obs
                if number == len(self._numbers):
                    self._warn(_UNLISTED.format(agent))
        self._forget(scene, [number for number, end in endings.items() if end.terminated])

    def acted(self, actions: Mapping[int, Mapping[Agent, Any]]) -> None:
        """Complete this step's rows with the actions that are about to be taken."""
        if not self._places:
            return
        for env, chosen in actions.items():
            scene = self._scenes[env]
            for agent, action in chosen.items():
                number = self.number(agent)
                if number < len(self._places):
                    scene.actions[self._places[number]] = self._features[number](action)
            if scene.row:
                scene.row[ACTIONS][:] = scene.actions

    def rows(self, envs: Sequence[int]) -> np.ndarray:
        """The row of each of these envs' present step, in an array of objects."""
        new = [env for env in dict.fromkeys(envs) if not self._scenes[env].row]
        if new:
            columns = self._gathered(new)
            for place, env in enumerate(new):
                self._scenes[env].row = {name: column[place] for name, column in columns.items()}
        return np.fromiter((self._scenes[env].row for env in envs), object)

    def _gathered(self, envs: list[int]) -> Columns:
        inputs = self._inputs
        scenes = [self._scenes[env] for env in envs]
        columns = inputs.central_zeros(len(envs))
        if self._places:
            columns[ACTIONS][:] = [scene.actions for scene in scenes]
        if not inputs.by_agent:
            states = [self._envs.state(env) for env in envs]
            return columns | _stacked(inputs.central[0], envs, states, "in state()")
        for number, part in enumerate(inputs.central):
            places = [place for place, scene in enumerate(scenes) if number in scene.seen]
            if places:
                seen = [scenes[place].seen[number] for place in places]
                whose = f"for agent {inputs.agents[number]!r}"
                for name, column in _stacked(part, [envs[place] for place in places], seen, whose).items():
                    columns[name][places] = column
                columns[PRESENT][places, number] = 1
        return columns

    def _forget(self, scene: _Scene, numbers: list[int]) -> None:
        for number in numbers:
            scene.seen.pop(number, None)
            if number < len(self._places):
                scene.actions[self._places[number]] = 0


def columns_of(rows: Sequence[Columns] | np.ndarray) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def with_one_table(fragments: Mapping[str, Fragment]) -> dict[str, Fragment]:
    """Fragments that hold the rows of one view, with one table of them all and each row's number in its place."""
    numbers: dict[int, int] = {}
    table: list[Columns] = []

    def number(row: Columns) -> int:
        if row and id(row) not in numbers:  # padding has none
            numbers[id(row)] = len(table)
            table.append(row)
        return numbers.get(id(row), 0)

    def numbered(part: Tree) -> Tree:
        rows = np.vectorize(number, [np.int64])(part["inputs"]["central_row"])
        return part | {"inputs": part["inputs"] | {"central_row": rows}}

    parts = {name: (numbered(each.steps), numbered(each.successors)) for name, each in fragments.items()}
    central = columns_of(table) if table else {}
    return {
        name: replace(fragments[name], steps=steps, successors=successors, central=central)
        for name, (steps, successors) in parts.items()
    }


def _stacked(part: Observations, envs: list[int], values: list[Any], whose: str) -> Columns:
    try:
        return part.stack(values)
    except EnvFault as fault:
        raise EnvFault(envs[fault.index], f"{whose}, {fault}") from None


def _action_features(space: Any) -> Callable[[Any], Any]:
    """From an action as the env takes it to numbers: a choice is one-hot, and a Box with bounds runs from -1 to 1."""
    if not is_bounded(space):
        return lambda action: spaces.flatten(space, action)
    low = space.low.ravel().astype(float)
    high = space.high.ravel().astype(float)
    return lambda action: (2 * np.ravel(action) - low - high) / np.maximum(high - low, 1e-12)
