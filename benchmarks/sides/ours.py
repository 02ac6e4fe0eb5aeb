import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray_rl
from benchmarks.rows import LR, LSTM_SIZE, SAC_FRAGMENT, SAC_WAIT, SEQUENCE, Row
from benchmarks.sides import Iterate, Totals, Work
from ray_rl.core import tree
from ray_rl.learners.learner import PolicyLearner


def settings(row: Row, *, runners: int, framework: str) -> dict[str, Any]:
    """Only the work and the number of runners are given. Threads and compilation are left to the defaults."""
    config = {
        "env": row.make_env,
        "framework": framework,
        "seed": 0,
        "num_env_runners": runners,
        "num_envs_per_env_runner": row.envs // max(runners, 1),
        "lr": LR,
    }
    if row.native:
        config |= {"env": "CartPole-v1", "gym_env_vectorize_mode": "vector_entry_point"}
    model: dict[str, Any] = {"fcnet_hiddens": list(row.hiddens)}
    if row.name == "sac":
        return config | {
            "algorithm": "SAC",
            "model": model,
            "train_batch_size": row.minibatch,
            "training_intensity": row.minibatch,
            "policy_delay": 1,
            "n_step": 1,
            "rollout_fragment_length": SAC_FRAGMENT,
            "num_steps_sampled_before_learning_starts": SAC_WAIT,
            "min_sample_timesteps_per_iteration": row.batch,
        }
    if row.name == "lstm":
        model |= {"use_lstm": True, "lstm_cell_size": LSTM_SIZE, "max_seq_len": SEQUENCE}
    return config | {
        "model": model | {"vf_share_layers": row.shared},
        "train_batch_size": row.batch,
        "minibatch_size": row.minibatch,
        "num_epochs": row.epochs,
    }


@contextmanager
def start(row: Row, *, runners: int, framework: str, **changes: Any) -> Iterator[Iterate]:
    config = tree.merge(settings(row, runners=runners, framework=framework), changes)
    work = Work()
    take = PolicyLearner.take_gradient_steps

    def counted(batch: Any) -> Any:
        work.samples += int(batch["valid"].sum())
        return batch

    PolicyLearner.take_gradient_steps = lambda self, batches, steps: take(self, map(counted, batches), steps)
    with tempfile.TemporaryDirectory() as folder, ray_rl.Trainer({"run_dir": folder} | config) as trainer:

        def iterate() -> Totals:
            result = trainer.train()
            steps = result["learners"]["default_policy"]["num_optimizer_steps_lifetime"]
            return Totals(result["num_env_steps_sampled_lifetime"], steps, work.samples, result)

        yield iterate
