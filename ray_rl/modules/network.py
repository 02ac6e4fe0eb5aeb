"""An RLModule bound to its spaces and a backend: it encodes what goes in and checks what comes out.

Where the algorithm has critics, the weights and the state each have two halves, "actor" and "critic".
"""

from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, Array, Backend, NativePart
from ray_rl.config import code
from ray_rl.core import tree
from ray_rl.core.errors import CheckpointError, ConfigError, SpecError
from ray_rl.core.tree import Tree
from ray_rl.core.weights import Weights
from ray_rl.modules.actor_critic import ActorCritic
from ray_rl.modules.cores.base import as_pair
from ray_rl.modules.critic import Critic
from ray_rl.modules.masks import ILLEGAL, MASK
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts import users_code
from ray_rl.modules.rl_module import Outputs, RLModule
from ray_rl.modules.rllib import RLlibModule, is_rllibs
from ray_rl.modules.spec import Checker, Spec

_FRAMEWORK_PARTS = {"torch": "a torch module", "tf": "a Keras layer"}


class Network:
    def __init__(self, module_spec: ModuleSpec, ops: Backend, seed: int = 0) -> None:
        self.module_spec, self.ops, self._seed = module_spec, ops, seed
        for setting, framework in module_spec.native.items():
            if framework != ops.name:
                raise ConfigError(
                    f"{setting} is {_FRAMEWORK_PARTS[framework]}, so it runs only with framework {framework!r}, "
                    f"not {ops.name!r}. A ray_rl.Tokenizer or ray_rl.RecurrentCore runs in both.",
                    setting,
                )
        with ops.seeded(seed):
            self.module = self._build()
            with self._users_code():
                state = tree.apply(NUMPY.asarray, self.module.initial_state())
            self.recurrent = bool(tree.leaves(state))
            self.critic = Critic(ops, module_spec, recurrent=self.recurrent) if module_spec.heads.critics else None
        has_natives = isinstance(self.module, ActorCritic | RLlibModule)
        self.natives: dict[str, NativePart] = self.module.native_parts() if has_natives else {}  # type: ignore[attr-defined]
        self._encode_obs = (
            self.module.encode if isinstance(self.module, RLlibModule) else module_spec.observations.encode
        )
        self.initial_state = state
        if self.critic:
            self.natives |= self.critic.encoder.native_parts("critic")
            self.initial_state = {"actor": state, "critic": tree.apply(NUMPY.asarray, self.critic.initial_state())}

        self._checker = Checker(
            code.label(module_spec.rl_module or self.module).rpartition(":")[2], stable=module_spec.rl_module is None
        )
        self._state = tree.apply(lambda x: Spec(" ".join(["b", *map(str, x.shape)]), x.dtype.name), state)
        width = module_spec.actions.dist_size
        self._outputs = {
            dims: {"action_dist_inputs": Spec(f"{dims} actions", actions=width), "vf_preds": Spec(dims)}
            for dims in ("b", "t b")
        }

    def init_weights(self, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Starting weights by path. They come from NumPy, so they are the same in every framework."""
        rng = rng or np.random.default_rng(self._seed)
        with self._users_code(), NUMPY.threads(1):
            weights = self.module.init_weights(rng)
            if not tree.leaves(weights):
                raise SpecError(f"{type(self.module).__name__}.init_weights returned no weights.")
            if self.critic:
                weights = {"actor": weights, "critic": self.critic.init_weights(rng)}
            return {name: np.array(value, np.float32) for name, value in tree.flatten(weights).items()}

    def acts_with(self, name: str) -> bool:
        """Whether runners need the weight with this path. Of a critic they need only what carries its state."""
        memory = ("critic/tokenizer/", "critic/core/") if self.recurrent else ()
        return not self.critic or name.startswith(("actor/", *memory))

    def buffers(self) -> dict[str, np.ndarray]:
        return tree.flatten({path: native.buffers() for path, native in self.natives.items()})

    def load_buffers(self, weights: Weights) -> None:
        for path, native in self.natives.items():
            native.load_buffers(weights.group(f"buffers/{path}"))

    def step(self, weights: Tree, inputs: Tree, state: Tree, *, training: bool) -> tuple[Outputs, Tree]:
        """One step on stored inputs, `[b, ...]`. Only a step that is for `training` gives values."""
        forward = self.module.forward_exploration if training else self.module.forward_inference
        returned = forward(self.ops, self._own(weights), self._encode(inputs), self._own(state))
        batch = next(iter(inputs["obs"].values())).shape[0]
        if (batch, training) in self._checker.verified:
            outputs, after = returned
        else:
            method = f"{type(self.module).__name__}.{forward.__name__}"
            outputs, after = as_pair(self.ops.as_float32(returned), method, "outputs, state")
            outputs = self._checked("output" if training else "inference output", "b", outputs, training, b=batch)
            self._checker.check("next state", self._state, after, b=batch)
            self._checker.mark_verified((batch, training))
        if self.critic:
            after = {
                "actor": after,
                "critic": self.critic.step(weights, inputs, state) if training else state["critic"],
            }
        return self._masked(outputs, inputs), after

    def sequences(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        """The training pass on stored inputs, `[t, b, ...]`."""
        outputs = self.module.forward_train(self.ops, self._own(weights), self._encode(inputs), self._own(state), first)
        outputs = self._checked("training output", "t b", outputs, True, t=first.shape[0], b=first.shape[1])
        return self._masked(outputs, inputs)

    def burn_in(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """`state`, with the module's moved on through these steps."""
        after = self.module._last_state(self.ops, self._own(weights), self._encode(inputs), self._own(state), first)
        return state | {"actor": after} if self.critic else after

    def dry_run(self, weights: dict[str, np.ndarray]) -> None:
        """Run the passes that this backend is for on zeros, so that a wrong shape is found before any training."""
        buffers = Weights(tree.flatten({"buffers": self.buffers()}), 0)
        steps, batch = 2, 3
        zeros = self.module_spec.zero_inputs
        state = tree.apply(lambda x: np.stack([x] * batch), self.initial_state)
        arrays = (tree.unflatten(weights), zeros(batch), zeros(steps, batch), state, np.zeros((steps, batch), bool))
        nested, inputs, sequences, state, first = tree.apply(self.ops.asarray, arrays)
        with self._users_code(), self.ops.seeded(self._seed):
            self.step(nested, inputs, state, training=True)
            self.step(nested, inputs, state, training=False)
            if self.ops.training:
                self.sequences(nested, sequences, state, first)
        self.load_buffers(buffers)

    def _own(self, nested: Tree) -> Tree:
        """The module's share of the weights or the state."""
        return nested["actor"] if self.critic else nested

    def _checked(self, role: str, dims: str, outputs: Any, training: bool, **sizes: int) -> Outputs:
        """A module may give values that nothing reads, so that one module serves every pass and every algorithm."""
        specs = self._outputs[dims]
        if not (training and self.module_spec.heads.value) and isinstance(outputs, dict):
            outputs = {key: value for key, value in outputs.items() if key != "vf_preds"}
            specs = {"action_dist_inputs": specs["action_dist_inputs"]}
        self._checker.check(role, specs, outputs, **sizes)
        return outputs

    def _masked(self, outputs: Outputs, inputs: Tree) -> Outputs:
        if MASK not in inputs["obs"]:
            return outputs
        return outputs | {
            "action_dist_inputs": self.ops.where(inputs["obs"][MASK], outputs["action_dist_inputs"], ILLEGAL)
        }

    def _encode(self, inputs: Tree) -> Tree:
        return inputs | {"obs": self._encode_obs(self.ops, inputs["obs"])}

    def _build(self) -> RLModule:
        module_spec = self.module_spec
        if module_spec.rl_module is None:
            return ActorCritic(self.ops, module_spec)
        cls = code.resolve(module_spec.rl_module, "rl_module")
        if is_rllibs(cls):
            with self._users_code():
                return RLlibModule(self.ops, cls, module_spec)
        if not (isinstance(cls, type) and issubclass(cls, RLModule)):
            raise ConfigError(
                f"rl_module should be a subclass of ray_rl.RLModule or RLlib's TorchRLModule, not {cls!r}.", "rl_module"
            )
        with self._users_code():
            sizes = (module_spec.observations.space, module_spec.action_space, module_spec.actions.dist_size)
            return cls(*sizes, **module_spec.rl_module_config)

    def _users_code(self) -> Any:
        if self.module_spec.rl_module is not None:
            return users_code(self.module_spec.rl_module, "rl_module")
        parts = [
            code.label(part)
            for part in (self.module_spec.model.tokenizer, self.module_spec.model.core)
            if part is not None
        ]
        return users_code(" or ".join(parts) or "the built-in module", "model")


def check_arrays(expected: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> None:
    """Raise unless a checkpoint's arrays are the ones that a model has."""
    for name in [*expected, *found]:
        ours, theirs = (str(list(side[name].shape)) if name in side else "absent" for side in (expected, found))
        if ours != theirs:
            raise CheckpointError(
                f"the checkpoint does not fit the model: {name!r} is {theirs} in it but {ours} in the model. "
                "The model's settings and observation_filter must be those it was trained with."
            )
