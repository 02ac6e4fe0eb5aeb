"""A measurement in a process of its own, with a result that outlives an interrupted pass."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
_MARK = "RESULT "
_LIBRARIES = ("gymnasium", "numpy", "ray", "stable_baselines3", "tensorflow", "torch")
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
ON_ONE_THREAD = ("env", *(f"{pool}=1" for pool in _THREAD_POOLS), sys.executable)


class Inputs(NamedTuple):
    """What a result depends on. It is measured again when any of this changes."""

    files: tuple[str, ...] = ("ray_rl/**/*.py", "examples/*.*", "benchmarks/rows.py")
    libraries: tuple[str, ...] = _LIBRARIES


class Python(NamedTuple):
    """How a measurement's process is started."""

    command: tuple[str, ...] = (sys.executable,)
    commit: str | None = None  # whose ray_rl and benchmarks it runs, in place of the working tree's
    inputs: Inputs = Inputs()
    timeout_s: float = 3900
    keeps_outdated: bool = False  # a result is used again even if its inputs have changed

    def folder(self) -> Path:
        folder = RESULTS / self.commit if self.commit else ROOT
        if not folder.exists():
            subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
            subprocess.run(["git", "checkout", "--quiet", str(self.commit)], cwd=folder, check=True)
        return folder


THIS_PYTHON = Python()
SBX_PYTHON = Python((str(ROOT / ".venv-sbx" / "bin" / "python"),))
REJAX_PYTHON = Python((str(ROOT / ".venv-rejax" / "bin" / "python"),))


def measured(
    name: str, job: Callable[..., dict[str, Any]] | str, python: Python = THIS_PYTHON, /, **arguments: Any
) -> dict[str, Any]:
    """What `job(**arguments)` gives in a new process. It may be "module:function".

    A result under this name is used again while `python.inputs` are as they were.
    """
    path = RESULTS / f"{name}.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    fingerprint = _fingerprint(python.inputs)
    if not kept or not (kept["of"] == fingerprint or python.keeps_outdated):
        if not isinstance(job, str):
            module = sys.modules[job.__module__].__spec__.name  # its real name, even if it runs as __main__
            job = f"{module}:{job.__name__}"
        folder = python.folder()
        import_path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        done = subprocess.run(
            [*python.command, "-m", __spec__.name, job, json.dumps(arguments)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(import_path)},  # for Ray's actors too
            capture_output=True,
            text=True,
            timeout=python.timeout_s,
            check=False,
        )
        lines = [line for line in done.stdout.splitlines() if line.startswith(_MARK)]
        if done.returncode or not lines:
            sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
        kept = {"of": fingerprint, "result": json.loads(lines[-1].removeprefix(_MARK))}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(kept))
        print(name, lines[-1][:200], file=sys.stderr, flush=True)
    return kept["result"]


def _versions(libraries: tuple[str, ...] = _LIBRARIES) -> dict[str, str]:
    return dict(sorted((each.name, each.version) for each in distributions() if each.name in libraries))


@cache
def _fingerprint(inputs: Inputs) -> str:
    files = sorted(file for pattern in inputs.files for file in ROOT.glob(pattern))
    digest = hashlib.sha256(repr(_versions(inputs.libraries)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def publish(name: str, found: dict[str, Any], tables: Sequence[str]) -> None:
    """Write the figures as JSON, with what they were measured on, and the tables as Markdown."""
    machine = {"processor": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine, "versions": _versions()} | found, indent=1))
    text = "\n".join(tables)
    (RESULTS / f"{name}.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    job = resolve_name(sys.argv[1])
    result = job(**json.loads(sys.argv[2]))
    print(_MARK + json.dumps(result), flush=True)
