"""Recording multi-agent envs."""

from pathlib import Path

import numpy as np
import pettingzoo
import pytest
import supersuit

from ray_rl.envs import pettingzoo_ids
from tests.helpers import decode, painted_steps
from tests.multi_agent_envs import Comings, Turns


@pytest.mark.parametrize(("env", "steps"), [(Turns, 5), (Comings, 10)])
def test_both_pools_record_one_frame_for_each_step_and_none_for_clean_up(trainer, local_mode, env, steps):
    result = trainer(env, local_mode=local_mode, num_env_runners=1, record_env="videos", evaluation_interval=1).train()
    for (video,) in (result["env_runners"]["videos"], result["evaluation"]["videos"]):
        assert painted_steps(video["path"]) == list(range(steps + 1))
        assert video["episode_return"] == result["episode_reward_mean"]


def test_training_alone_records_when_evaluation_is_told_not_to(trainer):
    result = trainer(Turns, monitor=True, evaluation_interval=1, evaluation_config={"record_env": False}).train()
    assert (len(result["env_runners"]["videos"]), result["evaluation"]["videos"]) == (1, [])


def test_a_game_that_cannot_render_is_reported_at_start_up(trainer, caplog):
    class Dark(Turns):
        def render(self):
            raise NotImplementedError

    run = trainer(Dark, record_env=True)
    assert "VideoError: Dark has no render()" in caplog.text
    assert run.train()["env_runners"]["videos"] == []


def pistonball():
    env = pettingzoo.make("parallel", "butterfly/pistonball-v6", n_pistons=6, max_cycles=12)
    env = supersuit.resize_v1(supersuit.color_reduction_v0(env, mode="B"), 84, 84)
    return supersuit.frame_stack_v1(env, 3)


def space_invaders():
    roms = Path(pytest.importorskip("ale_py").__file__).parent / "roms"
    env = pettingzoo.make("aec", "atari/space_invaders-v2", auto_rom_install_path=str(roms), max_cycles=160)
    env = supersuit.frame_skip_v0(supersuit.sticky_actions_v0(supersuit.max_observation_v0(env, 2), 0.25), 4)
    env = supersuit.resize_v1(supersuit.color_reduction_v0(env), 84, 84)
    return supersuit.agent_indicator_v0(supersuit.frame_stack_v1(supersuit.clip_reward_v0(env), 4))


def spread_in_rllibs_wrapper():
    import mpe2  # noqa: F401
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    return ParallelPettingZooEnv(pettingzoo.make("parallel", "mpe/simple_spread-v4", max_cycles=10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "env_config"),
    [
        (pistonball, {}),
        ("sisl/pursuit-v6", {"max_cycles": 12}),
        ("simple_spread_v4", {"continuous_actions": True}),
        ("classic/tictactoe-v3", {}),
        (space_invaders, {}),
        (spread_in_rllibs_wrapper, {}),
    ],
)
def test_a_remote_evaluator_records_real_frames_of_real_envs(trainer, env, env_config):
    pool = {"record_env": True, "record_episodes": 2, "explore": True}
    settings = {"num_env_runners": 0, "train_batch_size": 8, "evaluation_interval": 1, "evaluation_duration": 2}
    evaluation = trainer(env, env_config=env_config, local_mode=False, evaluation_config=pool, **settings).train()[
        "evaluation"
    ]
    assert sum(video["frames"] - 1 for video in evaluation["videos"]) == 2 * evaluation["episode_len_mean"]
    for video in evaluation["videos"]:
        frames = decode(video["path"]).astype(int)
        assert (len(frames), video["node_id"] == "local") == (video["frames"], False)
        assert frames[-1].std() > 10
        assert (np.abs(frames[-1] - frames[0]) > 60).sum() > 100  # something moved


def test_ids_are_found_in_a_pettingzoo_that_has_no_registry(trainer, monkeypatch):
    monkeypatch.delattr(pettingzoo, "parallel_registry")
    assert {"butterfly/pistonball-v6", "mpe/simple_spread-v4"} <= pettingzoo_ids.known_ids().keys()
    assert trainer("tictactoe_v3").train()["episodes_total"] > 0
