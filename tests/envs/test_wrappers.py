"""`env_wrappers`, its presets, and the settings that end episodes."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.core.errors import EnvError
from ray_rl.storage.checkpoint import MANIFEST
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.helpers import Rig, events_closed, painted_steps
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter

ONE_ENV = {"num_envs_per_env_runner": 1}


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor=2, shift=0):
        super().__init__(env)
        self.factor, self.shift = factor, shift

    def reward(self, reward):
        return self.factor * reward + self.shift


class Pair(gym.Env):
    """Two agents in Tuples. Each is paid its own action, for three steps."""

    observation_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 9, (1,))])
    action_space = spaces.Tuple([spaces.Discrete(1, start=1), spaces.Discrete(1, start=10)])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return (0, np.zeros(1)), {}

    def step(self, action):
        self.t += 1
        return (self.t, np.full(1, self.t)), list(action), [self.t >= 2, self.t == 3], False, {}


def test_they_apply_in_order_in_training_evaluation_and_check_env(trainer, local_mode):
    wrappers = [{"tests.envs.test_wrappers:Scaled": {"shift": 1}}, Scaled]
    run = trainer(
        Counter, env_wrappers=wrappers, local_mode=local_mode, num_env_runners=1, evaluation_config={"record_env": True}
    )
    evaluation = run.evaluate()
    assert run.train()["episode_reward_mean"] == evaluation["episode_reward_mean"] == 5 * 6
    assert painted_steps(evaluation["videos"][0]["path"]) == list(range(6))
    assert evaluate_checkpoint(run.save(), {}, trust_code=True)["episode_reward_mean"] == 5 * 6
    assert (
        "from 2 to 2"
        in invoke("check-env", "tests.scripted:Counter", "env_wrappers=[tests.envs.test_wrappers:Scaled]").output
    )


def test_evaluation_may_have_its_own(trainer):
    run = trainer(Counter, env_wrappers=Scaled, evaluation_config={"env_wrappers": []})
    assert (run.train()["episode_reward_mean"], run.evaluate()["episode_reward_mean"]) == (10, 5)


def test_a_checkpoint_brings_back_presets_and_gymnasiums_wrappers(trainer):
    wrappers = [
        {gym.wrappers.TimeLimit: {"max_episode_steps": 3}},
        "gymnasium.wrappers:FlattenObservation",
        "frame_stack",
    ]
    path = trainer("CartPole-v1", env_wrappers=wrappers).save()
    assert (
        trainer(checkpoint=path).train()["episode_len_mean"] == evaluate_checkpoint(path, {})["episode_len_mean"] == 3
    )


@pytest.mark.parametrize(
    "stored",
    [
        {"env_wrappers": ["this:s"]},
        {"env_wrappers": "this:s"},
        {"env_wrappers": [{"this:s": {"a": 1}}]},
        {"env_wrappers": {"$tuple": ["this:s"]}},
        {"env_wrappers": [{"$items": [["this:s", {}]]}]},
        {"env_wrappers": [{"gymnasium.wrappers:RecordVideo": {"video_folder": "a"}}]},
        {"env_wrappers": [{"gymnasium.wrappers:TransformReward": {"func": {"$import": "this:s"}}}]},
        {"evaluation_config": {"env_wrappers": ["this:s"]}},
        {"callbacks": ["this:s"]},
        {"callbacks": [{"on_episode_end": ["this:s"]}]},
        {"callbacks_on_episode_end": "this:s"},
    ],
)
def test_other_stored_wrappers_and_callbacks_are_imported_only_when_trusted(trainer, stored):
    path = Path(trainer("CartPole-v1").save())
    manifest = json.loads((path / MANIFEST).read_text())
    (path / MANIFEST).write_text(json.dumps(manifest | {"settings": manifest["settings"] | stored}))
    with pytest.raises(ConfigError, match="with trust_code=True"):
        trainer(checkpoint=path)


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (["atarri"], "Did you mean 'atari'"),
        (["atari"], "atari is for ALE's games, not for Counter"),
        ([{"frame_stack": {"frames": 2}}], "frame_stack cannot be given {'frames': 2}"),
        ([{"frame_stack": {"num_frames": 10**9}}], "needs num_frames from 1 to 10,000"),
        ([{"flatten": {}, "atari": {}}], "Each is one name"),
        ([{"flatten": {"agents": ["a"]}}], "the env has only one"),
        (["agents_from_tuple"], "needs Tuples of observations and of actions"),
        ([lambda env: None], "should return an env, not None"),
        ([lambda env: 1 / 0], "(?s)could not wrap the env.*ZeroDivisionError"),
    ],
)
def test_a_wrong_wrapper_is_named_and_its_env_closed(trainer, wrappers, message):
    Path("log").touch()
    with pytest.raises(ConfigError, match=message):
        trainer(Counter, env_config={"log": "log"}, env_wrappers=wrappers)
    events_closed("log")


def test_frame_stack_and_previous_steps_show_the_past_of_this_episode_only():
    wrappers = [{"frame_stack": {"num_frames": 3}}, {"previous_steps": {"actions": 1, "rewards": 2}}]
    steps = Rig(Counter, env_config={"lengths": [3], "offset": 1}, env_wrappers=wrappers, **ONE_ENV).fragment(4).steps
    obs = {name: column[:, 0].tolist() for name, column in steps["inputs"]["obs"].items()}
    assert obs["obs/observation"] == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 1]]
    assert obs["obs/prev_rewards"] == [[0, 0], [0, 1], [1, 1], [0, 0]]
    assert obs["obs/prev_actions"] == [[0, 0], *np.eye(2)[steps["action"][:2, 0]].tolist(), [0, 0]]


def test_each_agent_has_a_past_of_its_own_turns():
    wrappers = [{"frame_stack": {"num_frames": 2}}, {"previous_steps": {"actions": 0}}, "flatten"]
    steps = Rig(Turns, env_wrappers=wrappers, **ONE_ENV).fragment(5).steps
    # b sees [its number, its turns] twice, and then the two moves' pay since its last turn.
    assert steps["inputs"]["obs"]["obs"][:2, 1].tolist() == [[0, 0, 1, 0, 0], [1, 0, 1, 1, 2]]


def test_agents_from_tuple_gives_each_agent_its_own_entries(trainer):
    returns = trainer(Pair, env_wrappers=["agents_from_tuple"]).train()["policy_reward_mean"]
    assert returns == {"agent_0": 3, "agent_1": 30}
    with pytest.raises(EnvError, match=r"add env_wrappers: \[agents_from_tuple\]"):
        trainer(Pair).train()


def test_horizon_truncates_and_no_done_at_end_makes_every_end_a_truncation(trainer):
    for settings, last in (({"horizon": 3}, 2), ({"no_done_at_end": True}, 4)):
        steps = Rig(Counter, **settings, **ONE_ENV).fragment(5).steps
        assert (np.flatnonzero(steps["truncated"]).tolist(), steps["terminated"].any()) == ([last], False)
    assert trainer(Counter, horizon=3).evaluate()["episode_len_mean"] == 3
    with pytest.raises(ConfigError, match="horizon is for single envs"):
        trainer(lambda: gym.vector.SyncVectorEnv([Counter] * 2), horizon=3)


def test_a_horizon_ends_every_agents_episode_with_all_that_it_has_earned(trainer):
    result = trainer(Turns, horizon=3).train()
    assert (result["episode_len_mean"], result["episode_reward_mean"]) == (3, 2 * 3)
    steps = Rig(Comings, no_done_at_end=True, **ONE_ENV).fragment(10).steps
    assert (steps["truncated"].sum(), steps["terminated"].sum()) == (3, 0)


class OnlyTheLast(gym.Env):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), observation=spaces.Discrete(2))
    action_space = spaces.Discrete(3)

    def reset(self, **options):
        return {"action_mask": np.int8([0, 0, 1]), "observation": 1}, {}

    def step(self, action):
        return self.reset()[0], float(action == 2), True, False, {}


@pytest.mark.parametrize(("env", "without_illegal_moves"), [(OnlyTheLast, 1), ("tictactoe_v3", 0)])
def test_a_mask_still_applies_once_it_is_flattened(trainer, env, without_illegal_moves):
    assert trainer(env, env_wrappers=["flatten"]).train()["episode_reward_mean"] == without_illegal_moves


def test_flatten_names_what_it_cannot_do(trainer):
    with pytest.raises(ConfigError, match=r"was given the agent 'player1', but the env's are \['player_1'"):
        trainer("tictactoe_v3", env_wrappers=[{"flatten": {"agents": ["player1"]}}])
    with pytest.raises(ConfigError, match="cannot flatten the text"):
        trainer("MiniGrid-Empty-5x5-v0", env_wrappers=["flatten"])


def test_a_sole_required_parameter_gets_the_whole_config_whatever_its_keys(trainer):
    run = trainer(lambda level: Counter({"lengths": [level["level"]]}), env_config={"level": 7})
    assert run.train()["episode_len_mean"] == 7
