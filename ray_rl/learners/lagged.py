"""The on-policy learner under `overlap_sampling`, whose fragments were sampled one training batch ago.

Its objective is decoupled (Hilton et al. 2022). The policy that an update starts from takes the runners' place in the
algorithm's loss, so a clip or a KL penalty bounds that update alone. Each advantage is then weighted by
`π_start(a|s) / π_runner(a|s)`, which makes the mean over the runners' actions one over the starting policy's.
"""

from functools import partial

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.backends.base import Array, Backend
from ray_rl.core import Batch, Fragment, Tree
from ray_rl.core.errors import ConfigError
from ray_rl.learners.layout import Flat
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.spec import LearnerSpec
from ray_rl.modules.network import VALUE
from ray_rl.modules.normaliser import Normaliser

_WEIGHT = "lag_weight"
_HIGHEST_WEIGHT = 10.0  # one update does not reach it, but `set_weights` can


class LaggedLearner(OnPolicyLearner):
    _CARRIED = (*OnPolicyLearner._CARRIED, _WEIGHT)

    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._forward = ops.compile(self._value_and_dist_inputs, small=False)

    def with_current_values(self, fragment: Fragment, normaliser: Normaliser | None = None) -> Fragment:
        """The fragment as if the learner's own weights had acted, with each step's weight."""
        passes = self._passes(partial(self._forward, self._state.vectors["weights"]))
        with self._threads():
            at_steps, at_successors = passes.outputs(fragment, normaliser or self._normaliser)
        steps = fragment.steps
        dist_inputs = np.ascontiguousarray(np.moveaxis(at_steps[1:], 0, -1))
        logp = self._spec.module_spec.actions.distribution(NUMPY, dist_inputs).logp(steps["action"])
        weight = np.exp(np.minimum(logp - steps["logp"], np.float32(np.log(_HIGHEST_WEIGHT))))
        current = {"value": at_steps[0], "action_dist_inputs": dist_inputs, "logp": logp, _WEIGHT: weight}
        return fragment.with_steps(**current).with_next_values(at_successors[0])

    def _prepared(self, batch: Tree, rng: np.random.Generator) -> Batch:
        """The weight comes last, since the algorithm may shift the advantages.

        Only a sampled actor's outputs are the probabilities of its actions, so any other's are left as they are.
        """
        prepared: Tree = super()._prepared(batch, rng)
        weight = prepared.pop(_WEIGHT)
        if self._spec.module_spec.heads.policy != "sampled":
            return prepared
        if "advantage" not in prepared or prepared["advantage"].shape != weight.shape:
            raise ConfigError(
                "overlap_sampling makes up for the runners' older policy by weighting the column 'advantage', which "
                f"has one number for each step, but {type(self._algorithm).__name__} has no such column. Give that "
                "name to what multiplies the log-probabilities in its loss, or set overlap_sampling to false.",
                "overlap_sampling",
            )
        return prepared | {"advantage": prepared["advantage"] * weight}

    def _value_and_dist_inputs(self, flat: Flat, batch: Tree) -> Array:
        """`[1 + dist_size, t, b]`."""
        ops = self._ops
        outputs = self.network.sequences(self._nested(flat), batch["inputs"], batch["state"], batch["first"])
        return ops.transpose(ops.concat([outputs[VALUE][..., None], outputs["action_dist_inputs"]]), (2, 0, 1))
