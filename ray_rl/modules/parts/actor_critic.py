"""The built-in module: encoders, and heads for the policy and the value."""

import numpy as np

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.layers.noisy import with_sigmas
from ray_rl.modules.layers.stacks import Head, fold_time, unfold_time
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.encoder import Encoder
from ray_rl.modules.parts.rl_module import Outputs, RLModule

VALUE_FEATURES = "value_features"  # the output that is the value head's input
LOG_STD = "log_std"  # the weights that are the log standard deviations in every state
_POLICY_GAIN = 0.01  # so that the initial policy is nearly uniform
# Actions differ in value by less than a step of Adam changes a sum of normalised features, so that sum is scaled down.
_ADVANTAGE_SCALE = 0.1
_LOG_STD_RANGE = (-20.0, 20.0)


class ActorCritic(RLModule):
    """A module with a "policy" and a "value" encoder, or only the first if layers are shared or there is no value."""

    def __init__(self, ops: Backend, module_spec: ModuleSpec, norm: BatchRenorm | None = None) -> None:
        observations = module_spec.observations
        actions = module_spec.actions
        model = module_spec.resolved_model
        super().__init__(observations.space, actions.space, actions.dist_size)
        has_value = module_spec.heads.value
        if not has_value and module_spec.model.vf_share_layers == bool(module_spec.heads.critics):
            reason = "critics have layers of their own" if module_spec.heads.critics else "there is no value head"
            raise ConfigError(f"model.vf_share_layers cannot be applied: {reason}.", "model.vf_share_layers")
        self._towers = ["policy", "value"] if has_value and not model.vf_share_layers else ["policy"]
        self._encoders = {
            tower: Encoder(ops, module_spec, model, for_values=tower == "value") for tower in self._towers
        }
        self.natives = tree.flatten({tower: encoder.natives for tower, encoder in self._encoders.items()})
        self.users_parts = [part for encoder in self._encoders.values() for part in encoder.users_parts]
        self._actions = actions
        assert model.log_std_init is not None
        self._log_std_init = model.log_std_init
        self._free_stds = actions.gaussian_size if model.free_log_std else 0  # weights, which the head leaves out
        if stds := actions.gaussian_size:
            flags = actions.with_log_std(NUMPY, np.zeros(actions.dist_size - stds), np.ones(stds))
            self._is_log_std = ops.asarray(flags > 0)

        heads = module_spec.heads
        self._noise = heads.weight_noise
        layer_norm = heads.layer_norm or bool(model.layer_norm)
        hiddens, activation = model.head_layers
        widths = [encoder.output_size for encoder in self._encoders.values()]
        outputs = heads.atoms * actions.dist_size - self._free_stds
        self._policy = Head(widths[0], hiddens, activation, outputs, _POLICY_GAIN, norm, layer_norm=layer_norm)
        self._scales_advantages = model.layer_norm and heads.policy == "greedy" and has_value and heads.atoms == 1
        self._value = None
        self._gives_value_features = False
        if has_value:
            self._value = Head(widths[-1], hiddens, activation, heads.atoms, 1.0, layer_norm=layer_norm)

    def shared_value_head(self) -> Head:
        """The value head, for a further value to use with weights of its own. Training passes then give its input."""
        assert self._value
        self._gives_value_features = True
        return self._value

    def init_weights(self, rng: np.random.Generator) -> Tree:
        weights: Tree = {tower: encoder.init_weights(rng) for tower, encoder in self._encoders.items()}
        if self._free_stds:
            weights[LOG_STD] = np.full(self._free_stds, self._log_std_init, np.float32)
        for name, head in (("policy_head", self._policy), ("value_head", self._value)):
            if head:
                layers = head.init_weights(rng)
                weights[name] = with_sigmas(layers, self._noise) if self._noise else layers
        return weights

    def initial_state(self) -> Tree:
        return {tower: encoder.core.initial_state() for tower, encoder in self._encoders.items() if encoder.core}

    def forward_inference(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        features, state = self._step(weights, inputs, state, ["policy"])
        return {"action_dist_inputs": self._policy_head(ops, weights, features[0])}, state

    def forward_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        features, state = self._step(weights, inputs, state, self._towers)
        return self._heads(ops, weights, features), state

    def forward_train(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        inputs = fold_time(ops, inputs)
        features = [
            encoder.sequence(weights.get(tower, {}), inputs, state.get(tower), first)
            for tower, encoder in self._encoders.items()
        ]
        outputs = self._heads(ops, weights, features)
        if self._gives_value_features:
            outputs[VALUE_FEATURES] = features[-1]
        return unfold_time(ops, outputs, first.shape[0])

    def _last_state(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        inputs = fold_time(ops, inputs)
        return {
            tower: encoder.last_state(weights.get(tower, {}), inputs, state[tower], first)
            for tower, encoder in self._encoders.items()
        }

    def _step(self, weights: Tree, inputs: Tree, state: Tree, towers: list[str]) -> tuple[list[Array], Tree]:
        batch = tree.leaves(inputs)[0].shape[0]
        features = []
        state = dict(state)
        for tower in towers:
            x, after = self._encoders[tower].step(weights.get(tower, {}), inputs, state.get(tower), batch)
            features.append(x)
            if tower in state:
                state[tower] = after
        return features, state

    def _heads(self, ops: Backend, weights: Tree, features: list[Array]) -> Outputs:
        outputs = {"action_dist_inputs": self._policy_head(ops, weights, features[0])}
        if self._value:
            outputs["vf_preds"] = ops.reshape(self._value.forward(ops, weights["value_head"], features[-1]), (-1,))
        return outputs

    def _policy_head(self, ops: Backend, weights: Tree, features: Array) -> Array:
        out = self._policy.forward(ops, weights["policy_head"], features)
        if self._scales_advantages:
            return _ADVANTAGE_SCALE * out
        if self._free_stds:
            return self._actions.with_log_std(ops, out, weights[LOG_STD])
        if not self._actions.gaussian_size:
            return out
        return ops.where(self._is_log_std, ops.clip(out + self._log_std_init, *_LOG_STD_RANGE), out)
