"""One module for each library. Each yields a function that runs an iteration and returns the `Totals` so far."""

from collections.abc import Callable
from typing import NamedTuple


class Totals(NamedTuple):
    env_steps: int
    optimizer_steps: int


Iterate = Callable[[], Totals]


def count_torch_steps() -> list[None]:
    """A list that grows by one whenever any torch optimiser steps."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps: list[None] = []
    register_optimizer_step_post_hook(lambda *_: steps.append(None))
    return steps
