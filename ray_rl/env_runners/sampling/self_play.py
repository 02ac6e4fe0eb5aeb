"""Self-play in a runner: who sits where, and acting for the past selves."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_rl.config.self_play import MAIN
from ray_rl.core import Weights
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.policy_group import AgentSlot, Group, PolicyGroup
from ray_rl.envs.turn import Agent, AgentObservation, Ending
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.exploration import ExplorationSpec, Explorer

_EPISODES_TO_A_DRAW = 16  # at most. Envs that have the same opponent share its forward pass
_NOTHING_MORE = FragmentSpec(policy_outputs=False, next_values=False, for_replay=False)


@dataclass
class Seating:
    """A policy mapping that gives `main` one seat and an opponent the others. Both follow an episode's number."""

    seats: Sequence[Agent]
    opponents: Sequence[str]
    numbers: Sequence[int] = field(default_factory=list)  # of each env's episode in evaluation. Otherwise ids serve

    def match(self, number: int) -> tuple[Agent, str]:
        """Main's seat, and the opponent."""
        turn, opponent = divmod(number, len(self.opponents))
        return self.seats[turn % len(self.seats)], self.opponents[opponent]

    def __call__(self, env: int, agent: Agent, episode_id: int) -> str:
        seat, opponent = self.match(self.numbers[env] if self.numbers else episode_id)
        return MAIN if agent == seat else opponent


class PastSelves(Group):
    """The pool's snapshots. Each episode draws one, which stays until the episode ends even if it leaves the pool."""

    def __init__(self, make_policy: Callable[[], BatchPolicy], envs: int) -> None:
        self._make_policy = make_policy
        self._block = min(envs, _EPISODES_TO_A_DRAW)
        self._weights: dict[str, Weights] = {}
        self._chances: Mapping[str, float] = {}
        self._groups: dict[str, PolicyGroup] = {}
        self._playing: dict[int, tuple[int, str]] = {}  # by env, the episode's id and its snapshot
        self._drawn: list[str] = []

    def add(self, name: str, weights: Weights) -> None:
        self._weights[name] = weights

    def set_chances(self, chances: Mapping[str, float]) -> None:
        """Those that have no chance have left the pool."""
        self._chances = chances
        self._drawn = [name for name in self._drawn if name in chances]
        needed = {*chances, *(name for _, name in self._playing.values())}
        self._weights = {name: weights for name, weights in self._weights.items() if name in chances}
        self._groups = {name: group for name, group in self._groups.items() if name in needed}

    def act(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], rng: np.random.Generator | None
    ) -> Sequence[Any]:
        assert rng
        places = defaultdict(list)
        actions: list[Any] = [None] * len(slots)
        for place, slot in enumerate(slots):
            if slot.env not in self._playing or self._playing[slot.env][0] != slot.episode:
                self._playing[slot.env] = slot.episode, self._draw(rng)
            slot.snapshot = self._playing[slot.env][1]
            places[slot.snapshot].append(place)
        for name, own in places.items():
            chosen = self._groups[name].act([slots[i] for i in own], [observations[i] for i in own], rng)
            for place, action in zip(own, chosen, strict=True):
                actions[place] = action
        return actions

    def leave(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        for slot, ending in zip(slots, endings, strict=True):
            assert slot.snapshot
            self._groups[slot.snapshot].leave([slot], [ending])

    def _draw(self, rng: np.random.Generator) -> str:
        if not self._drawn:
            choice = rng.choice(list(self._chances), p=list(self._chances.values()))
            self._drawn = [str(choice)] * self._block
        name = self._drawn.pop()
        if name not in self._groups:
            policy = self._make_policy()
            policy.load(self._weights[name])
            self._groups[name] = PolicyGroup(policy, _NOTHING_MORE, Explorer(policy, ExplorationSpec()))
        return name
