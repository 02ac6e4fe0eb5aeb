"""Loading a policy from a checkpoint, or from a run's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_rl.config.settings import wrapper_items
from ray_rl.core import Weights
from ray_rl.core.errors import ConfigError
from ray_rl.envs.wrappers import find_wrappers
from ray_rl.learners.state import acting_weights
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.policy.agent import Policy
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import Choice, read_chosen
from ray_rl.storage.learned_log import LearnedLog


def load_policy(
    path: str | Path,
    *,
    policy_id: str | None = None,
    seed: int | None = None,
    trust_code: bool = False,
    wrapped: bool = False,
    **settings: Any,
) -> Policy:
    """The policy in a checkpoint, or in a run folder's best. `seed` seeds its exploration.

    A checkpoint holds no code. If the model had parts of your own, give them again as keywords
    (`model={"tokenizer": Mine}`, `env_wrappers=[Mine]`), or let them be imported by name with `trust_code=True`.
    `wrapped` says that your env has the run's `env_wrappers` already. Otherwise `Policy.wrap` applies them.
    If the checkpoint has several policies, `policy_id` names one.
    """
    given = settings.pop("env_wrappers", None)
    saved, choice = read_chosen(path, policy_id)
    module_spec, weights, _ = stored_network(saved, settings, policy_id, trust_code=trust_code)
    if given is not None:
        given = _checked_wrappers(given, module_spec.wrappers.names)
    return Policy(
        module_spec,
        weights,
        seed,
        wrapped=wrapped,
        trust_code=trust_code,
        env_wrappers=given,
        source=str(choice),
        learned_log=LearnedLog.of(saved),
    )


def _checked_wrappers(given: Any, stored_names: list[str]) -> list[Any]:
    """Their names may differ from the stored ones, since code can move, and a lambda has none."""
    try:
        items = wrapper_items(given)
    except ValueError as error:
        raise ConfigError(f"env_wrappers {error}.", "env_wrappers") from None
    if len(items) != len(stored_names):
        raise ConfigError(
            f"env_wrappers should list again the {len(stored_names)} that the policy learned behind, {stored_names}, "
            f"not {given!r:.100}.",
            "env_wrappers",
        )
    find_wrappers(items)
    return items


def read_policy(
    path: str | Path, settings: Mapping[str, Any], *, policy_id: str | None, trust_code: bool
) -> tuple[ModuleSpec, Weights, str, Choice]:
    """Read a stored policy and check that its weights fit its spec. Also returns its id, and where it is from."""
    saved, choice = read_chosen(path, policy_id)
    return *stored_network(saved, settings, policy_id, trust_code=trust_code), choice


def stored_network(
    saved: Checkpoint, settings: Mapping[str, Any], policy_id: str | None, *, trust_code: bool
) -> tuple[ModuleSpec, Weights, str]:
    """One of a checkpoint's policies, with its id."""
    policies = saved.policies | saved.pool
    if policy_id is None:
        policy_id = saved.default_policy
    if policy_id not in policies:
        problem = f"policy_id should be one of {list(policies)}, not {policy_id!r}."
        if policy_id is None:
            problem += " On the command line it is --policy-id."
        raise ConfigError(problem)
    state = policies[policy_id]
    module_spec = stored_module_spec(state, canonical(settings), trust_code=trust_code)
    weights = acting_weights(state, saved.iteration)
    BatchPolicy(module_spec, None, training=False).check(weights)
    return module_spec, weights, policy_id
