"""Which scenario each episode of a round plays."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

from ray_rl.core.scenario import Scenario
from ray_rl.core.seeds import SeedStream, derive

_SEEDS_OF_A_PURPOSE = 1 << 29  # so that four purposes would still fit in 31 bits


class Purpose(IntEnum):
    """What scenarios are drawn for. No two purposes share a seed, whatever they are drawn from."""

    ROUNDS = 0  # a run's rounds of evaluation
    CONFIRMING = 1  # scoring a policy that was chosen by those
    COMPARING = 2


@dataclass(frozen=True)
class Scenarios:
    """An endless sequence. The `listed` ones come first, and then their options again in turn, with drawn seeds."""

    seed: int
    listed: tuple[Scenario, ...] = ()
    purpose: Purpose = Purpose.ROUNDS
    draw: int = 0

    def __getitem__(self, number: int) -> Scenario:
        if self.keeps_listed_seeds and number < len(self.listed):
            return self.listed[number]
        drawn = derive(self.seed, SeedStream.EVALUATION_ENVS, self.purpose, self.draw, number)
        seed = self.purpose * _SEEDS_OF_A_PURPOSE + drawn % _SEEDS_OF_A_PURPOSE
        options = self.listed[number % len(self.listed)].options if self.listed else None
        return Scenario(seed, options)

    @property
    def keeps_listed_seeds(self) -> bool:
        return bool(self.listed) and self.purpose is Purpose.ROUNDS

    def fresh(self, purpose: Purpose, draw: int = 0) -> Self:
        """The same options with new seeds. Each `draw` gives others."""
        return replace(self, purpose=purpose, draw=draw)
