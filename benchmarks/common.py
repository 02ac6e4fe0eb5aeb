"""What both benchmarks need: a measurement in a process of its own, and results that outlive an interrupted pass."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
_MARK = "RESULT "


def measured(name: str, module: str, job: dict[str, Any], timeout_s: float) -> dict[str, Any]:
    """What `python -m module --job JOB` reports, or what it reported before under this name."""
    path = RESULTS / module.rpartition(".")[2] / f"{name}.json"
    if not path.exists():
        command = [sys.executable, "-m", module, "--job", json.dumps(job)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout_s, check=False)
        lines = [line for line in done.stdout.splitlines() if line.startswith(_MARK)]
        if done.returncode or not lines:
            sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines[-1].removeprefix(_MARK))
        print(name, path.read_text(), file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def report(result: dict[str, Any]) -> None:
    print(_MARK + json.dumps(result), flush=True)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
