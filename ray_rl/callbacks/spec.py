"""The `callbacks` setting, resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CallbackSpec:
    """What each process makes its callbacks from."""

    factories: tuple[Callable[[], Any], ...]  # each makes an instance
    functions: tuple[tuple[str, Callable[..., Any]], ...]  # the name of a hook, and a function for it
