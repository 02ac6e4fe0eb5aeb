"""Writing decisions to a folder of Parquet files, in a thread of its own. Adding them never waits for the disk."""

import logging
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.external.values import entries
from ray_rl.modules.spaces.masks import choices_of
from ray_rl.storage.decision_log import LONGEST_WAIT_S, SUFFIX, Decision, Header, Stretch, header_of, to_parquet
from ray_rl.storage.files import write_atomically, writing
from ray_rl.storage.paths import AnyPath, files_in, path_to_write

logger = logging.getLogger(__name__)

WRITE_EVERY_S = LONGEST_WAIT_S / 2
CLOSING_S = 15.0
MOST_BYTES = 256 << 20  # of decisions that wait for the disk

_FILES_HELD = 8  # so many full files make `MOST_BYTES`
_ROW_BYTES = 1000  # of Python's objects, besides the arrays' entries
_TICK_S = 2e-6  # times are stored in microseconds, and no two may be alike
_WARN_EVERY_S = 60.0


@dataclass
class _File:
    decisions: list[Decision]
    stretch: Stretch
    size: int


class Log:
    """While the disk is slow or full, decisions wait in memory. Past `MOST_BYTES`, new ones are dropped and counted."""

    def __init__(self, folder: str, observation_space: Any, action_space: Any) -> None:
        self.folder = path_to_write(folder)
        self._spaces = observation_space, action_space
        self._row_bytes = _ROW_BYTES + sum(map(_member_bytes, self._spaces)) + sum(choices_of(action_space))
        self._writer = uuid.uuid4().hex[:12]
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._open: list[Decision] = []
        self._open_bytes = 0
        self._sealed: deque[_File] = deque()
        self._held_bytes = 0  # open or sealed
        self._clock = 0.0
        self._began = self._now()
        self._added = 0
        self._written = 0
        self._dropped = 0
        self._files = 0
        self._is_closed = False
        self._warned_at: dict[str, float] = {}

        self._check_earlier_files()
        self._seal()
        try:
            self._write_sealed()
        except CheckpointError as error:
            raise ConfigError(f"the log cannot be written: {error}") from None
        self._thread = threading.Thread(target=self._keep_writing, name="ray_rl log", daemon=True)
        self._thread.start()

    def add(self, decisions: Sequence[Decision]) -> None:
        size = sum(self._row_bytes + len(decision.episode) for decision in decisions)
        with self._lock:
            self._added += len(decisions)
            if self._held_bytes + size <= MOST_BYTES:
                self._open.extend(decision._replace(time=self._now()) for decision in decisions)
                self._open_bytes += size
                self._held_bytes += size
                if self._open_bytes >= MOST_BYTES // _FILES_HELD:
                    self._seal()
                    self._wake.set()
                return
            if self._open:
                self._seal()
            self._began = self._now()  # the gap between two files' stretches shows the reader what is missing
            self._dropped += len(decisions)
        self._warn("The log cannot keep up, and has dropped %s decisions so far.", f"{self._dropped:,}")

    def counts(self) -> dict[str, int]:
        with self._lock:
            waiting = self._added - self._written - self._dropped
            return {"written": self._written, "waiting": waiting, "dropped": self._dropped}

    def close(self) -> None:
        """Write what is left, and say what was lost."""
        with self._lock:
            self._seal(last=True)
            self._is_closed = True
        self._wake.set()
        self._thread.join(CLOSING_S)
        counts = self.counts()
        if lost := counts["waiting"] + counts["dropped"]:
            logger.warning("%s decisions could not be written to %s.", f"{lost:,}", f"{self.folder}")
        logger.info("Logged %s decisions in %s.", f"{counts['written']:,}", f"{self.folder}")

    def _now(self) -> float:
        """It goes forward even if the machine's clock is set back."""
        self._clock = max(time.time(), self._clock + _TICK_S)
        return self._clock

    def _seal(self, *, last: bool = False) -> None:
        stretch = Stretch(self._writer, self._began, self._now(), last)
        self._sealed.append(_File(self._open, stretch, self._open_bytes))
        self._began = stretch.ended
        self._open = []
        self._open_bytes = 0

    def _keep_writing(self) -> None:
        is_closed = False
        while not is_closed:
            self._wake.wait(WRITE_EVERY_S)
            self._wake.clear()
            with self._lock:
                is_closed = self._is_closed
                if self._open and not is_closed:
                    self._seal()
            try:
                self._write_sealed()
            except CheckpointError as error:
                self._warn("The log's decisions wait in memory: %s", str(error))

    def _write_sealed(self) -> None:
        while self._sealed:
            file = self._sealed[0]
            began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(file.stretch.began))
            path = self.folder / f"{began}-{self._writer}-{self._files:06}{SUFFIX}"
            _write_whole(path, to_parquet(file.decisions, Header(*self._spaces, file.stretch)))
            self._files += 1
            with self._lock:
                self._sealed.popleft()
                self._held_bytes -= file.size
                self._written += len(file.decisions)

    def _check_earlier_files(self) -> None:
        """A folder is read as one table, so it holds one pair of spaces."""
        names = [name for name in files_in(self.folder) if name.endswith(SUFFIX)]
        if not names:
            return
        try:
            header = header_of(pq.read_schema(pa.BufferReader((self.folder / min(names)).read_bytes())))
        except (pa.ArrowException, OSError):
            header = None
        if header is None or not header.fits(*self._spaces):
            raise ConfigError(
                f"{self.folder / min(names)} is not from the log of a policy with these spaces. Give the log a folder "
                "of its own."
            )

    def _warn(self, message: str, detail: str) -> None:
        if time.monotonic() - self._warned_at.get(message, -_WARN_EVERY_S) >= _WARN_EVERY_S:
            self._warned_at[message] = time.monotonic()
            logger.warning(message, detail)


def _member_bytes(space: Any) -> int:
    """Nested arrays and text are counted at the widest."""
    return entries(space) * (space.dtype.itemsize if space.shape else 8)


def _write_whole(path: AnyPath, content: bytes) -> None:
    with writing(path):
        if isinstance(path, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
            return
        with tempfile.TemporaryDirectory() as scratch:
            local = Path(scratch, path.name)
            local.write_bytes(content)
            path.upload(local)
