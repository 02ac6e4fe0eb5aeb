"""Following single episodes step by step, for a video's trace or to play one again."""

import zlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from ray_rl.core.scenario import checksum
from ray_rl.envs.turn import Agent, AgentObservation


class Move(NamedTuple):
    """What one agent saw and did, both as the env has them."""

    policy: str
    obs: Any
    mask: Any  # from the info dict, or None
    action: Any


@dataclass
class LoggedStep:
    """The checksums show whether a replay is the same. A single agent has the id None."""

    policies: dict[Agent, str]
    actions: dict[Agent, Any]
    sights: int  # of the observations and masks before it
    rewards: int = 0  # of those after it


class ActionLog:
    """The first `limit` steps of an episode."""

    def __init__(self, limit: int) -> None:
        self.steps: list[LoggedStep] = []
        self._limit = limit
        self._full = False

    def acted(self, moves: Mapping[Agent, Move]) -> None:
        """The env is about to take a step."""
        self._full = len(self.steps) == self._limit
        if not self._full:
            policies = {agent: move.policy for agent, move in moves.items()}
            actions = {agent: deepcopy(move.action) for agent, move in moves.items()}
            self.steps.append(LoggedStep(policies, actions, checksum_of_sights(moves)))

    def paid(self, rewards: Mapping[Agent, float]) -> None:
        if self.steps and not self._full:
            self.steps[-1].rewards += checksum_of_rewards(rewards)


def checksum_of_sights(by_agent: Mapping[Agent, Move | AgentObservation]) -> int:
    return checksum({repr(agent): (each.obs, each.mask) for agent, each in by_agent.items()})


def checksum_of_rewards(rewards: Mapping[Agent, float]) -> int:
    return sum(zlib.crc32(repr((agent, float(reward))).encode()) for agent, reward in rewards.items())
