"""Datasets that `ray-rl evaluate` writes, as Minari reads them, and datasets that are not what they should be."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.datasets import recorded
from tests.helpers import assert_close
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, Sampler


class Camera(gym.Env):
    """It draws noise into one buffer, and pays its lever. Every second episode is truncated."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (40, 40, 3), np.uint8), pair=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1, (1,))])
    )
    action_space = spaces.Dict(move=spaces.Discrete(4, start=2), lever=spaces.Box(5, 7, (1,)))

    def __init__(self):
        self.image, self.episodes = np.zeros((40, 40, 3), np.uint8), 0

    @staticmethod
    def picture(t):
        return np.random.default_rng(t).integers(256, size=(40, 40, 3), dtype=np.uint8)

    def observe(self):
        self.image[:] = self.picture(self.t)
        return {"image": self.image, "pair": (self.t, np.float32([0.5]))}

    def reset(self, *, seed=None, options=None):
        self.t, self.episodes = 0, self.episodes + 1
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over, truncated = self.t == 3, bool(self.episodes % 2)
        return self.observe(), float(action["lever"][0]), over and not truncated, over and truncated, {}


def test_minari_reads_back_dict_spaces_images_and_both_kinds_of_end(trainer):
    path = trainer(Camera, num_envs_per_env_runner=1).save()
    result = evaluate_checkpoint(path, {"env": Camera, "explore": True}, episodes=4, dataset="kept")
    dataset = minari.MinariDataset("kept/data")
    assert (dataset.observation_space, dataset.action_space) == (Camera.observation_space, Camera.action_space)
    assert (dataset.total_episodes, dataset.total_steps) == (4, 12)
    for episode in dataset:
        assert_close(episode.observations["image"], np.stack([Camera.picture(t) for t in range(4)]), 0)
        assert episode.observations["pair"][0].tolist() == [0, 1, 2, 3]
        assert_close(episode.rewards, episode.actions["lever"][:, 0])
        assert set(episode.actions["move"]) <= {2, 3, 4, 5}
    ends = sorted((each.terminations.tolist(), each.truncations.tolist()) for each in dataset)
    assert ends == [([0, 0, 0], [0, 0, 1])] * 2 + [([0, 0, 1], [0, 0, 0])] * 2
    assert np.mean([each.rewards.sum() for each in dataset]) == pytest.approx(result["episode_reward_mean"])
    assert trainer(algorithm="BC", input="kept").train()["timesteps_total"] >= 128


def test_in_minaris_own_folder_it_has_an_id_and_recovers_its_env(trainer, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    path = trainer("CartPole-v1", env_config={"max_episode_steps": 4}).save()
    assert (
        "Dataset: minari/mine/poles-v2"
        in invoke("evaluate", path, "--episodes", "3", "--dataset", "minari/mine/poles-v2").output
    )
    dataset = minari.load_dataset("mine/poles-v2")
    env = dataset.recover_environment()
    assert (dataset.id, dataset.total_steps, env.spec.max_episode_steps) == ("mine/poles-v2", 12, 4)
    assert "mine/poles-v2" in minari.list_local_datasets()
    assert trainer("CartPole-v1", algorithm="BC", input="mine/poles-v2").train()["timesteps_total"] >= 128


def test_a_dataset_is_never_written_over_anything_or_of_several_agents(trainer):
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match="taken already exists"):
        evaluate_checkpoint(trainer("CartPole-v1").save(), {}, dataset="taken")
    with pytest.raises(ConfigError, match="has several agents, but a Minari dataset has one"):
        evaluate_checkpoint(trainer(Turns).save(), {"env": Turns}, dataset="new")
    assert ([path.name for path in Path("taken").iterdir()], Path("new").exists()) == (["notes.txt"], False)


@pytest.mark.parametrize(
    ("folder", "message"),
    [("minari/poles", "path is its id"), ("minari/my.poles-v0", "path is its id"), ("file/poles-v0", "cannot be made")],
)
def test_a_folder_that_cannot_be_a_dataset_is_refused_before_any_episode(trainer, monkeypatch, folder, message):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    Path("file").touch()
    with pytest.raises(ConfigError, match=message):
        evaluate_checkpoint(trainer("CartPole-v1").save(), {}, dataset=folder)
    assert minari.list_local_datasets() == {}


def edit_metadata(data, **changes):
    stored = json.loads((data / "metadata.json").read_text()) | changes
    (data / "metadata.json").write_text(json.dumps({key: value for key, value in stored.items() if value is not None}))


def edit_episode(data, key, change):
    with h5py.File(data / "main_data.hdf5", "a") as file:
        values = change(file["episode_7"].pop(key)[:])
        file["episode_7"][key] = values


def with_value(value):
    return lambda array: np.concatenate([array[:2], np.full_like(array[2:], value)])


DAMAGE = {
    "there is no folder .* downloads nothing": lambda data: shutil.rmtree(data.parent),
    "is no Minari dataset, or a damaged one": lambda data: (data / "metadata.json").unlink(),
    "cannot be read, at its metadata": lambda data: (data / "metadata.json").write_text("{"),
    "does not give its spaces": lambda data: edit_metadata(data, observation_space=None),
    "is empty": lambda data: edit_metadata(data, total_episodes=0, total_steps=0),
    "cannot be read, at episode 0": lambda data: (data / "main_data.hdf5").write_bytes(b"\x89HDF"),
    "cannot be read, at episode 12": lambda data: edit_metadata(data, total_episodes=13),
    "episode 7.*5 observations, 5 actions": lambda data: edit_episode(data, "observations", lambda array: array[:-1]),
    "episode 7, step 2: .*NaN": lambda data: edit_episode(data, "observations", with_value(np.nan)),
    "episode 7, step 2: the reward is NaN": lambda data: edit_episode(data, "rewards", with_value(np.nan)),
    "episode 7, step 2: the action is not in Discrete": lambda data: edit_episode(data, "actions", with_value(2)),
    "episode 7, step 2: the episode is marked as ended": lambda data: edit_episode(data, "truncations", with_value(1)),
    "episode 7, step 2: .* has more steps": lambda data: edit_episode(data, "terminations", with_value(1)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_dataset_that_is_missing_damaged_or_empty_is_named(trainer, message):
    folder = recorded(Counter())
    DAMAGE[message](Path(folder, "data"))
    with pytest.raises(ConfigError, match=message):
        trainer(Counter, algorithm="BC", input=folder).train()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Sampler(spaces.Box(0, 1, (2,)), spaces.Discrete(2)), "observation"),
        (lambda: Sampler(Counter.observation_space, spaces.Discrete(3)), "action"),
        (Turns, "several agents"),
    ],
)
def test_a_dataset_of_other_spaces_than_the_envs_is_refused(trainer, env, message):
    with pytest.raises(ConfigError, match=message):
        trainer(env, algorithm="BC", input=recorded(Counter()))
