"""The worker behind both pools: some envs, a policy to act in them, and a recorder."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from ray_rl.callbacks import Callbacks, EndedEpisode, Hooks
from ray_rl.cluster.pool import Life
from ray_rl.config.settings import RunnerSettings
from ray_rl.envs.games import Games
from ray_rl.envs.making import make_envs
from ray_rl.envs.rendering import HUMAN, RGB
from ray_rl.envs.source import EnvSource
from ray_rl.fragment import DEFAULT_POLICY, Episode, Fragment
from ray_rl.modules.acting import BatchPolicy, one_thread
from ray_rl.modules.bundle import Blueprint, Weights
from ray_rl.runners.agents import AgentLanes
from ray_rl.runners.dense import DenseLanes
from ray_rl.runners.keeping import Use
from ray_rl.runners.lanes import Lanes
from ray_rl.runners.mapping import Assigner
from ray_rl.runners.watcher import SHOWN_ENV, Watcher
from ray_rl.seeds import Stream, derive, generator
from ray_rl.video.feed import Feed, Outbox
from ray_rl.video.frames import Camera
from ray_rl.video.recorder import Footage, Recorder

_REPORTS_IN_A_LIFE = 1 << 40


@dataclass(frozen=True)
class RunnerSpec:
    """What all the runners of one pool are made from."""

    env: EnvSource
    num_envs: int
    settings: RunnerSettings
    seed: int
    blueprints: dict[str, Blueprint]
    learners: list[str]  # the policies whose steps are kept. With none, the pool evaluates
    mapping: Any  # the rule that gives agents their policies
    framework: str | None
    max_episode_steps: int
    record_interval_s: float
    use: Use = Use.AT_ONCE
    callbacks: type[Callbacks] | None = None
    paced: bool = False  # slow the envs to their frame rate, for someone who is watching

    @property
    def training(self) -> bool:
        return bool(self.learners)

    @property
    def pool_name(self) -> str:
        return "training" if self.training else "evaluation"


@dataclass(frozen=True)
class Report:
    episodes: list[Episode]
    footage: Footage
    fragments: dict[str, Fragment]
    env_steps: int = 0
    number: int = 0  # one more than the last report's if, and only if, it carries straight on from that
    env_s: float = 0.0
    acting_s: float = 0.0  # the rest of the call


class EnvRunner:
    def __init__(
        self, spec: RunnerSpec, name: str, life: Life, worker_index: int, iteration: int, window: Outbox | None = None
    ) -> None:
        """Its envs are told `worker_index`: one more than its place in the pool, or 0 in the driver."""
        self._spec, self._index, index, settings = spec, life.place, life.place, spec.settings
        self._records = bool(settings.record_env) and (index == 0 or not spec.training)
        self._recorded_at = -math.inf
        self._unproved = life.number > 0  # it does not record at once, in case that is what ended the last one
        self._interrupted, self._reports = False, life.number * _REPORTS_IN_A_LIFE

        def make(vector_index: int) -> object:
            modes = [RGB, HUMAN] if window and vector_index == SHOWN_ENV else []
            filmed = self._records and (vector_index == 0 or not spec.training)
            return spec.env.make(worker_index, vector_index, [RGB] if filmed else modes)

        with ExitStack() as closing:
            self._envs = envs = make_envs(make, spec.num_envs, spec.env.name)
            closing.callback(envs.close)
            camera, fps = Camera(envs.render, spec.env.name), settings.record_fps or envs.frame_rate()
            self._recorder = Recorder(camera, fps)
            closing.callback(self._recorder.close)
            feed = Feed(camera, window, self._recorder.notify, fps if spec.paced else None) if window else None
            self._watcher = Watcher(envs, self._recorder, feed, spec.pool_name, spec.max_episode_steps)
            if spec.callbacks:
                self._watcher.measure = partial(self._measure, Hooks(spec.callbacks), worker_index)
            self._policies = {
                policy: BatchPolicy(blueprint, spec.framework, training=policy in spec.learners)
                for policy, blueprint in spec.blueprints.items()
            }
            self._lanes: Lanes
            if isinstance(envs, Games):
                assigner = Assigner(spec.mapping, spec.blueprints, envs, worker_index)
                self._lanes = AgentLanes(name, envs, self._policies, self._watcher, spec.use, assigner)
            else:
                self._lanes = DenseLanes(name, envs, self._policies[DEFAULT_POLICY], self._watcher, spec.use)
            if spec.training:
                self._begin(iteration, life.number)
            self._closing = closing.pop_all()

    def check_camera(self) -> Footage:
        """Render once, so that an env that cannot is reported at start-up."""
        if self._records:
            if not self._spec.training:
                self._lanes.reset([self._spec.seed])
            self._recorder.check(0)
        return self._recorder.collect()

    def ping(self) -> None:
        pass

    def sample(self, length: int, weights: dict[str, Weights] | None) -> Report:
        """`length` steps of every env. Without `weights`, the fragment carries on from the last one."""
        began, _ = time.perf_counter(), self._lanes.in_envs.lap()
        if self._interrupted:  # an earlier call ended in the middle of a step
            self._lanes.reset(self._rng.integers(2**31, size=self._envs.size).tolist())
        if weights is not None:
            self._load(weights)
            self._lanes.start_sequences()
        now = time.monotonic()
        if self._unproved:
            self._recorded_at, self._unproved = now, False
        elif self._records and not self._watcher.busy and now - self._recorded_at >= self._spec.record_interval_s:
            self._recorded_at = now
            for episode in range(self._spec.settings.record_episodes):
                self._watcher.cue(0, episode)
        self._interrupted, self._reports = True, self._reports + 1
        with one_thread(self._policies.values()):
            fragments, episodes, env_steps = self._lanes.sample(length, self._rng)
            fragments = {name: self._spec.use.finished(each, self._policies[name]) for name, each in fragments.items()}
        self._interrupted, env_s = False, self._lanes.in_envs.lap()
        acting_s = time.perf_counter() - began - env_s
        return Report(episodes, self._recorder.collect(), fragments, env_steps, self._reports, env_s, acting_s)

    def evaluate(self, numbers: Sequence[int], filmed: Collection[int], weights: dict[str, Weights]) -> Report:
        """Play the round's episodes with these numbers, and record those that are to be `filmed`.

        Each env gets its share in advance. Taking the first episodes to finish would favour short ones.
        """
        self._load(weights)
        spec, iteration, episodes = self._spec, self._watcher.weights_iteration, []
        rng = generator(spec.seed, Stream.EVALUATION_NOISE, iteration, self._index) if spec.settings.explore else None
        for start in range(0, len(numbers), self._envs.size):
            wave = numbers[start : start + self._envs.size]
            for index, number in enumerate(wave):
                if number in filmed:
                    self._watcher.cue(index, number)
            seeds = [derive(spec.seed, Stream.EVALUATION_ENVS, iteration, number) for number in wave]
            with one_thread(self._policies.values()):
                episodes += self._lanes.play(seeds, spec.max_episode_steps, rng)
        return Report(episodes, self._recorder.collect(), {})

    def read_video(self, key: int, offset: int) -> bytes:
        return self._recorder.read(key, offset)

    def discard_video(self, key: int) -> None:
        self._recorder.discard(key)

    def close(self) -> None:
        self._closing.close()

    def _begin(self, iteration: int, life: int) -> None:
        """Seeds depend on an env's index in the whole run, and are new after a resume or a replacement."""
        seed, size, again = self._spec.seed, self._envs.size, [life] * (life > 0)
        self._rng = generator(seed, Stream.TRAINING_NOISE, iteration, self._index, *again)
        places = range(self._index * size, (self._index + 1) * size)
        self._lanes.reset([derive(seed, Stream.TRAINING_ENVS, iteration, place, *again) for place in places])

    def _measure(self, hooks: Hooks, worker_index: int, index: int, episode: Episode) -> dict[str, float]:
        env, info = self._envs.ending(index)
        facts = episode.total_return, episode.length, deepcopy(episode.policy_returns)
        return hooks.episode_metrics(EndedEpisode(*facts, info, env, not self._spec.training, worker_index, index))

    def _load(self, weights: dict[str, Weights]) -> None:
        for name, policy in self._policies.items():
            policy.load(weights[name])
            self._watcher.weights_iteration = policy.iteration
