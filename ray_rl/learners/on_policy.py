"""The learner that takes fresh fragments, and goes over them for a few epochs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Batch
from ray_rl.backends import Array, Backend
from ray_rl.core import tree
from ray_rl.core.fragment import Fragment
from ray_rl.core.tree import Tree
from ray_rl.learners.learner import Metrics, PolicyLearner
from ray_rl.learners.optimiser import Flat
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.sequences import columns_of, cut, merge, minibatches
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import PolicyState

DEFAULT_MINIBATCH_SIZE = 256
DEFAULT_EPOCHS, DEFAULT_IMAGE_EPOCHS = 10, 4


class OnPolicyLearner(PolicyLearner):
    def __init__(self, module_spec: ModuleSpec, algorithm: Algorithm, ops: Backend, seed: int) -> None:
        settings = algorithm.settings
        super().__init__(module_spec, algorithm, ops, seed, settings.minibatch_size or DEFAULT_MINIBATCH_SIZE)
        self._length = module_spec.model.max_seq_len if self.network.recurrent else 1
        self._minibatch_size = settings.minibatch_size or max(DEFAULT_MINIBATCH_SIZE, self._length)
        self._epochs = settings.num_epochs or (
            DEFAULT_IMAGE_EPOCHS if module_spec.observations.has_images else DEFAULT_EPOCHS
        )
        self._reward_scale = RewardScale()
        self._forward = ops.compile(self._value_and_logp, small=False)

    def learn(self, fragments: Mapping[int, Fragment], env_steps: int, rng: np.random.Generator) -> Metrics:
        """One training batch, from these fragments by runner. With none, nothing changes."""
        if not any(fragment.steps["valid"].any() for fragment in fragments.values()):
            return self.blank_report(env_steps)
        settings, scale, normalise = self._settings, self._reward_scale, self._normalise
        if settings.normalize_rewards:
            scale = scale.updated(fragments, settings.gamma)
        batches = []
        with self._ops.seeded(int(rng.integers(2**31))):
            for fragment in fragments.values():
                steps = fragment.steps
                normalise = normalise.updated(steps["inputs"]["obs"], steps["valid"])
                # The statistics that go with these weights, so that their first probability ratios are 1.
                fragment = fragment.with_steps(inputs=self._normalise.inputs(steps["inputs"]))
                if settings.normalize_rewards:
                    fragment = fragment.with_steps(reward=steps["reward"] / scale.value)
                if "next_value" not in steps:
                    fragment = self.revalued(fragment)
                columns = self._algorithm.columns(fragment) | {"inputs": fragment.steps["inputs"]}
                batches.append(cut(fragment, columns, self._length))
            batch = self._algorithm.prepare(merge(batches), self.network.module_spec.actions, rng)
            report, _ = self.update(minibatches(batch, self._minibatch_size, self._epochs, rng), env_steps)
        self._reward_scale, self._normalise = scale, normalise
        return report

    def revalued(self, fragment: Fragment) -> Fragment:
        """With the values, and as "current_logp" the log-probabilities, that the learner's own weights give."""
        steps, shape = fragment.steps, fragment.steps["valid"].shape
        places = np.arange(steps["valid"].size).reshape(shape)
        batch = cut(fragment, {"inputs": steps["inputs"], "action": steps["action"], "place": places}, self._length)
        current = np.zeros((2, places.size), np.float32)
        current[:, batch["place"][batch["valid"]]] = self._outputs(batch)[:, batch["valid"]]
        fragment = fragment.with_steps(value=current[0].reshape(shape), current_logp=current[1].reshape(shape))

        inputs = tree.select(self._normalise.inputs(fragment.successors["inputs"]), None)
        count = tree.leaves(inputs)[0].shape[1]
        blank = {key: np.zeros((1, count, *steps[key].shape[2:]), steps[key].dtype) for key in ("action", "first")}
        successors = blank | {"inputs": inputs, "state": fragment.successors["state"]}
        return fragment.with_next_values(self._outputs(successors)[0, 0] if count else np.zeros(0))

    def get_state(self, env_steps: int = 0) -> PolicyState:
        state, scale = super().get_state(env_steps), self._reward_scale
        return replace(
            state, learner=state.learner | {"reward_scale": {"count": scale.count, "mean_square": scale.mean_square}}
        )

    def set_state(self, state: PolicyState) -> None:
        super().set_state(state)
        self._reward_scale = RewardScale(**state.learner["reward_scale"])

    def _outputs(self, batch: Batch) -> np.ndarray:
        """`[2, t, b]`. The batch goes in pieces of a few widths, so that a compiler sees few shapes."""
        ops, (length, total), pieces = self._ops, batch["first"].shape, []
        batch = {key: batch[key] for key in ("inputs", "action", "first", "state")}
        full = max(4 * self._minibatch_size // length, 1)
        width = min(full, 1 << (total - 1).bit_length())
        with self._threads():
            for start in range(0, total, width):
                piece = tree.apply(ops.asarray, columns_of(batch, np.arange(start, start + width) % total))
                pieces.append(ops.to_numpy(self._forward(self._state.vectors["weights"], piece)))
        return np.concatenate(pieces, 2)[..., :total]

    def _value_and_logp(self, weights: Flat, batch: Tree) -> Array:
        outputs = self.network.sequences(self._nested(weights), batch["inputs"], batch["state"], batch["first"])
        policy = self.network.module_spec.actions.distribution(self._ops, outputs["action_dist_inputs"])
        return self._ops.stack([outputs["vf_preds"], policy.logp(batch["action"])])
