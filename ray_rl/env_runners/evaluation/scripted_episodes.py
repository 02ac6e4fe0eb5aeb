"""Playing the episodes of single-agent envs with a scripted player, which is asked about one env at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ray_rl.core.errors import EnvFault
from ray_rl.core.fragment import DEFAULT_POLICY, Episode
from ray_rl.core.scenario import Scenario, checksum
from ray_rl.core.seeds import SeedStream, derive
from ray_rl.env_runners.filming.episode_log import Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.hooks import tell_of_step
from ray_rl.env_runners.sampling.info_metrics import LaneInfoMetrics
from ray_rl.env_runners.sampling.sampler import EpisodePlayer
from ray_rl.env_runners.sampling.scripted import RANDOM_PLAYER, Player, Seat
from ray_rl.envs.single_agent import Rows, SingleAgentEnvs
from ray_rl.envs.turn import AgentObservation


class ScriptedEpisodes(EpisodePlayer):
    """The members of a vector env cannot wait, so those that have no episode to play take random legal actions."""

    _infos: LaneInfoMetrics

    def __init__(
        self,
        *,
        name: str,
        envs: SingleAgentEnvs,
        player: Player,
        monitor: EpisodeMonitor,
        info_metrics: Mapping[str, str],
    ) -> None:
        super().__init__(name, envs.size, monitor, LaneInfoMetrics(info_metrics, monitor.warn, envs))
        self._envs = envs
        self._player = player
        self._spaces = envs.observation_space, envs.action_space
        self._seats: list[Seat] = []
        self._filler = Seat(RANDOM_PLAYER, self._spaces)
        self._returns = np.zeros(envs.size)
        self._observations: dict[int, AgentObservation] = {}  # of the envs that are ready for an action

    def play(self, scenarios: Sequence[Scenario], max_steps: int, explore: bool) -> list[Episode]:
        episodes: dict[int, Episode] = {}
        playing = list(range(len(scenarios)))
        actions: dict[int, Any] = {}
        with self._locating_faults():
            self._start(scenarios)
            starts = [checksum(self._observations[index].obs) for index in playing]
            for step in range(1, max_steps + 1):
                if not self._envs.in_lockstep:
                    actions = {}
                for index in self._observations:
                    actions[index] = self._action(index, counts=index in playing)
                rows = self._step(actions, playing)
                ended = np.array(rows.ids)[rows.terminated | rows.truncated].tolist()
                for index in playing:
                    if index in ended or step == max_steps:
                        episodes[index] = self._end(index, capped=index not in ended, start=starts[index])
                playing = [index for index in playing if index not in episodes]
                if not playing:
                    break
                self._leave(ended)
        self._infos.report_missing()
        return [episodes[index] for index in range(len(scenarios))]

    def _start(self, scenarios: Sequence[Scenario]) -> None:
        self._lengths[:] = 0
        self._returns[:] = 0.0
        self._filler.reset(0)
        for index, scenario in enumerate(scenarios):
            if index == len(self._seats):
                self._seats.append(Seat(self._player, self._spaces))
            self._seats[index].reset(derive(scenario.seed, SeedStream.EVALUATION_NOISE))  # the env has the seed itself
            if self._monitor.hooks:
                self._monitor.hooks.created(index)
        self._envs.reset_to(range(len(scenarios)), scenarios)
        self._observations = {}
        self._observe(self._envs.receive())
        self._unannounced = len(scenarios)
        self._announce()

    def _action(self, index: int, *, counts: bool) -> Any:
        seat = self._seats[index] if counts else self._filler
        try:
            return seat.act(self._observations[index])
        except EnvFault as fault:
            raise EnvFault(index, str(fault)) from None

    def _step(self, actions: dict[int, Any], playing: list[int]) -> Rows:
        monitor = self._monitor
        for index in monitor.followed:
            obs, mask = self._observations[index]
            monitor.acted(index, {None: Move(DEFAULT_POLICY, obs, mask, actions[index])})
        self._lengths[playing] += 1
        self._envs.send(list(actions), list(actions.values()))
        rows = self._envs.receive()
        self._observe(rows)
        if self._infos.reductions:
            self._infos.stepped(np.array(playing))

        self._returns[rows.ids] += rows.reward
        for place, index in enumerate(rows.ids):
            if index in monitor.followed:
                monitor.paid(index, {None: rows.reward[place]})
            if monitor.hooks and index in playing:
                tell_of_step(monitor.hooks, self._envs, index, actions[index], rows, place)
        monitor.stepped()
        return rows

    def _leave(self, ended: list[int]) -> None:
        """A member of a vector env that spends the next step on its reset is sent its last action again."""
        for index in ended:
            del self._observations[index]
        if ended and self._envs.in_lockstep:
            self._envs.reset(ended)
            self._observe(self._envs.receive())

    def _observe(self, rows: Rows) -> None:
        for index, obs, mask in zip(rows.ids, rows.obs, rows.masks, strict=True):
            self._observations[index] = AgentObservation(obs, mask)

    def _end(self, index: int, *, capped: bool, start: int) -> Episode:
        total = float(self._returns[index])
        length = int(self._lengths[index])
        episode = Episode(
            total_return=total,
            length=length,
            policy_returns={DEFAULT_POLICY: [total]},
            capped=capped,
            info=self._infos.ended(index),
            info_keys=self._infos.keys_so_far,
            start=start,
        )
        return self._monitor.ended(index, episode)

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return self._observations[index].obs, self._envs.env_and_info(index)[1]
