"""The worker that training and evaluation both use. Its methods are what the driver can call."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from ray_rl.cluster.pool import WorkerId
from ray_rl.core import Weights
from ray_rl.core.errors import CallbackError, EnvFault, user_traceback
from ray_rl.core.mailbox import Mailbox
from ray_rl.env_runners.assembly import Assembly, RunnerPlace
from ray_rl.env_runners.collector import Collector
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.evaluation.contestant import Contestant, iteration_of
from ray_rl.env_runners.evaluation.evaluator import Evaluator, Share
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.factory import first_reset_error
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
            if self._collector:
                closing.callback(self._collector.close)
            self._evaluator = _evaluator(parts)
            self._closing = closing.pop_all()

    def check_rendering(self) -> Recordings:
        """Render once, so that an env that cannot is reported at start-up."""
        parts = self._parts
        if parts.records:
            if not parts.spec.training:
                _begin_first_scenario(parts)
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

    def evaluate(self, share: Share, weights: dict[str, Weights], contestant: Contestant | None = None) -> Rollout:
        """Play a share of a round. A contestant brings its own weights, so `weights` need only be its opponents'."""
        parts = self._parts
        evaluator = self._evaluator
        if sole := parts.spec.env.sole:
            sole.take_turn()
        if contestant:
            parts = parts.played_by(contestant)
            evaluator = _evaluator(parts)
            weights = weights | contestant.weights
        parts.monitor.before_new_weights()
        parts.monitor.weights_iteration = iteration_of(weights, contestant)
        for name, policy in parts.policies.items():
            policy.load(weights[name])
        with one_thread(parts.policies.values()):
            episodes, repeated = evaluator.play(share)
        parts.monitor.sampled()
        replaced_envs = parts.replaced_envs()
        return Rollout(
            episodes,
            parts.recorder.collect(),
            fragments={},
            logged=parts.hooks.take_logged(),
            replaced_envs=replaced_envs,
            repeated=repeated,
            seeds_each=parts.envs.seeds_each,
        )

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


def _evaluator(parts: Assembly) -> Evaluator:
    spec = parts.spec
    return Evaluator(
        envs=parts.envs,
        player=parts.player,
        monitor=parts.monitor,
        recorder=parts.recorder,
        seating=parts.seating,
        selection=spec.selection,
        explore=spec.explore,
        listed=bool(spec.scenarios.listed),
        forget_logged=parts.hooks.take_logged,
    )


def _begin_first_scenario(parts: Assembly) -> None:
    try:
        parts.envs.reset_to([0], [parts.spec.scenarios[0]])
        parts.envs.receive()
    except EnvFault as fault:
        raise first_reset_error(parts.spec.env, fault) from fault.__cause__
