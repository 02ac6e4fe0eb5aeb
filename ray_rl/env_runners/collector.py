"""A runner's part in training: one rollout after another, with the weights that it is sent, and a video at times."""

import math
import time

from ray_rl.core import Fragment, Tree, Weights
from ray_rl.core.seeds import SeedStream, derive, generator
from ray_rl.env_runners.assembly import Assembly
from ray_rl.env_runners.computed_columns import ComputedColumns
from ray_rl.env_runners.rollout import FragmentSummary, Rollout
from ray_rl.env_runners.sampling.tally import Tallier, Tally
from ray_rl.env_runners.turns import TrainingTurns
from ray_rl.modules.acting import one_thread
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.critic_inputs import PRESENT

_ROLLOUTS_PER_RESTART = 1 << 40  # keeps a replacement's rollout numbers apart from its predecessor's


class Collector:
    """Making it begins the first episodes.

    Their seeds depend on an env's index in the whole run, and are new after a resume or a replacement.
    """

    def __init__(self, parts: Assembly, iteration: int, restarts: int) -> None:
        spec = parts.spec
        self._parts = parts
        self._spec = spec
        self._talliers = {name: Tallier(spec.module_specs[name]) for name in spec.trained}
        self._computed: dict[str, ComputedColumns] = {}
        if spec.fragment_spec.computed.columns:
            for name in spec.trained:
                self._computed[name] = ComputedColumns(spec.fragment_spec.computed, parts.policies[name])
        self._rollouts = restarts * _ROLLOUTS_PER_RESTART
        self._interrupted = False  # a call ended in the middle of a step
        self._recorded_at = -math.inf
        self._just_restarted = restarts > 0  # if so it waits to record, in case recording caused the failure

        again = [restarts] if restarts else []
        self._rng = generator(spec.seed, SeedStream.TRAINING_NOISE, iteration, parts.place.index, *again)
        first = parts.place.index * parts.envs.size
        indices = range(first, first + parts.envs.size)
        seeds = [derive(spec.seed, SeedStream.TRAINING_ENVS, iteration, index, *again) for index in indices]
        parts.sampler.reset(seeds)
        sole = spec.env.sole
        self._turns = TrainingTurns(sole, parts, self._rng) if sole else None

    def close(self) -> None:
        if self._turns:
            self._turns.close()

    def rollout(self, length: int, weights: dict[str, Weights] | None) -> Rollout:
        """Take `length` steps in every env. Without `weights`, the fragment carries on from the last one."""
        parts = self._parts
        sampler = parts.sampler
        began = time.perf_counter()
        began_on_cpu = time.process_time()
        sampler.in_envs.lap()
        turns = self._turns
        if turns and turns.begin_rollout():
            self._interrupted = True
            self._rollouts += 1  # so that this one does not continue the last
        if self._interrupted:
            sampler.reset(self._rng.integers(2**31, size=parts.envs.size).tolist())
        if weights is not None:
            self._load(weights)
        self._request_videos()

        self._interrupted = True
        self._rollouts += 1
        with one_thread(parts.policies.values()):
            if turns:
                turns.catch_up(length)
            sample = sampler.sample_to_ends if self._spec.whole_episodes else sampler.sample
            fragments, episodes, env_steps = sample(length, self._rng)
            tallies = {name: self._talliers[name].add(fragment.steps) for name, fragment in fragments.items()}
            fragments = {name: self._finished(name, fragment) for name, fragment in fragments.items()}
        parts.monitor.sampled()
        logged = parts.hooks.take_logged()
        summaries = {name: self._summary(name, fragment, tallies[name]) for name, fragment in fragments.items()}
        if turns:
            episodes = turns.end_rollout(length, episodes)
        self._interrupted = False

        env_s = sampler.in_envs.lap()
        acting_s = time.perf_counter() - began - env_s
        replaced_envs = parts.replaced_envs()
        return Rollout(
            episodes=episodes,
            recordings=parts.recorder.collect(),
            fragments=fragments,
            env_steps=env_steps,
            number=self._rollouts,
            env_s=env_s,
            acting_s=acting_s,
            cpu_s=time.process_time() - began_on_cpu,
            logged=logged,
            replaced_envs=replaced_envs,
            summaries=summaries,
            parameter_noise={name: explorer.stddev for name, explorer in parts.explorers.items() if explorer.stddev},
        )

    def _load(self, weights: dict[str, Weights]) -> None:
        parts = self._parts
        parts.monitor.before_new_weights()
        for name, policy in parts.policies.items():
            if name in self._spec.trained:
                parts.explorers[name].load(weights[name], self._rng)
            else:
                policy.load(weights[name])
            parts.monitor.weights_iteration = policy.iteration
        if not self._spec.fragment_spec.for_replay:  # replay's sequences run on across fragments
            parts.sampler.start_sequences()

    def _request_videos(self) -> None:
        monitor = self._parts.monitor
        now = time.monotonic()
        if self._just_restarted:
            self._recorded_at = now
            self._just_restarted = False
        elif self._parts.records and not monitor.busy and now - self._recorded_at >= self._spec.record_interval_s:
            self._recorded_at = now
            for episode in range(self._spec.selection.count):
                monitor.request_video(0, episode)

    def _finished(self, name: str, fragment: Fragment) -> Fragment:
        self._parts.explorers[name].adapt(fragment)
        if self._computed:
            fragment = self._computed[name].added_to(fragment)
        fragment = self._spec.with_clipped_rewards(fragment)
        return self._spec.fragment_spec.finished(fragment, self._parts.policies[name])

    def _summary(self, name: str, fragment: Fragment, tally: Tally | None) -> FragmentSummary:
        for_statistics = self._for_statistics(name, fragment) if self._spec.fragment_spec.for_replay else None
        return FragmentSummary(tally, for_statistics)

    def _for_statistics(self, name: str, fragment: Fragment) -> Fragment:
        names = filtered_columns(self._spec.module_specs[name])
        steps: Tree = fragment.steps
        inputs = {key: column for key, column in steps["inputs"].items() if key == "prev_reward"}
        inputs["obs"] = {key: column for key, column in steps["inputs"]["obs"].items() if key in names}
        kept: Tree = {key: steps[key] for key in ("reward", "terminated", "first", "valid")}
        if valued := self._spec.fragment_spec.valued:
            kept["extra"] = {column: steps["extra"][column] for column in valued}
        central = {key: column for key, column in fragment.central.items() if key in (*names, PRESENT)}
        return Fragment(kept | {"inputs": inputs}, {}, central=central)
