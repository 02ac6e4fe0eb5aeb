"""The field's envs, by id."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.config.spaces import Repeated
from ray_rl.core.errors import EnvError
from ray_rl.modules.spaces.fixed_size import text_features
from ray_rl.modules.spaces.observations import Observations
from tests.helpers import Rig, decode
from tests.scripted import Sampler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("BabyAI-GoToLocal-v0", {"model": {"conv_filters": [[4, 2, 1]]}}),
        pytest.param("MinAtar/Breakout-v1", {}, marks=pytest.mark.slow),
        ("popgym-AutoencodeEasy-v0", {"model": {"use_lstm": True}}),
        ("LunarLander-v3", {}),
        ("Foraging-2s-8x8-2p-2f-coop-v3", {"env_wrappers": ["agents_from_tuple"]}),
        ("rware-tiny-2ag-v2", {"env_wrappers": ["agents_from_tuple"]}),
    ],
)
def test_it_trains_with_no_python(trainer, env, settings):
    result = trainer(env, horizon=10, **settings).train()
    assert result["episodes_total"] > 0 and result["learners"]["default_policy"]["grad_norm"] > 0


def test_an_id_whose_package_is_missing_names_it(trainer, monkeypatch):
    monkeypatch.setitem(sys.modules, "highway_env", None)
    monkeypatch.delitem(gym.registry, "merge-v0", raising=False)
    with pytest.raises(ray_rl.ConfigError, match="which is not installed: pip install highway-env"):
        trainer("merge-v0")


def test_a_foraging_env_without_its_wrapper_names_it(trainer):
    with pytest.raises(ray_rl.ConfigError, match=r"has 2 agents. Add env_wrappers: \[agents_from_tuple\]"):
        trainer("Foraging-2s-8x8-2p-2f-coop-v3")


def test_minigrids_codes_are_one_hot_and_a_loaded_policy_takes_its_own_observations(trainer, ops):
    run = trainer("MiniGrid-DoorKey-5x5-v0")
    obs, _ = gym.make("MiniGrid-DoorKey-5x5-v0").reset(seed=0)
    observations = run._plan.policies["default_policy"].module_spec.observations
    columns = {name: ops.asarray(column) for name, column in observations.stack([obs]).items()}
    cells = ops.to_numpy(observations.encode(ops, columns)["image"]).reshape(7, 7, -1)
    assert (np.nonzero(cells)[2].reshape(7, 7, 3) == obs["image"] + [0, 11, 17]).all()
    assert ray_rl.load_policy(run.save()).act(obs) in range(7)


def test_minigrids_real_pictures_stay_pictures():
    rig = Rig("MiniGrid-Empty-5x5-v0", env_wrappers=["minigrid.wrappers:RGBImgPartialObsWrapper"])
    assert rig.module_spec.observations.leaves["obs/image"].image


def test_text_keeps_which_words_go_together():
    same, other = (text_features(text) for text in ("Red ball,  blue KEY", "blue ball red key"))
    assert (text_features("red ball blue key") == same).all() and (same != other).any()


def test_a_list_is_padded_and_one_that_is_too_long_is_named(trainer):
    space = spaces.Dict(units=Repeated(spaces.Tuple([spaces.Discrete(3, start=1), spaces.Text(5)]), 2))
    columns = Observations(space).stack([{"units": [(3, "go")]}])
    assert [
        columns[f"obs/units/{name}"].sum() for name in ("length", "items/0/0", "items/0/1", "items/1/0", "items/1/1")
    ] == [1, 2, 1, 0, 0]

    class Growing(Sampler):
        def reset(self, **options):
            self.units = []
            return {"units": []}, {}

        def step(self, action):
            self.units.append((1, "a"))
            return {"units": self.units}, 0, False, False, {}

    run = trainer(lambda: Growing(space, spaces.Discrete(2)))
    assert ray_rl.load_policy(run.save()).observation_space.contains({"units": [(1, "a")]})
    with pytest.raises(EnvError, match=r"step 3 of its episode: .* a list has 3 items, but its max_len is 2"):
        run.train()


@pytest.mark.slow
def test_a_highway_video_shows_its_road(trainer):
    pool = {"record_env": True}
    (video,) = trainer("highway-fast-v0", horizon=2, evaluation_duration=1, evaluation_config=pool).evaluate()["videos"]
    frame = decode(video["path"])[0].astype(int)
    assert abs(np.median(frame) - 100) < 5  # tarmac
    assert (frame.min(2) > 200).any() and (frame[..., 1] - frame[..., 0] > 80).any()  # its lines, and the green car


@pytest.mark.slow
def test_atari_learns_from_clipped_rewards_and_lives_but_reports_the_whole_game():
    rig = Rig(
        "SpaceInvadersNoFrameskip-v4",
        env_wrappers=[{"atari": {"screen_size": 36}}],
        num_envs_per_env_runner=1,
        batch_mode="complete_episodes",
    )
    rollout = rig.report(1)
    steps, (episode,) = rollout.fragments["default_policy"].steps, rollout.episodes
    assert steps["inputs"]["obs"]["obs"].shape[2:] == (4, 36, 36)
    assert (steps["terminated"].sum(), steps["first"].sum(), set(steps["reward"].ravel())) == (3, 1, {0, 1})
    assert episode.total_return >= 5 * steps["reward"].sum() and episode.length == len(steps["reward"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["BreakoutNoFrameskip-v4", "ALE/Breakout-v5"])
def test_an_atari_step_is_four_frames_and_evaluation_plays_all_the_lives(trainer, env):
    class Lives(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {"lives": episode.info["lives"], "frames": episode.info["episode_frame_number"] / episode.length}

    settings = {"num_env_runners": 0, "num_envs_per_env_runner": 1, "evaluation_duration": 1, "callbacks": Lives}
    metrics = trainer(env, env_wrappers=["atari"], **settings).evaluate()["env_runners"]["custom_metrics"]
    assert metrics["lives_max"] == 0 and 4 <= metrics["frames_mean"] < 5.5
