"""A run's `metrics.jsonl`, which has one result on each line. A damaged line costs only itself."""

import json
import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray_rl.core import Result
from ray_rl.storage import migrate
from ray_rl.storage.files import write_atomically, writing
from ray_rl.storage.schemas import Numbered, ResultLine, problem_in

logger = logging.getLogger(__name__)

METRICS = "metrics.jsonl"


def append(run: Path, result: Result) -> None:
    """A write that fails is taken back. If even that fails, the next result starts a line of its own."""
    line = json.dumps(_without_nan(result), allow_nan=False).encode() + b"\n"
    with writing(f"iteration {result['training_iteration']} to {run / METRICS}"):
        size = (run / METRICS).stat().st_size if (run / METRICS).exists() else 0
        try:
            with (run / METRICS).open("a+b") as file:
                file.seek(max(size - 1, 0))
                if size and file.read(1) != b"\n":  # the last line is torn
                    line = b"\n" + line
                file.write(line)
        except OSError:
            with suppress(OSError):
                os.truncate(run / METRICS, size)
            raise


def results_in(run: Path) -> Iterator[Result]:
    """The results in a run's folder, without damaged ones, or a last one that is still being written."""
    damaged = []
    if (run / METRICS).exists():
        with (run / METRICS).open("rb") as file:
            for number, line in enumerate(file, 1):
                if result := _parsed(line, ResultLine):
                    yield result
                elif line.endswith(b"\n") and line.strip():
                    damaged.append(number)
    if damaged:
        more = f" and {len(damaged) - 1} more" if len(damaged) > 1 else ""
        logger.warning("%s is damaged at line %d%s. The other results are used.", run / METRICS, damaged[0], more)


def results_after(run: Path, offset: int, most: int) -> tuple[list[Result], int]:
    """For following a run: the next whole results after this many bytes, and where they end."""
    results: list[Result] = []
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as file:
        file.seek(offset)
        while len(results) < most and (line := file.readline()).endswith(b"\n"):
            offset += len(line)
            if result := _parsed(line, ResultLine):
                results.append(result)
    return results, offset


def rewind(run: Path, iteration: int) -> None:
    """Move the results beyond this iteration, and torn lines among them, to `metrics.discarded.jsonl`."""
    lines = (run / METRICS).read_bytes().splitlines(keepends=True) if (run / METRICS).exists() else []
    kept = len(lines)
    while kept:
        result = _parsed(lines[kept - 1], Numbered)
        if result and result["training_iteration"] <= iteration:
            break
        kept -= 1
    if kept < len(lines):
        with (run / "metrics.discarded.jsonl").open("ab") as file:
            file.write(b"".join(lines[kept:]).rstrip(b"\n") + b"\n")
        write_atomically(run / METRICS, b"".join(lines[:kept]))


def _parsed(line: bytes, schema: type[Numbered]) -> Any:
    """A line's result, or None."""
    return next((result for result in migrate.results_on(line) if not problem_in(result, schema)), None)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
