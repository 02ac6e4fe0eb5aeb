"""The learner: one policy's weights and optimiser, and the update that every algorithm shares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ray_rl import tree
from ray_rl.algorithms.base import Algorithm, Batch
from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.errors import LearningError
from ray_rl.fragment import Fragment
from ray_rl.learning.adam import STATE_KEYS, AdamState, Layout, adam_step, step_constants
from ray_rl.learning.rewards import RewardScale
from ray_rl.learning.schedules import value_at
from ray_rl.learning.sequences import cut, merge, minibatches
from ray_rl.modules.bundle import Blueprint, Weights
from ray_rl.modules.network import Network, check_arrays
from ray_rl.modules.normaliser import Normaliser
from ray_rl.runs.checkpoint import PolicyState
from ray_rl.tree import Tree

DEFAULT_MINIBATCH_SIZE = 256
DEFAULT_LR, DEFAULT_IMAGE_LR = 1e-3, 2.5e-4
DEFAULT_EPOCHS, DEFAULT_IMAGE_EPOCHS = 10, 4
_SMALL_STEP = 1e8  # weights times minibatch steps; below this, call overhead outweighs arithmetic


class Learner:
    def __init__(self, blueprint: Blueprint, algorithm: Algorithm, ops: Backend, seed: int) -> None:
        self._algorithm, self._settings, self._ops = algorithm, algorithm.settings, ops
        self.network = Network(blueprint, ops, seed)
        initial = self.network.init_weights()
        self.network.rehearse(initial)
        if not blueprint.native:  # so it must also run where runners and loaded policies act
            Network(blueprint, NUMPY).rehearse(initial)
        self._stored_blueprint = blueprint.to_json()

        self._layout = Layout(initial)
        flat = self._layout.pack(initial)
        self._state = {key: ops.asarray(flat if key == "weights" else np.zeros_like(flat)) for key in STATE_KEYS}
        self._steps = 0
        self._normalise = Normaliser.initial(blueprint)
        self._reward_scale = RewardScale()

        self._length = blueprint.model.max_seq_len if self.network.recurrent else 1
        self._minibatch_size = self._settings.minibatch_size or max(DEFAULT_MINIBATCH_SIZE, self._length)
        has_images = blueprint.observations.has_images
        self._epochs = self._settings.num_epochs or (DEFAULT_IMAGE_EPOCHS if has_images else DEFAULT_EPOCHS)
        default_lr = DEFAULT_IMAGE_LR if has_images else DEFAULT_LR
        self._schedules = {"lr": default_lr if self._settings.lr is None else self._settings.lr}
        self._schedules |= {name: getattr(self._settings, name) for name in algorithm.scheduled}
        small = not has_images and self._layout.size * self._minibatch_size < _SMALL_STEP
        self._threads = 1 if small else None  # a second thread costs a small step more than it gives
        self._step = ops.compile(self._gradient_step, small=small and not blueprint.native)

    def blank_report(self, env_steps: int) -> dict[str, float]:
        """What `learn` returns, with NaN for whatever only an update can measure."""
        measured = dict.fromkeys([*self._algorithm.reports, "grad_norm"], np.nan)
        return measured | self._coefficients(env_steps) | {"num_optimizer_steps_lifetime": self._steps}

    def learn(self, fragments: Mapping[int, Fragment], env_steps: int, rng: np.random.Generator) -> dict[str, float]:
        """One iteration on the fragments, by runner, that the current weights sampled. With none, nothing changes."""
        if not any(fragment.steps["valid"].any() for fragment in fragments.values()):
            return self.blank_report(env_steps)
        settings, scale, normalise = self._settings, self._reward_scale, self._normalise
        if settings.normalize_rewards:
            scale = scale.updated(fragments, settings.gamma)
        batches = []
        for fragment in fragments.values():
            steps = fragment.steps
            if settings.normalize_rewards:
                fragment = fragment.with_steps(reward=steps["reward"] / scale.value)
            # The statistics that the runners used, so that the first probability ratios are 1.
            inputs = steps["inputs"] | {"obs": self._normalise(steps["inputs"]["obs"])}
            batches.append(cut(fragment, self._algorithm.columns(fragment) | {"inputs": inputs}, self._length))
            normalise = normalise.updated(steps["inputs"]["obs"], steps["valid"])
        batch = self._algorithm.prepare(merge(batches))
        with self._ops.seeded(int(rng.integers(2**31))):
            report = self.update(minibatches(batch, self._minibatch_size, self._epochs, rng), env_steps)
        self._reward_scale, self._normalise = scale, normalise
        return report

    def update(self, batches: Iterable[Batch], env_steps: int) -> dict[str, float]:
        """One optimiser step for each batch. If any goes wrong, or is interrupted, none of them is kept."""
        ops, state, steps, statistics = self._ops, self._state, self._steps, []
        values = self._coefficients(env_steps)
        coefficients = {name: ops.asarray(np.array(value, np.float32)) for name, value in values.items()}
        with ops.threads(self._threads):
            for batch in batches:
                steps += 1
                constants = ops.asarray(step_constants(values["lr"], steps))
                state, row = self._step(state, tree.apply(ops.asarray, batch), coefficients, constants)
                statistics.append(row)
        means: Any = np.mean([ops.to_numpy(row) for row in statistics], 0, np.float64)
        report = dict(zip([*self._algorithm.reports, "grad_norm"], means.tolist(), strict=True))
        if not (np.isfinite(means).all() and np.isfinite(ops.to_numpy(state["weights"])).all()):
            broken = [name for name, value in report.items() if not np.isfinite(value)] or ["the weights"]
            raise LearningError(
                f"an update made {', '.join(broken)} NaN or infinite, and was dropped. Try a lower lr, "
                "observation_filter: MeanStdFilter, or smaller rewards."
            )
        self._state, self._steps = state, steps
        self._algorithm.adapted = self._algorithm.adapt(report)
        return self.blank_report(env_steps) | report | values

    def weights(self, iteration: int) -> Weights:
        return Weights(self._arrays(["weights"]), iteration)

    def get_state(self) -> PolicyState:
        scale = {"count": self._reward_scale.count, "mean_square": self._reward_scale.mean_square}
        learner = {"optimizer_steps": self._steps, "reward_scale": scale, "adapted": self._algorithm.adapted}
        learner["adapted_from"] = {name: getattr(self._settings, name) for name in self._algorithm.adapted}
        return PolicyState(self._stored_blueprint, learner, self._arrays(STATE_KEYS))

    def set_state(self, state: PolicyState) -> None:
        """Settings are not state: the rate and every other coefficient stay the ones this learner was given."""
        check_arrays(self._arrays(STATE_KEYS), state.arrays)
        stored, learner = Weights(state.arrays, 0), state.learner
        self._state = {key: self._ops.asarray(self._layout.pack(stored.group(key))) for key in STATE_KEYS}
        self.network.load_buffers(stored)
        self._normalise = Normaliser(stored.group("statistics"))
        self._steps, self._reward_scale = learner["optimizer_steps"], RewardScale(**learner["reward_scale"])
        self._algorithm.adapted = self._algorithm.adapted | {
            name: value
            for name, value in learner["adapted"].items()
            if learner["adapted_from"][name] == getattr(self._settings, name)
        }

    def _gradient_step(
        self, state: AdamState, batch: Batch, coefficients: Tree, constants: Array
    ) -> tuple[Tree, Array]:
        ops = self._ops

        def loss(flat: Array) -> tuple[Array, Tree]:
            return self._algorithm.loss(
                self.network, tree.unflatten(self._layout.unpack(ops, flat)), batch, coefficients
            )

        gradient, statistics = ops.gradient(loss, state["weights"])
        norm = ops.sqrt(ops.sum(gradient * gradient))
        if self._settings.grad_clip is not None:
            gradient = gradient * (self._settings.grad_clip / ops.maximum(norm, self._settings.grad_clip))
        row = ops.stack([*(statistics[name] for name in self._algorithm.reports), norm])
        return adam_step(ops, state, gradient, constants), row

    def _coefficients(self, env_steps: int) -> dict[str, float]:
        values = {name: value_at(schedule, env_steps) for name, schedule in self._schedules.items()}
        return values | self._algorithm.adapted

    def _arrays(self, keys: Sequence[str]) -> dict[str, Any]:
        """No step changes an array in place, so these views stay as they are without being copied."""
        groups = {key: self._layout.unpack(NUMPY, self._ops.to_numpy(self._state[key])) for key in keys}
        return tree.flatten(groups | {"buffers": self.network.buffers(), "statistics": self._normalise.statistics})
