"""Multi-agent envs behind one interface: PettingZoo's AEC and parallel APIs, and RLlib's `MultiAgentEnv`.

They are recognised by their classes' names and their methods, so neither library is imported here.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ray_rl.core.scenario import Scenario
from ray_rl.envs.masks import mask_in
from ray_rl.envs.protocol import Envs, close_all
from ray_rl.envs.rendering import frame_rate
from ray_rl.envs.returned import as_env_fault, checked_flag, checked_reward, env_fault
from ray_rl.envs.turn import Agent, AgentObservation, Ending, Turn

COMMON = "__common__"  # the key of the info that belongs to no one agent, in RLlib's envs
_NOT_AGENTS = ("__all__", COMMON)
_RLLIB_WRAPPERS = {"PettingZooEnv": "env", "ParallelPettingZooEnv": "par_env"}  # and where each keeps the inner env


class MultiAgentAdapter(ABC):
    """One multi-agent env. Call `observe` after each `reset` or `act`; in between, `render` shows the outcome."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.last_infos: dict[Agent, Any] = {}  # of every agent that this episode has had
        self._present: Collection[Agent] = ()  # the agents that were in the episode at the last turn

    def reset(self, seed: int | None, **keywords: Any) -> Any:
        """`keywords` has any `options`, since an env need not take them."""
        self.last_infos = {}
        self._present = ()
        return self.env.reset(seed=seed, **keywords)

    @abstractmethod
    def act(self, actions: dict[Agent, Any]) -> None: ...

    @abstractmethod
    def observe(self) -> Turn: ...

    def possible_agents(self) -> list[Agent]:
        """The agents' ids, in an order that is the same in every process. Valid after a reset."""
        return list(getattr(self.env, "possible_agents", None) or self.env.agents)

    @abstractmethod
    def infos(self) -> Mapping[Agent, Any]:
        """Every agent's latest info dict."""

    def pending_rewards(self) -> dict[Agent, Any]:
        """Rewards that have been earned but that no turn has reported yet."""
        return {}

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def state(self) -> Any:
        return self.env.state()

    def state_space(self) -> Any:
        return getattr(self.env, "state_space", None)

    def render(self) -> Any:
        return self.env.render()

    def innermost(self) -> "MultiAgentAdapter":
        return self


class AdapterWrapper(MultiAgentAdapter):
    """The base of wrappers that work on turns, and so on every kind of multi-agent env."""

    def __init__(self, inner: MultiAgentAdapter) -> None:
        super().__init__(inner.env)
        self._wrapped = inner

    def reset(self, seed: int | None, **keywords: Any) -> None:
        self._wrapped.reset(seed, **keywords)

    def act(self, actions: dict[Agent, Any]) -> None:
        self._wrapped.act(actions)

    def observe(self) -> Turn:
        turn = self._wrapped.observe()
        self.last_infos = self._wrapped.last_infos
        return turn

    def possible_agents(self) -> list[Agent]:
        return self._wrapped.possible_agents()

    def infos(self) -> Mapping[Agent, Any]:
        return self._wrapped.infos()

    def pending_rewards(self) -> dict[Agent, Any]:
        return self._wrapped.pending_rewards()

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self._wrapped.spaces(agent)

    def state(self) -> Any:
        return self._wrapped.state()

    def state_space(self) -> Any:
        return self._wrapped.state_space()

    def render(self) -> Any:
        return self._wrapped.render()

    def innermost(self) -> MultiAgentAdapter:
        return self._wrapped.innermost()

    def close(self) -> None:
        close_all([self.env])


class AECAdapter(MultiAgentAdapter):
    """A PettingZoo AEC env: one agent acts at a time, and gets its reward when it is next selected.

    An agent that has been removed is never selected, so what it is paid afterwards is read from `env.rewards`.
    """

    def reset(self, seed: int | None, **keywords: Any) -> None:
        super().reset(seed, **keywords)
        self._removed: dict[Agent, Any] = {}  # each with any entry that the env left behind in `rewards`

    def act(self, actions: dict[Agent, Any]) -> None:
        (action,) = actions.values()
        self._present = list(self.env.agents)
        self.env.step(action)

    def infos(self) -> Mapping[Agent, Any]:
        return self.env.infos

    def pending_rewards(self) -> dict[Agent, Any]:
        env = self.env
        return {agent: env._cumulative_rewards[agent] for agent in env.agents if agent != env.agent_selection}

    def observe(self) -> Turn:
        turn = Turn()
        env = self.env
        if self._removed:
            turn.rewards = self._late_rewards()
        vanished = [agent for agent in self._present if agent not in env.agents]  # without their clean-up steps
        for agent in vanished:
            turn.rewards[agent] = env._cumulative_rewards.get(agent, 0.0)
            terminated = env.terminations.get(agent) or not env.truncations.get(agent)
            turn.endings[agent] = Ending(bool(terminated))
            turn.infos[agent] = env.infos.get(agent)
            self._removed[agent] = env.rewards.get(agent)
        while env.agents:
            agent = env.agent_selection
            if agent in turn.endings:
                raise RuntimeError(f"agent {agent!r} has ended but was selected again; step(None) should remove it")
            obs, reward, terminated, truncated, info = env.last()
            turn.rewards[agent] = reward
            turn.infos[agent] = info
            self.last_infos[agent] = info
            if terminated is not False or truncated is not False:
                terminated = checked_flag(0, terminated, "terminated", agent)
                truncated = checked_flag(0, truncated, "truncated", agent)
            if not (terminated or truncated):
                turn.observations[agent] = AgentObservation(obs, mask_in(info))
                return turn
            turn.endings[agent] = Ending(terminated, obs, mask_in(info))
            env.step(None)  # clean-up, which is no env step
            self._removed[agent] = env.rewards.get(agent)
        turn.over = Ending(terminated=True)
        return turn

    def _late_rewards(self) -> dict[Agent, Any]:
        for agent in self.env.agents:
            self._removed.pop(agent, None)  # it has come back
        rewards = {}
        for agent, reward in self.env.rewards.items():
            if agent in self._removed and reward != self._removed[agent]:
                rewards[agent] = reward
        self._removed |= dict.fromkeys(rewards)
        return rewards


class _DictAdapter(MultiAgentAdapter):
    """An env whose `reset` and `step` return dicts by agent."""

    def reset(self, seed: int | None, **keywords: Any) -> None:
        obs, infos = _dicts(super().reset(seed, **keywords), "reset", "observations", "infos")
        self._last: tuple[Any, ...] = (obs, {}, {}, {}, infos)

    def act(self, actions: dict[Agent, Any]) -> None:
        self._last = self.env.step(actions)

    def infos(self) -> Mapping[Agent, Any]:
        return self._last[-1]

    def observe(self) -> Turn:
        self._last = _dicts(self._last, "step", "observations", "rewards", "terminations", "truncations", "infos")
        obs, rewards, terminated, truncated, infos = self._last
        self.last_infos |= infos
        rewards = {agent: reward for agent, reward in rewards.items() if agent not in _NOT_AGENTS}
        turn = Turn(rewards=rewards, infos=infos)
        for name, flags in (("truncated", truncated), ("terminated", terminated)):  # a termination wins
            for agent, flag in flags.items():
                if flag is not False and checked_flag(0, flag, name, agent) and agent not in _NOT_AGENTS:
                    turn.endings[agent] = Ending(name == "terminated", obs.get(agent), mask_in(infos.get(agent)))
        for agent in obs:
            if agent not in turn.endings:
                turn.observations[agent] = AgentObservation(obs[agent], mask_in(infos.get(agent)))
        return turn


class ParallelAdapter(_DictAdapter):
    """A PettingZoo parallel env: all of `env.agents` act at once. One that leaves without a flag has terminated."""

    def observe(self) -> Turn:
        turn = super().observe()
        present = list(self.env.agents)
        for agent in self._present:
            if agent not in present:
                turn.endings.setdefault(agent, Ending(terminated=True))
        turn.observations = {agent: turn.observations[agent] for agent in present if agent in turn.observations}
        self._present = present
        if all(agent in turn.endings for agent in present):
            turn.over = Ending(terminated=True)
        elif not turn.observations:
            raise ValueError(f"env.agents is {present}, but none of them has an observation")
        return turn


class RLlibAdapter(_DictAdapter):
    """An RLlib env: agents that have an observation act next. The episode ends with "__all__" or its last agent."""

    def __init__(self, env: Any, inner: MultiAgentAdapter | None = None) -> None:
        """`inner` is the PettingZoo env inside a subclass of one of RLlib's wrappers, which misreport it."""
        super().__init__(env)
        self._inner = inner

    def observe(self) -> Turn:
        turn = super().observe()
        _, _, terminated, truncated, _ = self._last
        self._present = {*self._present, *turn.observations} - turn.endings.keys()
        emptied = bool(turn.endings) and not self._present
        if terminated.get("__all__") or truncated.get("__all__") or emptied:
            turn.over = Ending(bool(terminated.get("__all__")))
            for agent, each in turn.observations.items():
                turn.endings[agent] = Ending(turn.over.terminated, each.obs, each.mask)
            turn.observations = {}
        return turn

    def possible_agents(self) -> list[Agent]:
        if self._inner:
            return self._inner.possible_agents()
        env = self.env
        unordered = getattr(self.env, "_agent_ids", None)
        agents = list(env.possible_agents or env.agents or unordered or env.observation_spaces or self._last[0])
        return sorted(agents, key=str) if unordered else agents

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self.env.get_observation_space(agent), self.env.get_action_space(agent)

    def state(self) -> Any:
        return (self._inner or self.env).state()

    def state_space(self) -> Any:
        return self._inner.state_space() if self._inner else super().state_space()

    def render(self) -> Any:
        return (self._inner or self.env).render()


def _dicts(returned: Any, method: str, *names: str) -> tuple[Any, ...]:
    if isinstance(returned, tuple) and len(returned) == len(names):
        returned = (*returned[:-1], returned[-1] or {})
        if {*map(type, returned)} == {dict} or all(isinstance(part, Mapping) for part in returned):
            return returned
    raise TypeError(f"{method}() should return ({', '.join(names)}), each a dict by agent")


def adapter_for(env: Any) -> MultiAgentAdapter | None:
    """The adapter for a multi-agent env, or None for any other."""
    if isinstance(env, MultiAgentAdapter):
        return env
    rllib = {cls.__name__: cls for cls in type(env).__mro__ if cls.__module__.startswith("ray.rllib.env")}
    for name, attribute in _RLLIB_WRAPPERS.items():
        if name in rllib:
            inner = adapter_for(getattr(env, attribute))
            plain = all(getattr(type(env), method) is getattr(rllib[name], method) for method in ("reset", "step"))
            return inner if plain else RLlibAdapter(env, inner)
    if "MultiAgentEnv" in rllib:
        return RLlibAdapter(env)
    space = getattr(type(env), "observation_space", None)
    if callable(space):  # a method that takes the agent
        return AECAdapter(env) if hasattr(type(env), "last") else ParallelAdapter(env)
    return None


class Turns(NamedTuple):
    """Multi-agent envs' answers."""

    by_env: dict[int, Turn]

    @property
    def ids(self) -> Sequence[int]:
        return list(self.by_env)

    def turns(self) -> dict[int, Turn]:
        return self.by_env


class MultiAgentEnvs(Envs):
    """Several copies of one multi-agent env. An env's action is a dict by agent.

    `receive` takes a turn-based env's clean-up steps, which remove its agents. So render an env before that.
    """

    def __init__(self, envs: Sequence[Any]) -> None:
        self.instances = [env.env if isinstance(env, AdapterWrapper) else env for env in envs]
        self.size = len(envs)
        self.adapters = list(filter(None, map(adapter_for, envs)))
        self._asked: Sequence[int] = ()

    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        for place, index in enumerate(ids):
            with as_env_fault(index, "reset"):
                self.adapters[index].reset(None if seeds is None else seeds[place])
        self._asked = ids

    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        for index, scenario in zip(ids, scenarios, strict=True):
            with as_env_fault(index, "reset"):
                self.adapters[index].reset(**scenario.keywords())
        self._asked = ids

    def send(self, ids: Sequence[int], actions: Sequence[dict[Agent, Any]]) -> None:
        """The envs are stepped back to back, so that their code stays in the CPU's cache."""
        for index, chosen in zip(ids, actions, strict=True):
            try:
                self.adapters[index].act(chosen)
            except Exception as error:
                raise env_fault(index, "step", error) from error
        self._asked = ids

    def receive(self) -> Turns:
        asked = self._asked
        self._asked = ()
        turns = {}
        for index in asked:
            try:
                turn = self.adapters[index].observe()
            except Exception as error:
                raise env_fault(index, "step", error) from error
            turn.rewards = {agent: checked_reward(index, reward, agent) for agent, reward in turn.rewards.items()}
            turns[index] = turn
        return Turns(turns)

    def joint_action(self, actions: dict[Agent, Any]) -> dict[Agent, Any]:
        return actions

    def pending_rewards(self, index: int) -> dict[Agent, Any]:
        return self.adapters[index].pending_rewards()

    def state(self, index: int) -> Any:
        with as_env_fault(index, "state"):
            return self.adapters[index].state()

    def render(self, index: int) -> Any:
        return self.adapters[index].render()

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        return self.instances[index], self.adapters[index].last_infos

    def frame_rate(self) -> float:
        return frame_rate(self.adapters[0].env)
