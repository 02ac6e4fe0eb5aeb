"""The learner that takes its batches from replay."""

from collections.abc import Callable, Sequence

import numpy as np

from ray_rl.algorithms.base import SCALED_BONUS
from ray_rl.backends.base import Backend
from ray_rl.core import Batch, Fragment, Metrics, Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.learners.data_parallel import Peers
from ray_rl.learners.learner import PolicyLearner
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.uncounted import Uncounted
from ray_rl.modules.layers.noisy import draw_noise
from ray_rl.storage.checkpoint import PolicyState

_STEPS_TO_COUNT = 512
_MAX_ERROR_SHARE = 0.9  # of a sequence's priority; the rest is its mean error (Kapturowski et al. 2019)


class ReplayLearner(PolicyLearner):
    """The replay holds the env's own observations and rewards. They are scaled by the latest statistics when drawn."""

    _UNSAVED = (*PolicyLearner._UNSAVED, "_uncounted")

    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._uncounted = Uncounted()
        self._relabels = bool(self.assembly.having("relabel"))

    def share_steps(self, peers: Callable[[], Peers | None]) -> None:
        if any(native.statistics for native in self.network.natives.values()):
            raise ConfigError(
                "num_learners cannot be above 1 here: the model has running statistics, such as BatchNorm's, which "
                "each learner would take from its own part of a batch.",
                "num_learners",
            )
        super().share_steps(peers)

    def observe(self, runner: int, fragment: Fragment) -> None:
        """Add new steps to the statistics. Those that resist outliers wait for enough steps to tell one by."""
        if self._column_scales.scales:  # at once, since no outlier of theirs is cut down
            self._column_scales = self._column_scales.updated({runner: fragment}, self._spec.gamma)
        if not self._normaliser.is_robust:
            self._normaliser = self._normaliser.including(fragment, self.assembly.scaled_alike)
        if self._normaliser.is_robust or self._spec.rewards is not None:
            self._uncounted = self._uncounted.including(runner, fragment)
            if self._uncounted.steps >= _STEPS_TO_COUNT or self._reward_scale.is_outgrown_by(fragment):
                self._count_steps()

    def set_state(self, state: PolicyState) -> None:
        super().set_state(state)
        self._uncounted = Uncounted()

    def learn(self, batches: Sequence[Batch], env_steps: int, rng: np.random.Generator) -> tuple[Metrics, np.ndarray]:
        """A gradient step for each batch. With prioritised replay, also each sequence's error, `[batches, b]`."""
        if self._uncounted.steps > max(self._normaliser.count, self._reward_scale.count):
            self._count_steps()

        def prepared(batch: Tree) -> Batch:
            inputs: Tree = {"inputs": self._normaliser.inputs(batch["inputs"])}
            if "next_inputs" in batch:
                inputs["next_inputs"] = self._normaliser.inputs(batch["next_inputs"])
            if self._spec.zero_init_states:
                inputs["state"] = tree.apply(np.full_like, batch["state"], self.network.initial_state)
            if self._spec.module_spec.heads.weight_noise:
                inputs["weight_noise"] = draw_noise(self._layout.shapes, rng), draw_noise(self._layout.shapes, rng)
            return self._prepared(self._with_final_rewards(batch | inputs) | self._valued(batch), rng)

        with self._ops.seeded(int(rng.integers(2**31))), self._keeping_buffers_on_error():
            metrics, errors = self.take_gradient_steps(map(prepared, batches), env_steps)
        metrics = self._in_the_envs_units(metrics)
        if not self._spec.prioritized:
            return metrics, np.zeros(0)
        if not errors:
            name = self.assembly.name
            raise ConfigError(f"prioritized_replay needs {name}.loss to give 'td_error'.", "prioritized_replay")
        valid = np.stack([batch["valid"] for batch in batches])
        sizes = np.abs(errors) * valid
        priorities = _MAX_ERROR_SHARE * sizes.max(1) + (1 - _MAX_ERROR_SHARE) * sizes.sum(1) / valid.sum(1)
        return metrics, priorities.astype(np.float32)

    def _count_steps(self) -> None:
        fragments = self._uncounted.by_runner()
        self._uncounted = Uncounted()
        if self._normaliser.is_robust:
            for fragment in fragments.values():
                self._normaliser = self._normaliser.including(fragment, self.assembly.scaled_alike)
        if self._spec.rewards is not None:
            self._reward_scale = self._reward_scale.updated(fragments, self._spec.gamma, relabelled=self._relabels)

    def _with_final_rewards(self, drawn: Tree) -> Tree:
        batch = self._annotated(drawn) if self._spec.rewards is None else self._annotated_and_scaled(drawn)
        del batch["span"]
        if SCALED_BONUS in batch:
            batch["reward"] = batch["reward"] + batch.pop(SCALED_BONUS)
        return batch

    def _annotated_and_scaled(self, drawn: Tree) -> Tree:
        """The env's outliers are cut down, the algorithm annotates the batch, and then its rewards are scaled."""
        powers = self._spec.gamma ** np.arange(self._spec.n_step + 1)
        weight = np.cumsum(powers)[drawn["span"] - 1]
        reward = drawn["reward"]
        if not self._relabels:  # such rewards may lie anywhere
            reward = self._reward_scale.limited(reward, weight)
        batch = self._annotated(drawn | {"reward": reward})

        # The baseline would multiply float32's rounding of a discount, so any that `annotate` left is taken afresh.
        exact = powers[drawn["span"]]
        discount = np.where(exact.astype(np.float32) == batch["discount"], exact, batch["discount"])
        if self._relabels or batch["reward"] is not reward or batch["discount"] is not drawn["discount"]:
            # An algorithm's rewards may be far larger than the env's.
            rewards = self._reward_scale.scaled(batch["reward"], discount, weight)
            usual = batch["valid"] & (discount > 0)  # a termination's is large anyway, unless every step is one
            self._reward_scale = self._reward_scale.with_room_for(rewards[usual if usual.any() else batch["valid"]])
        return batch | {"reward": self._reward_scale.scaled(batch["reward"], discount, weight)}

    def _valued(self, drawn: Tree) -> Tree:
        """The scaled n-step sum of each column that has a `ColumnValue`, as its "reward", and the scales."""
        scales = self._column_scales
        if not scales.scales:
            return {}
        powers = self._spec.gamma ** np.arange(self._spec.n_step + 1)
        discount = powers[drawn["span"]] * (drawn["discount"] > 0)
        rewards = scales.scaled(drawn["summed"], discount, np.cumsum(powers)[drawn["span"] - 1])
        valued = {column: {"reward": reward} for column, reward in rewards.items()}
        return {"valued": valued, "units": scales.units(self._reward_scale, drawn["valid"].shape)}

    def _annotated(self, batch: Tree) -> Tree:
        """A window's inputs run from its burn-in to its last successor. `annotate` gets those of each step."""
        if not (self._annotates and "next_time" in batch):
            return batch | self._annotations(batch)
        length, width = batch["valid"].shape
        after_burn_in = tree.select(batch["inputs"], np.s_[self._spec.burn_in :])
        aligned = {
            "inputs": tree.select(after_burn_in, slice(length)),
            "next_inputs": tree.select(after_burn_in, (batch["next_time"], np.arange(width))),
        }
        annotations = self._annotations(batch | aligned)
        if annotations.keys() & aligned.keys():
            raise ConfigError("annotate cannot replace the inputs of a model with memory. Use relabel.", "algorithm")
        return batch | annotations
