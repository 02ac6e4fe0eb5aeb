"""A curriculum: the corridor grows whenever the agent has solved the last one. It survives a resume."""

import gymnasium as gym
import numpy as np

import ray_rl

LONGEST = 40


class GrowingCorridor(gym.Env):
    """Pays 1 at the far end. One step back ends the episode, so a long corridor is almost never solved by chance."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    length = 2

    def set_length(self, length: int) -> None:
        self.length = length

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place += action
        arrived = self.place >= self.length
        observation = np.array([self.place / LONGEST], np.float32)
        return observation, float(arrived), arrived or not action, False, {}


class Grow(ray_rl.Callbacks):
    def on_train_result(self, result: dict) -> None:
        length = self.trainer.call_envs("length")[0]
        result["length"] = length
        if result["env_runners"]["episode_return_mean"] > 0.8:
            result["done"] = length == LONGEST
            self.trainer.call_envs("set_length", min(2 * length, LONGEST))


if __name__ == "__main__":
    config = {"env": GrowingCorridor, "callbacks": Grow, "local_mode": True, "stop": {"training_iteration": 100}}
    with ray_rl.Trainer(config, train_batch_size=1024, seed=0) as trainer:
        result = trainer.fit()
    print(f"Solved a corridor of {result['length']} with a return of {result['episode_reward_mean']:.2f}.")
