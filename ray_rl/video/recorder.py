"""Recording chosen episodes where the env is. A failure costs that one video and is reported, never raised."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from ray_rl import scratch
from ray_rl.errors import VideoError, summary
from ray_rl.video.encoder import Encoder
from ray_rl.video.frames import Camera

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Clip:
    """A finished video that is still on the recording node."""

    key: int
    label: str
    size: int
    frames: int
    episode_return: float
    weights_iteration: int


@dataclass
class Footage:
    """What a recorder has to report: finished clips, and log messages with their levels."""

    clips: list[Clip] = field(default_factory=list)
    notices: list[tuple[int, str]] = field(default_factory=list)


@dataclass
class _Take:
    key: int
    label: str
    weights_iteration: int
    encoder: Encoder | None = None
    lit: bool = False  # some frame was not black


class Recorder:
    """For an env's index: `begin` a take, `capture` after each step, and `end` it."""

    def __init__(self, camera: Camera, fps: float) -> None:
        self._camera, self._env_name, self._fps = camera, camera.env_name, fps
        self._keys = count()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._footage = Footage()
        self.takes: dict[int, _Take] = {}

    def check(self, index: int) -> None:
        """Render once, so that an env that cannot is reported at start-up."""
        with self._guard(index):
            self._frame(index)

    def begin(self, index: int, label: str, weights_iteration: int) -> None:
        self.takes[index] = _Take(next(self._keys), label, weights_iteration)
        self.capture(index)

    def capture(self, index: int) -> None:
        take = self.takes[index]
        with self._guard(index):
            frame = self._frame(index)
            take.lit = take.lit or bool(frame.any())
            take.encoder = take.encoder or Encoder(self._path(take.key), self._fps)
            take.encoder.add(frame)

    def end(self, index: int, episode_return: float) -> None:
        take = self.takes.get(index)
        if take is None or take.encoder is None:
            return
        with self._guard(index):
            take.encoder.finish()
            size = self._path(take.key).stat().st_size
            del self.takes[index]
            clip = Clip(take.key, take.label, size, take.encoder.frames, episode_return, take.weights_iteration)
            self._footage.clips.append(clip)
            if not take.lit:
                self.notify(logging.WARNING, f"Every frame that {self._env_name} rendered was black.")

    def notify(self, level: int, message: str) -> None:
        """Have the driver log this."""
        if (level, message) not in self._footage.notices:
            self._footage.notices.append((level, message))

    def collect(self) -> Footage:
        footage, self._footage = self._footage, Footage()
        return footage

    def read(self, key: int, offset: int) -> bytes:
        try:
            with self._path(key).open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except OSError as error:
            raise VideoError(f"it cannot be read where it was recorded: {error.strerror}") from None

    def discard(self, key: int) -> None:
        if self._scratch:
            self._path(key).unlink(missing_ok=True)

    def close(self) -> None:
        for index in list(self.takes):
            self.drop(index)
        if self._scratch:
            self._scratch.cleanup()

    def _frame(self, index: int) -> np.ndarray:
        return self._camera.as_rgb(self._camera.render(index))

    def _path(self, key: int) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(
            prefix="ray_rl_video_", dir=scratch.folder, ignore_cleanup_errors=True
        )
        return Path(self._scratch.name, f"{key}.mp4")

    def drop(self, index: int) -> None:
        if take := self.takes.pop(index, None):
            if take.encoder:
                take.encoder.abandon()
            self.discard(take.key)

    @contextmanager
    def _guard(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = (
                error if isinstance(error, VideoError) else f"encoding {self._env_name} failed with {summary(error)}"
            )
            self.notify(logging.ERROR, f"VideoError: {cause}")
            self.drop(index)
