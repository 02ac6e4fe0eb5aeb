"""`make bench`: speed beside RLlib, Stable-Baselines3, SBX and rejax, the other costs of a run, and scaling.

It writes speed.json, speed.md and speed.svg to benchmarks/results/. Finished measurements are kept there, so a pass can
be resumed.
"""

import argparse
from typing import Any

from benchmarks import charts, costs, scaling, speed
from benchmarks.common import RESULTS, publish, table
from benchmarks.rows import ROWS

PARTS = (*ROWS, "costs", "scaling")
SHARES = ("env_s", "acting_s", "waiting_s", "learning_s")


def speed_table(rows: dict[str, Any]) -> str:
    def cells(side: str, found: dict[str, Any]) -> list[str]:
        layout = ", ".join(f"{key} {value}" for key, value in found["layout"].items())
        ratios = []
        for other in (*speed.PEERS, side.replace("ray_rl", speed.RELEASE).removesuffix(", overlapping")):
            ratio = found["ratios"].get(other)
            ratios.append(f"{ratio:.2f}" if ratio and side.startswith("ray_rl") else "")
        shares = ""
        if found["shares"]:
            shares = " / ".join(f"{100 * found['shares'][key]:.0f}" for key in SHARES)
        return [
            layout,
            f"{found['steps_per_s']:,.0f}",
            *ratios,
            f"{found['updates_per_batch']:.1f}",
            f"{found['samples_per_step']:.2f}",
            shares,
        ]

    against = [f"x {other}" for other in (*speed.PEERS, speed.RELEASE)]
    header = ["Workload", "Library", "Layout", "Env steps/s", *against, "Updates", "Samples", "Time, %"]
    lines = []
    for row, sides in rows.items():
        for side, found in sides.items():
            lines.append([f"`{row}`", side, *cells(side, found)])
    return table(header, lines)


def costs_table(found: dict[str, Any]) -> str:
    def by_side(key: str, form: str) -> str:
        return ", ".join(f"{side} {form.format(each[key])}" for side, each in found["start"].items())

    def growth(what: str) -> list[str]:
        one, ten = found["growing"][what]
        stored = f", of which stored {one['stored_mb']:.0f} and {ten['stored_mb']:.0f}" if one["stored_mb"] else ""
        return [
            f"{costs.GROWTH[what]:,} and ten times as many: {what}",
            f"{one['step_us']:.0f} and {ten['step_us']:.0f} µs a step; {one['mb']:.0f} and {ten['mb']:.0f} MB{stored}",
        ]

    rows = [
        ["Process start to first result", by_side("seconds", "{:.1f} s")],
        ["`make demo`: waiting for evaluation and video", f"{found['demo']:.0%} of the time after start-up"],
        ["Memory of each env runner (PSS)", by_side("runner_mb", "{:.0f} MB")],
        [
            "Speed kept while evaluating",
            "{kept:.0%}, with a round every {period_s:.0f} s".format(**found["evaluating"]),
        ],
        ["Spec checks' share of acting", ", ".join(f"{name} {x:.1%}" for name, x in found["checking"].items())],
    ]
    return table(["Cost", "Measured"], [*rows, *map(growth, costs.GROWTH)])


def scaling_table(series: dict[str, Any]) -> str:
    def cells(name: str, runners: str) -> list[str]:
        found = series[name][runners]
        alone = series[name]["1"]["steps_per_s"]
        share = found["steps_per_s"] / (int(runners) * alone)
        return [
            f"{found['steps_per_s']:,.0f}",
            f"{share:.0%}",
            f"{found['driver_ms']:.1f}",
            f"{found['runner_us']:.0f}",
        ]

    header = ["Series", "Runners", "Steps/s", "Of the ideal", "Driver ms", "Runner µs"]
    lines = []
    for name, by_runners in series.items():
        for runners in by_runners:
            lines.append([name, runners, *cells(name, runners)])
    return table(header, lines)


def without_release(sides: dict[str, Any]) -> dict[str, Any]:
    """The earlier release shows only in the ratios."""
    return {side: found for side, found in sides.items() if speed.RELEASE not in side}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--try-layouts", action="store_true", help="find the peers' fastest layouts on this machine")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no {min(unknown)!r}. The parts are: {', '.join(PARTS)}")
    found = {}
    tables = []
    rows = {row: speed.compare(row, given.repeats, try_layouts=given.try_layouts) for row in ROWS if row in given.parts}
    if rows:
        found["speed"] = rows
        rows = {row: without_release(sides) for row, sides in rows.items()}
        tables.append(speed_table(rows))
        charts.speed(rows, RESULTS / "speed.svg")
    if "costs" in given.parts:
        mlp = speed.run("mlp", speed.Side("ours", []), {"framework": "torch", "runners": 2}, 0)
        found["costs"] = costs.measure_all(given.repeats, mlp["steps_per_s"])
        tables.append(costs_table(found["costs"]))
    if "scaling" in given.parts:
        found["scaling"] = scaling.measure_all()
        tables.append(scaling_table(found["scaling"]))
    publish("speed", found, tables)


if __name__ == "__main__":
    main()
