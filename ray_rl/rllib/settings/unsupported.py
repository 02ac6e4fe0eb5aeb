"""RLlib's settings that ray_rl lacks.

One that can change what is learned is `MISSING`: it is refused with advice, unless its value matches what ray_rl does.
One that only tunes RLlib's own `MACHINERY` is passed over, with a notice. A `*` in a name stands for any text.
"""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ray_rl.config.inputs import OTHER_FORMATS


class Missing(NamedTuple):
    advice: str
    accepted: tuple[Any, ...] = ()  # The values that match what ray_rl does.


ON_POLICY = {"PPO", "APPO", "A2C", "IMPALA"}
ASYNCHRONOUS = {"APPO", "IMPALA", "APEX", "APEX_DQN", "APEX_DDPG"}
DETERMINISTIC = {"DDPG", "TD3", "APEX_DDPG"}
GREEDY = {"DQN", "R2D2", "APEX", "APEX_DQN"}
REPLAY = {"SAC", *DETERMINISTIC, *GREEDY}
OFFLINE = {"BC", "MARWIL"}

_WRAPPER = "write it as a Gymnasium or SuperSuit wrapper, and give that in env_wrappers"
_OWN_MODEL = "use model.tokenizer, model.core or rl_module"
_OWN_LOSS = "write the loss as a subclass of ray_rl.Algorithm"
_ATARI = "see the atari preset of env_wrappers, which an experiment file gets by itself"
_NO_ESTIMATES = "with an env, evaluation plays the policy, and there is always a validation_loss"
_ADAM = "the optimiser is Adam, with one learning rate for the policy and the value"

MISSING = {
    "use_critic": Missing("on-policy algorithms always learn a value function", (True,)),
    "grad_clip_by": Missing("grad_clip limits the global norm", ("global_norm", None)),
    "normalize_actions": Missing("Box actions are always scaled to their bounds", (True,)),
    "soft_horizon": Missing("an env is reset at its horizon", (False,)),
    "count_steps_by": Missing("train_batch_size counts env steps", ("env_steps",)),
    "min_train_timesteps_per_*": Missing("see min_sample_timesteps_per_iteration", (0, None)),
    "action_mask_key": Missing("a mask's key is action_mask", ("action_mask",)),
    "preprocessor_pref": Missing(_ATARI, (None,)),
    "module_to_env_connector": Missing(_WRAPPER, (None,)),
    "add_default_connectors_to_*": Missing("observations and actions are always converted", (True,)),
    "observation_fn": Missing(_WRAPPER, (None,)),
    "env_task_fn": Missing("call trainer.call_envs from on_train_result", (None,)),
    "env_runner_cls": Missing("envs are stepped by ray_rl's own runners", (None,)),
    "custom_eval*_function": Missing("see evaluation_config, and the hook on_evaluate_end", (None,)),
    "learner_class": Missing(_OWN_LOSS, (None,)),
    "learner_config_dict": Missing("an algorithm of your own can have settings of its own", ({}, None)),
    "before_learn_on_batch": Missing(_OWN_LOSS, (None,)),
    "torch_lr_scheduler_classes": Missing("give lr a schedule, [[env step, value], ...]", (None,)),
    "opt_type": Missing(_ADAM, ("adam",)),
    "separate_vf_optimizer": Missing(_ADAM, (False,)),
    "replay_proportion": Missing("on-policy algorithms learn only from new steps", (0,)),
    "checkpoint_at_end": Missing("the last iteration is always saved", (True,)),
    "replay_sequence_length": Missing("see model.max_seq_len", (1, -1, None)),
    "replay_mode": Missing("each policy's replay is drawn from separately", ("independent",)),
    "storage_unit": Missing("replay draws steps, or sequences if the model is recurrent", ("timesteps", "sequences")),
    "categorical_distribution_temperature": Missing("see temperature", (1,)),
    "use_state_preprocessor": Missing("observations always go through the model's tokenizer"),
    "use_beta_distribution": Missing("SAC's policy is a squashed Gaussian", (False,)),
    "extra_python_environs_for_*": Missing("give env_vars in the runtime_env of ray.init", ({}, None)),
    "input_config": Missing(OTHER_FORMATS, ({}, None)),
    "input_read_method": Missing(OTHER_FORMATS),
    "input_read_[se]*": Missing(OTHER_FORMATS, (False, {}, None)),
    "input_filesystem*": Missing("input is a folder on the driver's machine", ({}, None)),
    "offline_data_class": Missing(OTHER_FORMATS, (None,)),
    "prelearner_*class": Missing(OTHER_FORMATS, (None,)),
    "actions_in_input_normalized": Missing("a dataset has the actions that its env took", (False,)),
    "input_evaluation": Missing(_NO_ESTIMATES, ([], ["simulation"])),
    "off_policy_estimation_methods": Missing(_NO_ESTIMATES, ({}, None)),
    "offline_evaluation_*": Missing("see validation_fraction", (None,)),
    "bc_logstd_coeff": Missing("the loss has no term for the standard deviation", (0,)),
    "moving_average_sqd_adv_norm_update_rate": Missing(
        "advantage_scale is constant. Left out, it is the advantages' root mean square in each shuffled buffer",
        (0, 1e-8),
    ),
    "burnin_len": Missing("a recurrent state comes from the whole episode so far", (0,)),
    "output": Missing("see ray-rl evaluate --dataset", (None,)),
    "local_dir": Missing("see run_dir", (None,)),
    "storage_path": Missing("see run_dir", (None,)),
    "restore": Missing("see checkpoint and --resume. RLlib's checkpoints do not open", (None,)),
    "*_model_config.custom_model": Missing(_OWN_MODEL, (None,)),
    "*model*.custom_model_config": Missing("see model.tokenizer_config and rl_module_config", ({}, None)),
    "model.custom_action_dist": Missing("the distribution follows from the action space", (None,)),
    "model.custom_preprocessor": Missing(_WRAPPER, (None,)),
    "model.*_use_layernorm": Missing("model.layer_norm normalises all the hidden layers, and not only some", (False,)),
    "model.no_final_linear": Missing("each head ends in a linear layer", (False,)),
    "model.log_std_clip_param": Missing("a log standard deviation that is an output stays within 20 of 0", (20,)),
    "model.*_initializer*": Missing("see model.fcnet_kernel_initializer. Biases start at 0", (None, {})),
    "model.dim": Missing(f"{_ATARI}, or model.max_image_size"),
    "model.framestack": Missing("see the frame_stack and atari presets of env_wrappers", (False,)),
    "q_model_config.post_fcnet_hiddens": Missing("add them to its fcnet_hiddens", ([],)),
    "*_model_config.post_fcnet_activation": Missing("see model.head_fcnet_activation", (None,)),
}

MACHINERY = {
    "Its API stacks": "enable_rl_module* enable_env_runner_and_connector_v2 enable_new_api_stack enable_learner_api "
    "enable_connectors disable_*_api disable_action_flattening uses_new_env_runners simple_optimizer validate_config "
    "tf_policy_handles_more_than_one_loss model.disable_* model.uses_new_env_runners "
    "model.use_default_native_models prior_exploration_config",
    "Its frameworks": "eager* *tf_session_args torch_compile_* torch_ddp_kwargs torch_skip_nan_gradients is_atari",
    "Its threads and queues": "*aggregat* learner_queue_* num_gpu_loader_threads num_multi_gpu_tower_stacks "
    "num_data_loader_buffers minibatch_buffer_size simple_queue_size broadcast_* timeout_s_* sample_async "
    "max_requests_in_flight_per_learner max_requests_in_flight_per_replay_worker optimizer.max_weight_sync_delay "
    "optimizer.debug no_local_replay_buffer replay_buffer_shards_colocated_with_driver worker_side_prioritization "
    "replay_buffer_num_slots vtrace_drop_last_ts shuffle_batch_per_epoch shuffle_sequences microbatch_size",
    "Its env runners": "remote_worker_envs remote_env_batch_wait_ms create_env_on_* create_local_env_runner "
    "disable_env_checking episodes_to_numpy episode_lookback_horizon *env_runner_state* *filter_stats "
    "synchronize_filters sync_filters_* validate_*_after_construction clip_actions "
    "policy_map_* policy_states_are_swappable",
    "Its placement and restarts": "placement_strategy num_cpus_for_* custom_resources_for_main_process local_gpu_idx "
    "resources_per_trial max_failures ignore_*_failures max_num_*_restarts delay_between_*_restarts_s "
    "*_health_probe_timeout_s *_restore_timeout_s restart_failed_sub_environments evaluation_sample_timeout_s",
    "Its data pipeline": "materialize_*data map_batches_kwargs iter_batches_kwargs input_read_batch_size "
    "input_read_method_kwargs input_compress_columns input_spaces_jsonable prelearner_module_synch_period "
    "prelearner_buffer_kwargs postprocess_inputs",
    "Its logs": "log_level log_sys_usage log_gradients logger_config verbose *metrics*_timeout* "
    "always_attach_evaluation_results evaluation_force_reset_envs_before_iteration pass_criteria "
    "keep_per_episode_custom_metrics",
    "Its checkpoints": "keep_checkpoints_num num_to_keep export_native_model_files checkpoint_trainable_policies_only",
}
# These are machinery, or mean nothing, only under some algorithms.
MACHINERY_OF = {
    **dict.fromkeys(("decay", "momentum", "epsilon", "lr_vf", "compress_observations"), ON_POLICY),
    "max_requests_in_flight_per_env_runner": (ON_POLICY | REPLAY) - ASYNCHRONOUS,
    "normalize_actions": REPLAY,
    **{name: {"BC"} for name in ("lambda", "vf_loss_coeff")},
}


def missing(name: str) -> Missing | None:
    """RLlib starts the names of its experimental settings with an underscore, which the tables leave out."""
    return next((each for pattern, each in MISSING.items() if fnmatchcase(_bare(name), pattern)), None)


def is_machinery(name: str, algorithm: str | None) -> bool:
    patterns = (pattern for group in MACHINERY.values() for pattern in group.split())
    depth = name.count(".")
    name = _bare(name)
    matches = (fnmatchcase(name, pattern) for pattern in patterns if pattern.count(".") == depth)
    return algorithm in MACHINERY_OF.get(name, ()) or any(matches)


def _bare(name: str) -> str:
    return name.lstrip("_").replace("._", ".")
