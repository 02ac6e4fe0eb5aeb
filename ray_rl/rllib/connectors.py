"""The `rllib_connector` preset, which runs a user's RLlib connector that only rewrites the latest observation."""

from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

from gymnasium import spaces

from ray_rl.core.attributes import copied
from ray_rl.core.errors import ConfigError
from ray_rl.envs.multi_agent import AdapterWrapper, MultiAgentAdapter, adapter_for
from ray_rl.envs.turn import Agent, Turn
from ray_rl.envs.wrappers.observations import Transform, transformed
from ray_rl.rllib.episodes import MultiAgentHistory


def rllib_connector(env: Any, *, connector: Any) -> Any:
    """Runs a connector of RLlib's kind that only rewrites the latest observation.

    A `MultiAgentObservationPreprocessor` sees all the agents at once. Any other connector sees one at a time.
    """
    if not any(base.__name__ == "MultiAgentObservationPreprocessor" for base in type(connector).__mro__):
        return transformed(env, partial(_ForOneAgent, connector))
    if adapter := adapter_for(env):
        return _ForAllAgents(adapter, connector)
    raise ConfigError(f"has {type(connector).__name__}, which is for several agents, but the env has one.")


def _connected(connector: Any, observations: Any, actions: Any) -> Any:
    connector = deepcopy(connector)
    connector.input_action_space = actions
    connector.input_observation_space = observations
    return connector


class _ForOneAgent(Transform):
    def __init__(self, connector: Any, observations: Any, actions: Any) -> None:
        self._connector = _connected(connector, observations, actions)
        self.space = self._connector.observation_space
        self._new_episode = import_module("ray.rllib.env.single_agent_episode").SingleAgentEpisode
        self.info = {}

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        # An env may go on to change what it returned.
        obs = copied(obs)
        info = copied(self.info)
        if action is None:
            self._episode = self._new_episode()
            self._episode.add_env_reset(obs, infos=info)
        else:
            self._episode.add_env_step(obs, action, reward, infos=info)
        batch = self._connector(rl_module=None, batch={}, episodes=[self._episode], explore=True, shared_data={})
        if batch or (action is not None and self._episode.get_rewards(-1) != reward):
            raise ValueError(
                f"the connector {type(self._connector).__name__} changes more than the episode's last observation. "
                "Write it as a Gymnasium wrapper, and give that in env_wrappers"
            )
        return self._episode.get_observations(-1)


class _ForAllAgents(AdapterWrapper):
    def __init__(self, inner: MultiAgentAdapter, connector: Any) -> None:
        super().__init__(inner)
        self._given = connector
        self._connector: Any = None

    def reset(self, seed: int | None, **keywords: Any) -> None:
        super().reset(seed, **keywords)
        if self._connector is None:  # some envs list their agents only once they are reset
            pairs: dict[Any, Any] = {agent: self._wrapped.spaces(agent) for agent in self.possible_agents()}
            observations = spaces.Dict([(agent, space) for agent, (space, _) in pairs.items()])
            actions = spaces.Dict([(agent, space) for agent, (_, space) in pairs.items()])
            self._connector = _connected(self._given, observations, actions)
        self._episode = MultiAgentHistory()
        self._actions: dict[Agent, Any] = {}

    def act(self, actions: dict[Agent, Any]) -> None:
        super().act(actions)
        self._actions = actions

    def observe(self) -> Turn:
        assert self._connector
        turn = super().observe()
        if self._actions:
            self._episode.add_step(self._actions, turn.seen, turn.rewards, self.last_infos)
        else:
            self._episode.add_reset(turn.seen, self.last_infos)
        return turn.showing(turn.seen | self._connector.preprocess(observations=turn.seen, episode=self._episode))

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        assert self._connector
        return self._connector.observation_space[agent], super().spaces(agent)[1]
