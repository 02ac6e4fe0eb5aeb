"""The on-policy learner of the asynchronous loop, whose fragments were sampled with older weights."""

import numpy as np

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import with_central
from ray_rl.learners.layout import Flat
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.sequences import cut, take_sequences
from ray_rl.learners.spec import LearnerSpec
from ray_rl.modules.normaliser import Normaliser


class AsynchronousLearner(OnPolicyLearner):
    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._forward = ops.compile(self._value_and_logp, small=False)

    def with_current_values(self, fragment: Fragment, normaliser: Normaliser | None = None) -> Fragment:
        """The fragment with the `value`, `next_value` and `current_logp` that the learner's own weights give."""
        steps = fragment.steps
        shape = fragment.steps["valid"].shape
        indices = np.arange(steps["valid"].size).reshape(shape)
        columns = {"inputs": steps["inputs"], "action": steps["action"], "index": indices}
        batch: Tree = cut(fragment, columns, self._sequence_length)
        current = np.zeros((2, indices.size), np.float32)
        valid = batch["valid"]
        current[:, batch["index"][valid]] = self._outputs(batch, fragment.central)[:, valid]
        fragment = fragment.with_steps(value=current[0].reshape(shape), current_logp=current[1].reshape(shape))

        normaliser = normaliser or self._normaliser
        inputs = tree.select(normaliser.inputs(fragment.successors["inputs"]), None)
        count = tree.leaves(inputs)[0].shape[1]
        if not count:
            return fragment.with_next_values(np.zeros(0))
        successors = {
            "inputs": inputs,
            "action": np.zeros((1, count, *batch["action"].shape[2:]), batch["action"].dtype),
            "first": np.zeros((1, count), bool),
            "state": fragment.successors["state"],
        }
        values, _ = self._outputs(successors, fragment.central)
        return fragment.with_next_values(values[0])

    def _with_current_probabilities(self, batch: Tree, central: Tree) -> Tree:
        """The losses here correct for a runner's policy being another, so they need its true probabilities."""
        return batch

    def _outputs(self, batch: Tree, central: Tree) -> np.ndarray:
        """Values and log-probabilities, `[2, t, b]`. Pieces have few widths, so that a compiler sees few shapes."""
        ops = self._ops
        length, total = batch["first"].shape
        pieces = []
        batch = {key: batch[key] for key in ("inputs", "action", "first", "state")}
        full = 4 * max(self._spec.batch_size, self._sequence_length) // length  # with no gradient, more steps fit
        width = min(full, 1 << (total - 1).bit_length())
        networks = {key: flat for key, flat in self._state.vectors.items() if key in ("weights", "target")}
        with self._threads():
            for start in range(0, total, width):
                piece = take_sequences(batch, np.arange(start, start + width) % total)
                piece = tree.apply(ops.asarray, piece | {"inputs": with_central(piece["inputs"], central)})
                pieces.append(ops.to_numpy(self._forward(networks, piece)))
        return np.concatenate(pieces, 2)[..., :total]

    def _value_and_logp(self, networks: dict[str, Flat], batch: Tree) -> Array:
        """The probabilities are the target network's, if the actor has one."""
        outputs = {}
        for key, flat in networks.items():
            if "actor" in flat:
                weights = self._nested(flat)
                outputs[key] = self.network.sequences(weights, batch["inputs"], batch["state"], batch["first"])
        inputs = outputs.get("target", outputs["weights"])["action_dist_inputs"]
        policy = self._spec.module_spec.actions.distribution(self._ops, inputs)
        return self._ops.stack([outputs["weights"]["vf_preds"], policy.logp(batch["action"])])
