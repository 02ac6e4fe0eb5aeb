"""Data-parallel learners: their arithmetic in threads, and their failures on a real Ray."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ray_rl.core.errors import ConfigError
from ray_rl.learners.worker import LearnerWorker
from tests.algorithms.quick import untraced
from tests.backends.test_loops import CASES, make_plain, rig_for
from tests.cluster.test_faults import STEPS, kill
from tests.helpers import arrays_of, assert_close, eventually
from tests.scripted import Counter


class Threads:
    """Peers in one process. Only one runs at a time, because compiling is not for threads."""

    def __init__(self, rank, size, arrays, barrier, turn):
        self.rank, self.size, self._arrays, self._barrier, self._turn = rank, size, arrays, barrier, turn

    def sum(self, array):
        self._arrays[self.rank] = array.copy()
        self._turn.release()
        self._barrier.wait(60)
        array[:] = sum(self._arrays)
        self._barrier.wait(60)
        self._turn.acquire()


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("case", [case for case in CASES if case not in ("appo gru", "dqn hard target", "sac")])
def test_three_learners_make_the_update_of_one(case, framework):
    backend = {"framework": framework} if case in ("ppo", "td3") else untraced(framework)
    one, *several = (rig_for(case, **backend) for _ in range(4))
    batches, rng = [make_plain(one).batch(8) for _ in range(4)], np.random.default_rng(0)
    for batch in batches[1:]:  # uneven shares, and in the last none at all for two of the learners
        batch["valid"] = batch["valid"] & (rng.random(batch["valid"].shape) < 0.7)
        batch["valid"][0, 0] = True
    batches[-1]["valid"][:, 1:] = False
    shared = 3, [None] * 3, threading.Barrier(3), threading.Lock()

    def learn(rank):
        with shared[-1]:
            several[rank].learner.share_steps(lambda: Threads(rank, *shared))
            return several[rank].learner.take_gradient_steps(batches, 0)

    with ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(learn, range(3)))
    metrics, errors = one.learner.take_gradient_steps(batches, 0)
    assert_close((answers[2][0], tuple(answers[2][1])), (metrics, tuple(errors)), 2e-5)
    assert_close(several[0].learner.get_state().arrays, one.learner.get_state().arrays, 5e-5)
    assert_close(several[0].learner.get_state().arrays, several[2].learner.get_state().arrays, 0)


@pytest.fixture
def learners(trainer):
    return lambda count, env, **more: trainer(env, local_mode=not count, num_env_runners=0, num_learners=count, **more)


def sabotage(run, monkeypatch, faults):
    """`faults` maps the number of a call to `learn` to the learner that gets a signal just before it."""
    client, calls = run._workers.learner, []
    call = client.call

    def sabotaged(method, *arguments):
        if method is LearnerWorker.learn:
            calls.append(len(calls) in faults and kill(run, "learner", *faults[len(calls)]))
        return call(method, *arguments)

    monkeypatch.setattr(client, "call", sabotaged)


def until_all_are_up(run):
    pool = run._workers.learner.pool
    eventually(lambda: len(pool.available()) == pool.size, 120)


@pytest.mark.slow
def test_two_learners_of_a_masked_recurrent_game_equal_one_through_a_loss_and_a_resume(learners, trainer, framework):
    policies = {"policies": ["x", "o"], "policy_mapping_fn": {"player_1": "x", "player_2": "o"}}
    settings = {"multiagent": policies, "model": {"use_lstm": True, "max_seq_len": 4}, "compile_updates": False}
    one, two = (learners(n, "classic/tictactoe-v3", framework=framework, minibatch_size=20, **settings) for n in (0, 2))
    assert_close(two.train()["learners"], one.train()["learners"], 1e-3)
    kill(two, "learner", 0)
    one.train()
    assert two.train()["num_healthy_learners"] == 1
    until_all_are_up(two)
    one.train()
    assert two.train()["num_healthy_learners"] == 2
    for name in policies["policies"]:
        assert_close(arrays_of(two.save(), "weights", name), arrays_of(one.save(), "weights", name), 1e-4)
    assert trainer(checkpoint=two.save(), num_learners=0, local_mode=True).train()["training_iteration"] == 4


@pytest.mark.slow
def test_a_learner_that_dies_or_freezes_within_an_iteration_costs_nothing(learners, monkeypatch):
    settings = {"algorithm": "DQN", "observation_filter": "MeanStdFilter", "prioritized_replay": False}
    one, three = learners(0, "CartPole-v1", **settings), learners(3, "CartPole-v1", sample_timeout_s=20, **settings)
    sabotage(three, monkeypatch, {2: (0, signal.SIGKILL), 6: (1, signal.SIGSTOP)})
    sizes = []
    for _ in range(3):
        until_all_are_up(three)
        expected, result = one.train(), three.train()
        sizes.append(result["num_healthy_learners"])
    assert (sizes, result["restarts"]["learner"]) == ([2, 2, 3], 2)
    assert result["learners"]["default_policy"][STEPS] == expected["learners"]["default_policy"][STEPS]
    assert_close(arrays_of(three.save()), arrays_of(one.save()), 1e-5)


@pytest.mark.slow
def test_when_the_last_learner_is_lost_an_earlier_replacement_starts_from_the_last_iteration(learners, monkeypatch):
    one, two = (learners(n, "CartPole-v1", normalize_rewards=False) for n in (0, 2))
    sabotage(two, monkeypatch, {0: (1, signal.SIGKILL)})
    one.train(), two.train()  # the replacement is asked for before there has been any update
    until_all_are_up(two)
    kill(two, "learner", 0)
    one.train()
    assert two.train()["restarts"]["learner"] == 2
    assert_close(arrays_of(two.save()), arrays_of(one.save()), 1e-4)


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4))

    def forward(self, obs):
        return self.layers(obs)


def test_statistics_that_would_drift_apart_are_refused(trainer):
    (learner,) = trainer(Counter, algorithm="DQN", model={"tokenizer": Normalised})._workers.learner.pool.workers
    with pytest.raises(ConfigError, match="running statistics"):
        learner.learners["default_policy"].share_steps(None)


@pytest.mark.slow
def test_crossqs_running_statistics_are_of_every_learners_steps_and_the_same_on_each(learners):
    settings = {"algorithm": "CrossQ", "model": {"head_fcnet_hiddens": [8]}, "lr": 0}
    one, two = (learners(n, "Pendulum-v1", **settings) for n in (0, 2))
    means = []
    for run in (one, two):
        run.train()
        means.append(arrays_of(run.save())["weights/actor/policy_head/0/norm/@running/mean"])
    assert np.abs(means[0]).max() > 1e-3
    assert_close(*means, 1e-5)
    first, second = (two._workers.learner.pool.ask(n, "weights", 0, 0)["default_policy"].arrays for n in (0, 1))
    assert_close(first, second, 0)
