import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import ray_rl
from benchmarks.rows import Row
from benchmarks.sides import Iterate, Totals


@contextmanager
def start(row: Row, *, runners: int, framework: str) -> Iterator[Iterate]:
    recurrent = {"use_lstm": True, "lstm_cell_size": 64, "max_seq_len": row.sequence} if row.lstm else {}
    config = {
        "env": lambda: row.make_env(),
        "framework": framework,
        "seed": 0,
        "num_env_runners": runners,
        "num_envs_per_env_runner": row.envs // max(runners, 1),
        "train_batch_size": row.batch,
        "minibatch_size": row.minibatch,
        "num_epochs": row.epochs,
        "lr": row.lr,
        "model": {"fcnet_hiddens": row.hiddens, "vf_share_layers": row.lstm, **recurrent},
    }
    with tempfile.TemporaryDirectory() as folder, ray_rl.Trainer(config | {"run_dir": folder}) as trainer:

        def iterate() -> Totals:
            result = trainer.train()
            steps = result["learners"]["default_policy"]["num_optimizer_steps_lifetime"]
            return Totals(result["num_env_steps_sampled_lifetime"], steps)

        yield iterate
