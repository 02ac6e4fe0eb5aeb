"""What does a lost host cost? The cluster example is submitted as a job, with two learners, to three hosts.

The host that has a learner and the evaluation runner is cut off. Once training has gone on without it, it comes back.
Any arguments are further settings.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import ray_rl
from benchmarks.common import ROOT, table
from benchmarks.hosts import JOBS, RENDERER, Hosts, isolate
from ray_rl.storage import metrics

MOST_LOST_S = 90
PATIENCE_S = 240
SETTINGS = [
    "seed=0",
    "num_learners=2",
    "callbacks=benchmarks.outage:EndWhenTold",
    "stop.evaluation/env_runners/episode_return_mean=1e9",
    "stop.num_env_steps_sampled_lifetime=1e9",
]


class EndWhenTold(ray_rl.Callbacks):
    def on_train_result(self, result: Any) -> None:
        result["done"] = Path(os.environ["OUTAGE_OVER"]).exists()


class Job:
    def __init__(self, folder: Path, settings: list[str]) -> None:
        self.log = folder / "job.log"
        self._run = folder / "run"
        self._over = folder / "over"
        runtime_env = {"env_vars": {"OUTAGE_OVER": str(self._over), "PYTHONPATH": str(ROOT)}}
        submit = ["ray", "job", "submit", f"--address={JOBS}", f"--runtime-env-json={json.dumps(runtime_env)}"]
        train = ["ray-rl", "train", "cluster/job.yaml", f"run_dir={self._run}", *SETTINGS, *settings]
        with self.log.open("wb") as log:
            self._client = subprocess.Popen(
                [*submit, f"--working-dir={ROOT / 'examples'}", "--", *train], stdout=log, stderr=log
            )

    def results(self) -> list[Any]:
        return list(metrics.results_in(self._run))

    def until(self, condition: Callable[[Any], Any]) -> int:
        """Wait for a new result that meets the condition, and return its iteration."""
        before = len(self.results())
        deadline = time.monotonic() + PATIENCE_S
        while not (found := [result for result in self.results()[before:] if condition(result)]):
            if self._client.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The job did not give the result that was expected:\n{self.log.read_text()}")
            time.sleep(0.5)
        return found[0]["training_iteration"]

    def end(self) -> int:
        self._over.touch()
        return self._client.wait(PATIENCE_S)


def outage(folder: Path, settings: list[str]) -> dict[str, Any]:
    with Hosts(jobs=True) as hosts:
        job = Job(folder, settings)
        job.until(lambda result: result["training_iteration"] >= 3)
        cut_after = len(job.results())
        hosts.cut_off(RENDERER)
        gone_at = job.until(lambda result: result["num_healthy_learners"] == 1 and "stale" in result["evaluation"])
        hosts.reconnect(RENDERER)  # with its actors still alive
        hosts.restart_ray(RENDERER)
        back_at = job.until(lambda result: result["num_healthy_learners"] == 2 and "stale" not in result["evaluation"])
        exit_code = job.end()

    results = job.results()
    seconds = [result["time_this_iter_s"] for result in results]
    usual_s = median(seconds[1:cut_after])
    updates = [result["learners"]["default_policy"]["num_optimizer_steps_lifetime"] for result in results]
    filmed = [video["weights_iteration"] for result in results for video in result["evaluation"]["videos"]]
    return {
        "seconds_lost": round(sum(max(each - usual_s, 0) for each in seconds[cut_after:gone_at]), 1),
        "usual_iteration_s": round(usual_s, 1),
        "cut_after": cut_after,
        "gone_at": gone_at,
        "back_at": back_at,
        "each_iteration_once": [each["training_iteration"] for each in results] == list(range(1, len(results) + 1)),
        "fewest_updates": min(after - before for before, after in pairwise(updates)),
        "fewest_env_steps": min(result["env_runners"]["num_env_steps_sampled"] for result in results),
        "filmed_again": max(filmed) > gone_at,
        "restarts": results[-1]["restarts"],
        "exit_code": exit_code,
        "said": job.log.read_text(),
    }


def main() -> None:
    isolate()
    with tempfile.TemporaryDirectory() as folder:
        found = outage(Path(folder), sys.argv[1:])
    print(found.pop("said"))
    print(table(["Measure", "Found"], [[name, json.dumps(value)] for name, value in found.items()]))
    if found["seconds_lost"] >= MOST_LOST_S or not found["each_iteration_once"] or found["exit_code"]:
        sys.exit(f"The host should have cost under {MOST_LOST_S} s, and no iteration.")


if __name__ == "__main__":
    main()
