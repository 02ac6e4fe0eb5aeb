"""The part of a built-in network that comes before its heads."""

from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend, NativePart
from ray_rl.config.code import label
from ray_rl.config.model import ModelSettings
from ray_rl.core.tree import Tree
from ray_rl.modules.actions import Actions
from ray_rl.modules.folding import fold_time, unfold_time
from ray_rl.modules.observations import Observations
from ray_rl.modules.parts import NativeCore, NativeTokenizer, build_core, build_tokenizer
from ray_rl.modules.spec import Checker, Spec


class Encoder:
    """A tokenizer and, if the model is recurrent, a core, which also gets the previous action and reward."""

    def __init__(self, ops: Backend, observations: Observations, actions: Actions, model: ModelSettings) -> None:
        self.tokenizer = build_tokenizer(ops, observations, model)
        self._tokens = Spec("n features", features=self.tokenizer.output_size)
        self._checker = Checker(label(model.tokenizer or "tokenizer"), stable=model.tokenizer is None)
        extra = actions.feature_size * model.lstm_use_prev_action + model.lstm_use_prev_reward
        self.core = build_core(ops, self.tokenizer.output_size + extra, model) if model.recurrent else None
        if self.core:
            self.core._checker.stable = True  # only this class calls it
        self.output_size = self.core.size if self.core else self.tokenizer.output_size
        self._parts: dict[str, Any] = {"tokenizer": self.tokenizer} | ({"core": self.core} if self.core else {})

    def native_parts(self, path: str) -> dict[str, NativePart]:
        natives = {name: part for name, part in self._parts.items() if isinstance(part, NativeTokenizer | NativeCore)}
        return {f"{path}/{name}": part.native for name, part in natives.items()}

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {name: part.init_weights(rng) for name, part in self._parts.items()}

    def step(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, batch: int) -> tuple[Array, Tree]:
        x = self._tokenize(ops, weights, inputs, batch)
        return self.core.advance(ops, weights.get("core", {}), x, state) if self.core else (x, state)

    def sequence(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Array:
        """Takes and gives folded arrays, `[t * b, ...]`: only the core needs time."""
        steps, batch = first.shape
        x = self._tokenize(ops, weights, inputs, steps * batch)
        if self.core is None:
            return x
        return fold_time(ops, self.core.outputs(ops, weights.get("core", {}), unfold_time(ops, x, steps), state, first))

    def last_state(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """The core's state after the steps that `sequence` would take."""
        assert self.core
        steps, batch = first.shape
        x = unfold_time(ops, self._tokenize(ops, weights, inputs, steps * batch), steps)
        return self.core.unroll(ops, weights.get("core", {}), x, state, first)[1]

    def _tokenize(self, ops: Backend, weights: Tree, inputs: Tree, batch: int) -> Array:
        tokens = self.tokenizer.forward(ops, weights.get("tokenizer", {}), inputs["obs"])
        if batch not in self._checker.verified:
            tokens = ops.as_float32(tokens)
            self._checker.check("output", self._tokens, tokens, n=batch)
            self._checker.mark_verified(batch)
        previous = self.core and [inputs[key] for key in ("prev_action", "prev_reward") if key in inputs]
        return ops.concat([tokens, *previous]) if previous else tokens
