"""The on-policy learner: fresh fragments become sequences, and then a few epochs of minibatches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ray_rl.backends.base import Backend
from ray_rl.core import Batch, Metrics, Tree, heartbeat, tree
from ray_rl.core.fragment import Fragment, on_one_table, with_central
from ray_rl.core.weights import ValueUnits, Weights
from ray_rl.learners.learner import PolicyLearner
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.sequences import cut, merge, minibatches
from ray_rl.learners.spec import LearnerSpec
from ray_rl.storage.checkpoint import PolicyState


class OnPolicyLearner(PolicyLearner):
    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._sequence_length = spec.module_spec.sequence_length if self.network.recurrent else 1
        self._reward_scale = RewardScale()

    def learn(self, fragments: Mapping[int, Fragment], env_steps: int, rng: np.random.Generator) -> Metrics:
        """Learn from one training batch, given as each runner's fragment. With no steps, nothing changes."""
        if not any(fragment.steps["valid"].any() for fragment in fragments.values()):
            return self.blank_metrics(env_steps)
        spec = self._spec
        scale = self._reward_scale
        normaliser = self._normaliser
        if spec.reward_gamma is not None:
            scale = scale.updated(fragments, spec.reward_gamma)

        if self._counts_observations(env_steps):
            for fragment in fragments.values():
                obs = fragment.steps["inputs"]["obs"] | fragment.central
                normaliser = normaliser.updated(obs, fragment.steps["valid"])

        with self._ops.seeded(int(rng.integers(2**31))):
            epochs, measured = self._training_batch(list(fragments.values()), scale, rng)
            metrics, _ = self.take_gradient_steps(epochs(), env_steps)
            has_statistics = any(native.statistics for native in self.network.natives.values())
            if has_statistics and env_steps >= spec.value_warmup:
                for minibatch in epochs():
                    self._update_running_statistics(minibatch)
        self._reward_scale = scale
        self._normaliser = normaliser
        return metrics | measured

    def _counts_observations(self, env_steps: int) -> bool:
        """New statistics would change a policy that is being held."""
        return env_steps >= self._spec.value_warmup

    def _training_batch(
        self, fragments: list[Fragment], scale: RewardScale, rng: np.random.Generator
    ) -> tuple[Callable[[], Iterator[Batch]], Metrics]:
        """A function that gives every epoch's minibatches, and how well the values fit their targets."""
        # Normalise with the statistics that the runners had, so that the first probability ratios are 1.
        spec = self._spec
        joined, central = on_one_table(fragments)
        central = self._normaliser(central)
        batches = []
        estimates = []
        for fragment in joined:
            steps = fragment.steps
            fragment = replace(fragment, central=central).with_steps(inputs=self._normaliser.inputs(steps["inputs"]))
            fragment = self.with_current_values(fragment)
            annotations = self._annotations(fragment.steps)
            for_the_loss = ["inputs", "extra", *(name for name in annotations if name not in fragment.steps)]
            fragment = fragment.with_steps(**annotations)
            if spec.reward_gamma is not None:
                fragment = fragment.with_steps(reward=fragment.steps["reward"] / scale.value)
            carried = {name: column for name, column in fragment.steps.items() if name in for_the_loss}
            columns: Tree = self._algorithm.columns(fragment) | carried
            batches.append(cut(fragment, columns, self._sequence_length))
            if "value_target" in columns:
                estimates.append(np.stack([fragment.steps["value"], columns["value_target"]])[:, steps["valid"]])
        batch = self._prepared(merge(batches), rng)
        size = spec.batch_size
        if spec.whole_batches and batch["valid"].size > size:
            size = 2 * batch["valid"].size  # room to pad it to a power of two

        def epochs() -> Iterator[Batch]:
            for minibatch in minibatches(batch, size, spec.num_epochs, rng):
                yield minibatch | {"inputs": with_central(minibatch["inputs"], central)}

        if not estimates:
            return epochs, {}
        values, targets = np.concatenate(estimates, 1)
        return epochs, {"vf_explained_var": explained_variance(values, targets)}

    def with_current_values(self, fragment: Fragment) -> Fragment:
        """In the synchronous loop the runners had the learner's weights, so their values are current already."""
        return fragment

    def _update_running_statistics(self, batch: Batch) -> None:
        """BatchNorm's statistics, like the normaliser's, change only between batches, and go out with the weights."""
        heartbeat.beat()
        inputs, state, first = tree.apply(self._ops.asarray, (batch["inputs"], batch["state"], batch["first"]))
        if first.shape[0] * first.shape[1] > 1:
            with self.network.mode("train"), self._threads():
                self.network.sequences(self._nested(self._state.vectors["weights"]), inputs, state, first)

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        units = ValueUnits(self._reward_scale.value, learned=self._algorithm.learns_values)
        return replace(super().weights(iteration, env_steps), units=units)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        state = super().get_state(env_steps)
        scale = self._reward_scale
        state.learner["reward_scale"] = {
            "count": scale.count,
            "mean_square": scale.mean_square,
            "largest": scale.largest,
        }
        if env_steps < self._spec.value_warmup:
            state.learner["value_warmup_left"] = self._spec.value_warmup - env_steps
        return state

    def set_state(self, state: PolicyState) -> None:
        super().set_state(state)
        self._reward_scale = RewardScale(**state.learner["reward_scale"])


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """`1 - Var(target - value) / Var(target)`, no lower than -1. It is 0 if the targets are all the same."""
    variance = float(targets.var())
    if not variance:
        return 0.0
    return max(1 - float((targets - values).var()) / variance, -1.0)
