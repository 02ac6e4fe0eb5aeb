"""The on-policy learner of the asynchronous loop, whose fragments were sampled with older weights."""

from functools import partial

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Fragment, Tree
from ray_rl.learners.layout import Flat
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.spec import LearnerSpec
from ray_rl.modules.normaliser import Normaliser


class AsynchronousLearner(OnPolicyLearner):
    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._forward = ops.compile(self._value_and_logp, small=False)

    def with_current_values(self, fragment: Fragment, normaliser: Normaliser | None = None) -> Fragment:
        """The fragment with the `value`, `next_value` and `current_logp` that the learner's own weights give."""
        networks = {key: flat for key, flat in self._state.vectors.items() if key in ("weights", "target")}
        passes = self._passes(partial(self._forward, networks))
        with self._threads():
            (value, logp), (successor_values, _) = passes.outputs(fragment, normaliser or self._normaliser)
        return fragment.with_steps(value=value, current_logp=logp).with_next_values(successor_values)

    def _with_current_probabilities(self, batch: Tree, central: Tree) -> Tree:
        """The losses here correct for a runner's policy being another, so they need its true probabilities."""
        return batch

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
