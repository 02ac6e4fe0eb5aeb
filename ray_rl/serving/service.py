"""`ray-rl serve`: a port, a front and a log in this process, before replicas on Ray Serve.

Serve's own proxy is not used. It reads a whole body into memory before any token or limit is checked, has routes that
need no token, and fails the requests of a replica that dies. It also makes a call for each request, not for each batch.
"""

import asyncio
import gc
import logging
import queue
import socket
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import NoReturn

from ray_rl.core.errors import RayRLError, summary
from ray_rl.core.signals import held
from ray_rl.external.access import Access
from ray_rl.external.listener import Listener, listen
from ray_rl.external.protocol import PATH, Refusal
from ray_rl.serving.batcher import MOST_WAITING
from ray_rl.serving.fleet import Fleet
from ray_rl.serving.front import Front
from ray_rl.serving.lineup import Lineup
from ray_rl.serving.log import Log
from ray_rl.serving.model import Loader

logger = logging.getLogger(__name__)

_GRACE_S = 5.0


def run(checkpoint: str, loader: Loader, *, host: str, port: int, replicas: int, log: str | None) -> None:
    """Serve until Ctrl-C. Whatever can be refused is refused before Ray starts."""
    access = Access(host, "--host")
    model = loader.load(checkpoint)
    lineup = Lineup([model], logs=bool(log))
    if log and not model.explores:
        logger.info("To learn from this log, add --explore. Without it, the log never shows what other actions earn.")
    opened = ExitStack()
    try:
        listening = opened.enter_context(listen(host, port, "ray-rl serve"))
        port = listening.getsockname()[1]
        writer = Log(log, *model.spaces) if log else None
        if writer:
            opened.callback(writer.close)
        fleet = Fleet(f"ray_rl-{socket.gethostname()}-{host}-{port}", replicas)
        opened.callback(fleet.close)
        fleet.switch_to(fleet.start(lineup))

        reloads = _Reloads(checkpoint, loader, fleet)
        front = Front(lineup, fleet.decide, access=access, lanes=replicas, log=writer, reload=reloads.ask)
        listener = Listener(listening, front.respond, most_callers=MOST_WAITING, grace_s=_GRACE_S)
        opened.callback(listener.close)
        gc.freeze()  # or the log's rows set off collections that look through every library, while all callers wait
        address = f"[{host}]" if ":" in host else host
        print(f"Serving {model}, at http://{address}:{port}{PATH} until Ctrl-C.", flush=True)
        with suppress(KeyboardInterrupt):
            reloads.wait_for_them(front)
    finally:
        with held():
            opened.close()


class _Reloads:
    """The server's thread asks, and the main thread reloads, where Ctrl-C can interrupt it."""

    def __init__(self, checkpoint: str, loader: Loader, fleet: Fleet) -> None:
        self._checkpoint = checkpoint
        self._loader = loader
        self._fleet = fleet
        self._asked: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()

    async def ask(self) -> None:
        done: Future[None] = Future()
        self._asked.put(done)
        await asyncio.wrap_future(done)

    def wait_for_them(self, front: Front) -> NoReturn:
        while True:
            try:
                done = self._asked.get(timeout=1.0)  # a signal that another thread receives does not end a wait
            except queue.Empty:
                continue
            if not done.set_running_or_notify_cancel():
                continue
            try:
                self._reload(front)
            except Exception as error:  # loading may run the user's code
                cause = str(error) if isinstance(error, RayRLError) else summary(error)
                cause = f"{cause} Still serving {front.lineup.models[0].name}."
                logger.warning("Not reloaded: %s", cause)
                done.set_exception(Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, cause))
            else:
                done.set_result(None)
                self._stop_earlier_replicas()

    def _reload(self, front: Front) -> None:
        model = self._loader.load(self._checkpoint)
        if model.seal == front.lineup.models[0].seal:
            logger.info("Nothing to reload: %s has the weights that are being served.", model.name)
            return
        lineup = front.lineup.headed_by(model)
        replicas = self._fleet.start(lineup)
        front.lineup = lineup  # first, so that its limit on a request has room for the new replicas' states
        self._fleet.switch_to(replicas)
        logger.info("Now serving %s.", model)

    def _stop_earlier_replicas(self) -> None:
        try:
            self._fleet.stop_unused()
        except TimeoutError:
            logger.warning("The earlier replicas are slow to stop. They get no more requests.")
