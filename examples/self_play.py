"""Masked self-play against a past version: each generation trains against a frozen copy of the one before.

Needs the `envs` extra.
"""

import argparse

import numpy as np
import pettingzoo

import ray_rl

ENV = "classic/tictactoe-v3"


def take_turns(agent: str, episode) -> str:
    """The learner opens in half of the episodes."""
    return "learner" if (agent == "player_1") == (episode.id_ % 2 == 0) else "past"


def losses_to_random(policy, games: int, seed: int = 0) -> list[float]:
    """The share of games that the policy loses to a random player, opening and replying."""
    env, rng, shares = pettingzoo.make("aec", ENV), np.random.default_rng(seed), []
    for seat in env.possible_agents:
        lost = 0
        for _ in range(games):
            env.reset()
            policy.reset()
            for agent in env.agent_iter():
                obs, reward, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    lost += agent == seat and reward < 0
                    env.step(None)
                else:
                    env.step(policy.act(obs) if agent == seat else rng.choice(np.flatnonzero(obs["action_mask"])))
        shares.append(lost / games)
    return shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=10, help="in each generation")
    arguments = parser.parse_args()

    start = {}
    for generation in range(1, arguments.generations + 1):
        config = {
            "env": ENV,
            "entropy_coeff": 0.1,
            "multiagent": {
                "policies": {"learner": start, "past": start},
                "policy_mapping_fn": take_turns,
                "policies_to_train": ["learner"],
            },
            "stop": {"training_iteration": arguments.iterations},
        }
        with ray_rl.Trainer(config) as trainer:
            returns = trainer.fit(verbose=False)["env_runners"]["module_episode_returns_mean"]
            start = {"checkpoint": trainer.save(), "policy_id": "learner"}
        opening, replying = losses_to_random(ray_rl.load_policy(start["checkpoint"], policy_id="learner"), games=200)
        print(
            f"Generation {generation}: {returns['learner']:+.2f} a game against its past self. "
            f"Loses {opening:.0%} to a random player when opening and {replying:.0%} when replying."
        )
