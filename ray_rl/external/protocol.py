"""The messages of `POST /act`: reading a request, and writing an answer, a refusal or the description of the spaces.

    {"episode": "any text", "observation": ..., "reward": 0.0, "terminated": false, "truncated": false, "mask": ...,
     "state": ...}  ->  {"action": ..., "logp": ..., "state": ...}

It is all bytes and plain values, so any server can carry it.
"""

import asyncio
import json
import math
from collections.abc import AsyncIterable, Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np

from ray_rl.config.spaces import space_to_json
from ray_rl.core.errors import EnvFault, suggestion
from ray_rl.external import values
from ray_rl.external.values import Misfit, brief
from ray_rl.modules.spaces.masks import MASK, Masks

PATH = "/act"
ROUTES = {PATH: ("GET", "POST")}
JSON = "application/json"
FIELDS = ("episode", "observation", "reward", "terminated", "truncated", "mask", "state")

BODY_WAIT_S = 30.0

_LONGEST_NAME = 1000
_BASE_BYTES = 64 << 10
_BYTES_PER_ENTRY = 64  # the longest float has 24 characters, and may be indented
_MASK_DEPTH = 32
_LARGEST_REWARD = 1e15  # sums of rewards are squared in float32


class Refusal(Exception):
    """A request that is answered with an error, and that changes nothing."""

    def __init__(self, status: HTTPStatus, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = dict(headers or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, str(self), self.headers)

    @classmethod
    def for_now(cls, status: HTTPStatus, cause: str) -> "Refusal":
        """One that the caller should answer by sending the same request again."""
        return cls(status, f"{cause} Send the request again.", {"Retry-After": "1"})

    @property
    def body(self) -> bytes:
        return json.dumps({"error": str(self)}).encode()


Outcome = bytes | Refusal


class Incoming(NamedTuple):
    """An HTTP request whose body has not been read. `headers` ignores the case of its keys."""

    method: str
    path: str
    headers: Mapping[str, str]
    chunks: AsyncIterable[bytes]


@dataclass(frozen=True, slots=True)
class Request:
    episode: str
    observation: Any  # a member of the space
    reward: float  # for the previous action
    terminated: bool
    truncated: bool
    mask: np.ndarray | None  # a flag for each choice
    state: str | None

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


def check_route(method: str, path: str, routes: Mapping[str, Collection[str]] = ROUTES) -> None:
    """`routes` has the methods of each path."""
    if path not in routes:
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no such path, only {', '.join(routes)}.")
    if method not in routes[path]:
        allowed = ", ".join(routes[path])
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"{path} takes only {allowed}.", {"Allow": allowed})


def answer(action: Any = None, logp: float | None = None, state: str | None = None) -> bytes:
    """With no arguments, the answer to an episode's last request."""
    if logp is not None and not math.isfinite(logp):  # JSON has no such number
        logp = None
    return json.dumps({"action": values.to_json(action), "logp": logp, "state": state}).encode()


class Messages:
    """The requests for one policy.

    `state_bytes` is room for a `state` that holds more than a few words. An observation may have the keys of the Dict
    `unread` too, which are dropped.
    """

    def __init__(
        self, observation_space: Any, action_space: Any, masks: Masks, *, state_bytes: int = 0, unread: Any = None
    ) -> None:
        self._unread = frozenset(map(str, unread or ()))
        self._observation_space = observation_space
        self._action_space = action_space
        self._masks = masks
        entries = values.entries(observation_space) + masks.width
        if unread:
            entries += values.entries(unread)
        self.max_bytes = _BASE_BYTES + _BYTES_PER_ENTRY * entries + state_bytes

    def description(self, **own: Any) -> bytes:
        """What `GET /act` gives. `own` is what the server adds."""
        described = {
            "observation_space": space_to_json(self._observation_space),
            "action_space": space_to_json(self._action_space),
            "mask_length": self._masks.width if self._masks.source else None,
            "max_request_bytes": self.max_bytes,
        }
        return json.dumps(described | own).encode()

    def check_size(self, size: int) -> None:
        """For the length that a request declares, and for what has arrived of it so far."""
        if size > self.max_bytes:
            cause = f"the request is too large: the limit for these spaces is {self.max_bytes:,} bytes."
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)

    async def receive(self, http: Incoming) -> bytes:
        """Read a body as it arrives. One that is too large or too slow is refused before its end."""
        self.check_size(int(http.headers.get("Content-Length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_WAIT_S):
                async for chunk in http.chunks:
                    body += chunk
                    self.check_size(len(body))
        except TimeoutError:
            cause = f"the request's body did not arrive within {BODY_WAIT_S:g} s."
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, cause) from None
        return bytes(body)

    def read(self, body: bytes) -> Request:
        self.check_size(len(body))
        try:
            return self._request(_fields(body))
        except Misfit as misfit:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"{misfit}.") from None

    def _request(self, fields: dict[str, Any]) -> Request:
        episode = fields["episode"]
        if type(episode) not in (str, int) or len(str(episode)) > _LONGEST_NAME:
            raise Misfit(f"episode should be text of up to {_LONGEST_NAME:,} characters, not {brief(episode)}")
        values.check_unicode(str(episode), "episode")
        state = fields.get("state")
        if not isinstance(state, str | None):
            raise Misfit(f"state should be the text that the last answer gave, not {brief(state)}")
        given = fields["observation"]
        if self._unread and isinstance(given, dict):
            given = {key: part for key, part in given.items() if key not in self._unread}
        observation = values.from_json(self._observation_space, given, "observation")
        reward = float(values.numbers(fields.get("reward", 0.0), (), "reward"))
        if abs(reward) > _LARGEST_REWARD:
            raise Misfit(f"reward is {reward:g}, and the limit on its size is {_LARGEST_REWARD:g}")
        terminated = _flag(fields, "terminated")
        truncated = _flag(fields, "truncated")
        mask = self._mask(observation, fields.get("mask"), is_last=terminated or truncated)
        return Request(str(episode), observation, reward, terminated, truncated, mask, state or None)

    def _mask(self, observation: Any, given: Any, *, is_last: bool) -> np.ndarray | None:
        """A last request's may allow nothing. If it allows something, it says what a time limit cut short."""
        masks = self._masks
        if given is None and masks.source != "observation":
            return None
        if not masks.source:
            raise Misfit("mask cannot be used, since this policy has no masked choices. Leave it out")
        if given is not None:
            _check_flags(given, _MASK_DEPTH)
        try:
            flags = masks.stack([observation], [given])
        except EnvFault as fault:
            raise Misfit(f"{fault!s:.200}") from None
        except TypeError:
            raise Misfit("mask should be one flat list, or be nested like the actions") from None
        try:
            masks.check_any_legal({MASK: flags})
        except EnvFault as fault:
            if is_last:
                return None
            raise Misfit(str(fault)) from None
        return flags[0]


def _fields(body: bytes) -> dict[str, Any]:
    """Those that are null count as left out."""
    try:
        document = json.loads(body)
    except RecursionError:
        raise Misfit("the request is nested too deeply") from None
    except ValueError as error:
        raise Misfit(f"the request is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Misfit(f"the request should be a JSON object, not {brief(document)}")
    if unknown := document.keys() - FIELDS:
        name = min(unknown)
        hint = suggestion(name[:_LONGEST_NAME], FIELDS)
        raise Misfit(f"unknown field {brief(name)}.{hint} The fields are {', '.join(FIELDS)}")
    fields = {name: value for name, value in document.items() if value is not None}
    for name in ("episode", "observation"):
        if name not in fields:
            raise Misfit(f"{name} is missing")
    return fields


def _flag(fields: dict[str, Any], name: str) -> bool:
    value = fields.get(name, False)
    if value not in (False, True):  # 0 and 1 equal them
        raise Misfit(f"{name} should be true or false, not {brief(value)}")
    return bool(value)


def _check_flags(mask: Any, depth: int) -> None:
    """A whole part of the actions may be null, and is then all legal. A single flag may not."""
    if not isinstance(mask, list | dict):
        raise Misfit(f"mask should be made of lists of true and false, not {brief(mask)}")
    if not depth:
        raise Misfit("mask is nested too deeply")
    parts = list(mask.values()) if isinstance(mask, dict) else mask
    if isinstance(mask, dict) or any(isinstance(part, list | dict) for part in parts):
        for part in parts:
            if part is not None:
                _check_flags(part, depth - 1)
    elif strays := [flag for flag in parts if flag not in (False, True)]:
        raise Misfit(f"mask holds {brief(strays[0])}, but its entries should be true or false")
