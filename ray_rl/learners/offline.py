"""The learner whose fragments are recorded episodes."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Fragment, Tree, heartbeat, tree
from ray_rl.learners.layout import Flat
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.spec import LearnerSpec
from ray_rl.storage.checkpoint import PolicyState

# Held-out steps need no gradient, so where their inputs are small, a pass takes more than a minibatch.
_PASS_STEPS = 1024
_PASS_BYTES = 1 << 20


class OfflineLearner(OnPolicyLearner):
    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._total_loss = ops.compile(self._loss_without_gradient, small=False)

    def validation_loss(self, fragment: Fragment, env_steps: int) -> float:
        """The mean loss over the fragment's steps. Nothing is learned from it."""
        ops = self._ops
        losses = []
        counts = []
        coefficients = tree.apply(np.float32, self.coefficients(env_steps))
        networks = {key: flat for key, flat in self._state.vectors.items() if key in ("weights", "target")}
        with self._threads():
            rng = np.random.default_rng(0)
            step_bytes = sum(each[0, 0].nbytes for each in tree.leaves(fragment.steps["inputs"]))
            size = min(_PASS_STEPS, _PASS_BYTES // step_bytes)
            epochs, _, _ = self._training_batch({0: fragment}, self._normaliser, self._column_scales, rng, size)
            for batch in epochs():
                heartbeat.beat()
                arrays = tree.apply(ops.asarray, (batch, coefficients))
                losses.append(float(ops.to_numpy(self._total_loss(networks, *arrays))))
                counts.append(int(batch["valid"].sum()))
        return fmean(losses, counts)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        state = super().get_state(env_steps)
        state.learner["value_untrained"] = not self._algorithm.learns_values
        return state

    def _counts_observations(self, env_steps: int) -> bool:
        """The statistics are the whole dataset's from the start."""
        return False

    @property
    def _surveys_rewards(self) -> bool:
        """An outlier would seem to recur with each pass through the dataset."""
        return self._reward_scale.limits_outliers and not self._annotates

    def _counting_rewards(self, fragments: Mapping[int, Fragment]) -> RewardScale:
        return self._reward_scale if self._surveys_rewards else super()._counting_rewards(fragments)

    def _loss_without_gradient(self, networks: dict[str, Flat], batch: Tree, coefficients: Tree) -> Array:
        learning = tuple(self.assembly.learning_rates)
        return self.loss(networks["weights"], networks.get("target", {}), batch, coefficients, learning)["total_loss"]
