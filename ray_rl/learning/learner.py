"""The learner: one policy's weights and optimiser, and the update that every algorithm shares."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ray_rl import scratch, tree
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Batch, Update
from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.errors import ConfigError, LearningError
from ray_rl.learning.optimiser import MOMENTS, Flat, Layout, adam_step, step_constants
from ray_rl.learning.schedules import value_at
from ray_rl.modules.bundle import EXPLORATION, LOSS_WEIGHTS, Blueprint, Weights
from ray_rl.modules.network import Network, check_arrays
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.spec import Checker, Spec
from ray_rl.runs.checkpoint import PolicyState
from ray_rl.tree import Tree

DEFAULT_LR, DEFAULT_IMAGE_LR = 1e-3, 2.5e-4
_SMALL_STEP = 2e7  # weights times batch steps; below this, call overhead outweighs arithmetic
_NUMBER, _TD_ERROR = Spec(""), Spec("t b")

Report = dict[str, float]
State = dict[str, Flat]  # "weights", Adam's moments and, if there is one, the "target"


class Learner:
    """`batch_size` is the agent steps in one update. Subclasses turn what the flow brings into such batches."""

    def __init__(self, blueprint: Blueprint, algorithm: Algorithm, ops: Backend, seed: int, batch_size: int) -> None:
        self._algorithm, self._settings, self._ops = algorithm, algorithm.settings, ops
        self.network = Network(blueprint, ops, seed)
        initial = self.network.init_weights()
        self.network.rehearse(initial)
        if not blueprint.native:  # so it must also run where runners and loaded policies act
            Network(blueprint, NUMPY).rehearse(initial)
        self._stored_blueprint = blueprint.to_json()

        initial |= tree.flatten({LOSS_WEIGHTS: algorithm.init_weights()})
        self._layout, self._target_move = Layout(initial, algorithm.rates), algorithm.target_move()
        flat = self._layout.pack(initial)
        state = {"weights": flat} | dict.fromkeys(MOMENTS, tree.apply(np.zeros_like, flat))
        self._state: State = tree.apply(ops.asarray, state | ({"target": flat} if self._target_move else {}))
        self._steps, self._part_steps, self._target_moves = 0, dict.fromkeys(algorithm.rates, 0), 0
        self._normalise = Normaliser.initial(blueprint)

        has_images = blueprint.observations.has_images
        lr = (DEFAULT_IMAGE_LR if has_images else DEFAULT_LR) if self._settings.lr is None else self._settings.lr
        given = {name: getattr(self._settings, name) for name in (*algorithm.rates.values(), *algorithm.scheduled)}
        self._schedules = {name: lr if schedule is None else schedule for name, schedule in given.items()}
        small = not has_images and self._layout.size * batch_size < _SMALL_STEP
        self._small = small  # a second thread costs a small step more than it gives
        self.most_threads: int | None = None
        self._fuse = not (has_images or blueprint.native) and self._layout.size * batch_size < 5 * _SMALL_STEP
        self._checker = Checker(type(algorithm).__name__)
        self._compiled: dict[tuple[str, ...], Callable[..., Tree]] = {}
        self._measured: dict[tuple[str, ...], list[str]] = {}  # what each of those functions reports

    @property
    def _threads(self) -> int | None:
        return 1 if self._small else self.most_threads

    def blank_report(self, env_steps: int) -> Report:
        """What an update reports, with NaN for whatever only an update can measure."""
        counts = {"num_optimizer_steps_lifetime": self._steps}
        if self._target_move:
            counts["num_target_updates_lifetime"] = self._target_moves
        return dict.fromkeys([*self._algorithm.reports, "grad_norm"], np.nan) | self._coefficients(env_steps) | counts

    def update(self, batches: Iterable[Batch], env_steps: int) -> tuple[Report, list[np.ndarray]]:
        """One optimiser step for each batch. If any goes wrong, or is interrupted, none of them is kept.

        Gives the means of what they measured, and each batch's TD errors if the loss has any.
        """
        ops, algorithm, state, values = self._ops, self._algorithm, self._state, self._coefficients(env_steps)
        steps, part_steps, moves = self._steps, dict(self._part_steps), self._target_moves
        coefficients = {name: ops.asarray(np.array(value, np.float32)) for name, value in values.items()}
        rows, errors = defaultdict(list), []
        with ops.threads(self._threads):
            for batch in batches:
                scratch.beat()
                steps += 1
                due = algorithm.parts_due(steps)
                part_steps |= {part: part_steps[part] + 1 for part in due}
                constants = np.array(
                    [step_constants(values[algorithm.rates[p]], part_steps[p]) for p in due], np.float32
                )
                stepped, row, error = self._step(due)(
                    state, tree.apply(ops.asarray, batch), coefficients, ops.asarray(constants)
                )
                state = tree.merge(state, stepped)
                rows[due].append(row)
                errors += error
                if self._target_move and steps % self._target_move[0] == 0:
                    state, moves = state | {"target": self._moved_target(state, self._target_move[1])}, moves + 1
        report = self._means(rows)
        broken = [name for name, value in report.items() if not np.isfinite(value)]
        if broken or not all(np.isfinite(ops.to_numpy(flat)).all() for flat in state["weights"].values()):
            raise LearningError(
                f"an update made {', '.join(broken) or 'the weights'} NaN or infinite, and was dropped. "
                "Try a lower lr, observation_filter: MeanStdFilter, or smaller rewards."
            )
        self._state, self._steps, self._part_steps, self._target_moves = state, steps, part_steps, moves
        algorithm.adapted = algorithm.adapt(report)
        return self.blank_report(env_steps) | report | values, [ops.to_numpy(error) for error in errors]

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        """What runners need."""
        arrays = self._arrays(["weights"], env_steps)
        unused = {name for name in arrays if name.startswith("weights/") and not self.network.acts_with(name[8:])}
        return Weights({name: array for name, array in arrays.items() if name not in unused}, iteration)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        learner = {
            "optimizer_steps": self._steps,
            "part_steps": self._part_steps,
            "target_moves": self._target_moves,
            "meaning": self._algorithm.meaning(recurrent=self.network.recurrent),
            "adapted": self._algorithm.adapted,
            "adapted_from": {name: getattr(self._settings, name) for name in self._algorithm.adapted},
        }
        return PolicyState(self._stored_blueprint, learner, self._arrays(self._state, env_steps))

    def set_state(self, state: PolicyState) -> None:
        """Settings are not state: the rate and every other coefficient stay the ones this learner was given."""
        check_arrays(self._arrays(self._state, 0), state.arrays)
        stored, learner = Weights(state.arrays, 0), state.learner
        for name, value in self._algorithm.meaning(recurrent=self.network.recurrent).items():
            if (before := learner.get("meaning", {}).get(name, value)) != value:
                raise ConfigError(f"{name} is {value}, but the checkpoint was trained with {before}.", name)
        self._state = tree.apply(self._ops.asarray, {key: self._layout.pack(stored.group(key)) for key in self._state})
        self.network.load_buffers(stored)
        self._normalise = Normaliser(stored.group("statistics"))
        self._steps, self._target_moves = learner["optimizer_steps"], learner.get("target_moves", 0)
        self._part_steps = {part: learner.get("part_steps", {}).get(part, self._steps) for part in self._part_steps}
        self._algorithm.adapted = self._algorithm.adapted | {
            name: value
            for name, value in learner["adapted"].items()
            if learner["adapted_from"][name] == getattr(self._settings, name, None)
        }

    def loss(self, weights: Flat, state: State, batch: Batch, coefficients: Tree, due: tuple[str, ...]) -> Tree:
        """The algorithm's terms, with `weights` in place of those parts of the state's."""
        online, target = (self._nested(flat) for flat in (state["weights"] | weights, state.get("target", {})))
        burn_in = self._settings.burn_in_len if "next_time" in batch else 0
        terms = self._algorithm.loss(
            Update(self.network, online, target, batch, coefficients, due=due, burn_in=burn_in)
        )
        name, reports = type(self._algorithm).__name__, self._algorithm.reports
        if not isinstance(terms, dict) or "total_loss" not in terms:
            raise ConfigError(f"{name}.loss should return a dict that has 'total_loss'.", "algorithm")
        if stray := terms.keys() - {*reports, "td_error"}:
            raise ConfigError(f"{name}.loss returned {min(stray)!r}, which is not among its reports.", "algorithm")
        self._checker.check(
            "loss",
            {key: _TD_ERROR if key == "td_error" else _NUMBER for key in terms},
            terms,
            t=batch["valid"].shape[0],
            b=batch["valid"].shape[1],
        )
        return terms

    def _step(self, due: tuple[str, ...]) -> Callable[..., Tree]:
        if due not in self._compiled:
            self._compiled[due] = self._ops.compile(partial(self._gradient_step, due), small=self._fuse)
        return self._compiled[due]

    def _gradient_step(
        self, due: tuple[str, ...], state: State, batch: Batch, coefficients: Tree, constants: Array
    ) -> tuple[State, Array, tuple[Array, ...]]:
        ops, limit = self._ops, self._settings.grad_clip

        def loss(weights: Flat) -> tuple[Array, Tree]:
            terms = self.loss(weights, state, batch, coefficients, due)
            return terms["total_loss"], terms

        gradients, terms = ops.gradient(loss, {part: state["weights"][part] for part in due})
        stepped: State = {key: {} for key in ("weights", *MOMENTS)}
        squares = {part: ops.sum(gradient * gradient) for part, gradient in gradients.items()}
        for number, part in enumerate(due):
            gradient = gradients[part]
            if limit is not None:
                gradient = gradient * (limit / ops.maximum(ops.sqrt(squares[part]), limit))
            weights, m, v = (state[key][part] for key in stepped)
            after = adam_step(ops, weights, m, v, gradient, constants[number])
            for key, vector in zip(stepped, after, strict=True):
                stepped[key][part] = vector
        terms["grad_norm"] = ops.sqrt(sum(squares.values()))
        errors = (terms.pop("td_error"),) if "td_error" in terms else ()
        self._measured[due] = list(terms)
        return stepped, ops.stack(list(terms.values())), errors

    def _moved_target(self, state: State, tau: float) -> Flat:
        if tau == 1:
            return state["weights"]
        return tree.apply(lambda old, new: self._ops.lerp(old, new, tau), state["target"], state["weights"])

    def _means(self, rows: dict[tuple[str, ...], list[Array]]) -> Report:
        values = defaultdict(list)
        for due, each in rows.items():
            for name, column in zip(
                self._measured[due], np.array([self._ops.to_numpy(r) for r in each]).T, strict=True
            ):
                values[name].append(column)
        return {name: float(np.concatenate(columns).mean(dtype=np.float64)) for name, columns in values.items()}

    def _nested(self, flat: Flat) -> Tree:
        return tree.unflatten(self._layout.unpack(self._ops, flat))

    def _coefficients(self, env_steps: int) -> dict[str, float]:
        values = {name: value_at(schedule, env_steps) for name, schedule in self._schedules.items()}
        return values | self._algorithm.adapted

    def _arrays(self, keys: Iterable[str], env_steps: int) -> dict[str, Any]:
        """No step changes an array in place, so these views stay as they are without being copied."""
        groups: Tree = {
            key: self._layout.unpack(NUMPY, tree.apply(self._ops.to_numpy, self._state[key])) for key in keys
        }
        if self._algorithm.exploration:
            groups[EXPLORATION] = np.array(value_at(self._schedules[self._algorithm.exploration], env_steps))
        return tree.flatten(groups | {"buffers": self.network.buffers(), "statistics": self._normalise.statistics})
