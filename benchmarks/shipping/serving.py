"""`ray-rl serve` and the application for `serve deploy`, beside a Serve app that does nothing. One replica each.

The application and the app that does nothing are both behind Serve's proxy. The command has a port of its own.
"""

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
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.dataset
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

import ray_rl
from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle
from ray_rl.cluster.connection import connect
from ray_rl.config.external import TOKEN_VARIABLE
from ray_rl.serving import application

CLIENTS = 32
REQUIRED_SHARE = 0.8
NOTHING = "A Serve app that does nothing"
APPLICATION = "`serve deploy`"
COMMAND = "`ray-rl serve`"
LOGGING = "`ray-rl serve --log --explore`"

_WARMING_S = 1.0
_ALONE_S = 1.0
_LOADED_S = 10.0  # in which the log writes two files
_EPISODE_STEPS = 100

TASKS = {
    "CartPole's MLP": Task({"env": "CartPole-v1"}, 0),
    "Pong's CNN": Task({"env": "ALE/Pong-v5", "env_wrappers": ["atari"]}, 0),
}

Figures = dict[str, float]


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


async def _load(port: int, path: str, observation: str, clients: int, seconds: float) -> list[float]:
    """The seconds that each request took."""
    waits: list[float] = []
    until = time.perf_counter() + seconds
    await asyncio.gather(*(_call(port, path, observation, until, waits) for _ in range(clients)))
    return waits


def _measure(port: int, path: str, observation: str) -> Figures:
    warming = asyncio.run(_load(port, path, observation, CLIENTS, _WARMING_S))
    alone = asyncio.run(_load(port, path, observation, 1, _ALONE_S))
    began = time.perf_counter()
    loaded = asyncio.run(_load(port, path, observation, CLIENTS, _LOADED_S))
    return {
        "per_second": len(loaded) / (time.perf_counter() - began),
        "median_ms": 1e3 * np.median(loaded),
        "p99_ms": 1e3 * np.percentile(loaded, 99),
        "alone_ms": 1e3 * np.median(alone),
        "requests": len(warming) + len(alone) + len(loaded),
    }


def _as_a_command(checkpoint: str, observation: str, *options: str) -> Figures:
    command = [sys.executable, "-m", "ray_rl", "serve", checkpoint, "--port", "0", "--wrapped", *options]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(found[1] for line in process.stdout if (found := re.search(r":(\d+)/act", line)))
            start_s = time.perf_counter() - began
            return _measure(int(port), "/act", observation) | {"start_s": start_s}
        finally:
            process.terminate()
            process.communicate()


def _behind_the_proxy(checkpoint: str, observation: str) -> dict[str, Figures]:
    """Neither application has an access log, or a low limit on the requests that it holds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    connect()
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config=quiet)
    nothing = serve.deployment(Nothing, max_ongoing_requests=1000, logging_config=quiet).bind()
    policy = application({"checkpoint": checkpoint, "wrapped": True})
    serve.run_many([serve.RunTarget(nothing, "nothing", "/nothing"), serve.RunTarget(policy, "policy", "/policy")])
    found = {NOTHING: _measure(port, "/nothing", observation), APPLICATION: _measure(port, "/policy/act", observation)}
    ray.shutdown()
    return found


def race(config: dict[str, Any], steps: int) -> dict[str, Figures]:
    """One server after another gets the same requests. The policy is untrained, so `steps` is not used."""
    os.environ.update({TOKEN_VARIABLE: secrets.token_hex(16), "RAY_ADDRESS": "local", "RAY_worker_niceness": "0"})
    with TemporaryDirectory() as folder:
        with ray_rl.Trainer(config | {"local_mode": True, "run_dir": f"{folder}/run"}) as trainer:
            checkpoint = str(trainer.save())
            sample = trainer.policy().observation_space.sample()
        observation = json.dumps(base64.b64encode(sample).decode() if sample.dtype == np.uint8 else sample.tolist())
        found = _behind_the_proxy(checkpoint, observation)
        found[COMMAND] = _as_a_command(checkpoint, observation)
        found[LOGGING] = _as_a_command(checkpoint, observation, "--log", f"{folder}/log", "--explore")
        assert pyarrow.dataset.dataset(f"{folder}/log").count_rows() == found[LOGGING]["requests"]
    return found


def report(bench: Bench) -> Report:
    raced = bench.train(race, TASKS, ("benchmarks/shipping/serving.py",))
    rows = []
    targets = []
    for name, runs in raced.items():
        for side in (NOTHING, APPLICATION, COMMAND, LOGGING):
            own = [run[side] for run in runs]
            rate = middle(own, "per_second")
            share = rate / middle((run[NOTHING] for run in runs), "per_second")
            waits = [f"{middle(own, key):.1f}" for key in ("median_ms", "p99_ms", "alone_ms")]
            start = ""
            if side in (COMMAND, LOGGING):
                start = f"{middle(own, 'start_s'):.1f}"
                targets.append(Target(f"{name}, {side}", f"{REQUIRED_SHARE}", f"{share:.2f}", share >= REQUIRED_SHARE))
            rows.append([name, side, f"{rate:,.0f}", f"{share:.2f}", *waits, start])
    headings = ["Policy", "Server", "Requests a second", "Share", "Median, ms", "99%, ms", "Alone, ms", "Start, s"]
    return Report(raced, [table(headings, rows)], targets)
