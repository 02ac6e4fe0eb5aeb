"""Getting frames out of an env that may have been made without a render mode."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

RGB = "rgb_array"
HUMAN = "human"

_DEFAULT_FPS = 30
_INNER = ("env", "aec_env", "par_env")  # where wrappers keep what they wrap


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def quiet_without_display() -> None:
    """On a machine with no screen, tell pygame not to look for one or for a sound card. It complains at length."""
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # under "dummy", some envs draw nothing
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def mode_for(env: Any, wanted: Sequence[str]) -> str | None:
    """The first wanted render mode that an env or its class lists. An env that lists none is assumed to have all."""
    metadata = getattr(env, "metadata", None)
    listed = metadata.get("render_modes") if isinstance(metadata, dict) else None
    return next((mode for mode in wanted if not listed or mode in listed), None)


def switch_on_rendering(env: Any, wanted: Sequence[str]) -> None:
    """Set the render mode on the env and all that it wraps. A mode that the user chose is left alone."""
    layers = list(layers_of(env))
    modes = [getattr(layer, "render_mode", None) for layer in layers]
    mode = next(filter(None, modes), None) or mode_for(layers[0], wanted)
    for layer in layers:
        if getattr(layer, "render_mode", None) is None:
            with suppress(AttributeError):  # a wrapper only reports its inner env's mode
                layer.render_mode = mode


def frame_rate(env: Any) -> float:
    return float((getattr(env, "metadata", None) or {}).get("render_fps") or _DEFAULT_FPS)


def layers_of(env: Any) -> Iterator[Any]:
    """The env and everything it wraps, innermost first."""
    wrapped = [_own_attribute(env, name) for name in _INNER]
    if isinstance(members := _own_attribute(env, "envs"), list):
        wrapped += members
    for inner in wrapped:
        if hasattr(inner, "render"):
            yield from layers_of(inner)
    yield env


def _own_attribute(holder: Any, name: str) -> Any:
    """A plain attribute or None, with no property run and nothing forwarded from a wrapped env.

    `vars` would tell too, but once it has been read, Python 3.11 steps a small env 15% more slowly.
    """
    if hasattr(getattr(type(holder), name, None), "__get__"):
        return None
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return None
