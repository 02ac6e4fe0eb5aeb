"""The defaults that depend on the env or the model, apart from the model's own, which `model_defaults` has."""

import math

ENVS_PER_RUNNER = 8  # unless the env is a vector env, which has its own number
REPLAY_FRAGMENT_LENGTH = 4
FIRST_GAMMA = 0.99  # where a discount starts that follows the episodes' length


def lr(*, images: bool) -> float:
    return 2.5e-4 if images else 1e-3


def lowest_gamma(*, self_play: bool) -> float:
    """The least that a discount falls to as it follows the episodes' length.

    A short episode needs no discount to bound its variance. In a game, though, a low one ties a win or a loss to the
    moves that decided it.
    """
    return 0.5 if self_play else FIRST_GAMMA


def num_epochs(*, images: bool) -> int:
    return 4 if images else 10


def asynchronous_fragment_length(sequence_length: int) -> int:
    """32 steps, rounded up to whole sequences."""
    return math.ceil(32 / sequence_length) * sequence_length


def clip_rewards(*, atari_preset: bool) -> bool:
    return atari_preset


def evaluation_max_episode_steps(time_limit: int) -> int:
    """It is for episodes that might never end, so it cuts off none that has a time limit."""
    return max(10_000, time_limit + 1)


def shuffle_buffer_size(step_bytes: int, batch_size: int) -> int:
    """16,384 steps or 128 MB, whichever is less, but at least a batch."""
    return max(min(16_384, int(128e6 / step_bytes)), batch_size)
