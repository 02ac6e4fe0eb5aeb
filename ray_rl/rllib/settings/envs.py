"""What RLlib makes of an env's name: dotted class names, versions that Gymnasium has retired, and Atari's ids."""

import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import gymnasium as gym

_DOTTED = re.compile(r"((?:\w+\.)+)([A-Z]\w*)")
_MOVED_EXAMPLES = re.compile(r"^ray\.rllib\.examples\.env\.")


def as_import(name: str) -> str:
    """`package.module.Class` as `package.module:Class`. RLlib's example envs are looked for where they are now."""
    dotted = _DOTTED.fullmatch(_MOVED_EXAMPLES.sub("ray.rllib.examples.envs.classes.", name))
    return f"{dotted[1][:-1]}:{dotted[2]}" if dotted else name


def successor(name: str) -> str:
    """The id itself, or the first later version if Gymnasium no longer has this one."""
    name = re.sub(r"Deterministic(?=-v[04]$)", "NoFrameskip", name)  # the atari preset then skips its 4 frames
    stem, _, version = name.rpartition("-v")
    if not version.isdigit():
        return name
    working = {}
    for spec in gym.registry.values():
        # A retired id may still be registered, with a function that raises.
        is_retired = getattr(spec.entry_point, "__name__", "").startswith("_raise")
        if spec.id.rpartition("-v")[0] == stem and spec.version is not None and not is_retired:
            working[spec.version] = spec.id
    later = [number for number in working if number >= int(version)]
    return working[min(later)] if later else name


def is_atari(name: Any, env_config: Any) -> bool:
    """Whether this is the id of one of ALE's games, observed as pictures."""
    if not isinstance(name, str) or (isinstance(env_config, dict) and env_config.get("obs_type") == "ram"):
        return False
    name = name.removeprefix("ale_py:")
    if name not in gym.registry:
        with suppress(ImportError):
            import_module("ale_py")
    spec = gym.registry.get(name)
    return str(spec.entry_point).startswith("ale_py") if spec else bool(re.match(r"ALE/|\w+NoFrameskip-", name))
