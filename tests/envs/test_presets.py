"""The presets on spaces and games beyond the usual ones."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.envs.wrappers.atari import atari
from ray_rl.envs.wrappers.observations import flatten, frame_stack
from tests.env_runners.test_multi_agent import ONE
from tests.envs.test_wrappers import OnlyTheLast
from tests.helpers import Rig
from tests.multi_agent_envs import Comings

gym.register_envs(ale_py)


class Shows(gym.Env):
    action_space = spaces.Discrete(3)

    def __init__(self, space, observations):
        self.observation_space, self.observations = space, iter(observations)

    def reset(self, **options):
        return next(self.observations), {}

    def step(self, action):
        return next(self.observations), 0.0, False, False, {}


def test_frame_stack_makes_choices_one_hot():
    env = frame_stack(Shows(spaces.Discrete(3, start=1), [1, 3, 2, 0]), num_frames=2)
    seen = [env.reset()[0], env.step(0)[0], env.reset()[0]]
    assert np.array(seen).tolist() == [[0, 0, 0, 1, 0, 0], [1, 0, 0, 0, 0, 1], [0, 0, 0, 0, 1, 0]]
    with pytest.raises(ValueError, match="the observation 0 is not in Discrete"):
        env.step(0)


def test_frame_stack_stacks_each_part_and_shows_the_latest_mask_and_text():
    pair = spaces.Tuple([spaces.Box(0, 9, ()), spaces.MultiBinary(1)])
    space = spaces.Dict(action_mask=spaces.MultiBinary(3), pair=pair, say=spaces.Text(5))
    given = [{"action_mask": np.eye(3, dtype=np.int8)[t], "pair": (t + 4, [1]), "say": "ab"[t]} for t in range(2)]
    env = frame_stack(Shows(space, given), num_frames=3)
    env.reset()
    obs = env.step(0)[0]
    assert [part.tolist() for part in obs["pair"]] == [[0, 4, 5], [0, 1, 1]]
    assert (obs["action_mask"].tolist(), obs["say"]) == ([0, 1, 0], "b")
    assert env.observation_space.contains(obs)


@pytest.mark.parametrize(("env", "without_illegal_moves"), [(OnlyTheLast, 1), ("tictactoe_v3", 0)])
def test_a_mask_still_applies_under_frame_stack(trainer, env, without_illegal_moves):
    assert trainer(env, env_wrappers=["frame_stack"]).train()["episode_reward_mean"] == without_illegal_moves


def test_each_tictactoe_player_sees_its_own_earlier_board():
    steps = Rig("tictactoe_v3", env_wrappers=[{"frame_stack": {"num_frames": 2}}], **ONE).fragment(5).steps
    boards = steps["inputs"]["obs"]["obs/observation"][:2, 1]
    assert [[board[..., :2].sum(), board[..., 2:].sum()] for board in boards] == [[0, 1], [1, 3]]


def test_stacked_minigrid_cells_are_still_codes():
    leaf = Rig("MiniGrid-Empty-5x5-v0", env_wrappers=["frame_stack"]).module_spec.observations.leaves["obs/image"]
    assert leaf.choices[:12] == (11, 6, 4) * 4


def test_the_mask_in_the_info_wins_after_flatten_too():
    class Both(OnlyTheLast):
        def reset(self, **options):
            return super().reset()[0], {"action_mask": np.int8([1, 0, 0])}

    assert flatten(Both()).reset()[1]["action_mask"].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("preset", "space", "message"),
    [
        ("frame_stack", spaces.Text(5), "env_wrappers: frame_stack stacks arrays and choices"),
        ("flatten", spaces.Sequence(spaces.Discrete(2)), "env_wrappers: flatten cannot flatten"),
        ({"frame_stack": {"num_frames": 10_000}}, spaces.Box(0, 1, (100, 100)), "100,000,000 numbers.*num_frames"),
    ],
)
def test_a_preset_that_does_not_suit_an_agent_is_not_the_envs_fault(trainer, preset, space, message):
    class Odd(Comings):
        def observation_space(self, agent):
            return space

    with pytest.raises(ConfigError, match=message):
        trainer(Odd, env_wrappers=[preset])


@pytest.mark.parametrize(
    ("env", "config"), [("ALE/Backgammon-v5", {}), ("ALE/Breakout-v5", {"continuous": True})], ids=["no NOOP", "Box"]
)
def test_atari_trains_games_whose_action_0_is_no_rest(trainer, env, config):
    wrappers = [{"atari": {"screen_size": 36}}]
    run = trainer(env, env_config=config, env_wrappers=wrappers, num_env_runners=0, horizon=8, **ONE)
    assert run.train()["episode_len_mean"] == 8


def test_continuous_atari_starts_after_a_random_wait_and_serves_the_ball():
    env = atari(gym.make("BreakoutNoFrameskip-v4", continuous=True))
    starts = {env.reset(seed=0 if not number else None)[1]["episode_frame_number"] for number in range(8)}
    assert len(starts) > 3 and max(starts) <= 30 + 4
    assert min(env.step(np.zeros(3, np.float32))[4]["lives"] for _ in range(100)) < 5  # so the ball was in play


@pytest.mark.parametrize(
    ("config", "keywords", "message"),
    [
        ({"obs_type": "ram"}, {}, "Leave it out for obs_type ram"),
        ({"sound_obs": True}, {}, "or with sound_obs"),
        ({}, {"noop_max": -1}, "needs noop_max from 0"),
        ({}, {"screen_size": 10**5}, "needs screen_size from 1 to 1,000"),
        ({}, {"num_frames": 0}, "needs num_frames from 1"),
    ],
)
def test_atari_says_what_it_cannot_do(config, keywords, message):
    with pytest.raises(ConfigError, match=message):
        atari(gym.make("ALE/Pong-v5", **config), **keywords)
