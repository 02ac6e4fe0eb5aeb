"""Checking that what an algorithm declares fits its settings and its actions, so that none of it goes unused."""

from collections.abc import Collection
from typing import Any, NoReturn, get_args

from ray_rl.algorithms.assembly import Assembly
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.parts import (
    ACTOR,
    CRITIC,
    Actor,
    Coefficient,
    Critics,
    DenseNetwork,
    ObservationNetwork,
    Part,
    StateValue,
    Variables,
)
from ray_rl.config.algorithm import COMMON, ApexSettings, AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.config.offline import DatasetSettings, OfflineSettings
from ray_rl.core.columns import ExtraColumn
from ray_rl.core.errors import ConfigError
from ray_rl.modules.heads import PolicyKind
from ray_rl.modules.layers.stacks import ACTIVATIONS
from ray_rl.modules.spaces.action_spaces import actions_for, boxes_in
from ray_rl.modules.spaces.actions import is_bounded

_STORES = (OnPolicySettings, ReplaySettings, OfflineSettings)
# The engine reads none of these, so a class that has one expects what would not happen.
_NOT_READ = {
    "heads": "parts",
    "init_weights": "parts",
    "learning_rates": "parts",
    "groups_to_update": "resting_parts",
    "adapt": "after_update",
    "loop": "settings_type",
    "batch_kind": "settings_type",
    "distributed_replay": "settings_type",
}


def check_class(cls: type[Algorithm], built_in: Collection[type[Algorithm]]) -> None:
    name = cls.__name__
    schema = getattr(cls, "settings_type", None)
    if not (isinstance(schema, type) and issubclass(schema, _STORES)):
        _refuse(f"{name}.settings_type should be, or extend, OnPolicySettings, ReplaySettings or OfflineSettings")
    for member, instead in _NOT_READ.items():
        if hasattr(cls, member):
            _refuse(f"{name}.{member} would not be read. Say it with {instead}: see docs/new-algorithm.md")
    _check_pipeline(name, schema)
    fields = schema.model_fields.keys()
    for parent in cls.__mro__:
        if parent in built_in:
            _check_parents_settings(cls, parent)
    if stray := set(cls.initial_settings) - fields:
        _refuse(f"{name}.initial_settings has {min(stray)!r}, which is not among its settings")
    if cls.exploration not in (None, *cls.scheduled):
        _refuse(f"{name}.exploration is {cls.exploration!r}, which is not among its scheduled")


def _check_pipeline(name: str, schema: Any) -> None:
    stores = [store.__name__ for store in _STORES if issubclass(schema, store)]
    if len(stores) > 1:
        _refuse(
            f"{name}.settings_type extends both {stores[0]} and {stores[1]}, but an algorithm has one store of steps. "
            "For a replay that holds a dataset, extend DatasetSettings and ReplaySettings"
        )
    if issubclass(schema, ApexSettings) and not issubclass(schema, ReplaySettings):
        _refuse(f"{name}.settings_type extends ApexSettings, so it must extend ReplaySettings too")
    if not issubclass(schema, DatasetSettings):
        return
    if issubclass(schema, OnPolicySettings):
        _refuse(f"{name}.settings_type extends OnPolicySettings, but a dataset is not on-policy. Use OfflineSettings")
    if issubclass(schema, AsynchronousSettings):
        _refuse(f"{name}.settings_type extends AsynchronousSettings, but a dataset is read between updates")
    if schema.model_fields["env"].is_required():
        _refuse(f"DatasetSettings should come first among the bases of {schema.__name__}")


def _check_parents_settings(cls: type[Algorithm], parent: type[Algorithm]) -> None:
    """The methods of a built-in `parent` read its own settings."""
    own = parent.settings_type.model_fields.keys() - COMMON - OfflineSettings.model_fields.keys()
    if lacking := own - cls.settings_type.model_fields.keys():
        _refuse(
            f"{cls.__name__} extends {parent.__name__}, which reads {min(lacking)!r}, so its settings must extend "
            f"{parent.settings_type.__name__}"
        )


def check_assembly(assembly: Assembly, action_space: Any) -> None:
    """The checks that need a policy's settings and actions."""
    name = assembly.name
    settings = assembly.algorithm.settings
    for part_name, part in assembly.parts.items():
        _check_part(f"{name}.parts[{part_name!r}]", part_name, part)
    if not assembly.learning_rates:
        _refuse(f"every part of {name} is frozen, so nothing would learn")
    if stray := set(assembly.schedules) - type(settings).model_fields.keys():
        _refuse(f"{name} schedules {min(stray)!r}, which is not among its settings")
    if twice := assembly.initial_coefficients.keys() & {*assembly.schedules, *assembly.reports}:
        _refuse(f"{name} has a coefficient named {min(twice)!r}, which is also one of its schedules or reports")
    _check_actor(assembly, action_space)
    for column_name, column in assembly.extra_columns.items():
        if not (isinstance(column, ExtraColumn) and str(column_name).isidentifier()):
            kinds = "FromInfo, FromOutput or FromFragment"
            _refuse(f"{name}.extra_columns should map identifiers to {kinds}, but has {column_name!r}")
    if stray := set(assembly.summed_columns) - assembly.extra_columns.keys():
        _refuse(f"{name}.summed_columns has {min(stray)!r}, which is not among its extra columns")
    _check_column_values(assembly)
    _check_state_values(assembly)
    if assembly.extra_columns and getattr(settings, "input", None):
        _refuse_extra_columns_of_a_dataset(assembly)
    if not isinstance(settings, ReplaySettings):
        _check_without_replay(assembly)


def _refuse_extra_columns_of_a_dataset(assembly: Assembly) -> NoReturn:
    for name in assembly.algorithm.settings.given("constraints", "curiosity"):
        raise ConfigError(
            f"{name} cannot be used with input: it learns from what env runners keep of each step, which recorded "
            "steps lack. Leave out one of the two.",
            name,
        )
    _refuse(f"{assembly.name} has extra columns, which only env runners fill. From a dataset, compute them in annotate")


def _check_column_values(assembly: Assembly) -> None:
    name = assembly.name
    for valued in assembly.valued_columns:
        column = assembly.extra_columns.get(valued)
        if column is None or getattr(column, "shape", ()) != ():
            _refuse(f"{name} has a ColumnValue of {valued!r}, which should be an extra column of single numbers")
    has_replay = isinstance(assembly.algorithm.settings, ReplaySettings)
    if assembly.valued_columns and not (assembly.heads.critics if has_replay else assembly.heads.value):
        _refuse(f"{name} has a ColumnValue, which needs Critics with a replay, and without one an Actor with a value")
    if not has_replay:
        return
    for member in assembly.having("adjust_columns"):
        _refuse(f"{type(member).__name__}.adjust_columns follows columns, but {name} learns from replay")


def _check_state_values(assembly: Assembly) -> None:
    critics = assembly.parts.get(CRITIC)
    for name, part in assembly.parts.items():
        if not isinstance(part, StateValue):
            continue
        if not isinstance(critics, Critics):
            _refuse(f"{assembly.name}.parts[{name!r}] is a StateValue, which needs Critics")
        if part.target and not critics.target:
            _refuse(f"{assembly.name}.parts[{name!r}] has a target network, so its Critics need one too")


def _check_part(where: str, name: str, part: Any) -> None:
    if not isinstance(part, Part | Coefficient):
        _refuse(f"{where} should be a part, such as an Actor or an ObservationNetwork, not {part!r:.60}")
    if not (isinstance(name, str) and name.isidentifier()) or name == "running":
        _refuse(f"{where} needs another name, which is a Python identifier")
    for kind, proper in ((Actor, ACTOR), (Critics, CRITIC)):
        if isinstance(part, kind) and name != proper:
            _refuse(f"{where} should be named {proper!r}")
    if isinstance(part, Part) and not isinstance(part.lr, str | None):
        _refuse(f"{where}.lr should be the name of a setting, or None, not {part.lr!r}")
    if isinstance(part, Critics) and part.count < 1:
        _refuse(f"{where} should have at least one critic")
    if isinstance(part, Variables) and not part.initial:
        _refuse(f"{where} should have at least one array")
    if isinstance(part, ObservationNetwork | DenseNetwork) and part.activation not in ACTIVATIONS:
        _refuse(f"{where}.activation should be one of {', '.join(ACTIVATIONS)}, not {part.activation!r}")


def _check_actor(assembly: Assembly, action_space: Any) -> None:
    name = assembly.name
    heads = assembly.heads
    algorithm = assembly.algorithm
    boxes = boxes_in(action_space)
    if heads.policy not in get_args(PolicyKind):
        _refuse(f"{name}'s Actor should be one of {', '.join(get_args(PolicyKind))}, not {heads.policy!r}")
    if heads.policy == "greedy" and boxes:
        needs = "discrete actions, since it ranks every choice and a Box has no end of them"
        raise algorithm.unsupported_actions(action_space, needs, "SAC or PPO")
    if heads.policy == "deterministic" and not is_bounded(action_space):
        raise algorithm.unsupported_actions(action_space, "Box actions with bounds", "PPO")
    if heads.policy == "squashed" and not (boxes and all(map(is_bounded, boxes))):
        raise algorithm.unsupported_actions(action_space, "Box actions with bounds", "PPO")
    if heads.overshoot and heads.policy not in ("deterministic", "squashed"):
        _refuse(f"{name}'s Actor has an overshoot, so it must be deterministic or squashed")
    if heads.atoms > 1 and not (heads.policy == "greedy" and heads.support):
        _refuse(f"{name}'s Actor has atoms, so it must be greedy and have a support")
    if heads.atoms > 1 and len(actions_for(action_space).choices) > 1:
        raise ConfigError(
            f"num_atoms needs actions that are one choice, but the action space is {action_space}. Several choices "
            "are worth the mean of their values, whose distribution does not follow from theirs. Leave num_atoms out.",
            "num_atoms",
        )
    if algorithm.exploration and heads.policy not in ("greedy", "deterministic"):
        _refuse(f"{name}.exploration is for a greedy or deterministic Actor, but this one samples its actions")


def _check_without_replay(assembly: Assembly) -> None:
    name = assembly.name
    if type(assembly.algorithm).columns is Algorithm.columns:
        _refuse(f"{name} does not learn from replay, so it needs a columns method")
    if relabelling := assembly.having("relabel"):
        _refuse(f"{type(relabelling[0]).__name__}.relabel changes what replay draws, but {name} has no replay")
    if assembly.scaled_alike:
        _refuse(f"scaled_alike is for the columns that a replay draws, but {name} has no replay")
    if assembly.heads.weight_noise or assembly.heads.batch_norm:
        _refuse(f"{name} has no replay, which weight_noise and batch_norm need: its loss repeats what a runner did")


def _refuse(problem: str) -> NoReturn:
    raise ConfigError(f"{problem}.", "algorithm")
