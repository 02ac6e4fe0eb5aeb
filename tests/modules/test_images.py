"""Images mean the same whatever their type and range."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.modules.spaces.observations import Observations
from tests.algorithms.quick import reaches
from tests.helpers import assert_close
from tests.scripted import Sampler


class Dot(gym.Env):
    """Which half of the board is the dot in?"""

    action_space = spaces.Discrete(2)

    def __init__(self, low=0, high=1, dtype="uint8", dot=None, side=10):
        self.observation_space = spaces.Box(low, high, (side, side, 3), dtype)
        self.blank, self.dot, self.side = max(low, 0) if dot else low, dot or high, side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.full(self.observation_space.shape, self.blank, self.observation_space.dtype)
        row, self.column = self.np_random.integers(self.side, size=2)
        self.board[row, self.column] = self.dot
        return self.board, {}

    def step(self, action):
        return self.board, float(action == (2 * self.column >= self.side)), True, False, {}


RANGES = [(0, 1, "uint8"), (0, 255, "uint8"), (0, 255, "float32"), (0, 65535, "uint16"), (0, 1, "bool")]
RANGES += [(0, 0.001, "float64"), (1000, 1001, "float32"), (0, 9, "int64"), (-9, -1, "int8")]


@pytest.mark.parametrize(("low", "high", "dtype"), RANGES)
def test_the_built_in_module_sees_0_and_1(ops, low, high, dtype):
    env = Dot(low, high, dtype)
    observations, board = Observations(env.observation_space, by_bounds=True), env.reset(seed=0)[0]
    seen = ops.to_numpy(observations.encode(ops, tree.apply(ops.asarray, observations.stack([board]))))
    assert_close(seen[0], (board == board.max()).astype(float), 1e-6)


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 1, "uint8"), (0, 65535, "uint16")])
def test_the_dot_is_found(trainer, low, high, dtype):
    config = {"env_config": {"low": low, "high": high, "dtype": dtype}, "evaluation_duration": 100}
    run = trainer(Dot, **config, model={"fcnet_hiddens": [32]}, train_batch_size=512, num_epochs=8, lr=2e-3)
    assert reaches(run, 0.96, iterations=6)


def seen(space, image, **options):
    observations = Observations(space, **options)
    return observations.encode(NUMPY, observations.stack([image]))[0]


def test_each_channel_has_its_own_range_and_signed_or_unbounded_images_are_left_alone():
    high = np.broadcast_to(np.float32([255, 10, np.inf]), (8, 8, 3))
    depth = spaces.Box(np.zeros_like(high), high)
    assert_close(seen(depth, np.full((8, 8, 3), 5), by_bounds=True)[0, 0], np.array([5 / 255, 0.5, 5]))
    loose = spaces.Box(-1e6, 1e6, (8, 8, 3)), spaces.Box(-32768, 32767, (8, 8, 3), np.int16)
    for space in (spaces.Box(-1, 1, (8, 8, 3)), spaces.Box(0, np.inf, (8, 8, 3), np.int32), *loose):
        assert_close(seen(space, np.ones((8, 8, 3)), by_bounds=True), np.ones((8, 8, 3)))


def test_shrinking_a_board_of_few_levels_does_not_round_its_dot_away():
    env = Dot(side=32)
    assert seen(env.observation_space, env.reset(seed=0)[0], by_bounds=True, max_image_size=8).max() == 1 / 16


@pytest.mark.parametrize(
    ("high", "dtype", "brightest"), [(1, "uint8", 1), (5, "uint8", 1), (255, "uint8", 1), (200, "float32", 200)]
)
def test_your_own_tokenizer_gets_bytes_scaled_by_their_bounds_and_other_images_as_they_are(
    trainer, high, dtype, brightest
):
    largest = []

    class Spy(torch.nn.Flatten):
        def forward(self, image):
            largest.append(float(image.max()))
            return super().forward(image)

    trainer(Dot, env_config={"high": high, "dtype": dtype}, model={"tokenizer": Spy()}).train()
    assert max(largest) == pytest.approx(brightest)


class Brightness(ray_rl.RLModule):
    """Its action is the sum of the image that it sees."""

    def init_weights(self, rng):
        return {"unused": np.zeros(1)}

    def forward_exploration(self, ops, weights, inputs, state):
        total = ops.sum(ops.reshape(inputs["obs"], (-1, 8 * 8 * 3)), axis=1)[:, None] + 0 * weights["unused"]
        return {"action_dist_inputs": ops.concat([total, 0 * total]), "vf_preds": total[:, 0]}, state


def test_your_own_module_sees_a_board_as_0_and_1_unless_it_was_stored_dividing_by_255(trainer):
    def env():
        return Sampler(spaces.Box(0, 1, (8, 8, 3), np.uint8), spaces.Box(-np.inf, np.inf, (1,)))

    def seen(path):
        return ray_rl.load_policy(path, rl_module=Brightness).act(np.ones((8, 8, 3), np.uint8)).item()

    path = trainer(env, rl_module=Brightness).save()
    assert seen(path) == 192
    file = Path(path, "checkpoint.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 3}))
    restored = trainer(env, checkpoint=path, rl_module=Brightness).save()
    assert [seen(path), seen(restored)] == pytest.approx([192 / 255] * 2)


def test_a_stored_policy_keeps_the_scaling_that_it_was_trained_with(trainer):
    def env(high):
        return lambda: Sampler(spaces.Box(0, high, (8, 8, 3), np.uint8), spaces.Box(-1, 1, (2,)))

    def action(path):
        return ray_rl.load_policy(path).act(np.ones((8, 8, 3), np.uint8))

    path, by_255 = trainer(env(1)).save(), action(trainer(env(255)).save())
    assert_close(action(trainer(env(255), checkpoint=path).save()), action(path), 0)
    assert np.abs(action(path)).max() > 100 * np.abs(by_255).max()
    manifest = json.loads(Path(path, "checkpoint.json").read_text()) | {"format": 2}
    del manifest["policies"][0]["blueprint"]["image_scaling"]
    Path(path, "checkpoint.json").write_text(json.dumps(manifest))
    assert_close([action(path), action(trainer(env(1), checkpoint=path).save())], [by_255] * 2, 0)


@pytest.mark.parametrize(
    ("config", "warned"),
    [({"high": 255, "dot": 1}, True), ({"high": np.inf, "dot": 255, "dtype": "float32"}, True), ({"high": 255}, False)],
)
def test_bounds_that_are_far_from_the_images_values_are_warned_of(trainer, caplog, config, warned):
    trainer(Dot, env_config=config)
    assert ("Images are scaled by those bounds" in caplog.text) == warned
