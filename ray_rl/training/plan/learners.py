"""From the settings to the values that the learners use."""

from dataclasses import replace
from functools import partial
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Adam
from ray_rl.config import limits, run_defaults
from ray_rl.core.errors import ConfigError
from ray_rl.core.seeds import SeedStream, derive
from ray_rl.learners.spec import LearnerSpec, LearnerWorkerSpec
from ray_rl.modules.layers.stacks import ShapesOnly
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.pipeline.choice import Pipeline
from ray_rl.training.plan.policies import PolicyPlan
from ray_rl.training.plan.scaling import reward_scaling


def learner_worker_spec(pipeline: Pipeline, policies: dict[str, PolicyPlan]) -> LearnerWorkerSpec:
    settings = pipeline.settings
    specs = {}
    for number, (name, policy) in enumerate(policies.items()):
        if policy.module_spec.built_in and not policy.start:  # a stored one is compared with its weights instead
            _check_network(policy.module_spec)
        specs[name] = _learner_spec(pipeline, policy, derive(settings.seed, SeedStream.WEIGHTS, number))
    return LearnerWorkerSpec(specs, settings.framework, settings.num_gpus > 0, settings.seed)


def _check_network(module_spec: ModuleSpec) -> None:
    """A learner builds a built-in network while the actors start, so its faults are looked for here."""
    refusal = ConfigError(f"the model would have over {limits.WEIGHTS:,} weights, which is the limit.", "model")
    Network(module_spec, NUMPY).module.init_weights(ShapesOnly(limits.WEIGHTS, refusal))


def _learner_spec(pipeline: Pipeline, policy: PolicyPlan, seed: int) -> LearnerSpec:
    settings = policy.settings
    _, batch_size = pipeline.store.gradient_step(settings)
    spec = LearnerSpec(
        learner_type=pipeline.store.learner_type,
        module_spec=policy.module_spec,
        make_algorithm=partial(find_algorithm(settings.algorithm), settings),
        trained=policy.trained,
        start=policy.start,
        seed=seed,
        schedules={},
        grad_clip=settings.grad_clip,
        l2_reg=settings.l2_reg or 0.0,
        adam=Adam(settings.adam_beta1, epsilon=settings.adam_epsilon),
        compiled=settings.compile_updates,
        batch_size=batch_size,
        lowest_gamma=run_defaults.lowest_gamma(self_play=bool(settings.self_play)),
        gamma=run_defaults.FIRST_GAMMA if settings.gamma is None else settings.gamma,
        traced=bool(settings.record_env),
        from_dataset=not pipeline.source.steps_envs,
    )
    if not policy.trained and (policy.start or policy.module_spec.heuristic):
        return spec  # it gets no learner, so it may have actions that this algorithm could not learn
    return pipeline.store.learner_spec(_with_the_algorithms_values(spec, policy), settings)


def _with_the_algorithms_values(spec: LearnerSpec, policy: PolicyPlan) -> LearnerSpec:
    assembly = spec.assemble()
    algorithm = assembly.algorithm
    module_spec = policy.module_spec
    lr = policy.settings.lr
    derived = algorithm.derived_settings(module_spec.actions)
    adapted = {}
    kl_target = None
    if policy.settings.gamma is None:
        adapted["gamma"] = spec.gamma
    if lr is None:
        images = module_spec.observations.has_images
        lr = run_defaults.lr(images=images)
        if kl_target := algorithm.lr_kl_target(module_spec.actions, recurrent=module_spec.model.recurrent):
            adapted["lr"] = lr
        if module_spec.resolved_model.layer_norm and not images:
            rates = dict(algorithm.falling_rates)
            lr = rates.pop("lr", lr)
            derived = {name: rate for name, rate in rates.items() if getattr(policy.settings, name) is None} | derived
    given = {name: getattr(policy.settings, name) for name in assembly.schedules}
    schedules = {name: derived.get(name, lr) if schedule is None else schedule for name, schedule in given.items()}
    used: dict[str, Any] = {}
    if policy.settings.lr is None:  # otherwise the rates that are left out follow `lr`
        used |= {name: schedule for name, schedule in schedules.items() if name not in adapted}
    used |= algorithm.fixed_settings(recurrent=module_spec.model.recurrent)
    used |= derived
    if assembly.target_update:
        _, used["tau"] = assembly.target_update
    rewards = reward_scaling(policy.settings)
    used["normalize_rewards"] = rewards is not None
    if rewards is not None:
        used["center_rewards"] = rewards.centred
    correlation = algorithm.exploration_spec().correlation if module_spec.actions.gaussian_size else 0.0
    return replace(
        spec,
        schedules=schedules,
        adapted=adapted,
        lr_kl_target=kl_target,
        noise_correlation=correlation,
        rewards=rewards,
        used=used,
    )
