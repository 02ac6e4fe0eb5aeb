"""An algorithm and its extensions, put together for one policy. The engine sees only this."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ray_rl.algorithms.base import Algorithm, Extension
from ray_rl.algorithms.extensions import extensions_of
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.parts import (
    ACTOR,
    CRITIC,
    Actor,
    Coefficient,
    ColumnValue,
    Critics,
    ObservationNetwork,
    Part,
    heads_for,
)
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.core import Tree
from ray_rl.core.columns import FromFragment, FromOutput
from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.actions import Actions

TOTAL_LOSS = "total_loss"
TD_ERROR = "td_error"


class Assembly:
    def __init__(self, algorithm: Algorithm, action_space: Any) -> None:
        self.algorithm = algorithm
        self.name = type(algorithm).__name__
        self.members: list[Extension] = [algorithm, *extensions_of(algorithm)]
        for member in self.members:
            if not isinstance(member, Extension):
                problem = f"{self.name}.extensions should give instances, as in Mine(self.settings), not {member!r}."
                raise ConfigError(problem, "algorithm")
        parts = [_as_dict(member.parts(action_space), member, "parts") for member in self.members]
        columns = [_as_dict(member.extra_columns(), member, "extra_columns") for member in self.members]
        self.parts = self._merged("part", parts)
        self.extra_columns = self._merged("extra column", columns)
        self.reports = _once_each(member.reports for member in self.members)
        self.scheduled = _once_each(member.scheduled for member in self.members)
        self.summed_columns = _once_each([self.valued_columns, *(member.summed_columns() for member in self.members)])
        self.scaled_alike = [tuple(group) for member in self.members for group in member.scaled_alike()]

        actor = self.parts.get(ACTOR)
        critics = self.parts.get(CRITIC)
        if not isinstance(actor, Actor):
            raise ConfigError(f"{self.name}.parts should have an Actor named {ACTOR!r}.", "algorithm")
        if not isinstance(critics, Critics | None):
            raise ConfigError(f"{self.name}.parts: the name {CRITIC!r} is kept for Critics.", "algorithm")
        self.heads = heads_for(actor, critics)

        self.weighted = {name: part for name, part in self.parts.items() if isinstance(part, Part)}
        self.learning_rates = {name: part.lr for name, part in self.weighted.items() if part.lr is not None}
        self.with_targets = [name for name, part in self.weighted.items() if part.target]
        self.target_update = algorithm.target_update() if self.with_targets else None
        self.initial_coefficients = {
            name: float(part.initial) for name, part in self.parts.items() if isinstance(part, Coefficient)
        }

    @property
    def schedules(self) -> tuple[str, ...]:
        """The names of all the settings that may be schedules."""
        return _once_each([self.learning_rates.values(), self.scheduled])

    @property
    def extra_outputs(self) -> dict[str, ObservationNetwork | None]:
        """What runners compute for the extra columns: a part of the algorithm's own, or else an output of the actor."""
        outputs = {}
        for column in self.extra_columns.values():
            if isinstance(column, FromOutput):
                part = self.parts.get(column.key)
                outputs[column.key] = part if isinstance(part, ObservationNetwork) else None
        return outputs

    @property
    def fragment_parts(self) -> dict[str, ObservationNetwork]:
        """The parts that runners need for the columns that they compute from fragments."""
        parts = {}
        for name, column in self.extra_columns.items():
            if not isinstance(column, FromFragment):
                continue
            for part in column.parts:
                if not isinstance(self.parts.get(part), ObservationNetwork):
                    problem = f"the extra column {name!r} reads {part!r}, which is no ObservationNetwork of {self.name}"
                    raise ConfigError(f"{problem}.", "algorithm")
                parts[part] = self.parts[part]
        return parts

    @property
    def final_observations(self) -> bool:
        """Whether runners keep a successor for each termination."""
        computes = any(isinstance(column, FromFragment) for column in self.extra_columns.values())
        return computes or any(member.final_observations for member in self.members)

    @property
    def valued_columns(self) -> dict[str, str]:
        """The extra columns that have a `ColumnValue`, each with that part's name."""
        return {part.column: name for name, part in self.parts.items() if isinstance(part, ColumnValue)}

    @property
    def noiseless_every(self) -> int | None:
        return min((member.noiseless_every for member in self.members if member.noiseless_every), default=None)

    def set_gamma(self, gamma: float) -> None:
        """Give the members' settings the discount that is in use."""
        before = self.algorithm.settings
        if gamma == before.gamma:
            return
        after = before.model_copy(update={"gamma": gamma})
        for member in self.members:
            if member.settings is before:
                member.settings = after

    def having(self, hook: str) -> list[Extension]:
        """The members that define this hook, so that a run pays for none that it does not use."""
        return [member for member in self.members if getattr(type(member), hook) is not getattr(Extension, hook)]

    def settings_for(self, env: EnvInfo, module_spec: ModuleSpec) -> dict[str, Any]:
        """The settings that the members change once they have seen the env."""
        changes: dict[str, Any] = {}
        for member in self.members:
            changes |= _as_dict(member.fit_to_env(env, module_spec), member, "fit_to_env")
        if self.noiseless_every and env.multi_agent:
            raise ConfigError(f"{self.name} has noiseless_every, which needs an env with a single agent.", "algorithm")
        if stray := changes.keys() - type(self.algorithm.settings).model_fields.keys():
            raise ConfigError(f"fit_to_env returned {min(stray)!r}, which is no setting of {self.name}.", "algorithm")
        return changes

    def annotations(self, steps: Tree, networks: Networks) -> Tree:
        """The columns that the members add or replace. Each sees those of the members before it."""
        changes: Tree = {}
        for member in self.members:
            changes |= _as_dict(member.annotate(steps | changes, networks), member, "annotate")
        return changes

    def adjusted(self, columns: Tree, values: Mapping[str, Any]) -> Tree:
        for member in self.members:
            columns = columns | _as_dict(member.adjust_columns(columns, values), member, "adjust_columns")
        return columns

    def prepared(self, batch: Tree, actions: Actions, rng: np.random.Generator) -> Tree:
        for member in self.members:
            batch = batch | _as_dict(member.prepare(batch, actions, rng), member, "prepare")
        return batch

    def learning_parts(self, step: int) -> tuple[str, ...]:
        resting: set[str] = set()
        for member in self.members:
            names = member.resting_parts(step)
            resting.update([names] if isinstance(names, str) else names)
        if unknown := resting - self.weighted.keys():
            raise ConfigError(f"{self.name}.resting_parts has {min(unknown)!r}, which is no part of it.", "algorithm")
        if resting >= self.learning_rates.keys():
            raise ConfigError(f"{self.name}.resting_parts leaves no part to learn in step {step}.", "algorithm")
        return tuple(name for name in self.learning_rates if name not in resting)

    def loss(self, update: Update) -> dict[str, Array]:
        """Every member's terms, with the sum of their total losses."""
        terms = dict(_checked_terms(self.algorithm, update))
        for extension in self.members[1:]:
            for name, term in _checked_terms(extension, update).items():
                if name == TOTAL_LOSS:
                    terms[name] = terms[name] + term
                elif name in terms:
                    raise ConfigError(f"{self.name} and its extensions have two reports named {name!r}.", "algorithm")
                else:
                    terms[name] = term
        return terms

    def changes(self, hook: str, arguments: tuple[Any, ...], values: Mapping[str, Any]) -> dict[str, Any]:
        """The values that the members change in `after_update` or `after_episodes`, given its other `arguments`."""
        changes: dict[str, Any] = {}
        for member in self.members:
            own = _as_dict(getattr(member, hook)(*arguments, {**values, **changes}), member, hook)
            if unknown := own.keys() - values.keys():
                raise ConfigError(
                    f"{type(member).__name__}.{hook} returned {min(unknown)!r}, but it can set only "
                    f"a Coefficient or Variables, which here are {list(values)}.",
                    "algorithm",
                )
            changes |= own
        return changes

    def _merged(self, what: str, declared: list[dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for own in declared:
            if twice := merged.keys() & own.keys():
                raise ConfigError(f"{self.name} and its extensions have the {what} {min(twice)!r} twice.", "algorithm")
            merged |= own
        return merged


def _once_each(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _as_dict(returned: Any, member: Extension, method: str) -> dict[str, Any]:
    if not isinstance(returned, dict):
        raise ConfigError(f"{type(member).__name__}.{method} should return a dict, not {returned!r:.60}.", "algorithm")
    return returned


def _checked_terms(member: Extension, update: Update) -> dict[str, Array]:
    name = type(member).__name__
    terms = member.loss(update)
    if not isinstance(terms, dict) or (isinstance(member, Algorithm) and TOTAL_LOSS not in terms):
        raise ConfigError(f"{name}.loss should return a dict that has {TOTAL_LOSS!r}.", "algorithm")
    allowed = {*member.reports, TD_ERROR} if isinstance(member, Algorithm) else {*member.reports, TOTAL_LOSS}
    if stray := terms.keys() - allowed:
        raise ConfigError(f"{name}.loss returned {min(stray)!r}, which is not among its reports.", "algorithm")
    return terms
