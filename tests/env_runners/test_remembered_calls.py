"""Which calls of the envs' methods a checkpoint keeps, and which of a callback's containers come back."""

from collections import Counter as Tally
from collections import defaultdict

import numpy as np
import pytest

import ray_rl
from ray_rl.storage import checkpoint
from tests.scripted import Counter

SIMULATOR = set()  # state that no attribute of an env shows


class Maze(Counter):
    def __init__(self, config=None):
        super().__init__(config)
        self.prices = {}
        self.grid = np.zeros((2, 4), int)
        self.blocked = set()
        self.level = 0

    def set_price(self, where, price):
        self.prices[where] = price

    def set_wall(self, x, y):
        self.grid[x, y] = 1

    def set_blocked(self, door):
        self.blocked.add(door)

    def set_hidden(self, door):
        SIMULATOR.add(door)

    def set_level(self, level):
        self.level = level

    def get_next_task(self):
        self.level += 1
        return self.level

    def get_level(self):
        return self.level


def by_call(run, method, *arguments):
    run.call_envs(method, *arguments)


def by_function(run, method, *arguments):
    run.env_runner_group.foreach_env(lambda env: getattr(env, method)(*arguments))


@pytest.mark.parametrize("call", [by_call, by_function])
def test_setters_that_set_different_things_are_all_kept(trainer, call):
    run = trainer(Maze)
    for number in (2, 3):
        call(run, "set_price", (0, number), 10.0 * number)
        call(run, "set_wall", 1, number)
        call(run, "set_blocked", number)
        call(run, "set_hidden", number)
        call(run, "get_next_task")
    SIMULATOR.clear()
    again = trainer(Maze, checkpoint=run.save())
    assert again.call_envs("prices")[0] == {(0, 2): 20, (0, 3): 30}
    assert again.call_envs("grid")[0].tolist() == [[0, 0, 0, 0], [0, 0, 1, 1]]
    assert again.call_envs("blocked")[0] == {2, 3}
    assert sorted(SIMULATOR) == [2, 3]
    assert again.call_envs("level")[0] == 2


def test_a_setter_replaces_its_repeats_and_what_it_overwrites(trainer):
    run = trainer(Maze)
    for level in (1, 1, 2, 2, 3):
        run.call_envs("set_level", level)
        run.call_envs("set_hidden", 7)
        run.call_envs("get_level")
    stored = checkpoint.read(run.save()).progress["env_calls"]
    assert [(each["method"], *each["arguments"]) for each in stored] == [("set_level", 3), ("set_hidden", 7)]


class Tallies(ray_rl.Callbacks):
    def __init__(self):
        self.counts = Tally()
        self.nested = defaultdict(lambda: defaultdict(int))

    def on_train_result(self, result):
        iteration = result["training_iteration"]
        self.counts[3] += 1
        self.counts[iteration + 10] += 1
        self.nested["a/b"][iteration] += 1
        result["tallies"] = [self.counts[3], len(self.counts), len(self.nested["a/b"])]


def test_a_callbacks_counters_and_defaultdicts_come_back_as_such(trainer):
    run = trainer(Counter, callbacks=Tallies)
    run.train()
    again = trainer(Counter, checkpoint=run.save(), callbacks=Tallies)
    assert again.train()["tallies"] == [2, 3, 2]
