"""A pool of env runners, as the driver sees it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Call, Factory, Pool, PoolSpec, WorkerId
from ray_rl.core import Weights
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.env_runner import EnvRunner
from ray_rl.env_runners.evaluation.pairing import Pairing
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.pipeline.clients.parameter_noise import ParameterNoise
from ray_rl.pipeline.iteration import Iteration
from ray_rl.storage.checkpoint import PolicyState
from ray_rl.video.download import Download, VideoDownloader
from ray_rl.video.recorder import Recordings
from ray_rl.video.window import Screen


def env_runner_factory(
    spec: EnvRunnerSpec,
    pool: PoolSpec,
    iteration: int,
    placement: Placement,
    screen: Screen,
    closing: ExitStack,
    env_calls: Sequence[EnvCall] = (),
    noise: ParameterNoise | None = None,
    *,
    index_offset: int = 0,
) -> Factory:
    """With `render_env`, this also opens the window that the first runner sends frames to. `closing` closes it.

    Each runner's envs are given the calls that `env_calls` has by then, and it explores with the scales in `noise`.
    """
    mailbox = placement.mailbox(pool) if spec.render_env and screen.usable() else None
    if mailbox:
        closing.callback(screen.open(f"ray_rl {spec.pool_name}: {spec.env.name}", mailbox).close)

    def factory(worker: WorkerId) -> Callable[[], EnvRunner]:
        window = None if worker.index or worker.failures > 1 else mailbox  # rendering may be what keeps failing
        worker_index = index_offset + (worker.index + 1 if pool.count else 0)
        name = pool.worker_name(worker.index)
        own_spec = noise.given_to(spec, worker.index) if noise else spec
        return partial(EnvRunner, own_spec, name, worker, worker_index, iteration, window, tuple(env_calls))

    return factory


class EnvRunnerClient:
    """Receives a pool's rollouts and downloads their videos. An env that cannot render is reported at once."""

    def __init__(
        self,
        pool: Pool,
        spec: EnvRunnerSpec,
        downloader: VideoDownloader,
        *,
        to_shards: bool = False,
        noise: ParameterNoise | None = None,
        count_replaced_envs: Callable[[int], None] | None = None,
    ) -> None:
        """With `to_shards`, fragments are for replay actors, which fetch large ones straight from the runners."""
        self.pool = pool
        self.spec = spec
        self.downloader = downloader
        self.pairing = Pairing(spec.env.name)  # of evaluation's episodes
        self._changes = 0
        self._to_shards = to_shards
        self._noise = noise
        self._count_replaced_envs = count_replaced_envs
        self._snapshots: dict[str, Any] = {}  # self-play's, as the pool shares them
        self._chances: dict[str, float] = {}
        self._has: dict[int, tuple[int, set[str]]] = {}  # by runner: as of which restart, and which snapshots
        self._last_weights: dict[str, Weights] | None = None
        self._shared_weights: Any = None  # those, as the pool shares them
        if spec.record_env:
            with suppress(WorkerLost):
                downloader.receive(pool.ask(0, "check_rendering"), partial(pool.ask, 0), pool.node_ids[0])

    @property
    def task(self) -> int:
        """It counts the calls that may have changed the envs. An env that exists only once gets other pools' too."""
        sole = self.spec.env.sole
        return sole.changes if sole else self._changes

    def set_snapshots(self, states: Mapping[str, PolicyState], chances: dict[str, float]) -> None:
        """Each runner gets those that it lacks with its next request."""
        snapshots = {}
        for name, state in states.items():
            weights = Weights.acting(state.arrays, 0).exploring(0.0)
            snapshots[name] = self._snapshots.get(name) or self.pool.share(weights)
        self._snapshots = snapshots
        self._chances = chances

    def sample(self, runner: int, length: int, weights: dict[str, Weights] | None) -> Call:
        pool = self.pool
        if weights and weights is not self._last_weights:
            self._shared_weights = pool.share({name: weights[name] for name in self.spec.module_specs})
            self._last_weights = weights
        if self._snapshots:
            self._send_snapshots(runner)
        shared = self._shared_weights if weights else weights
        if self._to_shards:
            return pool.call_leaving("fragments", runner, "sample", length, shared, self._chances)
        return pool.call(runner, "sample", length, shared, self._chances)

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        """The answers of the runners that are up, at least one. One that is being replaced gets the call once it is."""
        pool = self.pool
        self._changes += 1
        if sole := self.spec.env.sole:
            sole.changes += 1
        answers: list[Any] = []
        calls = [pool.call(index, method, *arguments) for index in range(pool.size)]
        while not answers:
            for index in pool.wait_for_any():
                try:
                    answers.append(calls[index].result())
                except WorkerLost:
                    calls[index] = pool.call(index, method, *arguments)
        return answers

    def fetch(self, index: int, recordings: Recordings, wanted: Collection[int]) -> Iterator[Download]:
        return self.downloader.fetch(recordings, partial(self.pool.ask, index), self.pool.node_ids[index], wanted)

    def receive(self, index: int, rollout: Rollout, iteration: Iteration) -> None:
        """Count a runner's rollout into the iteration."""
        if rollout.episodes:
            self.pool.reset_failures(index)
        ask = partial(self.pool.ask, index)
        node = self.pool.node_ids[index]
        if self._noise:
            self._noise.note(index, rollout.parameter_noise)
        if rollout.replaced_envs and self._count_replaced_envs:
            self._count_replaced_envs(rollout.replaced_envs)
        iteration.env_steps += rollout.env_steps
        iteration.episodes += rollout.episodes
        iteration.logged += rollout.logged
        iteration.videos += self.downloader.receive(rollout.recordings, ask, node)
        for name, summary in rollout.summaries.items():
            if summary.tally:
                earlier = iteration.tallies.get(name)
                iteration.tallies[name] = earlier + summary.tally if earlier else summary.tally
        iteration.time_spent.env += rollout.env_s / self.pool.concurrency
        iteration.runners_env_s += rollout.env_s
        iteration.runners_cpu_s += rollout.cpu_s
        iteration.time_spent.acting += rollout.acting_s / self.pool.concurrency

    def _send_snapshots(self, runner: int) -> None:
        restarts, has = self._has.get(runner, (0, set()))
        if restarts != self.pool.restarts[runner]:  # its replacement has none
            has = set()
        for name in self._snapshots.keys() - has:
            self.pool.call(runner, "add_snapshot", name, self._snapshots[name])
        self._has[runner] = self.pool.restarts[runner], set(self._snapshots)
