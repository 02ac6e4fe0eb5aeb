"""Playing an episode again from its scenario and its actions. Neither the policies nor the callbacks take part."""

from copy import deepcopy
from typing import NamedTuple

from ray_rl.core import Episode, heartbeat
from ray_rl.core.errors import EnvFault
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.filming.episode_log import ActionLog, LoggedStep, Move, checksum_of_rewards, checksum_of_sights
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.envs.protocol import Envs
from ray_rl.envs.turn import Agent, Turn


class Played(NamedTuple):
    scenario: Scenario
    episode: Episode
    env: int
    log: ActionLog


def repeats(envs: Envs, played: Played, most_steps: int, monitor: EpisodeMonitor | None = None) -> bool:
    """Whether the env shows and pays the same again. It stops at the first difference. A `monitor` may film it.

    Envs in lockstep cannot wait, so all of them play it. If they are unlike, it stops before one is sent an action that
    was not meant for it.
    """
    index = played.env
    ids = range(envs.size) if envs.in_lockstep else [index]
    episode = played.episode
    try:
        envs.reset_to(ids, [played.scenario] * len(ids))
        turns = envs.receive().turns()
        if monitor:
            monitor.began(index)
        for count, step in enumerate(played.log.steps[:most_steps], 1):
            if not _shows_the_same(turns[index], step):
                return False
            if not all(_shows_the_same(turns[other], step) for other in ids if other != index):
                return True
            if monitor:
                monitor.acted(index, _moves(turns[index], step))
            envs.send(ids, [envs.joint_action(deepcopy(step.actions)) for _ in ids])
            heartbeat.beat()
            if monitor:
                monitor.stepped()
            turns = envs.receive().turns()

            is_last = count == episode.length
            rewards = [turns[index].rewards]
            if is_last and episode.capped:
                rewards.append(envs.pending_rewards(index))
            if monitor:
                for each in rewards:
                    monitor.paid(index, each)
                monitor.left(index, turns[index].endings)
            if sum(map(checksum_of_rewards, rewards)) != step.rewards:
                return False
            if is_last and (turns[index].over is None) != episode.capped:
                return False
    except EnvFault:  # an action that was legal the first time may not be now
        return False
    return True


def _shows_the_same(turn: Turn, step: LoggedStep) -> bool:
    return not turn.over and checksum_of_sights(turn.observations) == step.sights


def _moves(turn: Turn, step: LoggedStep) -> dict[Agent, Move]:
    moves = {}
    for agent, action in step.actions.items():
        obs, mask = turn.observations[agent]
        moves[agent] = Move(step.policies[agent], obs, mask, action)
    return moves
