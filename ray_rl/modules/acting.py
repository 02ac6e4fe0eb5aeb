"""Acting with a policy, for a batch of agents at once. Inputs and outputs are NumPy arrays on every backend."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, Backend, get_backend, is_installed
from ray_rl.backends.numpy.rowwise import RowwiseBackend
from ray_rl.config.limits import EXTRA_WEIGHTS
from ray_rl.core import Tree, tree
from ray_rl.core.errors import CheckpointError
from ray_rl.core.fragment import concatenate
from ray_rl.core.weights import Weights, is_own
from ray_rl.modules.layers.stacks import ShapesOnly
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.observations import Columns
from ray_rl.modules.trials import check_arrays, dry_run

logger = logging.getLogger(__name__)

_LARGE_IMAGE = 64 * 64  # pixels; from this size, torch's convolutions repay the cost of importing it
_LARGE_WORK = 4e6  # weights times lanes; from about here, a pass on one core should outlast the trip to a GPU
_FEWEST_LANES = 8  # a pass on fewer is hardly faster, because it reads all the weights too


class GpuUse(Enum):
    """When a runner acts on a GPU."""

    NEVER = auto()
    IF_LARGE = auto()  # it can borrow the learner's, which repays only a large network
    ALWAYS = auto()  # it was given one


def acting_framework(module_spec: ModuleSpec, framework: str | None) -> str:
    """The backend to act in: a native part's framework, or torch for large images if it also trains, or else NumPy.

    TensorFlow cannot be held to one thread, and runners that share cores are then slower than in NumPy.
    """
    if module_spec.native:
        return next(iter(module_spec.native.values()))
    if framework == "torch" and _has_large_images(module_spec) and is_installed("torch"):
        return "torch"
    return "numpy"


def _has_large_images(module_spec: ModuleSpec) -> bool:
    images = [leaf.image.channels_last_shape for leaf in module_spec.observations.leaves.values() if leaf.image]
    return any(height * width >= _LARGE_IMAGE for height, width, _ in images)


def _is_large(network: Network, lanes: int) -> bool:
    if _has_large_images(network.module_spec):
        return True
    size = sum(array.size for name, array in network.init_weights().items() if network.needed_for_acting(name))
    return size * max(lanes, _FEWEST_LANES) >= _LARGE_WORK


def _gpu_backend(framework: str) -> Backend | None:
    ops = get_backend(framework, gpu=True) if is_installed(framework) else NUMPY
    return ops if ops.has_gpu() else None


def _on_gpu(network: Network, framework: str | None, gpu: GpuUse, lanes: int) -> Network | None:
    """The same network on a GPU, if it should act on one and can."""
    module_spec = network.module_spec
    if framework is None or gpu is GpuUse.NEVER:
        return None
    if gpu is GpuUse.IF_LARGE and not _is_large(network, lanes):
        return None
    framework = next(iter(module_spec.native.values()), framework)
    ops = _gpu_backend(framework)
    if ops is None:
        if gpu is GpuUse.ALWAYS:
            logger.warning(
                "num_gpus_per_env_runner is set, but %s finds no GPU, so policies act on the CPU.", framework
            )
        return None
    try:
        moved = Network(module_spec, ops)
        if not module_spec.built_in:
            dry_run(moved, moved.init_weights())
    except Exception as error:  # the user's code may have been written for the CPU alone
        logger.warning("The model fails on the GPU, so it acts on the CPU: %s", error)
        return None
    return moved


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

    def __init__(
        self,
        module_spec: ModuleSpec,
        framework: str | None,
        *,
        training: bool,
        gpu: GpuUse = GpuUse.NEVER,
        lanes: int = 1,
        use_memory: bool = True,
        compiled: bool = False,
        separate_lanes: bool = False,
    ) -> None:
        """`lanes` is the usual size of a batch, which helps to decide whether a GPU is worth using.

        A `compiled` policy's passes may reuse fixed buffers, so it must not be copied.

        With `separate_lanes`, a lane's outputs on the CPU have the same bits in any batch. A framework or the user's
        code needs a pass for each lane for that, which is not spent on choices: only a tie would show the difference.
        """
        self.module_spec = module_spec
        self.training = training
        self.use_memory = use_memory
        ops = get_backend(acting_framework(module_spec, framework))
        rowwise = separate_lanes and ops is NUMPY and module_spec.built_in
        on_cpu = Network(module_spec, RowwiseBackend() if rowwise else ops)
        self.network = _on_gpu(on_cpu, framework, gpu, lanes) or on_cpu
        continuous = np.issubdtype(module_spec.actions.dtype, np.floating)
        self._lane_by_lane = separate_lanes and not rowwise and continuous and self.network is on_cpu
        small = not any(leaf.image for leaf in module_spec.stored_leaves.values())
        compilable = module_spec.built_in and (self.network is not on_cpu or (compiled and small))
        self._step = self.network.ops.inference(partial(self.network.step, training=training), compilable=compilable)
        self.iteration = 0
        self.exploration = 0.0
        self.weights = Weights({}, 0)
        self._normaliser = Normaliser({})

    def check(self, weights: Weights) -> None:
        """Raise unless a checkpoint's weights and statistics have the names and shapes that this network needs."""
        stored = {name: array for name, array in weights.group("weights").items() if not is_own(name)}
        size = sum(array.size for array in stored.values())
        refusal = CheckpointError(
            f"the checkpoint does not fit the model: it has {size:,} weights, and the model far more."
        )
        check_arrays(self.network.init_weights(ShapesOnly(size + EXTRA_WEIGHTS, refusal)), stored)
        expected = tree.flatten(Normaliser.initial(self.module_spec).statistics, "statistics")
        check_arrays(expected, tree.flatten(weights.group("statistics"), "statistics"))

    def load(self, weights: Weights) -> None:
        self._step.load(tree.unflatten(weights.group("weights")))
        self._normaliser = Normaliser(weights.group("statistics"))
        self.network.load_buffers(weights)
        self.weights = weights
        self.iteration = weights.iteration
        self.exploration = weights.exploration

    def stack(self, observations: Sequence[Any], masks: Sequence[Any] | None) -> Columns:
        """The columns that it reads of agents' own observations."""
        columns = self.module_spec.observations.stack(observations, masks)
        more = self.module_spec.critic_inputs
        if more and self.training:
            return columns | more.stack(observations)
        return columns

    def forward(self, obs: Columns, previous: Columns, state: Tree) -> tuple[Outputs, Tree]:
        """One step on `[lanes, ...]`. Returns the module's outputs, and a copy of the next state."""
        if not self.use_memory:
            previous = tree.apply(np.zeros_like, previous)
            state = tree.apply(np.full_like, state, self.network.initial_state)
        inputs = self._normaliser.inputs({"obs": obs, **previous})
        if self._lane_by_lane:
            return self._forward_each_lane(inputs, state)
        outputs, state = self._step(inputs, state)
        return outputs, tree.apply(np.array, state)

    def _forward_each_lane(self, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        passes = []
        for lane in range(len(tree.leaves(inputs)[0])):
            own_inputs, own_state = tree.select((inputs, state), slice(lane, lane + 1))
            passes.append(tree.apply(np.array, self._step(own_inputs, own_state)))
        return concatenate(passes)

    def act(self, obs: Columns, memory: LaneMemory, rng: np.random.Generator | None) -> np.ndarray:
        """Choose an action for each lane and advance `memory`. Without `rng`, the actions are the most likely ones."""
        outputs, memory.state = self.forward(obs, memory.previous, memory.state)
        action = self.choose(outputs, rng)
        memory.set_previous(action)
        return action

    def choose(self, outputs: Outputs, rng: np.random.Generator | None) -> np.ndarray:
        actions = self.module_spec.actions
        inputs = outputs["action_dist_inputs"]
        noise = None if rng is None else actions.noise(rng, len(inputs))
        return actions.choose(inputs, noise, self.exploration)


def one_thread(policies: Iterable[BatchPolicy]) -> AbstractContextManager[Any]:
    """Limit these policies' backends to one thread, because the thread count changes a matrix product's last bits."""
    frameworks = [policy.network.ops for policy in policies if policy.network.ops.name != "numpy"]
    return _one_thread_each({NUMPY, *frameworks}) if frameworks else NUMPY.threads(1)


@contextmanager
def _one_thread_each(backends: Iterable[Backend]) -> Iterator[None]:
    with ExitStack() as limits:
        for ops in backends:
            limits.enter_context(ops.threads(1))
        yield
