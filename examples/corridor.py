"""An env of your own, with both ways to render, and recording in evaluation only.

python examples/corridor.py               # videos of the evaluation episodes
python examples/corridor.py --window      # also, ray_rl shows the frames that render() returns
python examples/corridor.py --own-window  # in training the env draws a window itself
"""

import argparse

import gymnasium as gym
import numpy as np

import ray_rl

CELL = 48  # pixels


class Corridor(gym.Env):
    """Walk right to the door. Each step costs 0.1, and the door pays 1."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, length: int = 10, render_mode: str | None = None) -> None:
        self.length = length
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(length)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        self.steps = 0
        return self.position, {}

    def step(self, action):
        self.position = max(self.position + (1 if action else -1), 0)
        self.steps += 1
        arrived = self.position == self.length - 1
        reward = 1.0 if arrived else -0.1
        out_of_time = self.steps >= 10 * self.length
        return self.position, reward, arrived, out_of_time, {}

    def render(self):
        image = np.full((CELL, CELL * self.length, 3), 235, np.uint8)
        image[:, ::CELL] = 190
        image[:, -CELL:] = (70, 170, 90)
        image[10:-10, self.position * CELL + 10 : (self.position + 1) * CELL - 10] = (210, 60, 50)
        if self.render_mode != "human":
            return image  # one way: return the picture, and ray_rl records it or shows it

        import pygame  # the other: draw it yourself, and return None

        screen = pygame.display.get_surface() or pygame.display.set_mode(image.shape[1::-1])
        pygame.display.set_caption("Corridor")
        pygame.surfarray.blit_array(screen, image.swapaxes(0, 1))
        pygame.event.pump()
        pygame.display.flip()
        return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--window", action="store_true")
    parser.add_argument("--own-window", action="store_true")
    parser.add_argument("--iterations", type=int, default=30)
    arguments = parser.parse_args()

    config = {
        "env": Corridor,
        "env_config": {"render_mode": "human" if arguments.own_window else None},
        "render_env": arguments.window or arguments.own_window,
        "num_env_runners": 1,
        "evaluation_interval": 10,
        "evaluation_config": {"record_env": True, "render_env": False, "env_config": {"render_mode": "rgb_array"}},
        "stop": {"training_iteration": arguments.iterations},
    }
    with ray_rl.Trainer(config) as trainer:
        trainer.fit()
