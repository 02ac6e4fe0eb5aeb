"""`Policy`: acting for one agent, whose memory it keeps, or for a batch, whose memory the caller keeps."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from operator import is_
from typing import Any, Self

import numpy as np

from ray_rl.config.column_names import columns_of
from ray_rl.config.spaces import has_words, in_words
from ray_rl.core import Weights, readable, tree
from ray_rl.core.errors import ConfigError, EnvFault, SpecError
from ray_rl.core.stacked import Stacked
from ray_rl.env_runners.filming.inspection import Inspector
from ray_rl.envs.masks import space_of
from ray_rl.envs.multi_agent import adapter_for
from ray_rl.envs.returned import checked_reward
from ray_rl.envs.wrappers import Wrapper, find_wrappers
from ray_rl.envs.wrappers.needed import wrapped_as_in_training
from ray_rl.modules.acting import BatchPolicy, LaneMemory, one_thread
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.masks import mask_source
from ray_rl.modules.spaces.observations import Columns
from ray_rl.modules.stateless import BatchStep, StatelessPolicy
from ray_rl.policy import batches
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.trust import Trust
from ray_rl.storage.learned_log import LearnedLog


class Policy:
    """One agent's policy, with its own recurrent state. Create it with `load_policy`.

    Its `observation_space` and `action_space` are those that the wrappers named in `env_wrappers` gave the env.
    `wrapped` says that the env which it is used with has them. `wrap` sets it.
    `source` says which checkpoint it is from, and why a run's folder gave that one.

    It has one agent's memory. `copy.copy(policy)` gives another agent its own memory and exploration noise, with the
    same weights. `act_batch` acts for many agents at once. A policy can be pickled, with its memory.
    """

    def __init__(
        self,
        module_spec: ModuleSpec,
        weights: Weights,
        seed: int | None,
        *,
        wrapped: bool = False,
        trust_code: bool = False,
        env_wrappers: Sequence[Any] | None = None,
        source: str | None = None,
        learned_log: LearnedLog | None = None,
    ) -> None:
        self.source = source or f"the weights of iteration {weights.iteration}"
        self.observation_space, self.action_space = module_spec.spaces
        self.env_wrappers = module_spec.wrappers.names
        self.wrapped = wrapped
        self._unseen_wrappers = module_spec.unseen_wrappers
        self._trust_code = trust_code
        self._learned_log = learned_log
        self._given_wrappers = env_wrappers  # the setting with its code, in place of the stored one
        self._needs_mask = module_spec.action_mask == "info"
        self._needs_reward = module_spec.reads_rewards
        self._has_words = has_words(self.action_space)
        # `act` accepts a mask even if the policy was trained without masks.
        masks = module_spec.action_mask or mask_source(*module_spec.spaces, in_info=True)
        self._policy = _batch_policy(replace(module_spec, action_mask=masks), weights)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def __copy__(self) -> Self:
        """A policy that shares the weights. It goes on from this one's memory, and explores with noise of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._memory = deepcopy(self._memory)
        (twin._rng,) = self._rng.spawn(1)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The network holds a backend, and is built again."""
        kept = {name: value for name, value in vars(self).items() if name != "_stateless"}
        return kept | {"_policy": (self._policy.module_spec, self._policy.weights)}

    def __setstate__(self, kept: dict[str, Any]) -> None:
        vars(self).update(kept)
        self._policy = _batch_policy(*kept["_policy"])

    def __repr__(self) -> str:
        return readable.as_line("Policy", self._facts())

    def _repr_html_(self) -> str:
        return readable.as_html("Policy", self._facts())

    def wrap(self, env: Any, *, plain: bool = False) -> Any:
        """The plain `env` inside the wrappers that the policy learned behind. Step what this returns.

        For a wrapper of your own, give `load_policy` the `env_wrappers` again, or `trust_code=True`. It does not apply
        `horizon`, or a preset to a multi-agent env.

        An env that already has one of the wrappers is refused, unless `plain` says that it had it in training too,
        beneath `env_wrappers`.
        """
        module_spec = self._policy.module_spec
        unseen = [not plain and name in self._unseen_wrappers for name in self.env_wrappers]
        env = wrapped_as_in_training(env, self._resolved_wrappers(), unseen)
        if not adapter_for(env):
            spaces = None, space_of(env, "action")  # `act` checks each observation
            if problem := module_spec.mismatch(spaces, "the wrapped env", "the policy"):
                raise ConfigError(f"{problem}.", "env")
        self.wrapped = True
        return env

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the env is reset."""
        self._memory = LaneMemory(self._policy, 1)
        self._acted = False

    def act(self, observation: Any, *, explore: bool = False, mask: Any = None, reward: float | None = None) -> Any:
        """The action for one observation: the most likely one, or with `explore` a sample.

        `mask` flags the legal actions. A policy that learned with masks that were not in its observations needs it.
        `reward` is what the previous action earned. A model with `lstm_use_prev_reward` needs it after the first step.

        A policy that learned [from a table](offline.md#using-the-policy) also takes a row, as a dict or a Series.
        """
        obs = self._columns(observation, mask)
        if self._needs_reward:
            self._memory.set_previous(reward=self._checked_reward(reward))
        with one_thread([self._policy]):
            action = self._policy.act(obs, self._memory, self._rng if explore else None)
        self._acted = True
        member = self._policy.module_spec.actions.to_env(action)[0]
        return in_words(self.action_space, member) if self._has_words else member

    def act_batch(
        self,
        observations: Any,
        state: Any = None,
        first: Any = None,
        masks: Any = None,
        rewards: Any = None,
        explore: bool = False,
    ) -> BatchStep:
        """[The actions for many episodes](export.md#many-episodes-at-once). It keeps no memory, and is thread-safe.

        `observations` is a list of them, arrays as a vector env gives them, or for a table's policy a DataFrame.
        `state` has a row of the last step's `state` for each, and None starts every episode. `first` flags the rows
        that start an episode.
        `masks` and `rewards` have an entry for each observation, and are needed where `act` needs one.
        """
        rows = batches.observation_rows(self.observation_space, observations)
        try:
            obs = self._stacked(rows, batches.mask_rows(masks, len(rows)), "masks")
            first = batches.first_flags(first, state, len(rows))
            rewards = batches.reward_rows(rewards, first) if self._needs_reward else np.zeros(len(rows))
        except EnvFault as fault:
            raise SpecError(f"in row {fault.index}, the {fault}.{self._hint_of_wrappers(fault)}") from None
        state = batches.state_rows(state, first, self._stateless.rows.initial_row)
        step = self._stateless.step(obs, state, rewards, self._rng if explore else None)
        return replace(step, actions=in_words(self.action_space, step.actions))

    def inspect(self, observation: Any, *, mask: Any = None, reward: float | None = None) -> dict[str, Any]:
        """What `act` would do, and why, without changing the policy's state. The dict has the keys that apply:

        - `action`: what `act` would return.
        - `probabilities`: one for each choice. For `MultiDiscrete`, a list with an array for each entry.
        - `mean`, `stddev`: of a Box action, in the env's units and before clipping. DDPG and TD3 have no `stddev`.
        - `q_values`: the value of each Discrete action, and minus infinity for an illegal one. If an action is several
          choices, each has an array, which assumes that the policy makes the others. A flag's is for off and on.
        - `value`: the discounted return that it expects, in the units of the rewards that it learned from. SAC's and
          CrossQ's include the bonus for entropy. BC has none, nor has a policy with a central critic or a recurrent
          `rl_module` with critics.

        For Dict and Tuple actions, all but `value` are nested like the action, with None for the parts that lack them.
        """
        inputs = {"obs": self._columns(observation, mask), **self._memory.previous}
        network = self._policy.network
        if self._needs_reward:
            inputs["prev_reward"] = np.full((1, 1), self._checked_reward(reward), np.float32)
        stale = network.critic and network.recurrent and not self._policy.training  # the critic's memory is not kept up
        with one_thread([self._policy]):
            found = Inspector(self._policy).inspect(inputs, self._memory.state, values=not stale)[0][0]
        return found | {"action": in_words(self.action_space, found["action"])}

    @cached_property
    def _stateless(self) -> StatelessPolicy:
        return StatelessPolicy(self._policy.module_spec, self._policy.weights)

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"observations": self.observation_space, "actions": self.action_space}
        for role, space in (("observation", self.observation_space), ("action", self.action_space)):
            if columns_of(space):
                facts[f"{role} columns"] = ", ".join(columns_of(space))
        if self.env_wrappers:
            facts["env_wrappers"] = ", ".join(self.env_wrappers)
        needs = {"reset() for each episode": has_memory(self), "mask=": self._needs_mask, "reward=": self._needs_reward}
        if any(needs.values()):
            facts["needs"] = ", ".join(name for name, is_needed in needs.items() if is_needed)
        return facts | {"from": self.source}

    def _resolved_wrappers(self) -> list[Wrapper]:
        if self._given_wrappers is not None:
            return find_wrappers(self._given_wrappers)
        as_stored = {"env_wrappers": self._policy.module_spec.wrappers.items}
        try:
            settings = resolve(as_stored, {}, Trust.NOTHING.or_all(self._trust_code))
        except ConfigError as error:
            offer = "" if self._trust_code else "Allow your code's import with load_policy(..., trust_code=True). "
            raise ConfigError(
                f"the policy's env_wrappers ({', '.join(self.env_wrappers)}) hold code, secrets or large objects that "
                f"cannot be brought back. Give them again with load_policy(..., env_wrappers=[...]). {offer}"
                "If you apply them yourself, pass load_policy wrapped=True.",
                "env_wrappers",
            ) from error
        return find_wrappers(settings["env_wrappers"])

    def _checked_reward(self, reward: Any) -> float:
        if reward is None and self._acted:
            raise SpecError(
                "this policy reads rewards (lstm_use_prev_reward), so pass reward=, with what its previous action "
                "earned. Only an episode's first step needs none: call reset() before it."
            )
        if reward is None:
            return 0.0
        try:
            return checked_reward(0, reward)
        except EnvFault as fault:
            raise SpecError(f"the {fault}.") from None

    def _columns(self, observation: Any, mask: Any) -> Columns:
        try:
            return self._stacked([batches.observation_of(self.observation_space, observation)], [mask], "mask")
        except EnvFault as fault:
            raise SpecError(f"the {fault}.{self._hint_of_wrappers(fault)}") from None

    def _stacked(self, observations: Sequence[Any], given: Sequence[Any], argument: str) -> Columns:
        """`given` has each observation's mask or None, and `argument` is what the caller knows it as."""
        module_spec = self._policy.module_spec
        masks = module_spec.observations.masks
        lacking = 0 if isinstance(given, Stacked) else sum(map(is_, given, repeat(None)))
        if self._unseen_wrappers and not self.wrapped:
            raise SpecError(
                f"{needs_wrappers(module_spec)} Step `env = policy.wrap(env)`. If your env has the wrappers already, "
                "say so with load_policy(..., wrapped=True) or `policy.wrapped = True`."
            )
        if lacking < len(given) and not masks.choices:
            raise SpecError(f"a mask is for Discrete and MultiDiscrete actions, not {self.action_space}.")
        if lacking and self._needs_mask:
            raise SpecError(
                "this policy learned with action masks, and would choose illegal actions without one. Pass "
                f"{argument}=info['action_mask'] or {argument}=env.get_wrapper_attr('action_masks')(), or all ones "
                "where every action is legal."
            )
        if lacking == len(given) and masks.source == "info":
            return module_spec.observations.stack_all_legal(observations)
        obs = module_spec.observations.stack(observations, given)
        masks.check_any_legal(obs)
        return obs

    def _hint_of_wrappers(self, fault: EnvFault) -> str:
        if self.env_wrappers and str(fault).startswith("observation"):
            names = ", ".join(self.env_wrappers)
            return f" The policy learned behind env_wrappers ({names}), which policy.wrap(env) applies."
        return ""


def _batch_policy(module_spec: ModuleSpec, weights: Weights) -> BatchPolicy:
    # A value has a memory of its own, which `inspect` needs to be up to date.
    tracks_values = module_spec.model.recurrent and module_spec.rl_module is None and not module_spec.critic_inputs
    policy = BatchPolicy(module_spec, None, training=tracks_values, compiled=True)
    policy.load(weights)
    return policy


def batch_policy_of(policy: Policy) -> BatchPolicy:
    return policy._policy


def widen_batches(policy: Policy, level: float) -> None:
    """Have `act_batch` draw from a wider distribution than the one that the policy learned."""
    policy._stateless = StatelessPolicy(policy._policy.module_spec, policy._policy.weights, level)


def needs_masks(policy: Policy) -> bool:
    return policy._needs_mask


def learned_log_of(policy: Policy) -> LearnedLog | None:
    return policy._learned_log


def has_memory(policy: Policy) -> bool:
    return bool(tree.leaves(policy._memory.state))


def with_memory_of(earlier: Policy, policy: Policy) -> Policy:
    """A copy of `policy` that goes on with the episode of an `earlier` one, which stays as it is."""
    continued = copy(policy)
    carried = copy(earlier)
    continued._memory = carried._memory
    continued._acted = carried._acted
    return continued


def needs_wrappers(module_spec: ModuleSpec) -> str:
    """Why a policy with unseen wrappers must be told that it has them."""
    return (
        f"this policy learned behind env_wrappers ({', '.join(module_spec.wrappers.names)}), with observations in "
        f"{module_spec.observation_space!s:.200} and actions in {module_spec.action_space!s:.200}. It cannot tell an "
        f"env without {' or '.join(module_spec.unseen_wrappers)} from one with, and would act wrongly there."
    )
