"""The learner that takes its batches from replay."""

from collections.abc import Callable, Sequence

import numpy as np

from ray_rl.core import Batch, Metrics, Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.learners.data_parallel import Peers
from ray_rl.learners.learner import PolicyLearner
from ray_rl.modules.layers.noisy import draw_noise
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.spaces.observations import Columns

_MAX_ERROR_SHARE = 0.9  # of a sequence's priority; the rest is its mean error (Kapturowski et al. 2019)


class ReplayLearner(PolicyLearner):
    def share_steps(self, peers: Callable[[], Peers]) -> None:
        if any(native.statistics for native in self.network.natives.values()):
            raise ConfigError(
                "num_learners cannot be above 1 here: the model has running statistics, such as BatchNorm's, which "
                "each learner would take from its own part of a batch.",
                "num_learners",
            )
        super().share_steps(peers)

    def observe(self, obs: Columns, valid: np.ndarray) -> None:
        """Add new observations to the statistics. Replayed ones are normalised with the latest statistics."""
        self._normaliser: Normaliser = self._normaliser.updated(obs, valid)

    def learn(self, batches: Sequence[Batch], env_steps: int, rng: np.random.Generator) -> tuple[Metrics, np.ndarray]:
        """A gradient step for each batch. With prioritised replay, also each sequence's error, `[batches, b]`."""

        def prepared(batch: Tree) -> Batch:
            inputs: Tree = {"inputs": self._normaliser.inputs(batch["inputs"])}
            if "next_inputs" in batch:
                inputs["next_inputs"] = self._normaliser.inputs(batch["next_inputs"])
            if self._spec.zero_init_states:
                inputs["state"] = tree.apply(np.full_like, batch["state"], self.network.initial_state)
            if self._spec.module_spec.heads.weight_noise:
                inputs["weight_noise"] = draw_noise(self._layout.shapes, rng), draw_noise(self._layout.shapes, rng)
            return self._prepared(self._annotated(batch | inputs), rng)

        with self._ops.seeded(int(rng.integers(2**31))), self._keeping_buffers_on_error():
            metrics, errors = self.take_gradient_steps(map(prepared, batches), env_steps)
        if not self._spec.prioritized:
            return metrics, np.zeros(0)
        if not errors:
            name = self.assembly.name
            raise ConfigError(f"prioritized_replay needs {name}.loss to give 'td_error'.", "prioritized_replay")
        valid = np.stack([batch["valid"] for batch in batches])
        sizes = np.abs(errors) * valid
        priorities = _MAX_ERROR_SHARE * sizes.max(1) + (1 - _MAX_ERROR_SHARE) * sizes.sum(1) / valid.sum(1)
        return metrics, priorities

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
