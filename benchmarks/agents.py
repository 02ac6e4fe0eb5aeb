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
from ray_rl.config import files
from ray_rl.config.parse import override
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

RUNS = [("torch", 0), ("tf", 1), ("torch", 2)]  # framework, seed
EPISODES, FRESH = 100, 1_000_000  # to confirm a score on, and their first seed
MPE = {"simple_speaker_listener": "mpe/simple_speaker_listener-v4", "simple_spread": "mpe/simple_spread-v4"}
MPE_STEPS, GAMES_IN_EACH_SEAT, WATERWORLD_LIMIT_S = 200_000, 500, 1600


@contextmanager
def trained(file: str, **changes: Any) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
    """An example's run folder and results, once it has stopped."""
    sys.path.append(str(ROOT / "examples"))
    with tempfile.TemporaryDirectory() as folder:
        config = override(
            files.read(ROOT / "examples" / file).values, changes | {"run_dir": folder, "local_mode": True}
        )
        with Trainer(override(config, {"evaluation_config": {"record_env": False}})) as trainer:
            trainer.fit(verbose=False)
        yield Path(folder), [*map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())]


def _cost(results: list[dict[str, Any]]) -> dict[str, float]:
    return {"steps": results[-1]["num_env_steps_sampled_lifetime"], "seconds": results[-1]["time_total_s"]}


def critic(env: str, critic_input: str, **run: Any) -> dict[str, float]:
    """The value's figures are means over the policies and the last ten iterations."""
    settings = {
        "env": env,
        "model": {"critic_input": critic_input},
        "stop": {"num_env_steps_sampled_lifetime": MPE_STEPS},
    }
    with trained("parameter_sharing.yaml", **settings, **run) as (folder, results):
        learners = [learner for result in results[-10:] for learner in result["learners"].values()]
        score = evaluate_checkpoint(folder, {"seed": FRESH}, episodes=5 * EPISODES)["env_runners"][
            "episode_return_mean"
        ]
    values = {key: fmean(each[key] for each in learners) for key in ("vf_loss", "vf_explained_var")}
    return {"return": score, **values, **_cost(results)}


def connect_four(**run: Any) -> dict[str, float]:
    """The last policy's win rates, over both seats and in the worse one."""
    with trained("self_play.yaml", **run) as (folder, results):
        policy, found = load_policy(folder), {}
    for player in (at_random, take_or_block):
        wins = [seat[1] for seat in outcomes(policy, "classic/connect_four-v3", player, GAMES_IN_EACH_SEAT, FRESH)]
        found |= {player.__name__: fmean(wins), f"{player.__name__}, worse seat": min(wins)}
    return found | _cost(results)


def rock_paper_scissors(**run: Any) -> dict[str, float]:
    """How far from a third any move's share is, when the pool's members play each other, and the newest itself."""
    env, rng = pettingzoo.make("parallel", "classic/rps-v2"), np.random.default_rng(FRESH)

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

    with trained("rock_paper_scissors.yaml", **run) as (folder, results):
        pool = [load_policy(folder, policy_id=name, seed=n) for n, name in enumerate(checkpoint.read(folder).pool)]
    return {"pool's gap": gap(pool), "newest's gap": gap(pool[-1:]), **_cost(results)}


def waterworld() -> dict[str, float]:
    """The example's checkpoints and two baselines, on the same fresh episodes. Its run stays in benchmarks/results/."""
    from pettingzoo.sisl import waterworld_v4

    env, home = waterworld_v4.env(), RESULTS / "waterworld"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # so that Ray does not look for a cloud provider
    command, environment = [sys.executable, ROOT / "examples" / "waterworld_tune.py"], os.environ | {"HOME": str(home)}
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=WATERWORLD_LIMIT_S)
    trial = max(home.rglob("metrics.jsonl"), key=os.path.getmtime)
    space, found = env.action_space("pursuer_0"), {}
    players = {
        **{name: load_policy(trial.parent / "checkpoints" / name).act for name in ("best", "latest")},
        "random": lambda _: space.sample(),
        "still": lambda _: 0 * space.low,
    }
    for name, player in players.items():
        returns = [_waterworld_return(env, player, FRESH + number) for number in range(EPISODES // 2)]
        found |= {name: fmean(returns), f"{name}'s standard error": stdev(returns) / math.sqrt(len(returns))}
    return found | _cost([json.loads(trial.read_text().splitlines()[-1])])


def _waterworld_return(env: Any, player: Callable[[Any], Any], seed: int) -> float:
    env.reset(seed=seed)
    total = 0.0
    for _ in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        total += reward
        env.step(None if terminated or truncated else player(obs))
    return total


def main() -> None:
    parts: dict[str, dict[str, tuple[Any, dict[str, Any]]]] = {
        "critics": {
            f"{name}, {kind}": (critic, {"env": env, "critic_input": kind})
            for name, env in MPE.items()
            for kind in ("own", "state")
        },
        **{job.__name__: {job.__name__: (job, {})} for job in (connect_four, rock_paper_scissors, waterworld)},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, choices=(1, 2, 3), default=3, help="waterworld always has one")
    arguments = parser.parse_args()
    runs = [{"framework": framework, "seed": seed} for framework, seed in RUNS[: arguments.runs]]
    found = {
        name: [
            measured(f"agents/{name}-{n}", job, **given, **run)
            for n, run in enumerate([{}] if job is waterworld else runs)
        ]
        for name, (job, given) in parts[arguments.part].items()
    }
    keys = list(next(iter(found.values()))[0])

    def cell(values: list[float]) -> str:
        return f"{median(values):,.6g}" + f" ({min(values):,.6g} to {max(values):,.6g})" * (len(values) > 1)

    rows = ([name, *(cell([round(run[key], 3) for run in each]) for key in keys)] for name, each in found.items())
    publish(arguments.part, {"runs": found}, [table(["", *keys], rows)])


if __name__ == "__main__":
    main()
