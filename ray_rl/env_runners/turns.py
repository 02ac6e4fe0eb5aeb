"""Training's side of taking turns on an env that exists only once.

Another's turn cuts training's fragment, which is bootstrapped there like any other. Two things would then be biased:

- The episodes that are open at any moment are mostly long ones. So they are played to their ends, and their returns
  count like the others'.
- Turns that are shorter than an episode would only ever show its beginning. So after such a turn, the next one's
  episodes are first played to where it left off.

Those steps are not learned from, and count as env steps no more than evaluation's do.
"""

from collections.abc import Sequence

import numpy as np

from ray_rl.core import Episode
from ray_rl.env_runners.assembly import Assembly
from ray_rl.envs.sole import SoleEnv
from ray_rl.modules.acting import one_thread


class TrainingTurns:
    def __init__(self, sole: SoleEnv, parts: Assembly, rng: np.random.Generator) -> None:
        """The sampler has just begun its episodes."""
        self._sole = sole
        self._parts = parts
        self._rng = rng
        self._has_left = False
        self._is_sampling = False  # between calls, it means that one was interrupted
        self._unreported: list[Episode] = []
        self._seems_endless = False
        # These are in steps of one env.
        self._longest = 0  # of the episodes that have ended
        self._skipped = 0  # at the start of this turn, or of the next
        self._sampled = 0  # in this turn, after those
        sole.take_turn(self._leave)

    def begin_rollout(self) -> bool:
        """Returns whether another has had the env, so that the episodes have to begin again."""
        self._sole.take_turn(self._leave)
        self._is_sampling = True
        return self._has_left

    def catch_up(self, most_at_once: int) -> None:
        if not self._has_left:
            return
        sampler = self._parts.sampler
        for done in range(0, self._skipped, most_at_once):
            self._note(sampler.sample(min(most_at_once, self._skipped - done), self._rng).episodes)
        sampler.start_sequences()
        self._has_left = False

    def end_rollout(self, length: int, episodes: Sequence[Episode]) -> list[Episode]:
        """All the episodes that have ended since the last rollout, given this one's."""
        self._note(episodes)
        self._sampled += length
        self._is_sampling = False
        ended = self._unreported
        self._unreported = []
        return ended

    def close(self) -> None:
        self._sole.withdraw(self._leave)

    def _leave(self, may_finish: bool) -> None:
        parts = self._parts
        self._has_left = True
        if not self._sampled or parts.spec.whole_episodes:
            return
        sampled = self._sampled
        self._sampled = 0
        if may_finish and not (self._is_sampling or self._seems_endless):
            with one_thread(parts.policies.values()):
                self._note(parts.sampler.finish_episodes(parts.spec.max_episode_steps, self._rng))
            self._seems_endless = not self._longest
        self._skipped = (self._skipped + sampled) % self._longest if sampled < self._longest else 0

    def _note(self, episodes: Sequence[Episode]) -> None:
        if episodes:
            self._unreported += episodes
            self._longest = max(self._longest, *(episode.length for episode in episodes))
            self._seems_endless = False
