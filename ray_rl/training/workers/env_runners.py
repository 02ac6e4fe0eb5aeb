"""A pool of env runners, as the driver sees it."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import PoolSpec, WorkerId
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.env_runner import EnvRunner, EnvRunnerSpec, Rollout
from ray_rl.video.download import VideoDownloader
from ray_rl.video.window import Screen


class EnvRunnerGroup:
    """Making one only asks for its actors. `start` follows the placement's wait for them."""

    def __init__(
        self, spec: EnvRunnerSpec, role: PoolSpec, placement: Placement, screen: Screen, iteration: int
    ) -> None:
        self.spec = spec
        with ExitStack() as closing:
            mailbox = placement.mailbox(role) if spec.settings.render_env and screen.usable() else None
            if mailbox:
                closing.callback(screen.open(f"ray_rl {spec.pool_name}: {spec.env.name}", mailbox).close)

            def factory(worker: WorkerId) -> Any:
                window = None if worker.index or worker.failures > 1 else mailbox  # rendering may be what keeps failing
                worker_index = worker.index + 1 if role.count else 0
                return partial(EnvRunner, spec, role.worker_name(worker.index), worker, worker_index, iteration, window)

            self.pool = placement.pool(role, factory)
            closing.callback(self.pool.close)
            self._closing = closing.pop_all()

    def start(self, downloader: VideoDownloader) -> None:
        self._downloader = downloader
        if self.spec.settings.record_env:
            with suppress(WorkerLost):
                downloader.receive(
                    self.pool.ask(0, "check_rendering"), partial(self.pool.ask, 0), self.pool.node_ids[0]
                )

    def receive(self, index: int, report: Rollout) -> list[dict[str, Any]]:
        """Note a runner's report, and bring home the videos that it has recorded."""
        if report.episodes:
            self.pool.reset_failures(index)
        return self._downloader.receive(report.recordings, partial(self.pool.ask, index), self.pool.node_ids[index])

    def close(self) -> None:
        self._closing.close()
