"""A user's own table: a row for each step, in columns that have been given their roles."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_rl.config.inputs import InputColumns
from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.tables.cells import Cells
from ray_rl.storage.datasets.tables.columns import Roles, find_roles, is_header, listed, same_roles
from ray_rl.storage.datasets.tables.delimited import CsvReader
from ray_rl.storage.datasets.tables.episodes import Arranger, Numberer
from ray_rl.storage.datasets.tables.files import ParquetReader, TableFile
from ray_rl.storage.datasets.tables.members import Member
from ray_rl.storage.datasets.tables.rows import Arranged, RowSource, keys_of, row_type

_LARGEST_REWARD = 1e15  # sums of rewards are squared in float32


class Table(RowSource):
    def __init__(
        self, files: Sequence[TableFile], columns: InputColumns, spaces: tuple[Any, Any], *, needs_outcomes: bool
    ) -> None:
        self.files = files
        self._columns = columns
        self._given = dict(zip(("observation", "action"), spaces, strict=True))
        self._names = [*self._reader(files[0]).names, *files[0].partition]
        self._roles = find_roles(files[0].name, self._names, columns, needs_rewards=needs_outcomes)
        if len(self._roles.get("step", ())) > 1:
            raise ConfigError("input_columns.step takes one column. Join a date and a time into one.", "input_columns")
        if len(self._roles.get("next_observation", self._roles["observation"])) != len(self._roles["observation"]):
            raise ConfigError(
                f"the next_observation ({listed(self._roles['next_observation'])}) should have a column for each of "
                f"the observation's ({listed(self._roles['observation'])}). To go without it, give it as [].",
                "input_columns",
            )
        self._members: dict[str, Member] = {}
        self._numberer = Numberer(self.place)
        self._arranger = Arranger(self.place, self._roles, needs_outcomes=needs_outcomes)

    def rows(self) -> Iterator[np.ndarray]:
        for number, file in enumerate(self.files):
            reader = self._reader(file)
            roles = same_roles(file.name, [*reader.names, *file.partition], self._roles)
            used = dict.fromkeys(name for names in roles.values() for name in names if name in reader.names)
            cells = Cells(file.place, reader.delimiter)
            for batch in reader.batches(list(used)):
                cells.take(batch, file.partition)
                if len(cells.rows):
                    yield self._rows(cells, roles, number)

    def arranged(self, rows: np.ndarray) -> Arranged:
        for role, member in self._members.items():
            member.renumber(rows[role])
        if "next_observation" in self._roles:
            self._members["observation"].renumber(rows["next_observation"])
        return self._arranger.arranged(rows)

    def check(self, steps: int) -> None:
        if not self._members:
            raise ConfigError(f"{self.files[0].name} has a header, but no rows.", "input")
        self._arranger.check(steps)

    def spaces(self) -> tuple[Any, Any]:
        return self._members["observation"].space(), self._members["action"].space()

    def notes(self) -> Iterator[str]:
        inferred = [
            f"{role}_space is {member.space()!s:.500}, from {listed(self._roles[role])}"
            for role, member in self._members.items()
            if self._given[role] is None
        ]
        if inferred:
            yield f"Inferred from the table: {'; '.join(inferred)}. If that is wrong, give the space."
        used = {name for names in self._roles.values() for name in names}
        unused = [name for name in self._names if name and name not in used]
        lacking = [role for role in ("episode", "step", "terminated") if role not in self._roles | self._columns.named]
        if unused and (lacking or "observation" not in self._columns.named):
            lack = f", and the table has no column for {' or '.join(lacking)}" if lacking else ""
            yield f"The columns {listed(unused)} are not read{lack}. input_columns says which column is which."
        if self._columns.logp:
            yield "input_columns.logp changes nothing: no algorithm or estimate needs the logged probabilities."
        yield from self._arranger.notes()

    def _reader(self, file: TableFile) -> CsvReader | ParquetReader:
        return ParquetReader(file) if file.is_parquet else CsvReader(file, partial(is_header, given=self._columns))

    def _rows(self, cells: Cells, roles: Roles, file: int) -> np.ndarray:
        if not self._members:
            self._begin(cells, roles)
        rows = np.zeros(len(cells.rows), self._type)
        rows["file"] = file
        rows["row"] = cells.rows
        for role, member in self._members.items():
            rows[role] = member.read(cells, roles[role], optional=role == "action")
        if "next_observation" in roles:
            rows["next_observation"] = self._members["observation"].read(
                cells, roles["next_observation"], optional=True
            )
        if "mask" in roles:
            rows["mask"] = self._masks(cells, roles["mask"])
        rows["reward"] = _rewards(cells, roles["reward"]) if "reward" in roles else np.nan
        for role in ("terminated", "truncated"):
            for name in roles.get(role, ()):
                rows[role] |= cells.flags(name)
        for name in roles.get("step", ()):
            steps, are_numbers = cells.times(name)
            cells.require(np.isfinite(steps), name, ", so the row has no place in its episode")
            rows["step"] = steps
            self._arranger.steps_are_numbers &= are_numbers
        if "episode" in roles:
            rows["key"] = keys_of(reduce(_together, map(cells.labels, roles["episode"])))
        else:
            rows["key"] = self._numberer.keys(rows, has_steps="step" in roles)
        return rows

    def _begin(self, first: Cells, roles: Roles) -> None:
        self._members = {role: Member(role, roles[role], space, first) for role, space in self._given.items()}
        observation, action = (member.width for member in self._members.values())
        more: dict[str, Any] = {}
        if "next_observation" in roles:
            more["next_observation"] = np.float32, (observation,)
        if "mask" in roles:
            self._mask_shapes = [first.arrays(name, None).shape[1:] for name in roles["mask"]]
            more["mask"] = bool, (sum(int(np.prod(shape)) for shape in self._mask_shapes),)
        self._type = row_type(observation, action, **more)

    def _masks(self, cells: Cells, names: Sequence[str]) -> np.ndarray:
        """What is left empty is legal."""
        parts = map(cells.arrays, names, self._mask_shapes)
        return np.concatenate([part.reshape(len(part), -1) != 0 for part in parts], 1)


def _rewards(cells: Cells, names: Sequence[str]) -> np.ndarray:
    total = np.zeros(len(cells.rows))
    for name in names:
        values = cells.numbers(name)
        cells.require(~(np.abs(values) > _LARGEST_REWARD), name, ", which is too large")
        total += values
    return total


def _together(one: Any, other: Any) -> Any:
    return pc.binary_join_element_wise(one.cast(pa.string()), other.cast(pa.string()), "\x1f")
