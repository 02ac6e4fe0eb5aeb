"""How far a run is from its `stop`, and how long it has left."""

import math
import re
from collections import deque
from collections.abc import Mapping
from typing import Any, TypedDict

from ray_rl.core import Result, tree

_COUNTER = re.compile(r"training_iteration|time_total_s|\w+_total|(env_runners/|learners/.+/)?\w+_lifetime")
_WINDOW = 50  # results that the pace is measured over


class Condition(TypedDict):
    key: str
    value: float | None
    limit: float
    share: float | None  # of the way. Only a counter has one: a score may reach its limit at any time, or never


class Outlook(TypedDict):
    conditions: list[Condition]
    share: float | None  # of the counter that is furthest
    seconds_left: float | None  # until the first counter reaches its limit


class TowardStop:
    def __init__(self, limits: Mapping[str, Any]) -> None:
        self._limits = {key: limit for key, limit in limits.items() if isinstance(limit, int | float)}
        self._recent: deque[Result] = deque(maxlen=_WINDOW)

    def add(self, result: Result) -> None:
        self._recent.append(result)

    def outlook(self) -> Outlook:
        then = tree.flatten(self._recent[0]) if self._recent else {}
        now = tree.flatten(self._recent[-1]) if self._recent else {}
        seconds = now.get("time_total_s", 0) - then.get("time_total_s", 0)
        conditions = []
        waits = []
        for key, limit in self._limits.items():
            value = number(now.get(key))
            before = number(then.get(key))
            share = None
            if _COUNTER.fullmatch(key) and limit > 0:
                share = min((value or 0) / limit, 1.0)
                if value is not None and before is not None and value > before:
                    waits.append(max(limit - value, 0) * seconds / (value - before))
            conditions.append(Condition(key=key, value=value, limit=limit, share=share))
        shares = (each["share"] for each in conditions if each["share"] is not None)
        return {"conditions": conditions, "share": max(shares, default=None), "seconds_left": min(waits, default=None)}


def number(value: Any) -> float | None:
    """The value, if it is a finite number."""
    return value if isinstance(value, int | float) and math.isfinite(value) else None
