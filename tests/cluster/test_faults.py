"""Actors that die, hang or raise, on a real Ray."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import ray

import ray_rl
from ray_rl.cluster.actor import Shared
from ray_rl.core import heartbeat
from ray_rl.core.errors import EnvError, WorkerError, WorkerLost
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.evaluator import Share
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.clients.replay import ReplayClient
from ray_rl.storage import checkpoint
from tests.helpers import arrays_of, assert_close, events_closed, eventually, metrics_of, painted_steps, running
from tests.pipeline.test_replay import Dial
from tests.scripted import Counter, Flaky, Stalls, events

pytestmark = pytest.mark.slow

STEPS = "num_optimizer_steps_lifetime"


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
def on_ray(trainer):
    return lambda env, **settings: trainer(env, **{"local_mode": False, "num_env_runners": 1} | settings)


def location(run, kind, index=0):
    return run._workers.pools[kind].actors[index].location


def kill(run, kind, index=0, how=signal.SIGKILL):
    where = location(run, kind, index)
    os.kill(where.pid, how)
    return where


def train_until(run, condition):
    results = []
    eventually(lambda: results.append(run.train()) or condition(results[-1]))
    return results[-1]


# Each way of sampling meets a failure that answers a call, and one that only a deadline finds.
@pytest.mark.parametrize(
    ("algorithm", "fault", "said"),
    [
        ("PPO", "raise", "env runner 2, env 0, step 3 of its episode: step() raised"),
        ("APEX_DQN", "crash", "env runner 2 was lost"),
        ("APEX_DQN", "block", "env runner 2 made no progress for 2 s (sample_timeout_s). It was in:"),
        ("PPO", "freeze", "env runner 2 made no progress for 2 s"),
    ],
)
def test_a_runner_that_fails_is_named_replaced_and_counted(on_ray, log, caplog, algorithm, fault, said):
    config = {"fault": fault, "log": log, "who": "2.0"}
    settings = {"num_env_runners": 2, "sample_timeout_s": 2, "confirm_best": False}  # only training's envs are counted
    with on_ray(Flaky, env_config=config, algorithm=algorithm, **settings) as run:
        first = location(run, "env runner", 1)
        assert run.train()["timesteps_total"] >= 64
        result = train_until(
            run, lambda result: result["restarts"]["env_runners"] and result["env_runners"]["num_healthy"] == 2
        )
        assert (result["env_runners"]["num_restarts_lifetime"], result["episode_len_mean"]) == (1, 5)
        assert not first.folder.exists()
    assert said in caplog.text
    assert (fault != "block") or "time.sleep(600)" in caplog.text
    seeds = [line.split()[0] for line in Path(log).read_text().splitlines() if line.startswith("seed")]
    assert len(seeds) == len(set(seeds)) >= 1 + 4 + 2  # the replacement's envs have seeds of their own
    if fault in ("raise", "block"):
        assert events_closed(log) == 7
    eventually(lambda: not any(running(pid) for _, pid in events(log, "made")[1:]))


def test_an_env_that_is_only_slow_is_left_alone(on_ray):
    config = {"env_config": {"pause": 0.1, "lengths": [40]}, "num_envs_per_env_runner": 1, "train_batch_size": 40}
    result = on_ray(Counter, sample_timeout_s=1.5, evaluation_interval=1, evaluation_duration=1, **config).train()
    assert (result["env_runners"]["num_restarts_lifetime"], result["time_total_s"] > 8) == (0, True)


@pytest.mark.parametrize(
    ("fault", "error", "said"), [("raise", EnvError, "the gearbox broke"), ("crash", WorkerError, "was lost")]
)
def test_an_env_that_always_fails_ends_the_run_after_its_tries(on_ray, log, fault, error, said):
    # Each life sends a whole fragment before it fails, and never finishes an episode.
    config = {"env_config": {"fault": fault, "log": log, "times": 99}, "train_batch_size": 4, "minibatch_size": 4}
    run = on_ray(Flaky, num_consecutive_failures_tolerance=2, **config)
    with pytest.raises(error, match=f"(?s){said}.*env runner 1 failed 3 times in a row") as raised:
        run.fit(verbose=False)
    assert (len(events(log, "fault")), checkpoint.read(run.run_dir).iteration) == (3, 3)
    assert fault == "crash" or "in misbehave" in str(raised.value)


def test_failures_with_episodes_in_between_are_forgiven(on_ray):
    run = on_ray(Counter, num_consecutive_failures_tolerance=1)
    for restarts in (1, 2, 3):
        kill(run, "env runner")
        assert run.train()["restarts"]["env_runners"] == restarts


def test_nan_from_an_env_is_not_tried_again(on_ray, caplog):
    run = on_ray(Counter, env_config={"lengths": [99], "fail_at": 17, "fault": "observation"})
    with pytest.raises(EnvError, match="env runner 1, env 0, step 17 of its episode: observation contains NaN"):
        run.train()
    assert "replaced" not in caplog.text


class Echo(ray_rl.RLModule):
    """Takes action 1 for observations that the filter has brought near 0."""

    def init_weights(self, rng):
        return {"unused": np.zeros(1)}

    def forward_exploration(self, ops, weights, inputs, state):
        near = ops.to_float(ops.abs(inputs["obs"]) < 5) + 0 * weights["unused"]
        return {"action_dist_inputs": 99 * ops.concat([1 - near, near]), "vf_preds": near[:, 0]}, state


class PaysForOne(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action), *rest


def test_replacements_act_with_the_current_policy_and_statistics_and_counts_outlive_a_restore(on_ray, trainer):
    config = {
        "rl_module": Echo,
        "observation_filter": "MeanStdFilter",
        "train_batch_size": 1000,
        "evaluation_interval": 1,
    }
    run = on_ray(PaysForOne, env_config={"offset": 1000}, evaluation_config={"record_env": True}, **config)
    assert run.train()["episode_reward_mean"] == 0
    kill(run, "env runner"), kill(run, "evaluation runner")
    result = run.train()
    assert (result["episode_reward_mean"], result["evaluation"]["episode_reward_mean"]) == (5, 5)
    assert len(result["evaluation"]["videos"]) == 1  # it died between rounds, so no video is to blame
    counts = {"env_runners": 1, "evaluation_runners": 1, "replay_shards": 0, "learner": 0}
    assert (result["restarts"], result["env_runners"]["num_restarts_lifetime"]) == (counts, 2)
    assert trainer(checkpoint=run.save(), trust_code=True, local_mode=True).train()["restarts"] == counts


@pytest.mark.parametrize(("videos", "times", "kept"), [(1, 99, []), (3, 2, [1, 2])])
def test_a_renderer_that_crashes_costs_one_video_and_no_episode(on_ray, log, videos, times, kept):
    pool = {"record_env": True, "record_episodes": videos}
    config = {"fault": "crash", "where": "render", "log": log, "times": times}
    run = on_ray(Flaky, env_config=config, num_env_runners=0, evaluation_interval=1, evaluation_config=pool)
    first = location(run, "evaluation runner")
    evaluation = run.train()["evaluation"]
    assert (evaluation["env_runners"]["num_episodes"], evaluation["episode_reward_mean"]) == (10, 5)
    names = [f"evaluation_iteration000001_episode{number}.mp4" for number in kept]
    names = [name.replace(".mp4", suffix) for name in names for suffix in (".css", ".json", ".mp4")]
    assert sorted(path.name for path in run.run_dir.glob("videos/*")) == names
    assert [painted_steps(video["path"]) for video in evaluation["videos"]] == [list(range(6))] * len(kept)
    assert not first.folder.exists()


def test_a_training_renderer_that_always_crashes_does_not_end_the_run(on_ray, log):
    config = {"fault": "crash", "where": "render", "log": log, "times": 99}
    run = on_ray(Flaky, env_config=config, record_env=True, record_interval_s=0, num_consecutive_failures_tolerance=1)
    assert [run.train()["restarts"]["env_runners"] for _ in range(3)] == [1, 2, 3]


def test_a_transfer_that_is_cut_midway_leaves_no_file_and_keeps_the_score(on_ray, monkeypatch, caplog):
    run = on_ray(Counter, num_env_runners=0, evaluation_interval=1, evaluation_config={"record_env": True})
    pool = run._workers.evaluation_runners()
    ask = pool.ask

    def cut(index, method, *arguments):
        if method == "read_video" and arguments[1]:
            assert arguments[1] == 100  # a part of it has come
            where = kill(run, "evaluation runner")
            eventually(lambda: not running(where.pid))
        return ask(index, method, *arguments)[:100]

    monkeypatch.setattr(pool, "ask", cut)
    evaluation = run.train()["evaluation"]
    assert (evaluation["videos"], evaluation["episode_reward_mean"]) == ([], 5)
    assert list(run.run_dir.glob("videos/*")) == []
    assert "was lost with its actor" in caplog.text


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_shard_comes_back_empty_and_learning_warms_up_again(on_ray, how):
    config = {
        "learning_starts": 100,
        "rollout_fragment_length": 4,
        "sample_timeout_s": 3,
    }
    run = on_ray(Counter, algorithm="APEX_DQN", **config)
    before = [run.train()["learners"]["default_policy"] for _ in range(4)][-1]
    kill(run, "replay shard", how=how)
    assert checkpoint.read(run.save()).iteration == 4  # with no replay to be had, the weights are still saved
    results = [run.train() for _ in range(3)]
    after = [result["learners"]["default_policy"] for result in results]
    assert (results[0]["restarts"]["replay_shards"], before["replay_size"], after[0]["replay_size"]) == (1, 256, 64)
    assert before[STEPS] == after[0][STEPS] < after[2][STEPS]


def test_the_other_shard_takes_a_lost_ones_runners(on_ray):
    run = on_ray(
        Counter, algorithm="APEX_DQN", num_env_runners=2, num_replay_buffer_shards=2, rollout_fragment_length=4
    )
    run.train(), run.train()
    kill(run, "replay shard", 1)
    train_until(run, lambda _: len(run._workers.replay._current()) == 2 and run._workers.replay.pool.restarts == [0, 1])
    assert math.isfinite(run.train()["learners"]["default_policy"]["total_loss"])


def test_a_learner_actor_learns_what_the_driver_would_even_when_it_is_killed(on_ray, framework):
    config = {"framework": framework, "observation_filter": "MeanStdFilter", "num_env_runners": 0}
    plain, apart = on_ray("CartPole-v1", **config), on_ray("CartPole-v1", num_learners=1, **config)
    for iteration in range(3):
        if iteration == 2:
            assert kill(apart, "learner").pid != os.getpid()
        plain.train()
        result = apart.train()
    assert result["restarts"]["learner"] == 1
    # The reward scale's running sums are not state, so the last iteration agrees closely and not exactly.
    assert_close(arrays_of(apart.save(), "weights"), arrays_of(plain.save(), "weights"), 1e-3)


def test_a_learner_lost_within_an_iteration_goes_back_to_the_last_whole_one(on_ray, monkeypatch):
    run = on_ray(Counter, algorithm="DQN", num_learners=1, num_env_runners=0, sample_timeout_s=3)
    steps, learners, calls = run.train()["learners"]["default_policy"][STEPS], run._workers.learner, []
    call = learners.call

    def freezing(method, *arguments):
        if method is LearnerWorker.learn:
            calls.append(len(calls) == 5 and kill(run, "learner", how=signal.SIGSTOP))
        return call(method, *arguments)

    monkeypatch.setattr(learners, "call", freezing)
    result = run.train()
    assert (result["restarts"]["learner"], result["learners"]["default_policy"][STEPS]) == (1, steps + 8 - 5)


def test_a_learner_actors_errors_reach_the_driver_and_a_lone_machine_does_without_a_gpu(on_ray, caplog):
    with pytest.raises(ray_rl.ConfigError, match=r"should be a subclass of ray_rl\.RLModule"):
        on_ray(Counter, num_learners=1, num_env_runners=0, rl_module=int)
    caplog.clear()
    assert on_ray(Counter, num_learners=1, num_gpus=1).train()["training_iteration"] == 1
    assert caplog.text.count("GPU") == 1


def test_a_killed_driver_resumes_with_no_torn_or_repeated_iteration_and_leaves_no_actor(log, tmp_path):
    settings = [
        "env=tests.scripted:Counter",
        f"env_config.log={log}",
        "run_dir=run",
        "train_batch_size=64",
        "checkpoint_freq=3",
        "num_env_runners=1",
    ]
    command = [
        sys.executable,
        "-m",
        "ray_rl",
        "train",
        *settings,
        "evaluation_interval=2",
        "evaluation_config.record_env=true",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        try:
            eventually(
                lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").read_text().count("\n") > 7,
                120,
            )
        finally:
            driver.kill()
    eventually(lambda: not any(running(pid) for _, pid in events(log, "made")))
    Path("run/videos/.cut.mp4.part").touch()
    last = checkpoint.read("run").iteration + 4
    subprocess.run([*command, "--resume", f"stop.training_iteration={last}"], check=True, timeout=200)
    results = metrics_of("run")
    assert [result["training_iteration"] for result in results] == list(range(1, last + 1))
    assert all(painted_steps(path) == list(range(6)) for path in Path("run/videos").glob("*.mp4"))


def test_an_actors_folder_is_swept_up_once_its_process_is_gone(tmp_path):
    def claim():
        code = "from ray_rl.core import heartbeat; print(heartbeat.make_folder(), flush=True); input()"
        env = os.environ | {"TMPDIR": str(tmp_path)}
        process = subprocess.Popen(
            [sys.executable, "-c", code], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        return process, Path(process.stdout.readline().strip())

    (living, kept), (killed, left) = claim(), claim()
    killed.kill(), killed.wait()
    assert (heartbeat.in_use(kept), heartbeat.in_use(left)) == (True, False)
    sweeper, _ = claim()
    assert (kept.exists(), left.exists()) == (True, False)
    living.communicate("\n"), sweeper.communicate("\n")


def test_four_ape_x_runners_keep_their_levels_of_exploration_when_one_is_replaced(on_ray):
    class Spread(Dial):
        def step(self, action):
            self.square = float(action[0]) ** 2
            return super().step(action)

    class Noise(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {f"{episode.worker_index}.{os.getpid()}": episode.env.square}

    config = {
        "learning_starts": 0,
        "lr": 0,
        "timesteps_per_iteration": 4000,
        "training_intensity": 1,
        "callbacks": Noise,
    }
    run = on_ray(Spread, env_config={"lengths": [1]}, algorithm="APEX_DDPG", num_env_runners=4, **config)
    killed = kill(run, "env runner", 2)
    train_until(run, lambda result: result["restarts"]["env_runners"] and result["env_runners"]["num_healthy"] == 4)
    metrics = run.train()["env_runners"]["custom_metrics"]
    pids = [location(run, "env runner", index).pid for index in range(4)]
    noise = [metrics[f"{index + 1}.{pid}_mean"] ** 0.5 for index, pid in enumerate(pids)]
    assert noise == pytest.approx([0.4 ** (1 + 2 * index / 3) for index in range(4)], rel=0.25)
    assert killed.pid not in pids


def test_an_evaluator_that_always_hangs_ends_the_run_and_holds_up_no_parallel_training(on_ray, log, monkeypatch):
    monkeypatch.setattr("ray_rl.cluster.ray_pool._HEALTHY_AFTER_S", 1.0)  # so that each hang outlasts it
    config = {"evaluation_interval": 1, "evaluation_parallel_to_training": True, "sample_timeout_s": 2}
    stalling = {"env": Stalls, "env_config": {"log": log}}
    run = on_ray(Counter, num_env_runners=0, evaluation_duration=1, evaluation_config=stalling, **config)
    run.train()
    pool = run._workers.evaluation_runners()
    ping, call = (
        pool.call(0, "ping"),
        pool.call(0, "evaluate", Share({0: Scenario(0)}, 10), run._workers.learner.call(LearnerWorker.weights, 1, 0)),
    )
    eventually(call.done)
    ping.result()
    assert call.done()  # reading an old answer does not put the deadline off
    with pytest.raises(WorkerLost):
        call.result()

    stalling = {"env": Flaky, "env_config": {"log": log, "fault": "block", "times": 99}}
    config |= {"num_consecutive_failures_tolerance": 1, "evaluation_config": stalling}
    with pytest.raises(WorkerError, match="evaluation runner 1 failed 2 times in a row"):
        on_ray(Counter, num_env_runners=0, **config).train()


def test_a_shard_lost_while_saving_is_reported_and_with_no_tolerance_still_ends_the_run(on_ray, caplog):
    run = on_ray(Counter, algorithm="APEX_DQN", num_consecutive_failures_tolerance=0)
    run.train()
    kill(run, "replay shard")
    assert (checkpoint.read(run.save()).replay, "lacks the newest steps of replay shard 1" in caplog.text) == ([], True)
    with pytest.raises(WorkerError, match="replay shard 1 was lost"):
        run.train()


def test_an_amount_that_ray_cannot_reserve_is_a_settings_error(on_ray):
    with pytest.raises(ray_rl.ConfigError, match="Ray cannot reserve 1e-05 CPU for each env runner"):
        on_ray(Counter, num_cpus_per_env_runner=1e-5)


def test_a_replaced_shard_has_what_the_last_checkpoint_stored(on_ray):
    run = on_ray(Counter, algorithm="APEX_DQN", num_env_runners=0, checkpoint_freq=0)
    stored = [run.train()["learners"]["default_policy"]["replay_size"] for _ in range(10)][-1]
    run.save()
    kill(run, "replay shard")
    assert sum(len(chunk.read()["link"]) for chunk in checkpoint.read(run.save()).replay) == stored
    result = run.train()
    assert (result["restarts"]["replay_shards"], result["learners"]["default_policy"]["replay_size"] > stored) == (
        1,
        True,
    )


class Noise(gym.Env):
    """Its fragments are large."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2000,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2000, np.float32), {}

    def step(self, action):
        return self.np_random.random(2000, np.float32), 1.0, False, False, {}


@pytest.mark.parametrize("length", [2, 32])
def test_large_fragments_reach_their_shards_without_passing_through_the_driver(on_ray, monkeypatch, length):
    seen, add = [], ReplayClient.add
    monkeypatch.setattr(ReplayClient, "add", lambda *args: seen.append(args[-1].fragments) or add(*args))
    settings = {"algorithm": "APEX_DQN", "rollout_fragment_length": length, "observation_filter": "MeanStdFilter"}
    trainer = on_ray(Noise, num_replay_buffer_shards=1, model={"fcnet_hiddens": [4]}, **settings)
    result = trainer.train()
    assert {type(each) for each in seen} == {Shared if length == 32 else dict}
    assert result["learners"]["default_policy"]["replay_size"] >= result["timesteps_total"]
    assert trainer.get_weights()["default_policy"]["statistics/count"] == result["timesteps_total"]


def test_a_fragment_that_is_lost_on_its_way_costs_the_shard_nothing_else(on_ray):
    trainer = on_ray(Noise, algorithm="APEX_DQN", num_replay_buffer_shards=1, model={"fcnet_hiddens": [4]})
    rows, replay = trainer.train()["learners"]["default_policy"]["replay_size"], trainer._workers.replay
    lost = ray.remote(num_cpus=0, max_retries=0)(lambda: os._exit(1)).remote()
    replay.pool.ask(0, "add", 0, 10**6, Shared([lost]))
    assert (replay.sizes()["default_policy"][0], replay.pool.restarts) == (rows, [0])
