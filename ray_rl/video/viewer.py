"""The process that draws a live window: `python viewer.py TITLE`, with frames on its standard input.

It is a process of its own because OpenCV aborts when the display does not work, and hangs once PyAV is imported. It
ends when the window or its input is closed.
"""

import os
import struct
import sys
import threading
from collections import deque

import numpy as np

HEADER = struct.Struct("<II")  # height and width, followed by that many RGB pixels

_COMFORTABLE_SIDE = 480  # a frame is enlarged by the whole factor that stays within this
_OPEN = 0 if sys.platform == "darwin" else 1  # the least visibility of an open window; macOS gives 0 if minimised


def read_frames(newest: deque[np.ndarray]) -> None:
    stream = sys.stdin.buffer
    while len(header := stream.read(HEADER.size)) == HEADER.size:
        height, width = HEADER.unpack(header)
        if len(pixels := stream.read(height * width * 3)) == height * width * 3:
            newest.append(np.frombuffer(pixels, np.uint8).reshape(height, width, 3))


def main(title: str) -> None:
    import cv2

    newest: deque[np.ndarray] = deque(maxlen=1)
    reader = threading.Thread(target=read_frames, args=(newest,), daemon=True)
    reader.start()
    cv2.namedWindow(title, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
    shown = False
    while reader.is_alive():
        if newest:
            frame = newest.pop()
            zoom = max(_COMFORTABLE_SIDE // max(frame.shape[:2]), 1)
            cv2.imshow(title, frame[..., ::-1].repeat(zoom, 0).repeat(zoom, 1))
            shown = True
        if cv2.waitKey(10) in (ord("q"), 27):  # 27 is Escape
            return
        try:
            if shown and cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) < _OPEN:
                return
        except cv2.error:  # with its last window gone, OpenCV's Qt side has shut down
            return


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # the reader may be blocked on the input, which would hold up an orderly exit
