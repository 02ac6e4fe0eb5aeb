"""The settings that say which recorded episodes to read."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ray_rl.config.values import Section, as_list, as_text

OTHER_FORMATS = (
    "ray_rl reads tables and Minari datasets, and not RLlib's own JSON or Parquet files. Convert them once, as "
    "docs/offline.md shows under 'Data in another format'"
)


def _one_dataset(value: Any) -> Any:
    """RLlib's users give a list of paths, and may begin each with `local://`."""
    if isinstance(value, list | tuple) and len(value) > 1:
        raise ValueError(
            "takes one dataset. Tables in one folder are read together, and minari.combine_datasets joins Minari's. "
            + OTHER_FORMATS
        )
    value = as_text(value[0] if isinstance(value, list | tuple) and value else value)
    return value.removeprefix("local://") if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """pandas names columns by number unless it is told otherwise."""
    if value is None:
        return None
    return [str(name) if type(name) is int else name for name in as_list(value)]


Input = Annotated[str, BeforeValidator(_one_dataset), Field(min_length=1)]
_Columns = Annotated[list[str] | None, BeforeValidator(_names)]


class InputColumns(Section):
    """Each is a column or a list of columns. One that is left out is [found by its usual name](formats.md#tables), and
    `[]` says that the table has none."""

    episode: _Columns = None
    """What tells one episode from another: any numbers or text. Without it, the rows must be in order."""

    step: _Columns = None
    """What orders an episode's rows: a number, a date or a time. Without it, their order in the files does."""

    observation: _Columns = None
    """What was seen before the action: numbers, words or lists of numbers. A policy takes them in this order."""

    action: _Columns = None
    """What was done: numbers, words or lists of numbers. It is empty in a row that has only a final observation."""

    reward: _Columns = None
    """What the row's action earned. Several columns are added up. BC needs none."""

    terminated: _Columns = None
    """Whether the episode ended with this row, so that no reward follows. Any of several columns may say so."""

    truncated: _Columns = None
    """Whether the episode was cut short with this row, as by a time limit."""

    logp: _Columns = None
    """The action's log-probability under the policy that took it. No algorithm or estimate needs it, so its
    cells are not read, and a run that is given it says so."""

    next_observation: _Columns = None
    """What was seen after the action, in columns like those of `observation`."""

    mask: _Columns = None
    """Which actions were legal: a flag for each choice."""

    @property
    def named(self) -> dict[str, list[str]]:
        return {role: names for role, names in self.as_dict().items() if names is not None}


class InputSettings(Section):
    input: Input | None = None
    """The recorded episodes to learn from: a CSV or Parquet file, a folder or URI of those, the folder of
    `ray-rl serve --log`, or a Minari dataset's folder or id."""

    input_columns: InputColumns = Field(default_factory=InputColumns)
    """Which of [a table's](offline.md#a-table) columns hold what."""
