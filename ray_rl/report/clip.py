"""A video as a small animated GIF, the only moving picture that TensorBoard shows. It is run as a script.

That keeps the work off the training thread, and FFmpeg out of the driver, where it would hang OpenCV's windows.
"""

import math
import sys

import av

LONGEST_SIDE = 240
MOST_FRAMES = 120
MOST_FPS = 25


def main(video: str, gif: str) -> None:
    """It covers the whole episode. One that would take too many frames is sped up."""
    with av.open(video) as container:
        stream = container.streams.video[0]
        fps = float(stream.average_rate or MOST_FPS)
        stride = max(math.ceil(stream.frames / MOST_FRAMES), math.ceil(fps / MOST_FPS))
        scale = min(LONGEST_SIDE / max(stream.width, stream.height), 1)
        width = max(round(stream.width * scale), 1)
        height = max(round(stream.height * scale), 1)
        first, *rest = (
            frame.to_image(width=width, height=height)
            for number, frame in enumerate(container.decode(stream))
            if number % stride == 0
        )
    seconds = min(stride / fps, max(1 / fps, 0.1))
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=1000 * seconds, loop=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
