"""The multi-agent sampler. Agents take turns or act together, join and leave, and each counts its own steps."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ray_rl.core import Episode, Fragment
from ray_rl.core.errors import EnvFault
from ray_rl.core.scenario import Scenario, checksum
from ray_rl.core.seeds import SeedStream, generator
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.hooks import EpisodeHooks
from ray_rl.env_runners.sampling.central import CentralView, with_one_table
from ray_rl.env_runners.sampling.extra_columns import read_info_entry
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.info_metrics import AgentInfoMetrics
from ray_rl.env_runners.sampling.policy_group import AgentSlot, Group, PolicyGroup
from ray_rl.env_runners.sampling.sampler import Sample, Sampler
from ray_rl.envs.multi_agent import COMMON, MultiAgentEnvs
from ray_rl.envs.protocol import Envs
from ray_rl.envs.returned import info_entry
from ray_rl.envs.turn import Agent, AgentObservation, Ending, Turn, agent_fault
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.exploration import Explorer

Assign = Callable[[int, Agent, int], str]  # from the env's index, the agent and the episode's id, to a policy


@dataclass
class OpenEpisode:
    """One env's episode."""

    id: int
    noise_seed: int | None = None  # from which each agent's noise follows, in an evaluation episode that explores
    start: int = 0  # in evaluation, a checksum of the first observations
    slots: dict[Agent, AgentSlot] = field(default_factory=dict)
    observations: dict[Agent, AgentObservation] = field(default_factory=dict)
    final_infos: Mapping[Agent, Any] = field(default_factory=dict)  # those that came with its end
    copies: int = 1  # how many times it counts
    noiseless: bool = False


class MultiAgentSampler(Sampler):
    _infos: AgentInfoMetrics

    def __init__(
        self,
        *,
        name: str,
        envs: Envs,
        policies: dict[str, BatchPolicy],
        explorers: dict[str, Explorer],
        opponents: dict[str, Group],
        assign: Assign,
        monitor: EpisodeMonitor,
        fragment_spec: FragmentSpec,
        info_metrics: Mapping[str, str] | None = None,
        rivals: Collection[str] = (),
    ) -> None:
        """`opponents` act for the policies that are not one network each. The infos of `rivals` are in no metric."""
        super().__init__(name, envs.size, monitor, AgentInfoMetrics(info_metrics or {}, monitor.warn), fragment_spec)
        self._rivals = rivals
        self._envs = envs
        self._policies = policies
        self._assign = assign
        self._explorers = explorers
        self._opponents = opponents
        self._learning = {policy_id for policy_id, policy in policies.items() if policy.training}
        views: dict[Any, CentralView] = {}
        self._view_of: dict[str, CentralView] = {}  # for each policy that has a central critic
        for policy_id, policy in policies.items():
            spec = policy.module_spec
            inputs = policy.module_spec.critic_inputs
            if policy.training and inputs and spec.central:
                assert isinstance(envs, MultiAgentEnvs)
                seen = spec.model.critic_input, spec.model.max_image_size, str(spec.central.to_json())
                self._view_of[policy_id] = views.setdefault(seen, CentralView(inputs, envs, monitor.warn))
        self._views = list(views.values())

    def reset(self, seeds: Sequence[int]) -> None:
        self._start([Scenario(seed) for seed in seeds], explore=False)

    def _start(self, scenarios: Sequence[Scenario], *, explore: bool) -> None:
        self._start_afresh([scenario.seed for scenario in scenarios])
        with self._locating_faults():
            for index, scenario in enumerate(scenarios):
                self._begin(index, scenario, explore=explore)
        self._unannounced = len(scenarios)

    def _start_afresh(self, seeds: Sequence[int]) -> None:
        """Forget every episode and step."""
        self._groups: dict[str, Group] = {}
        for name, policy in self._policies.items():
            self._groups[name] = PolicyGroup(
                policy,
                self._fragment_spec,
                self._explorers[name],
                self._view_of.get(name),
                self._monitor.warn,
                out_of_step=self._envs.out_of_step,
            )
        self._groups |= self._opponents
        # These are seeded so that a mapping by episode repeats too.
        self._episode_ids = [np.random.default_rng(seed) for seed in seeds]
        self._episodes: dict[int, OpenEpisode] = {}
        self._returns = np.zeros(len(seeds))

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
            for group, slots, observations in self._about_to_act(self._episodes):
                group.bootstrap(slots, observations)
        self._infos.report_missing()
        return Sample(self._fragments(), episodes, length * len(self._episodes))

    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        episodes = []
        env_steps = 0
        size = len(self._episodes)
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
        self._infos.report_missing()
        return Sample(self._fragments(), episodes, env_steps)

    def play(self, scenarios: Sequence[Scenario], max_steps: int, explore: bool) -> list[Episode]:
        self._start(scenarios, explore=explore)
        for episode in self._episodes.values():
            episode.start = checksum(Turn(episode.observations).seen)
        self._announce()
        episodes: dict[int, Episode] = {}
        with self._locating_faults():
            for _ in range(max_steps):
                for index in self._step(None):
                    episodes[index] = self._end(index)
                if not self._episodes:
                    break
            for index in list(self._episodes):
                episodes[index] = self._cut_off(index)
        self._infos.report_missing()
        return [episodes[index] for index in range(len(scenarios))]

    def finish_episodes(self, max_steps: int, rng: np.random.Generator) -> list[Episode]:
        episodes: list[Episode] = []
        with self._locating_faults():
            while any(0 < self._lengths[index] < max_steps for index in self._episodes):
                episodes += [self._end(index) for index in self._step(rng)]
        return episodes

    def _cut_off(self, index: int) -> Episode:
        """Agents that are waiting for their turn get the reward and the info of their last step first."""
        assert isinstance(self._envs, MultiAgentEnvs)
        rewards = self._envs.pending_rewards(index)
        self._add_rewards(index, rewards)
        if self._monitor.hooks:
            self._monitor.hooks.paid(index, rewards)
        infos = {agent: info for agent, info in self._envs.adapters[index].infos().items() if agent in rewards}
        self._measure(index, infos)
        self._episodes[index].final_infos = infos
        return self._end(index, capped=True)

    def _step(self, rng: np.random.Generator | None) -> list[int]:
        """One step of every env that is in play. Returns those whose episodes ended."""
        actions = self._choose(self._episodes, rng)
        ids = list(actions)
        self._lengths[ids] += 1
        with self.in_envs:
            self._envs.send(ids, list(actions.values()))
            self._monitor.stepped()  # before a turn-based env's clean-up steps remove its agents
            turns = self._envs.receive().turns()
        return self._take_turns(turns, actions)

    def _choose(self, ids: Collection[int], rng: np.random.Generator | None) -> dict[int, dict[Agent, Any]]:
        """For each of these envs, the action of each agent whose turn it is."""
        actions = {index: dict.fromkeys(self._episodes[index].observations) for index in ids}
        for group, slots, observations in self._about_to_act(ids):
            for slot, action in zip(slots, group.act(slots, observations, rng), strict=True):
                actions[slot.env][slot.agent] = action
        for view in self._views:
            view.acted(actions)
        for index in self._monitor.followed:
            if index in actions:
                self._monitor.acted(index, self._moves(index, actions[index]))
        return actions

    def _take_turns(self, turns: Mapping[int, Turn], actions: Mapping[int, dict[Agent, Any]]) -> list[int]:
        """These are envs' answers to the `actions`. Returns the envs whose episodes ended."""
        for index, turn in turns.items():
            if self._infos.reductions:
                self._measure(index, turn.infos)
            self._apply_turn(index, turn)
        if self._monitor.hooks:
            for index, turn in turns.items():
                self._tell_hooks(self._monitor.hooks, index, actions[index], turn)
        self._monitor.cap(self._returns)
        return [index for index, turn in turns.items() if turn.over]

    def _measure(self, index: int, infos: Mapping[Agent, Any]) -> None:
        """An agent's infos count from its first action until it leaves, which is while it has a lane."""
        slots = self._episodes[index].slots
        counted = {}
        for agent, info in infos.items():
            slot = slots.get(agent)
            if agent == COMMON or (slot and slot.lane is not None and slot.policy not in self._rivals):
                counted[agent] = info
        self._infos.stepped(index, counted)

    def _moves(self, index: int, actions: dict[Agent, Any]) -> dict[Agent, Move]:
        episode = self._episodes[index]
        moves = {}
        for agent, action in actions.items():
            obs, mask = episode.observations[agent]
            moves[agent] = Move(episode.slots[agent].policy, obs, mask, action)
        return moves

    def _tell_hooks(self, hooks: EpisodeHooks, index: int, actions: dict[Agent, Any], turn: Turn) -> None:
        """An episode has terminated if all the agents that ended with it did. Otherwise it was truncated."""
        _, infos = self._envs.env_and_info(index)
        with_news = {*turn.observations, *turn.endings}
        terminated = False
        if turn.over:
            terminated = all(ending.terminated for ending in turn.endings.values() or [turn.over])
        hooks.stepped(
            index,
            action=actions,
            obs=turn.seen,
            reward=turn.rewards,
            info={agent: info for agent, info in infos.items() if agent in with_news},
            terminated=terminated,
            truncated=turn.over is not None and not terminated,
            left={agent: ending.terminated for agent, ending in turn.endings.items()},
        )

    def _fragments(self) -> dict[str, Fragment]:
        fragments = {}
        for name, group in self._groups.items():
            if fragment := group.fragment():
                fragments[name] = fragment
        for view in self._views:
            sharing = {name: each for name, each in fragments.items() if self._view_of.get(name) is view}
            fragments |= with_one_table(sharing)
        return fragments

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return Turn(self._episodes[index].observations).seen, self._envs.env_and_info(index)[1]

    def _apply_turn(self, index: int, turn: Turn) -> None:
        """Add the turn's rewards, and close the steps of agents that left."""
        episode = self._episodes[index]
        self._add_rewards(index, turn.rewards)
        if self._fragment_spec.from_info:
            self._read_infos(index, turn)
        for view in self._views:
            view.observed(index, turn)
        if turn.life_lost:
            slot = episode.slots[None]
            self._groups[slot.policy].lose_life(slot, turn.seen[None])
        if turn.endings or turn.over:
            episode.final_infos = turn.infos if turn.over else {}
            leaving = []
            for agent, slot in episode.slots.items():
                ending = turn.endings.get(agent, turn.over)
                if ending and slot.lane is not None:
                    leaving.append((slot, ending))
            if index in self._monitor.followed:
                self._monitor.left(index, {slot.agent: ending for slot, ending in leaving})
            for group, slots, endings in self._by_group(leaving):
                if turn.over:
                    group.leave(slots, endings)
                else:
                    group.leave_early(slots, endings)
        episode.observations = turn.observations

    def _read_infos(self, index: int, turn: Turn) -> None:
        """Note the extra columns of the steps that this turn completes: those of agents that act again or leave."""
        for agent, slot in self._episodes[index].slots.items():
            completes = turn.over or agent in turn.observations or agent in turn.endings
            if not completes or slot.lane is None or slot.policy not in self._learning:
                continue
            slot.from_info = {}
            for name, column in self._fragment_spec.from_info.items():
                entry = info_entry(turn.infos.get(agent), column.key)
                try:
                    slot.from_info[name] = read_info_entry(name, column, entry, index)
                except EnvFault as fault:
                    raise agent_fault(index, agent, fault) from None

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

    def _about_to_act(self, ids: Iterable[int]) -> list[tuple[Group, Sequence[AgentSlot], Sequence[AgentObservation]]]:
        pairs = []
        for index in sorted(ids):
            for agent, observation in self._episodes[index].observations.items():
                pairs.append((self._slot(index, agent), observation))
        return self._by_group(pairs)

    def _by_group(self, pairs: Iterable[tuple[AgentSlot, AgentObservation | Ending]]) -> list[Any]:
        """For each policy group that has any: the group, its slots, and the item paired with each slot."""
        by_policy = defaultdict(list)
        for pair in pairs:
            by_policy[pair[0].policy].append(pair)
        found = []
        for name, group in self._groups.items():
            if name in by_policy:
                slots, items = zip(*by_policy[name], strict=True)
                found.append((group, slots, items))
        return found

    def _slot(self, index: int, agent: Agent, episode: OpenEpisode | None = None) -> AgentSlot:
        episode = episode or self._episodes[index]
        if agent not in episode.slots:
            slot = AgentSlot(index, agent, self._assign(index, agent, episode.id), episode.id)
            slot.copies = episode.copies
            if episode.noise_seed is not None:
                slot.rng = generator(episode.noise_seed, SeedStream.EVALUATION_NOISE, zlib.crc32(str(agent).encode()))
            episode.slots[agent] = slot
        return episode.slots[agent]

    def _begin(self, index: int, scenario: Scenario | None = None, *, explore: bool = False) -> None:
        episode = self._new_episode(index)
        if scenario and explore:
            episode.noise_seed = scenario.seed
        with self.in_envs:
            if scenario:
                self._envs.reset_to([index], [scenario])
            else:
                self._envs.reset([index])
            turn = self._envs.receive().turns()[index]
        self._take_first_turn(index, turn)

    def _new_episode(self, index: int) -> OpenEpisode:
        """For an env that is about to be reset."""
        self._lengths[index] = 0
        self._returns[index] = 0.0
        episode = OpenEpisode(int(self._episode_ids[index].integers(2**31)))
        self._episodes[index] = episode
        for view in self._views:
            view.begin(index)
        if self._monitor.hooks:
            self._tell_of_creation(self._monitor.hooks, index, episode)
        return episode

    def _tell_of_creation(self, hooks: EpisodeHooks, index: int, episode: OpenEpisode) -> None:
        hooks.created_with_agents(index, episode.id, lambda agent: self._slot(index, agent, episode).policy)

    def _take_first_turn(self, index: int, turn: Turn) -> None:
        self._apply_turn(index, turn)
        if turn.over:
            raise EnvFault(index, "the episode was over as soon as it was reset")
        if self._monitor.hooks and turn.rewards:
            self._monitor.hooks.paid(index, turn.rewards)

    def _last_infos(self, index: int) -> Mapping[Agent, Any]:
        return self._envs.env_and_info(index)[1]

    def _end(self, index: int, *, capped: bool = False) -> Episode:
        ended = self._episodes.pop(index)
        slots = ended.slots
        policy_returns = defaultdict(list)
        snapshot = None
        for slot in slots.values():
            policy_returns[slot.policy].append(slot.total)
            snapshot = snapshot or slot.snapshot
            if slot.last_step:
                self._groups[slot.policy].settle(slot)
        last_infos = {**self._last_infos(index), **ended.final_infos}
        counted = [COMMON, *(agent for agent, slot in slots.items() if slot.policy not in self._rivals)]
        episode = Episode(
            total_return=float(self._returns[index]),
            length=int(self._lengths[index]),
            policy_returns=dict(policy_returns),
            capped=capped,
            noiseless=ended.noiseless,
            copies=ended.copies,
            snapshot=snapshot,
            agent_returns={str(agent): slot.total for agent, slot in slots.items() if agent is not None},
            info=self._infos.ended(index, [last_infos[agent] for agent in counted if agent in last_infos]),
            info_keys=self._infos.keys_so_far,
            start=ended.start,
        )
        return self._monitor.ended(index, episode)
