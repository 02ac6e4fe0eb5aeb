"""Running the learner's own networks on a whole fragment, with no gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import with_central
from ray_rl.learners.sequences import cut, take_sequences
from ray_rl.modules.normaliser import Normaliser


@dataclass(frozen=True)
class FragmentPasses:
    ops: Backend
    forward: Callable[[Tree], Array]  # from sequences' "inputs", "action", "first" and "state" to `[outputs, t, b]`
    sequence_length: int
    batch_size: int  # steps in a gradient step

    def outputs(self, fragment: Fragment, normaliser: Normaliser) -> tuple[np.ndarray, np.ndarray]:
        """Those at the valid steps, `[outputs, T, lanes]`, and those at the successors, `[outputs, rows]`.

        The steps' inputs are normalised already, and the successors' are not.
        """
        steps = fragment.steps
        shape = steps["valid"].shape
        indices = np.arange(steps["valid"].size).reshape(shape)
        columns = {"inputs": steps["inputs"], "action": steps["action"], "index": indices}
        batch: Tree = cut(fragment, columns, self.sequence_length)
        valid = batch["valid"]
        outputs = self._in_pieces(batch, fragment.central)
        at_steps = np.zeros((len(outputs), indices.size), np.float32)
        at_steps[:, batch["index"][valid]] = outputs[:, valid]
        at_steps = at_steps.reshape(len(outputs), *shape)

        inputs = tree.select(normaliser.inputs(fragment.successors["inputs"]), None)
        count = tree.leaves(inputs)[0].shape[1]
        if not count:
            return at_steps, np.zeros((len(outputs), 0))
        successors = {
            "inputs": inputs,
            "action": np.zeros((1, count, *batch["action"].shape[2:]), batch["action"].dtype),
            "first": np.zeros((1, count), bool),
            "state": fragment.successors["state"],
        }
        return at_steps, self._in_pieces(successors, fragment.central)[:, 0]

    def _in_pieces(self, batch: Tree, central: Tree) -> np.ndarray:
        """Pieces have few widths, so that a compiler sees few shapes."""
        ops = self.ops
        length, total = batch["first"].shape
        pieces = []
        batch = {key: batch[key] for key in ("inputs", "action", "first", "state")}
        full = 4 * max(self.batch_size, self.sequence_length) // length  # with no gradient, more steps fit
        width = min(full, 1 << (total - 1).bit_length())
        for start in range(0, total, width):
            piece = take_sequences(batch, np.arange(start, start + width) % total)
            piece = tree.apply(ops.asarray, piece | {"inputs": with_central(piece["inputs"], central)})
            pieces.append(ops.to_numpy(self.forward(piece)))
        return np.concatenate(pieces, 2)[..., :total]
