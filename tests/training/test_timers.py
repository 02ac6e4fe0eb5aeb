import time

import pytest

from ray_rl.core.timers import TimeSpent
from ray_rl.learners.learner import PolicyLearner
from ray_rl.modules.acting import BatchPolicy
from ray_rl.storage.run_folder import RunFolder
from tests.multi_agent_envs import Comings
from tests.scripted import Counter


@pytest.fixture
def costs(monkeypatch):
    """A clock that moves only inside the methods that it is told the costs of. Gives how often each was called."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def cost(owner, name, seconds):
        original, calls = getattr(owner, name), []

        def slow(*arguments, **keywords):
            now[0] += seconds
            calls.append(seconds)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, slow)
        return calls

    return cost


@pytest.mark.parametrize("runners", [0, 2])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "DQN", "APEX_DQN"])
@pytest.mark.parametrize("env", [Counter, Comings])
def test_each_second_is_counted_once_and_where_it_was_spent(trainer, costs, env, algorithm, runners):
    run = trainer(env, algorithm=algorithm, num_env_runners=runners)
    steps, resets = costs(env, "step", 1.0), costs(env, "reset", 0.25)
    forwards, updates = costs(BatchPolicy, "forward", 0.125), costs(PolicyLearner, "take_gradient_steps", 8.0)
    before = run.train()  # it also asks for fragments that only the next iteration is told of
    for calls in (steps, resets, forwards, updates):
        calls.clear()
    result = run.train()
    spent = {"env_s": sum(steps + resets), "acting_s": sum(forwards), "learning_s": sum(updates)}
    allowance = 1e-6 if algorithm in ("PPO", "DQN") else 1.0  # those may hold a few more resets than these
    assert min(spent.values()) > 0
    assert result["timers"] == pytest.approx(spent | {"waiting_s": 0, "evaluation_s": 0, "other_s": 0}, abs=allowance)
    assert sum(result["timers"].values()) == pytest.approx(result["time_total_s"] - before["time_total_s"])


def test_evaluation_is_counted_apart_from_sampling(trainer, costs):
    run = trainer(Counter, evaluation_interval=1, evaluation_duration=2)
    costs(Counter, "step", 1.0)
    for played in 2, 1:  # the first round's episodes are played again, to check the env's seeding
        timers = run.train()["timers"]
        assert (timers["env_s"], timers["evaluation_s"]) == (64, played * 2 * 5)


@pytest.mark.parametrize(
    ("sampling", "expected"), [(10.0, (6, 2, 2)), (4.0, (3, 1, 0))], ids=["a slow neighbour", "hidden by learning"]
)
def test_runners_time_counts_only_as_far_as_it_held_the_driver_up(sampling, expected):
    timers = TimeSpent(env=6.0, acting=2.0, learning=5.0, sampling=sampling).timers(sampling + 6)
    assert tuple(timers.values()) == (*expected, 5, 0, 1)


def test_what_follows_a_result_is_counted_in_the_next(trainer, costs):
    run = trainer(Counter, checkpoint_freq=1)
    costs(RunFolder, "write_latest", 3.0)
    results = [run.train() for _ in range(3)]
    assert [(result["timers"]["other_s"], result["time_total_s"]) for result in results] == [(0, 0), (3, 3), (3, 6)]
