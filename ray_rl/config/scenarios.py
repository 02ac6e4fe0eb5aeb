"""The `evaluation_scenarios` setting."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ray_rl.config import limits
from ray_rl.config.values import Count, shown
from ray_rl.core import attributes, tree

_SEED = TypeAdapter[int](Count)
_FORMS = "Each is a seed, or {seed: 1, options: {...}}"


def is_a_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def scenario_items(value: Any) -> list[int | dict[str, Any]] | None:
    """Any form of the setting, as a list in which each item is a seed or `{"seed": ..., "options": ...}`."""
    if value is None:
        return None
    if not is_a_list(value):
        raise ValueError(
            f"is {shown(value)!r:.60}, and no list. {_FORMS}, as in [1, 2, 3]. For a number of scenarios that are "
            "drawn from the run's seed, set evaluation_duration"
        )
    most = limits.SETTINGS["evaluation_duration"]
    if not 0 < len(value) <= most:
        raise ValueError(f"has {len(value):,} scenarios. List from 1 to {most:,}, or leave it out")
    items = [_item(item, place) for place, item in enumerate(value, 1)]
    _refuse_duplicates(items)
    return items


def _item(item: Any, place: int) -> int | dict[str, Any]:
    fields = item if isinstance(item, Mapping) else {"seed": item}
    where = f"has {shown(item)!r:.60} as scenario {place}"
    if unknown := fields.keys() - {"seed", "options"}:
        raise ValueError(f"{where}, with the key {min(unknown, key=str)!r}. {_FORMS}")
    if "seed" not in fields:
        raise ValueError(f"{where}, with no seed. {_FORMS}")
    try:
        seed = _SEED.validate_python(fields["seed"])
    except ValidationError:
        raise ValueError(f"{where}. {_FORMS}, and a seed is a whole number from 0") from None
    options = fields.get("options")
    if not isinstance(options, Mapping | None):
        raise ValueError(f"{where}, whose options are no mapping. {_FORMS}")
    return {"seed": seed, "options": dict(options)} if options else seed


def _refuse_duplicates(items: list[int | dict[str, Any]]) -> None:
    """The same episode twice would count as two, and so make an interval too narrow."""
    alike: dict[str, list[int]] = defaultdict(list)  # the places of those that print the same
    for place, item in enumerate(items):
        text = str(item if isinstance(item, int) else sorted(map(repr, tree.flatten(item).items())))
        for earlier in alike[text]:
            if attributes.same(items[earlier], item):
                raise ValueError(
                    f"has {shown(item)!r:.60} twice, as scenarios {earlier + 1} and {place + 1}. They would be the "
                    "same episode, so give one another seed"
                )
        alike[text].append(place)
