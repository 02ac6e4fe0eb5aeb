"""What the page costs: the time to make and to open one of 100 long runs, and its and the traces' share of training."""

import json
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import measured, publish, table
from ray_rl import Trainer
from ray_rl.env_runners.filming.trace import Trace
from ray_rl.report import page
from ray_rl.report.history import History
from ray_rl.report.live import LiveReport
from ray_rl.report.shown_run import SUMMARY, StoredRun, stamp, write_summary

RUNS = 100
SEEDS = 5
ITERATIONS = 10_000
TRAINED = 150
CONFIG = {
    "env": "CartPole-v1",
    "local_mode": True,
    "seed": 0,
    "evaluation_interval": 50,
    "evaluation_config": {"record_env": True, "record_select": "worst"},
}


def training_shares() -> dict[str, float]:
    """Processor time in the page's and the traces' code, on any thread, over the run's duration."""
    spent: Counter[str] = Counter()

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            began = time.thread_time()
            returned = method(*arguments)
            spent[name] += time.thread_time() - began
            return returned

        return wrapper

    watched = {
        "page": [(LiveReport, "write"), (History, "add")],
        "traces": [(Trace, "acted"), (Trace, "paid"), (Trace, "to_json")],
    }
    with tempfile.TemporaryDirectory() as folder, Trainer(CONFIG | {"run_dir": folder}) as trainer, ExitStack() as undo:
        for name, methods in watched.items():
            for owner, method in methods:
                undo.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        for _ in range(TRAINED):
            seconds = trainer.train()["time_total_s"]
    return {name: spent[name] / seconds for name in watched}


def sweep_seconds() -> dict[str, float]:
    """The runs are copies of a real result with noisy scores. Every iteration has a score and a video."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        first = Path(root, "0")
        rng = np.random.default_rng(0)
        with Trainer(CONFIG | {"run_dir": first}) as trainer:
            trainer.train()
        result = json.loads((first / "metrics.jsonl").read_text())
        with (first / "metrics.jsonl").open("w") as file:
            for number in range(1, ITERATIONS + 1):
                result |= {"training_iteration": number, "num_env_steps_sampled_lifetime": 2048 * number}
                for section in (result["evaluation"], *result["evaluation"]["videos"]):
                    section["weights_iteration"] = number
                for section in (result, result["evaluation"]):
                    section["env_runners"]["episode_return_mean"] = number / 20 + rng.normal(0, 20)
                result["learners"] = {
                    name: dict.fromkeys(own, rng.random()) for name, own in result["learners"].items()
                }
                print(json.dumps(result | {"time_total_s": number / 5}), file=file)
        (first / SUMMARY).unlink()
        began = time.perf_counter()
        run = StoredRun.read(first)
        found = {"reading one run that has no summary": time.perf_counter() - began}
        for number in range(RUNS):
            folder = Path(root, str(number))
            if number:
                shutil.copytree(first, folder, copy_function=os.link, ignore=shutil.ignore_patterns("run.json"))
            settings = run.run_file["settings"] | {"seed": number % SEEDS, "gamma": 1 - number // SEEDS / 100}
            (folder / "run.json").write_text(json.dumps(run.run_file | {"settings": settings}))
            write_summary(folder, run.history, stamp(folder / "metrics.jsonl"))
        began = time.perf_counter()
        path = page.report([root])
        found["making the page"] = time.perf_counter() - began
        opening = []
        with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
            for _ in range(3):
                tab = browser.new_page(offline=True)
                began = time.perf_counter()
                tab.goto(path.as_uri())
                tab.wait_for_selector("#curve .js-line", state="attached")
                opening.append(time.perf_counter() - began)
                tab.close()
    return found | {"opening it": median(opening)}


def main() -> None:
    shares = measured("page/shares", training_shares)
    seconds = measured("page/sweep", sweep_seconds)
    rows = [[f"Share of training: {name}", f"{share:.1%}"] for name, share in shares.items()]
    rows += [[f"Seconds for {name}", f"{value:.1f}"] for name, value in seconds.items()]
    publish("page", {"shares": shares, "seconds": seconds}, [table(["Cost", "Measured"], rows)])


if __name__ == "__main__":
    main()
