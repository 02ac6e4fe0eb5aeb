"""The files that hold a checkpoint's replay. Each is named after its hash and never changes, so checkpoints share them.

A file is safetensors in an LZ4 frame. It holds consecutive rows, or the priorities of the rows in one shard's files.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import lz4.frame
import numpy as np
import safetensors.numpy

from ray_rl.core.errors import CheckpointError, DamagedFile
from ray_rl.core.machine import in_words
from ray_rl.storage import migrate
from ray_rl.storage.files import read_bytes, write_atomically, writing
from ray_rl.storage.paths import AnyPath, RemotePath
from ray_rl.storage.schemas import ChunkEntry

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class ReplayFile:
    folder: AnyPath
    digest: str
    compressed: bool = True

    @property
    def path(self) -> AnyPath:
        name = "replay-{}.safetensors.lz4" if self.compressed else "arrays-{}.safetensors"
        return self.folder / name.format(self.digest[:16])

    def read(self) -> Arrays:
        data = read_bytes(self.path)
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise DamagedFile(f"{self.path} is cut off or damaged: its hash is not the one in its checkpoint.")
        return safetensors.numpy.load(lz4.frame.decompress(data) if self.compressed else data)


@dataclass(frozen=True)
class StoredChunk:
    """Consecutive rows of one policy's replay in one shard. They follow those of the shard's chunk before."""

    policy: str
    shard: int
    rows: ReplayFile
    priorities: ReplayFile | None = None  # newer than those in `rows`, under the chunk's place among its shard's

    @classmethod
    def from_json(cls, entry: ChunkEntry, folder: AnyPath) -> "StoredChunk":
        priorities = ReplayFile(folder, entry["priorities"]) if entry["priorities"] else None
        rows = ReplayFile(folder, entry["sha256"], entry["compressed"])
        return cls(entry["policy"], entry["shard"], rows, priorities)

    def to_json(self) -> ChunkEntry:
        return {
            "policy": self.policy,
            "shard": self.shard,
            "sha256": self.rows.digest,
            "compressed": self.rows.compressed,
            "priorities": self.priorities.digest if self.priorities else None,
        }

    @property
    def file_names(self) -> set[str]:
        return {file.path.name for file in (self.rows, self.priorities) if file}

    def read(self) -> Arrays:
        return migrate.replay_rows(self.rows.read())


Chunk = TypeVar("Chunk", bound=StoredChunk)


def packed(arrays: Arrays) -> bytes:
    """A file's content. It is made where the rows are, so that less of them travels."""
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    return lz4.frame.compress(data, block_size=lz4.frame.BLOCKSIZE_MAX4MB)


@dataclass(frozen=True)
class Destination:
    """A checkpoint's folder, as a place for the replay's files. None is written that would leave too little room."""

    folder: Path
    reserve: int = 0  # the bytes that stay free on its disk
    copied_to: RemotePath | None = None  # the folder in a store that this one is kept in, whose files it need not have

    def write(self, content: bytes) -> ReplayFile:
        """Store what `packed` made."""
        file = ReplayFile(self.folder, hashlib.sha256(content).hexdigest())
        self._write(self.folder / file.path.name, content)
        return file

    def share(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """Give the folder these consecutive chunks, up to the first that is gone or has no room."""
        shared = []
        with suppress(CheckpointError):
            for chunk in chunks:
                priorities = chunk.priorities and self._share(chunk.priorities)
                shared.append(replace(chunk, rows=self._share(chunk.rows), priorities=priorities))
        return shared

    def _share(self, file: ReplayFile) -> ReplayFile:
        if file.folder == self.copied_to:
            return file
        path = self.folder / file.path.name
        if not path.exists():
            try:
                os.link(str(file.path), path)
            except OSError:  # it is on another disk or in a store, or the disk has no links
                self._write(path, read_bytes(file.path))
        return replace(file, folder=self.folder)

    def _write(self, path: Path, content: bytes) -> None:
        with writing(path):
            free = shutil.disk_usage(self.folder).free
            if free - len(content) < self.reserve:
                raise CheckpointError(f"the disk of {self.folder} has only {in_words(free)} free.")
            write_atomically(path, content)
