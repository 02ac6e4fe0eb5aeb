"""The `metrics_logger` that RLlib's hooks are given.

A runner's sends each value on to the driver's, which reduces those of all runners together and puts them in the result.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core.errors import CallbackError

_REDUCERS: dict[str, Callable[[list[Any]], Any]] = {
    **{"mean": fmean, "min": min, "max": max, "sum": sum, "item_series": list},
    **dict.fromkeys(("lifetime_sum", "ema", "item"), lambda values: values[-1]),  # these keep one value
}
_NO_DEFAULT: Any = object()


class Entry(NamedTuple):
    path: tuple[str, ...]
    value: float | str
    reduce: str
    window: int | None
    ema_coeff: float


@dataclass
class _Statistic:
    """Without a window, a mean, min, max, sum or series covers the values since the last result."""

    reduce: str
    window: int | None
    ema_coeff: float
    values: list[Any] = field(default_factory=list)
    shown: bool = False  # a result has had these values

    def add(self, value: Any) -> None:
        if self.values and self.reduce in ("lifetime_sum", "ema"):
            last = self.values[-1]
            value = last + (value if self.reduce == "lifetime_sum" else self.ema_coeff * (value - last))
        if self.reduce in ("lifetime_sum", "ema", "item") or (self.shown and not self.window):
            self.values = []
        self.values.append(value)
        self.shown = False
        if self.window:
            del self.values[: -self.window]

    def value(self) -> Any:
        empties = self.shown and not self.window and self.reduce in ("sum", "item_series")
        return _REDUCERS[self.reduce]([] if empties else self.values)


class MetricsLogger:
    def __init__(self, state: Iterable[Mapping[str, Any]] = (), warn: Callable[[str], None] | None = None) -> None:
        self._warn, self._warned = warn or logging.getLogger(__name__).warning, set[tuple[str, ...]]()
        self._new: list[Entry] = []
        self._statistics = {
            tuple(each["path"]): _Statistic(each["reduce"], each["window"], each["ema_coeff"], [*each["values"]], True)
            for each in state
        }

    def log_value(
        self,
        key: Any,
        value: Any,
        *,
        reduce: str | None = None,
        window: float | None = None,
        ema_coeff: float | None = None,
        clear_on_reduce: bool | None = None,
        with_throughput: bool = False,
    ) -> None:
        """`key` is a name, or a tuple of them for a nested one. As in RLlib, the default is a moving average."""
        path, window = _path(key), None if window in (None, math.inf) else max(int(window or 0), 1)
        reduce = reduce or ("mean" if window or clear_on_reduce else "item" if isinstance(value, str) else "ema")
        reduce = "lifetime_sum" if reduce == "sum" and clear_on_reduce is False else reduce
        if reduce not in _REDUCERS:
            raise ValueError(f"reduce should be one of {', '.join(_REDUCERS)}, not {reduce!r}")
        if with_throughput:
            self._warn_once((), "A callback logged a value with_throughput. Results have the value, but not its rate.")
        if not (isinstance(value, str) and reduce.startswith("item")):
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                problem = f"A callback logged a {type(value).__name__} as {'/'.join(path)!r}, which is left out"
                self._warn_once(path, f"{problem}: results hold only numbers and text. For videos, set record_env.")
                return
            if not math.isfinite(value := float(np.asarray(value).item())):
                return
        self._new.append(entry := Entry(path, value, reduce, window, ema_coeff or 0.01))
        self._add(entry)

    def log_dict(self, values: Mapping[Any, Any], *, key: Any = (), **options: Any) -> None:
        for name, value in values.items():
            if isinstance(value, Mapping):
                self.log_dict(value, key=(key, name), **options)
            else:
                self.log_value((key, name), value, **options)

    @contextmanager
    def log_time(self, key: Any, **options: Any) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - began, **options)

    def peek(self, key: Any, default: Any = _NO_DEFAULT) -> Any:
        if default is not _NO_DEFAULT and _path(key) not in self._statistics:
            return default
        return self._statistics[_path(key)].value()

    def take_new(self) -> list[Entry]:
        """The entries since the last call, for a runner to send on."""
        for statistic in self._statistics.values():
            statistic.shown = True
        new, self._new = self._new, []
        return new

    def report(self, result: Any, entries: Iterable[Entry] = ()) -> None:
        """Add other loggers' entries to this one's, and put all the values in `result`."""
        for entry in entries:
            self._add(entry)
        for (*parents, name), statistic in self._statistics.items():
            section = result
            for parent in parents:
                section = section.setdefault(parent, {}) if isinstance(section, dict) else None
            if not isinstance(section, dict) or name in section:
                raise CallbackError(f"a callback logged {'/'.join((*parents, name))!r}, which results have already.")
            section[name] = statistic.value()
        self.take_new()

    def state(self) -> list[dict[str, Any]]:
        """For a checkpoint. A statistic that starts again with each result needs only its last value."""
        kept = {path: each for path, each in self._statistics.items() if each.window or each.reduce != "item_series"}
        return [
            {name: value for name, value in asdict(each).items() if name != "shown"}
            | {"path": list(path), "values": each.values[:] if each.window else [each.value()]}
            for path, each in kept.items()
        ]

    def _warn_once(self, path: tuple[str, ...], message: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            self._warn(message)

    def _add(self, entry: Entry) -> None:
        if entry.path not in self._statistics:
            self._statistics[entry.path] = _Statistic(entry.reduce, entry.window, entry.ema_coeff)
        self._statistics[entry.path].add(entry.value)


def _path(key: Any) -> tuple[str, ...]:
    return tuple(name for part in key for name in _path(part)) if isinstance(key, tuple | list) else (str(key),)
