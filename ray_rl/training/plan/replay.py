"""From a run's settings and networks to the shape of each policy's replay."""

import numpy as np

from ray_rl.config.algorithm import ReplaySettings
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import replay_state_interval
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.ring import blank_row


def buffer_spec(
    settings: ReplaySettings, module_spec: ModuleSpec, initial_state: Tree, envs: int = 1, shards: int = 0
) -> BufferSpec:
    """`envs` counts those of all the runners, and `shards` the actors that hold the replay."""
    length = module_spec.sequence_length if tree.leaves(initial_state) else 1
    if not tree.leaves(initial_state) and module_spec.model.use_lstm is not False:
        for name in settings.given("burn_in_len", "zero_init_states"):
            raise ConfigError(f"{name} would have no effect: the model is not recurrent.", name)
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
    spec = BufferSpec(
        blank=blank_row(module_spec.zero_inputs(), initial_state, np.zeros(actions.shape, actions.dtype)),
        capacity=settings.buffer_size,
        width=settings.train_batch_size // length,
        length=length,
        state_interval=replay_state_interval(initial_state, length),
        burn_in=settings.burn_in_len if tree.leaves(initial_state) else 0,
        n_step=settings.n_step[1] if isinstance(settings.n_step, list) else settings.n_step,
        least_n_step=settings.n_step[0] if isinstance(settings.n_step, list) else None,
        gamma=settings.gamma,
        alpha=settings.prioritized_replay_alpha if settings.prioritized_replay else 0.0,
        epsilon=settings.prioritized_replay_eps,
        compress=settings.compress_observations,
    )
    if spec.capacity < envs * spec.window:
        raise spec.too_small(f"{envs} envs")
    return spec
