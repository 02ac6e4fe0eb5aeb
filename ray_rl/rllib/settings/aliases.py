"""RLlib's names for settings that ray_rl has under other names."""

ALIASES = {
    "run": "algorithm",
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_consecutive_env_runner_failures_tolerance": "num_consecutive_failures_tolerance",
    "callbacks_class": "callbacks",
    "num_gpus_per_learner": "num_gpus",
    "train_batch_size_per_learner": "train_batch_size",
    "sgd_minibatch_size": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "lambda_": "lambda",
    "vf_coeff": "vf_loss_coeff",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "burn_in": "burn_in_len",
    "vtrace_clip_rho_threshold": "vtrace_clip",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "model_config": "model",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "checkpoint_frequency": "checkpoint_freq",
    "checkpoint_score_attr": "checkpoint_score_attribute",
    "monitor": "record_env",
    "sample_batch_size": "rollout_fragment_length",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_env_runner",
    "num_consecutive_worker_failures_tolerance": "num_consecutive_failures_tolerance",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "exploration_enabled": "explore",
    "grad_norm_clipping": "grad_clip",
    "target_update_frequency": "target_network_update_freq",
}
# The keys of RLlib's `replay_buffer_config` whose settings have other names here.
BUFFER_KEYS = {
    "capacity": "buffer_size",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta",
    "replay_burn_in": "burn_in_len",
    "min_size_for_sampling": "num_steps_sampled_before_learning_starts",
}
# Those whose settings are in another section here.
MOVED = {
    **{name: f"multiagent.{name}" for name in ("policies", "policy_mapping_fn", "policies_to_train")},
    "vf_share_layers": "model.vf_share_layers",
    "hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_activation": "model.head_fcnet_activation",
    "model.fcnet_weights_initializer": "model.fcnet_kernel_initializer",
    "actor_hiddens": "model.fcnet_hiddens",
    "actor_hidden_activation": "model.fcnet_activation",
    "policy_model_config.fcnet_hiddens": "model.fcnet_hiddens",
    "policy_model_config.fcnet_activation": "model.fcnet_activation",
    "policy_model_config.post_fcnet_hiddens": "model.head_fcnet_hiddens",
    "critic_hiddens": "model.critic_hiddens",
    "critic_hidden_activation": "model.critic_activation",
    "q_model_config.fcnet_hiddens": "model.critic_hiddens",
    "q_model_config.fcnet_activation": "model.critic_activation",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "optimizer.num_replay_buffer_shards": "num_replay_buffer_shards",
}
# Older names of the keys inside `policy_model_config` and `q_model_config`, and of those two.
_LAYER_NAMES = {
    "hidden_layer_sizes": "fcnet_hiddens",
    "hidden_activation": "fcnet_activation",
    "policy_model": "policy_model_config",
    "Q_model": "q_model_config",
}
# The mappings whose keys are translated one by one.
SECTIONS = (
    "model",
    "model_config",
    "multiagent",
    "replay_buffer_config",
    "optimization",
    "optimizer",
    "policy_model_config",
    "q_model_config",
    "policy_model",
    "Q_model",
)


def current_name(path: tuple[str, ...]) -> str:
    """The dotted name that ray_rl has for the setting at this path."""
    head, *rest = path
    if head == "evaluation_config" and rest:
        return f"{head}.{current_name(tuple(rest))}"
    if head == "replay_buffer_config" and rest:
        return current_name((BUFFER_KEYS.get(rest[0], rest[0]), *rest[1:]))
    head = _LAYER_NAMES.get(head, head) if head in SECTIONS else head
    if head.endswith("_model_config"):
        rest = [_LAYER_NAMES.get(name, name) for name in rest]
    path = (ALIASES.get(head, head), *rest)
    for depth in (2, 1):
        if (start := ".".join(path[:depth])) in MOVED:
            return ".".join((MOVED[start], *path[depth:]))
    return ".".join(path)
