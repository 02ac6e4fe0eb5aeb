"""The gradient step that every algorithm shares: loss, gradient, clipping, Adam and the target network."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Update
from ray_rl.backends.base import Array, Backend, UpdateLoop
from ray_rl.core import Batch, Metrics, Tree, heartbeat, tree
from ray_rl.core.errors import ConfigError, LearningError
from ray_rl.core.machine import FreeCores
from ray_rl.core.weights import RUNNING
from ray_rl.learners.data_parallel import DataParallelLoop, Peers
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.state import MOMENTS, Flat, OptimiserState, TrainablePolicy
from ray_rl.learners.value_warmup import policy_weights
from ray_rl.modules.python_state import python_state
from ray_rl.modules.shapes import Checker, Spec

# An update's work is its weights times its batch's steps.
_WORK_FOR_A_THREAD = 2e7  # with less than this to do, another thread costs more than it saves
_SMALL_WORK = 1e8  # below this, call overhead outweighs arithmetic
_NUMBER, _TD_ERROR = Spec(""), Spec("t b")


class _StepOptions(NamedTuple):
    """The Python values that a gradient step depends on. A backend compiles the step once for each set of them."""

    coefficient_names: tuple[str, ...]
    groups: tuple[str, ...]  # the parameter groups that learn
    tau: float | None  # how far the target network moves, if it does
    value_only: bool  # the weights that the policy depends on stay as they are


class PolicyLearner(TrainablePolicy):
    """Updates one policy. Its subclasses make the batches: `OnPolicyLearner` and `ReplayLearner`."""

    def __init__(self, spec: LearnerSpec, algorithm: Algorithm, ops: Backend) -> None:
        super().__init__(spec, algorithm, ops)
        has_images = any(leaf.image for leaf in spec.module_spec.stored_leaves.values())
        work = math.inf if has_images else self._layout.size * spec.batch_size
        small = work < _SMALL_WORK and not spec.module_spec.native
        self._useful_threads = None if has_images else 1 + int(work // _WORK_FOR_A_THREAD)
        portable = spec.module_spec.rl_module is None and not spec.module_spec.native
        recordable, parts = portable and type(algorithm) in ALGORITHMS.values(), self.network.users_parts
        options: Any = {
            "small": small,
            "recordable": recordable,
            "reads": partial(python_state, parts) if parts else None,
            "one_thread": self._useful_threads == 1,
        }
        self._make_loop: Any = partial(ops.loop, **options) if spec.compiled else partial(UpdateLoop, ops)
        self._run_steps: UpdateLoop | DataParallelLoop = self._make_loop(self._gradient_step)
        self._metric_names: dict[tuple[str, ...], list[str]] = {}  # by the groups that learn
        self._checker = Checker(type(algorithm).__name__)
        self.max_threads: int | None = None
        self._free_cores = FreeCores()
        self._of_the_policy: Flat = {}  # flags for the weights, once a warm-up of the value function needs them
        self._decay: Flat = {}  # `l2_reg` for each weight of a matrix or a kernel, and 0 for the others
        if spec.l2_reg:
            rates = {
                name: np.full(shape, spec.l2_reg * (len(shape) > 1)) for name, shape in self._layout.shapes.items()
            }
            self._decay = tree.apply(ops.asarray, self._layout.pack(rates))

    def share_steps(self, peers: Callable[[], Peers]) -> None:
        """From now on, take each gradient step together with the other learners."""
        if self._algorithm.batch_kind == "replay" and any(each.statistics for each in self.network.natives.values()):
            raise ConfigError(
                "num_learners cannot be above 1 here: the model has running statistics, such as BatchNorm's, which "
                "each learner would take from its own part of a batch.",
                "num_learners",
            )
        self._run_steps = DataParallelLoop(peers, self._make_loop, self._gradients, self._descend)

    def take_gradient_steps(self, batches: Iterable[Batch], env_steps: int) -> tuple[Metrics, list[np.ndarray]]:
        """One step for each batch, and then the algorithm's `adapt`. A failure or an interruption drops them all.

        Returns the steps' mean metrics, and each batch's TD errors if the loss has any.
        """
        algorithm, before = self._algorithm, self._state
        coefficients = self._spec.coefficients(algorithm, env_steps)
        values = np.array([*coefficients.values()], np.float32)
        group_steps, rates, taken = dict(before.group_steps), algorithm.learning_rates, []

        value_only = env_steps < self._spec.value_warmup
        if value_only and not self._of_the_policy:
            self._of_the_policy = policy_weights(self.network, self._layout, before.vectors["weights"])

        def steps() -> Iterator[tuple[Tree, _StepOptions]]:
            every, tau = self._target_update or (1, None)
            for number, batch in enumerate(batches, before.steps + 1):
                heartbeat.beat()
                groups = algorithm.groups_to_update(number)
                group_steps.update({group: group_steps[group] + 1 for group in groups})
                adam = [self._spec.adam.constants(coefficients[rates[group]], group_steps[group]) for group in groups]
                taken.append(_StepOptions(tuple(coefficients), groups, None if number % every else tau, value_only))
                yield (batch, values, np.array(adam, np.float32)), taken[-1]

        with self._threads():
            vectors, outputs = self._run_steps(before.vectors, steps())
        columns = defaultdict(list)
        for options, (row, _) in zip(taken, outputs, strict=True):
            for name, value in zip(self._metric_names[options.groups], row.tolist(), strict=True):
                columns[name].append(value)
        metrics = {name: sum(column) / len(column) for name, column in columns.items()}
        self._require_finite(metrics, vectors["weights"])

        target_updates = before.target_updates + sum(options.tau is not None for options in taken)
        self._state = OptimiserState(vectors, group_steps, before.steps + len(taken), target_updates)
        algorithm.adapted = algorithm.adapted if value_only else algorithm.adapt(metrics)
        td_errors = [error for _, errors in outputs for error in errors]
        return self.blank_metrics(env_steps) | metrics | coefficients, td_errors

    def _gradient_step(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Tree, Tree]:
        """One step, as a pure function that the backend may compile: the new vectors, and what was measured."""
        batch, values, adam = arrays
        return self._descend(vectors, (*self._gradients(vectors, (batch, values), options), adam), options)

    def _gradients(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Flat, Tree]:
        """The loss's gradient for each parameter group that learns and for any running statistics, and its terms."""
        (batch, values), norm = arrays, self.network.norm
        coefficients = {name: values[number] for number, name in enumerate(options.coefficient_names)}

        def loss(weights: Flat) -> tuple[Array, Tree]:
            target = vectors.get("target", {})
            terms = self.loss(vectors["weights"] | weights, target, batch, coefficients, options.groups)
            return (terms["total_loss"] + norm.drift(self._ops) if norm else terms["total_loss"]), terms

        groups = (*options.groups, RUNNING) if norm else options.groups
        return self._ops.gradient(loss, {group: vectors["weights"][group] for group in groups})

    def _descend(self, vectors: dict[str, Flat], arrays: Tree, options: _StepOptions) -> tuple[Tree, Tree]:
        """Weight decay, clipping, Adam and the target network."""
        ops, limit, adam = self._ops, self._spec.grad_clip, arrays[2]
        gradients, terms = {group: arrays[0][group] for group in options.groups}, dict(arrays[1])
        for group in options.groups if self._decay else ():
            gradients[group] = gradients[group] + self._decay[group] * vectors["weights"][group]
        squares = tree.apply(ops.square_sum, gradients)
        after = {key: dict(flat) for key, flat in vectors.items()}
        weights, m, v = (after[key] for key in ("weights", *MOMENTS))
        for number, (group, gradient) in enumerate(gradients.items()):
            if limit is not None:
                gradient = gradient * (limit / ops.maximum(ops.sqrt(squares[group]), limit))
            moved, m[group], v[group] = ops.adam(
                weights[group], gradient, m[group], v[group], adam[number], self._spec.adam
            )
            # Adam's moments follow the gradients of weights that are held too, so their first steps are not oversized.
            weights[group] = (
                ops.where(self._of_the_policy[group], weights[group], moved) if options.value_only else moved
            )
        if self.network.norm:
            weights[RUNNING] = weights[RUNNING] - arrays[0][RUNNING]
        if options.tau == 1:  # a plain copy
            after["target"] = weights
        elif options.tau is not None:
            after["target"] = tree.apply(partial(ops.lerp, share=options.tau), after["target"], weights)

        if options.tau is not None:
            for native in self.network.natives.values():
                native.update_target(options.tau)
        terms["grad_norm"] = ops.sqrt(sum(squares.values()))
        td_errors = (terms.pop("td_error"),) if "td_error" in terms else ()
        self._metric_names[options.groups] = list(terms)
        return after, (ops.stack(list(terms.values())), td_errors)

    def loss(self, weights: Flat, target: Flat, batch: Tree, coefficients: Tree, groups: tuple[str, ...]) -> Tree:
        """What the algorithm's `loss` returns, checked."""
        burn_in = self._spec.burn_in if "next_time" in batch else 0
        noise = batch.get("weight_noise", (None, None))
        networks = self.network, self._nested(weights, noise[0]), self._nested(target, noise[1])
        terms = self._algorithm.loss(Update(*networks, batch, coefficients, groups=groups, burn_in=burn_in))
        name, reports = type(self._algorithm).__name__, self._algorithm.reports
        if not isinstance(terms, dict) or "total_loss" not in terms:
            raise ConfigError(f"{name}.loss should return a dict that has 'total_loss'.", "algorithm")
        if stray := terms.keys() - {*reports, "td_error"}:
            raise ConfigError(f"{name}.loss returned {min(stray)!r}, which is not among its reports.", "algorithm")
        specs = {key: _TD_ERROR if key == "td_error" else _NUMBER for key in terms}
        steps, width = batch["valid"].shape
        self._checker.check("loss", specs, terms, t=steps, b=width)
        return terms

    def _prepared(self, batch: Tree, rng: np.random.Generator) -> Batch:
        return batch | self._algorithm.prepare(batch, self._spec.module_spec.actions, rng)

    def _require_finite(self, metrics: Metrics, weights: Flat) -> None:
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not all(np.isfinite(self._ops.to_numpy(vector)).all() for vector in weights.values()):
            raise LearningError(
                f"an update made {', '.join(broken) or 'the weights'} NaN or infinite, and was dropped. "
                "Try a lower lr, observation_filter: MeanStdFilter, or smaller rewards."
            )

    @contextmanager
    def _threads(self) -> Iterator[None]:
        most = min(filter(None, (self._useful_threads, self.max_threads)), default=None)
        with (
            nullcontext(1) if most == 1 else self._free_cores.during() as free,
            self._ops.threads(min(most or free, free)),
        ):
            yield
