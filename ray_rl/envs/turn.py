"""What one env shows its agents after a reset or a step. A single agent has the id None."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ray_rl.core.errors import EnvFault

Agent = Hashable


def agent_fault(index: int, agent: Agent, fault: EnvFault) -> EnvFault:
    """The fault as that of this env, and of this agent if it has several."""
    return EnvFault(index, str(fault) if agent is None else f"for agent {agent!r}, {fault}")


class AgentObservation(NamedTuple):
    """An agent's observation, with its action mask."""

    obs: Any
    mask: Any  # from its info dict, or None


class Ending(NamedTuple):
    terminated: bool  # otherwise it was truncated
    obs: Any = None  # the final observation, if the env returned one
    mask: Any = None  # that came with it


@dataclass(slots=True)
class Turn:
    """The observations, rewards and episode endings that followed the last actions."""

    observations: dict[Agent, AgentObservation] = field(default_factory=dict)  # the agents that must act now
    rewards: dict[Agent, Any] = field(default_factory=dict)
    endings: dict[Agent, Ending] = field(default_factory=dict)
    over: Ending | None = None  # how the episode ended for any agent that has no ending of its own
    infos: dict[Agent, Any] = field(default_factory=dict)  # those that a multi-agent env gave in this very turn
    life_lost: bool = False  # a single agent's return ends here, though its episode may go on
    lost: bool = False  # the env will never answer what it was asked, so this turn holds nothing else

    @property
    def seen(self) -> dict[Agent, Any]:
        """Every observation in it, final ones included."""
        finals = {agent: ending.obs for agent, ending in self.endings.items() if ending.obs is not None}
        return finals | {agent: each.obs for agent, each in self.observations.items()}

    def showing(self, seen: Mapping[Agent, Any]) -> "Turn":
        """The same turn, with these observations in place of its own."""
        observations = {agent: each._replace(obs=seen[agent]) for agent, each in self.observations.items()}
        endings = {agent: ending._replace(obs=seen.get(agent)) for agent, ending in self.endings.items()}
        return Turn(observations, self.rewards, endings, self.over, self.infos)
