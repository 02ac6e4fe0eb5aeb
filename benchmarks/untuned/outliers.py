"""CartPole with one reward, or one observation, of a million early in the run. DQN keeps it in its replay."""

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.envs import GlitchingCartPole
from benchmarks.untuned.training import final_score

STEPS = {"PPO": 40_000, "DQN": 50_000}
GLITCHES = (None, "reward", "observation")
SHARE_TO_KEEP = 0.95


def report(bench: Bench) -> Report:
    env = f"{GlitchingCartPole.__module__}:GlitchingCartPole"
    tasks = {}
    for algorithm, steps in STEPS.items():
        for glitch in GLITCHES:
            config = {"env": env, "env_config": {"glitch": glitch}, "algorithm": algorithm}
            tasks[f"{algorithm}, {glitch}"] = Task(config, steps)
    runs = bench.train(final_score, tasks, ("benchmarks/untuned/envs.py",))
    rows = []
    targets = []
    for algorithm in STEPS:
        if f"{algorithm}, None" not in runs:
            continue
        own = [runs[f"{algorithm}, {glitch}"] for glitch in GLITCHES]
        scores = [with_worst([run["score"] for run in each], ".0f") for each in own]
        rows.append([algorithm, f"{middle(own[0], 'steps'):,.0f}", *scores])
        clean, *glitched = (middle(each, "score") for each in own)
        kept = min(glitched) / clean
        name = f"{algorithm}'s score with a glitch, against without"
        targets.append(Target(name, f"{SHARE_TO_KEEP:.0%}", f"{kept:.0%}", kept >= SHARE_TO_KEEP))
    header = ["Algorithm", "Env steps", "No glitch (worst)", "One reward of 1e6", "One observation of 1e6"]
    return Report(runs, [table(header, rows)], targets)
