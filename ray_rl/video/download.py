"""Moving finished videos to the driver in chunks. No shared disk is assumed, and no partial file is left."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, cast

from ray_rl.core import VideoResult
from ray_rl.core.errors import VideoError, WorkerLost, summary
from ray_rl.video.recorder import RecordedVideo, Recordings

logger = logging.getLogger(__name__)

Ask = Callable[..., Any]  # calls (method, *arguments) on the runner that recorded the video


class VideoDownloader:
    """Saves runners' videos in `folder`. `elsewhere` names the run's videos that are stored only remotely."""

    def __init__(self, folder: Path, elsewhere: Collection[str] = ()) -> None:
        self.folder, self._elsewhere = folder, elsewhere
        self._logged: set[str] = set()

    def receive(self, recordings: Recordings, ask: Ask, node_id: str) -> list[VideoResult]:
        """Fetch the clips and describe those that arrived. What went wrong is logged, each message once."""
        videos = []
        notices = list(recordings.notices)
        try:
            for clip in recordings.clips:
                try:
                    path = self._fetch(clip, ask)
                except (OSError, VideoError) as error:
                    problem = f"VideoError: cannot write a video to {self.folder}. {summary(error)}"
                    notices.append((logging.ERROR, problem))
                else:
                    facts = {key: getattr(clip, key) for key in ("episode_return", "frames", "weights_iteration")}
                    videos.append(cast(VideoResult, {"path": str(path), "node_id": node_id, **facts, **clip.game}))
                ask("discard_video", clip.key)
        except WorkerLost:
            missing = recordings.clips[len(videos) :]
            notices += [(logging.WARNING, f"The video {clip.label} was lost with its actor.") for clip in missing]
        for level, message in notices:
            if message not in self._logged:
                self._logged.add(message)
                logger.log(level, message)
        return videos

    def _fetch(self, clip: RecordedVideo, ask: Ask) -> Path:
        """Download a video under a name that no other has. The file appears only once it is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        attempt = 0
        while True:
            attempt += 1
            path = self.folder / (f"{clip.label}.mp4" if attempt == 1 else f"{clip.label}_{attempt}.mp4")
            partial = path.with_name(f".{path.name}.part")
            try:
                file = partial.open("xb")  # claims the name against other runs that share the folder
            except FileExistsError:
                continue
            try:
                with file:
                    if path.exists() or path.name in self._elsewhere:
                        continue
                    while file.tell() < clip.size:
                        chunk = ask("read_video", clip.key, file.tell())
                        if not chunk:
                            raise VideoError(f"only {file.tell()} of {clip.size} bytes came")
                        file.write(chunk)
                return partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)
