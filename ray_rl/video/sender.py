"""The runner's end of a live window: it renders now and then, and sends the frame on without waiting."""

import logging
import time
from collections.abc import Callable

from ray_rl.core.errors import VideoError
from ray_rl.core.mailbox import Mailbox
from ray_rl.video.frames import Renderer

MAX_FPS = 30.0
MAX_SHARE = 0.05  # the most of a runner's time that rendering for the window may take
HOLD_S = 1.0  # how long a paced window pauses on its first frame, while it opens, and on its last


class FrameSender:
    """A rate-limited sender of frames. With `pace`, it sends all, and slows the env to that many steps a second."""

    def __init__(
        self, renderer: Renderer, mailbox: Mailbox, notify: Callable[[int, str], None], pace: float | None
    ) -> None:
        self._renderer = renderer
        self._mailbox = mailbox
        self._notify = notify
        self._pace = pace
        self._due = 0.0
        self._frames = 0

    def offer(self, index: int) -> None:
        began = time.monotonic()
        if (began < self._due and not self._pace) or self._due == float("inf"):
            return
        if not self._mailbox.accepts():
            self._due = began + 1 / MAX_FPS
            return
        try:
            rendered = self._renderer.render(index)
            if rendered is not None and not isinstance(rendered, bool):
                self._mailbox.put(self._renderer.as_rgb(rendered))
            elif not self._frames:
                message = f"{self._renderer.env_name}.render() gives no image, so it is left to draw its own window."
                self._notify(logging.WARNING, message)
        except VideoError as error:
            self._notify(logging.ERROR, f"VideoError: {error}")
            self._due = float("inf")
            return
        now = time.monotonic()
        if self._pace:
            time.sleep(max(self._due - now, 0.0))
            self._due = max(self._due, now) + (1 / self._pace if self._frames else HOLD_S)
        elif self._frames:
            self._due = began + max(1 / MAX_FPS, (now - began) / MAX_SHARE)
        else:  # a first frame includes setting up the renderer, and says nothing about the others
            self._due = began + 1 / MAX_FPS
        self._frames += 1
