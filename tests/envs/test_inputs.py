"""What an env is given, and what is read from it, is what the user meant."""

import json
import multiprocessing
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.envs.source import find_env
from ray_rl.modules.spaces.masks import Masks
from tests.helpers import Rig, python
from tests.multi_agent_envs import Unlike
from tests.scripted import Counter, Sampler

BOX = spaces.Box(0, 1, (2,))


def test_each_env_has_its_own_copy_of_env_config(trainer):
    lengths, config = [], {"layout": {"walls": []}, "lock": threading.Lock()}

    def make(layout, lock):
        layout["walls"].append(1)
        lengths.append((len(layout["walls"]), lock is config["lock"]))
        return Counter()

    run = trainer(make, env_config=config)
    assert (len(lengths), set(lengths), config["layout"]) == (5, {(1, True)}, {"walls": []})
    assert json.loads((run.run_dir / "run.json").read_text())["settings"]["env_config"]["layout"] == {"walls": []}


def test_proxies_and_read_only_arrays_in_env_config_are_shared():
    with multiprocessing.get_context("spawn").Manager() as manager:
        config = {"level": manager.dict(), "data": [np.broadcast_to(0, 3)], "counts": np.zeros(3)}
        given = find_env(lambda **options: options, config, {}.get).make(0, 0)
        assert given["level"] is config["level"]
    assert (given["data"][0] is config["data"][0], given["counts"] is config["counts"]) == (True, False)


def test_yes_and_no_are_booleans_only_for_keywords_that_default_to_one():
    def make(slippery=True, country="SE"):
        return slippery, country

    assert find_env(make, {"slippery": "no", "country": "NO"}, {}.get).make(0, 0) == (False, "NO")


@pytest.mark.parametrize("config", [{"num_agents": 4}, {"config": {"num_agents": 4}}])
def test_rllibs_env_classes_take_their_config_plain_or_as_a_keyword(config):
    env = "ray.rllib.examples.envs.classes.multi_agent:MultiAgentCartPole"
    assert len(find_env(env, config, {}.get).make(0, 0).agents) == 4


@pytest.mark.parametrize(
    ("low", "high", "dtype", "near"),
    [
        (0, np.inf, np.int32, 0),
        (0, np.inf, np.int64, 0),
        (7, np.inf, np.int8, 7),
        (-np.inf, -5, np.int64, -5),
        (-np.inf, np.inf, np.int16, 0),
        (3, np.iinfo(np.int64).max, np.int64, 3),
        (3, np.iinfo(np.uint32).max, np.uint32, 3),
    ],
)
def test_an_integer_action_with_one_real_bound_is_measured_from_it(trainer, low, high, dtype, near):
    space = spaces.Box(low, high, (2,), dtype)
    run = trainer(lambda: Sampler(BOX, space))
    run.train()
    for path in (run.save(), trainer(lambda: Sampler(BOX, space), checkpoint=run.save()).save()):
        action = ray_rl.load_policy(path).act([0, 0])
        assert (action.tolist(), action.dtype) == ([near] * 2, dtype)
    with pytest.raises(ray_rl.ConfigError, match="Box actions with bounds"):
        trainer(lambda: Sampler(BOX, space), algorithm="TD3")


def test_a_stored_box_remembers_which_of_its_integer_bounds_are_real():
    space = spaces.Box(np.array([0, -np.inf]), np.array([np.inf, 5]), dtype=np.int32)
    back = space_from_json(json.loads(json.dumps(space_to_json(space))))
    assert (back, back.bounded_below.tolist(), back.bounded_above.tolist()) == (space, [True, False], [False, True])


@pytest.mark.parametrize("actions", [spaces.MultiBinary(2), BOX])
def test_a_mask_for_actions_without_choices_is_refused(trainer, actions):
    masked = spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(2)})
    with pytest.raises(ray_rl.ConfigError, match=f"'action_mask', which cannot be applied to {type(actions).__name__}"):
        trainer(lambda: Sampler(masked, actions))


def test_one_agents_mask_does_not_count_against_anothers_box(trainer):
    class Mixed(Unlike):
        def reset(self, **options):
            obs, infos = super().reset(**options)
            return obs, infos | {"A": {"action_mask": np.int8([0, 1])}}

    assert trainer(Mixed).train()["episode_len_mean"] == 10


def test_a_nested_mask_fits_a_multidiscrete_of_two_axes(trainer):
    mask = ((np.int8([0, 1]), np.int8([0, 0, 1])), (np.int8([1, 0, 0, 0]), np.int8([0, 1])))

    class Grid(Sampler):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": mask}

        def step(self, action):
            assert action.tolist() == [[1, 2], [0, 1]]
            return *super().step(action)[:4], {"action_mask": mask}

    trainer(lambda: Grid(BOX, spaces.MultiDiscrete([[2, 3], [4, 2]]))).train()
    assert Masks("info", (2, 3, 4, 2)).stack([None], [mask]).sum() == 4


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_env_that_lists_its_infos_gives_the_same_steps(mode):
    class Masked(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": np.int8([0, 1])}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.int8([0, 1]), "t": self.t}

    class LastStep(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {"t": episode.info["t"]}

    def plain():
        return gym.vector.SyncVectorEnv([lambda: Masked({"end": "truncated"})] * 2, autoreset_mode=mode)

    envs = plain, lambda: gym.wrappers.vector.DictInfoToList(plain())
    expected, listed = (Rig(env, callbacks=LastStep).report(12) for env in envs)
    np.testing.assert_equal(listed.fragments["default_policy"].steps, expected.fragments["default_policy"].steps)
    assert [episode.metrics for episode in listed.episodes] == [{"t": 5}] * 4


@pytest.mark.slow
def test_without_a_display_an_env_is_not_told_that_nothing_is_drawn():
    script = """
        import os
        os.environ.pop("SDL_VIDEODRIVER", None)
        from ray_rl.envs.source import find_env
        env = find_env("CartPole-v1", {}, {}.get).make(0, 0, ["rgb_array"])
        env.reset()
        print(os.environ["SDL_VIDEODRIVER"], env.render().std() > 0)
    """
    assert python(script).splitlines()[-1] == "offscreen True"  # highway-env draws nothing under "dummy"
