"""The worker that training and evaluation both use. Its methods are what the driver can call."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

from ray_rl.cluster.pool import WorkerId
from ray_rl.core import Weights
from ray_rl.core.errors import CallbackError, user_traceback
from ray_rl.core.mailbox import Mailbox
from ray_rl.env_runners.assembly import Assembly, RunnerPlace
from ray_rl.env_runners.collector import Collector
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.evaluation.evaluator import Evaluator
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.protocol import Envs
from ray_rl.modules.acting import one_thread
from ray_rl.video.recorder import Recordings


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
        with ExitStack() as closing:
            parts = Assembly(spec, RunnerPlace(name, worker.index, worker_index), window, env_calls, closing)
            self._parts = parts
            self._policies = parts.policies
            self._explorers = parts.explorers
            self._collector = Collector(parts, iteration, worker.restarts) if spec.training else None
            self._evaluator = Evaluator(
                envs=parts.envs,
                sampler=parts.sampler,
                monitor=parts.monitor,
                recorder=parts.recorder,
                seating=parts.seating,
                selection=spec.selection,
                seed=spec.seed,
                runner=worker.index,
                explore=spec.explore,
                max_steps=spec.max_episode_steps,
                forget_logged=parts.hooks.take_logged,
            )
            self._closing = closing.pop_all()

    def check_rendering(self) -> Recordings:
        """Render once, so that an env that cannot is reported at start-up."""
        parts = self._parts
        if parts.records:
            if not parts.spec.training:
                parts.sampler.reset([parts.spec.seed])
            parts.recorder.check(0)
        return parts.recorder.collect()

    def ping(self) -> None:
        pass

    def add_snapshot(self, name: str, weights: Weights) -> None:
        self._parts.past_selves.add(name, weights)

    def sample(
        self, length: int, weights: dict[str, Weights] | None, chances: dict[str, float] | None = None
    ) -> Rollout:
        """Take `length` steps in every env. Without `weights`, the fragment carries on from the last one.

        In self-play, `chances` are those of each snapshot to be an episode's opponent.
        """
        assert self._collector, "an evaluation runner keeps no steps"
        if chances:
            self._parts.past_selves.set_chances(chances)
        return self._collector.rollout(length, weights)

    def evaluate(
        self, numbers: Sequence[int], recorded: Collection[int], weights: dict[str, Weights], ranked: bool = False
    ) -> Rollout:
        """Play the round's episodes with these numbers. `Evaluator.play` says which are filmed."""
        parts = self._parts
        parts.monitor.before_new_weights()
        for name, policy in self._policies.items():
            policy.load(weights[name])
            parts.monitor.weights_iteration = policy.iteration
        with one_thread(self._policies.values()):
            episodes = self._evaluator.play(numbers, recorded, ranked=ranked)
        parts.monitor.sampled()
        logged = parts.hooks.take_logged()
        return Rollout(episodes, parts.recorder.collect(), fragments={}, logged=logged)

    def call_envs(self, call: Callable[[Envs], Any]) -> Any:
        return call(self._parts.envs)

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """For a callback in the driver, in place of RLlib's `foreach_env_runner`."""
        try:
            return function(self._parts.hooks.view)
        except Exception as error:
            raise CallbackError(
                f"a function that was sent to the env runners raised\n{user_traceback(error)}"
            ) from error

    def read_video(self, key: int, offset: int) -> bytes:
        return self._parts.recorder.read(key, offset)

    def discard_video(self, *keys: int) -> None:
        self._parts.recorder.discard(*keys)

    def close(self) -> None:
        self._closing.close()
