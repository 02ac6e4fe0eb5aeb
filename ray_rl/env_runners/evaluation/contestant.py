"""Who plays a round in the places of a pool's own policies."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray_rl.core import Weights
from ray_rl.env_runners.sampling.scripted import Player
from ray_rl.envs.turn import Agent
from ray_rl.modules.module_spec import ModuleSpec

_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Contestant:
    """All the policies of its episodes, in the form that a runner's spec has them. The pool's opponents are among them,
    and keep the pool's weights.
    """

    name: str
    module_specs: dict[str, ModuleSpec]
    weights: dict[str, Weights]  # of its own policies. A heuristic has none
    scripted: dict[str, Player]
    policy_mapping: Any

    @property
    def policies(self) -> list[str]:
        return [*self.module_specs, *self.scripted]

    @property
    def label(self) -> str:
        """Its name, as a file's may have it."""
        return re.sub(r"[^A-Za-z0-9]+", "-", self.name).strip("-")[-_LONGEST_LABEL:] or "contestant"


def iteration_of(weights: Mapping[str, Weights], contestant: Contestant | None) -> int:
    """That of the weights that are scored, or 0 for a heuristic."""
    scored = contestant.weights if contestant else weights
    return next((each.iteration for each in scored.values()), 0)


@dataclass(frozen=True)
class AgentTable:
    """A policy mapping that also has a policy for the agents that an env adds without having listed them."""

    policies: dict[Agent, str]
    default: str

    def __call__(self, agent: Agent) -> str:
        return self.policies.get(agent, self.default)
