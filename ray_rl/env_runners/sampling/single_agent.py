"""The single-agent sampler. Every env acts on every step, so a fragment is filled a whole row at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ray_rl.core import Tree, tree
from ray_rl.core.errors import EnvFault
from ray_rl.core.fragment import DEFAULT_POLICY, NO_ROW, Episode, Fragment, concatenate, join, numbered
from ray_rl.core.scenario import Scenario, checksum
from ray_rl.core.seeds import SeedStream, generator
from ray_rl.core.stacked import Stacked
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.hooks import tell_of_step
from ray_rl.env_runners.sampling.extra_columns import read_info_column, read_outputs
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.info_metrics import LaneInfoMetrics
from ray_rl.env_runners.sampling.noiseless import NoiselessEpisodes
from ray_rl.env_runners.sampling.sampler import Sample, Sampler
from ray_rl.envs.single_agent import Rows, SingleAgentEnvs
from ray_rl.envs.turn import AgentObservation, Ending
from ray_rl.modules.acting import BatchPolicy, LaneMemory
from ray_rl.modules.exploration import Explorer
from ray_rl.modules.spaces.action_spaces import NestedActions, stacked_for_env
from ray_rl.modules.spaces.actions import Actions
from ray_rl.modules.spaces.observations import Columns

_TAIL_STEPS = 64  # taken at a time while episodes are played to their ends
_NOISE_STEPS = 32  # that an evaluation episode draws its noise for at a time


class SingleAgentSampler(Sampler):
    """A lane is the env with the same index."""

    _infos: LaneInfoMetrics

    def __init__(
        self,
        *,
        name: str,
        envs: SingleAgentEnvs,
        policy: BatchPolicy,
        explorer: Explorer,
        monitor: EpisodeMonitor,
        fragment_spec: FragmentSpec,
        info_metrics: Mapping[str, str] | None = None,
        first_env: int = 0,
    ) -> None:
        infos = LaneInfoMetrics(info_metrics or {}, monitor.warn, envs)
        super().__init__(name, envs.size, monitor, infos, fragment_spec)
        self._envs = envs
        self._policy = policy
        self._explorer = explorer
        self._module_spec = policy.module_spec
        self._masks = policy.module_spec.observations.masks
        self._noiseless: NoiselessEpisodes | None = None
        if every := fragment_spec.noiseless_every:
            self._noiseless = NoiselessEpisodes(every, envs.size, first_env)

    def reset(self, seeds: Sequence[int]) -> None:
        self._start(len(seeds), partial(self._envs.reset, range(len(seeds)), seeds))

    def _start(self, count: int, reset_envs: Callable[[], None]) -> None:
        lanes = self._envs.size if self._envs.in_lockstep else count
        self._ids = range(lanes)
        self._lengths[:] = 0
        self._create_episodes(self._ids)
        with self._locating_faults():
            reset_envs()
            self._observe(self._envs.receive())
        self._memory = LaneMemory(self._policy, lanes)
        self._returns = np.zeros(lanes)
        self._first = np.ones(lanes, bool)
        self._idle: np.ndarray | None = None  # lanes that will spend the next step on their reset
        self._unannounced = lanes
        self.start_sequences()

    def start_sequences(self) -> None:
        self._clock = 0

    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        parts = []
        if length > 1:
            parts.append(self.sample(length - 1, rng))
        paused = np.zeros(len(self._ids), bool)
        while not paused.all():
            self._require_an_end(_TAIL_STEPS * (len(parts) - 1))
            parts.append(self.sample(_TAIL_STEPS, rng, paused))
        with self._locating_faults():
            self._restart(np.arange(len(paused)))
        fragment = join([part.fragments[DEFAULT_POLICY] for part in parts])
        episodes = [episode for part in parts for episode in part.episodes]
        return Sample({DEFAULT_POLICY: fragment}, episodes, sum(part.env_steps for part in parts))

    def sample(self, length: int, rng: np.random.Generator, paused: np.ndarray | None = None) -> Sample:
        """With `paused`, an env whose episode ends is flagged there and waits, and the fragment ends when all do."""
        policy = self._policy
        memory = self._memory
        lanes = len(self._ids)
        state_interval = self._fragment_spec.state_interval(policy)
        kept_outputs = self._fragment_spec.outputs.items()
        has_extra = bool(self._fragment_spec.from_info or self._fragment_spec.from_outputs)
        keeps_finals = self._fragment_spec.final_observations
        noise = self._module_spec.actions.noise(rng, length, lanes)
        steps = self._empty_steps(length, lanes)
        states: list[Tree] = []
        successors: list[Tree] = []
        extra_rows: list[Columns] = []
        episodes: list[Episode] = []
        self._announce()

        with self._locating_faults():
            for t in range(length):
                if policy.network.recurrent and self._clock % state_interval == 0:
                    steps["state_row"][t] = np.arange(lanes) + lanes * len(states)
                    states.append(tree.apply(np.copy, memory.state))
                self._clock += 1
                tree.assign(steps["inputs"], t, {"obs": self._obs, **memory.previous})
                steps["first"][t] = self._first

                outputs, memory.state = policy.forward(self._obs, memory.previous, memory.state)
                action = self._explorer.choose(outputs["action_dist_inputs"], noise[t], self._first)
                if self._noiseless:
                    self._noiseless.begin(self._first)
                    steps["noiseless"][t] = self._noiseless.next_steps(self._lengths)
                    action = self._without_noise(action, outputs, steps["noiseless"][t])
                steps["action"][t] = action
                for column, output in kept_outputs:
                    steps[column][t] = outputs[output]

                rows = self._step(action, paused)
                terminated = rows.terminated
                truncated = rows.truncated
                memory.set_previous(action, rows.reward)
                self._first = np.zeros(lanes, bool)
                if self._idle is not None:
                    steps["valid"][t, self._idle] = False
                    terminated[self._idle] = False
                    truncated[self._idle] = False
                    self._begin(self._idle)
                    self._idle = None
                if paused is not None:
                    steps["valid"][t, paused] = False
                steps["reward"][t] = rows.reward
                steps["terminated"][t] = terminated
                steps["truncated"][t] = truncated
                if rows.lives_lost is not None:
                    steps["terminated"][t] |= rows.lives_lost
                if has_extra:
                    extra_rows.append(self._extra_row(outputs, steps["valid"][t]))

                ended = (terminated | truncated).nonzero()[0]
                is_last = t == length - 1
                if is_last or (len(ended) and truncated.any()) or (keeps_finals and steps["terminated"][t].any()):
                    cut_off = steps["valid"][t] if is_last else truncated
                    followed = cut_off | steps["terminated"][t] if keeps_finals else cut_off & ~terminated
                    steps["successor_row"][t, followed] = 0  # numbered below
                    successors.append(tree.select(self._successor(), followed))
                if len(ended):
                    episodes += [self._end(index) for index in ended.tolist()]
                    if paused is None:
                        self._restart(ended)
                    else:
                        paused[ended] = True
                if paused is not None and paused.all():
                    steps = tree.select(steps, slice(t + 1))
                    break

        self._infos.report_missing()
        if has_extra:
            steps["extra"] = tree.apply(lambda *values: np.stack(values), *extra_rows)
        steps["successor_row"] = numbered(steps["successor_row"].ravel() != NO_ROW).reshape(-1, lanes)
        states = states or [tree.select(memory.state, slice(0))]
        successors = successors or [tree.select(self._successor(), slice(0))]
        fragment = Fragment(steps, concatenate(states), concatenate(successors))
        return Sample({DEFAULT_POLICY: fragment}, episodes, int(steps["valid"].sum()))

    def play(self, scenarios: Sequence[Scenario], max_steps: int, explore: bool) -> list[Episode]:
        played = range(len(scenarios))
        self._start(len(played), partial(self._envs.reset_to, played, scenarios))
        starts = [checksum(self._observation(index).obs) for index in played]
        noises = None
        if explore:
            noises = _noises(self._module_spec.actions, scenarios, len(self._ids))
        self._announce()
        finished = np.arange(len(self._ids)) >= len(played)
        episodes: dict[int, Episode] = {}
        with self._locating_faults():
            for step in range(1, max_steps + 1):
                action = self._act(next(noises) if noises else None)
                rows = self._step(action, finished)
                self._memory.set_previous(action, rows.reward)
                ended = rows.terminated | rows.truncated
                stopping = (ended | (step == max_steps)) & ~finished
                for index in np.flatnonzero(stopping).tolist():
                    episodes[index] = self._end(index, capped=not ended[index], start=starts[index])
                    finished[index] = True
                if finished.all():
                    break
                self._idle = None
                if self._envs.in_lockstep and ended.any():
                    self._restart(np.flatnonzero(ended))
        self._infos.report_missing()
        return [episodes[index] for index in played]

    def finish_episodes(self, max_steps: int, rng: np.random.Generator) -> list[Episode]:
        memory = self._memory
        lanes = len(self._ids)
        finished = (self._lengths == 0) | (self._lengths >= max_steps)
        no_firsts = np.zeros(lanes, bool)
        episodes = []
        with self._locating_faults():
            while not finished.all():
                outputs, memory.state = self._policy.forward(self._obs, memory.previous, memory.state)
                noise = self._module_spec.actions.noise(rng, lanes)
                action = self._explorer.choose(outputs["action_dist_inputs"], noise, no_firsts)
                if self._noiseless:
                    action = self._without_noise(action, outputs, self._noiseless.next_steps(self._lengths))
                rows = self._step(action, finished)
                memory.set_previous(action, rows.reward)
                ended = rows.terminated | rows.truncated
                episodes += [self._end(index) for index in np.flatnonzero(ended & ~finished).tolist()]
                finished |= ended | (self._lengths >= max_steps)
                self._idle = None
                if self._envs.in_lockstep and ended.any():
                    self._restart(np.flatnonzero(ended))
        return episodes

    def _without_noise(self, noisy: np.ndarray, outputs: Columns, lanes: np.ndarray) -> np.ndarray:
        """The `noisy` actions, with the likeliest ones in the `lanes` that are flagged."""
        action = np.array(noisy)
        action[lanes] = self._module_spec.actions.choose(outputs["action_dist_inputs"], None)[lanes]
        return action

    def _act(self, noise: np.ndarray | None) -> np.ndarray:
        """Each lane's action in evaluation."""
        memory = self._memory
        outputs, memory.state = self._policy.forward(self._obs, memory.previous, memory.state)
        return self._module_spec.actions.choose(outputs["action_dist_inputs"], noise, self._policy.exploration)

    def _step(self, action: np.ndarray, finished: np.ndarray | None) -> Rows:
        """Returns a row for every lane. Envs that are `finished` wait if they can, and their rows mean nothing."""
        monitor = self._monitor
        if self._masks.source:
            self._masks.check_any_legal(self._obs, self._acting(finished))
        self._lengths += 1
        actions = self._for_envs(action)
        for index in monitor.followed:
            obs, mask = self._observation(index)
            monitor.acted(index, {None: Move(DEFAULT_POLICY, obs, mask, actions[index])})

        with self.in_envs:
            if finished is None or self._envs.in_lockstep or not finished.any():
                self._envs.send(self._ids, actions)
            else:
                ids = np.flatnonzero(~finished).tolist()
                self._envs.send(ids, [actions[index] for index in ids])
            rows = self._envs.receive()
        if len(rows.ids) < len(self._ids):
            rows = self._for_every_lane(rows)
        self._observe(rows)

        self._returns += rows.reward
        if self._infos.reductions:
            self._infos.stepped(np.flatnonzero(self._acting(finished)))
        for index in monitor.followed:
            monitor.paid(index, {None: rows.reward[index]})
            if rows.terminated[index] or rows.truncated[index]:
                monitor.left(index, {None: Ending(bool(rows.terminated[index]), rows.obs[index])})
        with self.in_envs:
            monitor.stepped()
        monitor.cap(self._returns)
        if monitor.hooks:
            for index in np.flatnonzero(self._acting(finished)).tolist():
                tell_of_step(monitor.hooks, self._envs, index, actions[index], rows, index)
        return rows

    def _for_envs(self, action: np.ndarray) -> Sequence[Any]:
        """A vector env takes the parts of nested actions as whole arrays, so they are not taken apart for it."""
        actions = self._module_spec.actions
        if self._envs.in_lockstep and isinstance(actions, NestedActions):
            return Stacked(stacked_for_env(actions, action))
        return actions.to_env(action)

    def _acting(self, finished: np.ndarray | None) -> np.ndarray:
        """The lanes whose actions count in this step."""
        acting = np.ones(len(self._ids), bool) if finished is None else ~finished
        if self._idle is not None:
            acting[self._idle] = False
        return acting

    def _for_every_lane(self, rows: Rows) -> Rows:
        """An env that is waiting shows its final observation again, with no reward and no ending."""
        observations = list(self._rows.obs)
        masks = list(self._rows.masks)
        for index, obs, mask in zip(rows.ids, rows.obs, rows.masks, strict=True):
            observations[index] = obs
            masks[index] = mask
        answered = np.array(rows.ids)

        def padded(values: np.ndarray) -> np.ndarray:
            column = np.zeros(len(self._ids), values.dtype)
            column[answered] = values
            return column

        return Rows(
            ids=self._ids,
            obs=observations,
            masks=masks,
            reward=padded(rows.reward),
            terminated=padded(rows.terminated),
            truncated=padded(rows.truncated),
            lives_lost=None if rows.lives_lost is None else padded(rows.lives_lost),
        )

    def _extra_row(self, outputs: Columns, valid: np.ndarray) -> Columns:
        """Each extra column's values for the step that has just been taken, `[lanes, ...]`."""
        row = read_outputs(self._fragment_spec.from_outputs, outputs)
        for name, column in self._fragment_spec.from_info.items():
            row[name] = read_info_column(name, column, self._envs, valid)
        return row

    def _successor(self) -> Tree:
        return {"inputs": {"obs": self._obs, **self._memory.previous}, "state": self._memory.state}

    def _create_episodes(self, indices: Iterable[int]) -> None:
        if self._monitor.hooks:
            for index in indices:
                self._monitor.hooks.created(index)

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return self._observation(index).obs, self._envs.env_and_info(index)[1]

    def _observation(self, index: int) -> AgentObservation:
        """An env's current observation, as it gave it."""
        if self._restarted and index in self._restarted.ids:
            place = self._restarted.ids.index(index)
            return AgentObservation(self._restarted.obs[place], self._restarted.masks[place])
        return AgentObservation(self._rows.obs[index], self._rows.masks[index])

    def _observe(self, rows: Rows) -> None:
        """`rows` has one for every lane."""
        self._rows = rows
        self._restarted: Rows | None = None  # the answers of the envs that have been reset since
        self._obs = self._policy.stack(rows.obs, rows.masks)

    def _end(self, index: int, *, capped: bool = False, start: int = 0) -> Episode:
        total = float(self._returns[index])
        episode = Episode(
            total_return=total,
            length=int(self._lengths[index]),
            policy_returns={DEFAULT_POLICY: [total]},
            capped=capped,
            noiseless=bool(self._noiseless and self._noiseless.lanes[index]),
            info=self._infos.ended(index),
            info_keys=self._infos.keys_so_far,
            start=start,
        )
        if self._noiseless:
            self._noiseless.end(index, episode.length)
        return self._monitor.ended(index, episode)

    def _restart(self, indices: np.ndarray) -> None:
        ids = indices.tolist()
        self._lengths[indices] = 0
        self._create_episodes(ids)
        with self.in_envs:
            self._envs.reset(ids)
            firsts = self._envs.receive()
        if not firsts.ids:  # they will answer after the next step
            self._idle = indices
            return
        try:
            tree.assign(self._obs, indices, self._policy.stack(firsts.obs, firsts.masks))
        except EnvFault as fault:
            raise EnvFault(ids[fault.index], str(fault)) from None
        self._restarted = firsts
        self._begin(indices)

    def _begin(self, indices: np.ndarray) -> None:
        self._memory.reset(indices)
        self._first[indices] = True
        self._returns[indices] = 0.0
        self._lengths[indices] = 0
        for index in indices.tolist():
            self._began(index)

    def _empty_steps(self, length: int, lanes: int) -> Tree:
        def column(dtype: type, *shape: int) -> np.ndarray:
            return np.zeros((length, lanes, *shape), dtype)

        actions = self._module_spec.actions
        steps: Tree = {
            "inputs": self._module_spec.zero_inputs(length, lanes),
            "action": column(actions.dtype, *actions.shape),
            "action_dist_inputs": column(np.float32, actions.dist_size),
            "reward": column(np.float32),
            "first": column(bool),
            "terminated": column(bool),
            "truncated": column(bool),
            "weights_iteration": np.full((length, lanes), self._policy.iteration, np.int32),
            "valid": np.ones((length, lanes), bool),
            "state_row": np.full((length, lanes), NO_ROW, np.int32),
            "successor_row": np.full((length, lanes), NO_ROW, np.int32),
        }
        if self._fragment_spec.policy_outputs:
            steps["value"] = column(np.float32)
        if self._noiseless:
            steps["noiseless"] = column(bool)
        return steps


def _noises(actions: Actions, scenarios: Sequence[Scenario], lanes: int) -> Iterator[np.ndarray]:
    """Each step's noise, `[lanes, ...]`. A lane's comes from its scenario, and spare lanes repeat the others'."""
    rngs = [generator(scenario.seed, SeedStream.EVALUATION_NOISE) for scenario in scenarios]
    sources = np.arange(lanes) % len(rngs)
    while True:
        yield from np.stack([actions.noise(rng, _NOISE_STEPS) for rng in rngs], 1)[:, sources]
