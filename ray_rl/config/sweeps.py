"""The runs that `grid_search` and `num_samples` make of one mapping of settings."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from ray_rl.config import limits
from ray_rl.config.values import shown
from ray_rl.core.errors import ConfigError

GRID = "grid_search"
Path = tuple[Any, ...]


def grid_paths(values: Any, path: Path = ()) -> Iterator[Path]:
    """The paths of the settings that are `{grid_search: [...]}`."""
    if type(values) is dict and list(values) == [GRID] and path:
        yield path
    elif type(values) in (dict, list):
        children = values if type(values) is dict else dict(enumerate(values))
        for key, value in children.items():
            yield from grid_paths(value, (*path, key))


def grid(values: Any) -> list[tuple[dict[Path, Any], Any]]:
    """For each point of the grid, the choices that make it, and the settings with those choices in place."""
    axes = {path: _choices(values, path) for path in grid_paths(values)}
    points = [dict(zip(axes, choices, strict=True)) for choices in product(*axes.values())]
    return [(point, with_choices(values, point)) for point in points]


def count_points(values: Any) -> int:
    """The size of the grid, without making it. The count ends once it is past the limit on runs."""
    points = 1
    for path in grid_paths(values):
        points *= len(_choices(values, path))
        if points > limits.RUNS:
            break
    return points


def count_values(values: Any) -> float:
    """How many values a point of the grid has on average. One that is in several places counts in each."""
    if type(values) is list:
        return 1 + sum(map(count_values, values))
    if type(values) is not dict:
        return 1
    if list(values) == [GRID] and type(values[GRID]) is list and values[GRID]:
        return sum(map(count_values, values[GRID])) / len(values[GRID])
    return 1 + sum(map(count_values, values.values()))


def require_few(runs: int, values: float) -> None:
    """Each run is checked and stored with a copy of its settings, which hold so many `values` in all."""
    if runs > limits.RUNS:
        raise ConfigError(f"these settings describe {runs:,} runs or more, and the limit is {limits.RUNS:,}.")
    if runs > 1 and values > limits.SWEEP_VALUES:
        raise ConfigError(
            f"these settings describe {runs:,} runs with {values:,.0f} values in all, and the limit is "
            f"{limits.SWEEP_VALUES:,}. Make fewer runs, or have the env read its large options from a file."
        )


def without(values: Mapping[Any, Any], path: Path) -> dict[Any, Any]:
    """A list goes whole."""
    if len(path) > 1 and isinstance(values.get(path[0]), Mapping):
        return {**values, path[0]: without(values[path[0]], path[1:])}
    return {key: value for key, value in values.items() if key != path[0]}


def _choices(values: Any, path: Path) -> list[Any]:
    for key in path:
        values = values[key]
    if not (isinstance(values[GRID], list | tuple) and values[GRID]):
        name = ".".join(map(str, path))
        raise ConfigError(f"{name} should be {{{GRID}: [one value or more]}}, not {shown(values, *path)!r:.80}.", name)
    return list(values[GRID])


def with_choices(values: Any, point: Mapping[Path, Any], path: Path = ()) -> Any:
    """The settings, with each of the point's values at its path."""
    if path in point or type(values) not in (dict, list):
        return point.get(path, values)
    if type(values) is list:
        return [with_choices(value, point, (*path, index)) for index, value in enumerate(values)]
    return {key: with_choices(value, point, (*path, key)) for key, value in values.items()}
