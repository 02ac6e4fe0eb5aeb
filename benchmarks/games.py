"""Games of a loaded policy against scripted players, played without ray_rl's own evaluation."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pettingzoo


def at_random(observation: Any, mask: np.ndarray) -> int:
    return np.random.choice(np.flatnonzero(mask))


def outcomes(policy: Any, game: str, player: Callable[..., int], games: int, seed: int) -> list[dict[int, float]]:
    """For each seat, the share of the policy's games that paid 1, 0 and -1."""
    env = pettingzoo.make("aec", game)
    shares = []
    np.random.seed(seed)
    for seat in env.possible_agents:
        prizes: Counter[int] = Counter()
        for _ in range(games):
            env.reset()
            policy.reset()
            for agent in env.agent_iter():
                obs, reward, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    if agent == seat:
                        prizes[reward] += 1
                    env.step(None)
                elif agent == seat:
                    env.step(policy.act(obs))
                else:
                    env.step(player(obs, obs["action_mask"]))
        shares.append({prize: prizes[prize] / games for prize in (1, 0, -1)})
    return shares
