"""Acting with a policy, for a batch of agents at once. Inputs and outputs are NumPy arrays on every backend."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, get_backend, is_installed
from ray_rl.config.limits import EXTRA_WEIGHTS
from ray_rl.core import Tree, tree
from ray_rl.core.errors import CheckpointError
from ray_rl.core.weights import LOSS_WEIGHTS, Weights
from ray_rl.modules.layers import ShapesOnly
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network, check_arrays
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.observations import Columns
from ray_rl.modules.rl_module import Outputs

_LARGE_IMAGE = 64 * 64  # pixels; from this size, torch's convolutions repay the cost of importing it


def acting_framework(module_spec: ModuleSpec, framework: str | None) -> str:
    """The backend to act in: a native part's framework, or torch for large images if it also trains, or else NumPy.

    TensorFlow cannot be held to one thread, and runners that share cores are then slower than in NumPy.
    """
    if module_spec.native:
        return next(iter(module_spec.native.values()))
    images = [leaf.image.channels_last_shape for leaf in module_spec.observations.leaves.values() if leaf.image]
    large = any(height * width >= _LARGE_IMAGE for height, width, _ in images)
    return "torch" if framework == "torch" and large and is_installed("torch") else "numpy"


class LaneMemory:
    """The recurrent state, previous action and previous reward of each lane. Every array is `[lanes, ...]`."""

    def __init__(self, policy: "BatchPolicy", lanes: int) -> None:
        self._actions = policy.module_spec.actions
        widths = policy.module_spec.previous_inputs
        self._initial_state = policy.network.initial_state
        self.state = tree.apply(lambda x: np.repeat(x[None], lanes, 0), self._initial_state)
        self.previous = {name: np.zeros((lanes, width), np.float32) for name, width in widths.items()}

    def add_lane(self) -> None:
        self.state = tree.apply(lambda x, initial: np.concatenate([x, initial[None]]), self.state, self._initial_state)
        self.previous = {name: np.pad(values, [(0, 1), (0, 0)]) for name, values in self.previous.items()}

    def set_previous(self, action: np.ndarray | None = None, reward: Any = None, lanes: Any = slice(None)) -> None:
        if action is not None and "prev_action" in self.previous:
            self.previous["prev_action"][lanes] = self._actions.features(action)
        if reward is not None and "prev_reward" in self.previous:
            self.previous["prev_reward"][lanes, 0] = reward

    def reset(self, lanes: Any) -> None:
        """Reset these lanes for a new episode."""
        tree.assign(self.state, lanes, self._initial_state)
        for values in self.previous.values():
            values[lanes] = 0.0


class BatchPolicy:
    """A network with its current weights. With `training`, it also computes the values and states that learners use."""

    def __init__(self, module_spec: ModuleSpec, framework: str | None, *, training: bool) -> None:
        self.module_spec, self.training = module_spec, training
        self._ops = get_backend(acting_framework(module_spec, framework))
        self.network = Network(module_spec, self._ops)
        self._step = self._ops.compile(lambda *args: self.network.step(*args, training=training), small=False)
        self.iteration, self.exploration = 0, 0.0
        self._weights: Tree = None
        self._normalise = Normaliser({})

    def check(self, weights: Weights) -> None:
        """Raise unless a checkpoint's weights and statistics have the names and shapes that this network needs."""
        stored = {name: array for name, array in weights.group("weights").items() if not name.startswith(LOSS_WEIGHTS)}
        size = sum(array.size for array in stored.values())
        refusal = CheckpointError(
            f"the checkpoint does not fit the model: it has {size:,} weights, and the model far more."
        )
        check_arrays(self.network.init_weights(ShapesOnly(size + EXTRA_WEIGHTS, refusal)), stored)
        expected = tree.flatten(Normaliser.initial(self.module_spec).statistics, "statistics")
        check_arrays(expected, tree.flatten(weights.group("statistics"), "statistics"))

    def load(self, weights: Weights) -> None:
        self._weights = tree.unflatten(tree.apply(self._ops.asarray, weights.group("weights")))
        self._normalise = Normaliser(weights.group("statistics"))
        self.network.load_buffers(weights)
        self.iteration, self.exploration = weights.iteration, weights.exploration

    def forward(self, obs: Columns, previous: Columns, state: Tree) -> tuple[Outputs, Tree]:
        """One step on `[lanes, ...]`. Returns the module's outputs, and a copy of the next state."""
        inputs = {"obs": self._normalise(obs), **previous}
        if self._ops is NUMPY:
            outputs, state = self._step(self._weights, inputs, state)
        else:
            returned = self._step(self._weights, *tree.apply(self._ops.asarray, (inputs, state)))
            outputs, state = tree.apply(self._ops.to_numpy, returned)
        return outputs, tree.apply(np.array, state)

    def act(self, obs: Columns, memory: LaneMemory, rng: np.random.Generator | None) -> np.ndarray:
        """Choose an action for each lane and advance `memory`. Without `rng`, the actions are the most likely ones."""
        outputs, memory.state = self.forward(obs, memory.previous, memory.state)
        action = self.choose(outputs, rng)
        memory.set_previous(action)
        return action

    def choose(self, outputs: Outputs, rng: np.random.Generator | None) -> np.ndarray:
        actions, inputs = self.module_spec.actions, outputs["action_dist_inputs"]
        return actions.choose(inputs, None if rng is None else actions.noise(rng, len(inputs)), self.exploration)


@contextmanager
def one_thread(policies: Iterable[BatchPolicy]) -> Iterator[None]:
    """Limit these policies' backends to one thread, because the thread count changes a matrix product's last bits."""
    with ExitStack() as limits:
        for ops in {NUMPY, *(policy.network.ops for policy in policies)}:
            limits.enter_context(ops.threads(1))
        yield
