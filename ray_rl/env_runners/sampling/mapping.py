"""Which policy an agent uses."""

import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ray_rl.config import code
from ray_rl.core.errors import ConfigError, suggestion, user_traceback
from ray_rl.envs.multi_agent import MultiAgentEnvs
from ray_rl.envs.turn import Agent
from ray_rl.modules.module_spec import ModuleSpec

SETTING = "multiagent.policy_mapping_fn"
_REMEMBERED = 4096  # agents


class _Context:
    """What a mapping function is told of the episode or the worker. It notes whether the function looks."""

    def __init__(self, mapping: "PolicyMapping", **facts: int) -> None:
        self._mapping = mapping
        self._facts = facts

    def __getattr__(self, name: str) -> int:
        if name not in self._facts:
            raise AttributeError(f"there is no {name!r} here, only {' and '.join(self._facts)}")
        self._mapping.reads_context = True
        return self._facts[name]

    def __hash__(self) -> int:
        return getattr(self, next(iter(self._facts)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Context) and hash(self) == hash(other)

    def __repr__(self) -> str:
        return f"{next(iter(self._facts))}={hash(self)}"


class PolicyMapping:
    """The user's function or table. A function gets as many of `(agent, episode, worker)` as it takes."""

    def __init__(self, rule: Any, policies: list[str]) -> None:
        self._rule = code.resolve(rule, SETTING)
        self._policies = policies
        if isinstance(self._rule, Mapping):  # keys from a file may be text for a number, or the reverse
            self._rule = {str(agent): policy for agent, policy in self._rule.items()}
        elif not callable(self._rule):
            raise ConfigError(f"{SETTING} should be a function or a table, not {self._rule!r:.60}.", SETTING)
        self.reads_context = False
        self._positional, self._keywords = _wanted(self._rule)

    def __call__(self, agent: Agent, episode_id: int, worker_index: int) -> str:
        if isinstance(self._rule, dict):
            if str(agent) not in self._rule:
                raise ConfigError(f"{SETTING} has no policy for agent {agent!r}.", SETTING)
            policy = self._rule[str(agent)]
        else:
            episode = _Context(self, id_=episode_id, episode_id=episode_id)  # RLlib's two names for it
            extras = {"episode": episode, "worker": _Context(self, worker_index=worker_index)}
            try:
                arguments = (agent, *extras.values())[: self._positional]
                policy = self._rule(*arguments, **{name: extras[name] for name in self._keywords})
            except Exception as error:
                raise ConfigError(f"{SETTING} failed for agent {agent!r}.\n{user_traceback(error)}", SETTING) from error
        if policy is None:
            raise ConfigError(f"{SETTING} gives agent {agent!r} None, not a policy's id.", SETTING)
        if self._policies and str(policy) not in self._policies:
            hint = suggestion(str(policy), self._policies) or f" They are {self._policies}."
            raise ConfigError(
                f"{SETTING} gives agent {agent!r} {policy!r}, which is not among the policies.{hint}", SETTING
            )
        return str(policy)


def policy_with(spaces: tuple[Any, Any], module_specs: Mapping[str, ModuleSpec]) -> str:
    """The policy with these spaces, or else one that fits them, or else the first, which the caller then refuses."""
    return min(
        module_specs,
        key=lambda name: (module_specs[name].spaces != spaces, bool(module_specs[name].mismatch(spaces))),
    )


class CheckedMapping:
    """A runner's policy mapping. It checks each new pairing's spaces, since an env may add agents it never listed."""

    def __init__(
        self,
        rule: Any,
        policies: list[str],
        module_specs: dict[str, ModuleSpec],
        envs: MultiAgentEnvs,
        worker_index: int,
    ) -> None:
        self._mapping = None if rule is None else PolicyMapping(rule, policies)
        self._module_specs = module_specs
        self._adapters = envs.adapters
        self._worker_index = worker_index
        self._by_spaces = lru_cache(_REMEMBERED)(self._policy_by_spaces)
        self._check = lru_cache(_REMEMBERED)(self._check_spaces)

    def __call__(self, env: int, agent: Agent, episode_id: int) -> str:
        policy = self._mapping(agent, episode_id, self._worker_index) if self._mapping else self._by_spaces(env, agent)
        if policy in self._module_specs:  # a scripted one takes any spaces
            self._check(env, agent, policy)
        return policy

    def _policy_by_spaces(self, env: int, agent: Agent) -> str:
        return policy_with(self._adapters[env].spaces(agent), self._module_specs)

    def _check_spaces(self, env: int, agent: Agent, policy: str) -> None:
        spaces = self._adapters[env].spaces(agent)
        if problem := self._module_specs[policy].mismatch(spaces, f"agent {agent!r}", f"its policy {policy!r}"):
            raise ConfigError(f"{problem}.", "multiagent")


def _wanted(function: Any) -> tuple[int, list[str]]:
    """How many arguments to pass by position, and which by name. Other defaults are left alone."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return 1, []
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return 3, []
    by_position = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positional = max(sum(p.default is p.empty for p in by_position), 1)
    return positional, [p.name for p in parameters[positional:] if p.name in ("episode", "worker")]
