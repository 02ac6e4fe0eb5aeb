"""A runner's share of an evaluation round: playing its episodes, and filming those that are asked for.

The worst and the best are known only afterwards. They are filmed by playing them again from their seeds and actions. An
env that does not repeat itself is filmed as it plays, and all but the chosen videos are dropped.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ray_rl.config.self_play import MAIN
from ray_rl.core import Episode
from ray_rl.core.errors import EnvFault
from ray_rl.core.seeds import SeedStream, derive, generator
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.env_runners.filming.episode_log import ActionLog, Move
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.sampling.sampler import Sampler
from ray_rl.env_runners.sampling.self_play import Seating
from ray_rl.envs.protocol import Envs
from ray_rl.video.recorder import Recorder


@dataclass(frozen=True)
class _Played:
    episode: Episode
    env: int
    log: ActionLog | None  # if it has not been filmed


@dataclass
class Evaluator:
    envs: Envs
    sampler: Sampler
    monitor: EpisodeMonitor
    recorder: Recorder
    seating: Seating | None
    selection: Selection
    seed: int
    runner: int
    explore: bool
    max_steps: int
    forget_logged: Callable[[], object]  # drops what callbacks have logged of episodes that will not count
    _repeats: bool = True  # as far as is known

    def play(self, numbers: Sequence[int], recorded: Collection[int], *, ranked: bool) -> list[Episode]:
        """The episodes with these numbers. With `ranked`, the worst or the best are filmed besides the `recorded`."""
        if self.envs.in_lockstep:  # they have one seed for all, so none can be played again by itself
            self._repeats = False
        episodes, chosen = self._play(numbers, recorded, ranked=ranked)
        if all(self._film_again(number, played) for number, played in chosen.items() if played.log):
            return episodes
        self._repeats = False
        self.recorder.keep_only(())
        self.forget_logged()
        episodes, _ = self._play(numbers, recorded, ranked=ranked)
        return episodes

    def _play(
        self, numbers: Sequence[int], recorded: Collection[int], *, ranked: bool
    ) -> tuple[list[Episode], dict[int, _Played]]:
        """Each env gets its share in advance. Taking the first episodes to finish would favour short ones."""
        iteration = self.monitor.weights_iteration
        episodes = []
        chosen: dict[int, _Played] = {}
        rng = generator(self.seed, SeedStream.EVALUATION_NOISE, iteration, self.runner) if self.explore else None
        for start in range(0, len(numbers), self.envs.size):
            group = numbers[start : start + self.envs.size]
            logs = {}
            if self.seating:
                self.seating.numbers = group
            for index, number in enumerate(group):
                if number in recorded or (ranked and not self._repeats):
                    self.monitor.request_video(index, number, self._caption(number))
                elif ranked:
                    logs[index] = ActionLog()
            self.monitor.follow(logs)
            played = self.sampler.play([self._seed(number) for number in group], self.max_steps, rng)
            episodes += played
            if ranked:
                for index, number in enumerate(group):
                    chosen[number] = _Played(played[index], index, logs.get(index))
                kept = self.selection.numbers({number: each.episode for number, each in chosen.items()})
                chosen = {number: each for number, each in chosen.items() if number in kept}
                self.recorder.keep_only({*kept, *recorded})
        return episodes, chosen

    def _film_again(self, number: int, played: _Played) -> bool:
        """Returns whether the env did as before. Neither the policies nor the callbacks take part."""
        assert played.log
        index = played.env
        again = ActionLog()
        monitor = self.monitor
        envs = self.envs
        try:
            envs.reset([index], [self._seed(number)])
            turn = envs.receive().turns()[index]
            monitor.request_video(index, number, self._caption(number))
            monitor.follow({index: again})
            monitor.began(index)
            for step in played.log.steps:
                if turn.over or turn.observations.keys() != step.keys():
                    return False
                moves = {}
                for agent, (policy, action) in step.items():
                    obs, mask = turn.observations[agent]
                    moves[agent] = Move(policy, obs, mask, action)
                monitor.acted(index, moves)
                envs.send([index], [envs.joint_action({agent: move.action for agent, move in moves.items()})])
                monitor.stepped()
                turn = envs.receive().turns()[index]
                monitor.paid(index, turn.rewards)
            if played.episode.capped:
                monitor.paid(index, envs.pending_rewards(index))
            same = again.checksum == played.log.checksum and (turn.over is None) == played.episode.capped
            if same:
                monitor.end_video(index, played.episode)
            return same
        except EnvFault:  # an action that was legal the first time may not be now
            return False
        finally:
            monitor.abandon(index)

    def _seed(self, number: int) -> int:
        return derive(self.seed, SeedStream.EVALUATION_ENVS, self.monitor.weights_iteration, number)

    def _caption(self, number: int) -> str | None:
        if not self.seating:
            return None
        seat, opponent = self.seating.match(number)
        return f"{MAIN} as {seat} against {opponent}"
