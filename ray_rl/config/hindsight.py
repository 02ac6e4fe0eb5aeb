"""The `hindsight` settings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from ray_rl.config.values import Section, Size, lower


class HindsightSettings(Section):
    strategy: Annotated[Literal["future", "final", "episode"], BeforeValidator(lower)] = "future"
    """Which of the goals that an episode achieved a step is given: any from its own outcome on, the last, or any."""

    goals: Size = 4
    """How many drawn steps get an achieved goal, for each one that keeps its own."""
