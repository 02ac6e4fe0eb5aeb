"""Loading a trained policy from a checkpoint and acting with it. This needs neither Ray, a framework nor the env."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ray_rl.algorithms.dqn import q_values, unsquash
from ray_rl.backends import NUMPY
from ray_rl.config.rllib.translation import canonical
from ray_rl.core import Tree, Weights, tree
from ray_rl.core.errors import ConfigError, EnvFault, SpecError
from ray_rl.learners.rewards import RewardScale
from ray_rl.modules.acting import BatchPolicy, LaneMemory, one_thread
from ray_rl.modules.masks import ILLEGAL, mask_source
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.observations import Columns
from ray_rl.modules.rl_module import Outputs
from ray_rl.storage import checkpoint

logger = logging.getLogger(__name__)


class Policy:
    """One agent's policy, with its own recurrent state. Create it with `load_policy`."""

    def __init__(self, module_spec: ModuleSpec, weights: Weights, seed: int | None, learner: Mapping[str, Any]) -> None:
        """`learner` is the checkpoint's record of how the policy learned, which gives its values their units."""
        self.observation_space, self.action_space = module_spec.spaces
        self._expects_mask = module_spec.action_mask == "info"
        # `act` accepts a mask even if the policy was trained without masks.
        source = module_spec.action_mask or mask_source(*module_spec.spaces, in_info=True)
        # A value has a memory of its own, which `inspect` needs to be up to date.
        tracks_values = module_spec.model.recurrent and module_spec.rl_module is None and not module_spec.critic_inputs
        self._policy = BatchPolicy(replace(module_spec, action_mask=source), None, training=tracks_values)
        self._policy.load(weights)
        self._weights, self._learner = weights, learner
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the env is reset."""
        self._memory = LaneMemory(self._policy, 1)

    def act(self, observation: Any, *, explore: bool = False, mask: Any = None, reward: float = 0.0) -> Any:
        """The action for one observation: the most likely one, or with `explore` a sample.

        `mask` flags the legal actions, for an env that puts them in its info dict rather than its observation.
        `reward` is what the previous action earned, which a model with `lstm_use_prev_reward` reads.
        """
        obs = self._columns(observation, mask)
        self._memory.set_previous(reward=reward)
        with one_thread([self._policy]):
            action = self._policy.act(obs, self._memory, self._rng if explore else None)
        return self._policy.module_spec.actions.to_env(action)[0]

    def inspect(self, observation: Any, *, mask: Any = None, reward: float = 0.0) -> dict[str, Any]:
        """What `act` would do, and why, without changing the policy's state.

        It has "action", and whichever of "probabilities", "mean", "stddev", "value" and "q_values" the policy has.
        """
        network, actions, memory = self._policy.network, self._policy.module_spec.actions, self._memory
        obs = Normaliser(self._weights.group("statistics"))(self._columns(observation, mask))
        rewards = {"prev_reward": np.full((1, 1), reward, np.float32)}
        previous = {key: rewards.get(key, value) for key, value in memory.previous.items()}
        arrays = tree.unflatten(self._weights.group("weights")), {"obs": obs, **previous}, memory.state
        weights, inputs, state = tree.apply(network.ops.asarray, arrays)
        has_values = not self._policy.module_spec.critic_inputs  # which an actor's observation would not be enough for
        with one_thread([self._policy]):
            acting, outputs = (
                tree.apply(network.ops.to_numpy, network.step(weights, inputs, state, training=training)[0])
                for training in (False, has_values)
            )
            action = self._policy.choose(acting, None)
            values = self._critic_values(weights, inputs, state, action) if network.critic and has_values else None
        described = actions.describe(acting["action_dist_inputs"][0])
        return {"action": actions.to_env(action)[0], **described, **self._values(outputs, values, described)}

    def _critic_values(self, weights: Tree, inputs: Tree, state: Tree, action: np.ndarray) -> np.ndarray | None:
        """The lowest critic's value of a Box action, or of each Discrete one."""
        network, ops = self._policy.network, self._policy.network.ops
        assert network.critic
        if network.recurrent and not self._policy.training:  # the critic's memory is not kept up
            return None
        features = network.critic.sequences(
            weights, tree.select(inputs, None), state, ops.asarray(np.zeros((1, 1), bool))
        )
        return np.min(
            [ops.to_numpy(q) for q in network.critic.values(weights, features, ops.asarray(action[None]))], 0
        )[0, 0]

    def _values(self, outputs: Outputs, q: np.ndarray | None, described: dict[str, Any]) -> dict[str, Any]:
        heads, legal = self._policy.module_spec.heads, outputs["action_dist_inputs"][0] > ILLEGAL
        if heads.policy == "greedy":
            q = q_values(NUMPY, outputs)[0]
            q = unsquash(NUMPY, q) if self._learner.get("meaning", {}).get("use_h_function") else q
        if q is not None and np.ndim(q):
            value = described["probabilities"] @ q if described else q[legal].max()
            return {"value": float(value), "q_values": np.where(legal, q, -np.inf)}
        if q is not None:
            return {"value": float(q)}
        if "vf_preds" not in outputs:
            return {}
        return {"value": float(outputs["vf_preds"][0]) * RewardScale(**self._learner.get("reward_scale", {})).value}

    def _columns(self, observation: Any, mask: Any) -> Columns:
        module_spec = self._policy.module_spec
        masks = module_spec.observations.masks
        if mask is not None and not masks.choices:
            raise SpecError(f"a mask is for Discrete and MultiDiscrete actions, not {self.action_space}.")
        if mask is None and self._expects_mask:
            self._expects_mask = False
            logger.warning("This policy learned with action masks. Pass act() mask=info['action_mask'].")
        try:
            obs = module_spec.observations.stack([observation], [mask])
            masks.check_any_legal(obs)
        except EnvFault as fault:
            raise SpecError(f"the {fault}.") from None
        return obs


def load_policy(
    path: str | Path,
    *,
    policy_id: str | None = None,
    seed: int | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Policy:
    """The policy in a checkpoint, or in a run folder's latest. `seed` seeds its exploration.

    A checkpoint holds no code. If the model had parts of your own, give them again as keywords
    (`model={"tokenizer": Mine}`), or let them be imported by name with `trust_code=True`.
    """
    module_spec, weights, _, learner = read_policy(path, settings, policy_id=policy_id, trust_code=trust_code)
    return Policy(module_spec, weights, seed, learner)


def read_policy(
    path: str | Path, settings: Mapping[str, Any], *, policy_id: str | None, trust_code: bool
) -> tuple[ModuleSpec, Weights, str, dict[str, Any]]:
    """Read a stored policy and check that its weights fit its spec. Also returns its id, and its learner's record."""
    saved = checkpoint.read(path)
    policies, policy_id = saved.policies | saved.pool, saved.default_policy if policy_id is None else policy_id
    if policy_id not in policies:
        flag = " On the command line it is --policy-id." * (policy_id is None)
        raise ConfigError(f"policy_id should be one of {list(policies)}, not {policy_id!r}.{flag}")
    state, settings = policies[policy_id], canonical(settings)
    allowed = state.module_spec["settings"].keys()
    if stray := settings.keys() - allowed:
        raise ConfigError(f"a stored policy takes {', '.join(allowed)} as settings, not {min(stray)!r}.")
    module_spec = ModuleSpec.from_json(state.module_spec, settings, trust_code=trust_code)
    weights = Weights.acting(state.arrays, saved.iteration)
    BatchPolicy(module_spec, None, training=False).check(weights)
    return module_spec, weights, policy_id, state.learner
