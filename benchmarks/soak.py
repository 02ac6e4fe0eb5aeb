"""Does a run survive a hostile cluster? It learns CartPole on three hosts while its actors are killed at random.

A third of the way in a host is cut off, and a minute after the run has gone on without it, it comes back. The run logs
to MLflow and to a stand-in for W&B, which has two outages. In the second, the driver gets SIGHUP and the run is
resumed. The seed fixes the run's settings and the order of the victims; an asynchronous run itself does not repeat.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil

import ray_rl
from benchmarks.common import RESULTS, table
from benchmarks.hosts import RENDERER, Hosts, isolate
from benchmarks.outage import MOST_LOST_S
from benchmarks.wandb_server import WandbServer
from ray_rl.storage import checkpoint, metrics
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

RUNS: dict[str, dict[str, Any]] = {
    "apex": {"algorithm": "APEX_DQN", "num_replay_buffer_shards": 2},
    "overlap": {"algorithm": "PPO", "overlap_sampling": True, "min_time_s_per_iteration": 1},
}
CONFIG = {
    "env": "CartPole-v1",
    "model": {"fcnet_hiddens": [64, 64]},
    "num_env_runners": 3,
    "evaluation_interval": 3,
    "evaluation_duration": 5,
    "evaluation_parallel_to_training": True,
    "evaluation_config": {"record_env": True, "custom_resources_per_env_runner": {"renders": 1}},
    "custom_resources_per_learner": {"learns": 1},
}
WORKER_KINDS = ("EnvRunner", "EvaluationRunner", "ReplayShard", "Learner")
HOST_AWAY_S = 60
SAVE_EVERY = 5
GOAL = 475
MEMORY_ALLOWANCE = 1.05
PATIENCE_S = 600
STEPS = "num_env_steps_sampled_lifetime"


def drive(config: dict[str, Any], resume: bool, over: Path) -> None:
    """The driver's process. It trains until the file `over` exists, and until the resume notes its memory."""
    import ray

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which `nohup` would have it ignore
    ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
    with ray_rl.Trainer(config, resume=resume) as trainer, over.with_name("memory.txt").open("a") as memory:
        while not over.exists():
            if trainer.train()["training_iteration"] % SAVE_EVERY == 0:
                trainer.save()
            if not resume:
                print(psutil.Process().memory_full_info().uss / 1e6, file=memory, flush=True)


class Driver:
    """The run, in a process of its own."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.run = folder / "run"
        self._config = config | {"run_dir": str(self.run)}
        self._over = folder / "over"

    def start(self, *, resume: bool) -> None:
        arguments = self._config, resume, self._over
        self.process = multiprocessing.get_context("spawn").Process(target=drive, args=arguments)
        self.process.start()
        self.await_results(1)

    def results(self) -> list[Any]:
        return list(metrics.results_in(self.run))

    def await_results(self, more: int, counts: Callable[[Any], bool] = bool) -> None:
        before = len(self.results())
        deadline = time.monotonic() + PATIENCE_S
        while sum(map(counts, self.results()[before:])) < more:
            if not self.process.is_alive() or time.monotonic() > deadline:
                raise SystemExit(f"The run gives no more results. Its exit code is {self.process.exitcode}.")
            time.sleep(0.5)

    def end(self) -> None:
        self._over.touch()
        self.process.join(PATIENCE_S)


class Saboteur:
    """It kills only descendants of this process."""

    def __init__(self, hosts: Hosts, driver: Driver, wandb: WandbServer, seed: int) -> None:
        self._hosts = hosts
        self._driver = driver
        self._wandb = wandb
        self._random = random.Random(seed)
        self.killed: Counter[str] = Counter()
        self.outage: dict[str, Any] = {}
        self.hang_up: dict[str, Any] = {}

    def run(self, seconds: float, kills: int) -> None:
        """The clock stands still during an event."""
        events = [(self._random.uniform(i, i + 0.5) * seconds / (kills + 1), self._kill) for i in range(1, kills + 1)]
        events += [
            (0.15 * seconds, self._begin_outage),
            (0.25 * seconds, self._end_outage),
            (seconds / 3, self._cut_off_host),
            (seconds / 3 + min(HOST_AWAY_S, seconds / 4), self._bring_host_back),
            (0.75 * seconds, self._begin_outage),
            (0.8 * seconds, self._hang_up_and_resume),
        ]
        now = 0.0
        for at, event in sorted(events, key=lambda pair: pair[0]):
            time.sleep(at - now)
            now = at
            event()
        time.sleep(seconds - now)

    def _begin_outage(self) -> None:
        self._wandb.down = True

    def _end_outage(self) -> None:
        self._wandb.down = False

    def _hang_up_and_resume(self) -> None:
        """No actor is killed in the iterations around this, since a shard's loss would change the replay's size."""
        driver = self._driver
        driver.await_results(3)
        assert driver.process.pid
        os.kill(driver.process.pid, signal.SIGHUP)
        driver.process.join(PATIENCE_S)
        before = driver.results()
        self.hang_up["exit_code"] = driver.process.exitcode
        self.hang_up["last_iteration"] = before[-1]["training_iteration"]
        self.hang_up["saved_iteration"] = checkpoint.read(driver.run).iteration
        self.hang_up["replay_before"] = replay_size(before[-1])
        self._end_outage()
        driver.start(resume=True)
        first = driver.results()[len(before)]
        self.hang_up["replay_after"] = replay_size(first)
        self.hang_up["steps_between"] = first[STEPS] - before[-1][STEPS]

    def _kill(self) -> None:
        actors = actors_among(psutil.Process().children(recursive=True))
        with suppress(ProcessLookupError, IndexError):
            kind, pid = sorted(actors)[int(self._random.random() * len(actors))]
            os.kill(pid, signal.SIGKILL)
            self.killed[kind] += 1

    def _cut_off_host(self) -> None:
        """It has the evaluation runner, one of two learners, and whichever other actors Ray has put there."""
        self._driver.await_results(2, self._is_whole)
        self.outage["actors"] = sorted(kind for kind, _ in actors_among(self._hosts.processes_on(RENDERER)))
        began = time.monotonic()
        self._hosts.cut_off(RENDERER)
        self._driver.await_results(1, lambda result: "stale" in result["evaluation"])
        self.outage["seconds"] = round(time.monotonic() - began)

    def _bring_host_back(self) -> None:
        self._hosts.reconnect(RENDERER)
        self._hosts.restart_ray(RENDERER)
        self._driver.await_results(1, self._is_whole)

    @staticmethod
    def _is_whole(result: Any) -> bool:
        return result.get("num_healthy_learners") != 1 and "stale" not in result["evaluation"]


def actors_among(processes: list[psutil.Process]) -> list[tuple[str, int]]:
    """The kind and the process id of each."""
    actors = []
    for process in processes:
        with suppress(psutil.Error, IndexError):
            title = process.cmdline()[0].removeprefix("ray::")
            kind = title.partition(".")[0].strip()
            if kind in WORKER_KINDS:
                actors.append((kind, process.pid))
    return actors


def soak(folder: Path, run_name: str, seconds: float, kills: int, seed: int, learners: int) -> dict[str, Any]:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient

    store = f"sqlite:///{folder}/mlflow.db"
    mlflow = MlflowClient(store)
    experiment = mlflow.create_experiment("soak", str(folder / "artifacts"))
    loggers = {"wandb": {"dir": str(folder)}, "mlflow": {"tracking_uri": store, "experiment_name": "soak"}}
    driver = Driver(folder, CONFIG | RUNS[run_name] | {"seed": seed, "num_learners": learners, "loggers": loggers})
    try:
        with Hosts() as hosts, WandbServer() as wandb:
            os.environ.update(wandb.environment)
            saboteur = Saboteur(hosts, driver, wandb, seed)
            driver.start(resume=False)
            saboteur.run(seconds, kills)
            driver.end()
    finally:
        for process in multiprocessing.active_children():
            process.kill()

    results = driver.results()
    steps = [result[STEPS] for result in results]
    at_wandb = []
    for run in wandb.runs.values():
        at_wandb.append([row["_step"] for row in run.history if STEPS in row])
    at_mlflow = []
    for run in mlflow.search_runs([experiment]):
        history = mlflow.get_metric_history(run.info.run_id, STEPS)
        at_mlflow.append(sorted(metric.step for metric in history))
    videos = [video for result in results for video in result["evaluation"]["videos"]]
    checkpoints = list(driver.run.glob("checkpoints/*"))
    best = evaluate_checkpoint(driver.run / "checkpoints/best", {"seed": 10**6}, episodes=100)
    memory = [float(line) for line in (folder / "memory.txt").read_text().split()]
    return {
        "run": run_name,
        "kills": dict(saboteur.killed),
        "outage": saboteur.outage,
        "requests_refused": wandb.refused,
        "hang_up": saboteur.hang_up,
        "restarts": results[-1]["restarts"],
        "iterations": len(results),
        "env_steps": steps[-1],
        "each_step_once": {
            "metrics.jsonl": [result["training_iteration"] for result in results] == list(range(1, len(results) + 1)),
            "wandb": at_wandb == [steps],
            "mlflow": at_mlflow == [steps],
        },
        "discarded_results": (driver.run / "metrics.discarded.jsonl").exists(),
        "exit_code": driver.process.exitcode,
        "best_return": best["env_runners"]["episode_return_mean"],
        "videos": [sum(frames_in(video["path"]) == video["frames"] for video in videos), len(videos)],
        "checkpoints": [sum(ray_rl.load_policy(path).act([0] * 4) in (0, 1) for path in checkpoints), len(checkpoints)],
        "memory_mb": [round(float(np.median(fifth))) for fifth in np.array_split(memory, 5)],
    }


def failed_checks(found: dict[str, Any], kills: int) -> list[str]:
    hang_up = found["hang_up"]
    checks = {
        "the faults happened": found["requests_refused"] > 0 and sum(found["kills"].values()) >= 0.9 * kills,
        f"the host cost under {MOST_LOST_S} s": found["outage"]["seconds"] < MOST_LOST_S,
        "SIGHUP saved the last whole iteration": (
            hang_up["exit_code"] == -signal.SIGHUP and hang_up["saved_iteration"] == hang_up["last_iteration"]
        ),
        "each step is everywhere once": all(found["each_step_once"].values()) and not found["discarded_results"],
        "the run ended well": found["exit_code"] == 0,
        "the files are whole": all(good == total > 0 for good, total in (found["videos"], found["checkpoints"])),
        "the memory is flat": found["memory_mb"][-1] <= MEMORY_ALLOWANCE * found["memory_mb"][1],
        "it learned": found["best_return"] >= GOAL,
    }
    if found["run"] == "apex":
        checks["the replay survived"] = hang_up["replay_after"] >= hang_up["replay_before"] > hang_up["steps_between"]
    return [name for name, passed in checks.items() if not passed]


def replay_size(result: Any) -> int | None:
    return result["learners"]["default_policy"].get("replay_size")


def frames_in(path: str) -> int:
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="apex", choices=RUNS, help="Ape-X, or PPO with overlap_sampling")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--kills", type=int, default=58)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learners", type=int, default=2, choices=(1, 2))
    arguments = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory() as folder:
        seconds = 60 * arguments.minutes
        found = soak(Path(folder), arguments.run, seconds, arguments.kills, arguments.seed, arguments.learners)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"soak-{arguments.run}.json").write_text(json.dumps(found))
    print(table(["Measure", "Found"], [[name, json.dumps(value)] for name, value in found.items()]))
    if failed := failed_checks(found, arguments.kills):
        sys.exit(f"It is not true that {', or that '.join(failed)}.")


if __name__ == "__main__":
    main()
