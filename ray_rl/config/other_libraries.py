"""What ray_rl calls the settings and results of Stable-Baselines3, its RL Zoo and CleanRL.

Their names are refused, not translated, since many need a conversion that only the user can make.
"""

from collections.abc import Collection
from typing import NamedTuple

from ray_rl.core.errors import suggestion


class Same(NamedTuple):
    """Our setting for the same thing."""

    setting: str  # its dotted name
    conversion: str = ""
    beside: str = ""  # It is the same thing only for an algorithm that also has this setting.


# Settings that only these algorithms have.
_ON_POLICY = "num_epochs"
_REPLAY = "buffer_size"

_ENVS = "num_envs_per_env_runner x num_env_runners is the number of envs in all"
_INTENSITY = "training_intensity = train_batch_size x gradient_steps / (train_freq x n_envs)"
_EPSILON = "it takes a schedule, [[0, initial epsilon], [exploration_fraction x total steps, final epsilon]]"
_ROLLOUT = "multiply by the number of envs, since it counts the steps of them all"
_FIXED_ALPHA = "set alpha_lr to 0 to keep it fixed. Otherwise it is tuned"
_LINEAR = "it takes a schedule, such as [[0, 3e-4], [1_000_000, 0]]"
_VALUE_WEIGHT = "PPO's weights the squared error, as SB3's does. A2C's weights half of it, as CleanRL's PPO's does"
_NORMALIZE = "observations and rewards are scaled by default. See normalize_rewards too"
_POLICY_KEYWORDS = "net_arch is its fcnet_hiddens, and activation_fn its fcnet_activation"
_TOTAL_STEPS = "total_timesteps n_timesteps"

# The names in each key are alike. The first of their meanings that the algorithm has is the one that applies.
_SETTINGS: dict[str, list[Same]] = {
    "algo": [Same("algorithm")],
    "env_id gym_id": [Same("env")],
    "env_kwargs": [Same("env_config")],
    "eval_env_kwargs": [Same("evaluation_config.env_config")],
    "env_wrapper vec_env_wrapper": [Same("env_wrappers", "name each as module:Class, or as a preset such as atari")],
    "frame_stack": [Same("env_wrappers", "write [{frame_stack: {num_frames: 4}}]")],
    "max_episode_steps": [Same("horizon")],
    "n_envs num_envs": [Same("num_envs_per_env_runner", _ENVS)],
    _TOTAL_STEPS: [Same("stop.timesteps_total")],
    "num_iterations": [Same("stop.training_iteration")],
    "learning_rate": [Same("lr", "for a rate that falls, as lin_3e-4 does, write [[0, 3e-4], [total steps, 0]]")],
    "anneal_lr": [Same("lr", _LINEAR)],
    "policy_lr": [Same("actor_lr")],
    "q_lr qf_learning_rate": [Same("critic_lr")],
    "max_grad_norm": [Same("grad_clip")],
    "n_steps": [Same("train_batch_size", _ROLLOUT, _ON_POLICY), Same("n_step")],
    "num_steps": [Same("train_batch_size", _ROLLOUT, _ON_POLICY)],
    "batch_size": [
        Same("minibatch_size", "but CleanRL's, which is num_envs x num_steps, is train_batch_size"),
        Same("train_batch_size"),
    ],
    "num_minibatches": [Same("minibatch_size", "minibatch_size = train_batch_size / num_minibatches")],
    "n_epochs update_epochs": [Same("num_epochs")],
    "gae_lambda": [Same("lambda")],
    "clip_range clip_coef": [Same("clip_param")],
    "ent_coef": [Same("entropy_coeff"), Same("initial_alpha", _FIXED_ALPHA)],
    "vf_coef": [Same("vf_loss_coeff", _VALUE_WEIGHT)],
    "normalize": [Same("observation_filter", _NORMALIZE)],
    "norm_obs": [Same("observation_filter", "it is on by default, and NoFilter turns it off")],
    "norm_reward": [Same("normalize_rewards")],
    "train_freq train_frequency gradient_steps": [Same("training_intensity", _INTENSITY)],
    "target_update_interval target_network_frequency": [
        Same("target_network_update_freq", "it counts env steps, where SB3's SAC counts gradient steps", _REPLAY)
    ],
    "exploration_fraction exploration_initial_eps exploration_final_eps start_e end_e": [Same("epsilon", _EPSILON)],
    "replay_buffer_class replay_buffer_kwargs": [Same("prioritized_replay", "there is no other kind of buffer")],
    "n_atoms": [Same("num_atoms")],
    "action_noise noise_std exploration_noise": [Same("exploration_stddev", "give the standard deviation")],
    "noise_type": [Same("ou_theta", "0.15 gives Ornstein-Uhlenbeck noise. Left out, the noise is normal")],
    "target_policy_noise policy_noise": [Same("target_noise")],
    "noise_clip": [Same("target_noise_clip")],
    "policy_frequency": [Same("policy_delay")],
    "alpha": [Same("initial_alpha", _FIXED_ALPHA)],
    "autotune": [Same("alpha_lr", "0 keeps the temperature at initial_alpha. Otherwise it is tuned")],
    "n_critics": [Same("twin_q", "true gives two critics, and false one")],
    "policy": [Same("model", "the layers follow from the observations, and use_lstm: true adds an LSTM")],
    "policy_kwargs": [Same("model", _POLICY_KEYWORDS)],
    "net_arch": [Same("model.fcnet_hiddens", "give one list of widths")],
    "activation_fn": [Same("model.fcnet_activation", "give its name, such as relu")],
    "ortho_init": [Same("model.fcnet_kernel_initializer", "true is orthogonal")],
    "share_features_extractor shared_lstm": [Same("model.vf_share_layers")],
    "features_extractor_class": [Same("model.tokenizer")],
    "features_extractor_kwargs": [Same("model.tokenizer_config")],
    "lstm_hidden_size": [Same("model.lstm_cell_size")],
    "n_lstm_layers": [Same("model.core_config.layers")],
    "device cuda": [Same("num_gpus", "1 trains on the GPU, and 0 on the CPU")],
    "callback": [Same("callbacks")],
    "eval_freq": [Same("evaluation_interval", "it counts iterations, not env steps")],
    "n_eval_episodes eval_episodes": [Same("evaluation_duration")],
    "save_freq": [Same("checkpoint_freq", "it counts iterations, not env steps")],
    "stats_window_size": [Same("metrics_num_episodes_for_smoothing")],
    "tensorboard_log log_folder exp_name": [Same("run_dir", "that folder gets all of the run's files")],
    "trained_agent": [Same("checkpoint", "it takes only ray_rl's own checkpoints")],
    "capture_video": [Same("record_env")],
    "track": [Same("loggers", "write loggers: wandb")],
    "wandb_project_name": [Same("loggers.wandb.project")],
    "wandb_entity": [Same("loggers.wandb.entity")],
}
# Those that have no counterpart, with what ray_rl does.
_LACKING = {
    "target_kl": "no epoch is cut short. lr_kl_target lowers the rate, and kl_target only adapts kl_coeff",
    "clip_range_vf clip_vloss": "a value's change is not clipped. PPO's vf_clip_param caps its squared error",
    "normalize_advantage norm_adv": "each algorithm decides whether advantages are standardised",
    "use_sde sde_sample_freq use_sde_at_warmup": "there is no state-dependent exploration. See PPO's noise_correlation",
    "use_rms_prop rms_prop_eps optimizer_class optimizer_kwargs": "the optimiser is Adam. See adam_epsilon and l2_reg",
    "optimize_memory_usage": "replay always stores an observation once. See also compress_observations",
    "normalize_images": "images are always scaled",
    "torch_deterministic": "give a seed for a run that repeats",
    "save_model": "the last iteration is always saved",
    "log_interval progress_bar": "every iteration is reported",
}
_RESULTS = {
    f"{_TOTAL_STEPS} time/total_timesteps num_timesteps global_step": "timesteps_total",
    "time/iterations iterations": "training_iteration",
    "time/episodes episodes max_episodes": "episodes_total",
    "time/time_elapsed time_elapsed": "time_total_s",
    "rollout/ep_rew_mean ep_rew_mean charts/episodic_return episodic_return": "env_runners/episode_return_mean",
    "rollout/ep_len_mean ep_len_mean charts/episodic_length episodic_length": "env_runners/episode_len_mean",
    "eval/mean_reward mean_reward reward_threshold": "evaluation/env_runners/episode_return_mean",
    "eval/mean_ep_length": "evaluation/env_runners/episode_len_mean",
}
_USUAL_RESULTS = ("timesteps_total", "training_iteration", "time_total_s", "env_runners/episode_return_mean")

SETTINGS = {name: meanings for names, meanings in _SETTINGS.items() for name in names.split()}
LACKING = {name: advice for names, advice in _LACKING.items() for name in names.split()}
RESULTS = {name: key for names, key in _RESULTS.items() for name in names.split()}
_THEIRS = "That is Stable-Baselines3's or CleanRL's name"


def setting_hint(name: str, known: Collection[str]) -> str:
    """Sentences on a name of theirs, or nothing. `known` has the algorithm's settings."""
    name = name.replace("-", "_")
    if name in LACKING:
        return f" {_THEIRS} for something that ray_rl has no setting for: {LACKING[name]}."
    if name not in SETTINGS:
        return ""
    for same in SETTINGS[name]:
        if same.setting.partition(".")[0] in known and (not same.beside or same.beside in known):
            conversion = f": {same.conversion}" if same.conversion else ""
            return f" {_THEIRS}. Here it is {same.setting!r}{conversion}."
    return f" {_THEIRS} for a setting of other algorithms. This one has nothing like it."


def result_key_hint(key: str, known: Collection[str]) -> str:
    """A sentence on a key that results do not have. `known` has those that they do."""
    if key in RESULTS:
        needs = "" if RESULTS[key] in known or "evaluation" not in RESULTS[key] else ", with an evaluation_interval"
        return f" {_THEIRS}. Here it is {RESULTS[key]!r}{needs}."
    of_evaluation = key.startswith("eva")  # Training and evaluation have keys that end alike.
    alike = [each for each in known if each.startswith("evaluation/") == of_evaluation]
    usual = [each for each in _USUAL_RESULTS if each in known]
    return suggestion(key, alike) or f" The usual keys are {', '.join(usual)}."
