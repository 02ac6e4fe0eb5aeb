"""Is a core's whole-sequence path faster than stepping? Times one gradient of each, compiled as the learner does."""

import time
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import measured, publish, table
from ray_rl.backends import get_backend
from ray_rl.core import tree
from ray_rl.modules.cores import CORES

NAMES = ("lmu", "mingru", "attention")
FRAMEWORKS = ("torch", "tf")
SEQUENCES = 4
WIDTH = 64
ROUNDS = 9
CASES = {
    "Stepping, 256": ("_stepped", 256),
    "Whole sequence, 256": ("sequence", 256),
    "Whole sequence, 1,024": ("sequence", 1024),
}


def gradient_ms(name: str, framework: str) -> dict[str, Any]:
    ops = get_backend(framework, training=True)
    core = CORES[name](WIDTH, WIDTH)
    rng = np.random.default_rng(0)
    state = tree.apply(lambda x: np.stack([x] * SEQUENCES), core.initial_state())
    weights = tree.apply(ops.asarray, core.init_weights(rng))
    found = {}
    for label, (method, steps) in CASES.items():
        x = rng.standard_normal((steps, SEQUENCES, WIDTH))
        first = rng.random((steps, SEQUENCES)) < 0.01
        arrays = x, state, first
        way = getattr(core, method)

        def update(weights: Any, arrays: Any, options: Any, way: Any = way) -> Any:
            def loss(own: Any) -> Any:
                total = ops.sum(way(ops, own, *arrays)[0])
                return total, total

            gradient, total = ops.gradient(loss, weights)
            return tree.apply(lambda weight, slope: weight - 1e-9 * slope, weights, gradient), {"total": total}

        loop = ops.loop(update, small=True, compilable=True)
        seconds = []
        for _ in range(ROUNDS):  # the first ones compile, and the median leaves them out
            began = time.perf_counter()
            loop(weights, [(tree.apply(get_backend("numpy").asarray, arrays), None)] * 2)
            seconds.append((time.perf_counter() - began) / 2)
        found[label] = 1000 * median(seconds)
    return found


def main() -> None:
    found = {}
    rows = []
    for name in NAMES:
        for framework in FRAMEWORKS:
            ms = measured(f"cores/{name}-{framework}", gradient_ms, name=name, framework=framework)
            found[f"{name} {framework}"] = ms
            rows.append([name, framework, *(f"{ms[case]:.1f}" for case in CASES)])
    publish("cores", {"cores": found}, [table(["Core", "Framework", *CASES], rows)])


if __name__ == "__main__":
    main()
