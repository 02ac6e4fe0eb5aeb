"""What is searched, and what stays as the user set it."""

import gymnasium as gym
import pytest
import yaml

from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.core.errors import ConfigError
from ray_rl.resolver.reading import read_settings
from ray_rl.search.record import Record
from ray_rl.search.study import Study
from ray_rl.training.plan import make_plan
from tests.conftest import ROOT, kind_of
from tests.datasets import recorded
from tests.search.subjects import names, subject_of
from tests.test_docs import steps


class OwnSettings(PPOSettings):
    bonus: float = 0.0


class Own(PPO):
    settings_type = OwnSettings


def tried(subject, count):
    study = Study(subject, Record(subject={}, seed=0, minutes=1, trial_s=1))
    return [params for params in (study.ask() for _ in range(count)) if params is not None]


def plan_of(settings):
    return make_plan(read_settings(settings), lambda name: None)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_accepts_every_value_in_an_algorithms_space(algorithm):
    box = algorithm in ("PPO", "DDPG", "TD3", "CrossQ", "APEX_DDPG", "IMPALA")
    settings = {"algorithm": algorithm, "env": "Pendulum-v1" if box else "CartPole-v1"}
    if kind_of(algorithm) == "offline":
        settings["input"] = recorded(gym.make("CartPole-v1"))
    subject = subject_of(**settings)
    assert {"lr", "train_batch_size"} <= names(subject)
    for dimension in subject.dimensions:
        for place in range(len(dimension.values)):
            plan_of(subject.for_a_trial({dimension.name: place}, seed=0))


def test_the_first_trial_leaves_every_setting_out_and_no_other_repeats():
    subject = subject_of()
    first, *others = tried(subject, 30)
    assert subject.settings(first) == {"env": "CartPole-v1"}
    assert len({repr(subject.choices(params)) for params in (first, *others)}) == 30
    assert {"lr" in subject.settings(params) for params in others} == {True, False}


def test_what_the_user_set_is_not_searched_under_any_name():
    subject = subject_of({"num_sgd_iter": 3}, lr_schedule=[[0, 0.001], [100, 0.0]], model={"fcnet_hiddens": [8]})
    assert names(subject_of()) - names(subject) == {"lr", "num_epochs", "model.fcnet_hiddens"}


def test_a_setting_is_searched_only_where_it_has_an_effect():
    assert names(subject_of(env="Pendulum-v1")) - names(subject_of()) == {"model.log_std_init"}
    assert "tau" in names(subject_of(algorithm="SAC")) - names(subject_of(algorithm="CrossQ", env="Pendulum-v1"))
    assert "lr" not in names(subject_of(algorithm="SAC", actor_lr=0.1, critic_lr=0.1, alpha_lr=0.1))
    assert "model.fcnet_hiddens" not in names(subject_of(rl_module="tests.scripted:KnownValue"))


def test_a_policy_from_a_checkpoint_keeps_its_model(trainer):
    assert "model.fcnet_hiddens" not in names(subject_of(checkpoint=trainer("CartPole-v1").save()))


def test_a_setting_that_every_policy_has_of_its_own_is_not_searched():
    policies = {"A": {"lr": 0.1, "gamma": 0.5}, "B": {"lr": 0.1}, "C": {"lr": 0.1}}
    subject = subject_of(env="tests.multi_agent_envs:Opposites", multiagent={"policies": policies})
    assert names(subject) & {"lr", "gamma"} == {"gamma"}


def test_batches_do_not_vary_when_stop_counts_them():
    assert "train_batch_size" not in names(subject_of(stop={"training_iteration": 5}))


def test_without_an_env_nothing_is_searched_that_changes_the_held_out_loss():
    dataset = recorded(gym.make("CartPole-v1"), episodes=30)
    with_env = names(subject_of(algorithm="MARWIL", input=dataset))
    assert with_env - names(subject_of(algorithm="MARWIL", input=dataset, env=None)) == {"beta", "gamma", "lambda"}
    with pytest.raises(ConfigError, match="would have no score"):
        subject_of(algorithm="BC", input=dataset, env=None, validation_fraction=0)
    with pytest.raises(ConfigError, match="IQL has no held-out loss"):
        subject_of(algorithm="IQL", input=dataset, env=None)


def test_a_users_algorithm_has_the_space_of_its_base():
    assert names(subject_of(algorithm=Own)) == names(subject_of())


def test_a_written_space_is_searched_alone_and_to_its_end():
    grids = {"num_sgd_iter": {"grid_search": [1, 2]}, "model": {"fcnet_hiddens": [{"grid_search": [8, 16]}, 4]}}
    subject = subject_of({"gamma": 0.5}, gamma={"uniform": [0.1, 0.2]}, **grids)
    first, *others = [subject.settings(params) for params in tried(subject, 9)]
    assert (first["gamma"], "num_epochs" in first, first.get("model", {})) == (0.5, False, {})
    points = sorted((each["num_epochs"], each["model"]["fcnet_hiddens"], each["gamma"]) for each in others)
    assert points == [(epochs, [width, 4], 0.5) for epochs in (1, 2) for width in (8, 16)]


def test_ranges_are_drawn_from_in_a_files_form_or_in_tunes():
    from ray import tune

    subject = subject_of(
        {"lr": {"loguniform": [1e-5, 1e-3]}}, num_epochs={"randint": [1, 3]}, gamma=tune.uniform(0, 0.5)
    )
    drawn = [subject.choices(params) for params in tried(subject, 12)[1:]]
    assert {each["num_epochs"] for each in drawn} == {1, 2}
    assert all(1e-5 <= each["lr"] <= 1e-3 and 0 <= each["gamma"] <= 0.5 for each in drawn)


def test_the_manuals_space_is_searched():
    [(_, _, text)] = [step for step in steps((ROOT / "docs/tune.md").read_text()) if step[0] == "file"]
    assert names(subject_of(**yaml.safe_load(text))) == {"lr", "gamma", "num_epochs", "model.fcnet_hiddens"}


def test_an_envs_option_is_not_taken_for_a_range():
    options = {"fault": {"uniform": [0, 1]}}
    assert subject_of(env="tests.search.envs:Patience", env_config=options).defaults["env_config"] == options


def test_the_confirmation_has_new_seeds_and_scenarios_with_the_listed_options():
    listed = [{"seed": 1, "options": {"low": -0.01, "high": 0.01}}, 2]
    subject = subject_of(evaluation_scenarios=listed, evaluation_config={"seed": 5})
    runs = [subject.for_a_trial({}, 7), subject.for_confirming({}, 7, 0), subject.for_confirming({}, 7, 1)]
    played = [plan_of(settings).evaluation.scenarios.listed for settings in runs]
    assert len({settings["seed"] for settings in runs}) == 3
    assert len({scenario.seed for scenarios in played for scenario in scenarios}) == 6
    assert all([scenario.options for scenario in scenarios] == [listed[0]["options"], None] for scenarios in played)


def test_a_trial_has_actors_only_if_the_user_asks_for_some():
    assert subject_of().for_a_trial({}, 0)["local_mode"]
    assert "local_mode" not in subject_of(num_workers=2).for_a_trial({}, 0)
