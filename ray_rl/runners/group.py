"""A pool of env runners, as the driver sees it."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Life, Role
from ray_rl.errors import Lost
from ray_rl.runners.env_runner import EnvRunner, Report, RunnerSpec
from ray_rl.video.delivery import Delivery
from ray_rl.video.window import Screen


class RunnerGroup:
    """Making one only asks for its actors. `start` follows the placement's wait for them."""

    def __init__(self, spec: RunnerSpec, role: Role, placement: Placement, screen: Screen, iteration: int) -> None:
        self.spec = spec
        with ExitStack() as closing:
            mailbox = placement.mailbox(role) if spec.settings.render_env and screen.usable() else None
            if mailbox:
                closing.callback(screen.open(f"ray_rl {spec.pool_name}: {spec.env.name}", mailbox).close)

            def factory(life: Life) -> Any:
                window = None if life.place or life.failures > 1 else mailbox  # rendering may be what keeps failing
                worker_index = life.place + 1 if role.count else 0
                return partial(EnvRunner, spec, role.worker_name(life.place), life, worker_index, iteration, window)

            self.pool = placement.pool(role, factory)
            closing.callback(self.pool.close)
            self._closing = closing.pop_all()

    def start(self, delivery: Delivery) -> None:
        self._delivery = delivery
        if self.spec.settings.record_env:
            with suppress(Lost):
                delivery.receive(self.pool.ask(0, "check_camera"), partial(self.pool.ask, 0), self.pool.node_ids[0])

    def receive(self, index: int, report: Report) -> list[dict[str, Any]]:
        """Note a runner's report, and bring home the videos that it has recorded."""
        if report.episodes:
            self.pool.proved(index)
        return self._delivery.receive(report.footage, partial(self.pool.ask, index), self.pool.node_ids[index])

    def close(self) -> None:
        self._closing.close()
