"""The agents, across a runner's envs, that use one policy. They act in one batch, each on its own clock."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl import tree
from ray_rl.envs.games import Agent, Ending, Prompt
from ray_rl.errors import EnvFault
from ray_rl.fragment import Fragment
from ray_rl.modules.acting import BatchPolicy, Memory
from ray_rl.modules.observations import Columns
from ray_rl.runners.keeping import Use
from ray_rl.runners.ledger import Ledger
from ray_rl.tree import Tree


@dataclass(slots=True)
class Seat:
    """One agent in one episode."""

    env: int
    agent: Agent
    policy: str
    lane: int | None = None  # held from its first action until it leaves
    reward: float = 0.0  # since its last action. What comes before its first is paid with that one
    total: float = 0.0


class Team:
    """A lane is lent to one agent at a time, so there are only as many as there are agents in play at once."""

    def __init__(self, policy: BatchPolicy, use: Use) -> None:
        self._policy, self._blueprint, self._use = policy, policy.blueprint, use
        self._memory = Memory(policy, 0)
        self._lane_count = 0
        self._free: list[int] = []
        self._ledger = Ledger(use.state_interval(policy)) if policy.training else None

    def act(self, seats: Sequence[Seat], prompts: Sequence[Prompt], rng: np.random.Generator | None) -> Sequence[Any]:
        """The env's form of an action for each seat. Acting closes each seat's previous step and opens the next."""
        first = np.array([seat.lane is None for seat in seats])
        lanes = [self._take_lane(seat) if seat.lane is None else seat.lane for seat in seats]
        if first.any():
            self._memory.forget(np.array(lanes)[first])
        obs, previous, state = self._situation(seats, prompts, lanes, first)
        outputs, after = self._policy.forward(obs, previous, state)
        action = self._policy.choose(outputs, rng)
        tree.assign(self._memory.state, lanes, after)
        self._memory.remember(action, lanes=lanes)

        if self._ledger:
            for seat, lane in zip(seats, lanes, strict=True):
                self._ledger.close(lane, seat.reward)
            columns = {
                "inputs": {"obs": obs, **previous},
                "action": action,
                **{column: outputs[output] for column, output in self._use.outputs.items()},
                "first": first,
                "weights_iteration": np.full(len(lanes), self._policy.iteration, np.int32),
                "state": state,
            }
            self._ledger.open(lanes, columns)
        for seat, is_first in zip(seats, first.tolist(), strict=True):
            if not is_first:
                seat.reward = 0.0
        return self._blueprint.actions.to_env(action)

    def leave(self, seats: Sequence[Seat], endings: Sequence[Ending]) -> None:
        """Close these agents' last steps and take back their lanes."""
        cut_short = [(seat, end) for seat, end in zip(seats, endings, strict=True) if not end.terminated]
        seen = [(seat, Prompt(end.obs, None)) for seat, end in cut_short if end.obs is not None]
        self.bootstrap([seat for seat, _ in seen], [prompt for _, prompt in seen], truncated=True)
        for seat, end in zip(seats, endings, strict=True):
            assert seat.lane is not None
            if self._ledger:
                self._ledger.close(seat.lane, seat.reward, terminated=end.terminated, truncated=not end.terminated)
            heapq.heappush(self._free, seat.lane)
            seat.lane, seat.reward = None, 0.0

    def bootstrap(self, seats: Sequence[Seat], prompts: Sequence[Prompt], *, truncated: bool = False) -> None:
        """Close these agents' open steps with what they see now as the successor, leaving their memory as it is."""
        ledger = self._ledger
        waiting = [
            (seat, prompt, seat.lane)
            for seat, prompt in zip(seats, prompts, strict=True)
            if ledger and seat.lane is not None and ledger.is_open(seat.lane)
        ]
        if not (ledger and waiting):
            return
        seats, prompts, lanes = zip(*waiting, strict=True)
        obs, previous, state = self._situation(seats, prompts, list(lanes))
        ledger.follow(lanes, {"inputs": {"obs": obs, **previous}, "state": state})
        for seat, lane in zip(seats, lanes, strict=True):
            ledger.close(lane, seat.reward, truncated=truncated)

    def start_sequences(self) -> None:
        if self._ledger:
            self._ledger.start_sequences()

    def fragment(self) -> Fragment | None:
        return self._ledger.fragment(self._lane_count) if self._ledger else None

    def _situation(
        self, seats: Sequence[Seat], prompts: Sequence[Prompt], lanes: list[int], first: np.ndarray | None = None
    ) -> tuple[Columns, Columns, Tree]:
        """Everything that these seats' next outputs depend on. `first` is given when they are about to act."""
        try:
            obs = self._blueprint.observations.stack([p.obs for p in prompts], [p.mask for p in prompts])
            if first is not None:
                self._blueprint.observations.masks.require_a_choice(obs)
        except EnvFault as fault:
            raise EnvFault(seats[fault.index].env, f"for agent {seats[fault.index].agent!r}, {fault}") from None
        if self._memory.previous:
            rewards = np.array([seat.reward for seat in seats])
            self._memory.remember(reward=rewards if first is None else rewards * ~first, lanes=lanes)
        return obs, tree.select(self._memory.previous, lanes), tree.select(self._memory.state, lanes)

    def _take_lane(self, seat: Seat) -> int:
        if not self._free:
            self._free.append(self._lane_count)
            self._lane_count += 1
            self._memory.add_lane()
        seat.lane = heapq.heappop(self._free)
        return seat.lane
