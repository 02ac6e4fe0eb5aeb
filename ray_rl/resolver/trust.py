"""What a stored file may ask for: code to import, paths to read, and destinations to write or send to.

Whatever the caller gives again is theirs, and needs no trust.
"""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from enum import Flag, auto
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from gymnasium import Wrapper

from ray_rl.config import code, secrets
from ray_rl.config.external import is_loopback
from ray_rl.config.loggers import by_name
from ray_rl.config.stored import PASSED_THROUGH, Placeholder, decode
from ray_rl.core.errors import ConfigError
from ray_rl.storage.paths import AnyPath

logger = logging.getLogger(__name__)

# In these settings, under any of their names, a string of the form "module:name" is imported.
_CODE_SETTINGS = re.compile(
    r"algorithm|run|env|tokenizer|core|rl_module|policy_mapping_fn|scripted|callbacks\w*|on_\w+"
)
# The wrappers of these libraries are imported without being trusted, except those that write files or open windows.
_LIBRARY_WRAPPER = re.compile(r"(gymnasium|minigrid)\.wrappers(\.[a-z]\w*)?:(?!Record|Human)[A-Z]\w*")
_WRITTEN_FOLDERS = ("videos", "checkpoints", "checkpoints/latest", "checkpoints/best")
_OFFER = "trust_code=True (--trust-code)"


class Trust(Flag):
    """What stored settings are allowed."""

    NOTHING = 0
    DATASET = auto()  # to name the dataset that is read
    PLACES = auto()  # to name other checkpoints that are read, where results and videos go, and where to listen
    CODE = auto()
    OWN_RUN = DATASET | PLACES
    ALL = OWN_RUN | CODE

    def or_all(self, trust_code: bool) -> "Trust":
        return Trust.ALL if trust_code else self


class _Request(NamedTuple):
    setting: str
    value: Any
    needs: Trust


def with_code_held_back(value: Any, key: str = "", parent: str = "") -> Any:
    """Decoded settings, with a placeholder for each name that would later be imported."""
    is_setting = parent not in secrets.BY_NAME  # a policy may be named `env_config`
    if is_setting and key in PASSED_THROUGH:
        return value
    if is_setting and key == "env_wrappers":
        return _wrappers_held_back(value)
    if is_setting and key == "custom_model" and value is not None:  # settings store it as rl_module
        return Placeholder(str(value), "missing")
    if isinstance(value, dict):
        return {name: with_code_held_back(item, str(name), key) for name, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(with_code_held_back(item, key, parent) for item in value)
    names_code = _CODE_SETTINGS.fullmatch(key) or parent in ("opponents", "baselines")
    if names_code and isinstance(value, str | Path) and ":" in str(value):  # some settings take a path for its text
        return Placeholder(str(value), "import")
    return value


def _wrappers_held_back(value: Any) -> Any:
    """Their keywords stay as they are."""
    if isinstance(value, list | tuple):
        return [_wrappers_held_back(item) for item in value]
    if isinstance(value, dict):
        return {_wrappers_held_back(name): keywords for name, keywords in value.items()}
    name = value.name if isinstance(value, Placeholder) and value.kind == "import" else value
    if not (isinstance(name, str) and ":" in name):
        return value
    if _LIBRARY_WRAPPER.fullmatch(name):
        with suppress(ConfigError):
            if isinstance(found := code.resolve(name, "env_wrappers"), type) and issubclass(found, Wrapper):
                return name
    return Placeholder(name, "import")


def baselines_to_keep(as_stored: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored baselines that `changes` do not replace, and that could be stored. A run can go on without one."""
    given = changes.get("baselines", {})
    if "baselines" in changes and not given:
        return {}
    kept = {}
    for name, entry in _mapping(as_stored).items():
        if name in _mapping(given):
            continue
        player = _mapping(decode(entry)).get("scripted")
        if isinstance(player, Placeholder) and player.kind == "missing":
            logger.warning(
                "The run goes on without its baseline %r, since a checkpoint cannot hold that (%s). To keep it, give "
                "it again in baselines.",
                name,
                player.name,
            )
        else:
            kept[name] = entry
    return kept


def filled(config: dict[str, Any], trust: Trust) -> dict[str, Any]:
    """The settings with their code imported, if it is trusted. The error lists all that must be given again."""
    absent: dict[str, Placeholder] = {}

    def fill(value: Any, setting: str) -> Any:
        if isinstance(value, Placeholder):
            if value.kind == "import" and Trust.CODE in trust:
                return code.resolve(value.name, setting)
            absent[_as_typed(setting)] = value
        elif isinstance(value, dict):
            return {fill(key, setting): fill(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
        elif type(value) in (list, tuple, set):
            return type(value)(fill(item, setting) for item in value)
        return value

    config = fill(config, "")
    if not absent:
        return config
    listed = ", ".join(
        f"{setting} ({'a secret' if value.kind == 'secret' else value.name})" for setting, value in absent.items()
    )
    importable = [setting for setting, value in absent.items() if value.kind == "import"]
    offer = f", or allow the import of {', '.join(importable)} with {_OFFER}" if importable else ""
    raise ConfigError(
        f"a checkpoint holds no code, secrets or large objects, so it cannot give these settings: {listed}. "
        f"Give them again, as keywords or as key=value{offer}."
    )


def _as_typed(setting: str) -> str:
    """The name under which a stored setting is given again. A list is given whole, and a baseline by itself."""
    if setting.startswith(("baselines.", "self_play.opponents.")):
        return setting.removesuffix(".scripted")
    return re.sub(r"(?<=env_wrappers)\..*|(?<=callbacks)\.on_.*", "", setting)


def check_places(config: Mapping[str, Any], given: Mapping[str, Any], trust: Trust, held: Collection[str]) -> None:
    """Refuse the paths and destinations in `config` that are neither `given` nor trusted.

    Both are under ray_rl's own names. `held` are the policies that the stored checkpoint has.
    """
    chosen = {request.setting for request in _requests(given, ())}
    refused = [each for each in _requests(config, held) if each.needs not in trust and each.setting not in chosen]
    if refused:
        listed = ", ".join(f"{each.setting} ({secrets.hide(str(each.value))})" for each in refused)
        message = (
            f"the stored settings name places to read, write or send to, which may be someone else's: {listed}. "
            f"Give them again, as keywords or as key=value, or allow them with {_OFFER}."
        )
        if any(each.setting.startswith("loggers") for each in refused):
            message += " To send nothing, give loggers=[]."
        raise ConfigError(message, refused[0].setting)


def check_links(run: AnyPath, trust: Trust) -> None:
    """A link in a run's folder is a destination too."""
    if Trust.PLACES in trust or not isinstance(run, Path):
        return
    for name in _WRITTEN_FOLDERS:
        if not (target := (run / name).resolve()).is_relative_to(run.resolve()):
            raise ConfigError(
                f"{run / name} is a link to {target}, and the run may be someone else's. Remove the link, or allow "
                f"writing there with {_OFFER}.",
                "run_dir",
            )


def _requests(config: Mapping[str, Any], held: Collection[str]) -> Iterator[_Request]:
    if config.get("input"):
        yield _Request("input", config["input"], Trust.DATASET)
    for setting, value in (*_checkpoints_to_read(config, held), *_baselines_to_read(config), *_destinations(config)):
        yield _Request(setting, value, Trust.PLACES)


def _checkpoints_to_read(config: Mapping[str, Any], held: Collection[str]) -> Iterator[tuple[str, Any]]:
    """A policy that the stored checkpoint has goes on from there, so where it first came from is not read."""
    lacking = not held
    for section, key in (("multiagent", "policies"), ("self_play", "opponents")):
        for name, entry in _mapping(_mapping(config.get(section)).get(key)).items():
            if name in held or "scripted" in _mapping(entry):
                continue
            lacking = True
            if path := _path_in(entry):
                yield f"{section}.{key}.{name}", path
    if lacking and config.get("checkpoint"):
        yield "checkpoint", config["checkpoint"]


def _baselines_to_read(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, entry in _mapping(config.get("baselines")).items():
        if path := _path_in(entry):
            yield f"baselines.{name}", path


def _path_in(entry: Any) -> Any:
    """The checkpoint that a policy's entry, or a player in its short form, may name."""
    return entry if isinstance(entry, str | Path) else _mapping(entry).get("checkpoint")


def _destinations(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Without these, a logger sends to the user's own account or store, videos stay in the run's folder, and no other
    machine can call in.
    """
    for prefix, pool in (("", config), ("evaluation_config.", _mapping(config.get("evaluation_config")))):
        if _leads_out(pool.get("record_env")):
            yield f"{prefix}record_env", pool["record_env"]
    if not is_loopback(host := _mapping(config.get("external_env")).get("host", "localhost")):
        yield "external_env.host", host
    loggers = by_name(config.get("loggers"))
    wandb = _mapping(loggers.get("wandb"))
    mlflow = _mapping(loggers.get("mlflow"))
    if wandb.get("entity"):
        yield "loggers.wandb.entity", wandb["entity"]
    if "/" in str(wandb.get("project")):
        yield "loggers.wandb.project", wandb["project"]
    if _leads_out(wandb.get("dir")):
        yield "loggers.wandb.dir", wandb["dir"]
    if mlflow.get("tracking_uri"):
        yield "loggers.mlflow.tracking_uri", mlflow["tracking_uri"]


def _leads_out(folder: Any) -> bool:
    if not isinstance(folder, str | PurePath):
        return False
    path = PurePath(folder)
    return bool(path.anchor) or ".." in path.parts or str(path).startswith("~")


def _mapping(value: Any) -> Mapping[Any, Any]:
    """Settings are checked later, so here a section may be anything."""
    return value if isinstance(value, Mapping) else {}
