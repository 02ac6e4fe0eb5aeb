"""Which of a dataset's episodes are held out, and the order in which the others are read."""

import math
from dataclasses import dataclass

import numpy as np

from ray_rl.core.seeds import SeedStream, generator

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Split:
    """The numbers of the episodes on each side. Any first few of `held_out` come from all over the dataset."""

    held_out: np.ndarray
    learned: np.ndarray

    def order(self, seed: int, number: int) -> np.ndarray:
        """The episodes that are learned from, as the pass with this number reads them."""
        return generator(seed, SeedStream.DATASET, number).permutation(self.learned)


def split_episodes(episodes: int, fraction: float, shuffled: int) -> Split:
    """The first `shuffled` episodes are divided by a shuffle. Any other's side follows from its number alone.

    Multiples of the golden ratio fall evenly in [0, 1), so every stretch of a dataset has close to its share held out,
    and so has every second or third episode.
    """
    shuffled = min(shuffled, episodes)
    drawn = np.random.default_rng(0).permutation(shuffled)
    count = min(math.ceil(fraction * shuffled - 1e-9), max(shuffled - 1, 0))

    numbers = np.arange(shuffled, episodes)
    places = (numbers - 1) * _GOLDEN % 1  # episode 1 is at 0, so a dataset of two has one on each side
    held = (places < fraction) & (numbers > 0)
    held_out = numbers[held][np.argsort(places[held])]
    return Split(np.concatenate([drawn[:count], held_out]), np.concatenate([drawn[count:], numbers[~held]]))
