"""The `constraints` setting. A cost is a key of the env's info, and its limit is on the mean of an episode's sum."""

import re
from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any

from pydantic import BeforeValidator

from ray_rl.config.values import Number

COST = "cost"  # a reduction of `Settings.measured`: a sum, in which a step's entry has to be a finite number


def _limits(value: Any) -> Any:
    """Nested keys become paths, as in `info_metrics`. A limit of null takes an inherited one away."""
    if not isinstance(value, Mapping):
        raise ValueError("should map a key of the env's info to its limit, as in {cost: 25}")
    limits = {key: limit for key, limit in _by_path(value).items() if limit is not None}
    for one, other in combinations(map(str, limits), 2):
        if cost_name(one) == cost_name(other):
            raise ValueError(f"has {one!r} and {other!r}, which would share {multiplier_key(one)}. Rename one")
    return limits


def _by_path(nested: Mapping[Any, Any]) -> dict[Any, Any]:
    """An empty mapping stays, to be refused as no number."""
    limits: dict[Any, Any] = {}
    for key, limit in nested.items():
        if isinstance(limit, Mapping) and limit:
            limits |= {f"{key}/{path}": inner for path, inner in _by_path(limit).items()}
        else:
            limits[key] = limit
    return limits


Limits = Annotated[dict[str, Number], BeforeValidator(_limits)]


def cost_name(cost: str) -> str:
    """A cost's key as an identifier, for the names of its coefficients and parts."""
    return re.sub(r"\W|^(?=\d)", "_", cost)


def multiplier_key(cost: str) -> str:
    """The name of a cost's multiplier among a learner's results."""
    return f"{cost_name(cost)}_multiplier"
