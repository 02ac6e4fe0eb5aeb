"""Settings that change as a run goes on."""

from typing import Any

import numpy as np


def value_at(schedule: Any, env_steps: int) -> float:
    """A constant, or the straight line between a schedule's points, level after the last."""
    if not isinstance(schedule, list):
        return float(schedule)
    steps, values = zip(*schedule, strict=True)
    return float(np.interp(env_steps, steps, values))
