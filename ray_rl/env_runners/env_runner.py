"""The worker that training and evaluation both use: some envs, policies to act in them, and a recorder."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.callbacks import EndedEpisode
from ray_rl.callbacks.checked import CheckedCallbacks
from ray_rl.callbacks.setting import CallbackSpec
from ray_rl.cluster.pool import WorkerId
from ray_rl.config.self_play import MAIN, PAST
from ray_rl.core import Weights
from ray_rl.core.errors import CallbackError, user_traceback
from ray_rl.core.fragment import DEFAULT_POLICY, Episode, Fragment
from ray_rl.core.mailbox import Mailbox
from ray_rl.core.seeds import SeedStream, derive, generator
from ray_rl.env_runners.env_changes import EnvCall, repeat
from ray_rl.env_runners.evaluation.evaluator import Evaluator
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.env_runners.filming.monitor import SHOWN_ENV, EpisodeMonitor
from ray_rl.env_runners.sampling.fragment_kind import FragmentKind
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.mapping import CheckedMapping
from ray_rl.env_runners.sampling.multi_agent import MultiAgentSampler
from ray_rl.env_runners.sampling.policy_group import Group
from ray_rl.env_runners.sampling.sampler import Sampler
from ray_rl.env_runners.sampling.scripted import ScriptedGroup
from ray_rl.env_runners.sampling.self_play import PastSelves, Seating
from ray_rl.env_runners.sampling.single_agent import SingleAgentSampler
from ray_rl.envs.factory import make_envs
from ray_rl.envs.multi_agent import Agent, MultiAgentEnvs
from ray_rl.envs.native import NativeVector
from ray_rl.envs.rendering import HUMAN, RGB
from ray_rl.envs.single_agent import Envs
from ray_rl.envs.source import EnvContext, EnvSource
from ray_rl.modules.acting import BatchPolicy, GpuUse, one_thread
from ray_rl.modules.exploration import ExplorationSpec, Explorer
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.actions import is_bounded
from ray_rl.modules.spaces.observations import Columns
from ray_rl.rllib.metrics_logger import Entry, MetricsLogger
from ray_rl.rllib.runner_hooks import EpisodeHooks, RunnerView, announce_envs
from ray_rl.video.frames import Renderer
from ray_rl.video.recorder import Recorder, Recordings
from ray_rl.video.sender import FrameSender

_ROLLOUTS_PER_RESTART = 1 << 40  # keeps a replacement's rollout numbers apart from its predecessor's


@dataclass(frozen=True)
class EnvRunnerSpec:
    """What all the runners of one pool are made from."""

    env: EnvSource
    num_envs: int
    seed: int
    module_specs: dict[str, ModuleSpec]
    trained: list[str]  # the policies whose steps are kept. With none, the pool evaluates
    policy_mapping: Any  # the user's function or table, or None to assign policies by spaces
    fragment_spec: FragmentSpec
    framework: str | None
    explore: bool
    use_memory: bool
    max_episode_steps: int  # of an evaluation episode, and of any video
    record_env: bool | str | None
    selection: Selection  # of the episodes to record
    record_fps: float | None
    record_interval_s: float
    render_env: bool
    callbacks: CallbackSpec | None
    explorations: dict[str, ExplorationSpec]  # of the trained policies
    whole_episodes: bool  # a fragment goes on until each env's episode has ended
    clip_rewards: bool | float  # True to learn from their signs, or the largest size to learn from
    paced: bool = False  # slow the envs to their frame rate, for someone who is watching
    gpu: GpuUse = GpuUse.NEVER
    scripted: dict[str, Any] = field(default_factory=dict)  # the policies that have a player and no module
    opponents: Sequence[str] = ()  # the policies against which games are won or lost
    seats: Sequence[Agent] = ()  # with self-play, the agents that `main` plays in turn
    native: NativeVector | None = None  # makes all the envs at once, in place of `env`
    shown_settings: dict[str, Any] = field(default_factory=dict)  # the stored ones, for hooks to read

    @property
    def fragment_kind(self) -> FragmentKind:
        return FragmentKind.SYNCHRONOUS if self.fragment_spec.next_values else FragmentKind.OTHER

    @property
    def policies(self) -> list[str]:
        return list(dict.fromkeys([*self.module_specs, *self.scripted, *self.opponents]))

    @property
    def training(self) -> bool:
        return bool(self.trained)

    @property
    def pool_name(self) -> str:
        return "training" if self.training else "evaluation"

    def with_clipped_rewards(self, fragment: Fragment) -> Fragment:
        if not (limit := self.clip_rewards):
            return fragment
        reward = fragment.steps["reward"]
        return fragment.with_steps(reward=np.sign(reward) if limit is True else reward.clip(-limit, limit))


class FragmentSummary(NamedTuple):
    """What the driver reads of a fragment, which may go to its replay shard without passing through the driver."""

    action_size: float | None  # the mean over a bounded Box action's entries, where 1 is a bound
    filtered: tuple[Columns, np.ndarray] | None  # for replay: the columns that have statistics, and the valid steps


@dataclass(frozen=True)
class Rollout:
    """What a runner returns from one call to sample or evaluate."""

    episodes: list[Episode]  # that ended
    recordings: Recordings
    fragments: dict[str, Fragment]  # by policy
    env_steps: int = 0
    number: int = 0  # one more than the previous rollout's exactly when this one continues it
    env_s: float = 0.0
    acting_s: float = 0.0  # the rest of the call
    logged: list[Entry] = field(default_factory=list)  # by callbacks
    summaries: dict[str, FragmentSummary] = field(default_factory=dict)  # of the fragments
    parameter_noise: dict[str, float] = field(default_factory=dict)  # the scales, by policy that has any


class EnvRunner:
    def __init__(
        self,
        spec: EnvRunnerSpec,
        name: str,
        worker: WorkerId,
        worker_index: int,
        iteration: int,
        window: Mailbox | None = None,
        env_calls: Sequence[EnvCall] = (),
    ) -> None:
        """`worker_index` is what its envs are told: its index in the pool plus one, or 0 in the driver. They are given
        `env_calls` before their first reset.
        """
        self._spec, self._index = spec, worker.index
        self._records = bool(spec.record_env) and (worker.index == 0 or not spec.training)
        self._recorded_at = -math.inf
        self._bounded = {name for name, each in spec.module_specs.items() if is_bounded(each.action_space)}
        self._just_restarted = worker.restarts > 0  # if so it waits to record, in case recording caused the failure
        self._interrupted, self._rollouts = False, worker.restarts * _ROLLOUTS_PER_RESTART

        def make(vector_index: int) -> object:
            if spec.native:
                return spec.native.make()
            modes = [RGB, HUMAN] if window and vector_index == SHOWN_ENV else []
            recorded = self._records and (vector_index == 0 or not spec.training)
            return spec.env.make(worker_index, vector_index, [RGB] if recorded else modes)

        with ExitStack() as closing:
            self._envs = envs = make_envs(make, spec.num_envs, spec.env.name)
            closing.callback(envs.close)
            renderer, fps = Renderer(envs.render, spec.env.name), spec.record_fps or envs.frame_rate()
            self._recorder = Recorder(renderer, fps)
            closing.callback(self._recorder.close)
            pace = fps if spec.paced else None
            sender = FrameSender(renderer, window, self._recorder.notify, pace) if window else None
            callbacks = CheckedCallbacks(spec.callbacks) if spec.callbacks else None
            measure = partial(self._measure, callbacks, worker_index) if callbacks else None
            videos = spec.pool_name, spec.max_episode_steps, spec.opponents
            self._policies = {name: self._policy(name, training=name in spec.trained) for name in spec.module_specs}
            monitor = EpisodeMonitor(envs, self._recorder, sender, measure, self._policies, *videos)
            self._monitor, kind = monitor, spec.fragment_spec
            self._seating = Seating(spec.seats, spec.opponents) if spec.seats else None
            self._past = PastSelves(partial(self._policy, MAIN, training=False), envs.size)
            self._explorers = explorers = {
                name: Explorer(policy, spec.explorations.get(name, ExplorationSpec()))
                for name, policy in self._policies.items()
            }
            self._set_up_envs(callbacks, worker_index, env_calls)
            self._sampler: Sampler
            if isinstance(envs, MultiAgentEnvs):
                mapping = self._seating or CheckedMapping(
                    spec.policy_mapping, spec.policies, spec.module_specs, envs, worker_index
                )
                others: dict[str, Group] = {PAST: self._past} if self._seating and spec.training else {}
                others |= {each: ScriptedGroup(each, player, envs) for each, player in spec.scripted.items()}
                self._sampler = MultiAgentSampler(name, envs, self._policies, monitor, kind, mapping, explorers, others)
            else:
                policy, explorer = self._policies[DEFAULT_POLICY], explorers[DEFAULT_POLICY]
                self._sampler = SingleAgentSampler(name, envs, policy, monitor, kind, explorer)
            if spec.training:
                self._begin(iteration, worker.restarts)
            parts = envs, self._sampler, monitor, self._recorder, self._seating, spec.selection
            rules = spec.seed, self._index, spec.explore, spec.max_episode_steps
            self._evaluator = Evaluator(*parts, *rules, self._view.metrics.take_new)
            self._closing = closing.pop_all()

    def check_rendering(self) -> Recordings:
        """Render once, so that an env that cannot is reported at start-up."""
        if self._records:
            if not self._spec.training:
                self._sampler.reset([self._spec.seed])
            self._recorder.check(0)
        return self._recorder.collect()

    def ping(self) -> None:
        pass

    def add_snapshot(self, name: str, weights: Weights) -> None:
        self._past.add(name, weights)

    def sample(
        self, length: int, weights: dict[str, Weights] | None, chances: dict[str, float] | None = None
    ) -> Rollout:
        """Take `length` steps in every env. Without `weights`, the fragment carries on from the last one.

        In self-play, `chances` are those of each snapshot to be an episode's opponent.
        """
        began, _ = time.perf_counter(), self._sampler.in_envs.lap()
        if chances:
            self._past.set_chances(chances)
        if self._interrupted:  # an earlier call ended in the middle of a step
            self._sampler.reset(self._rng.integers(2**31, size=self._envs.size).tolist())
        if weights is not None:
            self._load(weights)
            if not self._spec.fragment_spec.for_replay:  # whose sequences run on across fragments
                self._sampler.start_sequences()
        now = time.monotonic()
        if self._just_restarted:
            self._recorded_at, self._just_restarted = now, False
        elif self._records and not self._monitor.busy and now - self._recorded_at >= self._spec.record_interval_s:
            self._recorded_at = now
            for episode in range(self._spec.selection.count):
                self._monitor.request_video(0, episode)
        self._interrupted, self._rollouts = True, self._rollouts + 1
        with one_thread(self._policies.values()):
            sample = self._sampler.sample_to_ends if self._spec.whole_episodes else self._sampler.sample
            fragments, episodes, env_steps = sample(length, self._rng)
            fragments = {name: self._finished(name, fragment) for name, fragment in fragments.items()}
        logged, summaries = self._logged(), {name: self._summary(name, each) for name, each in fragments.items()}
        self._interrupted, env_s = False, self._sampler.in_envs.lap()
        acting_s = time.perf_counter() - began - env_s
        counts = env_steps, self._rollouts, env_s, acting_s
        noise = {name: explorer.stddev for name, explorer in self._explorers.items() if explorer.stddev}
        return Rollout(episodes, self._recorder.collect(), fragments, *counts, logged, summaries, noise)

    def evaluate(
        self, numbers: Sequence[int], recorded: Collection[int], weights: dict[str, Weights], ranked: bool = False
    ) -> Rollout:
        """Play the round's episodes with these numbers. `Evaluator.play` says which are filmed."""
        self._load(weights)
        with one_thread(self._policies.values()):
            episodes = self._evaluator.play(numbers, recorded, ranked=ranked)
        logged = self._logged()
        return Rollout(episodes, self._recorder.collect(), {}, logged=logged)

    def call_envs(self, call: Callable[[Envs], Any]) -> Any:
        return call(self._envs)

    def apply(self, function: Callable[[RunnerView], Any]) -> Any:
        """For a callback in the driver, in place of RLlib's `foreach_env_runner`."""
        try:
            return function(self._view)
        except Exception as error:
            raise CallbackError(
                f"a function that was sent to the env runners raised\n{user_traceback(error)}"
            ) from error

    def read_video(self, key: int, offset: int) -> bytes:
        return self._recorder.read(key, offset)

    def discard_video(self, *keys: int) -> None:
        self._recorder.discard(*keys)

    def close(self) -> None:
        self._closing.close()

    def _policy(self, name: str, *, training: bool) -> BatchPolicy:
        spec = self._spec
        use_memory = spec.use_memory or name in spec.opponents
        options: dict[str, Any] = {"gpu": spec.gpu, "lanes": self._envs.size, "use_memory": use_memory}
        return BatchPolicy(spec.module_specs[name], spec.framework, training=training, recorded=True, **options)

    def _set_up_envs(self, callbacks: CheckedCallbacks | None, worker_index: int, calls: Sequence[EnvCall]) -> None:
        context, warn = (
            EnvContext(self._spec.env.config, worker_index, 0, self._spec.env.num_workers),
            self._monitor.warn,
        )
        self._view = RunnerView(self._envs, context, MetricsLogger(warn=warn), self._spec.shown_settings)
        if callbacks:
            announce_envs(callbacks, self._view, context)
            self._monitor.hooks = EpisodeHooks(callbacks, self._view) if EpisodeHooks.are_needed(callbacks) else None
        repeat(calls, self._envs, worker_index, warn)

    def _finished(self, name: str, fragment: Fragment) -> Fragment:
        self._explorers[name].adapt(fragment)
        return self._spec.fragment_spec.finished(self._spec.with_clipped_rewards(fragment), self._policies[name])

    def _summary(self, name: str, fragment: Fragment) -> FragmentSummary:
        steps, module_spec, size = fragment.steps, self._spec.module_specs[name], None
        if name in self._bounded and steps["valid"].any():
            size = float(np.minimum(np.abs(steps["action"][steps["valid"]]), 1).mean())
        names = filtered_columns(module_spec) if self._spec.fragment_spec.for_replay else []
        columns = steps["inputs"]["obs"] | fragment.central
        return FragmentSummary(size, ({each: columns[each] for each in names}, steps["valid"]) if names else None)

    def _logged(self) -> list[Entry]:
        if self._monitor.hooks:
            self._monitor.hooks.sampled()
        return self._view.metrics.take_new()

    def _begin(self, iteration: int, restarts: int) -> None:
        """Seeds depend on an env's index in the whole run, and are new after a resume or a replacement."""
        seed, size, again = self._spec.seed, self._envs.size, [restarts] * (restarts > 0)
        self._rng = generator(seed, SeedStream.TRAINING_NOISE, iteration, self._index, *again)
        indices = range(self._index * size, (self._index + 1) * size)
        self._sampler.reset([derive(seed, SeedStream.TRAINING_ENVS, iteration, index, *again) for index in indices])

    def _measure(
        self, callbacks: CheckedCallbacks, worker_index: int, index: int, episode: Episode
    ) -> dict[str, float]:
        env, info = self._envs.env_and_info(index)
        facts = episode.total_return, episode.length, deepcopy(episode.policy_returns)
        return callbacks.episode_metrics(EndedEpisode(*facts, info, env, not self._spec.training, worker_index, index))

    def _load(self, weights: dict[str, Weights]) -> None:
        self._monitor.before_new_weights()
        for name, policy in self._policies.items():
            if name in self._spec.trained:
                self._explorers[name].load(weights[name], self._rng)
            else:
                policy.load(weights[name])
            self._monitor.weights_iteration = policy.iteration
