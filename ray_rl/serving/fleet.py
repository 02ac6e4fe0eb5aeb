"""The replicas of `ray-rl serve`: starting them on Ray Serve, sending them batches, and replacing them all at once."""

import asyncio
import logging
import os
import pickle
import time
from http import HTTPStatus
from itertools import count

import ray
from ray import serve
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from ray_rl.cluster.connection import connect, is_single_machine
from ray_rl.core.errors import WorkerError, summary
from ray_rl.external.protocol import Refusal
from ray_rl.serving.batcher import WAIT_S
from ray_rl.serving.lineup import Answers, Lineup
from ray_rl.serving.replica import HANG_S, Replica, bound

logger = logging.getLogger(__name__)

START_S = 300.0

_PAUSE_S = 0.05


class Fleet:
    """Each lineup is a Serve application with no route. Their names begin with `name`, which no other server has."""

    def __init__(self, name: str, replicas: int) -> None:
        self._prefix = f"{name}-"
        self._replicas = replicas
        self._numbers = count(1)
        self._current: str | None = None
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
        # For a Ray that is started here. Its workers would give way to every other program, and warn of Ray's own code.
        os.environ.setdefault("RAY_worker_niceness", "0")
        os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")
        connect()
        self._owns_ray = is_single_machine()
        serve.start(proxy_location="Disabled", logging_config={"log_level": "WARNING"})
        self.stop_unused()  # a server that was killed leaves its replicas on a cluster

    def start(self, lineup: Lineup) -> DeploymentHandle:
        """New replicas, once all of them are ready. They get no batch until they are given to `switch_to`."""
        name = f"{self._prefix}{next(self._numbers)}"
        target = serve.RunTarget(bound(Replica, lineup, self._replicas), name=name, route_prefix=None)
        try:
            (handle,) = serve.run_many([target], wait_for_applications_running=False)
            _wait_until_running(name)
        except WorkerError:
            serve.delete(name)
            raise
        return handle

    def switch_to(self, handle: DeploymentHandle) -> None:
        self._handle = handle
        self._current = handle.app_name

    def stop_unused(self) -> None:
        """They finish their batches first."""
        for name in serve.status().applications:
            if name.startswith(self._prefix) and name != self._current:
                serve.delete(name)

    async def decide(self, bodies: list[bytes]) -> Answers:
        """Replicas keep nothing, so the batch of one that dies or hangs is simply sent to another."""
        deadline = time.monotonic() + WAIT_S
        while True:
            try:
                async with asyncio.timeout(HANG_S):
                    return pickle.loads(await self._handle.answer.remote(bodies))
            except (ray.exceptions.RayError, RayServeException, TimeoutError) as error:
                if time.monotonic() > deadline:
                    logger.warning("No replica answers. %s", summary(error) if str(error) else "They may have hung.")
                    raise Refusal.for_now(HTTPStatus.SERVICE_UNAVAILABLE, "no replica answers.") from None
            await asyncio.sleep(_PAUSE_S)

    def close(self) -> None:
        """A cluster that was joined keeps its other applications."""
        if not self._owns_ray:
            self._current = None
            self.stop_unused()
            status = serve.status()
            if not (status.applications or status.proxies):
                serve.shutdown()


def _wait_until_running(name: str) -> None:
    deadline = time.monotonic() + START_S
    while (application := serve.status().applications[name]).status != "RUNNING":
        if application.status == "DEPLOY_FAILED" or time.monotonic() > deadline:
            said = " ".join(deployment.message for deployment in application.deployments.values()).strip()
            raise WorkerError(f"the replicas did not start. {said or f'They had {START_S:g} s.'}")
        time.sleep(0.1)
