"""A policy's whole network on one backend, and its passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, Array, Backend, NativePart
from ray_rl.config import code
from ray_rl.core import Tree, Weights, tree
from ray_rl.core.errors import SpecError
from ray_rl.core.weights import is_own, own_path
from ray_rl.modules.building import blaming_users_code, build_module
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.own_parts import ObservationLayers
from ray_rl.modules.parts.actor_critic import ActorCritic
from ray_rl.modules.parts.critic import Critic
from ray_rl.modules.parts.foreign import ForeignModule
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.shapes import Checker, Spec, as_pair
from ray_rl.modules.spaces.branches import Branches
from ray_rl.modules.spaces.masks import ILLEGAL, MASK

VALUE = "vf_preds"


class Network:
    """An RLModule and any critic. It encodes the inputs, and checks and masks the outputs.

    With a critic, the weights and the state each have two branches, "actor" and "critic".
    """

    def __init__(self, module_spec: ModuleSpec, ops: Backend, seed: int = 0) -> None:
        self.module_spec = module_spec
        self.ops = ops
        self.seed = seed
        self.norm = BatchRenorm() if module_spec.heads.batch_norm else None
        self.critic: Critic | None = None
        with ops.seeded(seed):
            self.module = build_module(module_spec, ops, self.norm)
            with blaming_users_code(module_spec):
                state = tree.apply(NUMPY.asarray, self.module.initial_state())
            self.recurrent = bool(tree.leaves(state))
            if module_spec.heads.critics:
                self.critic = Critic(ops, module_spec, self.branches, recurrent=self.recurrent, norm=self.norm)

        self.natives: dict[str, NativePart] = {}
        if isinstance(self.module, ActorCritic | ForeignModule):
            self.natives |= self.module.natives
        self.initial_state = state
        if self.critic:
            self.natives |= tree.flatten(self.critic.encoder.natives, "critic")
            self.initial_state = {"actor": state, "critic": tree.apply(NUMPY.asarray, self.critic.initial_state())}

        observations = module_spec.observations
        encode = partial(observations.encode, sparse=module_spec.built_in_tokenizer)
        self._encode_obs = observations.as_given if isinstance(self.module, ForeignModule) else encode
        self._has_value_head = module_spec.heads.value and not module_spec.heuristic
        self._derives_value = VALUE in module_spec.extra_outputs and not self._has_value_head
        self._observers = {
            name: ObservationLayers(part, observations) for name, part in module_spec.extra_outputs.items() if part
        }

        name = code.label(module_spec.rl_module or self.module).rpartition(":")[2]
        self._checker = Checker(name, stable=module_spec.rl_module is None)
        self._state_specs = tree.apply(lambda x: Spec(" ".join(["b", *map(str, x.shape)]), x.dtype.name), state)
        width = module_spec.actions.dist_size
        self._output_specs = {
            dims: {"action_dist_inputs": Spec(f"{dims} actions", actions=width), VALUE: Spec(dims)}
            for dims in ("b", "t b")
        }

    def init_weights(self, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Initial weights by path. They come from NumPy, so they are the same in every framework."""
        rng = rng or np.random.default_rng(self.seed)
        with blaming_users_code(self.module_spec), NUMPY.threads(1):
            weights = self.module.init_weights(rng)
            if not (tree.leaves(weights) or self.module_spec.heuristic):
                raise SpecError(f"{type(self.module).__name__}.init_weights returned no weights.")
            if self.critic:
                weights = {"actor": weights, "critic": self.critic.init_weights(rng)}
            return {name: np.array(value, np.float32) for name, value in tree.flatten(weights).items()}

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.module_spec.actions)

    @property
    def users_parts(self) -> list[Any]:
        """The user's subclasses of `Tokenizer` and `RecurrentCore` in the built-in module and critic."""
        parts = self.module.users_parts if isinstance(self.module, ActorCritic) else []
        if self.critic:
            return parts + self.critic.encoder.users_parts
        return parts

    def needed_for_acting(self, name: str) -> bool:
        """Whether runners need the weight with this path.

        Of a critic, they need only a recurrent encoder. Of an algorithm's own parts, only those that fill a column.
        """
        if is_own(name):
            return name.partition("/")[0] in map(own_path, self._observers)
        if not self.critic or name.startswith("actor/"):
            return True
        return self.recurrent and name.startswith(("critic/tokenizer/", "critic/joint/", "critic/core/"))

    def buffers(self, *, target: bool = False) -> dict[str, np.ndarray]:
        return tree.flatten({path: native.buffers(target=target) for path, native in self.natives.items()})

    def load_buffers(self, weights: Weights) -> None:
        for path, native in self.natives.items():
            own = weights.group(f"buffers/{path}")
            native.load_buffers(own)
            native.load_buffers(own | weights.group(f"target_buffers/{path}"), target=True)

    @contextmanager
    def mode(self, mode: str) -> Iterator[None]:
        """Run the native parts and `norm` in this mode, which `NativePart` explains. Outside, they are in "eval"."""
        parts: list[NativePart | BatchRenorm] = list(self.natives.values())
        if self.norm:
            parts.append(self.norm)
        try:
            for part in parts:
                part.mode = mode
            yield
        finally:
            for part in parts:
                part.mode = "eval"

    def step(self, weights: Tree, inputs: Tree, state: Tree, *, training: bool) -> tuple[Outputs, Tree]:
        """One step on stored inputs, `[b, ...]`. The outputs include values and any extra ones only when `training`."""
        forward = self.module.forward_exploration if training else self.module.forward_inference
        returned = forward(self.ops, self._actor(weights), self._encode(inputs, values=training), self._actor(state))
        batch = next(iter(inputs["obs"].values())).shape[0]
        if self._checker.is_verified((batch, training)):
            outputs, after = returned
        else:
            method = f"{type(self.module).__name__}.{forward.__name__}"
            outputs, after = as_pair(self.ops.as_float32(returned), method, "outputs, state")
            outputs = self._checked("output" if training else "inference output", "b", outputs, training, b=batch)
            self._checker.check("next state", self._state_specs, after, b=batch)
            self._checker.mark_verified((batch, training))
        if self.critic:
            critic_state = self.critic.step(weights, inputs, state) if training else state["critic"]
            after = {"actor": after, "critic": critic_state}
        if training and self.module_spec.extra_outputs:
            outputs = self._with_value(outputs, inputs) | self._observed(weights, inputs)
        return self._masked(outputs, inputs), after

    def sequences(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        """The training pass on stored inputs, `[t, b, ...]`."""
        encoded = self._encode(inputs)
        outputs = self.module.forward_train(self.ops, self._actor(weights), encoded, self._actor(state), first)
        outputs = self._checked("training output", "t b", outputs, True, t=first.shape[0], b=first.shape[1])
        return self._masked(self._with_value(outputs, inputs), inputs)

    def burn_in(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """Return `state` with the module's part of it advanced through these steps, `[t, b, ...]`."""
        after = self.module._last_state(self.ops, self._actor(weights), self._encode(inputs), self._actor(state), first)
        return state | {"actor": after} if self.critic else after

    def _actor(self, nested: Tree) -> Tree:
        """The module's branch of the weights or the state."""
        return nested["actor"] if self.critic else nested

    def _encode(self, inputs: Tree, *, values: bool = True) -> Tree:
        encoded = inputs | {"obs": self._encode_obs(self.ops, inputs["obs"])}
        if values and not self.critic and (more := self.module_spec.critic_inputs):
            encoded["critic"] = more.encode(self.ops, inputs["obs"])
        return encoded

    def _checked(self, what: str, dims: str, outputs: Any, training: bool, **sizes: int) -> Outputs:
        """Check the outputs. Unneeded values are dropped, so that one module serves every pass and algorithm.

        A module may have more outputs than the usual two. They are for a loss or an extra column, and have any shape.
        """
        specs = self._output_specs[dims]
        if self.module_spec.heads.atoms > 1:
            return outputs
        if not isinstance(outputs, dict):
            self._checker.check(what, specs, outputs, **sizes)
            return outputs
        if not (training and self._has_value_head):
            outputs = {key: value for key, value in outputs.items() if key != VALUE}
            specs = {"action_dist_inputs": specs["action_dist_inputs"]}
        usual = {key: value for key, value in outputs.items() if key in specs}
        self._checker.check(what, specs, usual, **sizes)
        return outputs

    def _masked(self, outputs: Outputs, inputs: Tree) -> Outputs:
        if MASK not in inputs["obs"]:
            return outputs
        logits = self.module_spec.actions.masked(self.ops, outputs["action_dist_inputs"], inputs["obs"][MASK])
        return outputs | {"action_dist_inputs": logits}

    def _with_value(self, outputs: Outputs, inputs: Tree) -> Outputs:
        """Without a value head, a state is worth its best legal action to a greedy actor, and 0 to any other."""
        if not self._derives_value:
            return outputs
        ops = self.ops
        scores = outputs["action_dist_inputs"]
        if self.module_spec.heads.policy != "greedy":
            return outputs | {VALUE: ops.zeros_like(scores[..., 0])}
        table = self.branches.scores(ops, scores)
        values = ops.take(table, ops.argmax(table))
        if MASK in inputs["obs"]:
            legal = self.branches.scores(ops, self._masked(outputs, inputs)["action_dist_inputs"])
            best = ops.take(legal, ops.argmax(legal))
            values = ops.where(best > ILLEGAL, best, values)  # a final observation may allow nothing
        return outputs | {VALUE: self.branches.mean(ops, values)}

    def _observed(self, weights: Tree, inputs: Tree) -> Outputs:
        """The outputs of the algorithm's own networks that fill a column. A past self in self-play may lack them."""
        return {
            name: layers.forward(self.ops, weights[own_path(name)], inputs)
            for name, layers in self._observers.items()
            if own_path(name) in weights
        }
