"""What do the defaults achieve when they are given only an env's name?

Each run has a process of its own, in local mode and on one thread, and is timed by the CPU seconds that it uses. The
figures, tables and chart go to benchmarks/results/, where finished runs are kept, so a pass can be resumed. The exit
status is 1 if a required figure is missed.
"""

import argparse
import sys

from benchmarks.common import publish, table
from benchmarks.untuned import breakout, off_policy, outliers, self_play, stay, suite, units, warehouse
from benchmarks.untuned.bench import Bench, NothingChosen
from ray_rl.config.files import assignments
from ray_rl.core.errors import ConfigError

PARTS = {
    "suite": suite.alone,
    "zoo": suite.beside_the_zoo,
    "warehouse": warehouse.report,
    "off_policy": off_policy.report,
    "stay": stay.without_memory,
    "stay_memory": stay.with_memory,
    "units": units.report,
    "outliers": outliers.report,
    "self_play": self_play.report,
    "breakout": breakout.report,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"should be at least 1, not {text}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.untuned", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=list(PARTS), metavar="PART", help=f"any of: {', '.join(PARTS)}")
    add("--jobs", type=positive, default=1, help="how many runs go on at once")
    add("--seeds", type=positive, default=3, help="how many. Even seeds run in torch, and odd ones in TensorFlow")
    add("--zoo-seeds", type=positive, help="how many seeds the Zoo's side has, if not as many as ray_rl")
    add("--envs", nargs="+", default=[], metavar="ENV", help="only these, with or without a version: Hopper Ant-v5")
    add("--algorithms", nargs="+", default=[], metavar="NAME", help="only these")
    add("--steps", type=positive, help="env steps for each of ray_rl's runs, in place of the part's own number")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="settings to lay over the defaults")
    add("--keep-outdated", action="store_true", help="use finished runs even if the code has changed since")
    return parser


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no {min(unknown)!r}. The parts are: {', '.join(PARTS)}")
    try:
        changes = assignments(arguments.set)
    except ConfigError as error:
        parser.error(str(error))
    bench = Bench(
        jobs=arguments.jobs,
        seeds=arguments.seeds,
        zoo_seeds=arguments.zoo_seeds or arguments.seeds,
        envs=arguments.envs,
        algorithms=arguments.algorithms,
        steps=arguments.steps,
        changes=changes,
        keep_outdated=arguments.keep_outdated,
    )
    all_met = True
    for part in arguments.parts:
        try:
            report = PARTS[part](bench)
        except NothingChosen as error:
            parser.error(f"{part} {error}")
        targets = [[each.name, each.required, each.found, "yes" if each.met else "**no**"] for each in report.targets]
        heading = f"## {part}\n\nOptions: `{' '.join(sys.argv[1:]) or 'none'}`\n"
        tables = [heading, *report.tables, table(["Target", "Required", "ray_rl", "Met"], targets)]
        publish(f"untuned-{part}", {"options": vars(arguments), "runs": report.runs}, tables)
        all_met = all_met and all(each.met for each in report.targets)
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
