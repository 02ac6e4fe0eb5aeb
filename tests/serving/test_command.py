"""`ray-rl serve`, on a real Ray. That is slow to start, so these tests follow the life of one server, in order."""

import ipaddress
import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.config.spaces import space_from_json
from tests.cluster.test_connection import WATCHER
from tests.external.callers import JSON, send
from tests.helpers import eventually, running
from tests.serving.servers import BOX, MEMORY, VECTOR, Server, checkpoint, rows_of

pytestmark = pytest.mark.slow

FIRST = {"episode": "e", "observation": [0, 0, 0]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    old = checkpoint(folder / "old", model=MEMORY)
    (folder / "current").symlink_to(old)
    for name in ("home", "watch"):
        (folder / name).mkdir()
    (folder / "watch/sitecustomize.py").write_text(WATCHER.format(log=str(folder / "tried")))
    (folder / "tried").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder / "watch"), prepend=os.pathsep)
        options = "--port", 0, "--replicas", 2, "--log", folder / "log"
        server = Server(folder / "current", *options, output=folder / "output")
    with server:
        yield SimpleNamespace(server=server, port=server.port, folder=folder, old=old, answers=[])


class Episode:
    """A client that never sends a request twice, and fails on any refusal."""

    def __init__(self, served, name):
        self._served = served
        self._name = name
        self._rng = np.random.default_rng(list(name.encode()))
        self._state = None
        self.steps = []

    def step(self):
        observation = self._rng.uniform(-1, 1, 3).tolist()
        reward = self._rng.normal() if self.steps else 0.0
        request = {"episode": self._name, "observation": observation, "reward": reward, "state": self._state}
        status, answer = send(self._served.port, request)
        assert status == 200, answer
        self._state = answer["state"]
        self._served.answers.append((self._name, len(self.steps), answer["action"], answer["logp"]))
        self.steps.append((observation, reward, answer["action"]))

    def play_until(self, ended):
        while not ended.is_set():
            self.step()
            time.sleep(0.05)

    def is_played_by(self, policy):
        policy.reset()
        return all(policy.act(seen, reward=reward).tolist() == action for seen, reward, action in self.steps)


def point(link, target):
    link.unlink()
    link.symlink_to(target)


def test_it_describes_its_spaces_and_is_healthy(served):
    status, described = send(served.port, method="GET")
    assert status == 200
    assert [space_from_json(described[f"{role}_space"]) for role in ("observation", "action")] == [VECTOR, BOX]
    assert described["checkpoint"].startswith(served.old)
    assert send(served.port, method="GET", path="/health") == (200, {"status": "ok"})


def test_nothing_listens_beyond_loopback(served):
    assert len(served.server.replicas()) == 2
    listening = []
    for process in served.server.family():
        with suppress(psutil.NoSuchProcess):
            listening += [(process.cmdline()[:3], each.laddr) for each in process.net_connections() if not each.raddr]
    assert served.port in [address.port for _, address in listening]
    hosts = [(name, ipaddress.ip_address(address.ip.removeprefix("::ffff:"))) for name, address in listening]
    assert [(name, host) for name, host in hosts if not host.is_loopback] == []


def test_bad_and_oversized_requests_get_quick_refusals_and_stop_nothing(served):
    limit = send(served.port, method="GET")[1]["max_request_bytes"]
    cases = [
        (400, {"body": b"{"}),
        (400, {"body": b"\xff\xfe\x00"}),
        (400, {"body": b"[" * 50_000}),
        (400, {"body": FIRST | {"observation": [0, 0]}}),
        (400, {"body": FIRST | {"observation": [0, 0, float("nan")]}}),
        (400, {"body": FIRST | {"episode": "\ud800"}}),
        (400, {"body": FIRST | {"mask": [1]}}),
        (409, {"body": FIRST | {"state": "made up"}}),
        (413, {"body": b" " * (limit + 1)}),
        (413, {"body": iter([b" " * limit, b"  "])}),
        (413, {"headers": JSON | {"Content-Length": str(10**12)}}),
        (415, {"body": FIRST, "headers": {"Content-Type": "text/plain"}}),
        (403, {"body": FIRST, "headers": JSON | {"Host": "example.invalid"}}),
        (404, {"body": FIRST, "path": "/-/routes"}),
        (405, {"method": "GET", "path": "/reload"}),
        (400, {"body": {"checkpoint": served.old}, "path": "/reload"}),
    ]
    replicas = served.server.replicas()
    episode = Episode(served, "among the bad")
    with socket.create_connection(("127.0.0.1", served.port)) as stalled:
        stalled.sendall(b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
        stalled.sendall(b"Content-Length: 10\r\n\r\n{")
        for expected, request in cases:
            status, answer = send(served.port, **request, timeout=5)
            assert (status, list(answer)) == (expected, ["error"]), answer
            episode.step()
    assert episode.is_played_by(ray_rl.load_policy(served.old))
    assert served.server.replicas() == replicas
    assert "Traceback" not in served.server.output


def test_32_recurrent_episodes_get_load_policys_actions_while_one_of_two_replicas_is_killed(served):
    episodes = [Episode(served, f"killed {number}") for number in range(32)]
    victim, _ = served.server.replicas()
    ended = threading.Event()
    with ThreadPoolExecutor(32) as pool:
        playing = [pool.submit(episode.play_until, ended) for episode in episodes]
        try:
            eventually(lambda: min(len(episode.steps) for episode in episodes) >= 5)
            victim.suspend()  # so that it dies with a batch in hand
            time.sleep(0.5)
            victim.kill()
            before = max(len(episode.steps) for episode in episodes)
            eventually(lambda: min(len(episode.steps) for episode in episodes) >= before + 10)
        finally:
            ended.set()
    assert [each.result() for each in playing] == [None] * 32
    policy = ray_rl.load_policy(served.old)
    assert all(episode.is_played_by(policy) for episode in episodes)
    eventually(lambda: len(set(served.server.replicas()) - {victim}) == 2)


def test_a_replica_that_hangs_fails_no_request(served):
    episode = Episode(served, "hung")
    victim = min(served.server.replicas(), key=psutil.Process.create_time)
    victim.suspend()
    try:
        for _ in range(20):
            episode.step()
    finally:
        victim.resume()
    assert episode.is_played_by(ray_rl.load_policy(served.old))


def test_a_checkpoint_that_cannot_take_over_changes_nothing(served):
    episode = Episode(served, "not reloaded")
    misfit = checkpoint(served.folder / "misfit", actions=spaces.Discrete(2))
    for target, cause in ((misfit, "its actions are in Discrete(2)"), (served.folder / "nowhere", "nowhere")):
        point(served.folder / "current", target)
        status, answer = send(served.port, path="/reload")
        assert status == 422
        assert cause in answer["error"]
        assert f"Still serving {served.old}" in answer["error"]
        episode.step()
    assert episode.is_played_by(ray_rl.load_policy(served.old))


def test_a_new_checkpoint_takes_over_without_a_dropped_request_and_open_episodes_keep_their_model(served):
    new = checkpoint(served.folder / "new", model=MEMORY, seed=1)
    point(served.folder / "current", new)
    earlier_replicas = served.server.replicas()
    episodes = [Episode(served, f"reloaded {number}") for number in range(4)]
    for episode in episodes:
        episode.step()
    ended = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        playing = [pool.submit(episode.play_until, ended) for episode in episodes]
        try:
            status, described = send(served.port, path="/reload", timeout=200)
            later = Episode(served, "later")
            later.step()
            eventually(lambda: not any(running(each.pid) for each in earlier_replicas))
        finally:
            ended.set()
    assert [each.result() for each in playing] == [None] * 4
    assert (status, described["checkpoint"].startswith(new)) == (200, True)
    for episode in (*episodes, later):
        episode.step()
    assert all(episode.is_played_by(ray_rl.load_policy(served.old)) for episode in episodes)
    assert later.is_played_by(ray_rl.load_policy(new))
    assert not later.is_played_by(ray_rl.load_policy(served.old))


def test_sigterm_writes_each_decision_once_and_leaves_no_process(served):
    with closing(HTTPConnection("127.0.0.1", served.port)) as idle:
        idle.request("GET", "/act")
        assert json.load(idle.getresponse())["log"]["dropped"] == 0
        Episode(served, "last").step()
        family = served.server.family()
        os.killpg(served.server.process.pid, signal.SIGTERM)
        assert served.server.process.wait(30) == 0
    eventually(lambda: not any(running(each.pid) for each in family), 10)

    rows = rows_of(served.folder / "log")
    logged = [(row["episode"], row["step"], row["action"], row["logp"]) for row in rows]
    assert sorted(logged) == sorted(served.answers)
    assert f"Logged {len(rows):,} decisions" in served.server.output
    assert "Traceback" not in served.server.output
    for row in rows:
        began_before_the_reload = row["episode"] not in ("later", "last")
        assert row["checkpoint"].startswith(served.old) == began_before_the_reload
    assert (served.folder / "tried").read_text() == ""  # no process looked for another machine
