"""A video's trace: what each agent did and earned at each step, and what its policy made of the situation."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_rl.config import limits
from ray_rl.core import Tree, tree
from ray_rl.core.fragment import concatenate
from ray_rl.env_runners.computed_columns import ComputedSpec
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.inspection import Inspector
from ray_rl.env_runners.filming.traced_columns import TracedColumns
from ray_rl.envs.turn import Agent, Ending
from ray_rl.modules.acting import BatchPolicy, LaneMemory

_BATCH = 128  # steps that a policy without memory is asked about at a time
_FACTS = 5  # numbers in an item besides the policy's outputs

Item = dict[str, Any]


@dataclass
class _Agent:
    memory: LaneMemory | None  # its own, since acting need not keep up that of the value
    columns: TracedColumns | None
    last: Item


@dataclass
class _Waiting:
    inspector: Inspector
    no_state: Tree  # the empty state of a policy without memory
    items: list[Item] = field(default_factory=list)
    inputs: list[Tree] = field(default_factory=list)


class Trace:
    """Agents whose policy is not among `policies`, such as scripted ones, have only their moves.

    A reward counts for the agent's last action, or for its first if it has had none.
    """

    def __init__(self, policies: Mapping[str, BatchPolicy], computed: ComputedSpec) -> None:
        self._computed = computed
        self._policies = {name: policy for name, policy in policies.items() if not policy.module_spec.heuristic}
        self._items: list[Item] = []
        self._agents: dict[Agent, _Agent] = {}
        self._early: dict[Agent, float] = defaultdict(float)
        self._waiting: dict[str, _Waiting] = {}
        self._step = 0
        self._numbers = 0
        self._full = False

    def acted(self, moves: Mapping[Agent, Move]) -> None:
        self._full = self._numbers >= limits.TRACE_NUMBERS
        if not self._full:
            for agent, move in moves.items():
                self._add(agent, move)
        self._step += 1

    def paid(self, rewards: Mapping[Agent, float]) -> None:
        if self._full:
            return
        for agent, reward in rewards.items():
            if agent in self._agents:
                self._agents[agent].last["reward"] += float(reward)
            else:
                self._early[agent] += float(reward)

    def left(self, endings: Mapping[Agent, Ending]) -> None:
        if self._full:
            return
        for name, ending in endings.items():
            agent = self._agents.get(name)
            if agent and agent.columns:
                observations = self._policies[agent.last["policy"]].module_spec.observations
                obs = None if ending.obs is None else observations.stack([ending.obs])
                agent.columns.left(obs, terminated=ending.terminated)

    def flush(self) -> None:
        """Ask about the steps that wait. It must be called before a policy gets other weights."""
        for waiting in self._waiting.values():
            self._fill(waiting, waiting.no_state)
        self._waiting = {}
        for agent in self._agents.values():
            if agent.columns:
                agent.columns.flush()

    def to_json(self, fps: float) -> bytes:
        self.flush()
        document = {"fps": fps, "complete": not self._full, "steps": self._items}
        return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()

    def _add(self, agent: Agent, move: Move) -> None:
        item = {
            "step": self._step,
            "agent": _plain(agent),
            "policy": move.policy,
            "action": _plain(move.action),
            "reward": self._early.pop(agent, 0.0),
        }
        policy = self._policies.get(move.policy)
        if agent not in self._agents:
            memory = LaneMemory(policy, 1) if policy else None
            columns = TracedColumns.of(self._computed, policy) if policy else None
            self._agents[agent] = _Agent(memory, columns, last={"reward": 0.0})
        if policy:
            self._inspect(policy, self._agents[agent], move, item)
            self._numbers += policy.module_spec.actions.dist_size
        self._agents[agent].last = item
        self._items.append(item)
        self._numbers += _FACTS

    def _inspect(self, policy: BatchPolicy, agent: _Agent, move: Move, item: Item) -> None:
        memory = agent.memory
        module_spec = policy.module_spec
        assert memory
        memory.set_previous(reward=agent.last["reward"])
        if not policy.use_memory:
            memory.reset(0)
        if move.policy not in self._waiting:
            self._waiting[move.policy] = _Waiting(Inspector(policy), memory.state)
        waiting = self._waiting[move.policy]
        obs = module_spec.observations.stack([move.obs], [move.mask])
        if agent.columns:
            agent.columns.acted(obs, move.action, item)
        waiting.items.append(item)
        waiting.inputs.append(tree.apply(np.copy, {"obs": obs, **memory.previous}))
        if policy.network.recurrent:
            memory.state = tree.apply(np.array, self._fill(waiting, memory.state))
        elif len(waiting.items) >= _BATCH:
            self._fill(waiting, waiting.no_state)
        if memory.previous:
            memory.set_previous(module_spec.actions.from_env([move.action]))

    def _fill(self, waiting: _Waiting, state: Tree) -> Tree:
        if waiting.items:
            found, state = waiting.inspector.inspect(concatenate(waiting.inputs), state)
            for item, own in zip(waiting.items, found, strict=True):
                item |= {key: _plain(value, rounded=True) for key, value in own.items() if key != "action"}
            waiting.items = []
            waiting.inputs = []
        return state


def _plain(value: Any, *, rounded: bool = False) -> Any:
    """The value as JSON can hold it. An infinity, such as an illegal action's Q, is None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(inner, rounded=rounded) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, rounded=rounded) for inner in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return float(f"{value:.6g}") if rounded else value
    return value if isinstance(value, int | str | None) else str(value)
