"""What is served and logged is read back as the episodes that the callers played, and trains a policy."""

import json
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium import spaces

from ray_rl.external.values import from_json, to_json
from ray_rl.serving.lineup import Lineup
from ray_rl.serving.log import Log
from ray_rl.serving.model import Loader
from ray_rl.storage.datasets import open_dataset
from tests.external.callers import send
from tests.helpers import eventually, running
from tests.scripted import Sampler
from tests.serving.servers import MEMORY, VECTOR, Server, checkpoint
from tests.test_act_batch import CASES

CHOICES = spaces.Discrete(4)
NESTED = spaces.Dict(x=VECTOR, more=spaces.Dict(kind=spaces.Discrete(3), grid=spaces.Box(0, 9, (2, 2), np.uint8)))
UNUSUAL = {
    "unsorted keys": (spaces.Dict([("z", VECTOR), ("a", CHOICES)]), spaces.Dict([("z", CHOICES), ("a", VECTOR)]), {}),
    "numbers as keys": (spaces.Dict({0: VECTOR, 1: CHOICES}), spaces.Discrete(3, start=5), {}),
    "scalars": (spaces.Box(0, 1, ()), spaces.Box(0, 1, (), np.float64), {}),
    "halves": (spaces.Box(0, 1, (2,), np.float16), spaces.Box(0, 1, (2, 2), np.float16), {}),
    "whole numbers": (spaces.MultiBinary([2, 3]), spaces.Box(-3, 3, (2,), np.int32), {}),
    "mask inside": (spaces.Dict(observations=VECTOR, action_mask=spaces.Box(1, 1, (4,), np.int8)), CHOICES, {}),
}


class Masked(Sampler):
    """One action is illegal in each step."""

    def __init__(self):
        super().__init__(NESTED, CHOICES)

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self._info()

    def step(self, action):
        return *super().step(action)[:4], self._info()

    def _info(self):
        return {"action_mask": np.arange(4) != self.np_random.integers(4)}


def play(env, ask, name, seed):
    """One episode, as lists of JSON values. `ask` gives a request's answer."""
    observation, info = env.reset(seed=seed)
    played = {"observations": [], "masks": [], "actions": [], "logp": [], "rewards": []}
    request = {"episode": name}
    while True:
        request |= {"observation": to_json(observation), "mask": to_json(info.get("action_mask"))}
        played["observations"].append(request["observation"])
        played["masks"].append(request["mask"])
        answer = ask(request)
        if request.get("terminated"):
            return played
        observation, reward, terminated, _, info = env.step(from_json(env.action_space, answer["action"], "action"))
        request |= {"state": answer["state"], "reward": float(np.float32(reward)), "terminated": bool(terminated)}
        played["actions"].append(answer["action"])
        played["logp"].append(answer["logp"])
        played["rewards"].append(request["reward"])


def assert_is_logged(episodes, folder, *, masks=False):
    dataset = open_dataset(folder)
    assert not dataset.notes
    names = ["observations", "actions", "rewards"]
    if masks:
        names.append("masks")
    logged = [dataset.episode(index) for index in range(dataset.episodes)]
    assert all(each.from_start and each.terminated[-1] for each in logged)
    found = [{name: [to_json(step) for step in getattr(each, name)] for name in names} for each in logged]
    expected = [{name: each[name] for name in names} for each in episodes]
    assert sorted(found, key=lambda each: each["rewards"]) == sorted(expected, key=lambda each: each["rewards"])

    rows = pd.concat(map(pd.read_parquet, Path(folder).glob("*.parquet")))
    decisions = rows[~rows["terminated"]].sort_values("step")
    logp = [own["logp"].tolist() for _, own in decisions.groupby("episode_id")]
    assert sorted(logp) == sorted(each["logp"] for each in episodes)


@pytest.mark.parametrize("case", CASES | UNUSUAL)
def test_a_log_gives_back_what_was_played_and_takes_a_second_server(case):
    observations, actions, settings = (CASES | UNUSUAL)[case]
    model = Loader(explore=True).load(checkpoint("saved", observations, actions, **settings))
    lineup = Lineup([model], logs=True)
    logs = [Log("log", *model.spaces) for _ in range(2)]
    turns = cycle(logs)

    def ask(request):
        (answer,), decisions = lineup.answer([json.dumps(request).encode()])
        next(turns).add(decisions)
        return json.loads(answer)

    episodes = [play(Sampler(observations, actions), ask, "same name", seed) for seed in range(4)]
    for log in logs:
        log.close()
    assert_is_logged(episodes, "log")


@pytest.mark.slow
def test_two_servers_of_a_tf_policy_share_a_log_that_outlives_a_kill_and_trains(trainer, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # or both would make Ray's file of it at once
    saved = checkpoint("saved", env=Masked, framework="tf", model=MEMORY)
    options = "--port", 0, "--log", "log", "--explore"
    with ExitStack() as started, ThreadPoolExecutor(8) as pool:

        def start(output):
            return started.enter_context(Server(saved, *options, output=output))

        killed, hung_up = pool.map(start, ["one.out", "other.out"])

        def ask(ports, request):
            status, answer = send(next(ports), request)
            assert status == 200, answer
            return answer

        def play_with_both(seed):
            return play(Masked(), partial(ask, cycle([killed.port, hung_up.port])), f"episode {seed}", seed)

        episodes = list(pool.map(play_with_both, range(40)))
        eventually(lambda: not send(killed.port, method="GET")[1]["log"]["waiting"])
        for process in killed.family():  # left alone, Ray's workers would take a minute to end
            with suppress(psutil.NoSuchProcess):
                process.kill()
        episodes.append(play(Masked(), partial(ask, cycle([hung_up.port])), "after the kill", 40))
        processes = hung_up.family()
        hung_up.process.send_signal(signal.SIGHUP)
        assert hung_up.process.wait(30) == 0
        eventually(lambda: not any(running(each.pid) for each in processes), 10)

    assert_is_logged(episodes, "log", masks=True)
    assert len(pd.read_parquet("log")) == sum(len(each["observations"]) for each in episodes)
    for each in episodes:
        assert all(mask[action] for mask, action in zip(each["masks"], each["actions"], strict=False))

    run = trainer(algorithm="BC", input="log", model=MEMORY)
    run.train()
    learned = Loader().load(str(run.save("learned")))
    learned.check_replaces(Loader().load(saved))
    assert learned.needs_mask
