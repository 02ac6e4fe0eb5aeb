"""A runner's share of an evaluation round: playing its episodes, and filming those that are asked for.

The worst and the best are known only afterwards. They are filmed by playing them again from their seeds and actions. An
env that does not repeat itself is filmed as it plays, and all but the chosen videos are dropped.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ray_rl.config.self_play import MAIN
from ray_rl.core import Episode
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.replay import Played, repeats
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.env_runners.filming.episode_log import ActionLog
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.sampling.sampler import EpisodePlayer
from ray_rl.env_runners.sampling.self_play import Seating
from ray_rl.envs.protocol import EnvLost, Envs
from ray_rl.video.recorder import Recorder

# How much is played again to see whether the env follows its seed.
_CHECKED_EPISODES = 8
_CHECKED_STEPS = 512  # no further episode is begun after this many, and none goes on for more
_LOSSES_WHILE_FILMING = 2  # after which episodes are played unfilmed, since rendering may be what crashes their envs


@dataclass(frozen=True)
class Share:
    """What one runner plays in one call."""

    scenarios: Mapping[int, Scenario]  # by the episode's number
    max_steps: int  # of an episode
    recorded: Collection[int] = ()
    ranked: bool = False  # its worst or best episodes are filmed too
    checked: bool = False  # its first episodes are played again, to see whether the env follows its seed


class Outcome(NamedTuple):
    episodes: list[Episode]
    repeated: bool | None  # whether the env followed its seed, if that was checked


@dataclass
class _Pass:
    """One pass through a share."""

    episodes: list[Episode] = field(default_factory=list)
    to_film: dict[int, Played] = field(default_factory=dict)  # the worst and the best, unless they have been filmed
    to_check: list[Played] = field(default_factory=list)


@dataclass
class Evaluator:
    envs: Envs
    player: EpisodePlayer
    monitor: EpisodeMonitor
    recorder: Recorder
    seating: Seating | None
    selection: Selection
    explore: bool
    listed: bool  # the scenarios, or their options, are the user's
    forget_logged: Callable[[], object]  # drops what callbacks have logged of episodes that will not count
    _repeats: bool = True  # as far as is known

    def play(self, share: Share) -> Outcome:
        if self.envs.in_lockstep:  # none can be played again by itself
            self._repeats = False
        played = self._play(share)
        if not all(self._film_again(number, each) for number, each in played.to_film.items()):
            self._repeats = False
            self.recorder.keep_only(())
            self.forget_logged()
            played = self._play(share)
        return Outcome(played.episodes, self._check(played.to_check) if played.to_check else None)

    def _play(self, share: Share) -> _Pass:
        """Each env gets its share in advance. Taking the first episodes to finish would favour short ones."""
        done = _Pass()
        numbers = list(share.scenarios)
        checked = numbers[:_CHECKED_EPISODES] if share.checked and self.envs.seeds_each else []
        chosen: dict[int, Episode] = {}
        losses = 0  # of an env, in this group
        while len(done.episodes) < len(numbers):
            start = len(done.episodes)
            group = self._group(numbers[start : start + self.envs.size], share)
            if self.seating:
                self.seating.numbers = group
            logs = {}
            unfilmed = set()
            for index, number in enumerate(group):
                is_filmed = number in share.recorded or (share.ranked and not self._repeats)
                if is_filmed and losses < _LOSSES_WHILE_FILMING:
                    self.monitor.request_video(index, number, self._caption(number))
                elif share.ranked:
                    unfilmed.add(number)
                if number in unfilmed or number in checked:
                    logs[index] = ActionLog(share.max_steps if number in unfilmed else _CHECKED_STEPS)
            self.monitor.follow(logs)
            try:
                scenarios = [share.scenarios[number] for number in group]
                episodes = self.player.play(scenarios, share.max_steps, self.explore)
            except EnvLost:  # all play again, since leaving one out would favour the episodes that do not crash
                self._drop_videos(group, numbers[:start])
                losses += 1
                continue
            losses = 0
            done.episodes += episodes

            for index, log in logs.items():
                number = group[index]
                played = Played(share.scenarios[number], episodes[index], index, log)
                if number in unfilmed:
                    done.to_film[number] = played
                if number in checked:
                    done.to_check.append(played)
            if share.ranked:
                chosen |= zip(group, episodes, strict=True)
                kept = self.selection.numbers(chosen)
                chosen = {number: each for number, each in chosen.items() if number in kept}
                done.to_film = {number: each for number, each in done.to_film.items() if number in kept}
                self.recorder.keep_only({*kept, *share.recorded})
        return done

    def _drop_videos(self, group: list[int], earlier: list[int]) -> None:
        for index in range(len(group)):
            self.monitor.abandon(index)
            self.monitor.withdraw_videos(index)
        self.recorder.keep_only(earlier)

    def _group(self, numbers: list[int], share: Share) -> list[int]:
        """Those of the next episodes that begin together. Envs with one seed for all would ignore the others' seeds."""
        if self.listed and not self.envs.seeds_each:
            return numbers[:1]
        return numbers[: self.envs.side_by_side([share.scenarios[number] for number in numbers])]

    def _check(self, episodes: list[Played]) -> bool | None:
        """Whether the env follows its seed, at a reset and in its steps. None if it crashed before that was known."""
        steps = 0
        for played in episodes:
            if steps >= _CHECKED_STEPS:
                break
            try:
                if not repeats(self.envs, played, _CHECKED_STEPS):
                    return False
            except EnvLost:
                return None
            steps += played.episode.length
        return True

    def _film_again(self, number: int, played: Played) -> bool:
        """Returns whether the env did as before."""
        self.monitor.request_video(played.env, number, self._caption(number))
        try:
            same = repeats(self.envs, played, played.episode.length, self.monitor)
            if same:
                self.monitor.end_video(played.env, played.episode)
            return same
        except EnvLost:  # which costs only the video
            return True
        finally:
            self.monitor.abandon(played.env)
            self.monitor.withdraw_videos(played.env)

    def _caption(self, number: int) -> str | None:
        if not self.seating:
            return None
        seat, opponent = self.seating.match(number)
        return f"{MAIN} as {seat} against {opponent}"
