"""An episode so far, with the getters of RLlib's episodes, for callbacks and connectors that expect those."""

import time
import uuid
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from copy import copy, deepcopy
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np

from ray_rl.core import tree
from ray_rl.core.attributes import copied

# An episode forgets its oldest values of each kind beyond these limits.
MOST_STEPS = 100_000
MOST_BYTES = 1 << 26
_KINDS = ("observations", "infos", "actions", "rewards")
_A_RECORD = (
    "an episode is a record, and changing it would not change what is learned. "
    "Change rewards, observations or endings in a wrapper in env_wrappers"
)
_FIXED = {*_KINDS, "is_terminated", "is_truncated", "total_reward"}


class _Record(list[Any]):
    """What `episode.rewards` and its kin give."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_A_RECORD)

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = set = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Series:
    """One value for each step, by its number from the episode's start or, if negative, from the end."""

    def __init__(self) -> None:
        self._values: deque[Any] = deque(maxlen=MOST_STEPS)
        self.count = 0

    def append(self, value: Any) -> None:
        if self.count < 2:  # a step's info often has more than the reset's
            size = sum(getattr(leaf, "nbytes", 8) for leaf in tree.leaves(value))
            fitting = max(MOST_BYTES // (size or 1), 2)
            self._values = deque(self._values, min(fitting, MOST_STEPS))
        self._values.append(value)
        self.count += 1

    def add_to_last(self, amount: float) -> None:
        self._values[-1] += amount

    def since(self, step: int) -> "_Series":
        """Its values from this step on, numbered from 0."""
        rest = _Series()
        rest.count = self.count - step
        kept = min(rest.count, len(self._values))
        rest._values = deque(self._values[-back] for back in range(kept, 0, -1))
        return rest

    def get(self, indices: Any, fill: Any, *, from_the_end: bool = True) -> Any:
        """Unless `from_the_end`, negative numbers are those of steps before the episode."""

        def step(index: int) -> int:
            return index + self.count if index < 0 and from_the_end else index

        if isinstance(indices, list):
            return [self._at(step(index), fill) for index in indices]
        if not isinstance(indices, slice | None):
            return self._at(step(indices), fill)
        span = indices or slice(None)
        first = self.count - len(self._values)
        if span.start is None and first:
            warnings.warn("So long an episode has only its latest steps for a callback to read.", stacklevel=4)
        if (span.step or 1) < 0:
            return [self._at(at, fill) for at in range(*span.indices(self.count)) if at >= first]
        start = first if span.start is None else step(span.start)
        stop = self.count if span.stop is None else step(span.stop)
        chosen = range(start, stop, span.step or 1)
        kept = list(self._values) if len(chosen) > 100 else self._values  # a deque is slow in its middle
        if fill is None:
            chosen = range(max(start, 0), min(stop, self.count), chosen.step)
        return [kept[at - first] if first <= at < self.count else self._at(at, fill) for at in chosen]

    def _at(self, step: int, fill: Any) -> Any:
        if not 0 <= step < self.count:
            if fill is None:
                raise IndexError(f"the episode has {self.count} of these, so there is no such step")
            if self._values and hasattr(self._values[-1], "shape"):
                return self._values[-1] * 0 + fill
            return fill
        if self.count - step > len(self._values):
            raise IndexError(f"so long an episode keeps only its last {len(self._values):,} of these")
        return self._values[step - self.count]


def _getter(kind: str) -> Callable[..., Any]:
    def get(self: "EpisodeHistory", indices: Any = None, *arguments: Any, **options: Any) -> Any:
        return self._get(kind, indices, *arguments, **options)

    return get


def _last(kind: str) -> Callable[..., Any]:
    def last_for(self: "EpisodeHistory", agent_id: Any = None) -> Any:
        series = self._of_agent(agent_id)._series[kind]
        return series.get(-1, None) if series.count else None

    return last_for


class EpisodeHistory:
    """A single agent's episode. Observations and infos start at the reset, so there is one more of them."""

    get_observations, get_infos, get_actions, get_rewards = map(_getter, _KINDS)
    last_observation_for, last_info_for, last_action_for, last_reward_for = map(_last, _KINDS)
    last_raw_obs_for = last_observation_for

    t_started = 0  # an episode is whole, except as `take_chunk` gives it
    env_t_started = 0
    total_reward = 0.0
    is_terminated = False
    is_truncated = False

    def __init__(self, agent_id: Hashable = None, module_id: str | None = None) -> None:
        self.agent_id = agent_id
        self.module_id = module_id
        self.id_: Hashable = uuid.uuid4().hex
        self.episode_id: Hashable = self.id_
        self.t = 0
        self._taken = 0  # the steps that chunks have had
        self._taken_reward = 0.0
        self.custom_data: dict[Any, Any] = {}
        self.custom_metrics: dict[str, Any] = {}
        self.hist_data: dict[str, Any] = {}
        self.user_data = self.custom_data
        self._timestep_data: dict[str, list[Any]] = defaultdict(list)
        self._series = {kind: _Series() for kind in _KINDS}
        self._began = time.perf_counter()

    def add_reset(self, obs: Any, info: Any) -> None:
        self._began = time.perf_counter()
        self._add(observations=obs, infos=info)

    def add_step(self, action: Any, obs: Any, reward: Any, info: Any) -> None:
        self.t += 1
        self._earn(sum(reward.values()) if isinstance(reward, Mapping) else reward)
        self._add(observations=obs, infos=info, actions=action, rewards=reward)

    def end(self) -> None:
        """An episode that neither terminated nor was truncated by its env has reached evaluation's limit."""
        self.set_ending(terminated=self.is_terminated, truncated=self.is_truncated or not self.is_terminated)

    def set_ending(self, *, terminated: bool, truncated: bool) -> None:
        vars(self).update(is_terminated=terminated, is_truncated=truncated)

    def take_chunk(self) -> Self:
        """The steps since the last chunk, as an episode of their own."""
        chunk = copy(self)
        chunk.t_started = self._taken
        chunk.env_t_started = self._taken
        chunk._series = {kind: series.since(self._taken) for kind, series in self._series.items()}
        chunk._earn(-self._taken_reward)
        self._taken = self.t
        self._taken_reward = self.total_reward
        return chunk

    def __len__(self) -> int:
        return self.t - self.t_started

    def __bool__(self) -> bool:
        return True

    @property
    def length(self) -> int:
        return self.t

    env_t = length

    @property
    def is_done(self) -> bool:
        return self.is_terminated or self.is_truncated

    def env_steps(self) -> int:
        return len(self)

    def agent_steps(self) -> int:
        return len(self)

    def get_return(self) -> float:
        return self.total_reward

    def get_duration_s(self) -> float:
        return time.perf_counter() - self._began

    def add_temporary_timestep_data(self, key: str, data: Any) -> None:
        self._timestep_data[key].append(data)

    def get_temporary_timestep_data(self, key: str) -> list[Any]:
        return self._timestep_data[key]

    def __getattr__(self, name: str) -> Any:
        if name in _KINDS:
            values = self._get(name, None)
            if isinstance(values, dict):
                return MappingProxyType({agent: _Record(own) for agent, own in values.items()})
            return _Record(values)
        if name.startswith(("set_", "add_env_")):
            raise AttributeError(f"{name}: {_A_RECORD}")
        raise AttributeError(f"ray_rl's episodes have no {name!r}. Its manual lists their getters")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED:
            raise AttributeError(f"{name}: {_A_RECORD}")
        object.__setattr__(self, name, value)

    def _earn(self, reward: float) -> None:
        vars(self)["total_reward"] = self.total_reward + reward

    def _add(self, **values: Any) -> None:
        for kind, value in values.items():  # an env may go on to change what it returned
            kept = deepcopy(value) if kind == "observations" else copied(value)
            if kind in ("observations", "actions"):
                for leaf in tree.leaves(kept):
                    if isinstance(leaf, np.ndarray):
                        leaf.flags.writeable = False
            self._series[kind].append(kept)

    def _get(self, kind: str, indices: Any, *, fill: Any = None, neg_index_as_lookback: bool = False) -> Any:
        return self._series[kind].get(indices, fill, from_the_end=not neg_index_as_lookback)

    def _of_agent(self, agent: Any) -> "EpisodeHistory":
        return self


class MultiAgentHistory(EpisodeHistory):
    """Each step's values are dicts by agent. `agent_episodes` has each agent's own steps."""

    def __init__(self, policy_of: Callable[[Hashable], str | None] = lambda agent: None) -> None:
        super().__init__()
        self.agent_episodes: dict[Hashable, EpisodeHistory] = {}
        self.module_for = policy_of
        self.policy_for = policy_of
        self._open: dict[Hashable, list[Any]] = {}  # each agent's last action, and its reward since
        self._early: dict[Hashable, float] = {}  # what each agent was paid before its first action
        self._returns: dict[Hashable, float] = {}

    def add_reset(self, obs: Any, info: Any) -> None:
        super().add_reset(obs, info)
        self._add_to_agents(obs, info)

    def end_for(self, agent: Hashable, *, terminated: bool) -> None:
        if own := self.agent_episodes.get(agent):
            if agent in self._open:  # it got no final observation
                self._add_to_agents({agent: own.get_observations(-1)}, {})
            own.set_ending(terminated=terminated, truncated=not terminated)

    def add_step(self, action: Any, obs: Any, reward: Any, info: Any) -> None:
        super().add_step(action, obs, reward, info)
        self._open |= {agent: [own, self._early.pop(agent, 0.0)] for agent, own in action.items()}
        self._pay(reward)
        self._add_to_agents(obs, info)

    def add_rewards(self, rewards: Mapping[Hashable, float]) -> None:
        """Those that came with no step: at the reset, or when the episode was cut short."""
        self._earn(sum(rewards.values()))
        self._pay(rewards)

    def take_chunk(self) -> Self:
        chunk = super().take_chunk()
        chunk.agent_episodes = {agent: own.take_chunk() for agent, own in self.agent_episodes.items()}
        return chunk

    def end(self) -> None:
        for agent, own in self.agent_episodes.items():
            if not own.is_done:
                self.end_for(agent, terminated=self.is_terminated)
        for agent, own in self.agent_episodes.items():  # one that never acted has no step to hold its rewards
            own._earn(self._early.pop(agent, 0.0))
        super().end()

    @property
    def agent_ids(self) -> set[Hashable]:
        return set(self.agent_episodes)

    @property
    def agent_rewards(self) -> dict[tuple[Hashable, str | None], float]:
        returns = dict.fromkeys(self.agent_episodes, 0.0) | self._returns
        return {(agent, self.policy_for(agent)): total for agent, total in returns.items()}

    def get_agents(self) -> list[Hashable]:
        return list(self.agent_episodes)

    def get_agents_that_stepped(self) -> set[Hashable]:
        return set(self.get_observations(-1))

    def get_agents_to_act(self) -> set[Hashable]:
        return {agent for agent in self.get_observations(-1) if not self.agent_episodes[agent].is_done}

    def get_terminateds(self) -> dict[Hashable, bool]:
        by_agent = {agent: own.is_terminated for agent, own in self.agent_episodes.items()}
        return by_agent | {"__all__": self.is_terminated}

    def get_truncateds(self) -> dict[Hashable, bool]:
        by_agent = {agent: own.is_truncated for agent, own in self.agent_episodes.items()}
        return by_agent | {"__all__": self.is_truncated}

    def agent_steps(self) -> int:
        return sum(map(len, self.agent_episodes.values()))

    def _pay(self, rewards: Mapping[Hashable, float]) -> None:
        """A reward goes to the agent's last action, or to its first if it has yet to act."""
        for agent, reward in rewards.items():
            self._returns[agent] = self._returns.get(agent, 0.0) + reward
            own = self.agent_episodes.get(agent)
            if agent in self._open:
                self._open[agent][1] += reward
            elif own and own.t:
                own._series["rewards"].add_to_last(reward)
                own._earn(reward)
            else:
                self._early[agent] = self._early.get(agent, 0.0) + reward

    def _add_to_agents(self, obs: Mapping[Hashable, Any], info: Mapping[Hashable, Any]) -> None:
        for agent, own in obs.items():
            if agent not in self.agent_episodes:
                self.agent_episodes[agent] = EpisodeHistory(agent, self.policy_for(agent))
                self.agent_episodes[agent].add_reset(own, info.get(agent, {}))
            elif agent in self._open:
                action, reward = self._open.pop(agent)
                self.agent_episodes[agent].add_step(action, own, reward, info.get(agent, {}))

    def _get(
        self,
        kind: str,
        indices: Any,
        agent_ids: Any = None,
        *,
        env_steps: bool = True,
        fill: Any = None,
        return_list: bool = False,
        neg_index_as_lookback: bool = False,
    ) -> Any:
        agents = self._agents_among(agent_ids)
        if not env_steps:
            return {
                agent: self.agent_episodes[agent]._get(
                    kind, indices, fill=fill, neg_index_as_lookback=neg_index_as_lookback
                )
                for agent in agents
            }
        series = self._series[kind]
        nobody: Any = None if fill is None and series.count else {}  # nobody has acted when an episode starts
        found = series.get(indices, nobody, from_the_end=not neg_index_as_lookback)

        def of_agents(row: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
            return {agent: row.get(agent, fill) for agent in agents if agent in row or fill is not None}

        if not isinstance(found, list):
            return [of_agents(found)] if return_list else of_agents(found)
        rows = [of_agents(row) for row in found]
        if return_list:
            return rows
        by_agent = {}
        for agent in agents:
            values = [row[agent] for row in rows if agent in row]
            if values:
                by_agent[agent] = values
        return by_agent

    def _agents_among(self, agent_ids: Any) -> list[Hashable]:
        """`agent_ids` is one id, several, or None for all. A tuple may be one id."""
        if agent_ids is None:
            return list(self.agent_episodes)
        is_tuple_of_ids = isinstance(agent_ids, tuple) and agent_ids not in self.agent_episodes
        wanted = agent_ids if is_tuple_of_ids or isinstance(agent_ids, list | set) else [agent_ids]
        return [agent for agent in self.agent_episodes if agent in wanted]

    def _of_agent(self, agent: Any) -> EpisodeHistory:
        return self.agent_episodes[next(iter(self.agent_episodes)) if agent is None else agent]
