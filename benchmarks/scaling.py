"""Sampling with 1 to 32 runners, on an env that sleeps, so that a few cores can stand in for many."""

import tempfile
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.common import measured

SLEEP_S = 0.005
TIMED_S = 4.0
BATCH_STEPS = 128  # for each runner


class Sleeping(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(SLEEP_S)
        return self.env.step(action)


def sleeping_with_large_observations() -> gym.Env:
    """Each has the bytes of a stack of Atari frames."""
    space = gym.spaces.Box(-np.inf, np.inf, (84 * 84,))
    return gym.wrappers.TransformObservation(Sleeping(), lambda obs: np.tile(obs, 84 * 21), space)


class Series(NamedTuple):
    settings: dict[str, Any]
    runners: tuple[int, ...]
    fragment: int = BATCH_STEPS


_REPLAY = {
    "algorithm": "APEX_DQN",
    "env": sleeping_with_large_observations,
    "model": {"fcnet_hiddens": [4]},
    "num_replay_buffer_shards": 1,
    "buffer_size": 10_000,
    "num_steps_sampled_before_learning_starts": 10**9,
}
SERIES = {
    "synchronous": Series({"algorithm": "PPO"}, (1, 8, 32)),
    "asynchronous": Series({"algorithm": "APPO"}, (1, 8, 32)),
    "short fragments": Series({"algorithm": "APPO"}, (1, 4, 8, 16), fragment=2),
    "replay": Series(_REPLAY, (1, 8)),
}


def sample(name: str, runners: int) -> dict[str, float]:
    """Each runner has one env. The driver's CPU time is for each fragment, and a runner's for each step."""
    import ray_rl

    series = SERIES[name]
    batch = runners * BATCH_STEPS
    config = {
        "env": Sleeping,
        "num_env_runners": runners,
        "num_envs_per_env_runner": 1,
        "rollout_fragment_length": series.fragment,
        "min_sample_timesteps_per_iteration": batch,
    }
    if name != "replay":
        config |= {"train_batch_size": batch, "minibatch_size": BATCH_STEPS, "num_epochs": 1}
    with tempfile.TemporaryDirectory() as folder, ray_rl.Trainer(config | series.settings, run_dir=folder) as trainer:
        for _ in range(3):
            before = trainer.train()["timesteps_total"]
        actors = [psutil.Process(actor.location.pid) for actor in trainer._workers.env_runners.actors]
        learner = trainer._workers.learner.pool.workers[0]
        learn = learner.learn
        learning_cpu = []
        results = []

        def timed_learn(*arguments: Any) -> Any:
            began = time.thread_time()
            metrics = learn(*arguments)
            learning_cpu.append(time.thread_time() - began)
            return metrics

        def clocks() -> np.ndarray:
            in_runners = sum(times.user + times.system for times in map(psutil.Process.cpu_times, actors))
            return np.array([time.perf_counter(), time.process_time(), in_runners])

        learner.learn = timed_learn
        began = clocks()
        while time.perf_counter() < began[0] + TIMED_S:
            results.append(trainer.train())
        seconds, driver, in_runners = clocks() - began
    steps = results[-1]["timesteps_total"] - before
    if name == "synchronous":  # its runners rest while it learns
        seconds -= sum(result["timers"]["learning_s"] for result in results)
    driver_ms = 1e3 * (driver - sum(learning_cpu)) * series.fragment / steps
    return {"steps_per_s": steps / seconds, "driver_ms": driver_ms, "runner_us": 1e6 * in_runners / steps}


def measure_all() -> dict[str, dict[str, dict[str, float]]]:
    found = {}
    for name, series in SERIES.items():
        found[name] = {
            str(runners): measured(f"scaling/{name}-{runners}", sample, name=name, runners=runners)
            for runners in series.runners
        }
    return found
