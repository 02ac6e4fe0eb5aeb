"""A policy's whole network, built from its `ModuleSpec` on one backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, Array, Backend, NativePart
from ray_rl.config import code
from ray_rl.config.model import CRITIC_ONLY
from ray_rl.config.options import options_for
from ray_rl.core import Tree, Weights, tree
from ray_rl.core.errors import CheckpointError, ConfigError, SpecError
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.actor_critic import ActorCritic
from ray_rl.modules.parts.critic import Critic
from ray_rl.modules.parts.distributional import DistributionalQ
from ray_rl.modules.parts.rl_module import Outputs, RLModule
from ray_rl.modules.shapes import Checker, Spec, as_pair, users_code
from ray_rl.modules.spaces.masks import MASK
from ray_rl.rllib.modules import RLlibHeuristic, RLlibModule, is_rllib_module

_FRAMEWORK_PARTS = {"torch": "a torch module", "tf": "a Keras layer"}


class Network:
    """An RLModule and any critic. It encodes the inputs, and checks and masks the outputs.

    With a critic, the weights and the state each have two branches, "actor" and "critic".
    """

    def __init__(self, module_spec: ModuleSpec, ops: Backend, seed: int = 0) -> None:
        self.module_spec, self.ops, self._seed = module_spec, ops, seed
        for setting, framework in module_spec.native.items():
            if framework != ops.name:
                raise ConfigError(
                    f"{setting} is {_FRAMEWORK_PARTS[framework]}, so it runs only with framework {framework!r}, "
                    f"not {ops.name!r}. A ray_rl.Tokenizer or ray_rl.RecurrentCore runs in both.",
                    setting,
                )
        self.norm = BatchRenorm() if module_spec.heads.batch_norm else None
        with ops.seeded(seed):
            self.module = self._build()
            with self._users_code():
                state = tree.apply(NUMPY.asarray, self.module.initial_state())
            self.recurrent = bool(tree.leaves(state))
            has_critic = module_spec.heads.critics
            self.critic = Critic(ops, module_spec, recurrent=self.recurrent, norm=self.norm) if has_critic else None
        self.natives: dict[str, NativePart] = {}
        if isinstance(self.module, ActorCritic | RLlibModule):
            self.natives |= self.module.natives
        self.initial_state = state
        if self.critic:
            self.natives |= tree.flatten(self.critic.encoder.natives, "critic")
            self.initial_state = {"actor": state, "critic": tree.apply(NUMPY.asarray, self.critic.initial_state())}
        observations = module_spec.observations
        self._encode_obs = (
            observations.as_given if isinstance(self.module, RLlibModule | RLlibHeuristic) else observations.encode
        )

        name = code.label(module_spec.rl_module or self.module).rpartition(":")[2]
        self._checker = Checker(name, stable=module_spec.rl_module is None)
        self._state_specs = tree.apply(lambda x: Spec(" ".join(["b", *map(str, x.shape)]), x.dtype.name), state)
        width = module_spec.actions.dist_size
        self._output_specs = {
            dims: {"action_dist_inputs": Spec(f"{dims} actions", actions=width), "vf_preds": Spec(dims)}
            for dims in ("b", "t b")
        }

    def init_weights(self, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Initial weights by path. They come from NumPy, so they are the same in every framework."""
        rng = rng or np.random.default_rng(self._seed)
        with self._users_code(), NUMPY.threads(1):
            weights = self.module.init_weights(rng)
            if not (tree.leaves(weights) or self.module_spec.heuristic):
                raise SpecError(f"{type(self.module).__name__}.init_weights returned no weights.")
            if self.critic:
                weights = {"actor": weights, "critic": self.critic.init_weights(rng)}
            return {name: np.array(value, np.float32) for name, value in tree.flatten(weights).items()}

    @property
    def users_parts(self) -> list[Any]:
        """The user's subclasses of `Tokenizer` and `RecurrentCore` in the built-in module and critic."""
        own = self.module.users_parts if isinstance(self.module, ActorCritic) else []
        return own + (self.critic.encoder.users_parts if self.critic else [])

    def needed_for_acting(self, name: str) -> bool:
        """Whether runners need the weight with this path. Of a critic, they need only a recurrent encoder."""
        encoder = ("critic/tokenizer/", "critic/joint/", "critic/core/") if self.recurrent else ()
        return not self.critic or name.startswith(("actor/", *encoder))

    def buffers(self, *, target: bool = False) -> dict[str, np.ndarray]:
        return tree.flatten({path: native.buffers(target=target) for path, native in self.natives.items()})

    @contextmanager
    def mode(self, mode: str) -> Iterator[None]:
        """Run the native parts and `norm` in this mode, which `NativePart` explains. Outside, they are in "eval"."""
        parts: list[Any] = [*self.natives.values(), *filter(None, [self.norm])]
        try:
            for part in parts:
                part.mode = mode
            yield
        finally:
            for part in parts:
                part.mode = "eval"

    def load_buffers(self, weights: Weights) -> None:
        for path, native in self.natives.items():
            native.load_buffers(own := weights.group(f"buffers/{path}"))
            native.load_buffers(own | weights.group(f"target_buffers/{path}"), target=True)

    def step(self, weights: Tree, inputs: Tree, state: Tree, *, training: bool) -> tuple[Outputs, Tree]:
        """One step on stored inputs, `[b, ...]`. The outputs include values only when `training`."""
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
        return self._masked(outputs, inputs), after

    def sequences(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        """The training pass on stored inputs, `[t, b, ...]`."""
        weights, state = self._actor(weights), self._actor(state)
        outputs = self.module.forward_train(self.ops, weights, self._encode(inputs), state, first)
        outputs = self._checked("training output", "t b", outputs, True, t=first.shape[0], b=first.shape[1])
        return self._masked(outputs, inputs)

    def burn_in(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """Return `state` with the module's part of it advanced through these steps, `[t, b, ...]`."""
        after = self.module._last_state(self.ops, self._actor(weights), self._encode(inputs), self._actor(state), first)
        return state | {"actor": after} if self.critic else after

    def dry_run(self, weights: dict[str, np.ndarray]) -> None:
        """Run each pass that this backend will need on zeros, so that a wrong shape is found before training."""
        steps, batch = 2, 3
        zeros = self.module_spec.zero_inputs
        state = tree.apply(lambda x: np.stack([x] * batch), self.initial_state)
        arrays = (tree.unflatten(weights), zeros(batch), zeros(steps, batch), state, np.zeros((steps, batch), bool))
        nested, inputs, sequences, state, first = tree.apply(self.ops.asarray, arrays)
        with self._trial():
            self.step(nested, inputs, state, training=True)
            self.step(nested, inputs, state, training=False)
            if self.ops.training:
                self.sequences(nested, sequences, state, first)

    def why_unrepeatable(self, weights: dict[str, np.ndarray]) -> str | None:
        """What keeps the learner from finding the outputs that a runner acted on, if anything does."""
        rng, size, spec = np.random.default_rng(0), 3, self.module_spec
        one, other = (
            tree.merge(spec.zero_inputs(size), {"obs": spec.observations.arbitrary(size, rng)}) for _ in range(2)
        )
        tree.assign(other, 0, tree.select(one, 0))
        state = tree.apply(lambda x: np.stack([x] * size), self.initial_state)
        nested, state, one, other = tree.apply(self.ops.asarray, (tree.unflatten(weights), state, one, other))
        with self._trial():
            outputs = [self.step(nested, inputs, state, training=True)[0] for inputs in (one, one, other)]
        first, again, among_others = (self.ops.to_numpy(each["action_dist_inputs"])[0] for each in outputs)
        same = partial(np.allclose, first, rtol=1e-4, atol=1e-6, equal_nan=True)
        if not same(again):
            noise = "for the same inputs differ from call to call, as with dropout that stays on outside training mode"
            return noise if spec.heads.on_policy else None
        if not same(among_others):
            return "for one env depend on the other envs in the batch, as with BatchNorm that has no running statistics"
        return None

    @contextmanager
    def _trial(self) -> Iterator[None]:
        """For passes that only check the network: they are seeded, and leave its buffers as they were."""
        buffers = Weights(tree.flatten({"buffers": self.buffers()}), 0)
        with self._users_code(), self.ops.seeded(self._seed):
            yield
        self.load_buffers(buffers)

    def _actor(self, nested: Tree) -> Tree:
        """The module's branch of the weights or the state."""
        return nested["actor"] if self.critic else nested

    def _checked(self, what: str, dims: str, outputs: Any, training: bool, **sizes: int) -> Outputs:
        """Check the outputs. Unneeded "vf_preds" are dropped, so that one module serves every pass and algorithm."""
        if isinstance(self.module, DistributionalQ):
            return outputs
        specs = self._output_specs[dims]
        if not (
            training and self.module_spec.heads.value and not isinstance(self.module, RLlibHeuristic)
        ) and isinstance(outputs, dict):
            outputs = {key: value for key, value in outputs.items() if key != "vf_preds"}
            specs = {"action_dist_inputs": specs["action_dist_inputs"]}
        self._checker.check(what, specs, outputs, **sizes)
        return outputs

    def _masked(self, outputs: Outputs, inputs: Tree) -> Outputs:
        if MASK not in inputs["obs"]:
            return outputs
        logits = self.module_spec.actions.masked(self.ops, outputs["action_dist_inputs"], inputs["obs"][MASK])
        return outputs | {"action_dist_inputs": logits}

    def _encode(self, inputs: Tree, *, values: bool = True) -> Tree:
        encoded = inputs | {"obs": self._encode_obs(self.ops, inputs["obs"])}
        if values and not self.critic and (more := self.module_spec.critic_inputs):
            encoded["critic"] = more.encode(self.ops, inputs["obs"])
        return encoded

    def _build(self) -> RLModule:
        module_spec = self.module_spec
        heads = module_spec.heads
        for setting in () if heads.critics else module_spec.model.given(*CRITIC_ONLY):
            raise ConfigError(
                f"model.{setting} is for DDPG, TD3, SAC and CrossQ, which have critics.", f"model.{setting}"
            )
        if module_spec.rl_module is None:
            if heads.atoms > 1:
                return DistributionalQ(self.ops, module_spec)
            return ActorCritic(self.ops, module_spec, self.norm)
        if heads.atoms > 1 or heads.weight_noise:
            setting = "noisy" if heads.weight_noise else "num_atoms"
            raise ConfigError(
                f"{setting} changes the built-in heads, which rl_module replaces. Use model.tokenizer.", setting
            )
        cls = code.resolve(module_spec.rl_module, "rl_module")
        if module_spec.heuristic:
            with self._users_code():
                return RLlibHeuristic(cls, module_spec)
        if is_rllib_module(cls):
            with self._users_code():
                return RLlibModule(self.ops, cls, module_spec)
        if not (isinstance(cls, type) and issubclass(cls, RLModule)):
            raise ConfigError(
                f"rl_module should be a subclass of ray_rl.RLModule or RLlib's TorchRLModule, not {cls!r}.", "rl_module"
            )
        with self._users_code():
            spaces = module_spec.observations.space, module_spec.action_space
            return cls(*spaces, module_spec.actions.dist_size, **options_for(cls, module_spec.rl_module_config))

    def _users_code(self) -> Any:
        if self.module_spec.rl_module is not None:
            return users_code(self.module_spec.rl_module, "rl_module")
        model = self.module_spec.model
        parts = [code.label(part) for part in (model.tokenizer, model.core) if part is not None]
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
