"""The gradient step that every algorithm shares: loss, gradient, clipping, Adam and the target network."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.algorithms.assembly import TD_ERROR, TOTAL_LOSS
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.parts import ACTOR
from ray_rl.algorithms.update import Update
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Array, Backend, UpdateLoop, UpdateStep
from ray_rl.core import Batch, Episode, Metrics, Tree, heartbeat, tree
from ray_rl.core.errors import ConfigError, LearningError
from ray_rl.core.machine import FreeCores
from ray_rl.core.weights import RUNNING, own_path
from ray_rl.learners.data_parallel import DataParallelLoop, Peers
from ray_rl.learners.layout import Flat
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.state import MOMENTS, OptimiserState, TrainablePolicy
from ray_rl.learners.value_warmup import policy_weights
from ray_rl.modules.parts.actor_critic import LOG_STD
from ray_rl.modules.python_state import is_ours, python_state
from ray_rl.modules.shapes import Checker, Spec

# An update's work is its weights times its batch's steps.
_WORK_FOR_A_THREAD = 2e7  # with less than this to do, another thread costs more than it saves
_SMALL_WORK = 1e8  # below this, call overhead outweighs arithmetic
_NUMBER = Spec("")
_EACH_STEP = Spec("t b")


class _StepOptions(NamedTuple):
    """The Python values that a gradient step depends on. A backend compiles the step once for each set of them."""

    coefficient_names: tuple[str, ...]
    learning: tuple[str, ...]  # the parts that learn
    tau: float | None  # how far the target networks move, if they do
    value_only: bool  # the weights that the policy depends on stay as they are


class PolicyLearner(TrainablePolicy):
    """Updates one policy. Its subclasses make the batches: `OnPolicyLearner` and `ReplayLearner`."""

    _UNSAVED: tuple[str, ...] = ("_reward_scale", "_column_scales", "_surveyed", "max_threads")

    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        super().__init__(spec, ops)
        has_images = any(leaf.image for leaf in spec.module_spec.stored_leaves.values())
        self._work = math.inf if has_images else self._layout.size * spec.batch_size
        self._useful_threads = None if has_images else 1 + int(self._work // _WORK_FOR_A_THREAD)
        self.max_threads: int | None = None
        self._free_cores = FreeCores()
        self._run_steps: UpdateLoop | DataParallelLoop = self._make_loop(self._gradient_step)
        self._metric_names: dict[tuple[str, ...], list[str]] = {}  # by the parts that learn
        self._checker = Checker(self.assembly.name)
        self._annotates = bool(self.assembly.having("annotate"))
        self._of_the_policy: Flat = {}  # flags for the weights, once a warm-up of the value function needs them
        self._decay: Flat = {}  # `l2_reg` for each weight of a matrix or a kernel, and 0 for the others
        if spec.l2_reg:
            shapes = self._layout.shapes
            rates = {path: np.full(shape, spec.l2_reg if len(shape) > 1 else 0.0) for path, shape in shapes.items()}
            self._decay = tree.apply(ops.asarray, self._layout.pack(rates))
        self._paces: Flat = {}  # the share of Adam's step that each weight takes, in a part where they differ
        if spec.log_std_lr_scale != 1 and LOG_STD in self._layout.shapes:
            paces = {path: np.ones(shape) for path, shape in self._layout.shapes.items()}
            paces[LOG_STD] *= spec.log_std_lr_scale
            self._paces = tree.apply(ops.asarray, self._layout.pack(paces, [ACTOR]))

    def share_steps(self, peers: Callable[[], Peers | None]) -> None:
        """From now on, take each gradient step together with whichever other learners there are."""
        if not isinstance(self._run_steps, DataParallelLoop):
            self._run_steps = DataParallelLoop(peers, self._run_steps, self._make_loop, self._gradients, self._descend)

    def unsaved_state(self) -> dict[str, Any]:
        """By attribute, what `get_state` leaves out, such as the returns so far of the episodes that are under way."""
        return {name: getattr(self, name) for name in self._UNSAVED}

    def set_unsaved_state(self, unsaved: dict[str, Any]) -> None:
        vars(self).update(unsaved)

    def take_gradient_steps(self, batches: Iterable[Batch], env_steps: int) -> tuple[Metrics, list[np.ndarray]]:
        """One step for each batch, and then `after_update`. A failure or an interruption drops them all.

        Returns the steps' mean metrics, and each batch's TD errors if the loss has any.
        """
        before = self._state
        coefficients = self.coefficients(env_steps)
        values = np.array(list(coefficients.values()), np.float32)
        part_steps = dict(before.part_steps)
        taken: list[_StepOptions] = []

        value_only = env_steps < self._spec.value_warmup
        if value_only and not self._of_the_policy:
            self._of_the_policy = policy_weights(self.network, self._layout, before.vectors["weights"])

        def steps() -> Iterator[tuple[Tree, _StepOptions]]:
            every, tau = self.assembly.target_update or (1, None)
            for number, batch in enumerate(batches, before.steps + 1):
                heartbeat.beat()
                learning = self.assembly.learning_parts(number)
                adam = []
                for part in learning:
                    part_steps[part] += 1
                    rate = coefficients[self.assembly.learning_rates[part]]
                    adam.append(self._spec.adam.constants(rate, part_steps[part]))
                target_moves = number % every == 0
                options = _StepOptions(tuple(coefficients), learning, tau if target_moves else None, value_only)
                taken.append(options)
                yield (batch, values, np.array(adam, np.float32)), options

        with self._threads():
            vectors, outputs = self._run_steps(before.vectors, steps())
        metrics = self._mean_metrics(taken, [row for row, _ in outputs])
        self._require_finite(metrics, vectors["weights"])

        after = OptimiserState(
            vectors=vectors,
            coefficients=before.coefficients,
            part_steps=part_steps,
            steps=before.steps + len(taken),
            target_updates=before.target_updates + sum(options.tau is not None for options in taken),
        )
        if not value_only:
            after = self._changed_by("after_update", after, metrics | {"gradient_steps": len(taken)})
        self._state = after
        td_errors = [error for _, errors in outputs for error in errors]
        return self.blank_metrics(env_steps) | metrics | coefficients, td_errors

    def after_episodes(self, episodes: Sequence[Episode], metrics: Metrics, env_steps: int) -> None:
        """Tell the algorithm of these episodes, unless its policy is being held and so cannot answer to them."""
        if env_steps >= self._spec.value_warmup:
            self._state = self._changed_by("after_episodes", self._state, episodes, metrics)

    def loss(self, weights: Flat, target: Flat, batch: Tree, coefficients: Tree, learning: tuple[str, ...]) -> Tree:
        """The terms of the algorithm's loss and of its extensions', checked."""
        noise, target_noise = batch.get("weight_noise", (None, None))
        update = Update(
            self.network,
            self._own,
            self._nested(weights, noise),
            self._nested(target, target_noise),
            batch,
            coefficients,
            learning=learning,
            burn_in=self._spec.burn_in if "next_time" in batch else 0,
        )
        terms = self.assembly.loss(update)
        specs = {name: _EACH_STEP if name == TD_ERROR else _NUMBER for name in terms}
        steps, width = batch["valid"].shape
        self._checker.check("loss", specs, terms, t=steps, b=width)
        return terms

    def _make_loop(self, step: UpdateStep) -> UpdateLoop:
        if not self._spec.compiled:
            return UpdateLoop(self._ops, step)
        module_spec = self._spec.module_spec
        portable = module_spec.rl_module is None and not module_spec.native
        users_members = [member for member in self.assembly.members if not is_ours(type(member))]
        users_parts = [*self.network.users_parts, *users_members]
        return self._ops.loop(
            step,
            small=self._work < _SMALL_WORK and not module_spec.native,
            compilable=portable,
            reads=partial(python_state, users_parts) if users_parts else None,
            one_thread=self._useful_threads == 1,
        )

    def _gradient_step(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Tree, Tree]:
        """One step, as a pure function that the backend may compile: the new vectors, and what was measured."""
        batch, values, adam = arrays
        gradients, terms = self._gradients(vectors, (batch, values), options)
        return self._descend(vectors, (gradients, terms, adam), options)

    def _gradients(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Flat, Tree]:
        """The loss's gradient for each part that learns and for any running statistics, and its terms."""
        batch, values = arrays
        norm = self.network.norm
        coefficients = {name: values[number] for number, name in enumerate(options.coefficient_names)}

        def loss(weights: Flat) -> tuple[Array, Tree]:
            target = vectors.get("target", {})
            terms = self.loss(vectors["weights"] | weights, target, batch, coefficients, options.learning)
            if norm:
                return terms[TOTAL_LOSS] + norm.drift(self._ops), terms
            return terms[TOTAL_LOSS], terms

        parts = (*options.learning, RUNNING) if norm else options.learning
        return self._ops.gradient(loss, {part: vectors["weights"][part] for part in parts})

    def _descend(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Tree, Tree]:
        """Weight decay, clipping, Adam and the target networks."""
        ops = self._ops
        limit = self._spec.grad_clip
        all_gradients, terms, adam = arrays
        gradients = {part: all_gradients[part] for part in options.learning}
        if self._decay:
            for part in options.learning:
                gradients[part] = gradients[part] + self._decay[part] * vectors["weights"][part]
        squares = tree.apply(ops.square_sum, gradients)

        after = {key: dict(flat) for key, flat in vectors.items()}
        weights = after["weights"]
        m, v = (after[key] for key in MOMENTS)
        for number, (part, gradient) in enumerate(gradients.items()):
            if limit is not None:
                gradient = gradient * (limit / ops.maximum(ops.sqrt(squares[part]), limit))
            moved, m[part], v[part] = ops.adam(weights[part], gradient, m[part], v[part], adam[number], self._spec.adam)
            if part in self._paces:
                moved = weights[part] + self._paces[part] * (moved - weights[part])
            # Adam's moments follow the gradients of weights that are held too, so their first steps are not oversized.
            if options.value_only:
                moved = ops.where(self._of_the_policy[part], weights[part], moved)
            weights[part] = moved
        if self.network.norm:
            weights[RUNNING] = weights[RUNNING] - all_gradients[RUNNING]
        if options.tau is not None:
            after["target"] = self._moved_target(after["target"], weights, options.tau)

        terms = dict(terms)
        terms["grad_norm"] = ops.sqrt(sum(squares.values()))
        td_errors = (terms.pop(TD_ERROR),) if TD_ERROR in terms else ()
        self._metric_names[options.learning] = list(terms)
        return after, (ops.stack(list(terms.values())), td_errors)

    def _moved_target(self, target: Flat, weights: Flat, tau: float) -> Flat:
        for native in self.network.natives.values():
            native.update_target(tau)
        if tau == 1:
            return {part: weights[part] for part in target}
        return {part: self._ops.lerp(vector, weights[part], share=tau) for part, vector in target.items()}

    def _mean_metrics(self, taken: list[_StepOptions], rows: list[np.ndarray]) -> Metrics:
        columns = defaultdict(list)
        for options, row in zip(taken, rows, strict=True):
            for name, value in zip(self._metric_names[options.learning], row.tolist(), strict=True):
                columns[name].append(value)
        return {name: sum(column) / len(column) for name, column in columns.items()}

    def _values(self, state: OptimiserState) -> dict[str, Any]:
        """The coefficients and the variables, by part, as hooks get them."""
        own = {name: self._ops.to_numpy(state.vectors["weights"][name]).copy() for name in self._own.variables}
        arrays = tree.unflatten(self._layout.unpack(NUMPY, own))
        return state.coefficients | {name: arrays[own_path(name)] for name in own}

    def _changed_by(self, hook: str, state: OptimiserState, *arguments: Any) -> OptimiserState:
        """The state with the coefficients and variables that this hook sets."""
        if not self.assembly.having(hook):
            return state
        values = self._values(state)
        changes = self.assembly.changes(hook, arguments, values)
        if not changes:  # a compiled loop need not load the vectors again if it is given back its own
            return state
        weights = dict(state.vectors["weights"])
        coefficients = dict(state.coefficients)
        for name, value in changes.items():
            if not all(np.isfinite(leaf).all() for leaf in tree.leaves(value)):
                raise LearningError(f"{hook} made {name} NaN or infinite, so the update was dropped.")
            if name in coefficients:
                coefficients[name] = float(value)
                continue
            changed = tree.flatten(tree.apply(np.asarray, value), own_path(name))
            shapes = {path: array.shape for path, array in tree.flatten(values[name], own_path(name)).items()}
            if {path: array.shape for path, array in changed.items()} != shapes:
                raise ConfigError(f"{hook} should give {name!r} arrays of the shapes {shapes}.", "algorithm")
            weights[name] = self._ops.asarray(self._layout.pack(changed, [name])[name])
        return replace(state, vectors=state.vectors | {"weights": weights}, coefficients=coefficients)

    def _in_the_envs_units(self, metrics: Metrics) -> Metrics:
        """A squashed TD error, or one between distributions, has no such units."""
        units = self._units
        converted = dict(metrics)
        if "mean_q" in metrics:
            converted["mean_q"] = float(units.of_the_env(metrics["mean_q"]))
        if "mean_td_error" in metrics and not units.squashed and self._spec.module_spec.heads.atoms == 1:
            converted["mean_td_error"] *= units.scale
        return converted

    def _annotations(self, steps: Tree) -> Tree:
        if not self._annotates:
            return {}
        weights = self._nested(self._state.vectors["weights"])
        networks = Networks(self.network, self._own, weights, self._state.coefficients)
        return self.assembly.annotations(steps, networks)

    def _prepared(self, batch: Tree, rng: np.random.Generator) -> Batch:
        return self.assembly.prepared(batch, self._spec.module_spec.actions, rng)

    def _require_finite(self, metrics: Metrics, weights: Flat) -> None:
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not all(np.isfinite(self._ops.to_numpy(vector)).all() for vector in weights.values()):
            raise LearningError(
                f"an update made {', '.join(broken) or 'the weights'} NaN or infinite, and was dropped. "
                "Try a lower lr. If observation_filter or normalize_rewards is off, turn it on."
            )

    @contextmanager
    def _threads(self) -> Iterator[None]:
        limits = [limit for limit in (self._useful_threads, self.max_threads) if limit]
        counting = nullcontext(1) if 1 in limits else self._free_cores.during()
        with counting as free, self._ops.threads(min([free, *limits])):
            yield
