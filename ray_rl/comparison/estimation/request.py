"""From the caller's contestants and settings to a dataset, and the episodes of it that no contestant learned from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.comparison.estimation.held_out import held_out, learned_from, stored_columns
from ray_rl.comparison.estimation.players import HAS_MEMORY, has_memory
from ray_rl.comparison.estimation.result import LOGGED
from ray_rl.config.given_spaces import GivenSpace
from ray_rl.config.inputs import InputColumns, InputSettings
from ray_rl.config.parse import validate
from ray_rl.config.values import Count, Size
from ray_rl.core import Weights
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.env_runners.sampling.scripted import Player
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec, space_mismatch
from ray_rl.policy import Policy, batch_policy_of, learned_log_of, needs_masks
from ray_rl.policy.loading import stored_network
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.start import trust_in_place
from ray_rl.resolver.trust import Trust
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import Choice
from ray_rl.storage.datasets import Dataset, open_dataset
from ray_rl.storage.learned_log import LearnedLog
from ray_rl.storage.runs import RUN_FILE
from ray_rl.training.evaluation.contest import Entry, contestant_entries, player_name, read_contestant
from ray_rl.training.plan.contestants import scripted_player, with_its_state

_SETTING = "contestants"


class EstimateSettings(InputSettings):
    horizon: Size | None = None
    explore: bool = False
    seed: Count | None = None
    observation_space: GivenSpace = None
    action_space: GivenSpace = None

    @property
    def spaces(self) -> tuple[Any, Any]:
        return self.observation_space, self.action_space


class Network(NamedTuple):
    module_spec: ModuleSpec
    weights: Weights
    learned_log: LearnedLog | None
    needs_masks: bool
    wrapped: bool = False  # the caller says that the log is in the terms of its wrappers


class _Run(NamedTuple):
    saved: Checkpoint
    choice: Choice


@dataclass(frozen=True)
class Plan:
    settings: EstimateSettings
    dataset: Dataset
    allowed: np.ndarray  # the numbers of the episodes that may be used
    learners: list[str]  # the contestants that learned from the others
    contestants: dict[str, Network | Player]
    sources: dict[str, str]
    limited: list[str]  # the contestants whose runs had limits on costs


def plan_estimates(given: Mapping[str, Any], changes: Mapping[str, Any], *, trust_code: bool) -> Plan:
    entries = contestant_entries(given, changes)
    if LOGGED in entries:
        raise ConfigError(f"{LOGGED!r} names the log's own return. Give that contestant another name.", _SETTING)
    settings = _settings(changes)
    runs = {name: _Run(*read_contestant(name, entry)) for name, entry in entries.items() if "checkpoint" in entry}
    contestants = {name: _contestant(name, entry, runs.get(name), trust_code) for name, entry in entries.items()}
    networks = {name: each for name, each in contestants.items() if isinstance(each, Network)}
    if settings.explore and not networks:
        raise ConfigError("'explore' has no effect, since no contestant is a checkpoint or a Policy.", "explore")

    logs = {name: network.learned_log for name, network in networks.items() if network.learned_log}
    opener = _opener(settings, runs, networks, trust_code)
    dataset, columns = _dataset(opener, settings, logs)
    as_cloned = cache(partial(opener, columns, needs_outcomes=False))
    learners = {name: log for name, log in logs.items() if learned_from(log, dataset, as_cloned)}
    for name, network in networks.items():
        _check_fit(name, network, dataset, learned_here=name in learners)
    return Plan(
        settings=settings,
        dataset=dataset,
        allowed=held_out(dataset, columns, learners),
        learners=list(learners),
        contestants=contestants,
        sources={
            name: str(runs[name].choice) if name in runs else player_name(entry["scripted"])
            for name, entry in entries.items()
        },
        limited=[name for name, run in runs.items() if run.saved.cost_limits],
    )


def _settings(changes: Mapping[str, Any]) -> EstimateSettings:
    taken = [*EstimateSettings.names(), *MODULE_SETTINGS]
    if "env" in changes:
        raise ConfigError("give env to play the contestants, or input to estimate from a log, but not both.", "env")
    for name in changes:
        if name not in taken:
            advice = suggestion(name, taken) or f" It takes: {', '.join(taken)}."
            raise ConfigError(f"{name!r} has no effect on an estimate from a log.{advice}", name)
    return validate({name: value for name, value in changes.items() if name not in MODULE_SETTINGS}, EstimateSettings)


def _contestant(name: str, entry: Entry, run: _Run | None, trust_code: bool) -> Network | Player:
    who = f"the contestant {name!r}"
    if run:
        parts = {key: value for key, value in entry.items() if key in MODULE_SETTINGS}
        try:
            module_spec, weights, _ = stored_network(run.saved, parts, entry.get("policy_id"), trust_code=trust_code)
        except ConfigError as error:
            raise ConfigError(f"{who}: {error}", _SETTING) from None
        network = Network(module_spec, weights, LearnedLog.of(run.saved), module_spec.action_mask == "info")
    else:
        player = with_its_state(entry, who, _SETTING)["scripted"]
        if not isinstance(player, Policy):
            return scripted_player(player, name, who, _SETTING)
        policy = batch_policy_of(player)
        network = Network(
            policy.module_spec, policy.weights, learned_log_of(player), needs_masks(player), player.wrapped
        )
    if has_memory(network.module_spec):
        raise ConfigError(f"{who} has memory, so a log cannot show its return. {HAS_MEMORY}", _SETTING)
    return network


def _opener(
    settings: EstimateSettings, runs: Mapping[str, _Run], networks: Mapping[str, Network], trust_code: bool
) -> Callable[..., Dataset]:
    """It takes the columns, and reads a table into the spaces that are given, or else those of the first policy."""
    of_logs = {name: run for name, run in runs.items() if run.saved.settings.get("input")}
    name = settings.input or _stored_input(of_logs, trust_code)
    known = next(iter(networks.values())).module_spec.spaces if networks else (None, None)
    observations, actions = (other if own is None else own for own, other in zip(settings.spaces, known, strict=True))
    return partial(open_dataset, name, spaces=(observations, actions))


def _dataset(
    opener: Callable[..., Dataset], settings: EstimateSettings, logs: Mapping[str, LearnedLog]
) -> tuple[Dataset, InputColumns]:
    """The columns that the runs named apply, unless this is another kind of log, or a table that lacks them."""
    columns = stored_columns(logs, settings.input_columns)
    try:
        dataset = opener(columns)
    except ConfigError as error:
        if columns == settings.input_columns or not (error.setting or "").startswith("input_columns"):
            raise
        columns = settings.input_columns
        try:
            dataset = opener(columns)
        except ConfigError:
            raise error from None
    if problem := space_mismatch(dataset.spaces, settings.spaces, f"the dataset {dataset.name}", "the config"):
        raise ConfigError(f"{problem}.", "input")
    return dataset, columns


def _stored_input(runs: Mapping[str, _Run], trust_code: bool) -> str:
    """It is trusted as it is for resuming the run."""
    found = {}
    for name, (saved, choice) in runs.items():
        folder = choice.folder.parent.parent
        trust = trust_in_place(folder) if (folder / RUN_FILE).exists() else Trust.NOTHING
        found[name] = resolve({"input": saved.settings["input"]}, {}, trust.or_all(trust_code))["input"]
    if len(set(found.values())) != 1:
        cause = (
            f"the runs of {' and '.join(map(repr, found))} learned from different logs" if found else "input is null"
        )
        raise ConfigError(f"{cause}. Give the log to estimate from as input.", "input")
    return next(iter(found.values()))


def _check_fit(name: str, network: Network, dataset: Dataset, *, learned_here: bool) -> None:
    module_spec = network.module_spec
    who = f"the contestant {name!r}"
    if problem := module_spec.mismatch(dataset.spaces, f"the dataset {dataset.name}", who):
        raise ConfigError(f"{problem}.", "input")
    if module_spec.unseen_wrappers and not (network.wrapped or learned_here):
        raise ConfigError(
            f"{who} learned behind the env_wrappers {module_spec.wrappers.names}, and would act wrongly on a log that "
            "was made without them. If this one was made behind them, give it as load_policy(path, wrapped=True).",
            _SETTING,
        )
    if network.needs_masks and dataset.episode(0).masks is None:
        raise ConfigError(
            f"{who} learned with action masks, but {dataset.name} has none, so it would choose illegal actions. For a "
            "table, name their columns as input_columns.mask.",
            "input",
        )
