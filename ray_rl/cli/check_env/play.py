"""Playing one env of any kind as an untrained policy would: at random, within its masks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.core.errors import EnvError, EnvFault
from ray_rl.envs.factory import EnvInfo, make_envs
from ray_rl.envs.multi_agent import Agent, AgentObservation, MultiAgentEnvs
from ray_rl.envs.single_agent import Envs, SingleAgentEnvs
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.masks import MASK, Masks, choices_of, mask_source
from ray_rl.modules.spaces.observations import Observations


@dataclass(frozen=True)
class PlayedStep:
    """The outcome of one step, or of the first reset. In a single-agent or vector env, the agent is None."""

    envs: Envs
    seen: list[tuple[Agent, Any]]  # every observation, including final ones and those after a reset
    rewards: list[float]
    episodes: int  # how many ended
    seconds: float  # spent inside the env


class _RandomPolicy:
    def __init__(self, spaces: tuple[Any, Any], masks_in_info: bool, rng: np.random.Generator) -> None:
        masks = Masks(mask_source(*spaces, in_info=masks_in_info), choices_of(spaces[1]), spaces[1])
        self.observations, self._actions, self._rng = Observations(spaces[0], masks=masks), actions_for(spaces[1]), rng

    def act(self, observations: Sequence[AgentObservation], acting: np.ndarray | None = None) -> Sequence[Any]:
        columns = self.observations.stack(*zip(*observations, strict=True))
        self.observations.masks.check_any_legal(columns, acting)
        inputs = np.zeros((len(observations), self._actions.dist_size))
        inputs = self._actions.masked(NUMPY, inputs, columns[MASK]) if MASK in columns else inputs
        return self._actions.to_env(self._actions.choose(inputs, self._actions.noise(self._rng, len(observations))))


def play(env: EnvInfo, seed: int, render_modes: Sequence[str] = ()) -> Iterator[PlayedStep]:
    """Yield random steps without end. Closing the iterator closes the env."""
    rng, source = np.random.default_rng(0), env.source
    with closing(make_envs(lambda index: source.make(1, index, render_modes), 1, source.name)) as envs:
        if isinstance(envs, MultiAgentEnvs):
            steps = _play_multi_agent(envs, env, seed, rng)
        else:
            steps = _play_single_agent(envs, env, seed, rng)
        for step in count():
            try:
                yield next(steps)
            except EnvFault as fault:
                raise EnvError(f"at step {step}, {fault}") from fault.__cause__


def _play_single_agent(
    envs: SingleAgentEnvs, env: EnvInfo, seed: int, rng: np.random.Generator
) -> Iterator[PlayedStep]:
    policy, obs = _RandomPolicy(env.spaces[None], env.masks_in_info, rng), list(envs.reset([seed]))
    played = PlayedStep(envs, [(None, deepcopy(each)) for each in obs], [], 0, 0.0)
    acting = None  # None means all. A vector env's members may spend a step on resetting, and then do not act
    while True:
        actions = policy.act(list(map(AgentObservation, obs, envs.masks(range(envs.size)))), acting)
        yield played  # after choosing actions, so that a bad mask is reported at the step that returned it
        began = time.perf_counter()
        step = envs.step(actions)
        seconds, obs = time.perf_counter() - began, deepcopy(list(step.obs))
        policy.observations.stack(obs)
        seen, ended = list(obs), np.flatnonzero(step.terminated | step.truncated).tolist()
        began = time.perf_counter()
        firsts = envs.restart(ended) if ended else None
        seconds += time.perf_counter() - began
        acting = ~(step.terminated | step.truncated) if firsts is None else None
        for index, first in zip(ended, () if firsts is None else firsts, strict=False):
            seen.append(deepcopy(first))
            obs[index] = seen[-1]
        played = PlayedStep(envs, [(None, each) for each in seen], step.reward.tolist(), len(ended), seconds)


def _play_multi_agent(envs: MultiAgentEnvs, env: EnvInfo, seed: int, rng: np.random.Generator) -> Iterator[PlayedStep]:
    policies: dict[Agent, _RandomPolicy] = {}
    envs.reset(0, seed)
    turn, seconds = envs.observe(0), 0.0
    while True:
        rewards, over = list(turn.rewards.values()), turn.over is not None
        seen = [(agent, deepcopy(end.obs)) for agent, end in turn.endings.items() if end.obs is not None]
        if over:
            began = time.perf_counter()
            envs.reset(0)
            turn, seconds = envs.observe(0), seconds + time.perf_counter() - began
        seen += [(agent, deepcopy(observation.obs)) for agent, observation in turn.observations.items()]
        actions = {}
        for agent, observation in turn.observations.items():
            if agent not in policies:
                policies[agent] = _RandomPolicy(envs.adapters[0].spaces(agent), env.masks_in_info, rng)
            try:
                (actions[agent],) = policies[agent].act([observation])
            except EnvFault as fault:
                raise EnvFault(0, f"for agent {agent!r}, {fault}") from None
        yield PlayedStep(envs, seen, rewards, over, seconds)
        began = time.perf_counter()
        envs.act({0: actions})
        turn, seconds = envs.observe(0), time.perf_counter() - began
