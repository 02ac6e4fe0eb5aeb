"""A point that must reach a goal, and is told nothing until it has. It has Gymnasium-Robotics' form of env.

ray-rl train examples/reach.yaml
"""

import gymnasium as gym
import numpy as np

STRIDE = 0.1  # the farthest that a step goes along each axis
RADIUS = 0.1  # within which the goal counts as reached
STEPS = 50  # in an episode, at most
PANEL = 240  # pixels
UNIT = 104  # pixels from the middle of a panel to a wall


class Reach(gym.Env):
    """Each step costs 1 until the goal is reached. In 4 dimensions, chance reaches it in one episode of a thousand."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, dimensions: int = 4, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Box(-1, 1, (dimensions,))
        place = gym.spaces.Box(-1, 1, (dimensions,))
        self.observation_space = gym.spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, *self.action_space.shape)).astype(np.float32)
        self.trail = [self.position]
        return self.observation(), {}

    def step(self, action):
        self.position = np.clip(self.position + STRIDE * np.asarray(action, np.float32), -1, 1)
        self.trail.append(self.position)
        reward = float(self.compute_reward(self.position, self.goal, {}))
        reached = bool(self.compute_terminated(self.position, self.goal, {}))
        return self.observation(), reward, reached, len(self.trail) > STEPS, {"is_success": reached}

    def compute_reward(self, achieved_goal, desired_goal, info):
        """For one pair of goals, or for a batch of them."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= RADIUS

    def observation(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}

    def render(self):
        """A panel for each pair of axes, with the goal in green and the point in red."""
        panels = []
        for first in range(0, len(self.goal), 2):
            axes = [first, min(first + 1, len(self.goal) - 1)]
            panel = np.full((PANEL, PANEL, 3), 215, np.uint8)
            panel[4:-4, 4:-4] = 245
            draw_disc(panel, self.goal[axes], RADIUS, (70, 170, 90))
            for place in self.trail:
                draw_disc(panel, place[axes], 0.02, (150, 150, 160))
            draw_disc(panel, self.position[axes], 0.05, (210, 60, 50))
            panels.append(panel)
        return np.hstack(panels)


def draw_disc(panel, centre, radius, colour):
    x, y = np.rint(PANEL / 2 + UNIT * centre).astype(int)
    size = round(UNIT * radius)
    rows, columns = np.ogrid[-size : size + 1, -size : size + 1]
    panel[y - size : y + size + 1, x - size : x + size + 1][rows**2 + columns**2 <= size**2] = colour
