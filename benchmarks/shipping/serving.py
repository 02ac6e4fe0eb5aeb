"""`ray-rl serve` and the application for `serve deploy`, beside a Serve app that does nothing. One replica each."""

import asyncio
import base64
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

import ray_rl
from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task
from ray_rl.cluster.connection import connect
from ray_rl.config.external import TOKEN_VARIABLE
from ray_rl.serving import application

CLIENTS = 32
REQUIRED_SHARE = 0.8
NOTHING = "A Serve app that does nothing"
COMMAND = "`ray-rl serve`"
APPLICATION = "`serve deploy`"

_ROUNDS = 3
_ROUND_S = 1.5
_EPISODE_STEPS = 100

TASKS = {
    "CartPole's MLP": Task({"env": "CartPole-v1"}, 0, {"logs": False}),
    "Pendulum's LSTM, with a log": Task({"env": "Pendulum-v1", "model": {"use_lstm": True}}, 0, {"logs": True}),
    "Pong's CNN, with a log": Task({"env": "ALE/Pong-v5", "env_wrappers": ["atari"]}, 0, {"logs": True}),
}


class Nothing:
    async def __call__(self, request: Request) -> Response:
        await request.body()
        return Response(b'{"state": null}', media_type="application/json")


async def _call(port: int, path: str, observation: str, until: float, waits: list[float]) -> None:
    """One client. It speaks HTTP by hand, since a library would take more of the cores than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Authorization: Bearer {os.environ[TOKEN_VARIABLE]}\r\n"
    )
    name = secrets.token_hex(8)
    state = None
    for number in count(1):
        fields = {"episode": name, "state": state, "truncated": number % _EPISODE_STEPS == 0}
        body = f'{json.dumps(fields)[:-1]}, "observation": {observation}}}'
        began = time.perf_counter()
        if began > until:
            break
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        headers = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", headers)[1]))
        assert headers.startswith(b"HTTP/1.1 200"), answer
        state = json.loads(answer)["state"]
        waits.append(time.perf_counter() - began)
    writer.close()


async def _load(port: int, path: str, observation: str, clients: int, seconds: float) -> dict[str, float]:
    waits: list[float] = []
    began = time.perf_counter()
    await asyncio.gather(*(_call(port, path, observation, began + seconds, waits) for _ in range(clients)))
    middle, slow = 1e3 * np.percentile(waits, [50, 99])
    return {"per_second": len(waits) / (time.perf_counter() - began), "median_ms": middle, "p99_ms": slow}


@contextmanager
def _command(checkpoint: str, log: str | None) -> Iterator[subprocess.Popen[str]]:
    options = ["--log", log, "--explore"] if log else []
    command = [sys.executable, "-m", "ray_rl", "serve", checkpoint, "--port", "0", "--wrapped", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def _deploy(checkpoint: str, log: str | None) -> int:
    """Both applications, with neither an access log nor a low limit on requests. Returns the proxy's port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    connect()
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config=quiet)
    nothing = serve.deployment(Nothing, max_ongoing_requests=1000, logging_config=quiet).bind()
    policy = application({"checkpoint": checkpoint, "log": log, "explore": bool(log), "wrapped": True})
    serve.run_many([serve.RunTarget(nothing, "nothing", "/nothing"), serve.RunTarget(policy, "policy", "/policy")])
    return port


def race(config: dict[str, Any], steps: int, logs: bool) -> dict[str, Any]:
    """The three take turns, with the same requests. The policy is untrained, so `steps` is not used."""
    os.environ.update({TOKEN_VARIABLE: secrets.token_hex(16), "RAY_ADDRESS": "local", "RAY_worker_niceness": "0"})
    with TemporaryDirectory() as folder:
        with ray_rl.Trainer(config | {"local_mode": True, "run_dir": f"{folder}/run"}) as trainer:
            checkpoint = str(trainer.save())
            sample = trainer.policy().observation_space.sample()
        observation = json.dumps(base64.b64encode(sample).decode() if sample.dtype == np.uint8 else sample.tolist())
        log = f"{folder}/log" if logs else None
        with _command(checkpoint, log) as process:
            proxy = _deploy(checkpoint, log)
            port = next(found[1] for line in process.stdout if (found := re.search(r":(\d+)/act", line)))
            sides = {NOTHING: (proxy, "/nothing"), COMMAND: (int(port), "/act"), APPLICATION: (proxy, "/policy/act")}

            def turn(clients: int, seconds: float) -> dict[str, dict[str, float]]:
                return {name: asyncio.run(_load(*side, observation, clients, seconds)) for name, side in sides.items()}

            turn(CLIENTS, 0.5)  # to warm up
            found = {"rounds": [turn(CLIENTS, _ROUND_S) for _ in range(_ROUNDS)], "alone": turn(1, 0.5)}
            ray.shutdown()
    return found


def report(bench: Bench) -> Report:
    raced = bench.train(race, TASKS, ("benchmarks/shipping/serving.py",))
    rows = []
    targets = []
    for name, runs in raced.items():
        rounds = [each for run in runs for each in run["rounds"]]
        for side in (NOTHING, COMMAND, APPLICATION):
            rate = median(each[side]["per_second"] for each in rounds)
            share = median(each[side]["per_second"] / each[NOTHING]["per_second"] for each in rounds)
            slow = median(each[side]["p99_ms"] for each in rounds)
            alone = median(run["alone"][side]["median_ms"] for run in runs)
            rows.append([name, side, f"{rate:,.0f}", f"{share:.2f}", f"{slow:.0f}", f"{alone:.1f}"])
            if side == COMMAND:
                targets.append(Target(name, f"{REQUIRED_SHARE}", f"{share:.2f}", share >= REQUIRED_SHARE))
    headings = ["Policy", "Server", "Requests a second", "Share", "99th percentile, ms", "One client, ms"]
    return Report(raced, [table(headings, rows)], targets)
