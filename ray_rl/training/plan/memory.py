"""Refusing a run whose sizes multiply to more memory than the driver has, before any of it is allocated.

Each estimate is on the low side, so a run that is refused would not have fitted.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.config import limits
from ray_rl.config.self_play import MAIN
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import available_bytes, in_words
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.cores import CORES
from ray_rl.modules.layers.stacks import ShapesOnly
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.pipeline.choice import Pipeline
from ray_rl.training.plan.mapping import ResolvedMapping

_FLOAT_BYTES = 4
_STEP_BYTES = 64  # the least that a step takes besides its inputs
_BATCH_COPIES = 2  # as fragments, and as sequences
_STATE_COPIES = 2  # before a step and after it
_LEARNER_COPIES = 5  # the weights, their gradient, Adam's two averages and the latest checkpoint
_POOL_COPIES = 2  # the driver's, and the runners' or a checkpoint's
_SCORE_COPIES = 3  # of attention's scores, that its gradient needs


class Need(NamedTuple):
    size: float  # in bytes
    cause: str  # such as "train_batch_size is 1,000"
    setting: str


@dataclass(frozen=True)
class Footprint:
    """A network's sizes in bytes. Those that only the user's own code could tell are 0."""

    weights: int = 0
    state: int = 0  # of one agent
    activations: int = 0  # that one step keeps for the gradient


def require_memory(needs: Iterable[Need]) -> None:
    """The error names the largest need."""
    needs = list(needs)
    total = sum(need.size for need in needs)
    free = available_bytes()
    if total > free:
        largest = max(needs)
        in_all = "" if largest.size > free else f" of the run's {in_words(total)}"
        raise ConfigError(
            f"{largest.cause}, which needs {in_words(largest.size)}{in_all}, but the driver has {in_words(free)} free.",
            largest.setting,
        )


def check_memory(
    settings: Any, runners: EnvRunnerSpec, env: EnvInfo, mapping: ResolvedMapping, trained: dict[str, Any]
) -> None:
    """`trained` has the own settings of each policy that learns, and is empty for the evaluation runners."""
    count = max(settings.num_env_runners, 1) if trained else 1
    envs = runners.num_envs * count
    footprints = {name: footprint(module_spec) for name, module_spec in runners.module_specs.items()}
    seats = [mapping.policies_of[agent] for agent in env.first]  # for each agent that acts at once, its policies
    needs = []
    pipeline = Pipeline.of(settings)
    if pipeline.source.steps_envs or not trained:
        state = _per_env({name: each.state for name, each in footprints.items()}, seats)
        cause = f"num_envs_per_env_runner makes {envs:,} envs, and the model's state takes {in_words(state)} in each"
        needs.append(Need(_STATE_COPIES * envs * state, cause, "num_envs_per_env_runner"))
    if trained:
        needs += _batches(pipeline, runners, envs, footprints, seats, multi_agent=env.multi_agent)
    if trained and not settings.num_learners:
        needs += _learner(pipeline, trained, footprints)
    if trained and settings.self_play:
        needs.append(pool_need(settings.self_play.pool_size, footprints[MAIN].weights))
    require_memory(needs)


def pool_need(pool_size: int, weights: int) -> Need:
    cause = f"self_play.pool_size is {pool_size:,}, and each snapshot takes {in_words(weights)}"
    return Need(_POOL_COPIES * pool_size * weights, cause, "self_play.pool_size")


def footprint(module_spec: ModuleSpec) -> Footprint:
    """A network that cannot be built has none. Whatever builds it for use says what is wrong."""
    with suppress(ConfigError):
        if module_spec.built_in:
            return _built_in_footprint(module_spec)
        model = module_spec.model.model_copy(update={"tokenizer": None, "tokenizer_config": {}})
        plain = replace(module_spec, model=model)  # the state is the same with any tokenizer
        if plain.built_in:
            return Footprint(state=bytes_of(Network(plain, NUMPY).initial_state))
    return Footprint()


def bytes_of(arrays: Tree) -> int:
    return sum(array.nbytes for array in tree.leaves(arrays))


def _built_in_footprint(module_spec: ModuleSpec) -> Footprint:
    network = Network(module_spec, NUMPY)
    shapes = ShapesOnly(limits.WEIGHTS, ConfigError("too many weights"))
    parts: list[Any] = [network.module, network.critic] if network.critic else [network.module]
    weights = tree.flatten(tuple(part.init_weights(shapes) for part in parts))
    floats = sum(len(array) for name, array in weights.items() if name.endswith("kernel") and np.ndim(array) == 2)
    state = bytes_of(network.initial_state)
    if module_spec.resolved_model.core is CORES["attention"]:  # each head has a score for each step in the state
        remembered = state // (_FLOAT_BYTES * module_spec.resolved_model.lstm_cell_size)
        floats += _SCORE_COPIES * module_spec.core_config["heads"] * remembered
    return Footprint(_FLOAT_BYTES * sum(map(np.size, weights.values())), state, _FLOAT_BYTES * floats)


def _per_env(sizes: dict[str, int], seats: list[list[str]]) -> int:
    """The least that one env's agents take, given what an agent of each policy takes."""
    agents = 0
    for names in seats:
        agents += min(sizes.get(name, 0) for name in names)
    return max(agents, min(sizes.values(), default=0))


def _batches(
    pipeline: Pipeline,
    runners: EnvRunnerSpec,
    envs: int,
    footprints: dict[str, Footprint],
    seats: list[list[str]],
    *,
    multi_agent: bool,
) -> Iterator[Need]:
    """The steps that pass through the driver, each with its share of a recurrent state."""
    settings = pipeline.settings
    counts_env_steps = pipeline.store.batch_env_steps is not None
    own = {}
    central = []
    for name in runners.trained:
        module_spec = runners.module_specs[name]
        central.append(bytes_of(module_spec.critic_inputs.central_zeros()) if module_spec.critic_inputs else 0)
        own[name] = _STEP_BYTES + bytes_of(module_spec.zero_inputs()) - central[-1]
        own[name] += footprints[name].state // module_spec.sequence_length
        if counts_env_steps:
            own[name] += _FLOAT_BYTES * module_spec.actions.dist_size
    env_step = _per_env(own, seats) + min(central)

    # A queue's batch counts env steps, and has at least one of each env. Another's counts one agent's steps.
    batch = settings.train_batch_size
    size = max(batch, envs) * env_step if counts_env_steps else batch * min(own.values())
    needs = [Need(_BATCH_COPIES * size, f"train_batch_size is {batch:,}", "train_batch_size")]
    if counts_env_steps and envs > batch:
        needs = [Need(_BATCH_COPIES * size, f"num_envs_per_env_runner makes {envs:,} envs", "num_envs_per_env_runner")]
    length = settings.rollout_fragment_length
    if length:
        needs.append(
            Need(length * envs * env_step, f"rollout_fragment_length is {length:,}", "rollout_fragment_length")
        )
    yield max(needs)  # they are the same steps

    requests = pipeline.schedule.requests_in_flight
    if requests > 1:
        setting = "max_requests_in_flight_per_env_runner"
        yield Need((requests - 1) * (length or 1) * envs * env_step, f"{setting} is {requests:,}", setting)
    if multi_agent:  # a runner keeps the state of every step until it makes their fragment
        length = length or pipeline.schedule.share_of_a_batch(runners) or 1
        state = _per_env({name: footprints[name].state for name in runners.trained}, seats)
        cause = f"rollout_fragment_length is {length:,}, and the agents' recurrent state takes {in_words(state)} a step"
        yield Need(length * runners.num_envs * state, cause, "rollout_fragment_length")


def _learner(pipeline: Pipeline, trained: dict[str, Any], footprints: dict[str, Footprint]) -> Iterator[Need]:
    """For a learner in the driver. It has every policy's weights, and updates one policy at a time."""
    weights = sum(footprints[name].weights for name in trained)
    whose = "the model has" if len(trained) == 1 else f"the {len(trained):,} policies have"
    yield Need(_LEARNER_COPIES * weights, f"{whose} {weights // _FLOAT_BYTES:,} weights", "model")
    updates = []
    for name, settings in trained.items():
        setting, steps = pipeline.store.gradient_step(settings)
        size = footprints[name].activations
        cause = f"{setting} is {steps:,}, and the model's layers take {in_words(size)} for each step"
        updates.append(Need(steps * size, cause, setting))
    yield max(updates)
