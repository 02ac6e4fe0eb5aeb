"""What a caller meets, whichever server carries it: the token, the routes and the limits, then batches and the log."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from ray_rl.external.access import Access
from ray_rl.external.protocol import ROUTES, Incoming, Outcome, Refusal, check_route
from ray_rl.serving.actor import refusal_for
from ray_rl.serving.batcher import Batcher
from ray_rl.serving.lineup import Answers, Lineup
from ray_rl.serving.log import Log

HEALTH = "/health"
RELOAD = "/reload"

_HEALTH_WAIT_S = 5.0


class Front:
    """`decide` answers a batch as `lineup` would. Any `reload` replaces `lineup` or raises a `Refusal`."""

    def __init__(
        self,
        lineup: Lineup,
        decide: Callable[[list[bytes]], Awaitable[Answers]],
        *,
        access: Access,
        lanes: int,
        log: Log | None,
        reload: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.lineup = lineup
        self._decide = decide
        self._access = access
        self._log = log
        self._reload = reload
        self._batcher = Batcher(self._send, lanes)
        self._probe: asyncio.Task[Outcome] | None = None
        self._routes: dict[str, tuple[str, ...]] = {**ROUTES, HEALTH: ("GET",)}
        if reload:
            self._routes[RELOAD] = ("POST",)

    async def respond(self, http: Incoming) -> Outcome:
        """It may also raise a `Refusal`."""
        if (http.method, http.path) == ("GET", HEALTH):  # a load balancer has no token, and learns nothing
            return await self._health()
        self._access.check(http.method, http.headers)
        check_route(http.method, http.path, self._routes)
        if http.method == "GET":
            return self._description()
        body = await self.lineup.messages.receive(http)
        if self._reload and http.path == RELOAD:
            if body.strip() not in (b"", b"{}"):
                cause = f"{RELOAD} takes no body. It reads again the path that the server was started with."
                raise Refusal(HTTPStatus.BAD_REQUEST, cause)
            await self._reload()
            return self._description()
        return await self._batcher.outcome(body)

    async def _health(self) -> Outcome:
        """An empty request goes the whole way to a replica, which refuses it. Checks that overlap share one."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._batcher.outcome(b"", _HEALTH_WAIT_S))
        outcome = await asyncio.shield(self._probe)
        if isinstance(outcome, Refusal) and outcome.status == HTTPStatus.TOO_MANY_REQUESTS:
            return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(outcome), outcome.headers)
        if isinstance(outcome, Refusal) and outcome.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return outcome
        return b'{"status": "ok"}'

    def _description(self) -> bytes:
        model = self.lineup.models[0]
        return self.lineup.messages.description(
            checkpoint=model.name,
            explore=model.explores,
            env_wrappers=model.module_spec.wrappers.names,
            log=self._log.counts() if self._log else None,
        )

    async def _send(self, bodies: list[bytes]) -> list[Outcome]:
        try:
            outcomes, decisions = await self._decide(bodies)
        except Exception as error:
            return [refusal_for(error)] * len(bodies)
        if self._log:
            self._log.add(decisions)
        return outcomes
