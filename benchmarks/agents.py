"""Do several agents learn? A central critic beside none, self-play at two games, and the waterworld example.

Each part's figures go to benchmarks/results/, where finished runs are kept. Foraging is in `benchmarks.learning`.
Waterworld needs its own environment: `make waterworld` makes it.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import numpy as np
import pettingzoo

from benchmarks.common import RESULTS, ROOT, measured, publish, table
from benchmarks.games import at_random, outcomes
from examples.bots import take_or_block
from ray_rl import Trainer, load_policy
from ray_rl.resolver import settings_file
from ray_rl.rllib.settings.translation import override
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

RUNS = [("torch", 0), ("tf", 1), ("torch", 2)]  # framework, seed
EPISODES = 100  # to confirm a score on
FRESH = 1_000_000  # their first seed
MPE = {"simple_speaker_listener": "mpe/simple_speaker_listener-v4", "simple_spread": "mpe/simple_spread-v4"}
MPE_STEPS = 200_000
GAMES_IN_EACH_SEAT = 500
WATERWORLD_LIMIT_S = 1600


@contextmanager
def trained(file: str, changes: dict[str, Any]) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
    """An example's run folder and results, once it has stopped. The folder stands for the final weights."""
    sys.path.append(str(ROOT / "examples"))
    with tempfile.TemporaryDirectory() as folder:
        config = settings_file.read(ROOT / "examples" / file).values
        config = override(config, changes | {"run_dir": folder, "local_mode": True, "confirm_best": False})
        config = override(config, {"evaluation_config": {"record_env": False}})
        with Trainer(config) as trainer:
            trainer.fit(verbose=False)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
        yield Path(folder), [json.loads(line) for line in lines]


def _cost(results: list[dict[str, Any]]) -> dict[str, float]:
    return {"steps": results[-1]["num_env_steps_sampled_lifetime"], "seconds": results[-1]["time_total_s"]}


def critic(env: str, critic_input: str, framework: str, seed: int) -> dict[str, float]:
    """The value's figures are means over the policies and the last ten iterations."""
    settings = {
        "env": env,
        "framework": framework,
        "seed": seed,
        "model": {"critic_input": critic_input},
        "stop": {"num_env_steps_sampled_lifetime": MPE_STEPS},
    }
    with trained("parameter_sharing.yaml", settings) as (folder, results):
        evaluation = evaluate_checkpoint(folder, {"seed": FRESH}, episodes=5 * EPISODES)
    score = evaluation["env_runners"]["episode_return_mean"]
    learners = [learner for result in results[-10:] for learner in result["learners"].values()]
    values = {key: fmean(each[key] for each in learners) for key in ("vf_loss", "vf_explained_var")}
    return {"return": score, **values, **_cost(results)}


def connect_four(framework: str, seed: int) -> dict[str, float]:
    """The last policy's win rates, over both seats and in the worse one."""
    with trained("self_play.yaml", {"framework": framework, "seed": seed}) as (folder, results):
        policy = load_policy(folder)
    found = {}
    for player in (at_random, take_or_block):
        seats = outcomes(policy, "classic/connect_four-v3", player, GAMES_IN_EACH_SEAT, FRESH)
        wins = [seat[1] for seat in seats]
        found[player.__name__] = fmean(wins)
        found[f"{player.__name__}, worse seat"] = min(wins)
    return found | _cost(results)


def rock_paper_scissors(framework: str, seed: int) -> dict[str, float]:
    """How far from a third any move's share is, when the pool's members play each other, and the newest itself."""
    env = pettingzoo.make("parallel", "classic/rps-v2")
    rng = np.random.default_rng(FRESH)

    def gap(players: list[Any]) -> float:
        counts = np.zeros(3)
        for _ in range(5 * EPISODES):
            obs, _ = env.reset()
            seated = {agent: players[rng.integers(len(players))] for agent in env.agents}
            while env.agents:
                actions = {agent: seated[agent].act(obs[agent], explore=True) for agent in env.agents}
                np.add.at(counts, [*actions.values()], 1)
                obs, *_ = env.step(actions)
        return float(np.abs(counts / counts.sum() - 1 / 3).max())

    with trained("rock_paper_scissors.yaml", {"framework": framework, "seed": seed}) as (folder, results):
        pool = [load_policy(folder, policy_id=name, seed=n) for n, name in enumerate(checkpoint.read(folder).pool)]
    return {"pool's gap": gap(pool), "newest's gap": gap(pool[-1:]), **_cost(results)}


def waterworld() -> dict[str, float]:
    """The example's checkpoints and two baselines, on the same fresh episodes. Its run stays in benchmarks/results/."""
    from pettingzoo.sisl import waterworld_v4

    env = waterworld_v4.env()
    home = RESULTS / "waterworld"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # so that Ray does not look for a cloud provider
    command = [sys.executable, ROOT / "examples" / "waterworld_tune.py"]
    environment = os.environ | {"HOME": str(home)}
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=WATERWORLD_LIMIT_S)
    trial = max(home.rglob("metrics.jsonl"), key=os.path.getmtime)
    space = env.action_space("pursuer_0")
    found = {}
    players = {
        "best": load_policy(trial.parent / "checkpoints" / "best").act,
        "latest": load_policy(trial.parent / "checkpoints" / "latest").act,
        "random": lambda _: space.sample(),
        "still": lambda _: 0 * space.low,
    }
    for name, player in players.items():
        returns = [_waterworld_return(env, player, FRESH + number) for number in range(EPISODES // 2)]
        found[name] = fmean(returns)
        found[f"{name}'s standard error"] = stdev(returns) / math.sqrt(len(returns))
    last_line = trial.read_text().splitlines()[-1]
    return found | _cost([json.loads(last_line)])


def _waterworld_return(env: Any, player: Callable[[Any], Any], seed: int) -> float:
    env.reset(seed=seed)
    total = 0.0
    for _ in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        total += reward
        env.step(None if terminated or truncated else player(obs))
    return total


def _measure(part: str, count: int) -> dict[str, list[dict[str, float]]]:
    """The runs of each line of a part's table."""

    def runs(name: str, job: Callable[..., dict[str, float]], **given: str) -> list[dict[str, float]]:
        return [
            measured(f"agents/{name}-{number}", job, **given, framework=framework, seed=seed)
            for number, (framework, seed) in enumerate(RUNS[:count])
        ]

    if part == "waterworld":
        return {part: [measured("agents/waterworld-0", waterworld)]}
    if part == "connect_four":
        return {part: runs(part, connect_four)}
    if part == "rock_paper_scissors":
        return {part: runs(part, rock_paper_scissors)}
    found = {}
    for name, env in MPE.items():
        for critic_input in ("own", "state"):
            line = f"{name}, {critic_input}"
            found[line] = runs(line, critic, env=env, critic_input=critic_input)
    return found


def _cell(runs: list[dict[str, float]], key: str) -> str:
    values = [round(run[key], 3) for run in runs]
    text = f"{median(values):,.6g}"
    if len(values) > 1:
        text += f" ({min(values):,.6g} to {max(values):,.6g})"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("critics", "connect_four", "rock_paper_scissors", "waterworld"))
    parser.add_argument("--runs", type=int, choices=(1, 2, 3), default=3, help="waterworld always has one")
    arguments = parser.parse_args()
    found = _measure(arguments.part, arguments.runs)
    first_runs = next(iter(found.values()))
    keys = list(first_runs[0])
    rows = []
    for name, runs in found.items():
        rows.append([name, *(_cell(runs, key) for key in keys)])
    publish(arguments.part, {"runs": found}, [table(["", *keys], rows)])


if __name__ == "__main__":
    main()
