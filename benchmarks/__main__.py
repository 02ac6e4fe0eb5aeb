"""`make bench`: speed beside RLlib and Stable-Baselines3, the other costs of a run, and scaling.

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
    header = ["Workload", "Library", "Layout", "Env steps/s", "x RLlib", "x SB3", "Updates", "Samples", "Time, %"]
    return table(
        header,
        (
            [
                f"`{row}`",
                side,
                ", ".join(f"{key} {value}" for key, value in found["layout"].items()),
                f"{found['steps_per_s']:,.0f}",
                *(f"{found['ratios'][peer]:.{1 if side in speed.PEERS else 2}f}" for peer in speed.PEERS),
                f"{found['updates_per_batch']:.1f}",
                f"{found['samples_per_step']:.2f}",
                " / ".join(f"{100 * found['shares'][key]:.0f}" for key in SHARES if found["shares"]),
            ]
            for row, sides in rows.items()
            for side, found in sides.items()
        ),
    )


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
        ["Memory of each env runner (PSS)", by_side("runner_mb", "{:.0f} MB")],
        [
            "Speed kept while evaluating",
            "{kept:.0%}, with a round every {period_s:.0f} s".format(**found["evaluating"]),
        ],
        ["Spec checks' share of acting", ", ".join(f"{name} {x:.1%}" for name, x in found["checking"].items())],
    ]
    return table(["Cost", "Measured"], [*rows, *map(growth, costs.GROWTH)])


def scaling_table(loops: dict[str, Any]) -> str:
    def cells(loop: str, runners: str) -> list[str]:
        found, alone = loops[loop][runners], loops[loop]["1"]["steps_per_s"]
        share = found["steps_per_s"] / (int(runners) * alone)
        return [f"{found['steps_per_s']:,.0f}", f"{share:.0%}", f"{found['driver_ms']:.1f}"]

    header = [name for loop in loops for name in (f"Steps/s, {loop}", "Of the ideal", "Driver ms")]
    rows = ([str(n), *(cell for loop in loops for cell in cells(loop, str(n)))] for n in scaling.RUNNERS)
    return table(["Runners", *header], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no {min(unknown)!r}. The parts are: {', '.join(PARTS)}")
    found, tables = {}, []
    if rows := {row: speed.compare(row, given.repeats) for row in ROWS if row in given.parts}:
        found["speed"] = rows
        tables.append(speed_table(rows))
        charts.speed(rows, RESULTS / "speed.svg")
    if "costs" in given.parts:
        mlp = speed.run("mlp", "ours", {"framework": "torch", "runners": 2}, 0)
        found["costs"] = costs.measure_all(given.repeats, mlp["steps_per_s"])
        tables.append(costs_table(found["costs"]))
    if "scaling" in given.parts:
        found["scaling"] = scaling.measure_all()
        tables.append(scaling_table(found["scaling"]))
    publish("speed", found, tables)


if __name__ == "__main__":
    main()
