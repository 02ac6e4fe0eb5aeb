"""Building the tokenizer and the core that the settings name: built in, portable, or native to a framework."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend, NativePart, framework_of
from ray_rl.config.code import label
from ray_rl.config.model import ModelSettings
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, RayRLError, SpecError, user_traceback
from ray_rl.core.tree import Tree
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.gated import LSTM
from ray_rl.modules.observations import Observations
from ray_rl.modules.spec import Spec
from ray_rl.modules.tokenizers import DefaultTokenizer, Tokenizer


class NativeTokenizer(Tokenizer):
    def __init__(self, ops: Backend, observations: Observations, part: Any) -> None:
        super().__init__(observations.space)
        example = observations.encode(ops, tree.apply(ops.asarray, observations.zeros(2)))
        self.native = ops.native_tokenizer(part, example)
        with _untouched(self.native):
            output = self.forward(ops, tree.apply(ops.asarray, self.native.weights()), example)
        Spec("n features").check(output, f"{label(part)} output", {"n": 2})
        self.output_size = int(output.shape[1])

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.native.weights()

    def forward(self, ops: Backend, weights: Tree, obs: Tree) -> Array:
        return self.native(weights, obs)


class NativeCore(RecurrentCore):
    def __init__(self, ops: Backend, part: Any, input_size: int, size: int) -> None:
        super().__init__(input_size, size)
        self._label = label(part)
        self.native, self._shapes = ops.native_core(part, input_size, size)
        if not isinstance(part, type):  # an instance has its own width
            arrays = (
                self.native.weights(),
                np.zeros((2, input_size)),
                {str(i): np.zeros((2, *shape)) for i, shape in enumerate(self._shapes)},
            )
            with _untouched(self.native):
                self.size = int(self.step(ops, *tree.apply(ops.asarray, arrays))[0].shape[-1])

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.native.weights()

    def state_specs(self) -> dict[str, Any]:
        return {str(i): Spec(" ".join(["b", *map(str, shape)])) for i, shape in enumerate(self._shapes)}

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        output, states = self.native(weights, x, [state[str(i)] for i in range(len(state))])
        states = states if isinstance(states, list | tuple) else [states]
        return output, {str(i): value for i, value in enumerate(states)}

    @property
    def _name(self) -> str:
        return self._label


def build_tokenizer(ops: Backend, observations: Observations, model: ModelSettings) -> Tokenizer:
    part = model.tokenizer
    if part is None:
        return DefaultTokenizer(observations, model)
    with users_code(part, "model.tokenizer"):
        if isinstance(part, type) and issubclass(part, Tokenizer):
            tokenizer = part(observations.space, **model.tokenizer_config)
            if not isinstance(getattr(tokenizer, "output_size", None), int | np.integer):
                raise SpecError(f"{label(part)} should set output_size, the width of what it returns.")
            return tokenizer
        if framework_of(part) is None:
            raise _wrong_kind(part, "model.tokenizer", "Tokenizer")
        if not isinstance(part, type):
            if model.tokenizer_config:
                raise ConfigError("model.tokenizer_config needs a tokenizer class, not an instance.", "model.tokenizer")
            return NativeTokenizer(ops, observations, copy.deepcopy(part))
        wants_space = "observation_space" in inspect.signature(part.__init__).parameters  # type: ignore[misc]
        space = {"observation_space": observations.space} if wants_space else {}
        return NativeTokenizer(ops, observations, part(**space, **model.tokenizer_config))


def build_core(ops: Backend, input_size: int, model: ModelSettings) -> RecurrentCore:
    part = LSTM if model.core is None else model.core
    with users_code(part, "model.core"):
        if isinstance(part, type) and issubclass(part, RecurrentCore):
            return part(input_size, model.lstm_cell_size)
        if framework_of(part) is None:
            raise _wrong_kind(part, "model.core", "RecurrentCore")
        return NativeCore(
            ops, part if isinstance(part, type) else copy.deepcopy(part), input_size, model.lstm_cell_size
        )


@contextmanager
def users_code(part: Any, setting: str) -> Iterator[None]:
    """Turn whatever a user's part raises into an error that names the part and shows only the user's frames."""
    try:
        yield
    except RayRLError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{setting}: {label(part)} failed on a trial run.\n{user_traceback(error)}", setting
        ) from error


@contextmanager
def _untouched(native: NativePart) -> Iterator[None]:
    buffers = native.buffers()
    yield
    native.load_buffers(buffers)


def _wrong_kind(part: Any, setting: str, base: str) -> ConfigError:
    return ConfigError(
        f"{setting} should be a subclass of ray_rl.{base}, a torch.nn.Module or a Keras layer, not {part!r}.", setting
    )
