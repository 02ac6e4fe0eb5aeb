"""The files of `ray-rl serve --log`: Parquet, with a row for each request and the answer that it got.

No replica knows an episode's other steps, so a row holds what the protocol does, and the reader joins the rows.
"""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from ray_rl.config.column_names import are_in_other_places, columns_of
from ray_rl.config.spaces import Words, is_alike, is_repeated, is_text, space_from_json, space_to_json, subspaces
from ray_rl.core.errors import ConfigError

SUFFIX = ".parquet"
LONGEST_WAIT_S = 10.0  # a writer puts a decision in a file within this time

_HEADER = b"ray_rl.log"
_PLAIN_COLUMNS = {
    "episode": pa.string(),
    "episode_id": pa.int64(),
    "step": pa.int64(),
    "answer_id": pa.int64(),
    "previous_id": pa.int64(),
    "previous_reward": pa.float64(),
    "terminated": pa.bool_(),
    "truncated": pa.bool_(),
    "logp": pa.float64(),
    "explored": pa.bool_(),
    "checkpoint": pa.string(),
}


class Decision(NamedTuple):
    """A request and its answer. The ids are random numbers below 2**63, and travel in `state`, as `step` does."""

    episode: str  # the client's name for it
    episode_id: int  # new for a request that has no state
    step: int  # 0 for a request that has no state
    answer_id: int  # new for each request
    previous_id: int | None  # the `answer_id` in the request's state
    time: float  # seconds since 1970
    observation: Any  # a member of the space
    mask: np.ndarray | None  # a flag for each choice
    previous_reward: float  # the request's `reward`
    terminated: bool
    truncated: bool
    action: Any  # a member of the space, or None for an episode's last request
    logp: float | None
    explored: bool
    checkpoint: str


class Stretch(NamedTuple):
    """A file has every decision that its writer made between two times. If it is not the `last`, more may follow."""

    writer: str
    began: float
    ended: float
    last: bool


class Header(NamedTuple):
    observation_space: Any
    action_space: Any
    stretch: Stretch

    def fits(self, observation_space: Any, action_space: Any) -> bool:
        """Whether its file can be read as one table with files that have these spaces."""
        pairs = (self.observation_space, observation_space), (self.action_space, action_space)
        for own, other in pairs:
            if own is other:  # comparing Boxes takes longer than reading a small file
                continue
            if not is_alike(own, other) or are_in_other_places(columns_of(own), columns_of(other)):
                return False
        return True


def to_parquet(decisions: Sequence[Decision], header: Header) -> bytes:
    """One file of a log. It may have no decisions."""
    columns = {
        name: pa.array([getattr(each, name) for each in decisions], kind) for name, kind in _PLAIN_COLUMNS.items()
    }
    columns["time"] = pa.array([round(each.time * 1e6) for each in decisions], pa.timestamp("us", "UTC"))
    columns["mask"] = _array(spaces.MultiBinary(1), [each.mask for each in decisions])
    for role, space in (("observation", header.observation_space), ("action", header.action_space)):
        values = [getattr(each, role) for each in decisions]
        for name, path, leaf in leaf_columns(role, space):
            columns[name] = _array(leaf, [None if value is None else reduce(getitem, path, value) for value in values])
    described = {
        "observation_space": space_to_json(header.observation_space),
        "action_space": space_to_json(header.action_space),
        "stretch": header.stretch._asdict(),
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={_HEADER: json.dumps(described)}), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def header_of(schema: Any) -> Header | None:
    """None if the file with this schema is not a log's."""
    if _HEADER not in (schema.metadata or {}):
        return None
    described = json.loads(schema.metadata[_HEADER])
    observation_space, action_space = _spaces(json.dumps([described["observation_space"], described["action_space"]]))
    return Header(observation_space, action_space, Stretch(**described["stretch"]))


@lru_cache(maxsize=1)
def _spaces(described: str) -> list[Any]:
    """A log's files all have the same."""
    return list(map(space_from_json, json.loads(described)))


def leaf_columns(name: str, space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    """For each array of a space: its column's name, as in `observation.position`, the keys that lead to it, and its
    own space."""
    if is_repeated(space):
        raise ConfigError(f"{name} is a list of varying length, {space}, which a table cannot hold.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in subspaces(space).items():
            yield from leaf_columns(f"{name}.{key}", inner, (*path, key))
    else:
        yield name, path, space


def _array(space: Any, values: Sequence[Any]) -> Any:
    """An array's entries are one flat list."""
    if is_text(space):
        return pa.array(values, pa.string())
    if isinstance(space, Words):
        words = [value if value is None or isinstance(value, str) else space.words[value] for value in values]
        return pa.array(words, pa.string())
    kind = pa.from_numpy_dtype(space.dtype)
    missing = np.array([value is None for value in values], bool)
    entries = np.array([value for value in values if value is not None], space.dtype)
    if not space.shape:
        filled = np.zeros(len(values), space.dtype)
        filled[~missing] = entries
        return pa.array(filled, kind, mask=missing)
    offsets = np.r_[0, np.cumsum(~missing * math.prod(entries.shape[1:]))]
    return pa.LargeListArray.from_arrays(offsets, pa.array(entries.ravel(), kind), mask=pa.array(missing))
