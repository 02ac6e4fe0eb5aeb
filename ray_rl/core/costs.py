"""Costs beside their limits: what it means to keep them, and how that is said."""

import math
from collections.abc import Mapping
from typing import Any, NotRequired

from typing_extensions import TypedDict

# A multiplier holds a cost at its limit, and not under it. So a mean keeps its limit up to this share over it.
TOLERANCE = 0.05


class Cost(TypedDict):
    limit: float
    value: float  # the mean of an episode's sum
    low: NotRequired[float]  # the ends of its 95% interval, if the episodes were fresh
    high: NotRequired[float]


Costs = Mapping[str, Cost]  # by the key of the env's info


def allowed(limit: float) -> float:
    """The highest mean that keeps this limit."""
    return limit + TOLERANCE * abs(limit)


def unit_of(limit: float) -> float:
    """What a cost is measured in, so that those of several limits can be compared."""
    return abs(limit) or 1.0


def costs_in(means: Mapping[str, Any]) -> dict[str, Cost]:
    """Those that have been measured, from the `env_runners` of a result or of a round."""
    costs = {}
    for key, limit in means.get("cost_limits", {}).items():
        value = means.get(f"{key}_mean")
        if value is not None and math.isfinite(value):
            costs[key] = Cost(limit=limit, value=value)
    return costs


def overshoot(costs: Costs) -> float:
    """By what share the worst cost is over its limit. It is negative if all are under theirs."""
    return max(((cost["value"] - cost["limit"]) / unit_of(cost["limit"]) for cost in costs.values()), default=0.0)


def excess(costs: Costs) -> float:
    """0 if they keep their limits. Otherwise it is lower for those that come closer."""
    over = [(cost["value"] - allowed(cost["limit"])) / unit_of(cost["limit"]) for cost in costs.values()]
    return max(0.0, round(max(over, default=0.0), 9))  # so that a sum's last bit decides nothing


def is_surely_broken(cost: Cost) -> bool:
    """Whether chance cannot explain how far it is over its limit."""
    return bool(excess({"lowest": Cost(limit=cost["limit"], value=cost.get("low", cost["value"]))}))


def costs_in_words(costs: Costs) -> str:
    return "; ".join(_in_words(key, cost) for key, cost in costs.items())


def _in_words(key: str, cost: Cost) -> str:
    measured = f"{key} {figure(cost['value'])}"
    if "low" in cost and 0 < cost["high"] - cost["low"] < math.inf:
        measured += f" (95% interval {figure(cost['low'])} to {figure(cost['high'])})"
    limit = f"its limit of {cost['limit']:,.10g}"
    if is_surely_broken(cost):
        return f"{measured} breaks {limit}"
    if excess({key: cost}):
        return f"{measured} may break {limit}"
    if round(overshoot({key: cost}), 9) > 0:
        return f"{measured} is within {TOLERANCE:.0%} of {limit}"
    return f"{measured} keeps {limit}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
