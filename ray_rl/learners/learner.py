"""The learner: one policy's weights and optimiser, and the update that every algorithm shares."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Batch, Update
from ray_rl.backends import NUMPY, Backend
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, LearningError
from ray_rl.core.tree import Tree
from ray_rl.core.weights import EXPLORATION, LOSS_WEIGHTS, Weights
from ray_rl.learners.optimiser import Due, Flat, Layout, Optimiser, OptimiserState
from ray_rl.learners.schedules import value_at
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network, check_arrays
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.spec import Checker, Spec
from ray_rl.storage.checkpoint import PolicyState

DEFAULT_LR, DEFAULT_IMAGE_LR = 1e-3, 2.5e-4
# In weights times batch steps. With less than the first for it to do, another thread costs more than it gives; below
# the second, call overhead outweighs arithmetic.
_WORTH_A_THREAD, _WORTH_FUSING = 2e7, 1e8
_NUMBER, _TD_ERROR = Spec(""), Spec("t b")

Metrics = dict[str, float]


class PolicyLearner:
    """`batch_size` is the agent steps in one update. Subclasses turn what the flow brings into such batches."""

    def __init__(self, module_spec: ModuleSpec, algorithm: Algorithm, ops: Backend, seed: int, batch_size: int) -> None:
        self._algorithm, self._settings, self._ops = algorithm, algorithm.settings, ops
        self.network = Network(module_spec, ops, seed)
        initial = self.network.init_weights()
        self.network.dry_run(initial)
        if not module_spec.native:  # so it must also run where runners and loaded policies act
            Network(module_spec, NUMPY).dry_run(initial)
        self._stored_module_spec = module_spec.to_json()

        initial |= tree.flatten({LOSS_WEIGHTS: algorithm.init_weights()})
        self._layout, self._checker = Layout(initial, algorithm.rates), Checker(type(algorithm).__name__)
        has_images = module_spec.observations.has_images
        work = math.inf if has_images else self._layout.size * batch_size
        small = work < _WORTH_FUSING and not module_spec.native
        pure = module_spec.built_in and type(algorithm) in ALGORITHMS.values()
        self._optimiser = Optimiser(ops, algorithm, self.loss, small=small, pure=pure)
        self._state = self._optimiser.initial(self._layout.pack(initial))
        self._normalise = Normaliser.initial(module_spec)
        self._useful_threads = None if has_images else 1 + int(work // _WORTH_A_THREAD)
        self.most_threads: int | None = None

        lr = (DEFAULT_IMAGE_LR if has_images else DEFAULT_LR) if self._settings.lr is None else self._settings.lr
        given = {name: getattr(self._settings, name) for name in (*algorithm.rates.values(), *algorithm.scheduled)}
        self._schedules = {name: lr if schedule is None else schedule for name, schedule in given.items()}

    def blank_report(self, env_steps: int) -> Metrics:
        """What an update reports, with NaN for whatever only an update can measure."""
        counts = {"num_optimizer_steps_lifetime": self._state.steps}
        if self._optimiser.target_update:
            counts["num_target_updates_lifetime"] = self._state.target_moves
        return dict.fromkeys([*self._algorithm.reports, "grad_norm"], np.nan) | self._coefficients(env_steps) | counts

    def update(self, batches: Iterable[Batch], env_steps: int) -> tuple[Metrics, list[np.ndarray]]:
        """One optimiser step for each batch. If any goes wrong, or is interrupted, none of them is kept.

        Gives the means of what they measured, and each batch's TD errors if the loss has any.
        """
        ops, values, columns = self._ops, self._coefficients(env_steps), defaultdict(list)
        with self._threads():
            state, steps = self._optimiser.run(self._state, batches, values)
        for measured in steps:
            for name, value in measured.terms.items():
                columns[name].append(value)
        report = {name: sum(column) / len(column) for name, column in columns.items()}
        broken = [name for name, value in report.items() if not math.isfinite(value)]
        if broken or not all(np.isfinite(ops.to_numpy(flat)).all() for flat in state.vectors["weights"].values()):
            raise LearningError(
                f"an update made {', '.join(broken) or 'the weights'} NaN or infinite, and was dropped. "
                "Try a lower lr, observation_filter: MeanStdFilter, or smaller rewards."
            )
        self._state, self._algorithm.adapted = state, self._algorithm.adapt(report)
        errors = [error for measured in steps for error in measured.td_errors]
        return self.blank_report(env_steps) | report | values, errors

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        """What runners need."""
        arrays = self._arrays(["weights"], env_steps)
        names = Weights(arrays, iteration).group("weights")
        unused = {f"weights/{name}" for name in names if not self.network.acts_with(name)}
        return Weights({name: array for name, array in arrays.items() if name not in unused}, iteration)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        learner = {
            "optimizer_steps": self._state.steps,
            "part_steps": self._state.part_steps,
            "target_moves": self._state.target_moves,
            "meaning": self._algorithm.meaning(recurrent=self.network.recurrent),
            "adapted": self._algorithm.adapted,
            "adapted_from": {name: getattr(self._settings, name) for name in self._algorithm.adapted},
        }
        return PolicyState(self._stored_module_spec, learner, self._arrays(self._state.vectors, env_steps))

    def set_state(self, state: PolicyState) -> None:
        """Settings are not state: the rate and every other coefficient stay the ones this learner was given."""
        check_arrays(self._arrays(self._state.vectors, 0), state.arrays)
        stored, learner = Weights(state.arrays, 0), state.learner
        for name, value in self._algorithm.meaning(recurrent=self.network.recurrent).items():
            if (before := learner.get("meaning", {}).get(name, value)) != value:
                raise ConfigError(f"{name} is {value}, but the checkpoint was trained with {before}.", name)
        vectors = {key: self._layout.pack(stored.group(key)) for key in self._state.vectors}
        steps = learner["optimizer_steps"]
        part_steps = learner.get("part_steps") or dict.fromkeys(self._state.part_steps, steps)  # format 1 had one part
        self._state = OptimiserState(
            tree.apply(self._ops.asarray, vectors), part_steps, steps, learner.get("target_moves", 0)
        )
        self.network.load_buffers(stored)
        self._normalise = Normaliser(stored.group("statistics"))
        self._algorithm.adapted = self._algorithm.adapted | {
            name: value
            for name, value in learner["adapted"].items()
            if learner["adapted_from"][name] == getattr(self._settings, name, None)
        }

    def loss(self, weights: Flat, target: Flat, batch: Batch, coefficients: Tree, due: Due) -> Tree:
        """The algorithm's terms, checked."""
        burn_in = self._settings.burn_in_len if "next_time" in batch else 0
        networks = self.network, self._nested(weights), self._nested(target)
        terms = self._algorithm.loss(Update(*networks, batch, coefficients, due=due, burn_in=burn_in))
        name, reports = type(self._algorithm).__name__, self._algorithm.reports
        if not isinstance(terms, dict) or "total_loss" not in terms:
            raise ConfigError(f"{name}.loss should return a dict that has 'total_loss'.", "algorithm")
        if stray := terms.keys() - {*reports, "td_error"}:
            raise ConfigError(f"{name}.loss returned {min(stray)!r}, which is not among its reports.", "algorithm")
        specs = {key: _TD_ERROR if key == "td_error" else _NUMBER for key in terms}
        steps, width = batch["valid"].shape
        self._checker.check("loss", specs, terms, t=steps, b=width)
        return terms

    def _threads(self) -> AbstractContextManager[Any]:
        return self._ops.threads(min(filter(None, (self._useful_threads, self.most_threads)), default=None))

    def _nested(self, flat: Flat) -> Tree:
        return tree.unflatten(self._layout.unpack(self._ops, flat))

    def _coefficients(self, env_steps: int) -> dict[str, float]:
        values = {name: value_at(schedule, env_steps) for name, schedule in self._schedules.items()}
        return values | self._algorithm.adapted

    def _arrays(self, keys: Iterable[str], env_steps: int) -> dict[str, Any]:
        groups: Tree = {
            key: self._layout.unpack(NUMPY, tree.apply(self._ops.to_numpy, self._state.vectors[key])) for key in keys
        }
        if self._algorithm.exploration:
            groups[EXPLORATION] = np.array(value_at(self._schedules[self._algorithm.exploration], env_steps))
        return tree.flatten(groups | {"buffers": self.network.buffers(), "statistics": self._normalise.statistics})
