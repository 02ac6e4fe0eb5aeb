"""Tables as `input`: how the time grows with the rows, a table beyond the memory cap, and short and long episodes."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces
from pyarrow import csv

import ray_rl
from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle
from ray_rl.storage.datasets import DatasetWriter, open_dataset

ROWS = (30_000, 300_000, 3_000_000)
CAP_BYTES = 2 * 10**9
BEYOND_ROWS = 10_000_000
BEYOND_WIDTH = 64

_EPISODE_STEPS = 100
_BATCH_ROWS = 100_000
_SCATTER = 2_654_435_761  # a prime, so its multiples reach every row once
_ROUNDS = 3
_ITERATIONS = 12
_FILES = ("benchmarks/shipping/tables.py",)

CORNERS = {
    "BC, 4,000 episodes of 20 steps": ("BC", 4000, 20, 0.1),
    "MARWIL, 8 episodes of 10,000 steps": ("MARWIL", 8, 10_000, 0.15),
}


def _batches(rows: int, width: int, episode_steps: int, seed: int = 0) -> Iterator[Any]:
    """No two rows of an episode are neighbours. The action is whether the first entry is above 0."""
    rng = np.random.default_rng(seed)
    for start in range(0, rows, _BATCH_ROWS):
        episode, step = np.divmod(np.arange(start, min(start + _BATCH_ROWS, rows)) * _SCATTER % rows, episode_steps)
        observation = rng.random((width, len(step)), np.float32) - 0.5
        columns = {"episode": episode, "step": step, **{f"obs_{n}": each for n, each in enumerate(observation)}}
        columns["action"] = (observation[0] > 0).astype(int)
        columns["reward"] = observation[1]
        columns["terminated"] = step == episode_steps - 1
        yield pa.table(columns)


def write_table(path: str, rows: int, width: int = 8, episode_steps: int = _EPISODE_STEPS) -> str:
    schema = next(_batches(1, width, episode_steps)).schema
    is_text = path.endswith(".csv")
    with csv.CSVWriter(path, schema) if is_text else pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for batch in _batches(rows, width, episode_steps):
            writer.write_table(batch)
    return path


def _trainer(config: dict[str, Any], path: str) -> ray_rl.Trainer:
    return ray_rl.Trainer(config | {"env": None, "input": path, "local_mode": True, "run_dir": f"{path}-run"})


def growth(config: dict[str, Any], steps: int, suffix: str) -> dict[str, Any]:
    """CPU seconds for each size, to read it, and from the start of a run to its first result. `steps` is not used."""
    found: dict[str, Any] = {"read": [], "run": []}
    with TemporaryDirectory() as folder:
        with _trainer(config, write_table(f"{folder}/warm{suffix}", ROWS[0])) as trainer:
            trainer.train()
        for rows in ROWS:
            path = write_table(f"{folder}/{rows}{suffix}", rows)
            seconds = []
            for _ in range(_ROUNDS):
                began = time.process_time()
                assert open_dataset(path).steps == rows
                seconds.append(time.process_time() - began)
            found["read"].append(median(seconds))
            began = time.process_time()
            with _trainer(config, path) as trainer:
                trainer.train()
                found["run"].append(time.process_time() - began)
    return found


def beyond_the_cap(config: dict[str, Any], steps: int) -> dict[str, Any]:
    """The kernel refuses this process any memory beyond the cap, its libraries' included."""
    with TemporaryDirectory() as folder:
        path = write_table(f"{folder}/large.parquet", BEYOND_ROWS, BEYOND_WIDTH)
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        try:
            np.empty((BEYOND_ROWS, BEYOND_WIDTH), np.float32)
        except MemoryError:
            pass
        else:
            raise RuntimeError("the table's observations fit under the cap, so it shows nothing")
        began = time.process_time()
        with _trainer(config, path) as trainer:
            trainer.fit(steps=steps)
            fresh = next(_batches(_BATCH_ROWS // 10, BEYOND_WIDTH, _EPISODE_STEPS, seed=1)).to_pandas()
            agreement = np.mean(trainer.policy().act_batch(fresh).actions == fresh["action"])
        return {
            "seconds": time.process_time() - began,
            "file_bytes": Path(path).stat().st_size,
            "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "agreement": float(agreement),
        }


def corner(config: dict[str, Any], steps: int, episode_steps: int) -> dict[str, Any]:
    """CPU seconds for each iteration, on the same episodes as a table and as a Minari dataset."""
    found = {}
    with TemporaryDirectory() as folder:
        path = write_table(f"{folder}/table.parquet", steps, 4, episode_steps)
        dataset = open_dataset(path)
        writer = DatasetWriter(Path(folder, "copy-v0"), dataset.spaces[0], spaces.Discrete(2), None)
        for index in range(dataset.episodes):
            writer.add(dataset.episode(index))
        for name, source in {"table": path, "Minari": f"{folder}/copy-v0"}.items():
            with _trainer(config, source) as trainer:
                times = [time.process_time()]
                for _ in range(_ITERATIONS):
                    trainer.train()
                    times.append(time.process_time())
            found[name] = np.diff(times).tolist()
    return found


def _task(algorithm: str, steps: int, **details: Any) -> Task:
    """The env only names the task, for `--envs`."""
    return Task({"env": "table", "algorithm": algorithm}, steps, details)


def _growth_report(bench: Bench) -> Report:
    tasks = {"CSV": _task("BC", 0, suffix=".csv"), "Parquet": _task("BC", 0, suffix=".parquet")}
    runs = bench.train(growth, tasks, _FILES)
    rows = []
    targets = []
    for name, own in runs.items():
        seconds = {key: np.median([run[key] for run in own], 0) for key in ("read", "run")}
        for key, label in {"read": "reading alone", "run": "to a run's first result"}.items():
            rows.append([f"{name}, {label}", *(f"{each:.3g}" for each in seconds[key])])
        ratio = max(seconds["run"][1:] / seconds["run"][:-1])
        targets.append(Target(f"{name}, ten times the rows", "10 times as long", f"{ratio:.1f}", bool(ratio <= 10)))
    return Report(runs, [table(["CPU seconds", *(f"{count:,} rows" for count in ROWS)], rows)], targets)


def _cap_report(bench: Bench) -> Report:
    name = "Beyond the memory cap"
    runs = bench.train(beyond_the_cap, {name: _task("BC", 100_000)}, _FILES)
    size, peak = (middle(runs[name], key) for key in ("file_bytes", "peak_bytes"))
    agreement = min(run["agreement"] for run in runs[name])
    sizes = [f"{each / 1e9:.2f}" for each in (size, CAP_BYTES, peak)]
    headings = ["Table, GB", "Cap, GB", "Most resident, GB", "CPU seconds", "Agreement"]
    row = [*sizes, f"{middle(runs[name], 'seconds'):.0f}", f"{agreement:.1%}"]
    target = Target(name, "The clone agrees on 95% of rows", f"{agreement:.1%}", agreement >= 0.95)
    return Report(runs, [table(headings, [row])], [target])


def _corners_report(bench: Bench) -> Report:
    tasks = {
        name: _task(algorithm, episodes * steps, episode_steps=steps)
        for name, (algorithm, episodes, steps, _) in CORNERS.items()
    }
    runs = bench.train(corner, tasks, _FILES)
    rows = []
    targets = []
    for name, own in runs.items():
        required = CORNERS[name][-1]
        for source in own[0]:
            first = median(run[source][0] for run in own)
            later = median(each for run in own for each in run[source][1:])
            rows.append([f"{name}, {source}", f"{first:.2f}", f"{later:.3f}"])
            targets.append(Target(f"{name}, {source}", f"{required} s", f"{later:.3f}", later <= required))
    return Report(runs, [table(["CPU seconds", "First iteration", "Later ones"], rows)], targets)


def report(bench: Bench) -> Report:
    parts = [each(bench) for each in (_growth_report, _cap_report, _corners_report)]
    return Report(
        {name: own for part in parts for name, own in part.runs.items()},
        [each for part in parts for each in part.tables],
        [each for part in parts for each in part.targets],
    )
