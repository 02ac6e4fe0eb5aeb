"""RLlib settings that ray_rl lacks. Each is refused with advice, unless its value matches what ray_rl does."""

from typing import Any, NamedTuple


class Missing(NamedTuple):
    advice: str
    accepted: tuple[Any, ...] = ()  # The values that match what ray_rl does.


_WRAPPER = "use a Gymnasium or SuperSuit wrapper in the env's creator"
_OWN_MODEL = "use model.tokenizer, model.core or rl_module"
_RESTARTS = ("restart_failed_env_runners", "recreate_failed_env_runners", "recreate_failed_workers")
_TIMES = ("min_time_s_per_iteration", "min_iter_time_s")
_LAYERS = ("hiddens", "actor_hiddens", "critic_hiddens", "q_model_config", "policy_model_config")

MISSING = {
    "batch_mode": Missing("fragments are cut anywhere, and bootstrapped there", ("truncate_episodes",)),
    "use_gae": Missing("advantages are always generalised; lambda: 1 gives plain returns", (True,)),
    "use_critic": Missing("PPO always learns a value function", (True,)),
    "grad_clip_by": Missing("grad_clip limits the global norm", ("global_norm",)),
    "shuffle_batch_per_epoch": Missing("each epoch is shuffled", (True,)),
    "normalize_actions": Missing("Box actions are always scaled to their bounds", (True,)),
    "clip_actions": Missing("Box actions are always clipped for the env", (True,)),
    "clip_rewards": Missing(f"see normalize_rewards, or {_WRAPPER}", (None, False)),
    "horizon": Missing(f"give a Gymnasium id env_config.max_episode_steps, or {_WRAPPER}", (None,)),
    "preprocessor_pref": Missing(_WRAPPER, (None,)),
    "env_to_module_connector": Missing(f"see observation_filter, or {_WRAPPER}", (None,)),
    "count_steps_by": Missing("train_batch_size counts env steps", ("env_steps",)),
    "evaluation_duration_unit": Missing("evaluation_duration counts episodes", ("episodes",)),
    "metrics_num_episodes_for_smoothing": Missing("means cover 100 episodes", (100,)),
    **{name: Missing("see num_consecutive_failures_tolerance", (True,)) for name in _RESTARTS},
    "eager_tracing": Missing("TensorFlow is always traced", (True,)),
    "exploration_config": Missing("see entropy_coeff, epsilon or exploration_stddev", (None, {})),
    "vtrace": Missing("APPO always uses V-trace", (True,)),
    "adam_epsilon": Missing("Adam's epsilon is 0.00001", (1e-5,)),
    "broadcast_interval": Missing("every request carries the newest weights; see max_weight_lag", (1,)),
    "optimization": Missing("see actor_lr, critic_lr and alpha_lr"),
    "optimizer": Missing("see num_replay_buffer_shards and max_weight_lag", ({},)),
    "l2_reg": Missing("there is no weight decay", (0, None)),
    "use_huber": Missing("critics learn from squared errors; DQN has td_error_loss_fn", (False,)),
    "zero_init_states": Missing("replayed sequences start from stored states", (False,)),
    "replay_sequence_length": Missing("see model.max_seq_len", (1, -1)),
    "storage_unit": Missing("replay holds steps, and draws sequences if the model is recurrent", ("timesteps",)),
    **{name: Missing("see min_sample_timesteps_per_iteration", (0, None)) for name in _TIMES},
    "noisy": Missing("DQN explores by epsilon", (False,)),
    "num_atoms": Missing("DQN learns expected values", (1,)),
    "worker_side_prioritization": Missing("new steps get the highest priority so far", (False,)),
    **{name: Missing("see model.fcnet_hiddens and model.head_fcnet_hiddens") for name in _LAYERS},
    "log_level": Missing("set the level of the 'ray_rl' logger", ("WARN", "WARNING")),
    **{name: Missing("see run_dir", (None,)) for name in ("local_dir", "storage_path")},
    "rl_module_spec": Missing("give its class as rl_module, and its model_config as rl_module_config", (None,)),
    "model.custom_model": Missing(_OWN_MODEL, (None,)),
    "model.use_attention": Missing("write the attention as a model.core", (False,)),
    "model.free_log_std": Missing("PPO and APPO learn one standard deviation for all states", (True,)),
    "model.post_fcnet_hiddens": Missing("see model.head_fcnet_hiddens", ([],)),
    "model.dim": Missing("see model.max_image_size"),
}
