"""The defaults that follow the number of envs. They become the run's settings, so a stored run keeps them."""

import math
from typing import Any

from gymnasium.spaces import Box, Dict, Tuple

from ray_rl.config import run_defaults
from ray_rl.config.algorithm import AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.config.model import SEQUENCE_LENGTH, ModelSettings
from ray_rl.config.offline import DatasetSettings
from ray_rl.config.settings import Settings
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.cores import CORES

_STEPS_EACH = 16  # the least that each env gives a batch. With fewer, an advantage is little but the critic's guess
_USUAL_ENVS = 2 * run_defaults.ENVS_PER_RUNNER  # those that the algorithms' own batches are for
_MOST_MINIBATCHES = 32
_REPLAY_ENVS = 64  # in a runner, up to which a replay's defaults stay as they are
_REPLAY_BYTES = 1e9  # of observations, beyond which a replay's default size does not grow


def for_many_envs(settings: Settings, env: EnvInfo) -> Settings:
    """A setting that was given is never changed, even if it has its default value."""
    if settings.external_env or isinstance(settings, DatasetSettings):
        return settings
    envs = env.vector_size or settings.num_envs_per_env_runner or run_defaults.ENVS_PER_RUNNER
    given = settings.model_fields_set
    values: dict[str, Any] = {}
    if isinstance(settings, OnPolicySettings) and "train_batch_size" not in given:
        values = _on_policy(settings, envs)
    elif isinstance(settings, ReplaySettings) and "training_intensity" not in given and envs > _REPLAY_ENVS:
        values = _replay(settings, envs, env)
    return settings.model_copy(update={name: value for name, value in values.items() if name not in given})


def _on_policy(settings: OnPolicySettings, envs: int) -> dict[str, Any]:
    """`envs` are one runner's. An asynchronous learner's batch is one fragment, and another's has every runner's."""
    usual = settings.train_batch_size
    steps = min(_STEPS_EACH, math.ceil(usual / _USUAL_ENVS))
    is_asynchronous = isinstance(settings, AsynchronousSettings)
    if not is_asynchronous:
        envs *= max(settings.num_env_runners, 1)
    if envs * steps <= usual:
        return {}

    sequence = _sequence_length(settings.model)
    if is_asynchronous:
        steps = run_defaults.asynchronous_fragment_length(sequence)
    batch = envs * (settings.rollout_fragment_length or math.ceil(steps / sequence) * sequence)
    if batch <= usual:
        return {}
    takes_one_step = settings.default_minibatch_size is None and not is_asynchronous
    if takes_one_step or settings.minibatch_size:
        return {"train_batch_size": batch}
    minibatch = max(settings.steps_in_a_minibatch, math.ceil(batch / _MOST_MINIBATCHES))
    slower = minibatch / settings.steps_in_a_minibatch
    return {"train_batch_size": batch, "minibatch_size": minibatch} | _exploring_for_longer(settings, slower)


def _replay(settings: ReplaySettings, envs: int, env: EnvInfo) -> dict[str, Any]:
    """Each step of all the envs gets the updates that it would with `_REPLAY_ENVS`, so what counts env steps grows."""
    slower = envs / _REPLAY_ENVS
    observation = max(_bytes_of(observations) for observations, _ in env.spaces.values())
    rows = min(settings.buffer_size * slower, max(settings.buffer_size, _REPLAY_BYTES / observation))
    values = {
        "training_intensity": settings.updates_per_env_step * settings.train_batch_size / slower,
        "buffer_size": round(rows),
        "num_steps_sampled_before_learning_starts": round(settings.num_steps_sampled_before_learning_starts * slower),
    }
    if not isinstance(settings, AsynchronousSettings):  # Ape-X counts the steps that it trains on
        values["target_network_update_freq"] = round(settings.target_network_update_freq * slower)
    return values | _exploring_for_longer(settings, slower)


def _exploring_for_longer(settings: Settings, slower: float) -> dict[str, Any]:
    """With `slower` times as many env steps to an update, `epsilon` falls over as many updates as before."""
    schedule = getattr(settings, "epsilon", None)
    if not isinstance(schedule, list):
        return {}
    return {"epsilon": [[round(step * slower), chance] for step, chance in schedule]}


def _sequence_length(model: ModelSettings) -> int:
    if not model.recurrent:
        return 1
    core = CORES.get(model.core) if isinstance(model.core, str) else model.core
    return model.max_seq_len or getattr(core, "sequence_length", SEQUENCE_LENGTH)


def _bytes_of(space: Any) -> int:
    if isinstance(space, Dict):
        return sum(map(_bytes_of, space.values()))
    if isinstance(space, Tuple):
        return sum(map(_bytes_of, space))
    if isinstance(space, Box):
        return space.low.size * min(space.low.itemsize, 4)
    return 8 * math.prod(space.shape or ())
