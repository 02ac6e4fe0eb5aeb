"""What is done to a run's envs and kept in its callbacks survives a resume and a replaced runner, unasked."""

import threading
from collections import deque
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import pytest

import ray_rl
from ray_rl.storage import checkpoint
from tests.cluster.test_faults import kill, train_until
from tests.scripted import Counter

SIMULATOR = {}  # state that no attribute of an env shows


class Levels(Counter):
    level = 0

    def __init__(self, config=None):
        super().__init__(config)
        self.game = SimpleNamespace(speed=1, lock=threading.Lock())
        self.options = {}

    def reset(self, *, seed=None, options=None):
        self.board = self.__dict__.get("board", [])
        return super().reset(seed=seed)

    def set_level(self, level):
        self.level = level

    def next_level(self):
        self.level += 1
        return self.level

    def set_option(self, name, value):
        self.options[name] = value

    def describe(self, prefix=""):
        return f"{prefix}{self.level}"

    def change_gravity(self, gravity):
        SIMULATOR[self.name] = gravity

    def place(self, piece):
        self.board.append(piece)

    def save_log(self, path):
        with open(path, "w") as log:
            print(self.t, file=log)

    def use_rule(self, rule):
        self.level = rule(self.level)


def stored_calls(run):
    return [(each["method"], *each["arguments"]) for each in checkpoint.read(run.save()).progress["env_calls"]]


def restored(trainer, run, **settings):
    return trainer(Levels, checkpoint=run.save(), **settings)


def test_a_level_survives_a_resume(trainer):
    run = trainer(Levels)
    run.call_envs("set_level", 7)
    run.close()
    with ray_rl.Trainer({"run_dir": run.run_dir, "env": Levels}, resume=True) as again:
        assert again.call_envs("level") == [7] * 4


def test_changes_are_repeated_whatever_they_return_and_wherever_they_are_kept(trainer):
    run = trainer(Levels)
    run.call_envs("next_level")
    run.call_envs("next_level")
    run.call_envs("change_gravity", 3)
    run.call_envs("place", "rook")  # it needs what a reset makes
    run.call_envs("set_level", 9, remember=False)
    SIMULATOR.clear()
    again = restored(trainer, run)
    assert (again.call_envs("level"), again.call_envs("board")[0], SIMULATOR["1.0"]) == ([2] * 4, ["rook"], 3)


def test_reads_and_writes_to_files_are_not_repeated(trainer):
    run = trainer(Levels)
    for call in (["level"], ["describe"], ["describe", "level "], ["reset"], ["save_log", "log.txt"]):
        run.call_envs(*call)
    assert stored_calls(run) == []


def test_a_setter_that_is_called_again_and_again_is_stored_once_for_each_thing_that_it_sets(trainer):
    run = trainer(Levels)
    for number in range(20):
        run.call_envs("set_level", number)
        run.call_envs("set_option", "ab"[number % 2], number)
    assert stored_calls(run) == [("set_option", "a", 18), ("set_level", 19), ("set_option", "b", 19)]


def test_a_run_goes_on_past_the_limit_on_calls(trainer, monkeypatch, caplog):
    monkeypatch.setattr("ray_rl.config.limits.ENV_CALLS", 3)
    run = trainer(Levels)
    run.call_envs("set_level", 7)
    for gravity in range(5):
        run.call_envs("change_gravity", gravity)
    assert stored_calls(run) == [("set_level", 7), ("change_gravity", 3), ("change_gravity", 4)]
    assert caplog.text.count("will not get the oldest calls of change_gravity") == 1


def test_a_call_that_cannot_be_stored_is_asked_for_again(trainer, caplog):
    run = trainer(Levels)
    run.call_envs("use_rule", lambda level: level + 2)
    again = restored(trainer, run)
    again.call_envs("use_rule", lambda level: level + 2)
    again.train()
    assert "lack an earlier change" not in caplog.text
    restored(trainer, run).train()
    assert "lack an earlier change to use_rule" in caplog.text


def test_a_secret_that_is_given_to_the_envs_is_not_stored(trainer):
    run = trainer(Levels)
    run.call_envs("set_option", "api_key", "hunter2")
    run.call_envs("set_option", name="db", value="postgres://me:hunter2@db/x")
    run.env_runner_group.foreach_env(lambda env: setattr(env, "password", "hunter2"))
    assert len(stored_calls(run)) == 3
    assert "hunter2" not in str(stored_calls(run))


def test_what_a_function_changes_in_the_envs_survives(trainer):
    def change(runner):
        for env in runner.env.envs:
            env.unwrapped.set_level(7)
            env.unwrapped.game.speed = runner.worker_index

    run = trainer(Levels, env_wrappers=[gym.Wrapper])
    for _ in range(3):
        run.env_runner_group.foreach_env_runner(change)
        assert run.env_runner_group.foreach_env(lambda env: env.unwrapped.level) == [[7, 7], [7, 7]]
    run.eval_env_runner_group.foreach_env(lambda env: setattr(env.unwrapped, "length", 2))
    assert len(stored_calls(run)) == 5, "the call, the level, the speed in two envs, and the length"
    again = restored(trainer, run, env_wrappers=[gym.Wrapper])
    assert (again.call_envs("level"), [game.speed for game in again.call_envs("game")]) == ([7] * 4, [1, 1, 2, 2])
    assert (again.evaluate()["episode_len_mean"], again.train()["episode_len_mean"]) == (2, 5)


def test_a_functions_calls_are_repeated_when_no_attribute_shows_them(trainer):
    run = trainer(Levels, env_wrappers=[gym.Wrapper])
    run.env_runner_group.foreach_env(lambda env: (env.unwrapped.change_gravity(gravity=3), env.unwrapped.describe()))
    run.env_runner_group.foreach_env(lambda env: env.unwrapped.next_level())
    assert stored_calls(run) == [("change_gravity", 3), ("=", ["Levels", "level"], 1)]
    SIMULATOR.clear()
    assert restored(trainer, run, env_wrappers=[gym.Wrapper]).call_envs("level") == [1] * 4
    assert list(SIMULATOR.values()) == [3] * 4


@pytest.mark.slow
def test_a_replaced_runners_envs_get_every_kind_of_change(trainer):
    run = trainer(Levels, local_mode=False, num_env_runners=1)
    run.call_envs("set_level", 5)
    run.call_envs("use_rule", lambda level: level + 2)
    run.env_runner_group.foreach_env(lambda env: env.set_option("a", 1))
    kill(run, "env runner")
    train_until(run, lambda result: result["restarts"]["env_runners"] == 1)
    assert (run.call_envs("level"), run.call_envs("options")) == ([7, 7], [{"a": 1}] * 2)


class Curriculum(ray_rl.Callbacks):
    def __init__(self, stride=1):
        self.stride = stride
        self.level = 0
        self.recent = deque(maxlen=2)
        self.lock = threading.Lock()

    def on_train_result(self, result):
        self.level += self.stride
        self.recent.append(self.level)
        self.trainer.call_envs("set_level", self.level)
        result["recent"] = list(self.recent)


def test_a_callback_goes_on_from_its_own_state_with_its_new_settings(trainer):
    run = trainer(Levels, callbacks=Curriculum)
    run.train()
    run.train()
    run.close()
    again = trainer(Levels, checkpoint=run.run_dir, callbacks=partial(Curriculum, 10))
    assert (again.train()["recent"], again.call_envs("level")) == ([2, 12], [12] * 4)


@pytest.mark.parametrize(
    "set_level",
    [
        lambda algorithm, level: algorithm.call_envs("set_level", level),
        lambda algorithm, level: algorithm.env_runner_group.foreach_env(lambda env: env.set_level(level)),
    ],
)
def test_the_hook_that_sets_a_run_up_does_not_undo_a_restored_curriculum(trainer, set_level):
    def begin(algorithm):
        algorithm.stage = 1
        set_level(algorithm, 1)

    def advance(algorithm):
        algorithm.stage += 1
        algorithm._counters["task"] += 1
        set_level(algorithm, algorithm.stage + algorithm._counters["task"])

    hooks = {"on_algorithm_init": begin, "on_train_result": advance}
    run = trainer(Levels, callbacks=hooks)
    run.train()
    again = restored(trainer, run, callbacks=hooks)
    assert again.call_envs("level") == [3] * 4
    again.train()
    assert again.call_envs("level") == [5] * 4


def test_a_callbacks_key_with_a_slash_survives_a_resume_and_what_does_not_is_named(trainer, caplog):
    class Tally(ray_rl.Callbacks):
        def __init__(self):
            self.counts = {"env_runners/x": 0, "50%2F": 0, "lock": threading.Lock()}
            self.long = []

        def on_train_result(self, result):
            self.counts["env_runners/x"] += 1
            self.counts["50%2F"] += 10
            self.long += [0.0] * 20_000
            result["tally"] = self.counts["env_runners/x"] + self.counts["50%2F"]

    run = trainer(Levels, callbacks=Tally)
    run.train()
    run.train()
    assert caplog.text.count("Tally.long (a list) has changed, but a resume will not bring it back") == 1
    assert restored(trainer, run, callbacks=Tally).train()["tally"] == 33


class Capped(Counter):
    def __init__(self, config=None):
        super().__init__()
        self.cap = (config or {}).get("cap", 5)
        self.bonus = 0

    def set_cap(self, cap):
        self.cap = cap


def test_a_new_env_config_is_not_overruled_by_remembered_calls(trainer, caplog):
    run = trainer(Capped)
    run.call_envs("set_cap", 12)
    run.env_runner_group.foreach_env(lambda env: setattr(env.unwrapped, "bonus", 1))
    again = trainer(Capped, checkpoint=run.save(), env_config={"cap": 50})
    assert set(again.call_envs("cap")) == {50}
    assert "not given the earlier changes to bonus, set_cap" in caplog.text
