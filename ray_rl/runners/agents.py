"""Multi-agent lanes. Agents take turns or act together, join and leave, and each keeps its own clock."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_rl.envs.games import Agent, Ending, Games, Prompt, Turn
from ray_rl.errors import EnvFault
from ray_rl.fragment import Episode
from ray_rl.modules.acting import BatchPolicy
from ray_rl.runners.keeping import Use
from ray_rl.runners.lanes import Lanes, Sample
from ray_rl.runners.team import Seat, Team
from ray_rl.runners.watcher import Watcher

Assign = Callable[[int, Agent, int], str]  # from the env's index, the agent and the episode's id, to a policy

_LATE_REWARD = "An agent was paid after it had ended, or never acted. Returns count that; no action learns from it."


@dataclass
class _Table:
    """One env's episode."""

    id: int
    seats: dict[Agent, Seat] = field(default_factory=dict)
    prompts: dict[Agent, Prompt] = field(default_factory=dict)


class AgentLanes(Lanes):
    def __init__(
        self, name: str, games: Games, policies: dict[str, BatchPolicy], watcher: Watcher, use: Use, assign: Assign
    ) -> None:
        super().__init__(name, games.size, watcher, use)
        self._games, self._policies, self._assign = games, policies, assign

    def reset(self, seeds: Sequence[int]) -> None:
        self._teams = {name: Team(policy, self._use) for name, policy in self._policies.items()}
        self._ids = [np.random.default_rng(seed) for seed in seeds]  # so that a mapping by episode repeats too
        self._tables: dict[int, _Table] = {}
        self._returns = np.zeros(len(seeds))
        with self._locating_faults():
            for index, seed in enumerate(seeds):
                self._begin(index, seed)
        self._unannounced = len(seeds)

    def start_sequences(self) -> None:
        for team in self._teams.values():
            team.start_sequences()

    def sample(self, length: int, rng: np.random.Generator) -> Sample:
        episodes = []
        self._announce()
        with self._locating_faults():
            for _ in range(length):
                for index in self._step(rng):
                    episodes.append(self._end(index))
                    self._begin(index)
                    self._watcher.began(index)
            # Agents that are due to act have their successor. Those still waiting for their turn stay open.
            for team, seats, prompts in self._due():
                team.bootstrap(seats, prompts)
        fragments = {name: fragment for name, team in self._teams.items() if (fragment := team.fragment())}
        return fragments, episodes, length * len(self._tables)

    def play(self, seeds: Sequence[int], max_steps: int, rng: np.random.Generator | None) -> list[Episode]:
        self.reset(seeds)
        self._announce()
        episodes: dict[int, Episode] = {}
        with self._locating_faults():
            for _ in range(max_steps):
                episodes |= {index: self._end(index) for index in self._step(rng)}
                if not self._tables:
                    break
        for index in list(self._tables):
            self._pay(index, self._games.games[index].unpaid())
            episodes[index] = self._end(index, capped=True)
        return [episodes[index] for index in range(len(seeds))]

    def _step(self, rng: np.random.Generator | None) -> list[int]:
        """One step of every env that is in play. Gives those whose episodes ended."""
        actions: dict[int, dict[Agent, Any]] = {index: dict.fromkeys(t.prompts) for index, t in self._tables.items()}
        for team, seats, prompts in self._due():
            for seat, action in zip(seats, team.act(seats, prompts, rng), strict=True):
                actions[seat.env][seat.agent] = action
        self._lengths[list(actions)] += 1
        with self.in_envs:
            self._games.act(actions)
            self._watcher.stepped()  # before an AEC env's clean-up steps take its agents off the board
            turns = {index: self._games.observe(index) for index in actions}
        ended = [index for index, turn in turns.items() if self._settle(index, turn)]
        self._watcher.cap(self._returns)
        return ended

    def _settle(self, index: int, turn: Turn) -> bool:
        """Pay the turn's rewards and see off the agents that left. Says whether the episode is over."""
        table = self._tables[index]
        self._pay(index, turn.rewards)
        if turn.endings or turn.over:
            endings = (turn.endings.get(agent, turn.over) for agent in table.seats)
            leaving = [
                (s, end) for s, end in zip(table.seats.values(), endings, strict=True) if end and s.lane is not None
            ]
            for team, seats, ends in self._by_team(leaving):
                team.leave(seats, ends)
        table.prompts = turn.prompts
        return turn.over is not None

    def _pay(self, index: int, rewards: dict[Agent, Any]) -> None:
        for agent, reward in rewards.items():
            seat = self._seat(index, agent)
            seat.reward += float(reward)
            seat.total += float(reward)
        self._returns[index] += sum(rewards.values())

    def _due(self) -> list[tuple[Team, Sequence[Seat], Sequence[Prompt]]]:
        return self._by_team(
            (self._seat(index, agent), prompt)
            for index, table in sorted(self._tables.items())
            for agent, prompt in table.prompts.items()
        )

    def _by_team(self, pairs: Iterable[tuple[Seat, Prompt | Ending]]) -> list[Any]:
        """For each team that has any: the team, its seats, and what goes with each of them."""
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair[0].policy].append(pair)
        return [(team, *zip(*groups[name], strict=True)) for name, team in self._teams.items() if name in groups]

    def _seat(self, index: int, agent: Agent) -> Seat:
        table = self._tables[index]
        if agent not in table.seats:
            table.seats[agent] = Seat(index, agent, self._assign(index, agent, table.id))
        return table.seats[agent]

    def _begin(self, index: int, seed: int | None = None) -> None:
        self._lengths[index], self._returns[index] = 0, 0.0
        self._tables[index] = _Table(int(self._ids[index].integers(2**31)))
        with self.in_envs:
            self._games.reset(index, seed)
            turn = self._games.observe(index)
        if self._settle(index, turn):
            raise EnvFault(index, "the episode was over as soon as it was reset")

    def _end(self, index: int, *, capped: bool = False) -> Episode:
        policy_returns = defaultdict(list)
        for seat in self._tables.pop(index).seats.values():
            policy_returns[seat.policy].append(seat.total)
            if seat.reward and seat.lane is None and self._policies[seat.policy].training:
                self._watcher.warn(_LATE_REWARD)
        episode = Episode(float(self._returns[index]), int(self._lengths[index]), dict(policy_returns), capped=capped)
        return self._watcher.ended(index, episode)
