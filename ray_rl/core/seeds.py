"""Independent random streams, all derived from a run's one seed."""

from enum import IntEnum

import numpy as np


class SeedStream(IntEnum):
    WEIGHTS = 0
    MINIBATCHES = 1
    TRAINING_ENVS = 2
    TRAINING_NOISE = 3
    EVALUATION_ENVS = 4
    EVALUATION_NOISE = 5
    REPLAY = 6
    DATASET = 7


def derive(seed: int, stream: SeedStream, *indices: int) -> int:
    """The seed for one stream and its indices, such as a runner's. It fits in 31 bits, which every env accepts."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *indices))
    return int(sequence.generate_state(1)[0] >> 1)


def generator(seed: int, stream: SeedStream, *indices: int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, stream, *indices))
