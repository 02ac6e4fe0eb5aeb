"""Limits on sizes, which lie well above real use. A small file or setting can describe a huge object."""

from typing import Any

# A settings file, with its YAML aliases expanded.
FILE_BYTES = 4 << 20
FILE_DEPTH = 32
FILE_VALUES = 100_000

# A JSON file in a checkpoint or a run folder.
DOCUMENT_BYTES = 256 << 20
DOCUMENT_DEPTH = 200

SPACE_ENTRIES = 1 << 26  # The entries of a stored space, summed over its subspaces.
EXTRA_WEIGHTS = 1 << 26  # A model with this many more weights than its checkpoint is refused before it is built.
WEIGHTS = 1 << 30  # In one policy's built-in layers.
ENVS = 1_000_000  # In all of a run's training env runners.
CONCURRENT_ENVS = 128  # In one runner, with gym_env_vectorize_mode async. Each has two processes and two sockets.
EPISODE_STEPS = 100_000  # That a fragment waits for an episode's end, with batch_mode complete_episodes.
ENV_CALLS = 100_000  # That a run remembers.
TRACE_NUMBERS = 2_000_000  # In a video's trace, which ends there.
RUNS = 10_000  # That one file describes, with its grid searches and samples.
SWEEP_VALUES = 5_000_000  # In the settings of all those runs together.

SETTINGS = {
    "train_batch_size": 100_000_000,
    "minibatch_size": 100_000_000,
    "rollout_fragment_length": 100_000_000,
    "shuffle_buffer_size": 100_000_000,
    "buffer_size": 10_000_000_000,
    "evaluation_duration": 1_000_000,
    "num_envs_per_env_runner": 100_000,
    "fcnet_hiddens": 100_000,
    "head_fcnet_hiddens": 100_000,
    "lstm_cell_size": 100_000,
    "critic_hiddens": 100_000,
    "fusionnet_hiddens": 100_000,
    "num_atoms": 1000,
    "metrics_num_episodes_for_smoothing": 100_000,
    "num_env_runners": 10_000,
    "evaluation_num_env_runners": 10_000,
    "record_episodes": 10_000,
    "num_epochs": 10_000,
    "max_seq_len": 10_000,
    "burn_in_len": 10_000,
    "n_step": 10_000,
    "num_learners": 1000,
    "num_replay_buffer_shards": 1000,
    "max_requests_in_flight_per_env_runner": 1000,
}


def deeper_than(limit: int, value: Any) -> bool:
    """Whether dicts and lists are nested more than `limit` levels deep in `value`."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(deeper_than(limit - 1, item) for item in items)
