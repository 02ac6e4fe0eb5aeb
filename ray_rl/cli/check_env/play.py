"""Playing one env of any kind, with one constant action or as an untrained policy would: at random, within masks."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from ray_rl.core.errors import EnvError, EnvFault
from ray_rl.core.timers import Stopwatch
from ray_rl.envs.factory import EnvInfo, make_envs
from ray_rl.envs.multi_agent import MultiAgentEnvs
from ray_rl.envs.protocol import Answers, Envs
from ray_rl.envs.turn import Agent, AgentObservation, Turn
from ray_rl.modules.spaces.random_policy import RandomPolicy


@dataclass(frozen=True)
class PlayedStep:
    """The outcome of one step, or of the first reset. In a single-agent or vector env, the agent is None."""

    envs: Envs
    seen: list[tuple[Agent, Any]]  # every observation, including final ones and those after a reset
    rewards: list[float]
    episodes: int  # how many ended
    seconds: float  # spent inside the env
    answer: Turn | None  # the first env's, to the step. Its observations are the env's own, and not copies
    acting: dict[Agent, AgentObservation]  # what the first env's agents act on next, likewise
    cpu_seconds: float = 0.0  # of those `seconds`, that this process spent computing


class _Player:
    """Plays every agent of every member of an env."""

    def __init__(self, envs: Envs, env: EnvInfo, constant: Any) -> None:
        self._constant = constant
        self._envs = envs
        self._env = env
        self._wall = Stopwatch()
        self._cpu = Stopwatch(time.process_time)
        self._rng = np.random.default_rng(0)
        self._policies: dict[Agent, RandomPolicy] = {}
        self._actions: dict[int, Any] = {}  # by env. One that has yet to answer its reset keeps its last

    def steps(self, seed: int) -> Iterator[PlayedStep]:
        envs = self._envs
        ids = range(envs.size)
        envs.reset(ids, [seed] * envs.size)
        turns = envs.receive().turns()
        played = PlayedStep(
            envs, _observations_in(turns), rewards=[], episodes=0, seconds=0.0, answer=None, acting=_acting(turns)
        )
        while True:
            self._choose(turns)
            yield played  # after choosing actions, so that a bad mask is reported at the step that returned it
            with self._wall, self._cpu:
                envs.send(ids, [self._actions[index] for index in ids])
                answers = envs.receive()
            turns, played = self._after_step(answers)

    def _after_step(self, answers: Answers) -> tuple[dict[int, Turn], PlayedStep]:
        """Reset the envs whose episodes have ended. Returns the turns to act on, and what the step has shown."""
        turns = answers.turns()
        answer = turns.get(0)
        if answer and answer.over:  # the reset may change its arrays
            answer = deepcopy(replace(answer, infos={}))
        seen = _observations_in(turns)
        rewards = [reward for turn in turns.values() for reward in turn.rewards.values()]
        ended = [index for index, turn in turns.items() if turn.over]
        if ended and not self._env.multi_agent:  # a run reads a single agent's final observations too
            self._policy(None).observations.stack([turns[index].seen.get(None) for index in ended])
        if ended:
            with self._wall, self._cpu:
                self._envs.reset(ended)
                answers = self._envs.receive()
            firsts = answers.turns()
            seen += _observations_in(firsts)
            turns = {index: turn for index, turn in turns.items() if not turn.over} | firsts
        played = PlayedStep(
            self._envs,
            seen,
            rewards,
            episodes=len(ended),
            seconds=self._wall.lap(),
            cpu_seconds=self._cpu.lap(),
            answer=answer,
            acting=_acting(turns),
        )
        return turns, played

    def _choose(self, turns: Mapping[int, Turn]) -> None:
        acting: dict[Agent, list[int]] = defaultdict(list)  # the envs in which it is each agent's turn
        for index, turn in turns.items():
            for agent in turn.observations:
                acting[agent].append(index)
        chosen: dict[int, dict[Agent, Any]] = {index: {} for index in turns}
        for agent, ids in acting.items():
            try:
                actions = self._policy(agent).act([turns[index].observations[agent] for index in ids])
            except EnvFault as fault:
                if agent is None:
                    raise
                raise EnvFault(0, f"for agent {agent!r}, {fault}") from None
            for index, action in zip(ids, actions, strict=True):
                chosen[index][agent] = action if self._constant is None else deepcopy(self._constant)
        for index, by_agent in chosen.items():
            self._actions[index] = self._envs.joint_action(by_agent)

    def _policy(self, agent: Agent) -> RandomPolicy:
        if agent not in self._policies:
            if isinstance(self._envs, MultiAgentEnvs):  # it may add agents that it never listed
                spaces = self._envs.adapters[0].spaces(agent)
            else:
                spaces = self._env.spaces[agent]
            self._policies[agent] = RandomPolicy(spaces, self._env.masks_in_info, self._rng)
        return self._policies[agent]


def play(env: EnvInfo, seed: int, render_modes: Sequence[str] = (), constant: Any = None) -> Iterator[PlayedStep]:
    """Yield steps without end, at random unless there is a `constant` action. Closing the iterator closes the env."""
    source = env.source
    with closing(make_envs(lambda index: source.make(1, index, render_modes), 1, source.name)) as envs:
        steps = _Player(envs, env, constant).steps(seed)
        for step in count():
            try:
                yield next(steps)
            except EnvFault as fault:
                raise EnvError(f"at step {step}, {fault}") from fault.__cause__


def _acting(turns: Mapping[int, Turn]) -> dict[Agent, AgentObservation]:
    return turns[0].observations if 0 in turns else {}


def _observations_in(turns: Mapping[int, Turn]) -> list[tuple[Agent, Any]]:
    """Copies, since an env may go on to change what it returned."""
    return [(agent, deepcopy(obs)) for turn in turns.values() for agent, obs in turn.seen.items()]
