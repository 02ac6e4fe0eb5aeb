"""Everything about a policy that training changes, and its conversion to and from `Weights` and checkpoints."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ray_rl.algorithms.networks import OwnParts
from ray_rl.backends import NUMPY
from ray_rl.backends.base import Backend
from ray_rl.core import Fragment, Metrics, Tree, tree
from ray_rl.core.columns import FromOutput
from ray_rl.core.errors import ConfigError
from ray_rl.core.weights import EXPLORATION, RUNNING, ValueUnits, Weights, is_own, own_path
from ray_rl.learners.column_scales import ColumnScales
from ray_rl.learners.layout import Flat, FlatLayout
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.spec import LearnerSpec, value_at
from ray_rl.modules.layers.noisy import Noise, with_noise
from ray_rl.modules.network import Network
from ray_rl.modules.normaliser import Normaliser, Statistics
from ray_rl.modules.trials import check_arrays, dry_run, why_unrepeatable
from ray_rl.storage.checkpoint import PolicyState
from ray_rl.storage.schemas import LearnerRecord, untrained_record

logger = logging.getLogger(__name__)

MOMENTS = ("adam_m", "adam_v")


def acting_weights(state: PolicyState, iteration: int) -> Weights:
    """A stored policy's weights, with the units that it learned its values in."""
    record = state.learner
    rewards = RewardScale(**record["reward_scale"])
    units = ValueUnits(
        scale=rewards.value,
        baseline=rewards.baseline,
        squashed=record["meaning"].get("use_h_function", False),
        learned=not record["value_untrained"],
    )
    return replace(Weights.acting(state.arrays, iteration), units=units)


@dataclass(frozen=True)
class OptimiserState:
    """Never changed in place, so a failed update can be dropped whole and a snapshot needs no copy."""

    vectors: dict[str, Flat]  # "weights", Adam's moments and, if any part has a target network, "target"
    coefficients: dict[str, float]  # those that `after_update` tunes, and any discount and rate that follow the task
    part_steps: dict[str, int]  # gradient steps that each part has taken
    steps: int = 0
    target_updates: int = 0


class TrainablePolicy:
    """A policy's parts, with their weights and optimiser state, and its statistics of observations and rewards."""

    def __init__(self, spec: LearnerSpec, ops: Backend) -> None:
        self._spec = spec
        self._ops = ops
        self.assembly = spec.assemble()
        self._algorithm = self.assembly.algorithm
        self._initial_coefficients = self.assembly.initial_coefficients | spec.adapted
        self.network = Network(spec.module_spec, ops, spec.seed)
        self._own = OwnParts(self.assembly.parts, self.network)
        self._fragment_paths = tuple(f"{own_path(name)}/" for name in self.assembly.fragment_parts)
        initial = self.network.init_weights() | self._own.init_weights(spec.seed)
        self.blank_extra = self._blank_extra(self._try_network(initial))
        self._layout = FlatLayout(initial, self.assembly.weighted, has_critic=self.network.critic is not None)
        self._state = self._initial_state(initial)
        self._normaliser = Normaliser.initial(spec.module_spec)
        self._reward_scale = RewardScale.restored(untrained_record()["reward_scale"], spec.rewards)
        self._column_scales = ColumnScales.restored(self.assembly.valued_columns, {})
        self._surveyed = False
        self._stored_module_spec = spec.module_spec.to_json()

    def coefficients(self, env_steps: int) -> dict[str, float]:
        return self._spec.scheduled_values(env_steps) | self._state.coefficients

    def blank_metrics(self, env_steps: int) -> Metrics:
        """The metrics of an iteration without updates."""
        metrics = self._spec.blank_metrics(self.assembly, env_steps) | self._state.coefficients
        metrics["num_optimizer_steps_lifetime"] = self._state.steps
        if self.assembly.target_update:
            metrics["num_target_updates_lifetime"] = self._state.target_updates
        return metrics

    def weights(self, iteration: int, env_steps: int = 0) -> Weights:
        """The arrays that runners need."""
        arrays = self._arrays(["weights"], env_steps)
        for path in self._layout.shapes:
            is_traced = self._spec.traced and not is_own(path)
            if not (is_traced or path.startswith(self._fragment_paths) or self.network.needed_for_acting(path)):
                del arrays[f"weights/{path}"]
        return Weights(arrays, iteration, self._units)

    def get_state(self, env_steps: int = 0) -> PolicyState:
        learner: LearnerRecord = {
            **untrained_record(),
            "optimizer_steps": self._state.steps,
            "part_steps": self._state.part_steps,
            "target_moves": self._state.target_updates,
            "meaning": self._meaning,
            "adapted": self._state.coefficients,
            "adapted_from": self._initial_coefficients,
            "reward_scale": self._reward_scale.record(),
            "offline": self._spec.from_dataset,
        }
        if self._column_scales.scales:
            learner["column_scales"] = self._column_scales.records()
        arrays = self._arrays(self._state.vectors, env_steps)
        for name, array in self.network.buffers(target=True).items():  # only those that differ are stored
            if not np.array_equal(array, arrays[f"buffers/{name}"]):
                arrays[f"target_buffers/{name}"] = array
        return PolicyState(self._stored_module_spec, learner, arrays)

    def set_state(self, state: PolicyState) -> None:
        """Settings are not restored: the learning rate and every other schedule stay as this learner has them."""
        leaves_a_dataset = state.learner["offline"] and not self._spec.from_dataset
        if leaves_a_dataset or not Weights(state.arrays, 0).group(MOMENTS[0]):
            state = self._with_new_optimiser(state)
        stored = Weights(self._fitted(state.arrays), 0)
        record = state.learner
        for name, value in self._meaning.items():
            if (before := record["meaning"].get(name, value)) != value:
                raise ConfigError(f"{name} is {value}, but the checkpoint was trained with {before}.", name)

        vectors = {key: self._layout.pack(stored.group(key), flat) for key, flat in self._state.vectors.items()}
        coefficients = dict(self._state.coefficients)
        for name, initial in self._initial_coefficients.items():
            if record["adapted_from"].get(name) == initial:  # a new starting value starts afresh
                coefficients[name] = record["adapted"].get(name, initial)
        self._state = OptimiserState(
            vectors=tree.apply(self._ops.asarray, vectors),
            coefficients=coefficients,
            part_steps={part: record["part_steps"].get(part, 0) for part in self._state.part_steps},
            steps=record["optimizer_steps"],
            target_updates=record["target_moves"],
        )
        self.network.load_buffers(stored)
        self._normaliser = Normaliser(stored.group("statistics"))
        self._reward_scale = RewardScale.restored(record["reward_scale"], self._spec.rewards)
        self._column_scales = ColumnScales.restored(self.assembly.valued_columns, record.get("column_scales", {}))

    def needs_survey(self, env_steps: int) -> bool:
        """Whether it has yet to get its dataset's statistics. A stored policy keeps those of its observations."""
        if self._normaliser.statistics and not self._normaliser.count:
            return True
        return self._surveys_rewards and not (self._reward_scale.count and (env_steps or self._surveyed))

    def take_survey(self, statistics: Statistics, rewards: Fragment) -> None:
        if not self._normaliser.count:
            self._normaliser = Normaliser(statistics)
        if self._surveys_rewards:
            self._reward_scale = self._reward_scale.updated({0: rewards}, self._spec.gamma)
        self._surveyed = True

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo what has been learned in this block if it fails. That state is replaced, never changed in place."""
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            vars(self).update(attributes)
            raise

    @property
    def _surveys_rewards(self) -> bool:
        """Whether a dataset's rewards are counted once, and not as they are learned from."""
        return self._spec.rewards is not None

    @property
    def _units(self) -> ValueUnits:
        rewards = self._reward_scale
        return ValueUnits(rewards.value, rewards.baseline, squashed=self._meaning.get("use_h_function", False))

    @property
    def _meaning(self) -> dict[str, Any]:
        return self._algorithm.fixed_settings(recurrent=self.network.recurrent)

    def _try_network(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Find its faults before training. Returns the outputs of one step."""
        module_spec = self._spec.module_spec
        outputs = dry_run(self.network, weights)
        if not module_spec.built_in and (fault := why_unrepeatable(self.network, weights)):
            setting = "rl_module" if module_spec.rl_module else "model"
            problem = f"{setting}: the outputs {fault}. The learner cannot repeat what a runner did."
            if not self._spec.start:
                raise ConfigError(problem, setting)
            logger.warning("%s", problem)  # a policy that has been stored goes on
        if not module_spec.native:  # runners and loaded policies will act with it in NumPy
            dry_run(Network(module_spec, NUMPY), weights)
        return outputs

    def _blank_extra(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One step's extra columns, as zeros."""
        blank = {}
        for name, column in self.assembly.extra_columns.items():
            if not isinstance(column, FromOutput):
                blank[name] = np.zeros(column.shape, np.float32)
            elif column.key in outputs:
                blank[name] = np.zeros_like(outputs[column.key], np.float32)
            elif self._spec.trained:
                known = [*outputs, *self._own.of_observations]
                raise ConfigError(
                    f"the extra column {name!r} is from the output {column.key!r}, but there are only {known}.",
                    "algorithm",
                )
        return blank

    def _initial_state(self, initial: dict[str, np.ndarray]) -> OptimiserState:
        weights = self._layout.pack(initial)
        running = [RUNNING] if RUNNING in weights else []
        learning = list(self.assembly.learning_rates)
        zeros = {part: np.zeros_like(weights[part]) for part in learning}
        vectors = {"weights": weights} | dict.fromkeys(MOMENTS, zeros)
        if self.assembly.with_targets:
            vectors["target"] = {part: weights[part] for part in [*self.assembly.with_targets, *running]}
            for native in self.network.natives.values():
                native.copy_to_target()
        return OptimiserState(
            vectors=tree.apply(self._ops.asarray, vectors),
            coefficients=self._initial_coefficients,
            part_steps=dict.fromkeys(learning, 0),
        )

    def _with_new_optimiser(self, state: PolicyState) -> PolicyState:
        """For a snapshot of self-play's, which has only weights, and for a clone, whose moments are another loss's."""
        arrays = {name: array for name, array in state.arrays.items() if not name.startswith((*MOMENTS, "target/"))}
        return PolicyState(state.module_spec, {**state.learner, "part_steps": {}}, arrays)

    def _fitted(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The stored arrays for this learner's parts, which need not be those of the algorithm that stored them.

        The actor and the critics must fit. A part of the algorithm's own that the checkpoint lacks starts afresh.
        """
        ours = self._arrays(self._state.vectors, 0)
        ours.pop(EXPLORATION, None)  # it comes from the settings
        known = {path.partition("/")[0] for path in Weights(stored, 0).group("weights")}
        fitted = {}
        for name, array in stored.items():
            key, _, path = name.partition("/")
            if key not in ("target_buffers", EXPLORATION) and (
                name in ours or not (key in (*MOMENTS, "target") or is_own(path))
            ):
                fitted[name] = array
        for name, array in ours.items():  # "weights" come first
            key, _, path = name.partition("/")
            if key == "weights" and is_own(path) and path.partition("/")[0] not in known:
                fitted[name] = array
            elif key in MOMENTS:
                fitted.setdefault(name, np.zeros_like(array))
            elif key == "target" and f"weights/{path}" in fitted:
                fitted.setdefault(name, fitted[f"weights/{path}"])
        check_arrays(ours, fitted)
        return stored | fitted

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
        arrays = self._layout.unpack(self._ops, flat)
        return tree.unflatten(with_noise(arrays, noise) if noise and "actor" in flat else arrays)

    def _arrays(self, keys: Iterable[str], env_steps: int) -> dict[str, np.ndarray]:
        groups: Tree = {}
        for key in keys:
            groups[key] = self._layout.unpack(NUMPY, tree.apply(self._ops.to_numpy, self._state.vectors[key]))
        if self._algorithm.exploration:
            groups[EXPLORATION] = np.array(value_at(self._spec.schedules[self._algorithm.exploration], env_steps))
        return tree.flatten(groups | {"buffers": self.network.buffers(), "statistics": self._normaliser.statistics})
