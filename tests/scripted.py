"""Envs and modules whose right answers can be worked out on paper."""

import copy
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import ray_rl


class Counter(gym.Env):
    """Shows its step number plus `offset`, pays 1 a step, and ends after `lengths[vector_index]` steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, config=None):
        self.config = config = {} if config is None else config
        lengths = config.get("lengths", [5])
        self.length = lengths[getattr(config, "vector_index", 0) % len(lengths)]
        self.name = f"{getattr(config, 'worker_index', 0)}.{getattr(config, 'vector_index', 0)}"
        self.t = 0
        self.note("made")

    def note(self, event):
        if "log" in self.config:
            with open(self.config["log"], "a") as log:
                print(event, self.name, os.getpid(), file=log)

    def observe(self):
        return np.array([self.t + self.config.get("offset", 0)], np.float32)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.note(f"seed={seed}")
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        if pause := self.config.get("pause"):
            self.note("step")
            time.sleep(pause)
        obs, reward, over, end = self.observe(), 1.0, self.t >= self.length, self.config.get("end", "terminated")
        if self.t == self.config.get("fail_at"):
            match self.config["fault"]:
                case "observation":
                    obs[0] = np.nan
                case "reward":
                    reward = np.nan
                case "shape":
                    obs = np.zeros(3)
                case "raise":
                    raise RuntimeError("the gearbox broke")
        return obs, reward, over and end != "truncated", over and end != "terminated", {}

    def render(self):
        """Grey, brighter by 20 with each step."""
        self.note("render")
        return np.full((32, 48, 3), 20 * (self.t % 12) + 10, np.uint8) if self.render_mode == "rgb_array" else None

    def close(self):
        self.note("closed")


class Blind(Counter):
    def render(self):
        return None


class Stalls(Counter):
    """Plays one episode, and the replay that checks its seeding, and blocks in the next."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 2 * self.length:
            self.note("stalled")
            time.sleep(600)
        return super().step(action)


def events(log, name):
    """The (env, process id) of each line of a Counter's log that starts with `name`."""
    lines = [line.split() for line in Path(log).read_text().splitlines()]
    return [(env, int(pid)) for event, env, pid in lines if event.startswith(name)]


class Sampler(gym.Env):
    """Gives random observations from any space, and refuses an action outside its own."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.2, False, {}


class Recall(gym.Env):
    """Shows a cue, then three blanks, and pays 1 for naming the cue at the end. Without memory it earns 0.5."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2, float(self.t == 4 and action == self.cue), self.t == 4, False, {}


class Target(gym.Env):
    """One step that pays for being near an action of 7, in a Box from 2 to 10."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(2, 10, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -abs(float(action[0]) - 7), True, False, {}


class CountingCore(ray_rl.RecurrentCore):
    """Its state `n` is the number of steps since the reset, and its output depends on that."""

    def state_specs(self):
        return {"n": ray_rl.Spec("b 1")}

    def init_weights(self, rng):
        return {"kernel": rng.normal(size=(self.input_size + 1, self.size))}

    def step(self, ops, weights, x, state):
        return ops.tanh(ops.concat([x, state["n"]]) @ weights["kernel"]), {"n": state["n"] + 1}


class KnownValue(ray_rl.RLModule):
    """V is -100 on a Counter's first observation and 10 on any other. With `memory`, the steps so far are added."""

    def __init__(self, *spaces_and_size, memory=False):
        super().__init__(*spaces_and_size)
        self.memory = memory

    def init_weights(self, rng):
        return {"logits": np.zeros(self.action_dist_size)}

    def initial_state(self):
        return {"n": np.zeros(())} if self.memory else {}

    def forward_exploration(self, ops, weights, inputs, state):
        obs = inputs["obs"]
        value = ops.to_float(obs[:, 0] > 0) * 110 - 100
        if self.memory:
            value, state = value + state["n"], {"n": state["n"] + 1}
        return {"action_dist_inputs": 0 * obs + weights["logits"], "vf_preds": value}, state


class Flaky(Counter):
    """Has its `fault` in `where`, "step" or "render", on step 3: `times` times in all, counted in its log."""

    def misbehave(self, where):
        if where != self.config.get("where", "step") or self.t != 3 or self.name.startswith("0."):
            return
        if self.name != self.config.get("who", self.name) or len(
            events(self.config["log"], "fault")
        ) >= self.config.get("times", 1):
            return
        self.note("fault")
        match self.config["fault"]:
            case "raise":
                raise RuntimeError("the gearbox broke")
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "block":
                time.sleep(600)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)

    def step(self, action):
        returned = super().step(action)
        self.misbehave("step")
        return returned

    def render(self):
        self.misbehave("render")
        return super().render()


class Painter(gym.Env):
    """Pays a random whole reward up to 9 at each step, plus the action, and paints that into the next frame."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, config=None):
        self.config = config or {}
        self.renders = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.config.get("ignores_seed") else seed)
        self.t, self.reward = 0, 0
        return self.observe(), {}

    def observe(self):
        return np.array([0 if self.config.get("blind") else self.reward], np.float32)

    def step(self, action):
        self.t, self.reward = self.t + 1, int(self.np_random.integers(10)) + int(action)
        return self.observe(), float(self.reward), self.t == self.config.get("length", 8), False, {}

    def render(self):
        if "log" in self.config:
            with open(self.config["log"], "a") as log:
                print("render", "-", os.getpid(), file=log)
        return np.full((32, 48, 3), 20 * self.reward + 10, np.uint8)
