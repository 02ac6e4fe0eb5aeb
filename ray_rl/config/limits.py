"""Limits on sizes, which lie well above real use. A small file or setting can describe a huge object."""

from typing import Any

FILE_BYTES, FILE_DEPTH, FILE_VALUES = 4 << 20, 32, 100_000  # A settings file, with its YAML aliases expanded.
DOCUMENT_BYTES, DOCUMENT_DEPTH = 256 << 20, 200  # A JSON file in a checkpoint or a run folder.
SPACE_ENTRIES = 1 << 26  # The entries of a stored space, summed over its subspaces.
EXTRA_WEIGHTS = 1 << 26  # A model with this many more weights than its checkpoint is refused before it is built.
WEIGHTS = 1 << 30  # In one policy's built-in layers.
ENVS = 1_000_000  # In all of a run's training env runners.
EPISODE_STEPS = 100_000  # That a fragment waits for an episode's end, with batch_mode complete_episodes.
ENV_CALLS = 100_000  # That a run remembers.
TRACE_NUMBERS = 2_000_000  # In a video's trace, which ends there.
RUNS = 10_000  # That one file describes, with its grid searches and samples.
SWEEP_VALUES = 5_000_000  # In the settings of all those runs together.

SETTINGS = {
    **dict.fromkeys(("train_batch_size", "minibatch_size", "rollout_fragment_length"), 100_000_000),
    "shuffle_buffer_size": 100_000_000,
    "buffer_size": 10_000_000_000,
    "evaluation_duration": 1_000_000,
    **dict.fromkeys(("num_envs_per_env_runner", "fcnet_hiddens", "head_fcnet_hiddens", "lstm_cell_size"), 100_000),
    **dict.fromkeys(("critic_hiddens", "fusionnet_hiddens"), 100_000),
    "num_atoms": 1000,
    "metrics_num_episodes_for_smoothing": 100_000,
    **dict.fromkeys(("num_env_runners", "evaluation_num_env_runners", "record_episodes", "num_epochs"), 10_000),
    **dict.fromkeys(("max_seq_len", "burn_in_len", "n_step"), 10_000),
    **dict.fromkeys(("num_learners", "num_replay_buffer_shards", "max_requests_in_flight_per_env_runner"), 1000),
}


def deeper_than(limit: int, value: Any) -> bool:
    """Whether dicts and lists are nested more than `limit` levels deep in `value`."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(deeper_than(limit - 1, item) for item in items)
