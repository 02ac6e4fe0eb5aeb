"""A measurement in a process of its own, with a result that outlives an interrupted pass."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
_TIMEOUT_S = 1800
_MARK = "RESULT "


def measured(name: str, job: Callable[..., dict[str, Any]], /, **arguments: Any) -> dict[str, Any]:
    """What `job(**arguments)` gives in a new process, or what it gave before under this name."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        module = sys.modules[job.__module__].__spec__.name
        command = [sys.executable, "-m", __spec__.name, module, job.__name__, json.dumps(arguments)]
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


if __name__ == "__main__":
    module_name, job_name, given = sys.argv[1:]
    print(_MARK + json.dumps(getattr(import_module(module_name), job_name)(**json.loads(given))), flush=True)
