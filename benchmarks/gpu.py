"""What a GPU does for the torch learner: the speed rows in local mode, with and without one."""

import sys

from benchmarks import speed
from benchmarks.common import publish, table
from benchmarks.rows import ROWS


def main() -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    layout = {"framework": "torch", "runners": 0, "local_mode": True}
    found = {
        row: [speed.run(row, "ours", layout | {"num_gpus": gpus}, 0) for gpus in (0, 1)]
        for row in ("mlp", "lstm", "pixels", "sac")
    }

    def update_ms(row: str, run: dict) -> float:
        return 1e3 * run["shares"]["learning_s"] * ROWS[row].batch / run["steps_per_s"] / run["updates_per_batch"]

    rows = (
        [f"`{row}`", *(f"{update_ms(row, run):.2f}" for run in runs), *(f"{run['steps_per_s']:,.0f}" for run in runs)]
        for row, runs in found.items()
    )
    header = ["Workload", "ms an update, CPU", "GPU", "Env steps/s, CPU", "GPU"]
    publish("gpu", {"gpu": torch.cuda.get_device_name(), "rows": found}, [table(header, rows)])


if __name__ == "__main__":
    main()
