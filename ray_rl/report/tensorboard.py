"""A run's results as TensorBoard events: every number, and a clip from each round of evaluation, by env steps."""

import logging
import math
import struct
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ray_rl.core import Result
from ray_rl.core.processes import ChildProcess
from ray_rl.report.scalars import Rows
from ray_rl.report.videos import RunVideos
from ray_rl.storage.runs import TENSORBOARD

logger = logging.getLogger(__name__)

_CLIP_TAG = "evaluation/video"
_CLIP_SCRIPT = str(Path(__file__).with_name("clip.py"))
_CLIP_TIMEOUT_S = 60.0
_FILE_BYTES = 1 << 20  # event files stay small, since a run behind a URI uploads each changed file whole


class _Conversion(NamedTuple):
    process: ChildProcess
    step: int

    @property
    def seconds_left(self) -> float:
        return self.process.started_at + _CLIP_TIMEOUT_S - time.monotonic()


class TensorBoardWriter:
    """Writes the events. It converts one video to a GIF at a time, and of those that come meanwhile keeps the last."""

    def __init__(self, run: Path, env_steps: int, outside: Iterable[str] = ()) -> None:
        """`outside` has the other folders that the run records to."""
        self._folder = run / TENSORBOARD
        self._rows = Rows()
        self._videos = RunVideos(run, outside)
        self._folder.mkdir(exist_ok=True)
        self._written = 0.0  # bytes in the current file
        self._begin_file()
        self._scratch = tempfile.TemporaryDirectory(prefix="ray_rl_clip_")
        self._gif = Path(self._scratch.name, "clip.gif")
        self._converting: _Conversion | None = None
        self._waiting: tuple[str, int] | None = None
        self._write(env_steps + 1, session_log=SessionLog(status=SessionLog.START))  # hides what a kill left beyond

    def add(self, result: Result) -> None:
        for row in self._rows.of(result):
            values = [Summary.Value(tag=tag, simple_value=value) for tag, value in row.numbers.items()]
            self._write(row.step, summary=Summary(value=values))
            if row.pool == "evaluation" and row.videos and (video := self._videos.find(row.videos[0]["path"])):
                self._waiting = str(video), row.step
        self._advance(wait=False)

    def close(self) -> None:
        try:
            while self._converting or self._waiting:
                self._advance(wait=True)
        finally:
            if self._converting:
                self._converting.process.close()
            self._writer.close()
            self._scratch.cleanup()

    def _advance(self, *, wait: bool) -> None:
        if conversion := self._converting:
            if not wait and conversion.process.exit_code is None and conversion.seconds_left > 0:
                return
            self._converting = None
            self._add_clip(conversion)
        if self._waiting:
            video, step = self._waiting
            self._waiting = None
            self._converting = _Conversion(ChildProcess([_CLIP_SCRIPT, video, str(self._gif)]), step)

    def _add_clip(self, conversion: _Conversion) -> None:
        with conversion.process as process:
            if not process.finish(max(conversion.seconds_left, 1)):
                logger.warning("TensorBoard will lack a clip. It took over %g s.", _CLIP_TIMEOUT_S)
                return
            if process.exit_code:
                errors = process.errors()
                logger.warning("TensorBoard will lack a clip. %s", errors[-1] if errors else "")
                return
        gif = self._gif.read_bytes()
        width, height = struct.unpack_from("<HH", gif, 6)
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
        self._write(conversion.step, summary=Summary(value=[Summary.Value(tag=_CLIP_TAG, image=image)]))

    def _write(self, step: int, **content: Any) -> None:
        """`content` has the fields of TensorBoard's `Event`."""
        if self._written > _FILE_BYTES:
            with suppress(OSError):
                self._writer.close()
            self._begin_file()
        event = Event(wall_time=time.time(), step=step, **content).SerializeToString()
        written = self._written
        self._written = math.inf  # readers stop at a torn event, so a new file follows one
        self._writer.write(event)
        self._writer.flush()
        self._written = written + len(event)

    def _begin_file(self) -> None:
        self._writer = RecordWriter((self._folder / f"events.out.tfevents.{time.time():.6f}.ray_rl").open("wb"))
        self._written = 0.0
        self._write(0, file_version="brain.Event:2")
