"""An env of luck, in which two players' returns differ by their actions alone if they meet the same episodes."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dice(gym.Env):
    """Shows a roll below 1000, and pays it plus the action, for three steps. The option `bonus` is paid too.

    `loose` says which rolls come from NumPy's global generator: those of a `reset`, or of a `step`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, loose=None, legal=None, ragged=False, log=None, render_mode=None):
        self.loose, self.legal, self.ragged, self.log, self.render_mode = loose, legal, ragged, log, render_mode
        self.tax = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bonus = (options or {}).get("bonus", 0)
        self.left = int(self.np_random.integers(1, 6)) if self.ragged else 3
        if self.log and seed is not None:
            with open(self.log, "a") as log:
                print(seed, self.bonus, file=log)
        return self.roll("reset"), self.info()

    def step(self, action):
        assert not self.legal or self.legal[action]
        reward = float(self.shown + action + self.bonus - self.tax)
        self.left -= 1
        return self.roll("step"), reward, self.left == 0, False, self.info() | {"stake": float(action)}

    def roll(self, when):
        self.shown = int(np.random.randint(1000) if self.loose == when else self.np_random.integers(1000))
        return np.array([self.shown], np.float32)

    def info(self):
        return {"action_mask": np.array(self.legal, np.int8)} if self.legal else {}

    def render(self):
        return np.full((32, 48, 3), 100, np.uint8)


def vector_of_dice(mode="NextStep", **options):
    return gym.vector.SyncVectorEnv([lambda: Dice(**options)] * 3, autoreset_mode=mode)


def luck(seed):
    """What a player earns on this seed with action 0."""
    rng = np.random.default_rng(seed)
    return sum(int(rng.integers(1000)) for _ in range(3))


def resets(log):
    """The (seed, bonus) of each seeded reset since the last call."""
    lines = log.read_text().splitlines()
    log.write_text("")
    return [tuple(map(int, line.split())) for line in lines]


def with_action_0(run):
    """With no weights, every action is as likely as the first, which is then chosen."""
    weights = run.get_weights()
    for arrays in weights.values():
        for name in arrays:
            if name.startswith("weights/"):
                arrays[name][...] = 0
    run.set_weights(weights)
    return run


def highest(observation):
    return 2
