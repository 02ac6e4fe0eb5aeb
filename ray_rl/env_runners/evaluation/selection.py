"""Which of a round's episodes `record_select` chooses. A runner chooses among its own, and the driver among all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ray_rl.core import Episode

_SIGNS = {"worst": 1, "best": -1}


@dataclass(frozen=True)
class Selection:
    kinds: Sequence[str] = ("first",)
    count: int = 1  # of each kind
    unscored: Collection[str] = ()  # the policies whose returns do not count: opponents, and frozen ones

    @property
    def ranks(self) -> bool:
        return any(kind in _SIGNS for kind in self.kinds)

    def chosen(self, episodes: Mapping[int, Episode]) -> dict[str, list[int]]:
        """The numbers of the worst and of the best episodes, the most extreme first. Of equals, the earlier wins."""
        scores = {number: self.score(episode) for number, episode in episodes.items()}
        chosen = {}
        for kind, sign in _SIGNS.items():
            if kind in self.kinds:
                ranked = sorted((sign * score, number) for number, score in scores.items())
                chosen[kind] = [number for _, number in ranked[: self.count]]
        return chosen

    def numbers(self, episodes: Mapping[int, Episode]) -> set[int]:
        return {number for each in self.chosen(episodes).values() for number in each}

    def score(self, episode: Episode) -> float:
        """The return of the policies that count."""
        scored = [sum(each) for name, each in episode.policy_returns.items() if name not in self.unscored]
        return episode.total_return if len(scored) == len(episode.policy_returns) else sum(scored)
