"""The worker that takes an env runner's place in an offline run. Its fragments are made of recorded episodes."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import Fragment, Tree, Weights, tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY, NO_ROW, concatenate, numbered
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec, EpisodeStream, StoredEpisode
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.modules.acting import BatchPolicy, LaneMemory, one_thread
from ray_rl.modules.normaliser import Normaliser, Statistics
from ray_rl.modules.spaces.actions import is_bounded

# A dataset's statistics weigh as at least this many steps. With fewer, a run that starts from the clone would move
# them, and so its actions, faster than it could learn to make up for.
_LEAST_COUNT = 1_000_000
_SURVEYED_STEPS = 1_000_000
_PASS_BYTES = 1 << 20  # of the inputs of one pass
_PASS_STEPS = 1024


class Reading(NamedTuple):
    fragment: Fragment
    episodes: int
    steps: int
    reading_s: float  # the rest of the call was spent in the policy


class DatasetReader:
    def __init__(self, spec: EnvRunnerSpec, dataset: DatasetSpec) -> None:
        self._spec = spec
        self._dataset = dataset
        self._module_spec = spec.module_specs[DEFAULT_POLICY]
        self._policy = BatchPolicy(self._module_spec, spec.framework, training=True, gpu=spec.gpu, compiled=True)
        self._stream = EpisodeStream(dataset, self._policy, spec.seed)

    def read(self, place: int, steps: int, weights: Weights) -> Reading:
        """Whole episodes with at least this many steps, or a buffer's worth, from this place in the stream."""
        return self._reading(self._stream.from_place(place), steps, weights)

    def read_held_out(self, weights: Weights) -> Reading:
        """The same episodes each time: all that are held out, or a buffer's worth."""
        return self._reading(self._stream.held_out(), self._dataset.buffer_steps, weights)

    def read_for_replay(self, place: int, most_episodes: int) -> Reading:
        """A buffer's worth of episodes, from this place in the stream."""
        began = time.perf_counter()
        episodes = self._enough(islice(self._stream.from_place(place), most_episodes), self._dataset.buffer_steps)
        fragment = self._spec.with_clipped_rewards(self._as_replay_takes_it(self._in_lanes(episodes)))
        return Reading(fragment, len(episodes), int(fragment.steps["valid"].sum()), time.perf_counter() - began)

    def survey(self) -> tuple[Statistics, Fragment]:
        """The statistics of the observations that were acted on, and one lane with every reward and episode's end."""
        normaliser = Normaliser.initial(self._module_spec)
        stream = self._stream.sample(_SURVEYED_STEPS)
        pieces = []
        while episodes := self._enough(stream, self._dataset.buffer_steps):
            fragment = self._in_lanes(episodes)
            normaliser = normaliser.including(fragment)
            steps: Tree = self._spec.with_clipped_rewards(fragment).steps
            valid = steps["valid"].T
            pieces.append({key: steps[key].T[valid][:, None] for key in ("reward", "terminated", "first", "valid")})
        statistics = normaliser.statistics
        if statistics:
            statistics = statistics | {"count": np.asarray(max(normaliser.count, _LEAST_COUNT), np.float64)}
        return statistics, Fragment(concatenate(pieces), {})

    def call_envs(self, *_: Any) -> None:
        raise ConfigError("this run learns from a dataset, so it has no training envs to call.")

    apply = call_envs

    def close(self) -> None:
        pass

    def _enough(self, stream: Iterable[StoredEpisode], wanted: int) -> list[StoredEpisode]:
        episodes = []
        steps = 0
        for episode in stream:
            episodes.append(episode)
            steps += len(episode.reward)
            if steps >= min(wanted, self._dataset.buffer_steps):
                break
        return episodes

    def _reading(self, stream: Iterable[StoredEpisode], wanted: int, weights: Weights) -> Reading:
        began = time.perf_counter()
        episodes = self._enough(stream, wanted)
        steps = sum(len(episode.reward) for episode in episodes)
        fragment = self._in_lanes(episodes)
        reading_s = time.perf_counter() - began
        if self._policy.network.recurrent or self._dataset.needs_values:
            self._policy.load(weights)
            with one_thread([self._policy]):
                fragment = self._with_states_and_values(fragment)
        return Reading(self._spec.with_clipped_rewards(fragment), len(episodes), steps, reading_s)

    def _in_lanes(self, episodes: Sequence[StoredEpisode]) -> Fragment:
        """Lanes as long as the longest episode. Each final observation is a step of its own, which is not valid."""
        module_spec = self._module_spec
        actions = self._module_spec.actions
        episodes = sorted(episodes, key=lambda episode: -len(episode.reward))
        length = len(episodes[0].reward) + 1
        places = []
        lane = 0
        start = 0
        for episode in episodes:
            if start + len(episode.reward) >= length:
                lane += 1
                start = 0
            places.append((start, lane))
            start += len(episode.reward) + 1
        shape = length, lane + 1
        steps: Tree = {
            "inputs": module_spec.zero_inputs(*shape),
            "action": np.zeros((*shape, *actions.shape), actions.dtype),
            "reward": np.zeros(shape, np.float32),
            "first": np.zeros(shape, bool),
            "terminated": np.zeros(shape, bool),
            "truncated": np.zeros(shape, bool),
            "valid": np.zeros(shape, bool),
        }
        inputs = steps["inputs"]
        starts = np.zeros(shape, bool)
        for (start, lane), episode in zip(places, episodes, strict=True):
            end = start + len(episode.reward)
            tree.assign(inputs["obs"], np.s_[start : end + 1, lane], episode.obs)
            for name in ("action", "reward", "terminated", "truncated"):
                steps[name][start:end, lane] = getattr(episode, name)
            steps["first"][start, lane] = True
            steps["valid"][start:end, lane] = True
            starts[start : end : module_spec.sequence_length, lane] = True
            if "prev_action" in inputs:
                inputs["prev_action"][start + 1 : end + 1, lane] = actions.features(episode.action)
            if "prev_reward" in inputs:
                inputs["prev_reward"][start + 1 : end + 1, lane, 0] = episode.reward
        return Fragment(steps | {"state_row": numbered(starts.ravel()).reshape(shape)}, {})

    def _as_replay_takes_it(self, fragment: Fragment) -> Fragment:
        """With the final observations as successors, and the initial state wherever a sequence may start."""
        steps = fragment.steps
        valid = steps["valid"]
        initial = self._policy.network.initial_state

        def initial_states(count: int) -> Tree:
            return tree.apply(lambda x: np.broadcast_to(x, (count, *x.shape)), initial)

        interval = self._spec.fragment_spec.state_interval(self._policy)
        starts = valid & ((valid.cumsum(0) - 1) % interval == 0)
        ends = steps["truncated"] | (steps["terminated"] & self._spec.fragment_spec.final_observations)
        time_of_end, lane = np.nonzero(ends)
        finals = {"inputs": tree.select(steps["inputs"], (time_of_end + 1, lane)), "state": initial_states(len(lane))}
        action = steps["action"]
        if is_bounded(self._module_spec.action_space):  # the env took it clipped, and that is what a critic values
            action = action.clip(-1, 1)
        return Fragment(steps, initial_states(int(starts.sum())), finals).with_steps(
            action=action,
            state_row=numbered(starts.ravel()).reshape(valid.shape),
            successor_row=numbered(ends.ravel()).reshape(valid.shape),
        )

    def _with_states_and_values(self, fragment: Fragment) -> Fragment:
        """What the policy would have had, had it played these episodes itself."""
        steps = fragment.steps
        if self._policy.network.recurrent:
            states, value = self._step_by_step(steps)
        else:
            states = fragment.states
            value = self._values_at_once(steps)
        next_value = np.roll(value, -1, 0) * (steps["valid"] & ~steps["terminated"])
        return replace(fragment, states=states).with_steps(value=value, next_value=next_value)

    def _step_by_step(self, steps: Tree) -> tuple[Tree, np.ndarray]:
        states = []
        memory = LaneMemory(self._policy, steps["first"].shape[1])
        value = np.zeros_like(steps["reward"])
        for t, first in enumerate(steps["first"]):
            memory.reset(first)
            states.append(tree.select(memory.state, steps["state_row"][t] != NO_ROW))
            previous = tree.select(steps["inputs"], t)
            outputs, memory.state = self._policy.forward(previous.pop("obs"), previous, memory.state)
            value[t] = outputs["vf_preds"]
        return concatenate(states), value

    def _values_at_once(self, steps: Tree) -> np.ndarray:
        """Without memory, steps are independent. Every pass has the same size, so that it is compiled once."""
        shape = steps["reward"].shape
        count = shape[0] * shape[1]
        inputs = tree.apply(lambda x: x.reshape(count, *x.shape[2:]), steps["inputs"])
        step_bytes = sum(x[0].nbytes for x in tree.leaves(inputs))
        size = min(_PASS_STEPS, _PASS_BYTES // step_bytes + 1)
        state = LaneMemory(self._policy, size).state
        value = np.zeros(count, np.float32)
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            previous = tree.select(inputs, rows)
            outputs, _ = self._policy.forward(previous.pop("obs"), previous, state)
            value[rows] = outputs["vf_preds"]
        return value.reshape(shape)
