"""Moving finished videos and their traces to the driver in chunks. No shared disk is assumed, and no partial file is
left.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, cast

from ray_rl.core import VideoResult
from ray_rl.core.errors import VideoError, WorkerLost, summary
from ray_rl.video.recorder import RecordedVideo, Recordings
from ray_rl.video.trace_sheet import TRACE, TRACE_SHEET, sheet_of

logger = logging.getLogger(__name__)

Ask = Callable[..., Any]  # calls (method, *arguments) on the runner that recorded the video


@dataclass(frozen=True)
class Download:
    """A video that has left its runner, but may yet lose to another. Its files wait in a temporary folder."""

    clip: RecordedVideo
    node_id: str
    folder: "tempfile.TemporaryDirectory[str]"

    def file(self, key: int) -> Path:
        return Path(self.folder.name, str(key))


class VideoDownloader:
    """Saves runners' videos in `folder`. `elsewhere` names the run's videos that are stored only remotely.

    A page that is opened from a disk cannot read JSON, so `for_page` also saves each trace as a style sheet.
    """

    def __init__(self, folder: Path, elsewhere: Collection[str] = (), *, for_page: bool = False) -> None:
        self.folder, self._elsewhere, self._for_page = folder, elsewhere, for_page
        self._logged: set[str] = set()

    def receive(self, recordings: Recordings, ask: Ask, node_id: str) -> list[VideoResult]:
        """Fetch and save the clips, and describe those that arrived."""
        return [video for download in self.fetch(recordings, ask, node_id) if (video := self.save(download))]

    def fetch(
        self, recordings: Recordings, ask: Ask, node_id: str, wanted: Collection[int] | None = None
    ) -> Iterator[Download]:
        """The clips, or those of the `wanted` episodes. The runner keeps none. What went wrong is logged."""
        for notice in recordings.notices:
            self._log(*notice)
        for place, clip in enumerate(recordings.clips):
            try:
                if wanted is None or clip.number in wanted:
                    with self._only_logging():
                        yield _download(clip, node_id, ask)
                ask("discard_video", *clip.keys)
            except WorkerLost:
                for lost in recordings.clips[place:]:
                    self._log(logging.WARNING, f"The video {lost.label} was lost with its actor.")
                return

    def save(self, download: Download) -> VideoResult | None:
        clip = download.clip
        with download.folder, self._only_logging():
            path = self._write(download)
            facts = {key: getattr(clip, key) for key in ("episode_return", "frames", "weights_iteration")}
            trace = {"trace": str(path.with_suffix(TRACE))} if clip.trace else {}
            where = {"path": str(path), "node_id": download.node_id}
            return cast(VideoResult, {**where, **facts, "selected": "first", **trace, **clip.game})
        return None

    def _write(self, download: Download) -> Path:
        """Under a name that no other video has. The file appears only once it and its trace are complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            path = self.folder / f"{download.clip.label}{f'_{attempt}' * (attempt > 1)}.mp4"
            partial, traces = path.with_name(f".{path.name}.part"), []
            try:
                file = partial.open("xb")  # claims the name against other runs that share the folder
            except FileExistsError:
                continue
            try:
                with file:
                    files = path, path.with_suffix(TRACE), path.with_suffix(TRACE_SHEET)
                    if any(map(os.path.lexists, files)) or path.name in self._elsewhere:
                        continue
                    with download.file(download.clip.key).open("rb") as source:
                        shutil.copyfileobj(source, file)
                if download.clip.trace:
                    traces = [path.with_suffix(TRACE), path.with_suffix(TRACE_SHEET)]
                    text = download.file(download.clip.trace[0]).read_bytes()
                    traces[0].write_bytes(text)
                    if self._for_page:
                        traces[1].write_bytes(sheet_of(text))
                partial.rename(path)
                traces = []
                break
            finally:
                for left in (partial, *traces):
                    left.unlink(missing_ok=True)
        return path

    @contextmanager
    def _only_logging(self) -> Iterator[None]:
        try:
            yield
        except (OSError, VideoError) as error:
            self._log(logging.ERROR, f"VideoError: cannot write a video to {self.folder}. {summary(error)}")

    def _log(self, level: int, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.log(level, message)


def _download(clip: RecordedVideo, node_id: str, ask: Ask) -> Download:
    download = Download(clip, node_id, tempfile.TemporaryDirectory(prefix="ray_rl_video_"))
    try:
        for key, size in filter(None, ((clip.key, clip.size), clip.trace)):
            with download.file(key).open("wb") as file:
                while file.tell() < size:
                    if not file.write(ask("read_video", key, file.tell())):
                        raise VideoError(f"only {file.tell()} of {size} bytes came")
    except BaseException:
        download.folder.cleanup()
        raise
    return download
