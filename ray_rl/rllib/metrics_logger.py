"""The `metrics_logger` that RLlib's hooks are given.

A runner's sends each value on to the driver's, which reduces those of all runners together and puts them in the result.
"""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import tree
from ray_rl.core.errors import CallbackError

_REDUCERS: dict[str, Callable[[list[Any]], Any]] = {
    "mean": fmean,
    "min": min,
    "max": max,
    "sum": sum,
    "item_series": list,
    "lifetime_sum": itemgetter(-1),
    "ema": itemgetter(-1),
    "item": itemgetter(-1),
}
_LASTING = ("lifetime_sum", "ema", "item")  # These keep one value, from result to result.
_BUILT_IN = re.compile(r"episode_(return|len)_(mean|min|max)|num_(env_steps_sampled|episodes)(_lifetime)?")
_NO_DEFAULT: Any = object()


class Entry(NamedTuple):
    path: tuple[str, ...]
    value: float | str
    reduce: str
    window: int | None
    ema_coeff: float
    with_throughput: bool = False


@dataclass
class _Statistic:
    """A mean, min, max, sum or series covers the values since the last result, or the last `window` of those."""

    reduce: str
    window: int | None
    ema_coeff: float
    values: list[Any] = field(default_factory=list)
    shown: bool = False  # a result has had these values

    def add(self, value: Any) -> None:
        if self.values and self.reduce == "lifetime_sum":
            value = self.values[-1] + value
        elif self.values and self.reduce == "ema":
            last = self.values[-1]
            value = last + self.ema_coeff * (value - last)
        if self.reduce in _LASTING or self.shown:
            self.values = []
        self.values.append(value)
        self.shown = False
        if self.window:
            del self.values[: -self.window]

    def latest(self) -> Any:
        """Its value when it last had one."""
        return _REDUCERS[self.reduce](self.values)

    def since_last_result(self) -> Any:
        if self.reduce in _LASTING or not self.shown:
            return self.latest()
        return {"sum": 0, "item_series": []}.get(self.reduce, math.nan)


class MetricsLogger:
    """A runner's has a `warn`, through which the driver logs its warnings."""

    def __init__(self, state: Iterable[Mapping[str, Any]] = (), warn: Callable[[str], None] | None = None) -> None:
        self._in_runner = warn is not None
        self._warn = warn or logging.getLogger(__name__).warning
        self._warned: set[tuple[str, ...]] = set()
        self.result: Mapping[str, Any] = {}  # the run's latest, in the driver
        self._began = time.perf_counter()
        self._reported_at = self._began
        self._sums_for_rates: dict[tuple[str, ...], list[float]] = {}  # since the last result, and since `_began`
        self._new: list[Entry] = []
        self._statistics: dict[tuple[str, ...], _Statistic] = {}
        for each in state:
            statistic = _Statistic(each["reduce"], each["window"], each["ema_coeff"], list(each["values"]), shown=True)
            self._statistics[tuple(each["path"])] = statistic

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
        path = _path(key)
        window = None if window in (None, math.inf) else max(int(window or 0), 1)
        reduce = reduce or _default_reduce(value, windowed=bool(window or clear_on_reduce))
        if reduce == "sum" and clear_on_reduce is False:
            reduce = "lifetime_sum"
        if reduce not in _REDUCERS:
            raise ValueError(f"reduce should be one of {', '.join(_REDUCERS)}, not {reduce!r}")
        if reduce in _LASTING:
            window = None
        if with_throughput and not reduce.endswith("sum"):
            raise ValueError(f"with_throughput is for a reduce of sum or lifetime_sum, not {reduce!r}")
        if not (isinstance(value, str) and reduce.startswith("item")):
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                problem = f"A callback logged a {type(value).__name__} as {'/'.join(path)!r}, which is left out"
                self._warn_once(path, f"{problem}: results hold only numbers and text. For videos, set record_env.")
                return
            value = float(np.asarray(value).item())
            if not math.isfinite(value):
                return
        entry = Entry(path, value, reduce, window, ema_coeff or 0.01, bool(with_throughput))
        self._new.append(entry)
        self._add(entry)

    def log_dict(self, values: Mapping[Any, Any], *, key: Any = None, **options: Any) -> None:
        """Unlike `log_value`'s, its default is the mean."""
        key = () if key is None else key
        options = {"reduce": None if options.get("ema_coeff") else "mean"} | options
        for name, value in values.items():
            if isinstance(value, Mapping):
                self.log_dict(value, key=(key, name), **options)
            elif isinstance(value, str):
                as_item: dict[str, Any] = options | {"reduce": "item"}
                self.log_value((key, name), value, **as_item)
            else:
                self.log_value((key, name), value, **options)

    @contextmanager
    def log_time(self, key: Any, **options: Any) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - began, **options)

    def peek(self, key: Any = None, default: Any = _NO_DEFAULT, *, compile: bool = True) -> Any:
        """A value or a branch: of what was logged here, or in the driver also of the latest result."""
        path = () if key is None else _path(key)
        if path in self._statistics:
            value = self._statistics[path].latest()
            return value if compile else [value]
        value = self._found(path)
        if value is not _NO_DEFAULT:
            return value if compile or isinstance(value, dict) else [value]
        if self._in_runner and _BUILT_IN.fullmatch(path[-1]):
            raise KeyError(f"{path[-1]} is counted in the driver: read it in on_train_result, and use call_envs")
        if default is _NO_DEFAULT:
            raise KeyError(f"nothing has been logged as {'/'.join(path)!r}")
        return default

    def __contains__(self, key: Any) -> bool:
        return self._found(_path(key)) is not _NO_DEFAULT

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ray_rl's metrics_logger has no {name!r}, only log_value, log_dict, log_time and peek")

    def take_new(self) -> list[Entry]:
        """The entries since the last call, for a runner to send on. Each runner's window holds its own values."""
        for statistic in self._statistics.values():
            statistic.shown = True
        new = self._new
        self._new = []
        kept = []
        later: Counter[tuple[str, ...]] = Counter()
        for entry in reversed(new):
            later[entry.path] += 1
            if not entry.window or later[entry.path] <= entry.window:
                kept.append(entry._replace(window=None))
        return kept[::-1]

    def report(self, result: Any, entries: Iterable[Entry] = ()) -> None:
        """Add other loggers' entries to this one's, and put all the values in `result`."""
        for entry in entries:
            self._add(entry)
        values = {path: statistic.since_last_result() for path, statistic in self._statistics.items()}
        for (*parents, name), value in (values | self._rates()).items():
            section = result
            for parent in parents:
                section = section.setdefault(parent, {}) if isinstance(section, dict) else None
            gives_way = name == "success_rate"  # nobody asked for the results' own, and many scripts log one
            if not isinstance(section, dict) or (name in section and not gives_way):
                raise CallbackError(f"a callback logged {'/'.join((*parents, name))!r}, which results have already.")
            section[name] = value
        self.take_new()

    def state(self) -> list[dict[str, Any]]:
        """For a checkpoint: each statistic's latest value, except a series'."""
        state = []
        for path, each in self._statistics.items():
            if each.reduce != "item_series":
                rule = {"reduce": each.reduce, "window": each.window, "ema_coeff": each.ema_coeff}
                state.append(rule | {"values": [each.latest()], "path": list(path)})
        return state

    def _found(self, path: tuple[str, ...]) -> Any:
        """A copy of what the result and this logger's statistics have there, or `_NO_DEFAULT`."""
        value: Any = self.result
        for name in path:
            value = value.get(name, _NO_DEFAULT) if isinstance(value, Mapping) else _NO_DEFAULT
        value = tree.apply(lambda leaf: leaf, value)
        for own, statistic in self._statistics.items():
            if own[: len(path)] == path:
                logged = statistic.latest()
                for name in reversed(own[len(path) :]):
                    logged = {name: logged}
                value = tree.merge(value, logged) if isinstance(value, dict) and own != path else logged
        return value

    def _rates(self) -> dict[tuple[str, ...], Any]:
        """Those of the sums that were logged `with_throughput`, for each second."""
        now = time.perf_counter()
        rates: dict[tuple[str, ...], Any] = {}
        for path, sums in self._sums_for_rates.items():
            rate: Any = sums[0] / (now - self._reported_at)
            if self._statistics[path].reduce == "lifetime_sum":
                overall = sums[1] / (now - self._began)
                rate = {"throughput_since_last_reduce": rate, "throughput_since_last_restore": overall}
            rates[*path[:-1], f"{path[-1]}_throughput"] = rate
            sums[0] = 0.0
        self._reported_at = now
        return rates

    def _warn_once(self, path: tuple[str, ...], message: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            self._warn(message)

    def _add(self, entry: Entry) -> None:
        known = self._statistics.get(entry.path)
        if not known or (known.shown and known.reduce not in _LASTING):  # it starts again, with the entry's window
            self._statistics[entry.path] = _Statistic(entry.reduce, entry.window, entry.ema_coeff)
        self._statistics[entry.path].add(entry.value)
        if entry.with_throughput:
            sums = self._sums_for_rates.get(entry.path, [0.0, 0.0])
            self._sums_for_rates[entry.path] = [each + float(entry.value) for each in sums]


def _default_reduce(value: Any, *, windowed: bool) -> str:
    if windowed:
        return "mean"
    return "item" if isinstance(value, str) else "ema"


def _path(key: Any) -> tuple[str, ...]:
    if not isinstance(key, tuple | list):
        return (str(key),)
    return tuple(name for part in key for name in _path(part))
