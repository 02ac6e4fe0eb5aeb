"""Following single episodes step by step, for a video's trace or to play one again."""

import zlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import tree
from ray_rl.envs.turn import Agent


class Move(NamedTuple):
    """What one agent saw and did, both as the env has them."""

    policy: str
    obs: Any
    mask: Any  # from the info dict, or None
    action: Any


class ActionLog:
    """An episode's actions, and a checksum of its observations and rewards that shows whether a replay is the same."""

    def __init__(self) -> None:
        self.steps: list[dict[Agent, tuple[str, Any]]] = []  # each agent's policy and action
        self.checksum = 0

    def acted(self, moves: Mapping[Agent, Move]) -> None:
        """The env is about to take a step. A single agent has the id None."""
        self.steps.append({agent: (move.policy, deepcopy(move.action)) for agent, move in moves.items()})
        for agent, move in moves.items():
            self._count(agent, move.obs)

    def paid(self, rewards: Mapping[Agent, float]) -> None:
        for agent, reward in rewards.items():
            self._count(agent, float(reward))

    def _count(self, agent: Agent, value: Any) -> None:
        start = zlib.crc32(repr((len(self.steps), agent)).encode())
        self.checksum += sum(zlib.crc32(np.asarray(leaf).tobytes(), start) for leaf in tree.leaves(value))
