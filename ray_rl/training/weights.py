"""The current weights as a user gets them: as arrays for `get_weights` and `set_weights`, and as policies that act."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ray_rl.config.self_play import MAIN
from ray_rl.core.errors import ConfigError, SpecError, suggestion
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.envs.wrappers.needed import NeededWrappers
from ray_rl.learners.state import acting_weights
from ray_rl.modules.acting import BatchPolicy
from ray_rl.policy import Policy, batch_policy_of, has_memory, with_memory_of
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.learned_log import LearnedLog
from ray_rl.training.plan import Plan

ByPolicy = dict[str, dict[str, np.ndarray]]


class CurrentPolicies:
    """It is told of each new snapshot, so it needs no learner after the first, and works once the run is closed."""

    def __init__(self, plan: Plan, take_snapshot: Callable[[], Checkpoint]) -> None:
        self.module_specs = {name: policy.module_spec for name, policy in plan.policies.items()}
        self._default = MAIN if plan.settings.self_play else None
        self._seed = plan.settings.seed or 0
        self._env_wrappers = plan.settings.env_wrappers
        self._take_snapshot = take_snapshot
        self._snapshot: Checkpoint | None = None
        self._kept: dict[str, Policy] = {}

    def update(self, snapshot: Checkpoint) -> None:
        self._snapshot = snapshot
        self._kept = {}

    def id_of(self, given: str | None) -> str:
        """Without an id, the policy that is meant is the only one, or the one that self-play trains."""
        names = list(self.module_specs)
        name = given
        if given is None:
            name = names[0] if len(names) == 1 else self._default
        if name is None or name not in names:
            raise ConfigError(f"policy_id should be one of {names}, not {given!r}.")
        return name

    def new(self, policy_id: str | None, *, seeded: bool = False) -> Policy:
        name = self.id_of(policy_id)
        snapshot = self._snapshot or self._take_snapshot()
        self._snapshot = snapshot
        weights = acting_weights(snapshot.policies[name], snapshot.iteration)
        seed = self._seed + snapshot.iteration if seeded else None
        module_spec = replace(self.module_specs[name], action_mask=snapshot.policies[name].module_spec["action_mask"])
        # A frozen policy keeps the wrappers that it learned behind, which may not be this run's.
        has_ours = module_spec.wrappers.items == NeededWrappers.of(self._env_wrappers, ()).items
        env_wrappers = self._env_wrappers if has_ours else None
        learned_log = LearnedLog.of(snapshot)
        return Policy(module_spec, weights, seed, trust_code=True, env_wrappers=env_wrappers, learned_log=learned_log)

    def kept(self, policy_id: str) -> Policy:
        """The same one until the weights change, for a script that asks for an action at every step."""
        if policy_id not in self._kept:
            self._kept[policy_id] = self.new(policy_id, seeded=True)
        return self._kept[policy_id]

    def continued(self, policy_id: str, earlier: object) -> Policy | None:
        """A copy of the kept one that goes on from the memory of an `earlier` one. None if that is no policy."""
        return with_memory_of(earlier, self.kept(policy_id)) if isinstance(earlier, Policy) else None

    def batch_policy(self, policy_id: str) -> BatchPolicy:
        return batch_policy_of(self.kept(policy_id))

    def has_memory(self, policy_id: str) -> bool:
        return has_memory(self.kept(policy_id))


def copies_of(snapshot: Checkpoint) -> ByPolicy:
    """All that decides what the policies do: their weights, their buffers and their observation statistics."""
    copies = {}
    for name, state in snapshot.policies.items():
        arrays = Weights.acting(state.arrays, 0).arrays
        copies[name] = {key: np.array(array) for key, array in arrays.items() if key != EXPLORATION}
    return copies


def checked(given: Mapping[str, Mapping[str, Any]], current: ByPolicy) -> ByPolicy:
    """Copies of the given arrays in the current ones' types. Any that does not fit refuses them all."""
    if not (isinstance(given, Mapping) and all(isinstance(arrays, Mapping) for arrays in given.values())):
        raise SpecError("set_weights takes {policy id: {name: array}}, as get_weights gives.")
    changes: ByPolicy = {}
    for policy, arrays in given.items():
        if policy not in current:
            raise SpecError(f"set_weights: there is no policy {policy!r}. The policies are {list(current)}.")
        for name, value in arrays.items():
            where = f"set_weights: {name!r} of {policy!r}"
            old = current[policy].get(name)
            if old is None:
                raise SpecError(f"{where} does not exist.{suggestion(str(name), current[policy])}")
            try:
                new = np.array(value, old.dtype)
            except (TypeError, ValueError):
                raise SpecError(f"{where} should be an array of numbers, not {value!r:.60}.") from None
            if new.shape != old.shape:
                raise SpecError(f"{where} should be {list(old.shape)} but is {list(new.shape)}.")
            if not (np.isfinite(new) | (new == old)).all():
                raise SpecError(f"{where} has NaN or an infinite value.")
            changes.setdefault(policy, {})[name] = new
    return changes
