"""Sampling with 1 to 32 runners, on an env that sleeps, so that a few cores can stand in for many."""

import tempfile
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.common import measured

SLEEP_S, TIMED_S, BATCH_STEPS = 0.005, 4.0, 128  # the last is for each runner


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


_REPLAY = {"algorithm": "APEX_DQN", "env": sleeping_with_large_observations, "model": {"fcnet_hiddens": [4]}}
_REPLAY |= {"num_replay_buffer_shards": 1, "buffer_size": 10_000, "num_steps_sampled_before_learning_starts": 10**9}
SERIES = {
    "synchronous": Series({"algorithm": "PPO"}, (1, 8, 32)),
    "asynchronous": Series({"algorithm": "APPO"}, (1, 8, 32)),
    "short fragments": Series({"algorithm": "APPO"}, (1, 4, 8, 16), fragment=2),
    "replay": Series(_REPLAY, (1, 8)),
}


def sample(name: str, runners: int) -> dict[str, float]:
    """Each runner has one env. The driver's CPU time is for each fragment, and a runner's for each step."""
    import ray_rl

    series, batch = SERIES[name], runners * BATCH_STEPS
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
        before = [trainer.train() for _ in range(3)][-1]["timesteps_total"]
        actors = [psutil.Process(actor.location.pid) for actor in trainer._workers.env_runners.actors]
        learner = trainer._workers.learner.pool.workers[0]
        learn, learning_cpu, results = learner.learn, [], []

        def timed_learn(*arguments: Any) -> Any:
            began, metrics = time.thread_time(), learn(*arguments)
            learning_cpu.append(time.thread_time() - began)
            return metrics

        def clocks() -> np.ndarray:
            return np.array([time.perf_counter(), time.process_time(), sum(sum(a.cpu_times()[:2]) for a in actors)])

        learner.learn, began = timed_learn, clocks()
        while time.perf_counter() < began[0] + TIMED_S:
            results.append(trainer.train())
        seconds, driver, in_runners = clocks() - began
    steps = results[-1]["timesteps_total"] - before
    if name == "synchronous":  # its runners rest while it learns
        seconds -= sum(result["timers"]["learning_s"] for result in results)
    driver_ms = 1e3 * (driver - sum(learning_cpu)) * series.fragment / steps
    return {"steps_per_s": steps / seconds, "driver_ms": driver_ms, "runner_us": 1e6 * in_runners / steps}


def measure_all() -> dict[str, dict[str, dict[str, float]]]:
    return {
        name: {str(n): measured(f"scaling/{name}-{n}", sample, name=name, runners=n) for n in series.runners}
        for name, series in SERIES.items()
    }
