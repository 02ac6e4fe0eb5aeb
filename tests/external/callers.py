"""A run that trains in a thread, so that a test can be its simulators."""

import json
import socket
import threading
from concurrent.futures import Future
from contextlib import closing
from http.client import HTTPConnection

SPACES = {"observation_space": {"type": "Box", "shape": [1]}, "action_space": {"type": "Discrete", "n": 3}}
JSON = {"Content-Type": "application/json"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def in_thread(function, *arguments, **keywords):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def send(port, body=None, headers=JSON, method="POST", path="/act", timeout=60):
    """The status and the answer."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


class Caller:
    """One episode's simulator. Its observation is one number."""

    def __init__(self, port, name="e", *, sends_state=True):
        self.port = port
        self._name = name
        self._sends_state = sends_state
        self._state = None

    def step(self, observation, reward=0.0, **fields):
        self._request = {"episode": self._name, "observation": [observation], "reward": reward, **fields}
        if self._sends_state:
            self._request["state"] = self._state
        return self.repeat()

    def repeat(self):
        status, answer = send(self.port, self._request)
        if status == 410:
            raise ConnectionError(answer)
        assert status == 200, answer
        self._state = answer["state"]
        return answer

    def play(self, steps, **fields):
        """A whole episode that shows 0, 1, 2 and so on, and pays 1 for each step."""
        answers = [self.step(step, min(step, 1), **fields) for step in range(steps)]
        self.step(steps, 1, terminated=True)
        return answers
