"""The `external_env` settings, and what they rule out."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from ray_rl.config.env_object import refuse_in_trials
from ray_rl.config.self_play import switched
from ray_rl.config.values import Positive, Section, Size
from ray_rl.core.errors import ConfigError

TOKEN_VARIABLE = "RAY_RL_TOKEN"
LABEL = "external_env"  # stands where an env's name would

_NO_ENV = "its simulators are elsewhere"
_NO_INFO = "a request has no info"
_ONE_POLICY = "a request is one agent's, and every caller gets the same policy"
_RULED_OUT = {
    "env": f"{_NO_ENV}. For one to evaluate on, give evaluation_config.env",
    "make_env_once": _NO_ENV,
    "env_config": f"{_NO_ENV}. For evaluation's env, put it in evaluation_config",
    "env_wrappers": f"{_NO_ENV}. For evaluation's env, put it in evaluation_config",
    "horizon": "only a simulator can end its episode. Have it send truncated",
    "no_done_at_end": "a simulator says how its episode ends. Have it send truncated",
    "record_env": "a request has no picture. Put it in evaluation_config, with an env",
    "render_env": "a request has no picture. Put it in evaluation_config, with an env",
    "gym_env_vectorize_mode": _NO_ENV,
    "batch_mode": "simulators are not kept waiting for each other's episodes to end",
    "info_metrics": _NO_INFO,
    "constraints": f"{_NO_INFO} to read a cost from",
    "hindsight": "it needs the env's compute_reward",
    "multiagent": _ONE_POLICY,
    "self_play": _ONE_POLICY,
}
_OF_EVALUATION = ("evaluation_interval", "evaluation_config", "evaluation_scenarios", "baselines")


class ExternalEnvSettings(Section):
    port: Annotated[Size, Field(le=65535)] = 9900
    """The port on which the driver answers `POST /act`."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. With any but a loopback address, callers need the token that is in the environment
    variable `RAY_RL_TOKEN`."""

    episode_timeout_s: Positive = 60
    """An episode is cut off when its simulator has sent nothing for this many seconds since its last answer."""

    max_episodes: Annotated[Size, Field(le=100_000)] = 1024
    """How many episodes may be open at once. A request that would begin another is told to try again."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"


def is_loopback(host: Any) -> bool:
    """Whether only this machine can be meant. No name is looked up."""
    try:
        return ipaddress.ip_address(str(host)).is_loopback
    except ValueError:
        return str(host).lower() == "localhost"


def with_external_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that have `external_env` need no `env`, and the driver is their one runner."""
    if switched(values.get("external_env")) is None:
        return dict(values)
    return {"env": None, "num_env_runners": 0} | dict(values)


def external_conflicts(settings: Any) -> Iterator[ConfigError]:
    for name in ("observation_space", "action_space"):
        if getattr(settings, name) is None:
            example = "{type: Discrete, n: 2}"
            yield ConfigError(f"external_env needs {name}, since there is no env to ask. For example: {example}.", name)
    for name, reason in _RULED_OUT.items():
        if name in type(settings).model_fields and _is_set(settings, name):
            yield ConfigError(f"{name} cannot be used with external_env: {reason}.", name)
    dataset = type(settings).model_fields.get("input")
    if dataset and dataset.is_required():
        problem = "input cannot be used with external_env: this algorithm learns from a dataset alone."
        yield ConfigError(problem, "input")
    if settings.num_env_runners:
        problem = "num_env_runners must be 0 with external_env: the driver answers every request, on one port."
        yield ConfigError(problem, "num_env_runners")
    if "env" not in settings.evaluation_config:
        for name in _OF_EVALUATION:
            if getattr(settings, name):
                yield ConfigError(
                    f"{name} needs an env to play, and external_env's simulators choose their own episodes. Give "
                    "evaluation_config an env.",
                    name,
                )


def refuse_trials(config: Mapping[str, Any]) -> None:
    refuse_in_trials(config)
    if switched(config.get("external_env")) is not None:
        raise ConfigError(
            "external_env cannot be used in the trials of Tune, a sweep or a search: they would share one port, and no "
            "simulator could tell which of them it was calling. Run one at a time.",
            "external_env",
        )


def _is_set(settings: Any, name: str) -> bool:
    return bool(getattr(settings, name) and settings.given(name))
