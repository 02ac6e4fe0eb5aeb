"""A table's episodes, as they were when it was opened. Their rows are on disk, and only their index is in memory."""

import hashlib

import numpy as np

from ray_rl.config.secrets import hide
from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.base import Dataset, RecordedEpisode
from ray_rl.storage.datasets.split import Split
from ray_rl.storage.datasets.tables.grouping import pieces
from ray_rl.storage.datasets.tables.members import members
from ray_rl.storage.datasets.tables.rows import EPISODE, RowSource, joined
from ray_rl.storage.datasets.tables.scratch import Scratch

_CONTENTS = ("observation", "action", "reward", "next_observation", "mask")


class TableDataset(Dataset):
    """Episodes are in the order of their keys, which is the same whatever order the rows had."""

    def __init__(self, name: str, location: str, source: RowSource) -> None:
        self.name = hide(name)
        self.location = location
        self._source = source
        self._has_masks = False
        digest = hashlib.sha256()
        index = [np.zeros(0, EPISODE)]
        for piece in pieces(source.rows(), source.place):
            rows, episodes = source.arranged(piece)
            if len(index) == 1:
                self._rows = Scratch(rows.dtype)
                self._fields = set(rows.dtype.names or ())
            for field in _CONTENTS:
                if field in self._fields:
                    digest.update(rows[field].tobytes())
            self._has_masks |= "mask" in self._fields and not rows["mask"].all()
            episodes["start"] += self._rows.count
            index.append(episodes)
            self._rows.append(rows)
        self._index = joined(index)
        self._index = self._index[np.argsort(self._index["key"], kind="stable")]
        digest.update(self._index.tobytes())
        self._fingerprint = digest.hexdigest()[:16]
        self.episodes = len(self._index)
        self.steps = int(self._index["steps"].sum())
        source.check(self.steps)
        self.spaces = source.spaces()
        self.notes = list(source.notes())

    def episode(self, index: int) -> RecordedEpisode:
        _, start, steps, has_final, is_terminated, from_start = self._index[index].item()
        rows = self._rows.read(start, steps + has_final)
        observations = rows["observation"]
        masks = rows["mask"] if self._has_masks else None
        if not has_final:
            final = rows["next_observation" if "next_observation" in self._fields else "observation"][-1:]
            observations = np.concatenate([observations, final])
            masks = None if masks is None else np.concatenate([masks, np.ones_like(masks[:1])])
        terminated, truncated = np.zeros((2, steps), bool)
        terminated[-1] = is_terminated
        truncated[-1] = not is_terminated
        return RecordedEpisode(
            observations=members(self.spaces[0], observations),
            actions=members(self.spaces[1], rows["action"][:steps]),
            rewards=rows["reward"][:steps].copy(),
            terminated=terminated,
            truncated=truncated,
            masks=None if masks is None else list(masks),
            from_start=from_start,
        )

    def lengths(self) -> np.ndarray:
        return self._index["steps"]

    def fingerprint(self) -> str:
        return self._fingerprint

    def split(self, fraction: float, shuffled: int = 0) -> Split:
        if shuffled:
            raise ConfigError(
                "validation_shuffled is for Minari's datasets. A table's episodes are held out by their names.",
                "validation_shuffled",
            )
        keys = self._index["key"]
        count = int(np.searchsorted(keys, np.uint64(fraction * 2**64)))
        if count == self.episodes:
            raise ConfigError(
                f"{self.name} has so few episodes that all would be held out. Add more, or set validation_fraction: 0.",
                "validation_fraction",
            )
        return Split(np.arange(count), np.arange(count, self.episodes))

    def place(self, index: int, step: int) -> str:
        _, start, steps, has_final, *_ = self._index[index].item()
        return self._source.place(self._rows.read(start + min(step, steps + has_final - 1), 1)[0])
