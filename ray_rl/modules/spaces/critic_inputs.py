"""What values and critics see that the actor does not: `model.critic_only_keys` and `model.critic_input`.

These are more columns beside the actor's. The *central* ones are the same for every agent at an env step.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.config.model import ModelSettings
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.core import Tree
from ray_rl.core.fragment import CENTRAL
from ray_rl.modules.spaces.observations import Columns, Observations

AGENT = "agent"  # its place in `CentralSpaces.agents`, or one past the last if the env did not list it
PRESENT = f"{CENTRAL}/present"
ACTIONS = f"{CENTRAL}/actions"
_PACKED = f"{CENTRAL}/packed"


@dataclass(frozen=True)
class CentralSpaces:
    agents: list[str]
    observations: list[Any]  # the state's space, or each agent's
    actions: list[Any]  # each agent's for a Q-function, and none for a value

    def to_json(self) -> dict[str, Any]:
        return {
            "agents": self.agents,
            "observations": [space_to_json(space) for space in self.observations],
            "actions": [space_to_json(space) for space in self.actions],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "CentralSpaces":
        return cls(
            agents=data["agents"],
            observations=[space_from_json(space) for space in data["observations"]],
            actions=[space_from_json(space) for space in data["actions"]],
        )


def without_keys(space: Any, keys: Collection[str]) -> Any:
    if not (keys and isinstance(space, spaces.Dict)):
        return space
    return spaces.Dict([(key, inner) for key, inner in space.items() if key not in keys])


class CriticInputs:
    def __init__(self, observation_space: Any, model: ModelSettings, central: CentralSpaces | None) -> None:
        convert = partial(Observations, max_image_size=model.max_image_size, by_bounds=True)
        own = [(key, observation_space[key]) for key in model.critic_only_keys]
        self.private = convert(spaces.Dict(own), root="private") if own else None
        central = central or CentralSpaces(agents=[], observations=[], actions=[])
        self.central = [convert(space, root=f"{CENTRAL}/{number}") for number, space in enumerate(central.observations)]
        self.parts = [self.private, *self.central] if self.private else self.central
        self.agents = central.agents
        self.by_agent = model.critic_input == "all"
        self.action_spaces = central.actions
        self.action_widths = [spaces.flatdim(space) for space in self.action_spaces]
        # For each agent, 0 on the entries of its own action.
        others = 1 - np.eye(len(self.agents) + 1, len(self.action_widths), dtype=np.float32)
        self._others = others.repeat(self.action_widths, 1)

    @property
    def flags_width(self) -> int:
        """Of the flags that say which agent this is and, with `all`, which are in play."""
        if not self.agents:
            return 0
        width = len(self.agents) + 1
        if self.by_agent:
            width += len(self.agents)
        return width

    def stack(self, observations: Sequence[Any]) -> Columns:
        """The columns that come from agents' own observations."""
        return self.private.stack(observations) if self.private else {}

    def central_zeros(self, *batch: int) -> Columns:
        columns: Columns = {}
        if self.by_agent and self.agents:
            columns[PRESENT] = np.zeros((*batch, len(self.agents)), np.float32)
        if width := sum(self.action_widths):
            columns[ACTIONS] = np.zeros((*batch, width), np.float32)
        for part in self.central:
            columns |= part.zeros(*batch)
        return columns

    def zeros(self, *batch: int) -> Columns:
        columns = self.central_zeros(*batch)
        if self.private:
            columns |= self.private.zeros(*batch)
        if self.agents:
            columns[AGENT] = np.zeros(batch, np.int64)
        return columns

    def packed(self, central: Columns) -> Columns:
        """The central table with the agents' observations in one column, if they are all plain Boxes.

        A minibatch then takes a few calls, however many agents there are.
        """
        leaves = [leaf for part in self.central for leaf in part.leaves.values()]
        if len(leaves) < 2 or any(leaf.image or leaf.dtype is not np.float32 for leaf in leaves):
            return central
        others = dict(central)
        flat = [others.pop(leaf.name).reshape(-1, leaf.width) for leaf in leaves]
        return others | {_PACKED: np.concatenate(flat, 1)}

    def encode(self, ops: Backend, columns: dict[str, Array]) -> Tree:
        """Each of `parts` as float32, and the flags. The others' actions come later, so they are not among these."""
        parts = self.parts
        flat = []  # what needs no tokenizer
        if _PACKED in columns:
            parts = [self.private] if self.private else []
            flat.append(columns[_PACKED])
        if self.agents:
            flat.append(ops.one_hot(columns[AGENT], len(self.agents) + 1))
        if self.by_agent:
            flat.append(columns[PRESENT])
        return {"parts": tuple(part.encode(ops, columns) for part in parts), "flat": tuple(flat)}

    def others_actions(self, ops: Backend, columns: dict[str, Array]) -> Array:
        return columns[ACTIONS] * ops.rows(ops.asarray(self._others), columns[AGENT])
