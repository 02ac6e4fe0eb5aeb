"""`gym_env_vectorize_mode: async`, with real processes."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import ray_rl
from ray_rl.core.errors import EnvError
from tests.engine.test_hindsight import Walk
from tests.helpers import eventually, painted_steps, running
from tests.scripted import Counter, events

pytestmark = pytest.mark.slow

ASYNC = {"gym_env_vectorize_mode": "async"}


def small_env(base=gym.Env):
    """A class that is sent by value, so that its process imports no more than a user's would."""
    folder = Path.cwd()  # an actor's is wherever Ray was started

    class Simulator(base):
        """Shows its step and pays its `level`, for 5 steps. Env 1 has its `fault` on step 3, so many `times` in all."""

        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gym.spaces.Discrete(2)

        def __init__(self, config):
            self.config = config
            self.level = 1
            self.bonus = 0
            self.t = 0

        def raise_level(self):
            self.level += 1

        def pid(self):
            return os.getpid()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.t = 0
            self.luck = float(self.np_random.integers(100))
            return np.zeros(1, np.float32), {"action_mask": np.array([0, 1])}

        def step(self, action):
            self.t += 1
            time.sleep(self.config.get("pause", 0.001))
            if self.t == 3 and self.config.vector_index == 1 and (folder / "armed").exists():
                self.misbehave()
            reward = self.level + self.bonus + self.config.get("lucky", 0) * self.luck * (1 + int(action))
            info = {"wear": 2.0, "action_mask": np.array([self.t % 2, 1])}
            return np.float32([self.t]), reward, self.t == 5, False, info

        def misbehave(self):
            if not self.config.get("always"):
                (folder / "armed").unlink()
            helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
            (folder / "helper").write_text(str(helper.pid))
            match self.config["fault"]:
                case "segfault":
                    os.kill(os.getpid(), signal.SIGSEGV)
                case "exit":
                    os._exit(3)
                case "hang":
                    time.sleep(600)
                case "raise":
                    raise RuntimeError("the gearbox broke")

        def render(self):
            return np.full((32, 48, 3), 20 * self.t + 10, np.uint8)

    return Simulator


@pytest.fixture
def concurrent(trainer):
    def make(env=None, **settings):
        return trainer(env or small_env(), **ASYNC | {"num_env_runners": 0} | settings)

    return make


def test_envs_step_at_the_same_time(concurrent):
    class Meets(small_env()):
        def step(self, action):
            """No step returns until all four envs are in one."""
            Path(f"in-{self.config.vector_index}").touch()
            while len(list(Path().glob("in-*"))) < 4:
                time.sleep(0.01)
            return super().step(action)

    result = concurrent(Meets, num_envs_per_env_runner=4, sample_timeout_s=30, info_metrics={"wear": "sum"}).train()
    assert result["num_env_steps_sampled_lifetime"] == 64
    assert result["env_runners"]["episode_return_mean"] == 5
    assert result["env_runners"]["wear_mean"] == 10
    assert result["restarts"]["envs"] == 0


def test_an_env_that_is_stuck_holds_up_neither_sampling_nor_learning(concurrent):
    Path("armed").touch()
    run = concurrent(env_config={"fault": "hang"})
    while not Path("helper").exists():
        run.train()
    before = run.train()["num_env_steps_sampled_lifetime"]
    result = run.train()
    assert result["num_env_steps_sampled_lifetime"] == before + 64
    assert result["restarts"]["envs"] == 0
    run.close()
    assert not running(int(Path("helper").read_text()))


def train_until_replaced(run):
    Path("armed").touch()
    deadline = time.monotonic() + 120
    while not (result := run.train())["restarts"]["envs"]:
        assert time.monotonic() < deadline
    return result


@pytest.mark.parametrize(
    ("fault", "settings", "cause"),
    [
        ("segfault", {}, "env 1 crashed: its process was ended by SIGSEGV"),
        ("exit", {"algorithm": "DQN"}, "env 1 crashed: its process exited with code 3"),
        ("hang", {"sample_timeout_s": 3}, "env 1 did not answer within 3 s"),
    ],
)
def test_an_env_that_fails_is_replaced_alone_and_gets_the_changes(concurrent, caplog, fault, settings, cause):
    run = concurrent(env_config={"fault": fault, "pause": 0.005}, **settings)
    run.call_envs("raise_level")
    before = run.call_envs("pid")
    result = train_until_replaced(run)
    after = run.call_envs("pid")
    assert result["restarts"] == {
        "env_runners": 0,
        "evaluation_runners": 0,
        "replay_shards": 0,
        "learner": 0,
        "envs": 1,
    }
    assert cause in caplog.text
    assert after[0] == before[0]
    assert after[1] != before[1]
    assert not running(before[1])
    assert not running(int(Path("helper").read_text()))
    assert run.call_envs("level") == [2, 2]
    assert result["env_runners"]["episode_return_min"] == 10  # the episode that was cut off has none


def test_an_env_that_keeps_failing_ends_the_run(concurrent):
    run = concurrent(env_config={"fault": "exit", "always": True}, num_consecutive_failures_tolerance=1)
    Path("armed").touch()
    with pytest.raises(EnvError, match=r"env 1 crashed.*2 failures in a row, and num_consecutive_failures_tolerance"):
        run.fit(steps=20_000)


def test_an_exception_is_reported_as_in_one_process_and_training_can_go_on(concurrent):
    run = concurrent(env_config={"fault": "raise"})
    Path("armed").touch()
    with pytest.raises(
        EnvError, match=r"(?s)env 1, step 3 of its episode: step\(\) raised.*misbehave.*gearbox"
    ) as error:
        for _ in range(300):
            run.train()
    assert error.value.raised
    assert run.train()["env_runners"]["episode_return_mean"] == 5


def test_evaluation_plays_the_same_episodes_as_in_one_process_even_through_a_crash(trainer):
    settings = {
        "env_config": {"fault": "exit", "lucky": 1},
        "num_env_runners": 0,
        "evaluation_duration": 4,
        "evaluation_config": {"explore": True, "record_env": True},
        "baselines": {"chance": "random"},
    }
    plain = trainer(small_env(), **settings).evaluate()
    run = trainer(small_env(), **settings, **ASYNC)
    Path("armed").touch()
    played = run.evaluate()
    assert not Path("armed").exists()
    for key in ("episode_return_mean", "episode_return_min", "episode_return_max", "num_episodes"):
        assert played["env_runners"][key] == plain["env_runners"][key]
    assert plain["env_runners"]["episode_return_min"] < plain["env_runners"]["episode_return_max"]
    (video,) = played["videos"]
    assert painted_steps(video["path"]) == [0, 1, 2, 3, 4, 5]


def test_a_training_video_has_each_of_its_own_envs_steps_once(concurrent):
    run = concurrent(record_env=True, num_envs_per_env_runner=3, model={"use_lstm": True, "max_seq_len": 4})
    deadline = time.monotonic() + 60
    while not (videos := run.train()["env_runners"]["videos"]):
        assert time.monotonic() < deadline
    assert painted_steps(videos[0]["path"]) == [0, 1, 2, 3, 4, 5]


def test_callbacks_reach_the_envs_and_a_replacement_gets_what_they_set(concurrent):
    def created(*, env, **_):
        for each in env.envs:
            each.unwrapped.level = 3

    def ended(*, episode, env, env_index, **_):
        episode.custom_metrics["last"] = env.envs[env_index].unwrapped.t + episode.get_observations(-1)[0]
        with pytest.raises(TypeError):
            env.envs[env_index].observation_space.shape[0] = 1

    def set_bonus(env):
        env.bonus = 10

    def started(*, algorithm, **_):
        algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.foreach_env(set_bonus))

    hooks = {"on_environment_created": created, "on_episode_end": ended, "on_algorithm_init": started}
    run = concurrent(env_config={"fault": "exit"}, callbacks=hooks)
    result = train_until_replaced(run)
    assert run.call_envs("level") == [3, 3]
    assert run.call_envs("bonus") == [10, 10]
    assert result["env_runners"]["episode_return_min"] == 65
    assert result["env_runners"]["custom_metrics"]["last_mean"] == 10


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "Pendulum-v1", "algorithm": "SAC", "curiosity": True, "horizon": 7},
        {"env": "Pendulum-v1", "algorithm": "TD3", "horizon": 7},
        {"algorithm": "R2D2"},
        {"framework": "tf", "curiosity": True},
        {"algorithm": "APPO", "model": {"use_lstm": True}},
        {"env": "tictactoe_v3", "self_play": True},
        {"env": "simple_spread_v4", "model": {"critic_input": "state"}},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_it_trains_and_evaluates_with_other_features(concurrent, settings):
    run = concurrent(evaluation_duration=2, confirm_best=False, **settings)
    for _ in range(3):
        result = run.train()
    assert result["env_runners"]["num_episodes_lifetime"] > 0
    assert any(np.isfinite(learner["total_loss"]) for learner in result["learners"].values())
    assert run.evaluate()["env_runners"]["num_episodes"] == 2


def test_hindsight_relabels_with_a_slow_env_among_the_others(concurrent):
    class Uneven(Walk):
        def __init__(self, config):
            super().__init__()
            self.pause = 0.02 if config.get("slow") == getattr(config, "vector_index", 0) else 0

        def step(self, action):
            time.sleep(self.pause)
            return super().step(action)

    run = concurrent(Uneven, env_config={"slow": 1}, algorithm="DQN", hindsight=True, confirm_best=False)
    result = run.fit(steps=400)
    assert result["env_runners"]["episode_return_mean"] == -3
    assert np.isfinite(result["learners"]["default_policy"]["total_loss"])


def test_a_resumed_run_keeps_its_changes_and_its_count_of_replacements(concurrent):
    with concurrent(small_env(), env_config={"fault": "exit"}, run_dir="run", confirm_best=False) as run:
        run.call_envs("raise_level")
        train_until_replaced(run)
    with ray_rl.Trainer({"run_dir": "run", "env": small_env()}, resume=True) as resumed:
        assert resumed.train()["restarts"]["envs"] == 1
        assert resumed.call_envs("level") == [2, 2]
        assert os.getpid() not in resumed.call_envs("pid")


def test_choosing_the_best_checkpoint_allows_for_what_one_env_takes_over_a_step(concurrent):
    class Logged(small_env()):
        def step(self, action):
            if self.config.worker_index:  # not one of training's
                with open("played", "a") as file:
                    file.write(".")
                self.t = 0  # so its episodes are far longer than training's were
            return super().step(action)

    Path("played").touch()
    with concurrent(Logged, env_config={"pause": 0.1}, num_envs_per_env_runner=16, train_batch_size=512) as run:
        for _ in range(2):
            result = run.train()
    seconds = max(2, result["time_total_s"] / 10)
    assert len(Path("played").read_text()) < 4 * seconds / 0.1


@pytest.mark.usefixtures("ray_started")
def test_a_killed_runner_leaves_no_env_and_its_replacement_has_its_own(concurrent):
    run = concurrent(local_mode=False, num_env_runners=1, env_config={"fault": "exit"}, confirm_best=False)
    run.call_envs("raise_level")
    train_until_replaced(run)
    launcher, runner = psutil.Process(run.call_envs("pid")[0]).parents()[1:3]
    started = [launcher, *launcher.children(recursive=True)]
    runner.kill()
    eventually(lambda: not any(running(process.pid) for process in started))
    assert run.train()["restarts"]["env_runners"] == 1
    assert run.call_envs("level") == [2, 2]


@pytest.mark.usefixtures("ray_started")
def test_a_trial_steps_an_id_of_the_launching_script_in_processes_that_end_with_it(tmp_path, monkeypatch):
    from ray import tune

    spec = gym.envs.registration.EnvSpec("OnlyHere-v1", lambda **config: Counter(config))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    log = tmp_path / "log"
    space = {"env": spec.id, "env_config": {"log": str(log)}, "num_env_runners": 0, "num_envs_per_env_runner": 2}
    space |= ASYNC | {"train_batch_size": 64}
    run_config = tune.RunConfig(storage_path=str(tmp_path / "storage"), stop={"training_iteration": 2}, verbose=0)
    (trial,) = tune.Tuner(ray_rl.trainable("PPO"), param_space=space, run_config=run_config).fit()
    assert trial.metrics["env_runners"]["episode_return_mean"] == 5
    pids = {pid for _, pid in events(log, "made")}
    assert len(pids) >= 3  # the trial's own, and its envs'
    eventually(lambda: not any(map(running, pids)))


def test_some_episodes_are_played_without_noise_under_a_limit(concurrent):
    run = concurrent(constraints={"wear": 20})
    for _ in range(3):
        result = run.train()
    assert result["env_runners"]["wear_mean"] == 10


def test_each_env_is_closed_in_a_process_of_its_own(concurrent):
    with concurrent(Counter, env_config={"log": "log"}, confirm_best=False) as run:
        run.train()
    elsewhere = {pid for _, pid in events("log", "closed")} - {os.getpid()}
    assert len(elsewhere) == 2
    assert not any(map(running, elsewhere))


def test_given_spaces_are_checked_in_the_envs_process_and_its_masks_still_apply(concurrent):
    class Strict(small_env()):
        def step(self, action):
            assert action == 1 or self.t % 2
            return super().step(action)

    run = concurrent(Strict, observation_space=Strict.observation_space, action_space=Strict.action_space)
    assert run.train()["env_runners"]["episode_return_mean"] == 5


def test_what_cannot_be_run_in_processes_is_refused(concurrent):
    with pytest.raises(ray_rl.ConfigError, match="is a vector env, which steps its members itself"):
        concurrent(lambda: gym.make_vec("CartPole-v1", 2))
    with pytest.raises(ray_rl.ConfigError, match=r"num_envs_per_env_runner is 129.*the limit is 128"):
        concurrent(num_envs_per_env_runner=129)
    with pytest.raises(ray_rl.ConfigError, match=r"env_config or a wrapper cannot be sent there.*lock"):
        concurrent(env_config={"lock": threading.Lock()})


SCRIPT = """
    import os, subprocess, sys, time
    import gymnasium as gym
    import ray_rl

    class Starts(gym.Wrapper):
        def step(self, action):
            if not hasattr(self, "helper"):
                self.helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
                heavy = [name for name in ("torch", "tensorflow", "ray") if name in sys.modules]
                with open("pids", "a") as file:
                    print(os.getpid(), os.getppid(), self.helper.pid, *heavy, file=file)
            time.sleep(600)

    settings = {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 2, "num_env_runners": 1}
    env = lambda: Starts(gym.make("CartPole-v1"))
    ray_rl.Trainer({"env": env, "local_mode": sys.argv[1] == "True", **settings}).train()
"""


def test_killing_the_driver_leaves_no_env_and_nothing_that_one_started(local_mode):
    Path("script.py").write_text(textwrap.dedent(SCRIPT))
    pids = Path("pids")
    with subprocess.Popen([sys.executable, "script.py", str(local_mode)]) as driver:
        try:
            eventually(lambda: driver.poll() or (pids.exists() and pids.read_text().count("\n") == 2), 240)
        finally:
            driver.kill()
    started = pids.read_text().split()
    assert all(map(str.isdigit, started)), "an env's process imported a framework or Ray"
    eventually(lambda: not any(running(int(pid)) for pid in started), 120)
