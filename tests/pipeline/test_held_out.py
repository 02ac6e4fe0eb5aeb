"""An episode stays on its side of the split, whatever is added to the dataset."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.learners.worker import LearnerWorker
from ray_rl.storage.checkpoint import MANIFEST
from ray_rl.storage.datasets import open_dataset
from ray_rl.storage.datasets.split import split_episodes
from tests.datasets import recorded


class Numbered(gym.Env):
    """Every observation is the episode's seed, and the lengths vary with it."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.obs, self.left = np.float32([seed]), 2 + seed**2 % 23
        return self.obs, {}

    def step(self, action):
        self.left -= 1
        return self.obs, 0.0, not self.left, False, {}


def grow(data, episodes):
    shutil.copytree(recorded(Numbered(), episodes=episodes), data, dirs_exist_ok=True)


def sides(run):
    """The episodes that the learner is given to learn from, and to validate on."""
    weights = run._workers.learner.call(LearnerWorker.weights, 0, 0)[DEFAULT_POLICY]
    ask = run._workers.env_runners.ask
    readings = ask(0, "read", 0, 2000, weights), ask(0, "read_held_out", weights)
    steps = [reading.fragment.steps for reading in readings]
    return [set(each["inputs"]["obs"]["obs"][each["valid"]].ravel().tolist()) for each in steps]


def test_an_episode_keeps_its_side_when_the_dataset_grows(trainer):
    data = recorded(Numbered(), episodes=50)
    run = trainer(algorithm="BC", input=data)
    run.train()
    (learned, held_out), path = sides(run), run.save()
    grow(data, 70)
    for later in (trainer(checkpoint=path), trainer(algorithm="BC", input=data, seed=1)):
        now_learned, now_held_out = sides(later)
        assert learned < now_learned and held_out < now_held_out
        assert sorted([*now_learned, *now_held_out]) == list(range(70))


@pytest.mark.parametrize("episodes", [50, 60])
def test_a_shuffled_split_of_unknown_size_is_found_from_the_steps_that_were_read(trainer, episodes):
    data = recorded(Numbered(), episodes=50)
    run = trainer(algorithm="BC", input=data, validation_shuffled="auto", min_sample_timesteps_per_iteration=1000)
    run.train()
    (learned, held_out), path = sides(run), Path(run.save())
    assert held_out == set(np.random.default_rng(0).permutation(50)[:5])
    manifest = json.loads((path / MANIFEST).read_text())
    manifest["settings"]["validation_shuffled"] = "auto"
    (path / MANIFEST).write_text(json.dumps(manifest))
    grow(data, episodes)
    now_learned, now_held_out = sides(trainer(checkpoint=path))
    assert learned <= now_learned and held_out <= now_held_out


@pytest.mark.parametrize("change", [{"validation_fraction": 0.3}, {"validation_shuffled": 20}])
def test_a_change_that_would_hold_out_learned_episodes_is_refused(trainer, change):
    run = trainer(algorithm="BC", input=recorded(Numbered(), episodes=20), validation_fraction=0.2)
    run.train()
    with pytest.raises(ConfigError, match="would hold out episodes that it has learned from"):
        trainer(checkpoint=run.save(), **change)
    assert sides(trainer(checkpoint=run.save(), validation_fraction=0.1))[1] < sides(run)[1]


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5, 0.99])
def test_any_dataset_has_close_to_its_share_held_out_and_some_on_each_side(fraction):
    for episodes in (*range(2, 300), 100_000):
        split = split_episodes(episodes, fraction, shuffled=0)
        assert len(split.learned) and len(split.held_out)
        assert abs(len(split.held_out) - fraction * episodes) < 4
    assert np.mean(split.held_out % 2) == pytest.approx(0.5, abs=0.01)


def test_the_fingerprint_follows_the_contents_and_not_the_place():
    data = recorded(Numbered(), episodes=10)
    shutil.copytree(data, "copy")
    others = recorded(Numbered(), episodes=11), recorded(Numbered(), lambda obs: 0, episodes=10)
    assert open_dataset(data).fingerprint() == open_dataset("copy").fingerprint()
    assert len({open_dataset(each).fingerprint() for each in (data, *others)}) == 3
