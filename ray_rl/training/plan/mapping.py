"""Which agents use which policies, found at start-up by trying the mapping on the agents that an env lists."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from ray_rl.config.settings import RunnerSettings
from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.sampling.mapping import SETTING, PolicyMapping, policy_with
from ray_rl.envs.factory import EnvInfo, first_reset_error
from ray_rl.envs.turn import Agent
from ray_rl.modules.module_spec import ModuleSpec, space_mismatch
from ray_rl.training.plan.statistics import refuse_env_statistics

logger = logging.getLogger(__name__)

_TRIAL_EPISODES = 256  # a mapping may depend on the episode, so it is tried on several


@dataclass(frozen=True)
class ResolvedMapping:
    """How one pool assigns policies: by the user's function or table (`rule`), or without one by the agents' spaces."""

    rule: Any
    policies_of: dict[Agent, list[str]]  # the policies that each known agent was seen to get
    reads_context: bool = False  # the rule looks at the episode or the worker

    @property
    def table(self) -> dict[Agent, str] | None:
        """Each agent's policy, if that is the same in every episode."""
        if self.reads_context or any(len(policies) != 1 for policies in self.policies_of.values()):
            return None
        return {agent: policies[0] for agent, policies in self.policies_of.items()}

    def agents_of(self, policy: str) -> list[Agent]:
        return [agent for agent, policies in self.policies_of.items() if policy in policies]


def resolve_mapping(
    pool: RunnerSettings, env: EnvInfo, policies: list[str], runners: int, like: Mapping[str, ModuleSpec] | None = None
) -> ResolvedMapping:
    """`policies` is empty when the user named none. `like` has policies that were made from agents' spaces."""
    rule = pool.multiagent.policy_mapping_fn
    if not env.multi_agent:
        if pool.given("multiagent"):
            raise ConfigError(f"multiagent is given, but {env.source.name} is a single-agent env.", "multiagent")
        if policies and DEFAULT_POLICY not in policies:
            raise ConfigError(f"{env.source.name} is a single-agent env, but the policies are {policies}.", "env")
        return ResolvedMapping(None, {None: [DEFAULT_POLICY]})
    if like:
        return ResolvedMapping(None, {agent: [policy_with(own, like)] for agent, own in env.spaces.items()})
    if rule is None and not policies:
        return ResolvedMapping(None, _by_spaces(env))
    if rule is None:
        if len(policies) > 1 and not {str(agent) for agent in env.spaces} <= set(policies):
            raise ConfigError(f"with the policies {policies}, {SETTING} must say which agent uses which.", "multiagent")
        rule = str if len(policies) > 1 else lambda agent: policies[0]
    mapping = PolicyMapping(rule, policies)
    if isinstance(rule, Mapping) and (stray := {*map(str, rule)} - {*map(str, env.spaces)}):
        logger.warning("%s names the agent %r, which %s does not list.", SETTING, min(stray), env.source.name)
    workers = range(min(runners, 1), runners + 1)
    episodes = np.random.default_rng(0).integers(2**31, size=max(_TRIAL_EPISODES, len(workers))).tolist()
    trials = list(zip(episodes, cycle(workers), strict=False))
    seen = {agent: sorted({mapping(agent, *trial) for trial in trials}) for agent in env.spaces}
    return ResolvedMapping(rule, seen, mapping.reads_context)


def self_play_mapping(env: EnvInfo, policies: list[str]) -> ResolvedMapping:
    """Any policy may get any seat. The runners deal them out."""
    (first, spaces), *others = env.spaces.items()
    if not others:
        raise ConfigError(f"self_play needs a game of several agents, but {env.source.name} has one.", "self_play")
    for agent, own in others:
        if problem := space_mismatch(spaces, own, f"agent {first!r}", f"agent {agent!r}"):
            raise ConfigError(f"with self_play, one policy takes every seat. But {problem}.", "self_play")
    return ResolvedMapping(None, dict.fromkeys(env.spaces, policies))


def check_fit(module_specs: Mapping[str, ModuleSpec], env: EnvInfo, mapping: ResolvedMapping, env_name: str) -> None:
    """Refuse an env in which some agent gets a policy that cannot act for it, or whose first observations are wrong."""
    refuse_env_statistics(env, module_specs)
    for agent, names in mapping.policies_of.items():
        for name in names:
            if name not in module_specs:  # it is scripted
                continue
            who = env_name if agent is None else f"agent {agent!r} of {env_name}"
            policy = "the policy" if agent is None else f"its policy {name!r}"
            if problem := module_specs[name].mismatch(env.spaces[agent], who, policy):
                raise ConfigError(f"{problem}.", "env" if agent is None else "multiagent")
            if agent in env.first:
                try:
                    module_specs[name].observations.stack([env.first[agent].obs], [env.first[agent].mask])
                except EnvFault as fault:
                    named = fault if agent is None else EnvFault(0, f"for agent {agent!r}, {fault}")
                    raise first_reset_error(env.source, named) from None


def _by_spaces(env: EnvInfo) -> dict[Agent, list[str]]:
    """Agents with equal spaces share a policy, which is named after the first of them if there are several."""
    firsts = {}
    for agent, own in env.spaces.items():
        firsts[agent] = next(other for other, theirs in env.spaces.items() if theirs == own)
    several = len(set(firsts.values())) > 1
    return {agent: [str(first) if several else DEFAULT_POLICY] for agent, first in firsts.items()}
