"""Self-play's pool of past selves, and the ratings that its games give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ray_rl.config.self_play import MAIN, PAST, SelfPlaySettings
from ray_rl.core import Episode, Weights
from ray_rl.core.result import SelfPlayResult
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.training.plan.memory import bytes_of, pool_need, require_memory
from ray_rl.training.results import ELO_SCALE

FIRST_ELO = 1200.0
_POINTS = {"win": 1.0, "draw": 0.5, "loss": 0.0}
_PRIOR_GAMES = 20  # what is known so far counts as this many games
_LONGEST_MOVE = 100.0  # of a rating in one iteration
_LEAST_WEIGHT = 0.01  # so that a beaten snapshot is still played now and then, and a weakness to it is noticed


class League:
    """A snapshot keeps the rating that `main` had when it was taken. Its "points" are its recent mean score."""

    def __init__(self, settings: SelfPlaySettings, start: Checkpoint | None) -> None:
        self._settings = settings
        self.pool = self._within_size(start.pool) if start else {}
        self.elo = FIRST_ELO if start is None or start.elo is None else start.elo

    def after(self, snapshot: Checkpoint, episodes: Sequence[Episode] = ()) -> Checkpoint:
        """Count an iteration's games, and add `main` to the pool if that is due. Returns the checkpoint with both."""
        self._count(episodes)
        if not self.pool or (snapshot.iteration % self._settings.snapshot_interval == 0):
            main = snapshot.policies[MAIN]
            record = main.learner | {"elo": self.elo, "points": 0.5}
            arrays = Weights.acting(main.arrays, 0).arrays
            if not self.pool:  # the size of a module of the user's own is not known before
                require_memory([pool_need(self._settings.pool_size, bytes_of(arrays))])
            added = {f"{PAST}_{snapshot.iteration}": PolicyState(main.module_spec, record, arrays)}
            self.pool = self._within_size(self.pool | added)
        return self.added_to(snapshot)

    def added_to(self, snapshot: Checkpoint) -> Checkpoint:
        return replace(snapshot, pool=self.pool, elo=self.elo)

    def result(self) -> SelfPlayResult:
        return {"pool_size": len(self.pool), "elo": self.elo}

    def chances(self) -> dict[str, float]:
        """Of each snapshot to be an episode's opponent. `prioritized` is from Vinyals et al. 2019."""
        match self._settings.opponent_sampling:
            case "uniform":
                weights = [1.0] * len(self.pool)
            case "recent":
                weights = [0.5**age for age in reversed(range(len(self.pool)))]
            case "prioritized":
                weights = [state.learner["points"] ** 2 + _LEAST_WEIGHT for state in self.pool.values()]
        total = sum(weights)
        share = self._settings.first_self_share
        chances = {name: (1 - share) * weight / total for name, weight in zip(self.pool, weights, strict=True)}
        chances[next(iter(chances))] += share
        return chances

    def _within_size(self, snapshots: dict[str, PolicyState]) -> dict[str, PolicyState]:
        kept = list(snapshots.items())
        size = self._settings.pool_size
        oldest_to_leave = 1 if self._settings.first_self_share and size > 1 else 0
        while len(kept) > size:
            del kept[oldest_to_leave]
        return dict(kept)

    def _count(self, episodes: Sequence[Episode]) -> None:
        """The rating takes one Newton step on the games' likelihood, which for a single game is Elo's own rule."""
        games = defaultdict(list)
        pool = dict(self.pool)
        for episode in episodes:
            if episode.snapshot in pool and (outcome := episode.outcome(PAST, [PAST])):
                games[episode.snapshot].append(_POINTS[outcome])
        surprise = 0.0
        information = _PRIOR_GAMES / 4
        for name, points in games.items():
            record = pool[name].learner
            played = len(points)
            won = sum(points)
            expected = (1 + math.tanh((self.elo - record["elo"]) / ELO_SCALE / 2)) / 2
            surprise = surprise + won - played * expected
            information += played * expected * (1 - expected)
            share = (_PRIOR_GAMES * record["points"] + played - won) / (_PRIOR_GAMES + played)
            pool[name] = replace(pool[name], learner=record | {"points": share})
        self.pool = pool
        self.elo += min(max(ELO_SCALE * surprise / information, -_LONGEST_MOVE), _LONGEST_MOVE)
