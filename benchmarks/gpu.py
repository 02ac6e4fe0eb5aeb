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
from ray_rl.resolver.reading import read_settings
from ray_rl.training.plan import make_plan

_REPEATS = 3
_LOCAL = {"runners": 0, "local_mode": True}
_ONE_ENV_EACH = {"runners": ROWS["pixels"].envs}
_LAYOUTS: list[tuple[str, str, speed.Layout, speed.Layout]] = [  # row, name, layout, and what it adds with a GPU
    ("mlp", "one process", _LOCAL, {}),
    ("lstm", "one process", _LOCAL, {}),
    ("sac", "one process", _LOCAL, {}),
    ("pixels", "one process", _LOCAL, {}),
    ("pixels", "8 runners", _ONE_ENV_EACH, {"num_gpus_per_env_runner": 1 / _ONE_ENV_EACH["runners"]}),
]
_NETWORKS = {
    "Two 64x64 towers": (cartpole, {"fcnet_hiddens": [64, 64]}),
    "Two 256x256 towers": (cartpole, {"fcnet_hiddens": [256, 256]}),
    "Two 1024x1024 towers": (cartpole, {"fcnet_hiddens": [1024, 1024]}),
    "Nature CNN": (pong, {"fcnet_hiddens": [512], "vf_share_layers": True}),
}
_LANES = (1, 8, 64)


def acting_passes() -> dict[str, list[list[float]]]:
    """By network and then by `_LANES`, the median microseconds of an acting pass on one core and on the GPU."""

    def pass_us(policy: BatchPolicy, lanes: int) -> float:
        obs = policy.module_spec.observations.arbitrary(lanes, rng)
        memory = LaneMemory(policy, lanes)
        times = []
        with one_thread([policy]):
            for _ in range(100):
                began = time.perf_counter()
                policy.forward(obs, memory.previous, memory.state)
                times.append(time.perf_counter() - began)
        return 1e6 * median(times)

    rng = np.random.default_rng(0)
    found = {}
    for name, (env, model) in _NETWORKS.items():
        plan = make_plan(read_settings({"env": env, "model": model}), lambda _: None)
        module_spec = plan.training.module_specs[DEFAULT_POLICY]
        on_cpu = BatchPolicy(module_spec, "torch", training=True, gpu=GpuUse.NEVER)
        on_gpu = BatchPolicy(module_spec, "torch", training=True, gpu=GpuUse.ALWAYS)
        for policy in (on_cpu, on_gpu):
            policy.load(Weights(tree.flatten({"weights": policy.network.init_weights()}), 0))
        found[name] = [[pass_us(on_cpu, lanes), pass_us(on_gpu, lanes)] for lanes in _LANES]
    return found


def compare(row: str, layout: speed.Layout, with_gpu: speed.Layout) -> list[dict[str, Any]]:
    """One run without the GPU, and the median run of those with it."""
    layout = {"framework": "torch"} | layout
    ours = speed.Side("ours", [])
    runs = [speed.run(row, ours, layout | with_gpu | {"num_gpus": 1}, repeat) for repeat in range(_REPEATS)]
    middle = sorted(runs, key=lambda run: run["steps_per_s"])[_REPEATS // 2]
    without_gpu = speed.run(row, ours, layout, 0)
    return [without_gpu, middle | {"runs": [run["steps_per_s"] for run in runs]}]


def _cells(row: str, name: str, runs: list[dict[str, Any]]) -> list[str]:
    def update_ms(run: dict[str, Any]) -> float:
        return 1e3 * run["shares"]["learning_s"] * ROWS[row].batch / run["steps_per_s"] / run["updates_per_batch"]

    shares = (runs[-1]["shares"][f"{part}_s"] for part in ("env", "acting", "waiting", "learning"))
    figures = [f"{update_ms(run):.2f}" for run in runs]
    figures += [f"{run['steps_per_s']:,.0f}" for run in runs]
    return [f"`{row}`", name, *figures, " / ".join(f"{100 * share:.0f}" for share in shares)]


def main() -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    rows = [(row, name, compare(row, layout, with_gpu)) for row, name, layout, with_gpu in _LAYOUTS]
    passes = measured("gpu/acting", acting_passes)
    header = ["Workload", "Layout", "ms an update, CPU", "GPU", "Env steps/s, CPU", "GPU", "Time with the GPU, %"]
    speed_rows = [_cells(row, name, runs) for row, name, runs in rows]
    batch_sizes = ["1 env" if lanes == 1 else f"{lanes} envs" for lanes in _LANES]
    acting_rows = []
    for name, times in passes.items():
        acting_rows.append([name, *(f"{cpu:,.0f} / {gpu:,.0f}" for cpu, gpu in times)])
    tables = [table(header, speed_rows), table(["Network", *batch_sizes], acting_rows)]
    publish("gpu", {"gpu": torch.cuda.get_device_name(), "rows": rows, "acting_us": passes}, tables)


if __name__ == "__main__":
    main()
