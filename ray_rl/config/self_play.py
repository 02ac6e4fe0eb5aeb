"""The `self_play` settings."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ray_rl.config.contestants import RANDOM, contestant_entry
from ray_rl.config.values import Fraction, Section, Size, comparable, lower

MAIN = "main"  # the policy that learns
PAST = "past"  # all its snapshots, as one


def _opponent(name: str, given: Any) -> dict[str, Any]:
    """An opponent, as an entry of `multiagent.policies`."""
    if re.fullmatch(rf"{MAIN}|{PAST}(_\d+)?", name):
        raise ValueError(f"cannot have one named {name!r}, which is self-play's own name for a policy")
    return contestant_entry(given, name)


def _opponents(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError("should map a name to each opponent, as in {careless: random, last_week: runs/first}")
    return {str(name): _opponent(str(name), given) for name, given in value.items() if given is not None}


class SelfPlaySettings(Section):
    snapshot_interval: Size = 5
    """How many iterations pass between the copies of `main` that join the pool."""
    pool_size: Annotated[Size, Field(le=1000)] = 20
    """How many copies the pool holds. When it is full, the oldest leaves, apart from a first that has a share."""
    first_self_share: Fraction = 0.3
    """The share of the games that is set aside for the first copy, which stays in a pool of two or more. In a new run
    it plays at random, so `main` meets positions that good play never reaches."""
    opponent_sampling: Annotated[Literal["uniform", "recent", "prioritized"], BeforeValidator(lower)] = "uniform"
    """How an episode's opponent is drawn from the pool: `uniform`; `recent`, where each copy has half the chance of the
    next newer; or `prioritized`, by the square of the share of points that it takes from `main`."""
    opponents: Annotated[dict[str, dict[str, Any]], BeforeValidator(_opponents)] = Field(default_factory=dict)
    """Whom evaluation plays, by name: [scripted players](multi-agent.md#play-against-your-own-bot) or checkpoints. If
    left out, `random`."""

    @property
    def evaluated_against(self) -> dict[str, dict[str, Any]]:
        return self.opponents or {RANDOM: {"scripted": RANDOM}}


def switched(value: Any) -> Any:
    """`true` is the section with its defaults."""
    switch = comparable(value)
    if not isinstance(switch, bool):
        return value
    return {} if switch else None
