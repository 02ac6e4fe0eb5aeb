"""Connect four with `self_play: true` and nothing else. The last policy plays a random player from both seats."""

from statistics import fmean
from typing import Any

from benchmarks.common import table
from benchmarks.games import at_random, outcomes
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.episodes import FRESH
from benchmarks.untuned.training import timed_run

GAME = "classic/connect_four-v3"
STEPS = 500_000
GAMES_IN_EACH_SEAT = 500
REQUIRED = 0.96


def train(config: dict[str, Any], steps: int) -> dict[str, float]:
    with timed_run(config) as run:
        run.train_until(steps)
        seats = outcomes(run.trainer.policy(), config["env"], at_random, GAMES_IN_EACH_SEAT, FRESH)
    wins = [seat[1] for seat in seats]
    return {"wins": fmean(wins), "wins in the worse seat": min(wins)} | run.cost()


def report(bench: Bench) -> Report:
    runs = bench.train(train, {"connect_four": Task({"env": GAME, "self_play": True}, STEPS)})
    own = runs["connect_four"]
    wins = with_worst([run["wins"] for run in own], ".1%")
    worse_seat = with_worst([run["wins in the worse seat"] for run in own], ".1%")
    row = [f"`{GAME}`", wins, worse_seat, f"{middle(own, 'steps'):,.0f}", f"{middle(own, 'seconds'):.0f}"]
    header = ["Game", "Wins (worst)", "In the worse seat", "Env steps", "CPU s"]
    target = Target("Wins against a random player", f"{REQUIRED:.0%}", wins, middle(own, "wins") >= REQUIRED)
    return Report(runs, [table(header, [row])], [target])
