"""From a run's settings and networks to the shape of each policy's replay."""

from dataclasses import replace

import numpy as np

from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.needs import MEMORY
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import replay_state_interval
from ray_rl.core.machine import available_bytes
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.envs.source import EnvSource
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.worker import BlankStep
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.ring import blank_row

_MOST_DATASET_BYTES = 2e9
_SHARE_OF_FREE_MEMORY = 0.5


def buffer_spec(
    settings: ReplaySettings,
    learner: LearnerSpec,
    blank: BlankStep,
    *,
    envs: int = 1,
    shards: int = 0,
    agents: int = 1,
    dataset: DatasetSpec | None = None,
    prefill: DatasetSpec | None = None,
    env: EnvSource | None = None,
) -> BufferSpec:
    """`envs` counts those of all the runners, `shards` the actors that hold the replay, and `agents` those that act at
    once in an env. The replay of a `dataset` has room for as much of it as fits. Room for a `prefill` is added to
    `buffer_size`.
    """
    module_spec = learner.module_spec
    recurrent = bool(tree.leaves(blank.state))
    length = module_spec.sequence_length if recurrent else 1
    if not recurrent and module_spec.model.use_lstm is not False:  # a user's module is only known once it is built
        for name in settings.given("burn_in_len", "zero_init_states"):
            raise MEMORY.refusal(name)
    if (dataset or prefill) and recurrent and not settings.zero_init_states:
        raise ConfigError(
            "a dataset has no recurrent states for replayed sequences to start from. Set zero_init_states, and "
            "burn_in_len to build a state up before each.",
            "zero_init_states",
        )
    if settings.train_batch_size < length:
        raise ConfigError(
            f"train_batch_size ({settings.train_batch_size}) is less than model.max_seq_len ({length}).",
            "train_batch_size",
        )
    if shards > max(settings.num_env_runners, 1):
        raise ConfigError(
            f"num_replay_buffer_shards is {shards}, but each needs one of the {settings.num_env_runners} env runners.",
            "num_replay_buffer_shards",
        )
    if settings.buffer_size < settings.train_batch_size:
        raise ConfigError(
            f"buffer_size ({settings.buffer_size}) is less than train_batch_size ({settings.train_batch_size}).",
            "buffer_size",
        )
    actions = module_spec.actions
    n_step = settings.n_step
    assembly = learner.assemble()
    relabellers = tuple(member.relabel for member in assembly.having("relabel"))
    recorded = dataset_rows(prefill) if prefill else 0
    spec = BufferSpec(
        blank=blank_row(module_spec.zero_inputs(), blank.state, np.zeros(actions.shape, actions.dtype), blank.extra),
        capacity=dataset_rows(dataset) if dataset else settings.buffer_size + recorded,
        width=settings.train_batch_size // length,
        length=length,
        state_interval=replay_state_interval(blank.state, length),
        burn_in=settings.burn_in_len if recurrent else 0,
        n_step=n_step[1] if isinstance(n_step, list) else n_step,
        least_n_step=n_step[0] if isinstance(n_step, list) else None,
        gamma=settings.gamma,
        alpha=settings.prioritized_replay_alpha if settings.prioritized_replay else 0.0,
        epsilon=settings.prioritized_replay_eps,
        compress=settings.compress_observations,
        agents=agents,
        relabellers=relabellers,
        env=env if relabellers else None,
        final_observations=not dataset and any(member.final_observations for member in assembly.members),
        summed=assembly.summed_columns,
    )
    if dataset and dataset.steps < spec.window:
        raise ConfigError(f"the dataset has {dataset.steps} steps, and one sequence needs {spec.window}.", "input")
    if dataset:
        room = min(_MOST_DATASET_BYTES, _SHARE_OF_FREE_MEMORY * available_bytes())
        fitting = int(room * spec.capacity / spec.fixed_bytes)
        return replace(spec, capacity=min(spec.capacity, max(fitting, settings.train_batch_size, spec.window)))
    if settings.buffer_size < envs * spec.window:
        raise spec.too_small(f"{envs} envs")
    return spec


def dataset_rows(dataset: DatasetSpec) -> int:
    """The most that its episodes take in a replay: a row for each step, and one for each final observation."""
    return dataset.steps + len(dataset.split.learned)
