"""Does a run survive a hostile cluster? Ape-X learns CartPole on three nodes while its actors are killed at random.

A third of the way in a node is killed, and a minute later a new one joins. The seed fixes the run's settings and the
order of the victims; an asynchronous run itself does not repeat.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import av
import psutil

import ray_rl
from benchmarks.common import RESULTS, table
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

CONFIG = {
    "algorithm": "APEX_DQN",
    "env": "CartPole-v1",
    "model": {"fcnet_hiddens": [64, 64]},
    "num_env_runners": 3,
    "num_replay_buffer_shards": 2,
    "evaluation_interval": 3,
    "evaluation_duration": 5,
    "evaluation_parallel_to_training": True,
    "evaluation_config": {"record_env": True},
}
WORKER_KINDS = ("EnvRunner", "EvaluationRunner", "ReplayShard", "Learner")
NODE_AWAY_S, SAVE_EVERY, GOAL, MEMORY_ALLOWANCE = 60, 5, 475, 1.05


class Saboteur:
    """It kills only descendants of this process."""

    def __init__(self, cluster: Any, seconds: float, kills: int, seed: int) -> None:
        self._cluster, self._seconds, self._kills, self._random = cluster, seconds, kills, random.Random(seed)
        self._nodes = [cluster.add_node(num_cpus=3) for _ in range(2)]
        self.killed: Counter[str] = Counter()
        self.node_killed = False

    def run(self) -> None:
        began = time.monotonic()
        events = [
            (self._random.uniform(i, i + 0.5) * self._seconds / (self._kills + 1), self._kill)
            for i in range(1, self._kills + 1)
        ]
        events += [(self._seconds / 3, self._kill_node), (self._seconds / 3 + NODE_AWAY_S, self._add_node)]
        for at, event in sorted(events, key=lambda pair: pair[0]):
            time.sleep(max(began + at - time.monotonic(), 0))
            event()

    def _kill(self) -> None:
        actors = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, IndexError):
                if (kind := process.cmdline()[0].removeprefix("ray::").partition(".")[0].strip()) in WORKER_KINDS:
                    actors.append((kind, process.pid))
        with suppress(ProcessLookupError, IndexError):
            kind, pid = sorted(actors)[int(self._random.random() * len(actors))]
            os.kill(pid, signal.SIGKILL)
            self.killed[kind] += 1

    def _kill_node(self) -> None:
        self._cluster.remove_node(self._nodes[0], allow_graceful=False)
        self.node_killed = True

    def _add_node(self) -> None:
        self._cluster.add_node(num_cpus=3)


def soak(folder: Path, seconds: float, kills: int, seed: int, learners: int) -> dict[str, Any]:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
    try:
        saboteur, videos, checkpoints, memory = Saboteur(cluster, seconds, kills, seed), [], [], []
        ray.init(address=cluster.address, log_to_driver=False)

        def train() -> dict[str, Any]:
            while True:
                result = trainer.train()
                videos.extend(result["evaluation"]["videos"])
                if result["training_iteration"] % SAVE_EVERY == 0:
                    checkpoints.append(trainer.save())
                memory.append(psutil.Process().memory_full_info().uss / 1e6)
                if time.monotonic() > end:
                    return result

        with (
            ray_rl.Trainer(CONFIG | {"seed": seed, "run_dir": folder, "num_learners": learners}) as trainer,
            ThreadPoolExecutor() as threads,
        ):
            end = time.monotonic() + seconds
            training = threads.submit(train)
            saboteur.run()  # Ray starts nodes only from the main thread
            result = training.result()
    finally:
        ray.shutdown()
        cluster.shutdown()
    checkpoints += [folder / "checkpoints/latest", folder / "checkpoints/best"]
    fifth = len(memory) // 5
    return {
        "kills": dict(saboteur.killed),
        "node_killed": saboteur.node_killed,
        "restarts": result["restarts"],
        "iterations": result["training_iteration"],
        "env_steps": result["timesteps_total"],
        "best_return": evaluate_checkpoint(checkpoints[-1], {"seed": 10**6}, episodes=100)["env_runners"][
            "episode_return_mean"
        ],
        "videos": [sum(frames_in(video["path"]) == video["frames"] for video in videos), len(videos)],
        "checkpoints": [sum(ray_rl.load_policy(path).act([0] * 4) in (0, 1) for path in checkpoints), len(checkpoints)],
        "memory_mb": [round(median(memory[part * fifth :][:fifth])) for part in range(5)],
    }


def frames_in(path: str) -> int:
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--kills", type=int, default=58)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learners", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = soak(Path(folder), 60 * arguments.minutes, arguments.kills, arguments.seed, arguments.learners)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "soak.json").write_text(json.dumps(found))
    print(table(["Measure", "Found"], [[name, json.dumps(value)] for name, value in found.items()]))
    whole = all(good == total > 0 for good, total in (found["videos"], found["checkpoints"]))
    flat = found["memory_mb"][-1] <= MEMORY_ALLOWANCE * found["memory_mb"][1]
    harsh = found["node_killed"] and sum(found["kills"].values()) >= 0.9 * arguments.kills
    sys.exit(not (whole and flat and harsh and found["best_return"] >= GOAL))


if __name__ == "__main__":
    main()
