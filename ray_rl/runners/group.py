"""A pool of env runners, as the driver sees it."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Role
from ray_rl.runners.env_runner import EnvRunner, RunnerSpec
from ray_rl.video.delivery import Delivery
from ray_rl.video.recorder import Footage
from ray_rl.video.window import Screen


class RunnerGroup:
    """Making one only asks for its actors, so that several groups start side by side. `start` waits for them."""

    def __init__(self, spec: RunnerSpec, role: Role, placement: Placement, screen: Screen) -> None:
        self.spec = spec
        with ExitStack() as closing:
            mailbox = placement.mailbox(role) if spec.settings.render_env and screen.usable() else None
            if mailbox:
                closing.callback(screen.open(f"ray_rl {spec.pool_name}: {spec.env.name}", mailbox).close)
            factories = [
                partial(EnvRunner, spec, role.worker_name(i), i, i + 1 if role.count else 0, None if i else mailbox)
                for i in range(max(role.count, 1))
            ]
            self.pool = placement.pool(role, factories)
            closing.callback(self.pool.close)
            self._closing = closing.pop_all()

    def start(self, iteration: int, video_folder: Path) -> None:
        self._delivery = Delivery(video_folder)
        self.pool.wait_until_started()
        self.videos(self.pool.ask_all("begin", iteration))

    def videos(self, footage: Iterable[Footage]) -> list[dict[str, Any]]:
        """Bring home what the first runners of the pool recorded."""
        return [video for index, recorded in enumerate(footage) for video in self.videos_of(index, recorded)]

    def videos_of(self, index: int, footage: Footage) -> list[dict[str, Any]]:
        return self._delivery.receive(footage, partial(self.pool.ask, index), self.pool.node_ids[index])

    def close(self) -> None:
        self._closing.close()
