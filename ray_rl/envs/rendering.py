"""Getting frames out of an env that may have been made without a render mode."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

RGB = "rgb_array"


def quiet_without_display() -> None:
    """On a machine with no screen, tell pygame not to look for one or for a sound card. It complains at length."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def switch_on_rendering(env: Any) -> None:
    """Set the render mode wherever it is unset. A mode that the user chose is left alone."""
    for layer in _layers(env):
        if getattr(layer, "render_mode", None) is None:
            with suppress(AttributeError):  # a wrapper only reports its inner env's mode
                layer.render_mode = RGB


def frame_rate(env: Any) -> float | None:
    rate = (getattr(env, "metadata", None) or {}).get("render_fps")
    return float(rate) if rate else None


def _layers(env: Any) -> Iterator[Any]:
    """The env and everything it wraps, innermost first."""
    held = getattr(env, "__dict__", {})
    for inner in [held.get("env"), *(held["envs"] if isinstance(held.get("envs"), list) else [])]:
        if hasattr(inner, "render"):
            yield from _layers(inner)
    yield env
