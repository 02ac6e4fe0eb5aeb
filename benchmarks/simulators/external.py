"""`external_env`: CartPole from clients of which one is killed and restarted, and how fast requests are answered."""

import base64
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.common import ROOT, table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.episodes import EPISODES, FRESH
from benchmarks.untuned.training import timed_run
from ray_rl import compare
from ray_rl.config.spaces import space_from_json

SOLVED = 475
_CLIENT = "examples/external/client.py"
_FILES = (_CLIENT, "benchmarks/simulators/external.py")
_CARTPOLE = {"env": "CartPole-v1"}
_IMAGE = [84, 84, 4]
_KILLED_AT = 5000  # env steps
_EPISODE_STEPS = 100  # of the clients that only call

LEARNING = {f"{clients} clients": Task(_CARTPOLE, 100_000, {"clients": clients}) for clients in (2, 16)}
CALLING = {
    "4 numbers, 1 client": Task(_CARTPOLE, 8192, {"clients": 1, "shape": [4]}),
    "4 numbers, 32 clients": Task(_CARTPOLE, 8192, {"clients": 32, "shape": [4]}),
    "An 84x84x4 image as lists, 32 clients": Task(_CARTPOLE, 512, {"clients": 32, "shape": _IMAGE}),
    "The same in base64": Task(_CARTPOLE, 512, {"clients": 32, "shape": _IMAGE, "form": "base64"}),
}


def _listening(config: dict[str, Any], observation_space: Any) -> dict[str, Any]:
    """The settings with a free port in place of their env."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    external = {"external_env": {"port": port}, "observation_space": observation_space}
    return config | external | {"env": None, "action_space": spaces.Discrete(2)}


def _start(ending: ExitStack, *arguments: Any) -> subprocess.Popen[bytes]:
    process = ending.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT))
    ending.callback(process.kill)
    return process


def learn(config: dict[str, Any], steps: int, clients: int) -> dict[str, Any]:
    """Until the likeliest actions solve it in a local env, which training never steps."""
    settings = _listening(config, gym.make(config["env"]).observation_space)
    address = f"127.0.0.1:{settings['external_env']['port']}"
    with timed_run(settings) as run, ExitStack() as ending:
        processes = [_start(ending, _CLIENT, address) for _ in range(clients)]
        run.train_until(_KILLED_AT)
        processes[0].kill()
        _start(ending, _CLIENT, address)
        score = 0.0
        while score < SOLVED and run.steps < steps:
            run.train_until(run.steps + 4096)
            played = compare({"run": run.trainer.policy()}, EPISODES, env=config["env"], seed=FRESH + run.steps)
            score = float(played.episodes["return"].mean())
        return {"score": score, "wall_s": run.trainer.history()["time_total_s"].iloc[-1].item()} | run.cost()


def answer(config: dict[str, Any], steps: int, clients: int, shape: list[int], form: str = "lists") -> dict[str, Any]:
    """One batch, after another to warm up. The rate leaves learning out, and the CPU time has one epoch of it."""
    space = spaces.Box(0, 255, shape, np.uint8) if len(shape) > 1 else spaces.Box(-1, 1, shape)
    settings = _listening(config, space) | {"train_batch_size": steps, "num_epochs": 1}
    port = settings["external_env"]["port"]
    with timed_run(settings) as run, ExitStack() as ending:
        _start(ending, "-m", __name__, port, clients, form)
        run.train_until(1)
        began = time.process_time()
        timers = run.trainer.train()["timers"]
        cpu_s = time.process_time() - began
    return {"per_second": steps / (timers["env_s"] + timers["acting_s"]), "cpu_us": 1e6 * cpu_s / steps}


def call(port: int, client: int, form: str) -> None:
    """A simulator that takes no time: every observation is the same, and has been written as JSON once."""
    headers = {"Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", port)) as server, suppress(OSError, HTTPException, KeyError):
        server.request("GET", "/act")
        sample = space_from_json(json.load(server.getresponse())["observation_space"]).sample()
        observation = json.dumps(base64.b64encode(sample).decode() if form == "base64" else sample.tolist())
        for episode in count():
            state = None
            for step in range(_EPISODE_STEPS + 1):
                fields = {"episode": f"{client}-{episode}", "state": state, "truncated": step == _EPISODE_STEPS}
                body = f'{json.dumps(fields)[:-1]}, "observation": {observation}}}'
                server.request("POST", "/act", body.encode(), headers)
                state = json.load(server.getresponse())["state"]


def report(bench: Bench) -> Report:
    learned = bench.train(learn, LEARNING, _FILES)
    rows = []
    targets = []
    for name, runs in learned.items():
        score = [run["score"] for run in runs]
        costs = [with_worst([run[key] for run in runs], ",.0f", max) for key in ("steps", "wall_s", "seconds")]
        rate = with_worst([run["steps"] / run["wall_s"] for run in runs], ",.0f")
        rows.append([name, with_worst(score, ".0f"), *costs, rate])
        targets.append(Target(f"CartPole from {name}", f"{SOLVED}", f"{min(score):.0f}", min(score) >= SOLVED))
    learning = table(["CartPole from", "Return", "Env steps", "Seconds", "The run's CPU s", "Steps a second"], rows)

    answered = bench.train(answer, CALLING, _FILES)
    rows = [
        [name, *(f"{middle(runs, key):,.0f}" for key in ("per_second", "cpu_us"))] for name, runs in answered.items()
    ]
    speed = table(["Observation", "Requests a second", "The run's CPU µs a request"], rows)
    return Report({"learning": learned, "calling": answered}, [learning, speed], targets)


if __name__ == "__main__":
    port, clients, form = sys.argv[1:]
    with ThreadPoolExecutor(int(clients)) as pool:
        list(pool.map(partial(call, int(port), form=form), range(int(clients))))
