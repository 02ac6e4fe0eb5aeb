"""The application for `serve deploy`, behind Serve's own proxy."""

from pathlib import Path

import pytest

import ray_rl
from ray_rl.core.errors import ConfigError
from ray_rl.serving import application
from tests.external.callers import free_port
from tests.helpers import last_json, python
from tests.scripted import CountingCore
from tests.serving.servers import MEMORY, checkpoint, rows_of

DEPLOY = """
import json, sys
from ray import serve
from ray_rl.cluster.connection import connect
from ray_rl.serving import application
from ray_rl.serving.lineup import Lineup
from ray_rl.serving.model import Loader
from tests.external.callers import JSON, send

port = int(sys.argv[1])
first = {"episode": "e", "observation": [0, 1, 0]}
(begun,), _ = Lineup([Loader().load("old")], logs=False).answer([json.dumps(first).encode()])

connect()
serve.start(http_options={"host": "127.0.0.1", "port": port})
args = {"checkpoint": "new", "also": ["old"], "log": "log", "trust_code": True}
serve.run(application(args), route_prefix="/policy")
token = JSON | {"Authorization": "Bearer sesame"}
answers = {
    "new": send(port, first, token, path="/policy/act"),
    "old": send(port, first | {"state": json.loads(begun)["state"]}, token, path="/policy/act"),
    "described": send(port, None, token, "GET", "/policy/act"),
    "health": send(port, None, {}, "GET", "/policy/health"),
    "no token": send(port, first, path="/policy/act"),
    "broken": send(port, b"{", token, path="/policy/act"),
    "large": send(port, b" " * 100_000, token, path="/policy/act"),
    "reload": send(port, None, token, path="/policy/reload"),
}
serve.delete("default")
print(json.dumps(answers))
"""


def test_it_needs_a_token_and_names_a_wrong_argument(monkeypatch):
    monkeypatch.delenv("RAY_RL_TOKEN", raising=False)
    with pytest.raises(ConfigError, match="callers need a token"):
        application({"checkpoint": "saved"})
    with pytest.raises(ConfigError, match=r"checkpoint: Field required\. port: Extra"):
        application({"port": 80})


@pytest.mark.slow
def test_it_answers_under_a_route_and_writes_its_log_when_it_is_deleted(monkeypatch):
    monkeypatch.setenv("RAY_RL_TOKEN", "sesame")
    old = ray_rl.load_policy(checkpoint("old", model=MEMORY))
    new = ray_rl.load_policy(checkpoint("new", model={"core": CountingCore}), trust_code=True)
    answers = last_json(python(DEPLOY, free_port()))

    statuses = {"no token": 401, "broken": 400, "large": 413, "reload": 404}
    assert {name: status for name, (status, _) in answers.items() if status != 200} == statuses
    old.act([0, 1, 0])
    expected = [new.act([0, 1, 0]).tolist(), old.act([0, 1, 0], reward=0).tolist()]
    assert [answers[name][1]["action"] for name in ("new", "old")] == expected
    rows = rows_of("log")
    assert [row["action"] for row in rows] == expected
    assert [Path(row["checkpoint"].partition(" (")[0]).name for row in rows] == ["new", "old"]
