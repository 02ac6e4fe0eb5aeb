"""The calls that every new training env is given, in a replaced runner and after a resume."""

from collections.abc import Sequence
from typing import Any

from ray_rl.config import limits, stored
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.env_runner import EnvCall
from ray_rl.resolver.trust import Trust, filled


class RememberedCalls:
    """`calls` is in the order in which they were made, and `as_json` is the same for a checkpoint."""

    def __init__(self, as_json: Sequence[dict[str, Any]]) -> None:
        self.as_json, self.calls = list(as_json), [_decoded(each) for each in as_json]

    def storable(self, call: EnvCall) -> dict[str, Any]:
        """The call as JSON. It is refused if a checkpoint could not give it back."""
        if len(self.calls) >= limits.ENV_CALLS:
            raise ConfigError(f"call_envs can remember at most {limits.ENV_CALLS:,} calls.")
        as_json = stored.to_json({"method": call.method, "arguments": [*call.arguments], "keywords": call.keywords})
        try:
            _decoded(as_json)
        except ConfigError:
            problem = "Remembered arguments can be numbers, text, small arrays, and lists and dicts of them"
            raise ConfigError(f"call_envs cannot remember this call of {call.method}. {problem}.") from None
        if call.method.startswith("_"):
            raise ConfigError(f"call_envs remembers only public methods, not {call.method}.")
        return as_json

    def add(self, as_json: dict[str, Any]) -> None:
        self.as_json = [*self.as_json, as_json]  # checkpoints in memory keep the earlier list
        self.calls.append(_decoded(as_json))


def _decoded(as_json: dict[str, Any]) -> EnvCall:
    """Like `env_config`, the values go to the env as they are, so no text in them is imported."""
    call = filled(stored.decode(as_json), Trust.NOTHING)
    return EnvCall(call["method"], call["arguments"], call["keywords"])
