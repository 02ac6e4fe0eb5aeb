"""Which checkpoints are worth playing for the place of `best`."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np

from ray_rl.core import Weights
from ray_rl.core.errors import CheckpointError
from ray_rl.core.weights import EXPLORATION
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.best.keeper import BestCheckpoint
from ray_rl.training.task import evaluation_task, training_task

logger = logging.getLogger(__name__)

_MOST = 32
_MOST_BYTES = 512e6


class Candidates:
    """`needed` has the favourite, and then the final weights if they are others."""

    def __init__(self, keeper: BestCheckpoint, folder: RunFolder, final: Checkpoint, trained: Sequence[str]) -> None:
        self._keeper = keeper
        self._folder = folder
        self._final = final
        self._trained = trained
        best = keeper.best
        self.needed = [final]
        if best and self._fits(best):
            if not has_same_weights(best, final, trained):
                self.needed = [best, final]
            elif best is keeper.winner:
                self.needed = [best]

    def others(self) -> Iterator[Checkpoint]:
        """The earlier winner, and then in turn the results' leaders, numbered checkpoints and training's leaders.

        Each kind has its most promising first. A checkpoint is read only when its turn comes.
        """
        keeper = self._keeper
        of_training = [each.weights for each in keeper.stretches.leaders]
        in_turn = chain.from_iterable(zip_longest(keeper.runners_up, self._numbered(), of_training))
        most = min(_MOST, max(_MOST_BYTES // self._final.nbytes, 3))
        entered = list(self.needed)
        for candidate in filter(None, chain([keeper.winner], in_turn)):
            if len(entered) >= most:
                return
            if self._fits(candidate) and not any(has_same_weights(candidate, each, self._trained) for each in entered):
                entered.append(candidate)
                yield candidate

    def _fits(self, candidate: Checkpoint) -> bool:
        """Whether it has the run's networks, and was trained or evaluated on the task that the run has now."""
        final = self._final
        if not any(task(candidate.settings) == task(final.settings) for task in (training_task, evaluation_task)):
            return False
        return all(
            name in candidate.policies and _shapes(candidate, name) == _shapes(final, name) for name in self._trained
        )

    def _numbered(self) -> Iterator[Checkpoint]:
        merit_at = self._keeper.stretches.merit_at
        found = sorted(
            self._folder.numbered(), key=lambda each: (merit_at(each[0]), each[0], each[1].name), reverse=True
        )
        for iteration, place in found:
            try:
                yield checkpoint.read(place)
            except CheckpointError as error:
                logger.warning("%s So iteration %d cannot be the best checkpoint.", error, iteration)


def has_same_weights(one: Checkpoint, other: Checkpoint, trained: Sequence[str]) -> bool:
    for name in trained:
        theirs = _acting(other, name)
        if not all(np.array_equal(array, theirs[path]) for path, array in _acting(one, name).items()):
            return False
    return True


def _shapes(saved: Checkpoint, policy: str) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in _acting(saved, policy).items()}


def _acting(saved: Checkpoint, policy: str) -> dict[str, np.ndarray]:
    arrays = Weights.acting(saved.policies[policy].arrays, 0).arrays
    return {path: array for path, array in arrays.items() if path != EXPLORATION}
