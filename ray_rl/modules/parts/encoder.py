"""The encoder of the built-in networks, and the building of its tokenizer and core from the settings.

Each of the two is built in, a user's subclass of ray_rl's base class, or *native*: a torch module or a Keras layer.
"""

import copy
import inspect
from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend, NativePart, framework_of
from ray_rl.config.code import label
from ray_rl.config.model import ModelSettings
from ray_rl.config.options import options_for
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, SpecError
from ray_rl.modules.cores import CORES, LSTM, RecurrentCore
from ray_rl.modules.cores.options import build_core
from ray_rl.modules.cores.stack import Stack
from ray_rl.modules.layers.stacks import fold_time, unfold_time
from ray_rl.modules.layers.tokenizers import DefaultTokenizer, JointTokenizer, Tokenizer
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.python_state import is_ours
from ray_rl.modules.shapes import Checker, Spec, users_code
from ray_rl.modules.spaces.observations import Observations


class Encoder:
    """A tokenizer and, if the model is recurrent, a core, which also gets the previous action and reward.

    One that is `for_values` also reads `inputs["critic"]`, if the module spec has a critic's inputs.
    """

    def __init__(self, ops: Backend, module_spec: ModuleSpec, model: ModelSettings, *, for_values: bool) -> None:
        more = module_spec.critic_inputs if for_values else None
        own = model.model_copy(update={"fcnet_hiddens": []}) if more else model  # the dense layers then see both
        self._ops = ops
        layer_norm = module_spec.heads.layer_norm or bool(model.layer_norm)
        self.tokenizer = _build_tokenizer(ops, module_spec, own, layer_norm=layer_norm)
        self._joint = JointTokenizer(self.tokenizer.output_size, more, model) if more else None
        width = (self._joint or self.tokenizer).output_size
        self._token_spec = Spec("n features", features=self.tokenizer.output_size)
        self._checker = Checker(label(model.tokenizer or "tokenizer"), stable=model.tokenizer is None)
        extra = module_spec.actions.feature_size if model.lstm_use_prev_action else 0
        if model.lstm_use_prev_reward:
            extra += 1
        self.core = _build_core(ops, width + extra, model) if model.recurrent else None
        if self.core:
            self.core._checker.stable = True  # only this class calls it, so its shapes depend only on the batch size
        self.output_size = self.core.size if self.core else width
        parts = {"tokenizer": self.tokenizer, "joint": self._joint, "core": self.core}
        self._parts: dict[str, Any] = {name: part for name, part in parts.items() if part}
        cores = [self.core] if self.core else []
        if isinstance(self.core, Stack):
            cores = list(self.core.layers)
        self.users_parts = [part for part in (self.tokenizer, *cores) if not is_ours(type(part))]
        self.natives = {
            name: part.native for name, part in self._parts.items() if isinstance(part, NativeTokenizer | NativeCore)
        }

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {name: part.init_weights(rng) for name, part in self._parts.items()}

    def step(self, weights: Tree, inputs: Tree, state: Tree, batch: int) -> tuple[Array, Tree]:
        x = self._tokenize(weights, inputs, batch)
        if self.core is None:
            return x, state
        return self.core.advance(self._ops, weights.get("core", {}), x, state)

    def sequence(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Array:
        """Features `[t * b, output_size]` for inputs `[t * b, ...]`. Time is unfolded only for the core."""
        ops = self._ops
        steps, batch = first.shape
        x = self._tokenize(weights, inputs, steps * batch)
        if self.core is None:
            return x
        outputs = self.core.outputs(ops, weights.get("core", {}), unfold_time(ops, x, steps), state, first)
        return fold_time(ops, outputs)

    def last_state(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """The core's state after the steps that `sequence` would take."""
        assert self.core
        steps, batch = first.shape
        x = unfold_time(self._ops, self._tokenize(weights, inputs, steps * batch), steps)
        _, after = self.core.unroll(self._ops, weights.get("core", {}), x, state, first)
        return after

    def _tokenize(self, weights: Tree, inputs: Tree, batch: int) -> Array:
        tokens = self.tokenizer.forward(self._ops, weights.get("tokenizer", {}), inputs["obs"])
        if not (self._checker.is_verified(batch) or self._checker.is_as_before(batch, tokens)):
            tokens = self._ops.as_float32(tokens)
            self._checker.check("output", self._token_spec, tokens, n=batch)
            self._checker.mark_verified(batch, tokens)
        if self._joint:
            tokens = self._joint.forward(self._ops, weights.get("joint", {}), tokens, inputs["critic"])
        if self.core is None:
            return tokens
        previous = [inputs[key] for key in ("prev_action", "prev_reward") if key in inputs]
        return self._ops.concat([tokens, *previous]) if previous else tokens


class NativeTokenizer(Tokenizer):
    def __init__(self, ops: Backend, observations: Observations, part: Any) -> None:
        super().__init__(observations.space)
        example = observations.encode(ops, tree.apply(ops.asarray, observations.zeros(2)))
        self.native = ops.native_tokenizer(part, example)
        output = _trial_call(ops, self.native, example)
        Spec("n features").check(output, f"{label(part)} output", {"n": 2})
        self.output_size = int(output.shape[1])

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.native.weights()

    def forward(self, ops: Backend, weights: Tree, obs: Tree) -> Array:
        return self.native(weights, obs)


class NativeCore(RecurrentCore):
    def __init__(self, ops: Backend, part: Any, input_size: int, size: int) -> None:
        super().__init__(input_size, size)
        self._name = label(part)
        self.native, self._shapes = ops.native_core(part, input_size, size)
        if not isinstance(part, type):  # an instance has its own width
            x = ops.asarray(np.zeros((2, input_size)))
            states = [ops.asarray(np.zeros((2, *shape))) for shape in self._shapes]
            output = _trial_call(ops, self.native, x, states)[0]
            self.size = int(output.shape[-1])

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.native.weights()

    def state_specs(self) -> dict[str, Any]:
        return {str(i): Spec(" ".join(["b", *map(str, shape)])) for i, shape in enumerate(self._shapes)}

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        output, states = self.native(weights, x, [state[str(i)] for i in range(len(state))])
        if not isinstance(states, list | tuple):
            states = [states]
        return output, {str(i): value for i, value in enumerate(states)}


def _trial_call(ops: Backend, native: NativePart, *args: Tree) -> Tree:
    return native(tree.apply(ops.asarray, native.weights()), *args)


def _build_tokenizer(ops: Backend, module_spec: ModuleSpec, model: ModelSettings, *, layer_norm: bool) -> Tokenizer:
    observations = module_spec.observations
    part = model.tokenizer
    if part is None:
        return DefaultTokenizer(observations, model, layer_norm=layer_norm, sparse=module_spec.built_in_tokenizer)
    with users_code(part, "model.tokenizer"):
        if _is_portable(part, Tokenizer, "model.tokenizer"):
            tokenizer = part(observations.space, **options_for(part, model.tokenizer_config))
            if not isinstance(getattr(tokenizer, "output_size", None), int | np.integer):
                raise SpecError(f"{label(part)} should set output_size, the width of what it returns.")
            return tokenizer
        if not isinstance(part, type):
            if model.tokenizer_config:
                raise ConfigError("model.tokenizer_config needs a tokenizer class, not an instance.", "model.tokenizer")
            return NativeTokenizer(ops, observations, copy.deepcopy(part))
        wants_space = "observation_space" in inspect.signature(part.__init__).parameters  # type: ignore[misc]
        space = {"observation_space": observations.space} if wants_space else {}
        return NativeTokenizer(ops, observations, part(**space, **options_for(part, model.tokenizer_config)))


def _build_core(ops: Backend, input_size: int, model: ModelSettings) -> RecurrentCore:
    part = LSTM if model.core is None else model.core
    size = model.lstm_cell_size
    with users_code(part, "model.core"):
        if _is_portable(part, RecurrentCore, "model.core"):
            core = build_core(part, input_size, size, model.core_config)
            if part not in CORES.values():
                core.verify_sequence()
            return core
        if model.core_config:
            problem = "is for a built-in core or a ray_rl.RecurrentCore. Give a torch or Keras core as an instance"
            raise ConfigError(f"model.core_config {problem}.", "model.core_config")
        return NativeCore(ops, part if isinstance(part, type) else copy.deepcopy(part), input_size, size)


def _is_portable(part: Any, base: type, setting: str) -> bool:
    """True for a subclass of `base`, which runs on every backend, and False for a native part. Others are refused."""
    portable = isinstance(part, type) and issubclass(part, base)
    if not (portable or framework_of(part)):
        kinds = f"a subclass of ray_rl.{base.__name__}, a torch.nn.Module or a Keras layer"
        raise ConfigError(f"{setting} should be {kinds}, not {part!r}.", setting)
    return portable
