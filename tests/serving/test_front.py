"""What stands before the replicas: the token, batches and their limits, the health check, and refusals at start-up."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from ray_rl.cli import app
from ray_rl.external.access import Access
from ray_rl.external.listener import Listener, listen
from ray_rl.external.protocol import Refusal
from ray_rl.serving import batcher, front, service
from ray_rl.serving.lineup import Lineup
from ray_rl.serving.log import Log
from ray_rl.serving.model import Loader
from tests.external.callers import JSON, in_thread, send
from tests.helpers import eventually
from tests.serving.servers import BOX, VECTOR, checkpoint, rows_of

FIRST = {"episode": "e", "observation": [0, 0, 0]}


class Replicas:
    """They answer in the server's own thread, unless they are told to hang or to fail."""

    def __init__(self):
        self.lineup = Lineup([Loader().load(checkpoint("saved"))], logs=True)
        self.batches = []
        self.answering = threading.Event()
        self.answering.set()
        self.error = None

    async def decide(self, bodies):
        self.batches.append(len(bodies))
        await asyncio.to_thread(self.answering.wait, 30)
        if self.error:
            raise self.error
        return self.lineup.answer(bodies)


@pytest.fixture
def replicas():
    return Replicas()


@pytest.fixture
def start(replicas):
    listeners = []

    def start(log=None):
        listening = listen("127.0.0.1", 0, "the test")
        ahead = front.Front(replicas.lineup, replicas.decide, access=Access("127.0.0.1", "host"), lanes=1, log=log)
        listeners.append(Listener(listening, ahead.respond, most_callers=64, grace_s=1))
        return listening.getsockname()[1]

    yield start
    replicas.answering.set()
    for listener in listeners:
        listener.close()


def test_all_but_the_health_check_needs_the_token(start, monkeypatch):
    monkeypatch.setenv("RAY_RL_TOKEN", "sesame")
    port = start()
    for headers in (JSON, JSON | {"Authorization": "Bearer sesam"}):
        assert [send(port, FIRST, headers)[0], send(port, None, headers, "GET")[0]] == [401, 401]
        assert send(port, None, headers, path="/reload")[0] == 401
    assert send(port, FIRST, JSON | {"Authorization": "Bearer sesame"})[0] == 200
    assert send(port, method="GET", path="/health") == (200, {"status": "ok"})


def test_what_comes_during_a_batch_is_the_next_batch_and_a_full_queue_refuses(start, replicas, monkeypatch):
    monkeypatch.setattr(batcher, "MOST_WAITING", 8)
    port = start()
    replicas.answering.clear()
    first = in_thread(send, port, FIRST)
    eventually(lambda: replicas.batches)
    with ThreadPoolExecutor(9) as pool:
        others = [pool.submit(send, port, FIRST) for _ in range(9)]
        eventually(lambda: any(each.done() for each in others))
        health = send(port, method="GET", path="/health")[0]
        replicas.answering.set()
    assert health == 503
    assert sorted(each.result()[0] for each in (first, *others)) == [200] * 9 + [429]
    assert replicas.batches == [1, 8]


def test_it_is_unhealthy_while_no_replica_answers_and_then_recovers(start, replicas, monkeypatch):
    monkeypatch.setattr(front, "_HEALTH_WAIT_S", 0.2)
    port = start()
    replicas.answering.clear()
    assert send(port, method="GET", path="/health")[0] == 503
    replicas.error = Refusal.for_now(HTTPStatus.SERVICE_UNAVAILABLE, "no replica answers.")
    replicas.answering.set()
    assert send(port, FIRST)[0] == 503
    replicas.error = RuntimeError("unforeseen")
    assert send(port, FIRST)[0] == 500
    assert send(port, method="GET", path="/health")[0] == 500
    replicas.error = None
    assert send(port, FIRST)[0] == 200


def test_requests_are_answered_while_the_logs_disk_hangs(start, disk):
    log = Log("log", VECTOR, BOX)
    port = start(log)
    disk.ready.clear()
    disk.reached.clear()
    send(port, FIRST)
    assert disk.reached.wait(30)
    assert [send(port, FIRST, timeout=5)[0] for _ in range(20)] == [200] * 20
    assert send(port, method="GET", timeout=5)[1]["log"] == {"written": 0, "waiting": 21, "dropped": 0}
    disk.ready.set()
    log.close()
    assert len(rows_of("log")) == 21


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr(service, "Fleet", lambda *_: pytest.fail("Ray was started"))
    monkeypatch.delenv("RAY_RL_TOKEN", raising=False)

    def refusal(*arguments):
        result = CliRunner().invoke(app, ["serve", *map(str, arguments)])
        assert result.exit_code in (1, 2), result.output
        return result.output

    return refusal


def test_what_cannot_be_served_is_refused_before_ray_starts(refusal):
    path = checkpoint("saved")
    assert "no checkpoint at" in refusal("nowhere")
    assert "callers need a token" in refusal(path, "--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in refusal(path, "--port", taken.getsockname()[1])
    Path("file").touch()
    assert "the log cannot be written" in refusal(path, "--port", 0, "--log", "file")
    Log("other", VECTOR, spaces.Discrete(2)).close()
    assert "a folder of its own" in refusal(path, "--port", 0, "--log", "other")


def test_the_description_holds_no_secret_of_a_wrapper(start, replicas):
    wrappers = [{"tests.serving.test_front:unchanged": {"api_key": "hunter2"}}]
    model = Loader(wrapped=True).load(checkpoint("wrapped", env_wrappers=wrappers))
    replicas.lineup = Lineup([model], logs=False)
    described = json.dumps(send(start(), method="GET")[1])
    assert "unchanged" in described
    assert "hunter2" not in described


def unchanged(env, api_key):
    return env
