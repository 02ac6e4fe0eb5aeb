"""The multi-agent sampler. Agents take turns or act together, join and leave, and each counts its own steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ray_rl.core import Episode, Fragment
from ray_rl.core.errors import EnvFault
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.sampling.central import CentralView, with_one_table
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.policy_group import AgentSlot, Group, PolicyGroup
from ray_rl.env_runners.sampling.sampler import Sample, Sampler
from ray_rl.envs.multi_agent import Agent, AgentObservation, Ending, MultiAgentEnvs, Turn
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.exploration import Explorer
from ray_rl.rllib.episodes import MultiAgentHistory

Assign = Callable[[int, Agent, int], str]  # from the env's index, the agent and the episode's id, to a policy


@dataclass
class _OpenEpisode:
    """One env's episode."""

    id: int
    slots: dict[Agent, AgentSlot] = field(default_factory=dict)
    observations: dict[Agent, AgentObservation] = field(default_factory=dict)


class MultiAgentSampler(Sampler):
    def __init__(
        self,
        name: str,
        envs: MultiAgentEnvs,
        policies: dict[str, BatchPolicy],
        monitor: EpisodeMonitor,
        fragment_spec: FragmentSpec,
        assign: Assign,
        explorers: dict[str, Explorer],
        opponents: dict[str, Group],
    ) -> None:
        """`opponents` act for the policies that are not one network each."""
        super().__init__(name, envs.size, monitor, fragment_spec)
        self._envs, self._policies, self._assign, self._explorers = envs, policies, assign, explorers
        self._opponents = opponents
        views: dict[Any, CentralView] = {}
        self._view_of: dict[str, CentralView] = {}  # for each policy that has a central critic
        for policy_id, policy in policies.items():
            spec, inputs = policy.module_spec, policy.module_spec.critic_inputs
            if policy.training and inputs and spec.central:
                seen = spec.model.critic_input, spec.model.max_image_size, str(spec.central.to_json())
                self._view_of[policy_id] = views.setdefault(seen, CentralView(inputs, envs, monitor.warn))
        self._views = list(views.values())

    def reset(self, seeds: Sequence[int]) -> None:
        self._groups: dict[str, Group] = {
            name: PolicyGroup(
                policy, self._fragment_spec, self._explorers[name], self._view_of.get(name), self._monitor.warn
            )
            for name, policy in self._policies.items()
        }
        self._groups |= self._opponents
        self._ids = [np.random.default_rng(seed) for seed in seeds]  # so that a mapping by episode repeats too
        self._episodes: dict[int, _OpenEpisode] = {}
        self._returns = np.zeros(len(seeds))
        with self._locating_faults():
            for index, seed in enumerate(seeds):
                self._begin(index, seed)
        self._unannounced = len(seeds)

    def start_sequences(self) -> None:
        for group in self._groups.values():
            group.start_sequences()

    def sample(self, length: int, rng: np.random.Generator) -> Sample:
        episodes = []
        self._announce()
        with self._locating_faults():
            for _ in range(length):
                for index in self._step(rng):
                    episodes.append(self._end(index))
                    self._begin(index)
                    self._began(index)
            # Agents that are due to act have their successor. Those still waiting for their turn stay open.
            for group, slots, observations in self._about_to_act():
                group.bootstrap(slots, observations)
        return self._fragments(), episodes, length * len(self._episodes)

    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        episodes, env_steps, size = [], 0, len(self._episodes)
        self._announce()
        with self._locating_faults():
            for taken in count(1):
                self._require_an_end(taken - length)
                env_steps += len(self._episodes)
                for index in self._step(rng):
                    episodes.append(self._end(index))
                    if taken < length:
                        self._begin(index)
                        self._began(index)
                if not self._episodes:
                    break
            for index in range(size):
                self._begin(index)
        self._unannounced = size
        return self._fragments(), episodes, env_steps

    def play(self, seeds: Sequence[int], max_steps: int, rng: np.random.Generator | None) -> list[Episode]:
        self.reset(seeds)
        self._announce()
        episodes: dict[int, Episode] = {}
        with self._locating_faults():
            for _ in range(max_steps):
                episodes |= {index: self._end(index) for index in self._step(rng)}
                if not self._episodes:
                    break
        for index in list(self._episodes):
            rewards = self._envs.adapters[index].pending_rewards()
            self._add_rewards(index, rewards)
            if self._monitor.hooks:
                self._monitor.hooks.episodes[index].add_rewards(rewards)
            episodes[index] = self._end(index, capped=True)
        return [episodes[index] for index in range(len(seeds))]

    def _step(self, rng: np.random.Generator | None) -> list[int]:
        """One step of every env that is in play. Returns those whose episodes ended."""
        actions = {index: dict.fromkeys(episode.observations) for index, episode in self._episodes.items()}
        for group, slots, observations in self._about_to_act():
            for slot, action in zip(slots, group.act(slots, observations, rng), strict=True):
                actions[slot.env][slot.agent] = action
        for view in self._views:
            view.acted(actions)
        for index in self._monitor.followed:
            slots_of, seen = self._episodes[index].slots, self._episodes[index].observations
            moves = {agent: Move(slots_of[agent].policy, *seen[agent], own) for agent, own in actions[index].items()}
            self._monitor.acted(index, moves)
        self._lengths[list(actions)] += 1
        with self.in_envs:
            self._envs.act(actions)
            self._monitor.stepped()  # before an AEC env's clean-up steps remove its agents
            turns = {index: self._envs.observe(index) for index in actions}
        ended = [index for index, turn in turns.items() if self._apply_turn(index, turn)]
        if hooks := self._monitor.hooks:
            for index, turn in turns.items():
                news, infos = {*turn.observations, *turn.endings}, self._envs.env_and_info(index)[1]
                step = (
                    actions[index],
                    turn.seen,
                    turn.rewards,
                    {agent: infos[agent] for agent in infos if agent in news},
                )
                left = {agent: ending.terminated for agent, ending in turn.endings.items()}
                flags = {end.terminated for end in turn.endings.values() or [turn.over]} if turn.over else set()
                hooks.stepped(index, step, terminated=flags == {True}, truncated=False in flags, left=left)
        self._monitor.cap(self._returns)
        return ended

    def _fragments(self) -> dict[str, Fragment]:
        fragments = {name: fragment for name, group in self._groups.items() if (fragment := group.fragment())}
        for view in self._views:
            fragments |= with_one_table(
                {name: each for name, each in fragments.items() if self._view_of.get(name) is view}
            )
        return fragments

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return Turn(self._episodes[index].observations).seen, self._envs.env_and_info(index)[1]

    def _apply_turn(self, index: int, turn: Turn) -> bool:
        """Add the turn's rewards, and close the steps of agents that left. Returns whether the episode is over."""
        episode = self._episodes[index]
        self._add_rewards(index, turn.rewards)
        for view in self._views:
            view.observed(index, turn)
        if turn.endings or turn.over:
            endings = ((slot, turn.endings.get(agent, turn.over)) for agent, slot in episode.slots.items())
            leaving = [(slot, end) for slot, end in endings if end and slot.lane is not None]
            for group, slots, ends in self._by_group(leaving):
                if turn.over:
                    group.leave(slots, ends)
                else:
                    group.leave_early(slots, ends)
        episode.observations = turn.observations
        return turn.over is not None

    def _add_rewards(self, index: int, rewards: dict[Agent, Any]) -> None:
        for agent, reward in rewards.items():
            slot = self._slot(index, agent)
            slot.total += float(reward)
            if slot.last_step is None:
                slot.reward += float(reward)
            elif reward:
                self._groups[slot.policy].pay_late(slot, float(reward))
        self._returns[index] += sum(rewards.values())
        if index in self._monitor.followed:
            self._monitor.paid(index, rewards)

    def _about_to_act(self) -> list[tuple[Group, Sequence[AgentSlot], Sequence[AgentObservation]]]:
        return self._by_group(
            (self._slot(index, agent), observation)
            for index, episode in sorted(self._episodes.items())
            for agent, observation in episode.observations.items()
        )

    def _by_group(self, pairs: Iterable[tuple[AgentSlot, AgentObservation | Ending]]) -> list[Any]:
        """For each policy group that has any: the group, its slots, and the item paired with each slot."""
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair[0].policy].append(pair)
        return [(group, *zip(*groups[name], strict=True)) for name, group in self._groups.items() if name in groups]

    def _slot(self, index: int, agent: Agent, episode: _OpenEpisode | None = None) -> AgentSlot:
        episode = episode or self._episodes[index]
        if agent not in episode.slots:
            episode.slots[agent] = AgentSlot(index, agent, self._assign(index, agent, episode.id), episode.id)
        return episode.slots[agent]

    def _begin(self, index: int, seed: int | None = None) -> None:
        self._lengths[index], self._returns[index] = 0, 0.0
        self._episodes[index] = _OpenEpisode(int(self._ids[index].integers(2**31)))
        for view in self._views:
            view.begin(index)
        if self._monitor.hooks:
            episode = self._episodes[index]
            history = MultiAgentHistory(lambda agent: self._slot(index, agent, episode).policy)
            history.id_ = history.episode_id = episode.id  # as a mapping function sees it
            self._monitor.hooks.created(index, history)
        with self.in_envs:
            self._envs.reset(index, seed)
            turn = self._envs.observe(index)
        if self._apply_turn(index, turn):
            raise EnvFault(index, "the episode was over as soon as it was reset")
        if self._monitor.hooks:
            self._monitor.hooks.episodes[index].add_rewards(turn.rewards)

    def _end(self, index: int, *, capped: bool = False) -> Episode:
        slots = self._episodes.pop(index).slots
        policy_returns, snapshot = defaultdict(list), None
        for slot in slots.values():
            policy_returns[slot.policy].append(slot.total)
            snapshot = snapshot or slot.snapshot
            if slot.last_step:
                self._groups[slot.policy].settle(slot)
        episode = Episode(
            total_return=float(self._returns[index]),
            length=int(self._lengths[index]),
            policy_returns=dict(policy_returns),
            capped=capped,
            snapshot=snapshot,
            agent_returns={str(agent): slot.total for agent, slot in slots.items()},
        )
        return self._monitor.ended(index, episode)
