"""Which of a table's columns has which role."""

import re
from collections.abc import Sequence

from ray_rl.config.inputs import OTHER_FORMATS, InputColumns
from ray_rl.config.spaces import plain_word
from ray_rl.core.errors import ConfigError, suggestion

Roles = dict[str, list[str]]  # only those that have a column

NOT_UTF8 = "is not text in UTF-8. Save it as 'CSV UTF-8'"

_USUAL_NAMES = {
    "episode": ("episode", "episode_id"),
    "step": ("step", "timestep", "time_step", "t", "time", "timestamp"),
    "observation": ("observation", "observations", "obs", "state"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
    "next_observation": ("next_observation", "next_observations", "next_obs", "next_state"),
    "mask": ("action_mask", "mask"),
}
_VECTORS = ("observation", "action", "next_observation", "mask")
_ESSENTIAL = ("observation", "action")
_UNCLEAR_ENDS = ("done", "dones")
_OF_RLLIB = {"eps_id", "module_id"}
_SHOWN = 12


def plain_name(name: str) -> str:
    """Names are equal whatever their case, and with spaces or dashes for underscores."""
    return re.sub("[ -]", "_", plain_word(name))


def is_header(names: Sequence[str], given: InputColumns) -> bool:
    plain = set(map(plain_name, names))
    for role in _ESSENTIAL:
        wanted = given.named.get(role)
        if not (plain.intersection(map(plain_name, wanted)) if wanted else _by_usual_name(role, names)):
            return False
    return True


def find_roles(file: str, names: Sequence[str], given: InputColumns, *, needs_rewards: bool) -> Roles:
    if not given.named and _OF_RLLIB.issubset(names):
        raise ConfigError(f"{file} was written by RLlib, but {OTHER_FORMATS}.", "input")
    roles = {role: _named(file, names, role, wanted) for role, wanted in given.named.items()}
    taken = {name for own in roles.values() for name in own}
    free = [name for name in names if name not in taken]
    for role in _USUAL_NAMES:
        if role not in roles:
            roles[role] = _named(file, names, role, _by_usual_name(role, free))
    for role in (*_ESSENTIAL, "reward") if needs_rewards else _ESSENTIAL:
        if not roles[role]:
            raise ConfigError(
                f"{file} has no column named {role}. Its columns are {listed(names)}. Give the right ones as "
                f"input_columns.{role}.",
                "input_columns",
            )
    if "terminated" not in given.named and not roles["terminated"]:
        _refuse_unclear_ends(file, free, needs_rewards=needs_rewards, roles=roles)
    if shared := set(roles["observation"]).intersection(roles["action"] + roles["reward"]):
        raise ConfigError(
            f"the column {min(shared)!r} cannot be in the observation, since a policy does not know it until it has "
            "acted.",
            "input_columns",
        )
    return {role: roles[role] for role in _USUAL_NAMES if roles[role]}


def _refuse_unclear_ends(file: str, names: Sequence[str], *, needs_rewards: bool, roles: Roles) -> None:
    """The difference matters only to values. Without rewards, it is enough that `done` ends an episode."""
    found = [name for name in names if plain_name(name) in _UNCLEAR_ENDS]
    if found and needs_rewards:
        raise ConfigError(
            f"{file} has the column {found[0]!r}, which could mean two things. Give it as input_columns.terminated if "
            "the task itself came to an end there, or as input_columns.truncated if it was only cut short.",
            "input_columns",
        )
    roles["terminated"] = found


def same_roles(file: str, names: Sequence[str], roles: Roles) -> Roles:
    """The roles of a table's first file, as another spells them."""
    return {role: _named(file, names, role, wanted) for role, wanted in roles.items()}


def listed(names: Sequence[str]) -> str:
    shown = [repr(name[:40]) for name in names if name]
    if len(shown) > _SHOWN:
        shown = [*shown[: _SHOWN - 1], "...", shown[-1]]
    return ", ".join(shown)


def _named(file: str, names: Sequence[str], role: str, wanted: Sequence[str]) -> list[str]:
    by_plain_name: dict[str, list[str]] = {}
    for name in names:
        by_plain_name.setdefault(plain_name(name), []).append(name)
    found = []
    for name in wanted:
        alike = by_plain_name.get(plain_name(name), [])
        matches = [each for each in alike if each == name] or alike
        if len(matches) > 1:
            raise ConfigError(f"{file} has {len(matches)} columns named {name!r}. Rename or remove one.", "input")
        matches = matches or [each for each in names if each.startswith(f"{name}.")]
        if not matches and not name.isascii() and "\ufffd" in "".join(names):
            raise ConfigError(f"{file} {NOT_UTF8}.", "input")
        if not matches:
            raise ConfigError(
                f"{file} has no column {name!r} for the {role}.{suggestion(name, names)} Its columns are "
                f"{listed(names)}.",
                "input_columns",
            )
        found += matches
    return found


def _by_usual_name(role: str, names: Sequence[str]) -> list[str]:
    """A vector may be spread over numbered columns, as in `obs_0`, or over named ones, as in `obs.speed`."""
    plain = {name: plain_name(name) for name in names}
    for usual in _USUAL_NAMES[role]:
        if whole := [name for name in plain if plain[name] == usual]:
            return whole[:1]
        if role not in _VECTORS:
            continue
        parts = [name for name in plain if re.fullmatch(rf"{usual}([_.\[]?\d+\]?|\..+)", plain[name])]
        if parts:
            return sorted(parts, key=lambda name: [part.zfill(9) for part in re.split(r"(\d+)", plain[name])])
    return []
