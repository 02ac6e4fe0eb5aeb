"""A thousand drones in one torch simulator, each of which must fly to its target and hover there.

It is written as GPU simulators are. It takes and gives tensors, writes over its own buffers, and resets an env in the
step that ends its episode, so that the final observation is never seen.

python examples/batched_sim.py
"""

import gymnasium as gym
import numpy as np
import torch
from PIL import Image, ImageDraw

import ray_rl

STEP_S = 0.05
STEPS = 100  # in an episode, at most
GRAVITY = 9.8
TORQUE = 10.0  # the angular acceleration from a unit of difference between the rotors
DRAG = 1.0
SPIN_DRAG = 4.0
WALL = 3.0  # metres from the middle. A drone that gets there has crashed
NEAR = 0.25  # metres from the target, within which an episode ends in success
PIXELS = 320


class Hover:
    """Each of two rotors gives from none to all of the drone's weight. A step pays up to 1, for being at the target."""

    metadata = {"autoreset_mode": "SameStep", "render_fps": 1 / STEP_S}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (9,))
    single_action_space = gym.spaces.Box(-1, 1, (2,))
    max_episode_steps = STEPS

    def __init__(self, num_envs: int = 1024, device: str = "cpu") -> None:
        self.num_envs = num_envs
        self.device = device
        self.generator = torch.Generator(device)
        self.state = torch.zeros(num_envs, 8, device=device)
        self.position, self.target, self.velocity, self.tilt, self.spin = self.state.split([2, 2, 2, 1, 1], 1)
        self.steps = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self.obs = torch.zeros(num_envs, 9, device=device)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        self.begin(torch.ones(self.num_envs, dtype=torch.bool, device=self.device))
        return self.observe(), {}

    def step(self, actions: torch.Tensor):
        left, right = (actions.clamp(-1, 1) + 1).div(2).split(1, 1)
        upward = torch.cat([-self.tilt.sin(), self.tilt.cos()], 1)
        self.spin += STEP_S * (TORQUE * (right - left) - SPIN_DRAG * self.spin)
        self.tilt += STEP_S * self.spin
        self.velocity += STEP_S * (GRAVITY * (left + right) * upward - DRAG * self.velocity)
        self.velocity[:, 1] -= STEP_S * GRAVITY
        self.position += STEP_S * self.velocity
        self.steps += 1

        distance = (self.target - self.position).norm(dim=1)
        crashed = self.position.abs().amax(1) > WALL
        timed_out = self.steps == STEPS
        info = {"distance": distance, "is_success": distance < NEAR}
        self.begin(crashed | timed_out)
        return self.observe(), torch.exp(-distance), crashed, timed_out, info

    def begin(self, flags: torch.Tensor) -> None:
        places = torch.rand(int(flags.sum()), 4, generator=self.generator, device=self.device)
        self.state[flags] = 0
        self.state[flags, :4] = WALL * (places - 0.5)
        self.steps[flags] = 0

    def observe(self) -> torch.Tensor:
        parts = [self.position, self.target - self.position, self.velocity, self.tilt.sin(), self.tilt.cos(), self.spin]
        return torch.cat(parts, 1, out=self.obs)

    def render(self, env_index: int = 0) -> np.ndarray:
        def pixel(point: np.ndarray) -> tuple[float, ...]:
            return tuple(PIXELS / 2 * (1 + point * [1, -1] / WALL))

        position, target, _, (tilt, _) = self.state[env_index].cpu().numpy().reshape(4, 2)
        arm = 0.3 * np.array([np.cos(tilt), np.sin(tilt)])
        image = Image.new("RGB", (PIXELS, PIXELS), "white")
        draw = ImageDraw.Draw(image)
        draw.ellipse([pixel(target + NEAR * np.array([-1, 1])), pixel(target + NEAR * np.array([1, -1]))], "palegreen")
        draw.line([pixel(position - arm), pixel(position + arm)], "black", width=5)
        return np.asarray(image)


if __name__ == "__main__":
    config = {
        "env": Hover(num_envs=1024),
        "info_metrics": {"distance": "last"},
        "evaluation_interval": 10,
        "evaluation_duration": 100,
        "evaluation_config": {"record_env": True},
        "stop": {"evaluation/env_runners/success_rate": 0.95, "num_env_steps_sampled_lifetime": 3_000_000},
    }
    with ray_rl.Trainer(config) as trainer:
        trainer.fit()
