"""Sampling with 1 to 32 runners, on an env that sleeps, so that a few cores can stand in for many."""

import tempfile
import time
from typing import Any

import gymnasium as gym

from benchmarks.common import measured

RUNNERS = (1, 2, 4, 8, 16, 32)
LOOPS = {"synchronous": "PPO", "asynchronous": "APPO"}
SLEEP_S, FRAGMENT, TIMED_ITERATIONS = 0.005, 128, 6


class Sleeping(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(SLEEP_S)
        return self.env.step(action)


def sample(loop: str, runners: int) -> dict[str, float]:
    """Each runner has one env, and gives one fragment an iteration."""
    import ray_rl

    batch = runners * FRAGMENT
    config = {
        "algorithm": LOOPS[loop],
        "env": Sleeping,
        "num_env_runners": runners,
        "num_envs_per_env_runner": 1,
        "rollout_fragment_length": FRAGMENT,
        "train_batch_size": batch,
        "min_sample_timesteps_per_iteration": batch,
        "minibatch_size": FRAGMENT,
        "num_epochs": 1,
    }
    with tempfile.TemporaryDirectory() as folder, ray_rl.Trainer(config | {"run_dir": folder}) as trainer:
        before = [trainer.train() for _ in range(3)][-1]["timesteps_total"]
        learner = trainer._workers.learner.pool.workers[0]
        learn, learning_cpu = learner.learn, []

        def timed_learn(*arguments: Any) -> Any:
            began, metrics = time.thread_time(), learn(*arguments)
            learning_cpu.append(time.thread_time() - began)
            return metrics

        learner.learn = timed_learn
        began, cpu = time.perf_counter(), time.process_time()
        results = [trainer.train() for _ in range(TIMED_ITERATIONS)]
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu - sum(learning_cpu)
    steps = results[-1]["timesteps_total"] - before
    if loop == "synchronous":  # its runners rest while it learns
        seconds -= sum(result["timers"]["learning_s"] for result in results)
    return {"steps_per_s": steps / seconds, "driver_ms": 1e3 * cpu * FRAGMENT / steps}


def measure_all() -> dict[str, dict[str, dict[str, float]]]:
    return {
        loop: {str(n): measured(f"scaling/{loop}-{n}", sample, loop=loop, runners=n) for n in RUNNERS} for loop in LOOPS
    }
