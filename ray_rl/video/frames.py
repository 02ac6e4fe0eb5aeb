"""Converting whatever `render()` returned into an RGB image."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ray_rl.core.errors import VideoError, summary


class Renderer:
    """The source of a runner's frames. It accepts grey, RGB or RGBA images, as bytes or as floats up to 1 or 255."""

    def __init__(self, render: Callable[[int], Any], env_name: str) -> None:
        self._render = render
        self.env_name = env_name
        self._float_scale = 255.0

    def render(self, index: int) -> Any:
        try:
            return self._render(index)
        except NotImplementedError as error:
            raise VideoError(f"{self.env_name} has no render(). For videos, it must return an RGB array.") from error
        except Exception as error:
            raise VideoError(f"{self.env_name}.render() raised {summary(error)}") from error

    def as_rgb(self, rendered: Any) -> np.ndarray:
        if isinstance(rendered, list) and rendered and np.ndim(rendered[-1]) == 3:  # mode "rgb_array_list"
            rendered = rendered[-1]
        frame = np.asarray(rendered)
        if frame.ndim == 2:
            frame = frame[..., None]
        if frame.dtype.kind not in "buif" or frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
            what = f"an array of shape {rendered.shape}" if isinstance(rendered, np.ndarray) else f"{rendered!r:.40}"
            raise VideoError(
                f"{self.env_name}.render() returned {what}, so there is nothing to record or show. "
                "Return an RGB array, [height, width, 3], in render_mode 'rgb_array'."
            )
        frame = np.repeat(frame, 3, 2) if frame.shape[2] == 1 else frame[..., :3]
        if frame.dtype.kind in "bf":
            frame = np.nan_to_num(frame.astype(np.float32))
            if frame.max() > 1.5:  # remembered, so that a dark frame later is not taken for a bright one
                self._float_scale = 1.0
            frame = np.rint(frame * self._float_scale)
        if frame.dtype != np.uint8:
            frame = frame.clip(0, 255)
        return np.ascontiguousarray(frame, np.uint8)
