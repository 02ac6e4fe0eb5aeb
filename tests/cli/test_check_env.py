import random
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ray_rl.cli.check_env import checks
from ray_rl.cli.check_env import run as check_run
from ray_rl.cli.check_env.checks import Status
from ray_rl.cli.check_env.run import check_env
from ray_rl.cli.check_env.survey import Survey
from ray_rl.core.errors import EnvError
from ray_rl.envs.factory import inspect_env
from ray_rl.envs.source import EnvSource
from tests.cli.test_commands import invoke
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Blind, Counter


def inspected(creator, **config):
    return inspect_env(EnvSource("it", creator, config))


def seeding(env):
    return checks.seeding(Survey(env, 100))


class Bounded(Counter):
    observation_space = spaces.Box(0, 3, (1,))


class Unseeded(Counter):
    def observe(self):
        return np.float32([random.random() if self.t == 2 else 0])


class OwnSeed(Counter):
    def __init__(self, config=None):
        super().__init__(config)
        self.rng = random.Random(0)

    def observe(self):
        return np.float32([self.rng.random()])


class Black(Counter):
    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Cornered(Counter):
    """Nothing is allowed once its episode is over."""

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"action_mask": np.ones(2, np.int8)}

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"action_mask": np.full(2, not outcome[2], np.int8)}


@pytest.mark.parametrize(
    ("check", "env", "status", "text"),
    [
        (lambda env: checks.stepping(env, 20), Counter, Status.OK, "4 episodes ended, and rewards ran from 1 to 1."),
        (lambda env: checks.stepping(env, 3), Counter, Status.WARNING, "never end"),
        (lambda env: checks.stepping(env, 9), Bounded, Status.WARNING, "At step 4, observation[0] is 4, outside"),
        (lambda env: checks.stepping(env, 30), Turns, Status.OK, "over 30 random ones"),
        (lambda env: checks.stepping(env, 30), Comings, Status.OK, "over 30 random ones"),
        (lambda env: checks.stepping(env, 99), lambda: gym.make_vec("CartPole-v1", 3), Status.OK, "over 297"),
        (
            lambda env: checks.stepping(env, 9),
            lambda: gym.vector.SyncVectorEnv([Cornered] * 2),
            Status.OK,
            "2 episodes",
        ),
        (lambda env: checks.rendering(env, 10), Counter, Status.OK, "10 frames a second"),
        (seeding, Unseeded, Status.WARNING, "differ at step 2"),
        (seeding, OwnSeed, Status.WARNING, "will play the same ones"),
        (lambda env: checks.stepping(env, 3), lambda: gym.make("Pendulum-v1"), Status.OK, "0 episodes ended"),
        (lambda env: checks.stepping(env, 200), Counter, Status.OK, "Steps are cheap, so PPO"),
        (lambda env: checks.stepping(env, 5), lambda: Counter({"pause": 0.02}), Status.OK, "dear, so try SAC"),
        (lambda env: checks.stepping(env, 5), lambda: Counter({"pause": 0.02}), Status.OK, "vectorize_mode: async"),
        (seeding, Counter, Status.OK, "another gives the same"),
        (seeding, lambda: gym.make("Taxi-v3"), Status.OK, "another differs"),
        (checks.rendering, Counter, Status.OK, "48x32 and 50 frames a second"),
        (checks.rendering, Blind, Status.WARNING, "returned None"),
        (checks.rendering, Black, Status.WARNING, "all one colour"),
    ],
)
def test_each_check_finds_what_is_there(check, env, status, text):
    finding = check(inspected(env))
    assert (finding.status, text in "\n".join(finding.lines)) == (status, True), finding


def made_only_here():
    return sys.modules["pytest"].only_here()


@pytest.mark.slow
def test_an_env_that_no_actor_could_make_is_a_problem(monkeypatch):
    assert "cannot be pickled" in checks.sending(inspected(Counter, lock=threading.Lock())).lines[0]
    assert checks.sending(inspected(Counter, lock=threading.Lock()), local=True).status is Status.WARNING
    monkeypatch.setattr(pytest, "only_here", Counter, raising=False)
    assert "cannot make it" in checks.sending(inspected(made_only_here)).lines[0]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "text"), [("observation", "NaN"), ("reward", "NaN"), ("raise", "gearbox")])
def test_a_fault_is_a_problem_with_its_step_and_the_other_checks_go_on(fault, text):
    findings = dict(check_env({"env": Counter, "env_config": {"fail_at": 3, "fault": fault}}, 10))
    (said,) = findings["Steps"].lines
    assert (findings["Steps"].status, "at step 3" in said, text in said) == (Status.PROBLEM, True, True)
    assert findings["Seeding"].lines == findings["Video"].lines == ["The same fault as under Steps."]
    assert findings["Module"].status is Status.OK


def test_an_empty_mask_is_blamed_on_the_step_that_gave_it():
    class Stuck(Cornered):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.full(2, self.t != 3, np.int8)}

    with pytest.raises(EnvError, match="at step 3,"):
        checks.stepping(inspected(Stuck), 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "texts"),
    [
        (["CartPole-v1"], 0, ["Discrete(2)", "Gymnasium's finds nothing", "600x400", "9,155 weights", "0 4x64"]),
        (["classic/tictactoe-v3", "model.core=gru"], 0, ["For player_1, player_2", "PettingZoo's", "GRU"]),
        (["CartPole-v1", "algorithm=TD3"], 1, ["problem  Module", "TD3 needs Box actions"]),
        (["tests.scripted:Counter"], 0, ["warning  Library's checker", "super().reset"]),
        (["CartPole-v1", "evaluation_config.record_env=true"], 2, ["without an evaluation_interval"]),
        (["mine.py:Env"], 2, ["without '.py'"]),
        (["Nope-v0"], 2, ["unknown env"]),
    ],
)
def test_the_command(arguments, code, texts):
    done = invoke("check-env", *arguments, "--steps", "100")
    assert (done.exit_code, [text for text in texts if text not in done.output]) == (code, []), done.output


def test_an_env_that_blocks_ends_the_checks_and_is_located(monkeypatch):
    monkeypatch.setattr(check_run, "_LONGEST_CHECK_S", 0.5)
    *_, (title, finding) = check_env({"env": Counter, "env_config": {"pause": 600}}, 10)
    assert title in ("Library's checker", "Steps")
    assert (finding.status, "time.sleep(pause)" in finding.lines[0]) == (Status.PROBLEM, True)


@pytest.mark.slow
def test_a_module_that_training_would_refuse_is_a_problem():
    config = {"env": Counter, "framework": "tf", "model": {"tokenizer": torch.nn.Linear(1, 4)}}
    assert "runs only with framework 'torch'" in dict(check_env(config, 10))["Module"].lines[0]
