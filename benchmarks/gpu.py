"""What a GPU does under torch: the speed rows with and without one, and the size from which acting on it pays."""

import sys
import time
from statistics import median
from typing import Any

import numpy as np

from benchmarks import speed
from benchmarks.common import measured, publish, table
from benchmarks.rows import ROWS, cartpole, pong
from ray_rl.core import Weights, tree
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.modules.acting import BatchPolicy, GpuUse, LaneMemory, one_thread
from ray_rl.training.plan import make_plan, read_settings

_REPEATS = 3
_LOCAL = {"runners": 0, "local_mode": True}
_ONE_ENV_EACH = {"runners": ROWS["pixels"].envs}
_LAYOUTS: list[tuple[str, str, speed.Layout, speed.Layout]] = [  # row, name, layout, and what it adds with a GPU
    *((row, "one process", _LOCAL, {}) for row in ("mlp", "lstm", "sac", "pixels")),
    ("pixels", "8 runners", _ONE_ENV_EACH, {"num_gpus_per_env_runner": 1 / _ONE_ENV_EACH["runners"]}),
]
_NETWORKS = {
    **{f"Two {n}x{n} towers": (cartpole, {"fcnet_hiddens": [n, n]}) for n in (64, 256, 1024)},
    "Nature CNN": (pong, {"fcnet_hiddens": [512], "vf_share_layers": True}),
}
_LANES = (1, 8, 64)


def acting_passes() -> dict[str, list[list[float]]]:
    """By network and then by `_LANES`, the median microseconds of an acting pass on one core and on the GPU."""

    def pass_us(policy: BatchPolicy, lanes: int) -> float:
        obs, memory = policy.module_spec.observations.arbitrary(lanes, rng), LaneMemory(policy, lanes)
        times = []
        with one_thread([policy]):
            for _ in range(100):
                began = time.perf_counter()
                policy.forward(obs, memory.previous, memory.state)
                times.append(time.perf_counter() - began)
        return 1e6 * median(times)

    rng, found = np.random.default_rng(0), {}
    for name, (env, model) in _NETWORKS.items():
        plan = make_plan(read_settings({"env": env, "model": model}), lambda _: None)
        module_spec = plan.training.module_specs[DEFAULT_POLICY]
        policies = [BatchPolicy(module_spec, "torch", training=True, gpu=use) for use in (GpuUse.NEVER, GpuUse.ALWAYS)]
        for policy in policies:
            policy.load(Weights(tree.flatten({"weights": policy.network.init_weights()}), 0))
        found[name] = [[pass_us(policy, lanes) for policy in policies] for lanes in _LANES]
    return found


def compare(row: str, layout: speed.Layout, with_gpu: speed.Layout) -> list[dict[str, Any]]:
    """One run without the GPU, and the median run of those with it."""
    layout = {"framework": "torch"} | layout
    runs = [speed.run(row, "ours", layout | with_gpu | {"num_gpus": 1}, repeat) for repeat in range(_REPEATS)]
    middle = sorted(runs, key=lambda run: run["steps_per_s"])[_REPEATS // 2]
    return [speed.run(row, "ours", layout, 0), middle | {"runs": [run["steps_per_s"] for run in runs]}]


def _cells(row: str, name: str, runs: list[dict[str, Any]]) -> list[str]:
    def update_ms(run: dict[str, Any]) -> float:
        return 1e3 * run["shares"]["learning_s"] * ROWS[row].batch / run["steps_per_s"] / run["updates_per_batch"]

    shares = (runs[-1]["shares"][f"{part}_s"] for part in ("env", "acting", "waiting", "learning"))
    figures = [*(f"{update_ms(run):.2f}" for run in runs), *(f"{run['steps_per_s']:,.0f}" for run in runs)]
    return [f"`{row}`", name, *figures, " / ".join(f"{100 * share:.0f}" for share in shares)]


def main() -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    rows = [(row, name, compare(row, *layouts)) for row, name, *layouts in _LAYOUTS]
    passes = measured("gpu/acting", acting_passes)
    header = ["Workload", "Layout", "ms an update, CPU", "GPU", "Env steps/s, CPU", "GPU", "Time with the GPU, %"]
    tables = [
        table(header, (_cells(*row) for row in rows)),
        table(
            ["Network", *(f"{lanes} env{'s' * (lanes > 1)}" for lanes in _LANES)],
            ([name, *(f"{cpu:,.0f} / {gpu:,.0f}" for cpu, gpu in times)] for name, times in passes.items()),
        ),
    ]
    publish("gpu", {"gpu": torch.cuda.get_device_name(), "rows": rows, "acting_us": passes}, tables)


if __name__ == "__main__":
    main()
