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
PRESENT, ACTIONS = f"{CENTRAL}/present", f"{CENTRAL}/actions"


@dataclass(frozen=True)
class CentralSpaces:
    agents: list[str]
    observations: list[Any]  # the state's space, or each agent's
    actions: list[Any]  # each agent's for a Q-function, and none for a value

    def to_json(self) -> dict[str, Any]:
        both = {name: [space_to_json(space) for space in getattr(self, name)] for name in ("observations", "actions")}
        return {"agents": self.agents, **both}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "CentralSpaces":
        return cls(data["agents"], *([*map(space_from_json, data[name])] for name in ("observations", "actions")))


def without_keys(space: Any, keys: Collection[str]) -> Any:
    if not (keys and isinstance(space, spaces.Dict)):
        return space
    return spaces.Dict([(key, inner) for key, inner in space.items() if key not in keys])


class CriticInputs:
    def __init__(self, observation_space: Any, model: ModelSettings, central: CentralSpaces | None) -> None:
        convert = partial(Observations, max_image_size=model.max_image_size, by_bounds=True)
        own = [(key, observation_space[key]) for key in model.critic_only_keys]
        self.private = convert(spaces.Dict(own), root="private") if own else None
        shared = central.observations if central else []
        self.central = [convert(space, root=f"{CENTRAL}/{number}") for number, space in enumerate(shared)]
        self.parts = [self.private, *self.central] if self.private else self.central
        self.agents, self.by_agent = central.agents if central else [], model.critic_input == "all"
        self.action_spaces = central.actions if central else []
        self.action_widths = [spaces.flatdim(space) for space in self.action_spaces]
        # For each agent, 0 on the entries of its own action.
        self._others = 1 - np.eye(len(self.agents) + 1, len(self.action_widths), dtype=np.float32)
        self._others = self._others.repeat(self.action_widths, 1)

    @property
    def flags_width(self) -> int:
        """Of the flags that say which agent this is and, with `all`, which are in play."""
        return len(self.agents) * (1 + self.by_agent) + 1 if self.agents else 0

    def stack(self, observations: Sequence[Any]) -> Columns:
        """The columns that come from agents' own observations."""
        return self.private.stack(observations) if self.private else {}

    def central_zeros(self, *batch: int) -> Columns:
        widths = {PRESENT: len(self.agents) * self.by_agent, ACTIONS: sum(self.action_widths)}
        columns: Columns = {name: np.zeros((*batch, width), np.float32) for name, width in widths.items() if width}
        return columns | {name: column for part in self.central for name, column in part.zeros(*batch).items()}

    def zeros(self, *batch: int) -> Columns:
        columns = self.central_zeros(*batch) | (self.private.zeros(*batch) if self.private else {})
        return columns | ({AGENT: np.zeros(batch, np.int64)} if self.agents else {})

    def encode(self, ops: Backend, columns: dict[str, Array]) -> Tree:
        """Each of `parts` as float32, and the flags. The others' actions come later, so they are not among these."""
        flags = [ops.one_hot(columns[AGENT], len(self.agents) + 1)] if self.agents else []
        flags += [columns[PRESENT]] if self.by_agent else []
        return {"parts": tuple(part.encode(ops, columns) for part in self.parts), "flags": tuple(flags)}

    def others_actions(self, ops: Backend, columns: dict[str, Array]) -> Array:
        return columns[ACTIONS] * ops.rows(ops.asarray(self._others), columns[AGENT])
