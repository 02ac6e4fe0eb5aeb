"""Everything about a policy that training changes, and its conversion to and from `Weights` and checkpoints."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ray_rl.algorithms.base import ALL_WEIGHTS, Algorithm
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Array, Backend
from ray_rl.core import Metrics, Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.weights import EXPLORATION, LOSS_WEIGHTS, RUNNING, ValueUnits, Weights
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.spec import LearnerSpec, value_at
from ray_rl.modules.layers.noisy import Noise, with_noise
from ray_rl.modules.network import Network, check_arrays
from ray_rl.modules.normaliser import Normaliser
from ray_rl.storage.checkpoint import PolicyState
from ray_rl.storage.schemas import LearnerRecord, untrained_record

logger = logging.getLogger(__name__)

MOMENTS = ("adam_m", "adam_v")
Flat = dict[str, Array]  # one vector for each parameter group


def acting_weights(state: PolicyState, iteration: int) -> Weights:
    """A stored policy's weights, with the units that it learned its values in."""
    record = state.learner
    squashed = record["meaning"].get("use_h_function", False)
    units = ValueUnits(RewardScale(**record["reward_scale"]).value, squashed, not record["value_untrained"])
    return replace(Weights.acting(state.arrays, iteration), units=units)


class FlatLayout:
    """Packs named arrays into one flat vector for each parameter group, and unpacks them again."""

    def __init__(self, arrays: Mapping[str, np.ndarray], groups: Iterable[str]) -> None:
        """Running statistics are in none of `groups`, but in one of their own."""
        shapes = {name: array.shape for name, array in arrays.items()}
        running = {name: shapes.pop(name) for name in arrays if RUNNING in name.split("/")}
        self._shapes = {
            group: {name: shape for name, shape in shapes.items() if group in (ALL_WEIGHTS, name.partition("/")[0])}
            for group in groups
        } | ({RUNNING: running} if running else {})
        self._sizes = {group: [math.prod(shape) for shape in shapes.values()] for group, shapes in self._shapes.items()}
        self.shapes = {name: shape for shapes in self._shapes.values() for name, shape in shapes.items()}
        self.size = sum(map(sum, self._sizes.values()))

    def pack(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            group: np.concatenate([arrays[name].ravel() for name in shapes], dtype=np.float32)
            for group, shapes in self._shapes.items()
        }

    def unpack(self, ops: Backend, flat: Flat) -> dict[str, Array]:
        return {
            name: piece if len(shape) == 1 else ops.reshape(piece, shape)
            for group, vector in flat.items()
            for (name, shape), piece in zip(
                self._shapes[group].items(), ops.split(vector, self._sizes[group]), strict=True
            )
        }


@dataclass(frozen=True)
class OptimiserState:
    """Never changed in place, so a failed update can be dropped whole and a snapshot needs no copy."""

    vectors: dict[str, Flat]  # "weights", Adam's moments and, if there is a target network, "target"
    group_steps: dict[str, int]  # gradient steps that each parameter group has taken
    steps: int = 0
    target_updates: int = 0


class TrainablePolicy:
    """A policy's network, weights, optimiser state and observation statistics."""

    def __init__(self, spec: LearnerSpec, algorithm: Algorithm, ops: Backend) -> None:
        self._spec, self._algorithm, self._ops = spec, algorithm, ops
        self.network = Network(spec.module_spec, ops, spec.seed)
        initial = self.network.init_weights()
        self.network.dry_run(initial)
        if not spec.module_spec.built_in and (fault := self.network.why_unrepeatable(initial)):
            setting = "rl_module" if spec.module_spec.rl_module else "model"
            problem = f"{setting}: the outputs {fault}. The learner cannot repeat what a runner did."
            if not spec.start:
                raise ConfigError(problem, setting)
            logger.warning("%s", problem)  # a policy that has been stored goes on
        if not spec.module_spec.native:  # runners and loaded policies will act with it in NumPy
            Network(spec.module_spec, NUMPY).dry_run(initial)
        initial |= tree.flatten({LOSS_WEIGHTS: algorithm.init_weights()})
        self._layout, self._target_update = FlatLayout(initial, algorithm.learning_rates), algorithm.target_update()
        for native in self.network.natives.values() if self._target_update else ():
            native.copy_to_target()
        weights = self._layout.pack(initial)
        vectors = {"weights": weights} | dict.fromkeys(MOMENTS, tree.apply(np.zeros_like, weights))
        vectors |= {"target": weights} if self._target_update else {}
        self._state = OptimiserState(tree.apply(ops.asarray, vectors), dict.fromkeys(weights, 0))
        self._normaliser = Normaliser.initial(spec.module_spec)
        self._stored_module_spec, self._adapted_from = spec.module_spec.to_json(), dict(algorithm.adapted)

    def blank_metrics(self, env_steps: int) -> Metrics:
        return self._spec.blank_metrics(self._algorithm, env_steps, self._state.steps, self._state.target_updates)

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        """The arrays that runners need."""
        arrays = self._arrays(["weights"], env_steps)
        names = Weights(arrays, iteration).group("weights")
        unused = {
            f"weights/{name}" for name in names if not (self._spec.traced or self.network.needed_for_acting(name))
        }
        meaning = self._algorithm.fixed_settings(recurrent=self.network.recurrent)
        units = ValueUnits(squashed=meaning.get("use_h_function", False))
        return Weights({name: array for name, array in arrays.items() if name not in unused}, iteration, units)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        learner: LearnerRecord = {
            **untrained_record(),
            "optimizer_steps": self._state.steps,
            "part_steps": self._state.group_steps,
            "target_moves": self._state.target_updates,
            "meaning": self._algorithm.fixed_settings(recurrent=self.network.recurrent),
            "adapted": self._algorithm.adapted,
            "adapted_from": self._adapted_from,
        }
        arrays = self._arrays(self._state.vectors, env_steps)
        for name, array in self.network.buffers(target=True).items():  # only those that differ are stored
            if not np.array_equal(array, arrays[f"buffers/{name}"]):
                arrays[f"target_buffers/{name}"] = array
        return PolicyState(self._stored_module_spec, learner, arrays)

    def set_state(self, state: PolicyState) -> None:
        """Settings are not restored: the learning rate and every other coefficient stay as this learner has them."""
        from_data = state.learner["offline"] and self._algorithm.batch_kind != "offline"
        if from_data or not Weights(state.arrays, 0).group(MOMENTS[0]):
            state = self._with_new_optimiser(state)
        required = {name: array for name, array in state.arrays.items() if not name.startswith("target_buffers/")}
        check_arrays(self._arrays(self._state.vectors, 0), required)
        stored, learner = Weights(state.arrays, 0), state.learner
        for name, value in self._algorithm.fixed_settings(recurrent=self.network.recurrent).items():
            if (before := learner["meaning"].get(name, value)) != value:
                raise ConfigError(f"{name} is {value}, but the checkpoint was trained with {before}.", name)
        vectors = {key: self._layout.pack(stored.group(key)) for key in self._state.vectors}
        vectors = tree.apply(self._ops.asarray, vectors)
        steps = learner["optimizer_steps"]
        counted = learner["part_steps"]  # another algorithm may have grouped the weights otherwise
        group_steps = {group: counted.get(group, steps) for group in self._state.group_steps}
        self._state = OptimiserState(vectors, group_steps, steps, learner["target_moves"])
        self.network.load_buffers(stored)
        self._normaliser = Normaliser(stored.group("statistics"))
        self._algorithm.adapted = self._algorithm.adapted | {
            name: value
            for name, value in learner["adapted"].items()
            if learner["adapted_from"].get(name) == self._adapted_from.get(name)  # a new starting value starts afresh
        }

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo what has been learned in this block if it fails. That state is replaced, never changed in place."""
        attributes, adapted = dict(vars(self)), self._algorithm.adapted
        try:
            yield
        except BaseException:
            vars(self).update(attributes)
            self._algorithm.adapted = adapted
            raise

    def _with_new_optimiser(self, state: PolicyState) -> PolicyState:
        """For a snapshot of self-play's, which has only weights, and for a clone, whose moments are another loss's."""
        weights = Weights(state.arrays, 0).group("weights")
        more = {key: tree.apply(np.zeros_like, weights) if key in MOMENTS else weights for key in self._state.vectors}
        record: LearnerRecord = {**state.learner, "part_steps": dict.fromkeys(self._state.group_steps, 0)}
        return PolicyState(state.module_spec, record, state.arrays | tree.flatten(more))

    @contextmanager
    def _keeping_buffers_on_error(self) -> Iterator[None]:
        """Native parts change their statistics in place, so an update that is dropped must put them back."""
        natives = [native for native in self.network.natives.values() if native.statistics]
        before = [(native, target, native.buffers(target=target)) for native in natives for target in (False, True)]
        try:
            yield
        except BaseException:
            for native, target, buffers in before:
                native.load_buffers(buffers, target=target)
            raise

    def _nested(self, flat: Flat, noise: Noise | None = None) -> Tree:
        return tree.unflatten(with_noise(self._layout.unpack(self._ops, flat), noise or {}))

    def _arrays(self, keys: Iterable[str], env_steps: int) -> dict[str, np.ndarray]:
        groups: Tree = {
            key: self._layout.unpack(NUMPY, tree.apply(self._ops.to_numpy, self._state.vectors[key])) for key in keys
        }
        if self._algorithm.exploration:
            groups[EXPLORATION] = np.array(value_at(self._spec.schedules[self._algorithm.exploration], env_steps))
        return tree.flatten(groups | {"buffers": self.network.buffers(), "statistics": self._normaliser.statistics})
