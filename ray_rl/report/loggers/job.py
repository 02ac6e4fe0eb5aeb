"""What a driver asks of a sender, and what the senders of one run leave for those that come after them."""

import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_rl.config.secrets import hide
from ray_rl.core.errors import CheckpointError
from ray_rl.storage.files import read_document, write_document
from ray_rl.storage.paths import cache_folder
from ray_rl.storage.runs import LOGGERS
from ray_rl.storage.schemas import LoggerFile

FINISH_S = 60.0  # that a run's end waits for its loggers
TURN = ".turn"
_PLACE = ("project", "entity", "tracking_uri", "experiment_name")  # with other values, it is another run in the service


@dataclass(frozen=True)
class Job:
    """The note in the run's folder may be someone else's. So where the run is sent is decided by this alone."""

    name: str
    keywords: dict[str, Any]
    run: str
    run_name: str
    outside: list[str]  # the other folders that the run records to
    resumed_at: int | None  # the env step that the driver began at, until a sender has noted that
    turn: str
    lock: str

    @property
    def log(self) -> Path:
        return Path(self.run, LOGGERS, f"{self.name}.log")

    def is_superseded(self) -> bool:
        """Whether another driver has the run's folder."""
        try:
            return Path(self.run, LOGGERS, TURN).read_text() != self.turn
        except OSError:
            return False

    def begin_note(self) -> None:
        """Give the run an id before the service hears of it, so that no kill can lead to a second run there."""
        if not self._stored_note():
            self.write_note(self.note())

    def note(self) -> LoggerFile:
        new = LoggerFile(id=uuid.uuid4().hex[:12], place=self._place(), step=0, resumed_at=None)
        return self._stored_note() or new

    def write_note(self, note: LoggerFile) -> None:
        write_document(self.log.with_suffix(".json"), dict(note))

    def keep_working_folder(self, run_id: str) -> None:
        """Go to the folder in which this user began the run, so that a relative store stays the same one."""
        memory = cache_folder() / LOGGERS / f"{self.name}-{run_id}"
        with suppress(OSError):
            os.chdir(memory.read_bytes())
            return
        with suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            memory.write_bytes(os.getcwdb())

    def _stored_note(self) -> LoggerFile | None:
        with suppress(CheckpointError):
            note = read_document(self.log.with_suffix(".json"), LoggerFile)
            if {key: value for key, value in note["place"].items() if value} == self._place():
                return note
        return None

    def _place(self) -> dict[str, str]:
        return {key: hide(self.keywords[key]) for key in _PLACE if self.keywords.get(key)}
