"""The values that a run uses for the settings that were left out and have no fixed default."""

import math
from typing import Any

from ray_rl.modules.layers.stacks import default_filters
from ray_rl.modules.spaces.actions import BoxActions
from ray_rl.training.plan import Plan
from ray_rl.training.plan.env_runners import fragment_length


def values_used(plan: Plan) -> dict[str, Any]:
    """By dotted name. Where the trained policies differ, the value is a mapping by policy."""
    runners, length = plan.training, fragment_length(plan.settings, plan.training)
    if plan.algorithm.batch_kind == "on_policy" and plan.algorithm.loop == "synchronous":
        envs = runners.num_envs * max(plan.settings.num_env_runners, 1)
        length = math.ceil(length / envs)
    used: dict[str, Any] = {
        "num_envs_per_env_runner": runners.num_envs,
        "rollout_fragment_length": length,
        "clip_rewards": runners.clip_rewards,
        "record_fps": plan.frame_rate,
    }
    if plan.dataset:
        used = {key: used[key] for key in used if key != "rollout_fragment_length"}
        used["shuffle_buffer_size"] = plan.dataset.buffer_steps
    by_policy = {name: _of_policy(plan, name) for name in runners.trained}
    for key in dict.fromkeys(key for own in by_policy.values() for key in own):
        values = {name: own[key] for name, own in by_policy.items() if key in own}
        first = next(iter(values.values()))
        used[key] = first if all(value == first for value in values.values()) else values
    given = plan.settings.as_dict() | {f"model.{key}": value for key, value in plan.settings.model.as_dict().items()}
    return {key: value for key, value in used.items() if given.get(key, "") is None and value is not None}


def _of_policy(plan: Plan, name: str) -> dict[str, Any]:
    learner, settings = plan.learner.policies[name], plan.policies[name].settings
    module_spec, algorithm = learner.module_spec, learner.make_algorithm()
    model, recurrent = module_spec.resolved_model, module_spec.model.recurrent
    used = learner.schedules | algorithm.fixed_settings(recurrent=recurrent)
    if algorithm.batch_kind == "on_policy":
        used |= {"minibatch_size": learner.batch_size, "num_epochs": learner.num_epochs}
    elif algorithm.batch_kind == "replay":
        used |= {"training_intensity": settings.updates_per_env_step * learner.batch_size}
        used |= {"random_timesteps": settings.num_steps_sampled_before_learning_starts}
        used |= {"tau": target[1]} if (target := algorithm.target_update()) else {}
        if isinstance(module_spec.actions, BoxActions):
            used["target_entropy"] = -module_spec.actions.feature_size
    if module_spec.rl_module is None:
        hiddens, heads, activation = model.layers
        layers = {
            "head_fcnet_hiddens": heads,
            "head_fcnet_activation": activation,
            "use_lstm": recurrent and not model.core,
        }
        layers |= {
            "vf_share_layers": model.vf_share_layers,
            "max_seq_len": module_spec.sequence_length if recurrent else None,
        }
        if model.tokenizer is None:
            layers |= {"fcnet_hiddens": hiddens, "fcnet_activation": activation}
            for image in filter(None, (leaf.image for leaf in module_spec.observations.leaves.values())):
                layers |= {"conv_filters": default_filters(image.channels_last_shape[:2]), "conv_activation": "relu"}
        if module_spec.heads.critics:
            widths = hiddens + heads if model.fusionnet_hiddens is None else hiddens
            layers |= {"critic_hiddens": widths, "critic_activation": activation}
        used |= {f"model.{key}": value for key, value in layers.items()}
    return used
