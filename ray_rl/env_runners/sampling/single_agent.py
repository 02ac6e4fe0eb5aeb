"""The single-agent sampler. Every env acts on every step, so a fragment is filled a whole row at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ray_rl.core import Tree, tree
from ray_rl.core.errors import EnvFault
from ray_rl.core.fragment import DEFAULT_POLICY, NO_ROW, Episode, Fragment, concatenate, join, numbered
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.sampler import Sample, Sampler
from ray_rl.envs.single_agent import SingleAgentEnvs
from ray_rl.modules.acting import BatchPolicy, LaneMemory
from ray_rl.modules.exploration import Explorer
from ray_rl.modules.spaces.observations import Columns
from ray_rl.rllib.episodes import EpisodeHistory

_TAIL_STEPS = 64  # taken at a time while episodes are played to their ends


class SingleAgentSampler(Sampler):
    def __init__(
        self,
        name: str,
        envs: SingleAgentEnvs,
        policy: BatchPolicy,
        monitor: EpisodeMonitor,
        fragment_spec: FragmentSpec,
        explorer: Explorer,
    ) -> None:
        super().__init__(name, envs.size, monitor, fragment_spec)
        self._envs, self._policy, self._module_spec = envs, policy, policy.module_spec
        self._observations, self._explorer = policy.module_spec.observations, explorer

    def reset(self, seeds: Sequence[int]) -> None:
        self._lengths[:] = 0
        self._create_episodes(range(len(seeds) if self._envs.can_pause else self._envs.size))
        with self._locating_faults():
            self._obs = self._stack(self._envs.reset(seeds))
        lanes = len(next(iter(self._obs.values())))
        self._memory = LaneMemory(self._policy, lanes)
        self._returns = np.zeros(lanes)
        self._first = np.ones(lanes, bool)
        self._idle: np.ndarray | None = None  # lanes that a vector env will spend the next step resetting
        self._unannounced = lanes
        self.start_sequences()

    def start_sequences(self) -> None:
        self._clock = 0

    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        parts, paused = [self.sample(length - 1, rng)] if length > 1 else [], np.zeros(len(self._first), bool)
        while not paused.all():
            self._require_an_end(_TAIL_STEPS * (len(parts) - 1))
            parts.append(self.sample(_TAIL_STEPS, rng, paused))
        with self._locating_faults():
            self._restart(np.arange(len(paused)))
        fragments, episodes, env_steps = zip(*parts, strict=True)
        fragment = join([each[DEFAULT_POLICY] for each in fragments])
        return {DEFAULT_POLICY: fragment}, [episode for each in episodes for episode in each], sum(env_steps)

    def sample(self, length: int, rng: np.random.Generator, paused: np.ndarray | None = None) -> Sample:
        """With `paused`, an env whose episode ends is flagged there and waits, and the fragment ends when all do."""
        policy, memory, actions = self._policy, self._memory, self._module_spec.actions
        lanes, sequence_length = len(self._first), self._fragment_spec.state_interval(policy)
        steps = self._empty_steps(length, lanes)
        noise = actions.noise(rng, length, lanes)
        states: list[Tree] = []
        successors: list[Tree] = []
        kept = self._fragment_spec.outputs.items()
        episodes: list[Episode] = []
        self._announce()

        with self._locating_faults():
            for t in range(length):
                if policy.network.recurrent and self._clock % sequence_length == 0:
                    steps["state_row"][t] = np.arange(lanes) + lanes * len(states)
                    states.append(tree.apply(np.copy, memory.state))
                self._clock += 1
                tree.assign(steps["inputs"], t, {"obs": self._obs, **memory.previous})
                steps["first"][t] = self._first

                outputs, memory.state = policy.forward(self._obs, memory.previous, memory.state)
                action = self._explorer.choose(outputs["action_dist_inputs"], noise[t], self._first)
                steps["action"][t] = action
                for column, output in kept:
                    steps[column][t] = outputs[output]

                reward, terminated, truncated = self._step(action, paused)
                memory.set_previous(action, reward)
                self._first = np.zeros(lanes, bool)
                if self._idle is not None:
                    idle, self._idle = self._idle, None
                    steps["valid"][t, idle] = terminated[idle] = truncated[idle] = False
                    self._begin(idle)
                if paused is not None:
                    steps["valid"][t, paused] = terminated[paused] = truncated[paused] = False
                steps["reward"][t], steps["terminated"][t], steps["truncated"][t] = reward, terminated, truncated

                if (lost := self._envs.lives_lost()) is not None:
                    steps["terminated"][t] |= lost

                indices = (terminated | truncated).nonzero()[0]
                if t == length - 1 or (len(indices) and truncated.any()):
                    followed = (steps["valid"][t] if t == length - 1 else truncated) & ~terminated
                    steps["successor_row"][t, followed] = 0
                    successors.append(tree.select(self._successor(), followed))
                if len(indices):
                    episodes += [self._end(index) for index in indices.tolist()]
                    if paused is None:
                        self._restart(indices)
                    else:
                        paused[indices] = True
                if paused is not None and paused.all():
                    steps = tree.select(steps, slice(t + 1))
                    break

        steps["successor_row"] = numbered(steps["successor_row"].ravel() != NO_ROW).reshape(-1, lanes)
        states = states or [tree.select(memory.state, slice(0))]
        successors = successors or [tree.select(self._successor(), slice(0))]
        fragment = Fragment(steps, concatenate(states), concatenate(successors))
        return {DEFAULT_POLICY: fragment}, episodes, int(steps["valid"].sum())

    def play(self, seeds: Sequence[int], max_steps: int, rng: np.random.Generator | None) -> list[Episode]:
        self.reset(seeds)
        self._announce()
        finished = np.arange(len(self._first)) >= len(seeds)
        episodes: dict[int, Episode] = {}
        with self._locating_faults():
            for step in range(1, max_steps + 1):
                reward, terminated, truncated = self._step(self._policy.act(self._obs, self._memory, rng), finished)
                self._memory.set_previous(reward=reward)
                ended = terminated | truncated
                for index in np.flatnonzero((ended | (step == max_steps)) & ~finished).tolist():
                    episodes[index], finished[index] = self._end(index, capped=not ended[index]), True
                if finished.all():
                    break
                self._idle = None
                if ended.any() and not self._envs.can_pause:
                    self._restart(np.flatnonzero(ended))
        return [episodes[index] for index in range(len(seeds))]

    def _step(
        self, action: np.ndarray, finished: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hooks = self._monitor.hooks
        if self._observations.masks.source or hooks:
            acting = np.ones(len(action), bool) if finished is None else ~finished
            acting[[] if self._idle is None else self._idle] = False
            self._observations.masks.check_any_legal(self._obs, acting)
        self._lengths += 1
        actions = self._module_spec.actions.to_env(action)
        for index in self._monitor.followed:
            move = Move(DEFAULT_POLICY, self._observation(index), self._envs.masks([index])[0], actions[index])
            self._monitor.acted(index, {None: move})
        with self.in_envs:
            obs, reward, terminated, truncated = self._envs.step(actions, finished)
        self._obs = self._stack(obs)
        self._returns += reward
        for index in self._monitor.followed:
            self._monitor.paid(index, {None: reward[index]})
        with self.in_envs:
            self._monitor.stepped()
        self._monitor.cap(self._returns)
        if hooks:
            for index in np.flatnonzero(acting).tolist():
                step = actions[index], obs[index], float(reward[index]), self._envs.env_and_info(index)[1]
                hooks.stepped(index, step, terminated=bool(terminated[index]), truncated=bool(truncated[index]))
        return reward, terminated, truncated

    def _successor(self) -> Tree:
        return {"inputs": {"obs": self._obs, **self._memory.previous}, "state": self._memory.state}

    def _create_episodes(self, indices: Iterable[int]) -> None:
        if self._monitor.hooks:
            for index in indices:
                self._monitor.hooks.created(index, EpisodeHistory())

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return self._observation(index), self._envs.env_and_info(index)[1]

    def _observation(self, index: int) -> Any:
        """An env's current observation, as it gave it."""
        return self._restarted[index] if index in self._restarted else self._seen[index]

    def _stack(self, observations: Sequence[Any]) -> Columns:
        self._seen = observations
        self._restarted: dict[int, Any] = {}
        return self._policy.stack(observations, self._envs.masks(range(len(observations))))

    def _end(self, index: int, *, capped: bool = False) -> Episode:
        total = float(self._returns[index])
        episode = Episode(total, int(self._lengths[index]), {DEFAULT_POLICY: [total]}, capped=capped)
        return self._monitor.ended(index, episode)

    def _restart(self, indices: np.ndarray) -> None:
        self._lengths[indices] = 0
        self._create_episodes(indices.tolist())
        with self.in_envs:
            firsts = self._envs.restart(indices.tolist())
        if firsts is None:
            self._idle = indices
            return
        try:
            tree.assign(self._obs, indices, self._policy.stack(firsts, self._envs.masks(indices.tolist())))
        except EnvFault as fault:
            raise EnvFault(int(indices[fault.index]), str(fault)) from None
        self._restarted = dict(zip(indices.tolist(), firsts, strict=True))
        self._begin(indices)

    def _begin(self, indices: np.ndarray) -> None:
        self._memory.reset(indices)
        self._first[indices], self._returns[indices], self._lengths[indices] = True, 0.0, 0
        for index in indices.tolist():
            self._began(index)

    def _empty_steps(self, length: int, lanes: int) -> Tree:
        def column(dtype: type, *shape: int) -> np.ndarray:
            return np.zeros((length, lanes, *shape), dtype)

        actions = self._module_spec.actions
        outputs = {"action_dist_inputs": (actions.dist_size,), "value": ()}
        return {
            "inputs": self._module_spec.zero_inputs(length, lanes),
            "action": column(actions.dtype, *actions.shape),
            **{name: column(np.float32, *outputs[name]) for name in self._fragment_spec.outputs},
            "reward": column(np.float32),
            **{name: column(bool) for name in ("first", "terminated", "truncated")},
            "weights_iteration": np.full((length, lanes), self._policy.iteration, np.int32),
            "valid": np.ones((length, lanes), bool),
            **{name: np.full((length, lanes), NO_ROW, np.int32) for name in ("state_row", "successor_row")},
        }
