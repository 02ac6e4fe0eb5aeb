"""A measurement in a process of its own, with a result that outlives an interrupted pass."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
_TIMEOUT_S = 1800
_MARK = "RESULT "
_LIBRARIES = ("gymnasium", "numpy", "ray", "stable_baselines3", "tensorflow", "torch")


def measured(name: str, job: Callable[..., dict[str, Any]] | str, /, **arguments: Any) -> dict[str, Any]:
    """What `job(**arguments)` gives in a new process, or gave before under this name. It may be "module:function"."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        job = job if isinstance(job, str) else f"{sys.modules[job.__module__].__spec__.name}:{job.__name__}"
        command = [sys.executable, "-m", __spec__.name, job, json.dumps(arguments)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
        lines = [line for line in done.stdout.splitlines() if line.startswith(_MARK)]
        if done.returncode or not lines:
            sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines[-1].removeprefix(_MARK))
        print(name, path.read_text()[:200], file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def publish(name: str, found: dict[str, Any], tables: Sequence[str]) -> None:
    """Write the figures as JSON, with what they were measured on, and the tables as Markdown."""
    machine = {"processor": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
    versions = {each.name: each.version for each in distributions() if each.name in _LIBRARIES}
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine, "versions": versions} | found, indent=1))
    (RESULTS / f"{name}.md").write_text(text := "\n".join(tables), "utf-8")
    print(text)


if __name__ == "__main__":
    print(_MARK + json.dumps(resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))), flush=True)
