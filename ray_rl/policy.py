"""Loading a trained policy from a checkpoint and acting with it. This needs neither Ray, a framework nor the env."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ray_rl.config.rllib.translation import canonical
from ray_rl.core import Weights
from ray_rl.core.errors import ConfigError, EnvFault, SpecError
from ray_rl.env_runners.inspection import Inspector
from ray_rl.learners.state import acting_weights
from ray_rl.modules.acting import BatchPolicy, LaneMemory, one_thread
from ray_rl.modules.masks import mask_source
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.observations import Columns
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.storage import checkpoint

logger = logging.getLogger(__name__)


class Policy:
    """One agent's policy, with its own recurrent state. Create it with `load_policy`."""

    def __init__(self, module_spec: ModuleSpec, weights: Weights, seed: int | None) -> None:
        self.observation_space, self.action_space = module_spec.spaces
        self._expects_mask = module_spec.action_mask == "info"
        # `act` accepts a mask even if the policy was trained without masks.
        source = module_spec.action_mask or mask_source(*module_spec.spaces, in_info=True)
        # A value has a memory of its own, which `inspect` needs to be up to date.
        tracks_values = module_spec.model.recurrent and module_spec.rl_module is None and not module_spec.critic_inputs
        self._policy = BatchPolicy(replace(module_spec, action_mask=source), None, training=tracks_values)
        self._policy.load(weights)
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
        rewards = {"prev_reward": np.full((1, 1), reward, np.float32)}
        previous = {key: rewards.get(key, value) for key, value in self._memory.previous.items()}
        inputs, network = {"obs": self._columns(observation, mask), **previous}, self._policy.network
        stale = network.critic and network.recurrent and not self._policy.training  # the critic's memory is not kept up
        with one_thread([self._policy]):
            return Inspector(self._policy).inspect(inputs, self._memory.state, values=not stale)[0][0]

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
    module_spec, weights, _ = read_policy(path, settings, policy_id=policy_id, trust_code=trust_code)
    return Policy(module_spec, weights, seed)


def read_policy(
    path: str | Path, settings: Mapping[str, Any], *, policy_id: str | None, trust_code: bool
) -> tuple[ModuleSpec, Weights, str]:
    """Read a stored policy and check that its weights fit its spec. Also returns its id."""
    saved = checkpoint.read(path)
    policies, policy_id = saved.policies | saved.pool, saved.default_policy if policy_id is None else policy_id
    if policy_id not in policies:
        flag = " On the command line it is --policy-id." * (policy_id is None)
        raise ConfigError(f"policy_id should be one of {list(policies)}, not {policy_id!r}.{flag}")
    state = policies[policy_id]
    module_spec = stored_module_spec(state, canonical(settings), trust_code=trust_code)
    weights = acting_weights(state, saved.iteration)
    BatchPolicy(module_spec, None, training=False).check(weights)
    return module_spec, weights, policy_id
