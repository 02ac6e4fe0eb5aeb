"""Checking an `input` that fills a replay before envs do against the run that it goes on with."""

from dataclasses import replace
from typing import Any

from ray_rl.config import stored
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.datasets import Dataset
from ray_rl.training.plan.offline import dataset_spec
from ray_rl.training.plan.policies import PolicyPlan


def prefill_spec(dataset: Dataset, policy: PolicyPlan, start: Checkpoint | None) -> DatasetSpec:
    if start and start.replay and not has_same_input(policy.settings, start):
        raise ConfigError(
            "input fills a new replay, but this run goes on with the checkpoint's. For its weights with a replay of "
            "this input, make a new run with checkpoint=PATH.",
            "input",
        )
    return replace(dataset_spec(dataset, policy), kept_steps=0)  # each episode is read once


def has_same_input(settings: Any, start: Checkpoint) -> bool:
    now = stored.to_json(settings.as_dict())
    return all(now[name] == start.settings.get(name) for name in ("input", "input_columns"))
