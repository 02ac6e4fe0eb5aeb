"""Who may call: any program on this machine, or whoever has the token. A page in a browser may not."""

import hmac
import os
from collections.abc import Mapping
from http import HTTPStatus

from ray_rl.config.external import TOKEN_VARIABLE, is_loopback
from ray_rl.core.errors import ConfigError
from ray_rl.external.protocol import JSON, Refusal


class Access:
    """For a server that listens on `host`, which the user gave as `setting`. With no `host`, it may be anywhere.

    The token is read from the environment. It is no setting, so nothing that stores or shows settings can have it.
    """

    def __init__(self, host: str | None, setting: str) -> None:
        self._token = os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())
        if not (self._token or is_loopback(host)):
            where = f"is {host}, which other machines can reach" if host else "may be reached by other machines"
            raise ConfigError(
                f"{setting} {where}, so callers need a token. Put a long random one in the environment variable "
                f"{TOKEN_VARIABLE}, and have them send 'Authorization: Bearer TOKEN'.",
                setting,
            )

    def check(self, method: str, headers: Mapping[str, str]) -> None:
        """Raise a `Refusal`, unless the request's body may be read. `headers` ignores the case of its keys."""
        if self._token:
            self._check_token(headers.get("Authorization", ""))
        elif not is_loopback(_without_port(headers.get("Host", "localhost"))):
            # A site can point its own name at this machine, and its pages then count as the server's own.
            cause = "the Host header should be localhost or a loopback address, since this server has no token."
            raise Refusal(HTTPStatus.FORBIDDEN, cause)
        # A page can post a form or plain text to any address. For JSON its browser asks first, and is refused.
        if method == "POST" and headers.get("Content-Type", "").partition(";")[0].strip().lower() != JSON:
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"the Content-Type header should be {JSON}.")

    def _check_token(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(os.fsencode(token.strip()), self._token)
        if not (matches and scheme.lower() == "bearer"):
            cause = f"the token is missing or wrong. Send the server's {TOKEN_VARIABLE} as 'Authorization: Bearer ...'."
            raise Refusal(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": "Bearer"})


def _without_port(host: str) -> str:
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0]
