"""Streaming frames into an MP4 that browsers play: H.264, yuv420p, with the index first."""

from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

_TINY = 32  # a frame whose longer side is below this is enlarged
_ENLARGED = 320
_BT601 = 6  # FFmpeg's code for the colour matrix that its conversion from RGB uses


class VideoEncoder:
    """A writer of one MP4. The first frame sets the size, padded to even for yuv420p; later frames are scaled to it."""

    def __init__(self, path: Path, fps: float, caption: str | None = None) -> None:
        import av  # most processes never record, and need not pay for FFmpeg

        self._av = av
        self._caption = caption
        self._rate = Fraction(fps).limit_denominator(1001)
        self._container = av.open(str(path), "w", format="mp4", options={"movflags": "faststart"})
        self._stream: Any = None
        self._converter = av.video.reformatter.VideoReformatter()  # a frame's own would be set up afresh each time
        self.frames = 0

    def add(self, rgb: np.ndarray) -> None:
        if (side := max(rgb.shape[:2])) < _TINY:  # a pixel to a cell, which players would blur
            rgb = rgb.repeat(_ENLARGED // side, 0).repeat(_ENLARGED // side, 1)
        if self._caption:
            rgb = np.concatenate([_caption_bar(self._caption, rgb.shape[1]), rgb])
        height, width = rgb.shape[:2]
        if height % 2 or width % 2:
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        if self._stream is None:
            self._stream = self._open(*rgb.shape[:2])
        frame = self._av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), format="rgb24")
        frame = self._converter.reformat(frame, self._stream.width, self._stream.height, "yuv420p")
        frame.pts = self.frames
        frame.time_base = 1 / self._rate
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def abandon(self) -> None:
        with suppress(Exception):  # whatever broke the video may break closing it too
            self._container.close()

    def _open(self, height: int, width: int) -> Any:
        stream = self._container.add_stream("libx264", rate=self._rate, options={"preset": "superfast", "crf": "20"})
        stream.height = height
        stream.width = width
        stream.pix_fmt = "yuv420p"
        # A frame is encoded while the env renders the next. More threads would only take cores from training.
        stream.codec_context.thread_count = 2
        stream.codec_context.thread_type = "FRAME"
        stream.codec_context.colorspace = _BT601  # untagged, players guess the matrix from the size and shift colours
        return stream


@lru_cache(16)
def _caption_bar(text: str, width: int) -> np.ndarray:
    """White text on black, to go above a frame. It is made smaller until it fits."""
    from PIL import Image, ImageDraw, ImageFont

    size = max(width // 22, 12)
    text = " ".join(text.split())
    fitting = 0.95 * size * width / ImageFont.load_default(size).getlength(text)
    bar = Image.new("RGB", (width, 2 * size))
    font = ImageFont.load_default(max(min(size, fitting), 6))
    ImageDraw.Draw(bar).text((width / 2, size), text, "white", font, "mm")
    return np.asarray(bar)
