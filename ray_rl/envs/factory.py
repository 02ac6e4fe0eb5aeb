"""Making a runner's envs, whichever kind they turn out to be, and inspecting one to learn its spaces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from ray_rl.core.errors import ConfigError, EnvError, EnvFault, summary
from ray_rl.envs.batched import is_batched
from ray_rl.envs.masks import MASK, mask_hiders, mask_in, pass_on_hidden_masks
from ray_rl.envs.multi_agent import MultiAgentEnvs, adapter_for
from ray_rl.envs.protocol import Envs, close_all
from ray_rl.envs.providers import with_minigrid_codes
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.sharing import Claim
from ray_rl.envs.single_agent import EnvList, SingleAgentEnvs
from ray_rl.envs.sole import keep, sole_of
from ray_rl.envs.source import EnvSource
from ray_rl.envs.turn import Agent, AgentObservation
from ray_rl.envs.vector import VectorEnvAdapter
from ray_rl.envs.wrappers.agent_masks import with_agent_masks
from ray_rl.envs.wrappers.endings import time_limit
from ray_rl.envs.wrappers.needed import WrapperWatch

_STATISTICS = {"observations": "obs_rms", "rewards": "return_rms"}  # where Gymnasium's wrappers and their kin keep them


@dataclass(frozen=True)
class EnvInfo:
    """An env's spaces and first observations, from making and resetting it once. A single agent has the id None."""

    source: EnvSource
    spaces: dict[Agent, tuple[Any, Any]]  # observation and action
    first: dict[Agent, AgentObservation]  # of the agents that act first
    masks_in_info: bool
    vector_size: int | None = None
    running_statistics: dict[str, str] = field(default_factory=dict)  # the wrapper that normalises each kind of value
    evident_wrappers: Sequence[int] = ()  # see `NeededWrappers`
    frame_rate: float = 0.0
    time_limit: int = 0  # in env steps, or 0 if the env declares none
    declared_observations: Any = None  # a single agent's space, as the env has it

    @property
    def multi_agent(self) -> bool:
        return None not in self.spaces


def make_envs(make: Callable[[int], Any], count: int, name: str) -> SingleAgentEnvs | MultiAgentEnvs:
    """`count` envs from `make(vector_index)`, or one vector env if that is what it makes.

    If it gives an env that exists only once, the caller has the turn on that.
    """
    claim = Claim(name)
    made: list[Any] = []

    def make_own(index: int) -> Any:
        env = make(index)
        sole = sole_of(env)
        claim.add(env, shared=bool(sole))  # if it is another's, it stays open
        if sole:
            claim.owns = False
            sole.take_turn()
        else:
            made.append(env)
        pass_on_hidden_masks(env)
        return env

    try:
        envs = _of_their_kind(make_own, count, name)
    except BaseException:
        close_all(made)
        claim.release()
        raise
    envs.claim = claim
    return envs


def _of_their_kind(make: Callable[[int], Any], count: int, name: str) -> SingleAgentEnvs | MultiAgentEnvs:
    first = make(0)
    if is_batched(first):
        if isinstance(first, VectorEnv) and not hasattr(first, "single_observation_space"):
            raise ConfigError(
                f"{name} gave a vector env with no single_observation_space. If SuperSuit made it from a "
                "PettingZoo env, give that env itself.",
                "env",
            )
        return VectorEnvAdapter(first)
    if adapter_for(first) is not None:
        envs = [first, *map(make, range(1, count))]
        return MultiAgentEnvs([with_agent_masks(env) for env in envs])
    for needed in ("reset", "step", "observation_space", "action_space"):
        if getattr(first, needed, None) is None:
            raise ConfigError(f"{name} gave {first!r:.60}, which is not an env: it has no {needed}.", "env")
    return EnvList([first, *map(make, range(1, count))])


def inspect_env(source: EnvSource, kept_for: int | None = None) -> EnvInfo:
    """The env is closed afterwards, unless it is `kept_for` the runner with this worker index."""
    watch = WrapperWatch()
    render_modes = () if kept_for is None else source.shared_render_modes
    env = source.make(kept_for or 0, 0, render_modes, watch.look)
    with closing(make_envs(lambda _: env, 1, source.name)) as envs:
        info = replace(describe(source, envs), evident_wrappers=watch.evident())
        if kept_for is not None and envs.claim and envs.claim.owns:
            envs.claim.owns = False
            keep(source, kept_for, env)
    return info


def describe(source: EnvSource, envs: Envs) -> EnvInfo:
    """It resets the first of the envs."""
    try:
        if isinstance(envs, SingleAgentEnvs):
            info = _inspect_single_agent(source, envs)
        else:
            assert isinstance(envs, MultiAgentEnvs)
            info = _inspect_multi_agent(source, envs)
    except EnvFault as fault:
        raise first_reset_error(source, fault) from fault.__cause__
    env = envs.instances[0]
    with _member_in_this_process(None if source.once else env) as member:
        if hiders := mask_hiders(member):
            raise ConfigError(
                f"in the members of {source.name}, {type(hiders[0]).__name__} hides the {MASK!r}, and they are in "
                "other processes. Remove it, since the model takes a Dict, or wrap the vector env instead.",
                "env",
            )
        statistics = _running_statistics([*layers_of(env), *layers_of(member)])
    return replace(info, running_statistics=statistics, frame_rate=envs.frame_rate(), time_limit=time_limit(env))


def _running_statistics(layers: Sequence[Any]) -> dict[str, str]:
    """Statistics that have been frozen are the same in every env, so they do not count."""
    wrappers = {}
    for layer in layers:
        for kind, attribute in _STATISTICS.items():
            if attribute in getattr(layer, "__dict__", {}) and getattr(layer, "update_running_mean", True):
                wrappers[kind] = type(layer).__name__
    return wrappers


@contextmanager
def _member_in_this_process(env: Any) -> Iterator[Any]:
    """One more member of a vector env whose own are in other processes, to see its wrappers. Otherwise None."""
    if isinstance(env, VectorEnv) and isinstance(env.unwrapped, AsyncVectorEnv):
        with closing(env.unwrapped.env_fns[0]()) as member:
            yield member
    else:
        yield None


def first_reset_error(source: EnvSource, fault: EnvFault) -> EnvError:
    return EnvError(f"{source.name}, at its first reset: {fault}")


def _inspect_single_agent(source: EnvSource, envs: SingleAgentEnvs) -> EnvInfo:
    envs.reset([0], seeds=[0])
    first = envs.receive().turns()[0].observations[None]
    size = envs.size if envs.in_lockstep else None
    spaces = with_minigrid_codes(envs.observation_space, first.obs), envs.action_space
    agents = getattr(getattr(envs.instances[0], "unwrapped", None), "n_agents", None)
    if all(isinstance(space, Tuple) and len(space) == agents for space in spaces):
        raise ConfigError(f"{source.name} has {agents} agents. Add env_wrappers: [agents_from_tuple].", "env")
    return EnvInfo(
        source,
        {None: spaces},
        {None: first},
        masks_in_info=first.mask is not None,
        vector_size=size,
        declared_observations=envs.observation_space,
    )


def _inspect_multi_agent(source: EnvSource, envs: MultiAgentEnvs) -> EnvInfo:
    envs.reset([0], seeds=[0])
    first = envs.receive().turns()[0].observations
    adapter = envs.adapters[0]
    masks = [mask_in(info) for info in adapter.infos().values()]
    masks += [observation.mask for observation in first.values()]
    spaces = {}
    for agent in [*adapter.possible_agents(), *first]:
        try:
            spaces[agent] = adapter.spaces(agent)
        except Exception as error:
            raise ConfigError(f"{source.name} has no spaces for agent {agent!r}. {summary(error)}", "env") from error
    if not spaces:
        raise ConfigError(f"{source.name} has no agents: possible_agents is empty.", "env")
    return EnvInfo(source, spaces, first, masks_in_info=any(mask is not None for mask in masks))


def state_space(source: EnvSource) -> Any:
    """The space of a multi-agent env's `state()`. If the env declares none, it follows from the first state."""
    with closing(make_envs(lambda index: source.make(0, index), 1, source.name)) as envs:
        assert isinstance(envs, MultiAgentEnvs)
        envs.reset([0], seeds=[0])
        envs.receive()
        try:
            adapter = envs.adapters[0]
            state = adapter.state()
            declared = adapter.state_space()
            return declared if isinstance(declared, Space) else _space_like(state)
        except Exception as error:
            raise ConfigError(
                f"model.critic_input is state, but {source.name} has no state() that gives arrays ({summary(error)}). "
                "Use critic_input: all, which shows the critic every agent's observation.",
                "model.critic_input",
            ) from error


def _space_like(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Dict({key: _space_like(inner) for key, inner in value.items()})
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it gave {value!r:.60}")
    return Box(0, 255, array.shape, np.uint8) if array.dtype == np.uint8 else Box(-np.inf, np.inf, array.shape)
