"""What `get_policy` and `get_module` give: RLlib's two ways to act, each with the trainer's current weights."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import get_backend
from ray_rl.core import tree
from ray_rl.core.errors import RayRLError, SpecError
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.spaces.actions import is_bounded
from ray_rl.policy import Policy

_USE_ACT = "trainer.policy().act(observation) gives an action, and its inspect(observation) says why"


class PolicyView:
    """RLlib's `Policy`. A recurrent one's state is a list that the caller passes back as it is."""

    def __init__(self, trainer: Any, policy_id: str | None) -> None:
        self._trainer = trainer
        self._id = trainer._policies.id_of(policy_id)
        self._module_spec = trainer._policies.module_specs[self._id]
        self.observation_space, self.action_space = self._module_spec.spaces
        self.observation_space_struct, self.action_space_struct = map(_struct, self._module_spec.spaces)
        self.config = trainer.config

    def is_recurrent(self) -> bool:
        return bool(tree.leaves(self._policy()._memory.state))

    def get_initial_state(self) -> list[Any]:
        return [self._policy()] if self.is_recurrent() else []

    def get_weights(self) -> dict[str, np.ndarray]:
        return self._trainer.get_weights()[self._id]

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._trainer.set_weights({self._id: weights})

    def compute_single_action(self, obs: Any = None, state: Any = None, **options: Any) -> tuple[Any, Any, Any]:
        """As in RLlib, a Box action from here is not yet scaled from [-1, 1] to its bounds."""
        return self.choose(obs, state, scaled=False, details=True, **options)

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
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Mapping[str, Any] | None = None,
        mask: Any = None,
        clip_action: bool | None = None,
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """The action, the next state and any details. A state holds the previous action, and actions are in bounds."""
        recurrent = self.is_recurrent()
        policy = self._continuing(state) if recurrent else self._policy()
        given = {"mask": (info or {}).get("action_mask") if mask is None else mask, "reward": prev_reward}
        seen = policy.inspect(observation, **given) if details else {}
        action = policy.act(observation, explore=self.config.explore if explore is None else explore, **given)
        extra = _details(seen, action, self.action_space)
        return action if scaled else _unscaled(action, self.action_space), [policy] if recurrent else [], extra

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ray_rl's get_policy() has no {name!r}. {_USE_ACT}. Weights come from get_weights()")

    def _policy(self) -> Policy:
        return self._trainer._policies.kept(self._id)

    def _continuing(self, state: Any) -> Policy:
        """A policy with this state, which stays as it is. Scripts often write the first state as arrays of zeros."""
        if state is None or not len(state):
            raise SpecError(
                "this policy is recurrent, so pass state=: get_policy().get_initial_state() at an episode's start, "
                "and then the state that came with the last action. trainer.policy().act keeps its own."
            )
        policy = copy(self._policy())
        if isinstance(state[0], Policy):
            carried = copy(state[0])
            policy._memory, policy._acted = carried._memory, carried._acted
        elif any(np.any(part) for part in state):
            raise SpecError("state should be the one that came with the last action, or get_initial_state()'s.")
        return policy


class ModuleView:
    """RLlib's `RLModule`, for a policy without memory or masks. Its outputs are torch tensors."""

    def __init__(self, trainer: Any, module_id: str | None) -> None:
        self._trainer = trainer
        self._id = trainer._policies.id_of(module_id)
        self._module_spec = spec = trainer._policies.module_specs[self._id]
        self.observation_space, self.action_space = spec.spaces
        flat = all(isinstance(space, spaces.Box | spaces.Discrete) for space in spec.spaces)
        if not flat or spec.action_mask or PolicyView(trainer, self._id).is_recurrent():
            raise RayRLError(f"get_module() is for Box and Discrete spaces, with no memory or masks. {_USE_ACT}.")
        self._rng = np.random.default_rng(trainer.config.seed)

    def forward_inference(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return self._forward(batch["obs"], None)

    def forward_exploration(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return self._forward(batch["obs"], self._rng)

    def get_inference_action_dist_cls(self) -> Any:
        name = "TorchCategorical"
        if isinstance(self.action_space, spaces.Box):
            name = "TorchSquashedGaussian" if self._module_spec.heads.policy == "squashed" else "TorchDiagGaussian"
        return getattr(import_module("ray.rllib.core.distribution.torch.torch_distribution"), name)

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
        if isinstance(space := self.observation_space, spaces.Discrete):  # RLlib's modules take it one-hot
            rows = rows.argmax(1) + space.start if rows.shape[1:] == (space.n,) else rows.astype(int)
        if rows.shape[1:] != space.shape:
            raise SpecError(f"obs should be a batch, {['n', *space.shape]}, but is {list(rows.shape)}.")
        policy: BatchPolicy = self._trainer._policies.kept(self._id)._policy
        outputs, _ = policy.forward(policy.stack(list(rows), [None] * len(rows)), {}, policy.network.initial_state)
        if self._module_spec.heads.policy in ("sampled", "squashed"):
            answer = {"action_dist_inputs": outputs["action_dist_inputs"]}
        else:  # as from RLlib's DQN
            answer = {"actions": np.asarray(self._module_spec.actions.to_env(policy.choose(outputs, rng)))}
        return {name: get_backend("torch").asarray(np.array(value)) for name, value in answer.items()}


def _details(seen: Mapping[str, Any], action: Any, space: Any) -> dict[str, Any]:
    """What `Policy.inspect` gave, under RLlib's names."""
    details = {theirs: seen[ours] for theirs, ours in (("vf_preds", "value"), ("q_values", "q_values")) if ours in seen}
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
