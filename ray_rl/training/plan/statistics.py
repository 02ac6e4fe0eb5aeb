"""Refusing an env that normalises by running statistics of its own, which no checkpoint or other env would get."""

from collections.abc import Mapping
from typing import Any

from ray_rl.config import stored
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core.errors import ConfigError, warn_once
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.module_spec import ModuleSpec

_HARM = {
    "observations": "evaluation and a loaded policy see other inputs than training does",
    "rewards": "returns are reported on a scale that moves, and on another in evaluation",
}
_INSTEAD = {
    "observations": "leave the scaling to observation_filter, whose statistics stay with the policy",
    "rewards": "leave the scaling to normalize_rewards, which is on by default",
}


def began_with_env_statistics(settings: Settings, env: EnvInfo, resumed_settings: Mapping[str, Any] | None) -> bool:
    """Whether a run that is resumed was started in such an env. It may have no checkpoint yet to say so."""
    if not (resumed_settings and env.running_statistics):
        return False
    return all(stored.to_json(getattr(settings, name)) == resumed_settings[name] for name in ENV_SETTINGS)


def refuse_env_statistics(env: EnvInfo, module_specs: Mapping[str, ModuleSpec]) -> None:
    """Policies that may have learned in such an env can go on in it, since they know no other inputs."""
    problems = []
    for kind, wrapper in env.running_statistics.items():
        problem = f"{env.source.name} uses {wrapper}, whose statistics stay inside each env, so {_HARM[kind]}."
        if all(module_spec.env_statistics for module_spec in module_specs.values()):
            warn_once(f"{problem} A stored policy may go on with it. In a new run, remove it and {_INSTEAD[kind]}.")
        else:
            problems.append(ConfigError(f"{problem} Remove it, and {_INSTEAD[kind]}.", "env"))
    if problems:
        raise ConfigError.of(problems)
