"""The on-policy learner: fresh fragments become sequences, and then a few epochs of minibatches."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ray_rl.algorithms.base import SCALED_BONUS
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Array, Backend
from ray_rl.core import Batch, Metrics, Tree, heartbeat, tree
from ray_rl.core.fragment import Fragment, Steps, on_one_table, with_central
from ray_rl.core.weights import ValueUnits, Weights
from ray_rl.learners.adaptation import next_gamma, next_lr
from ray_rl.learners.column_scales import ColumnScales
from ray_rl.learners.fragment_passes import FragmentPasses
from ray_rl.learners.layout import Flat
from ray_rl.learners.learner import PolicyLearner
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.sequences import cut, merge, minibatches, take_sequences
from ray_rl.learners.spec import LearnerSpec, value_at
from ray_rl.modules.normaliser import Normaliser
from ray_rl.storage.checkpoint import PolicyState


class OnPolicyLearner(PolicyLearner):
    _CARRIED: tuple[str, ...] = ("inputs", "extra")  # the steps' columns that a batch has beside the algorithm's

    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        self._sequence_length = spec.module_spec.sequence_length if self.network.recurrent else 1
        self._adjusts_columns = bool(self.assembly.having("adjust_columns"))
        self._column_values = ops.compile(self._column_values_of, small=False) if self._own.column_values else None

    def learn(self, fragments: Mapping[int, Fragment], env_steps: int, rng: np.random.Generator) -> Metrics:
        """Learn from one training batch, given as each runner's fragment. With no steps, nothing changes."""
        if self.assembly.noiseless_every:
            fragments = _without_noiseless_steps(fragments)
        if not any(fragment.steps["valid"].any() for fragment in fragments.values()):
            return self.blank_metrics(env_steps)
        spec = self._spec
        normaliser = self._normaliser
        if self._counts_observations(env_steps):
            for fragment in fragments.values():
                normaliser = normaliser.including(fragment)
        # Inputs get the statistics that the runners had, if they had any, so that the first probability ratios are 1.
        had_none = normaliser.is_robust and normaliser.count and not self._normaliser.count

        self.assembly.set_gamma(self._gamma)
        column_scales = self._column_scales.updated(fragments, self._gamma, on_policy=True)
        with self._ops.seeded(int(rng.integers(2**31))):
            for_inputs = normaliser if had_none else self._normaliser
            epochs, measured, scale = self._training_batch(fragments, for_inputs, column_scales, rng)
            metrics, _ = self.take_gradient_steps(epochs(), env_steps)
            has_statistics = any(native.statistics for native in self.network.natives.values())
            if has_statistics and env_steps >= spec.value_warmup:
                for minibatch in epochs():
                    self._update_running_statistics(minibatch)
        self._reward_scale = scale
        self._column_scales = column_scales
        self._normaliser = normaliser
        self._follow_the_task(fragments.values(), metrics)
        return self._in_the_envs_units(metrics) | measured

    @property
    def _gamma(self) -> float:
        return self._state.coefficients.get("gamma", self._spec.gamma)

    def _follow_the_task(self, fragments: Collection[Fragment], metrics: Metrics) -> None:
        adapted = dict(self._state.coefficients)
        if "gamma" in self._spec.adapted:
            adapted["gamma"] = next_gamma(adapted["gamma"], fragments, self._spec.lowest_gamma)
        target = self._spec.lr_kl_target
        if target and "mean_kl_loss" in metrics:
            adapted["lr"] = next_lr(adapted["lr"], self._spec.adapted["lr"], metrics["mean_kl_loss"], target)
        self._state = replace(self._state, coefficients=adapted)

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        weights = super().weights(iteration, env_steps)
        correlation = value_at(self._spec.noise_correlation, env_steps)
        return weights.exploring(correlation) if correlation else weights

    def _counts_observations(self, env_steps: int) -> bool:
        """New statistics would change a policy that is being held."""
        return env_steps >= self._spec.value_warmup

    def _counting_rewards(self, fragments: Mapping[int, Fragment]) -> RewardScale:
        return self._reward_scale.updated(fragments, self._gamma, on_policy=not self._spec.from_dataset)

    def _training_batch(
        self,
        fragments: Mapping[int, Fragment],
        normaliser: Normaliser,
        column_scales: ColumnScales,
        rng: np.random.Generator,
        least_size: int = 0,
    ) -> tuple[Callable[[], Iterator[Batch]], Metrics, RewardScale]:
        """A function that gives every epoch's minibatches, how well the values fit their targets, and their scale."""
        spec = self._spec
        is_rescaled = normaliser is not self._normaliser
        joined, central = on_one_table(list(fragments.values()))
        central = normaliser(central)
        annotated = {}
        column_values = {}
        for_the_loss = set(self._CARRIED)
        for runner, fragment in zip(fragments, joined, strict=True):
            fragment = replace(fragment, central=central).with_steps(inputs=normaliser.inputs(fragment.steps["inputs"]))
            column_values[runner] = self._values_of_columns(fragment, normaliser)
            fragment = self.with_current_values(fragment, normaliser)
            annotations = self._annotations(fragment.steps)
            for_the_loss |= annotations.keys() - fragment.steps.keys()
            annotated[runner] = fragment.with_steps(**annotations)

        scale = self._reward_scale
        if spec.rewards is not None:  # rewards that an algorithm has made must not pass for outliers among the env's
            scale = self._counting_rewards(annotated if scale.limits_outliers else fragments)

        batches = []
        estimates = []
        for runner, fragment in annotated.items():
            steps: Tree = fragment.steps
            if spec.rewards is not None:
                discount = self._gamma * ~steps["terminated"]
                fragment = fragment.with_steps(reward=scale.scaled(scale.limited(steps["reward"]), discount))
            if SCALED_BONUS in steps:
                fragment = fragment.with_steps(reward=fragment.steps["reward"] + steps[SCALED_BONUS])
            carried = {name: column for name, column in steps.items() if name in for_the_loss}
            columns: Tree = self._algorithm.columns(fragment) | carried
            if column_scales.scales:
                columns["valued"] = self._as_if_rewards(fragment, column_values[runner], column_scales)
                columns["units"] = column_scales.units(scale, steps["valid"].shape)
            if self._adjusts_columns:
                columns = self.assembly.adjusted(columns, self._values(self._state))
            batches.append(cut(fragment, columns, self._sequence_length))
            if "value_target" in columns:
                estimates.append(np.stack([steps["value"], columns["value_target"]])[:, steps["valid"]])
        batch = merge(batches)
        if central and spec.module_spec.critic_inputs:
            central = spec.module_spec.critic_inputs.packed(central)
        if is_rescaled:
            batch = self._with_current_probabilities(batch, central)
        batch = self._prepared(batch, rng)
        size = max(spec.batch_size, least_size)
        if spec.whole_batches and batch["valid"].size > size:
            size = 2 * batch["valid"].size  # room to pad it to a power of two

        def epochs() -> Iterator[Batch]:
            for minibatch in minibatches(batch, size, spec.num_epochs, rng):
                yield minibatch | {"inputs": with_central(minibatch["inputs"], central)}

        if not estimates:
            return epochs, {}, scale
        values, targets = np.concatenate(estimates, 1)
        return epochs, {"vf_explained_var": explained_variance(values, targets)}, scale

    def _values_of_columns(self, fragment: Fragment, normaliser: Normaliser) -> dict[str, Steps]:
        """The "value" and "next_value" of each column that has a `ColumnValue`. Runners know nothing of those."""
        if not self._column_values:
            return {}
        passes = self._passes(partial(self._column_values, self._state.vectors["weights"]))
        with self._threads():
            at_steps, at_successors = passes.outputs(fragment, normaliser)
        by_column: dict[str, Steps] = {}
        for column, value, successors in zip(self.assembly.valued_columns, at_steps, at_successors, strict=True):
            steps = fragment.with_steps(value=value).with_next_values(successors).steps
            by_column[column] = {"value": value, "next_value": steps["next_value"]}
        return by_column

    def _passes(self, forward: Callable[[Tree], Array]) -> FragmentPasses:
        return FragmentPasses(self._ops, forward, self._sequence_length, self._spec.batch_size)

    def _column_values_of(self, flat: Flat, batch: Tree) -> Array:
        """`[columns, t, b]`."""
        weights = self._nested(flat)
        outputs = self.network.sequences(weights, batch["inputs"], batch["state"], batch["first"])
        parts = [self._own.column_values[name] for name in self.assembly.valued_columns.values()]
        return self._ops.stack([part.state_values(weights, batch["inputs"], outputs) for part in parts])

    def _as_if_rewards(self, fragment: Fragment, values: dict[str, Steps], scales: ColumnScales) -> Tree:
        """The "advantage" and "value_target" that the algorithm gives each valued column, in the reward's place."""
        rewards = scales.scaled(fragment.steps["extra"], self._gamma * ~fragment.steps["terminated"])
        valued = {}
        for column, reward in rewards.items():
            own = self._algorithm.columns(fragment.with_steps(**values[column]).with_steps(reward=reward))
            valued[column] = {name: own[name] for name in ("advantage", "value_target") if name in own}
        return valued

    def with_current_values(self, fragment: Fragment, normaliser: Normaliser | None = None) -> Fragment:
        """In the synchronous loop the runners had the learner's weights, so their values are current already.

        Those of inputs that had no statistics yet are from an untrained network, and are dropped.
        """
        if normaliser in (None, self._normaliser) or "next_value" not in fragment.steps:
            return fragment
        nothing = np.zeros_like(fragment.steps["value"])
        return fragment.with_steps(value=nothing, next_value=nothing)

    def _with_current_probabilities(self, batch: Tree, central: Tree) -> Tree:
        """As if the runners had had these inputs. A new policy hardly depends on them, so it would have acted alike."""
        if "logp" not in batch or "action" not in batch:
            return batch
        ops = self._ops
        length, total = batch["first"].shape
        width = max(self._spec.batch_size // length, 1)
        weights = self._nested(self._state.vectors["weights"])
        pieces = []
        for start in range(0, total, width):
            piece = take_sequences(batch, np.arange(start, min(start + width, total)))
            arrays = with_central(piece["inputs"], central), piece["state"], piece["first"]
            with self._threads():
                outputs = self.network.sequences(weights, *tree.apply(ops.asarray, arrays))
            pieces.append(ops.to_numpy(outputs["action_dist_inputs"]))
        dist_inputs = np.concatenate(pieces, 1)
        logp = self._spec.module_spec.actions.distribution(NUMPY, dist_inputs).logp(batch["action"])
        current = {"action_dist_inputs": dist_inputs, "logp": logp}
        return batch | {name: column for name, column in current.items() if name in batch}

    def _update_running_statistics(self, batch: Batch) -> None:
        """BatchNorm's statistics, like the normaliser's, change only between batches, and go out with the weights."""
        heartbeat.beat()
        inputs, state, first = tree.apply(self._ops.asarray, (batch["inputs"], batch["state"], batch["first"]))
        if first.shape[0] * first.shape[1] > 1:
            with self.network.mode("train"), self._threads():
                self.network.sequences(self._nested(self._state.vectors["weights"]), inputs, state, first)

    @property
    def _units(self) -> ValueUnits:
        return super()._units._replace(learned=self._algorithm.learns_values)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        state = super().get_state(env_steps)
        if env_steps < self._spec.value_warmup:
            state.learner["value_warmup_left"] = self._spec.value_warmup - env_steps
        return state


def _without_noiseless_steps(fragments: Mapping[int, Fragment]) -> dict[int, Fragment]:
    """Their actions are no samples of the policy, so they say nothing of its gradient."""
    left = {}
    for runner, fragment in fragments.items():
        valid = fragment.steps["valid"] & ~fragment.steps["noiseless"]
        if valid.any():
            left[runner] = fragment.with_steps(valid=valid)
    return left


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """`1 - Var(target - value) / Var(target)`, no lower than -1. It is 0 if the targets are all the same."""
    variance = float(targets.var())
    if not variance:
        return 0.0
    return max(1 - float((targets - values).var()) / variance, -1.0)
