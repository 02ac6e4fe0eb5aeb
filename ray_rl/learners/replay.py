"""The learner that takes batches from replay."""

from collections.abc import Sequence

import numpy as np

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Batch
from ray_rl.backends import Backend
from ray_rl.core.errors import ConfigError
from ray_rl.learners.learner import Metrics, PolicyLearner
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.observations import Columns

_SHARE_OF_WORST = 0.9  # in a sequence's priority; the rest is its mean error (Kapturowski et al. 2019)


class ReplayLearner(PolicyLearner):
    def __init__(self, module_spec: ModuleSpec, algorithm: Algorithm, ops: Backend, seed: int) -> None:
        super().__init__(module_spec, algorithm, ops, seed, algorithm.settings.train_batch_size)

    def observe(self, obs: Columns, valid: np.ndarray) -> None:
        """Count new observations into the statistics. Replayed ones are normalised by the latest."""
        self._normalise: Normaliser = self._normalise.updated(obs, valid)

    def learn(self, batches: Sequence[Batch], env_steps: int, rng: np.random.Generator) -> tuple[Metrics, np.ndarray]:
        """An update for each batch. With prioritised replay, also gives each sequence's error, `[batches, b]`."""

        def prepared(batch: Batch) -> Batch:
            inputs = {key: self._normalise.inputs(batch[key]) for key in ("inputs", "next_inputs") if key in batch}
            return self._algorithm.prepare(batch | inputs, self.network.module_spec.actions, rng)

        with self._ops.seeded(int(rng.integers(2**31))):
            report, errors = self.update(map(prepared, batches), env_steps)
        if not self._settings.prioritized_replay:
            return report, np.zeros(0)
        if not errors:
            name = type(self._algorithm).__name__
            raise ConfigError(f"prioritized_replay needs {name}.loss to give 'td_error'.", "prioritized_replay")
        valid = np.stack([batch["valid"] for batch in batches])
        sizes = np.abs(errors) * valid
        return report, _SHARE_OF_WORST * sizes.max(1) + (1 - _SHARE_OF_WORST) * sizes.sum(1) / valid.sum(1)
