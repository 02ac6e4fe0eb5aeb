"""From the settings to the values that the learners use."""

import math
from functools import partial
from typing import Any

from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.declarations import check_instance
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Adam
from ray_rl.config import limits
from ray_rl.config.algorithm import WHOLE_BATCH
from ray_rl.config.settings import Settings
from ray_rl.config.values import Schedule
from ray_rl.core.errors import ConfigError
from ray_rl.core.seeds import SeedStream, derive
from ray_rl.env_runners.env_runner import EnvRunnerSpec
from ray_rl.env_runners.sampling.fragment_kind import FragmentKind
from ray_rl.learners.spec import LearnerSpec, LearnerWorkerSpec
from ray_rl.modules.layers.stacks import ShapesOnly
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.training.plan.policies import PolicyPlan

DEFAULT_LR, DEFAULT_IMAGE_LR = 1e-3, 2.5e-4
DEFAULT_EPOCHS, DEFAULT_IMAGE_EPOCHS = 10, 4


def learner_worker_spec(
    algorithm: type[Algorithm], settings: Settings, policies: dict[str, PolicyPlan]
) -> LearnerWorkerSpec:
    assert settings.seed is not None
    warmup = getattr(settings, "value_warmup_timesteps", None) or 0
    for policy in policies.values():
        if policy.module_spec.built_in and not policy.start:  # a stored one is compared with its weights instead
            _check_network(policy.module_spec)
        if policy.trained and algorithm not in ALGORITHMS.values():
            check_instance(algorithm(policy.settings), policy.module_spec.heads)
    specs = {
        name: _learner_spec(algorithm, policy, derive(settings.seed, SeedStream.WEIGHTS, number), warmup)
        for number, (name, policy) in enumerate(policies.items())
    }
    return LearnerWorkerSpec(specs, settings.framework, settings.num_gpus > 0, settings.seed)


def _check_network(module_spec: ModuleSpec) -> None:
    """A learner builds a built-in network while the actors start, so its faults are looked for here."""
    refusal = ConfigError(f"the model would have over {limits.WEIGHTS:,} weights, which is the limit.", "model")
    Network(module_spec, NUMPY).module.init_weights(ShapesOnly(limits.WEIGHTS, refusal))


def _learner_spec(algorithm: type[Algorithm], policy: PolicyPlan, seed: int, value_warmup: int) -> LearnerSpec:
    settings, images = policy.settings, policy.module_spec.observations.has_images
    lr = _default_lr(algorithm, policy) if settings.lr is None else settings.lr
    given = {name: getattr(settings, name) for name in (*algorithm.learning_rates.values(), *algorithm.scheduled)}
    schedules = {name: lr if schedule is None else schedule for name, schedule in given.items()}
    common = policy.module_spec, partial(algorithm, settings), policy.trained, policy.start, seed, schedules
    adam = Adam(settings.adam_beta1, epsilon=settings.adam_epsilon)
    optimiser: dict[str, Any] = {"l2_reg": settings.l2_reg or 0.0, "adam": adam}
    traced = bool(settings.record_env)
    spec: Any = partial(LearnerSpec, *common, settings.grad_clip, settings.compile_updates, **optimiser, traced=traced)
    if algorithm.batch_kind == "replay":
        sequences = {"burn_in": settings.burn_in_len, "zero_init_states": settings.zero_init_states}
        return spec(settings.train_batch_size, prioritized=settings.prioritized_replay, **sequences)
    reward_gamma = settings.gamma if getattr(settings, "normalize_rewards", False) else None
    if algorithm.batch_kind == "offline":
        return spec(settings.train_batch_size, reward_gamma=reward_gamma)
    return spec(
        settings.steps_in_a_minibatch,
        num_epochs=settings.num_epochs or (DEFAULT_IMAGE_EPOCHS if images else DEFAULT_EPOCHS),
        whole_batches=settings.minibatch_size == WHOLE_BATCH,
        reward_gamma=reward_gamma,
        value_warmup=value_warmup,
    )


def _default_lr(algorithm: type[Algorithm], policy: PolicyPlan) -> Schedule:
    module_spec = policy.module_spec
    if module_spec.observations.has_images:
        return DEFAULT_IMAGE_LR
    if module_spec.model.recurrent and module_spec.actions.gaussian_size:
        return algorithm.annealed_lr or DEFAULT_LR
    return DEFAULT_LR


def check_batch_sizes(policies: dict[str, PolicyPlan], runners: EnvRunnerSpec, *, multi_agent: bool) -> None:
    for name in runners.trained:
        settings, module_spec = policies[name].settings, policies[name].module_spec
        batch = settings.train_batch_size
        minibatch = None if settings.minibatch_size == WHOLE_BATCH else settings.minibatch_size
        if minibatch and minibatch > batch and not multi_agent:  # an env step may hold many agents' steps
            raise ConfigError(
                f"minibatch_size ({minibatch}) is larger than train_batch_size ({batch}).", "minibatch_size"
            )
        if minibatch and module_spec.model.recurrent and minibatch < (length := module_spec.sequence_length):
            raise ConfigError(
                f"minibatch_size ({minibatch}) is less than model.max_seq_len ({length}).", "minibatch_size"
            )
    envs, length = runners.num_envs * max(settings.num_env_runners, 1), settings.rollout_fragment_length
    if runners.fragment_kind is FragmentKind.SYNCHRONOUS and length and length > math.ceil(batch / envs):
        raise ConfigError(
            f"rollout_fragment_length ({length}) on each of {envs} envs is {length * envs} steps, more than "
            f"train_batch_size ({batch}). Leave it out, or raise train_batch_size.",
            "rollout_fragment_length",
        )
