"""A restored policy means what it meant, and a restore says what will not apply."""

import enum
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.helpers import arrays_of, assert_close
from tests.multi_agent_envs import Turns
from tests.scripted import Sampler

BOX, CHOICE = spaces.Box(0, 1, (2,)), spaces.Discrete(2)


def test_a_dict_space_in_env_config_reaches_the_env_whole_after_a_resume(trainer):
    seen = []

    def make(config):
        seen.append(config["space"])
        return Sampler(config["space"], CHOICE)

    given = {"env": make, "env_config": {"space": spaces.Dict({"a": BOX, "b": spaces.Dict({"c": CHOICE})})}}
    trainer(**given, run_dir="run").close()
    for config in (given, {"env": make}):
        seen.clear()
        ray_rl.Trainer(config | {"run_dir": "run"}, resume=True).close()
        assert {type(space) for space in seen} == {spaces.Dict}
        assert seen[0] == given["env_config"]["space"]


@pytest.mark.parametrize("keys", [(np.int64(1), np.int64(0)), ((0, np.int64(1)), ("a", (2,))), (np.str_("x"), 1.5)])
def test_dict_keys_of_any_plain_kind_are_stored(trainer, keys):
    space = spaces.Dict([(key, BOX) for key in keys])
    run = trainer(lambda: Sampler(space, CHOICE), observation_filter="MeanStdFilter")
    run.train()
    policy = ray_rl.load_policy(run.save())
    assert (policy.observation_space, policy.act(space.sample()) in (0, 1)) == (space, True)
    trainer(lambda: Sampler(space, CHOICE), checkpoint=run.save()).train()


@pytest.mark.parametrize(
    ("keys", "message"),
    [(enum.Enum("Part", "A B"), r"the key <Part.A: 1> cannot be stored"), ((1, "1"), "would have one name")],
)
def test_dict_keys_that_cannot_be_stored_are_refused_before_training(trainer, keys, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(lambda: Sampler(spaces.Dict([(key, BOX) for key in keys]), CHOICE))


def test_keys_are_matched_by_name_at_any_depth_whatever_their_order(trainer):
    def env(order):
        inner = spaces.Dict([("c", BOX), ("d", BOX)][::order])
        return lambda: Sampler(spaces.Dict([("a", BOX), ("b", spaces.Tuple([inner]))][::order]), BOX)

    path = trainer(env(1)).save()
    obs = {"a": [0.1, 0.2], "b": ({"c": [0.9, 0.3], "d": [0.5, 0.7]},)}
    restored = trainer(env(-1), checkpoint=path).save()
    assert_close(ray_rl.load_policy(restored).act(obs), ray_rl.load_policy(path).act(obs), 0)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"stop": {"timesteps_total": 50}}, "stop is met already (timesteps_total reached 50)"),
        ({"lr": [[0, 1e-3], [100, 0]], "stop": {"timesteps_total": 100}}, None),
    ],
)
def test_a_stop_that_has_passed_is_warned_of_once(trainer, caplog, changes, warning):
    run = trainer("CartPole-v1", stop={"training_iteration": 2})
    run.train()
    trainer(checkpoint=run.save(), **changes).fit(verbose=False)
    assert [warning in said and "checkpoint=PATH" in said for said in caplog.messages] == [True] * bool(warning)


def test_checkpoint_starts_a_new_run_from_the_weights_with_steps_and_schedules_at_0(trainer, framework):
    first = trainer("CartPole-v1", model={"fcnet_hiddens": [5], "core": "gru"}, observation_filter="MeanStdFilter")
    first.train()
    config = {"env": "CartPole-v1", "checkpoint": first.save(), "lr": [[0, 1e-3], [32, 0]], "framework": framework}
    with ray_rl.Trainer(config | {"local_mode": True, "train_batch_size": 64, "run_dir": "second"}) as second:
        assert_close(arrays_of(second.save()), arrays_of(first.save()), 0)
        result, trained = second.train(), second.save()
    assert (result["timesteps_total"], result["learners"]["default_policy"]["lr"]) == (64, 1e-3)
    with ray_rl.Trainer({"run_dir": "second"}, resume=True) as resumed:
        assert_close(arrays_of(resumed.save("again")), arrays_of(trained), 0)
    assert checkpoint.read("again").iteration == 1
    with pytest.raises(ray_rl.RayRLError, match="does not fit the model"):
        ray_rl.Trainer(config | {"local_mode": True, "model": {"fcnet_hiddens": [6]}})


@pytest.mark.parametrize("where", ["run", "policy"])
def test_a_resume_keeps_its_own_weights_however_the_checkpoint_it_began_from_is_spelled(trainer, where):
    def naming(path):
        own = {"multiagent": {"policies": {"p": {"checkpoint": path}}}}
        return {"env": Turns, "run_dir": "run"} | ({"checkpoint": path} if where == "run" else own)

    shared = {"multiagent": {"policies": ["p"]}}
    trainer(Turns, **shared).save("source")
    with ray_rl.Trainer(small(shared | naming("source"))) as run:
        run.train()
    trained = arrays_of("run", policy="p")
    ray_rl.Trainer(naming(f"{Path.cwd()}/source/"), resume=True).close()
    assert_close(arrays_of("run", policy="p"), trained, 0)
