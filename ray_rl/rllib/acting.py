"""What `get_policy` and `get_module` give: RLlib's two ways to act, each with the trainer's current weights."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from ray_rl.backends import get_backend
from ray_rl.core import tree
from ray_rl.core.errors import RayRLError, SpecError
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.actions import is_bounded

_USE_ACT = "trainer.policy().act(observation) gives an action, and its inspect(observation) says why"


class ActingPolicy(Protocol):
    """`ray_rl.Policy`: one agent's policy, with its own memory."""

    def act(self, observation: Any, *, explore: bool, mask: Any, reward: float | None) -> Any: ...

    def inspect(self, observation: Any, *, mask: Any, reward: float | None) -> dict[str, Any]: ...


class Policies(Protocol):
    """A run's policies, with their current weights."""

    module_specs: dict[str, ModuleSpec]

    def id_of(self, given: str | None) -> str: ...

    def kept(self, policy_id: str) -> ActingPolicy: ...

    def continued(self, policy_id: str, earlier: object) -> ActingPolicy | None: ...

    def batch_policy(self, policy_id: str) -> BatchPolicy: ...

    def has_memory(self, policy_id: str) -> bool: ...


class PolicyHolder(Protocol):
    """What the views need of the `Trainer`. They ask it each time, since a restore in place gives it other policies."""

    @property
    def config(self) -> Any: ...

    @property
    def _policies(self) -> Policies: ...

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]: ...

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None: ...


class PolicyView:
    """RLlib's `Policy`. A recurrent one's state is a list that the caller passes back as it is."""

    def __init__(self, trainer: PolicyHolder, policy_id: str | None) -> None:
        self._trainer = trainer
        self._id = trainer._policies.id_of(policy_id)
        self._module_spec = trainer._policies.module_specs[self._id]
        self.observation_space, self.action_space = self._module_spec.spaces
        self.observation_space_struct, self.action_space_struct = map(_struct, self._module_spec.spaces)
        self.config = trainer.config

    def is_recurrent(self) -> bool:
        return self._trainer._policies.has_memory(self._id)

    def get_initial_state(self) -> list[Any]:
        return [self._policy()] if self.is_recurrent() else []

    def get_weights(self) -> dict[str, np.ndarray]:
        return self._trainer.get_weights()[self._id]

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._trainer.set_weights({self._id: weights})

    def compute_single_action(
        self,
        obs: Any = None,
        state: Any = None,
        *,
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Mapping[str, Any] | None = None,
        mask: Any = None,
        clip_action: bool | None = None,
    ) -> tuple[Any, Any, Any]:
        """As in RLlib, a Box action from here is not yet scaled from [-1, 1] to its bounds.

        `prev_action` and `clip_action` are not needed: a state holds the previous action, and actions are in bounds.
        """
        return self.choose(
            obs, state, scaled=False, details=True, explore=explore, prev_reward=prev_reward, info=info, mask=mask
        )

    def compute_actions(self, obs_batch: Sequence[Any], *, explore: bool | None = None) -> tuple[Any, Any, Any]:
        answers = [self.compute_single_action(obs, explore=explore) for obs in obs_batch]
        actions, _, details = zip(*answers, strict=True)
        return tree.apply(_stacked, *actions), [], tree.apply(_stacked, *details)

    def choose(
        self,
        observation: Any,
        state: Any,
        *,
        scaled: bool,
        details: bool,
        explore: bool | None,
        prev_reward: Any,
        info: Mapping[str, Any] | None,
        mask: Any,
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """The action, the next state and any details."""
        if explore is None:
            explore = self.config.explore
        if mask is None and info:
            mask = info.get("action_mask")
        recurrent = self.is_recurrent()
        policy = self._continuing(state) if recurrent else self._policy()
        seen = policy.inspect(observation, mask=mask, reward=prev_reward) if details else {}
        action = policy.act(observation, explore=explore, mask=mask, reward=prev_reward)
        extra = _details(seen, action, self.action_space)
        if not scaled:
            action = _unscaled(action, self.action_space)
        next_state = [policy] if recurrent else []
        return action, next_state, extra

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ray_rl's get_policy() has no {name!r}. {_USE_ACT}. Weights come from get_weights()")

    def _policy(self) -> ActingPolicy:
        return self._trainer._policies.kept(self._id)

    def _continuing(self, state: Any) -> ActingPolicy:
        """A policy with this state, which stays as it is. Scripts often write the first state as arrays of zeros."""
        if state is None or not len(state):
            raise SpecError(
                "this policy is recurrent, so pass state=: get_policy().get_initial_state() at an episode's start, "
                "and then the state that came with the last action. trainer.policy().act keeps its own."
            )
        if policy := self._trainer._policies.continued(self._id, state[0]):
            return policy
        if any(np.any(part) for part in state):
            raise SpecError("state should be the one that came with the last action, or get_initial_state()'s.")
        return copy(self._policy())


class ModuleView:
    """RLlib's `RLModule`, for a policy without memory or masks. Its outputs are torch tensors."""

    def __init__(self, trainer: PolicyHolder, module_id: str | None) -> None:
        self._trainer = trainer
        self._id = trainer._policies.id_of(module_id)
        spec = trainer._policies.module_specs[self._id]
        self._module_spec = spec
        self.observation_space, self.action_space = spec.spaces
        flat = all(isinstance(space, spaces.Box | spaces.Discrete) for space in spec.spaces)
        if not flat or spec.action_mask or trainer._policies.has_memory(self._id):
            raise RayRLError(f"get_module() is for Box and Discrete spaces, with no memory or masks. {_USE_ACT}.")
        self._rng = np.random.default_rng(trainer.config.seed)

    def forward_inference(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return self._forward(batch["obs"], None)

    def forward_exploration(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return self._forward(batch["obs"], self._rng)

    def get_inference_action_dist_cls(self) -> Any:
        distributions = import_module("ray.rllib.core.distribution.torch.torch_distribution")
        heads = self._module_spec.heads
        if not isinstance(self.action_space, spaces.Box):
            return distributions.TorchCategorical
        if heads.policy != "squashed":
            return distributions.TorchDiagGaussian
        if heads.overshoot:
            return _stretched(distributions.TorchSquashedGaussian, 1 + heads.overshoot)
        return distributions.TorchSquashedGaussian

    get_exploration_action_dist_cls = get_inference_action_dist_cls

    def is_stateful(self) -> bool:
        return False

    def get_initial_state(self) -> dict[str, Any]:
        return {}

    def eval(self) -> "ModuleView":
        return self

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ray_rl's get_module() has no {name!r}. {_USE_ACT}. Weights come from get_weights()")

    def _forward(self, obs: Any, rng: np.random.Generator | None) -> dict[str, Any]:
        rows = np.asarray(obs.detach().cpu() if hasattr(obs, "detach") else obs)
        space = self.observation_space
        if isinstance(space, spaces.Discrete):  # RLlib's modules take it one-hot
            rows = rows.argmax(1) + space.start if rows.shape[1:] == (space.n,) else rows.astype(int)
        if rows.shape[1:] != space.shape:
            raise SpecError(f"obs should be a batch, {['n', *space.shape]}, but is {list(rows.shape)}.")
        policy = self._trainer._policies.batch_policy(self._id)
        outputs, _ = policy.forward(policy.stack(list(rows), [None] * len(rows)), {}, policy.network.initial_state)
        if self._module_spec.heads.policy in ("sampled", "squashed"):
            answer = {"action_dist_inputs": outputs["action_dist_inputs"]}
        else:  # as from RLlib's DQN
            answer = {"actions": np.asarray(self._module_spec.actions.to_env(policy.choose(outputs, rng)))}
        return {name: get_backend("torch").asarray(np.array(value)) for name, value in answer.items()}


def _stretched(squashed_gaussian: Any, factor: float) -> Any:
    """RLlib's class, with a tanh that is stretched about the middle of the bounds and then clipped to them."""

    class StretchedGaussian(squashed_gaussian):
        def _squash(self, sample: Any) -> Any:
            middle = (self.low + self.high) / 2
            return (middle + factor * (super()._squash(sample) - middle)).clamp(self.low, self.high)

        def _unsquash(self, action: Any) -> Any:
            middle = (self.low + self.high) / 2
            return super()._unsquash(middle + (action - middle) / factor)

    return StretchedGaussian


def _details(seen: Mapping[str, Any], action: Any, space: Any) -> dict[str, Any]:
    """What `Policy.inspect` gave, under RLlib's names."""
    details = {}
    if "value" in seen:
        details["vf_preds"] = seen["value"]
    if "q_values" in seen:
        details["q_values"] = seen["q_values"]
    if isinstance(space, spaces.Discrete) and "probabilities" in seen:
        chances = np.asarray(seen["probabilities"])
        with np.errstate(divide="ignore"):
            logits = np.log(chances)
        logp = float(logits[action - space.start])
        details |= {"action_dist_inputs": logits, "action_logp": logp, "action_prob": math.exp(logp)}
    return details


def _unscaled(action: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _unscaled(action[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_unscaled, action, space))
    if is_bounded(space) and space.dtype.kind == "f":
        return 2 * (action - space.low) / (space.high - space.low) - 1
    return action


def _struct(space: Any) -> Any:
    """The space as dicts and tuples of spaces, which is what RLlib's `unsquash_action` takes."""
    if isinstance(space, spaces.Dict):
        return {key: _struct(part) for key, part in space.items()}
    return tuple(map(_struct, space)) if isinstance(space, spaces.Tuple) else space


def _stacked(*values: Any) -> np.ndarray:
    return np.stack(values)
