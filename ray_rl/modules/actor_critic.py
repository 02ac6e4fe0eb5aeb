"""The built-in module: tokenizer, optional core, and linear heads for the policy and the value."""

from typing import Any

import numpy as np

from ray_rl import tree
from ray_rl.backends import Array, Backend, NativePart
from ray_rl.config.code import label
from ray_rl.config.model import ModelSettings
from ray_rl.errors import ConfigError
from ray_rl.modules.actions import Actions, BoxActions
from ray_rl.modules.folding import fold_time, unfold_time
from ray_rl.modules.layers import layer_weights
from ray_rl.modules.observations import Observations
from ray_rl.modules.parts import NativeCore, NativeTokenizer, build_core, build_tokenizer
from ray_rl.modules.rl_module import Outputs, RLModule
from ray_rl.modules.spec import Checker, Spec
from ray_rl.tree import Tree

_POLICY_GAIN = 0.01  # a nearly uniform first policy


class Encoder:
    """A tokenizer and, if the model is recurrent, a core, which also gets the previous action and reward."""

    def __init__(self, ops: Backend, observations: Observations, actions: Actions, model: ModelSettings) -> None:
        self.tokenizer = build_tokenizer(ops, observations, model)
        self._tokens = Spec("n features", features=self.tokenizer.output_size)
        self._checker = Checker(label(model.tokenizer or "tokenizer"))
        extra = actions.feature_size * model.lstm_use_prev_action + model.lstm_use_prev_reward
        self.core = build_core(ops, self.tokenizer.output_size + extra, model) if model.recurrent else None
        self.output_size = self.core.size if self.core else self.tokenizer.output_size
        self.parts: dict[str, Any] = {"tokenizer": self.tokenizer} | ({"core": self.core} if self.core else {})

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

    def _tokenize(self, ops: Backend, weights: Tree, inputs: Tree, batch: int) -> Array:
        tokens = ops.settled(self.tokenizer.forward(ops, weights.get("tokenizer", {}), inputs["obs"]))
        self._checker.check("output", self._tokens, tokens, n=batch)
        previous = [inputs[key] for key in ("prev_action", "prev_reward") if key in inputs]
        return ops.concat([tokens, *previous]) if previous else tokens


class ActorCritic(RLModule):
    """Two encoders, "policy" and "value", or just the first when they are shared."""

    def __init__(self, ops: Backend, observations: Observations, actions: Actions, model: ModelSettings) -> None:
        super().__init__(observations.space, actions.space, actions.dist_size)
        shared = observations.has_images if model.vf_share_layers is None else model.vf_share_layers
        self._towers = ["policy"] if shared else ["policy", "value"]
        self._encoders = {name: Encoder(ops, observations, actions, model) for name in self._towers}
        self._log_std_init = model.log_std_init if isinstance(actions, BoxActions) else None
        if self._log_std_init is None and model.given("log_std_init"):
            raise ConfigError(f"model.log_std_init is for Box actions, not {actions.space}.", "model.log_std_init")

    def native_parts(self) -> dict[str, NativePart]:
        return {
            f"{tower}/{name}": part.native
            for tower, encoder in self._encoders.items()
            for name, part in encoder.parts.items()
            if isinstance(part, NativeTokenizer | NativeCore)
        }

    def init_weights(self, rng: np.random.Generator) -> Tree:
        weights: Tree = {
            tower: {name: part.init_weights(rng) for name, part in encoder.parts.items()}
            for tower, encoder in self._encoders.items()
        }
        width, head_size = self._encoders["policy"].output_size, self.action_dist_size
        if self._log_std_init is not None:  # one standard deviation for all states, so the head gives only means
            head_size //= 2
            weights["log_std"] = np.full(head_size, self._log_std_init, np.float32)
        weights["policy_head"] = layer_weights(rng, (width, head_size), _POLICY_GAIN)
        weights["value_head"] = layer_weights(rng, (width, 1), 1.0)
        return weights

    def initial_state(self) -> Tree:
        return {tower: encoder.core.initial_state() for tower, encoder in self._encoders.items() if encoder.core}

    def forward_inference(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        features, state = self._step(ops, weights, inputs, state, ["policy"])
        return {"action_dist_inputs": self._policy_head(ops, weights, features[0])}, state

    def forward_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        features, state = self._step(ops, weights, inputs, state, self._towers)
        return self._heads(ops, weights, features), state

    def forward_train(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        inputs = fold_time(ops, inputs)
        features = [
            encoder.sequence(ops, weights.get(tower, {}), inputs, state.get(tower), first)
            for tower, encoder in self._encoders.items()
        ]
        return unfold_time(ops, self._heads(ops, weights, features), first.shape[0])

    def _step(
        self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, towers: list[str]
    ) -> tuple[list[Array], Tree]:
        batch, features, state = tree.leaves(inputs)[0].shape[0], [], dict(state)
        for tower in towers:
            x, after = self._encoders[tower].step(ops, weights.get(tower, {}), inputs, state.get(tower), batch)
            features.append(x)
            if tower in state:
                state[tower] = after
        return features, state

    def _heads(self, ops: Backend, weights: Tree, features: list[Array]) -> Outputs:
        value = ops.dense(features[-1], weights["value_head"]["kernel"], weights["value_head"]["bias"])
        return {
            "action_dist_inputs": self._policy_head(ops, weights, features[0]),
            "vf_preds": ops.reshape(value, (-1,)),
        }

    def _policy_head(self, ops: Backend, weights: Tree, features: Array) -> Array:
        out = ops.dense(features, weights["policy_head"]["kernel"], weights["policy_head"]["bias"])
        return out if self._log_std_init is None else ops.concat([out, ops.zeros_like(out) + weights["log_std"]])
