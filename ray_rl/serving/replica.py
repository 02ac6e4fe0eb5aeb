"""The deployments of Ray Serve: replicas that answer batches, and an application that answers Serve's proxy itself."""

import pickle
import tempfile
import uuid
from dataclasses import fields
from pathlib import Path
from typing import Any

import cloudpickle
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError
from ray import serve
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ray_rl.cluster import private
from ray_rl.cluster.shipping import UserCode
from ray_rl.core.errors import ConfigError
from ray_rl.external.access import Access
from ray_rl.external.protocol import JSON, Incoming, Outcome, Refusal
from ray_rl.serving.batcher import MOST_WAITING
from ray_rl.serving.front import Front
from ray_rl.serving.lineup import Answers, Lineup
from ray_rl.serving.log import Log
from ray_rl.serving.model import Loader
from ray_rl.storage.paths import path_to_write

HANG_S = 10.0  # a replica that is silent for so long may have hung

_WHO = "A deployed application"


class Replica:
    """It is sent its models, so its node needs no copy of the checkpoint, and one that restarts serves the same."""

    def __init__(self, code: UserCode, lineup: bytes) -> None:
        private.keep_replica_to_its_node()
        code.install(Path(tempfile.gettempdir(), f"ray_rl-{uuid.uuid4().hex}"))  # made only if this node lacks some
        self._lineup: Lineup = cloudpickle.loads(lineup)

    async def answer(self, bodies: list[bytes]) -> bytes:
        """Pickled `Answers`. Arrays that Ray sent itself would hold their room in its store until they were logged."""
        return pickle.dumps(self._lineup.answer(bodies))

    async def check_health(self) -> None:
        """It takes its turn with the batches, so a model that hangs fails it. Serve's own check would pass."""


class Endpoint(Replica):
    """A replica behind Serve's proxy, with a front and a log of its own."""

    _log: Log | None = None

    def __init__(self, code: UserCode, lineup: bytes, log: str | None) -> None:
        super().__init__(code, lineup)
        access = Access(None, _WHO)
        if log:
            self._log = Log(log, *self._lineup.models[0].spaces)
        self._front = Front(self._lineup, self._decide, access=access, lanes=1, log=self._log)

    async def _decide(self, bodies: list[bytes]) -> Answers:
        return self._lineup.answer(bodies)

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        outcome: Outcome
        try:
            outcome = await self._front.respond(Incoming(request.method, path, request.headers, request.stream()))
        except Refusal as refusal:
            outcome = refusal
        except ClientDisconnect:
            outcome = b""
        if isinstance(outcome, Refusal):
            return Response(outcome.body, outcome.status, outcome.headers, JSON)
        return Response(outcome, media_type=JSON)

    def __del__(self) -> None:
        """Serve calls this when it stops the replica. Python may call it again."""
        if self._log:
            self._log.close()
            self._log = None


def bound(kind: type[Replica], lineup: Lineup, replicas: int, *arguments: Any) -> serve.Application:
    deployment = serve.deployment(
        name="Policy",
        num_replicas=replicas,
        # A replica that waited for a free CPU would never come, and in a swap there are twice as many for a moment.
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=MOST_WAITING,
        max_constructor_retry_count=3,
        max_surge_percent=100,  # deployed again, the old replicas answer until the new ones are ready
        health_check_period_s=2,
        health_check_timeout_s=HANG_S,  # Serve replaces a replica that misses three checks in a row
        graceful_shutdown_wait_loop_s=0.5,
        logging_config={"log_level": "WARNING", "enable_access_log": False},
    )(kind)
    has_users_code = not all(model.module_spec.built_in for model in lineup.models)
    return deployment.bind(UserCode.collect(ship=has_users_code), cloudpickle.dumps(lineup), *arguments)


class Arguments(BaseModel):
    """The application's `args`. All but `also` are options of `ray-rl serve`."""

    model_config = ConfigDict(extra="forbid")

    checkpoint: str
    also: list[str] = []
    replicas: PositiveInt = 1
    log: str | None = None
    explore: bool = False
    explore_level: float | None = None
    policy_id: str | None = None
    trust_code: bool = False
    wrapped: bool = False
    settings: dict[str, Any] = {}


def application(args: dict[str, Any]) -> serve.Application:
    """A checkpoint's policy, [for `serve deploy` or `serve.run`](serving.md#serve-deploy)."""
    try:
        given = Arguments(**args)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        raise ConfigError(f"the application's args are wrong. {'. '.join(problems)}.") from None
    Access(None, _WHO)  # the replicas would refuse too, but later and less plainly
    loader = Loader(**given.model_dump(include={field.name for field in fields(Loader)}))
    model = loader.load(given.checkpoint)
    others = [loader.load(checkpoint) for checkpoint in given.also]
    for other in others:
        model.check_replaces(other)
    lineup = Lineup([model, *others], logs=bool(given.log))
    log = str(path_to_write(given.log)) if given.log else None  # a replica may have another working folder
    return bound(Endpoint, lineup, given.replicas, log)
