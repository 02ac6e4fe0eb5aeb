"""An env in which a policy's score can be set by hand, and runs on it."""

import time

import numpy as np
from gymnasium import spaces

import ray_rl
from ray_rl.storage.choice import choose
from tests.conftest import small
from tests.scripted import Counter

LENGTH = 4
FAINTLY = 0.001  # so that training's means cannot tell which lever is the policy's


class Levers(Counter):
    """Each step pays the action's number times `pay`, and `noise` times a normal draw. Lever 1 is the success."""

    action_space = spaces.Discrete(4)
    steps = 0  # of all instances in this process
    pay = None

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.bonus = (options or {}).get("bonus", 0)
        return super().reset(seed=seed)[0], {"wear": 0.0, "is_success": False}

    def step(self, action):
        Levers.steps += 1
        self.t += 1
        if "pause" in self.config:
            time.sleep(self.config["pause"])
        pay = self.config.get("pay", 1) if self.pay is None else self.pay
        reward = pay * int(action) + self.bonus + self.config.get("noise", 0) * self.np_random.normal()
        info = {"wear": float(action), "is_success": action == 1}
        return self.observe(), reward, self.t >= self.config.get("length", LENGTH), False, info

    def set_pay(self, pay):
        self.pay = pay


# Nothing is learned, so a policy stays as `pull` leaves it.
STILL = {
    "env": Levers,
    "lr": 0,
    "num_epochs": 1,
    "train_batch_size": 1024,
    "minibatch_size": 1024,
    "num_envs_per_env_runner": 8,
    "num_env_runners": 0,
    "compile_updates": False,
    "observation_filter": "NoFilter",
    "model": {"fcnet_hiddens": [3]},
}


def pull(trainer, lever, firmly=30.0, policy="default_policy"):
    """Make this lever the policy's choice. Unless it is pulled `firmly`, training still tries all of them alike."""
    arrays = trainer.get_weights()[policy]
    head = {name: np.zeros_like(array) for name, array in arrays.items() if array.shape[-1:] == (4,)}
    (bias,) = (array for array in head.values() if array.ndim == 1)
    bias[lever] = firmly
    trainer.set_weights({policy: head})


def lever_of(policy):
    return policy.act(np.zeros(1, np.float32))


def opened(*, resume=False, **settings):
    config = {"run_dir": "run", "env": Levers} if resume else small({"run_dir": "run"} | STILL)
    return ray_rl.Trainer(config | settings, resume=resume)


def train(trainer, *levers, firmly=30.0, save=False):
    for lever in levers:
        pull(trainer, lever, firmly)
        trainer.train()
        if save:
            trainer.save()


def given(run="run"):
    """The lever of the folder's policy, and its confirmed score."""
    confirmed = choose(run).confirmed
    return lever_of(ray_rl.load_policy(run)), confirmed and confirmed["value"]
