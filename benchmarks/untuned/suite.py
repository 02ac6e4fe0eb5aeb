"""PPO on nine envs: against the scores that the RL Zoo published, and against the Zoo's PPO at equal CPU time.

One run of ray_rl serves both. Its weights are scored after SECONDS, and again after STEPS.
"""

import math
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks.common import RESULTS, Inputs, table
from benchmarks.untuned.bench import ENV_LIBRARIES, Bench, Report, Runs, Target, Task, middle, with_worst
from benchmarks.untuned.training import timed_run

STEPS = 1_000_000
SECONDS = 120
LARGEST_SHARE = 1.25
_ENVS_ALONE = Inputs((), ENV_LIBRARIES)
_ZOO = Inputs((), (*ENV_LIBRARIES, "rl_zoo3", "stable_baselines3", "torch"))


class Env(NamedTuple):
    published: float  # the score of the Zoo's PPO, after about 1M steps. BipedalWalker's took 5M
    role: str  # whether the defaults were chosen on it, or only confirmed


ENVS = {
    "MountainCar-v0": Env(-110, "chosen on"),
    "MountainCarContinuous-v0": Env(88, "chosen on"),
    "LunarLanderContinuous-v3": Env(271, "chosen on"),
    "Hopper-v5": Env(2410, "chosen on"),
    "Swimmer-v5": Env(282, "chosen on"),
    "HalfCheetah-v5": Env(5819, "chosen on"),
    "BipedalWalker-v3": Env(288, "confirmed on"),
    "Walker2d-v5": Env(3479, "confirmed on"),
    "Ant-v5": Env(1327, "confirmed on"),
}


def train(config: dict[str, Any], steps: int, seconds: float) -> dict[str, Any]:
    with timed_run(config) as run:
        run.train_until(steps, seconds)
        timed = run.score()
        final = timed
        if run.steps < steps:
            run.train_until(steps)
            final = run.score()
        return final | {"timed": timed, "curve": run.curve}


def our_runs(bench: Bench) -> Runs:
    return bench.train(train, {env: Task({"env": env}, STEPS, {"seconds": SECONDS}) for env in ENVS})


def zoo_runs(bench: Bench, envs: list[str]) -> Runs:
    calls = {}
    for env in envs:
        calls[env] = [{"env_id": env, "seed": seed, "seconds": SECONDS} for seed in range(bench.zoo_seeds)]
    return bench.measure("benchmarks.untuned.zoo:train", calls, _ZOO)


def random_returns(bench: Bench, envs: list[str]) -> dict[str, float]:
    calls = {env: [{"env_id": env}] for env in envs}
    runs = bench.measure("benchmarks.untuned.episodes:random_play", calls, _ENVS_ALONE)
    return {env: middle(runs[env], "score") for env in envs}


def shares_of(runs: Runs, random: dict[str, float]) -> dict[str, list[float]]:
    """For each run, how far its score is on the way from random play's return to the published one."""
    shares = {}
    for env in runs:
        whole_way = ENVS[env].published - random[env]
        shares[env] = [min((run["score"] - random[env]) / whole_way, LARGEST_SHARE) for run in runs[env]]
    return shares


def seconds_to_reach(score: float, run: dict[str, Any]) -> float:
    """When the mean return of the training episodes, which explore, first reached it."""
    return next((point["seconds"] for point in run["curve"] if point["return"] >= score), math.inf)


def _cells(runs: list[dict[str, Any]]) -> list[str]:
    scores = with_worst([run["score"] for run in runs], ",.0f")
    return [scores, f"{middle(runs, 'steps'):,.0f}", f"{middle(runs, 'seconds'):.0f}"]


def alone(bench: Bench) -> Report:
    runs = our_runs(bench)
    random = random_returns(bench, list(runs))
    shares = shares_of(runs, random)
    rows = []
    for env in runs:
        published, role = ENVS[env]
        share = with_worst(shares[env], ".2f")
        rows.append([f"`{env}`", role, f"{random[env]:,.0f}", f"{published:,}", share, *_cells(runs[env])])
    header = ["Env", "Defaults", "Random", "Published", "Share (worst)", "Score (worst)", "Env steps", "CPU s"]

    medians = {env: median(shares[env]) for env in runs}
    mean = fmean(medians.values())
    mean_of_worst = fmean(min(shares[env]) for env in runs)
    lowest = min(medians, key=medians.get)
    targets = [
        Target(f"Mean share over {len(runs)} envs", "0.9", f"{mean:.2f} ({mean_of_worst:.2f})", mean >= 0.9),
        Target("Lowest share", "0.4", f"{medians[lowest]:.2f}, on `{lowest}`", medians[lowest] >= 0.4),
    ]
    return Report({"ray_rl": runs, "random": random}, [table(header, rows)], targets)


def beside_the_zoo(bench: Bench) -> Report:
    from benchmarks import charts

    ours = our_runs(bench)
    envs = list(ours)
    timed = {env: [run["timed"] for run in ours[env]] for env in envs}
    zoo = zoo_runs(bench, envs)
    rows = []
    ahead = []
    for env in envs:
        zoo_score = middle(zoo[env], "score")
        if middle(timed[env], "score") > zoo_score:
            ahead.append(env)
        reached_s = median(seconds_to_reach(zoo_score, run) for run in ours[env])
        reached = "never" if math.isinf(reached_s) else f"{reached_s:.1f}"
        rows.append([f"`{env}`", *_cells(timed[env]), *_cells(zoo[env]), "yes" if env in ahead else "**no**", reached])
    cost = ["Env steps", "CPU s"]
    header = ["Env", "ray_rl (worst)", *cost, "The Zoo (worst)", *cost, "Ahead", "CPU s to the Zoo's score"]
    note = f"A run with under {SECONDS} CPU seconds had used up its env steps, and stopped there.\n"

    random = random_returns(bench, envs)
    sides = {
        f"ray_rl's defaults, {bench.steps or STEPS:,} steps": shares_of(ours, random),
        f"ray_rl's defaults, within {SECONDS} CPU s": shares_of(timed, random),
        f"The Zoo's PPO, within {SECONDS} CPU s": shares_of(zoo, random),
    }
    charts.shares(sides, RESULTS / "untuned.svg")
    met = len(ahead) / len(envs) >= 8 / 9
    target = Target("Envs on which ray_rl is ahead", "8 in 9", f"{len(ahead)} of {len(envs)}", met)
    return Report({"ray_rl": ours, "zoo": zoo, "random": random}, [table(header, rows), note], [target])
