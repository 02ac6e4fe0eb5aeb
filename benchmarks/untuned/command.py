"""The command line of a benchmark that is made of parts."""

import argparse
import sys
from collections.abc import Callable, Mapping

from benchmarks.common import publish, table
from benchmarks.untuned.bench import Bench, NothingChosen, Report
from ray_rl.config.files import assignments
from ray_rl.core.errors import ConfigError

Parts = Mapping[str, Callable[[Bench], Report]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"should be at least 1, not {text}")
    return int(text)


def make_parser(name: str, description: str, parts: Parts) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    add = parser.add_argument
    add("parts", nargs="*", default=list(parts), metavar="PART", help=f"any of: {', '.join(parts)}")
    add("--jobs", type=positive, default=1, help="how many runs go on at once")
    add("--seeds", type=positive, default=3, help="how many. Even seeds run in torch, and odd ones in TensorFlow")
    add("--zoo-seeds", type=positive, help="how many seeds the Zoo's side has, if not as many as ray_rl")
    add("--envs", nargs="+", default=[], metavar="ENV", help="only these, with or without a version: Hopper Ant-v5")
    add("--algorithms", nargs="+", default=[], metavar="NAME", help="only these")
    add("--steps", type=positive, help="env steps for each of ray_rl's runs, in place of the part's own number")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="settings to lay over the defaults")
    add("--keep-outdated", action="store_true", help="use finished runs even if the code has changed since")
    return parser


def main(name: str, description: str, parts: Parts) -> None:
    parser = make_parser(name, description, parts)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no {min(unknown)!r}. The parts are: {', '.join(parts)}")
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
            report = parts[part](bench)
        except NothingChosen as error:
            parser.error(f"{part} {error}")
        targets = [[each.name, each.required, each.found, "yes" if each.met else "**no**"] for each in report.targets]
        heading = f"## {part}\n\nOptions: `{' '.join(sys.argv[1:]) or 'none'}`\n"
        tables = [heading, *report.tables, table(["Target", "Required", "ray_rl", "Met"], targets)]
        publish(f"{name}-{part}", {"options": vars(arguments), "runs": report.runs}, tables)
        all_met = all_met and all(each.met for each in report.targets)
    sys.exit(0 if all_met else 1)
