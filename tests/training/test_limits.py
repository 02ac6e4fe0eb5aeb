"""Measuring costs against `constraints`, and choosing by them. Nothing is learned here, so true values are known."""

import logging
import math
from pathlib import Path
from statistics import fmean, stdev

import gymnasium as gym
import pytest
from typer.testing import CliRunner

import ray_rl
from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.cli import app
from ray_rl.core.errors import ConfigError, EnvError
from ray_rl.storage.choice import choose
from tests.helpers import metrics_of
from tests.training.levers import FAINTLY, LENGTH, Levers, lever_of, opened, pull, train

NO_KEY = "none"


class Costly(Levers):
    """An episode earns 4 times the lever's number, and costs its entry in `costs` with a deviation of `spread`."""

    def step(self, action):
        *step, info = super().step(action)
        cost = self.config.get("costs", [0, 4, 8, 12])[int(action)]
        if isinstance(cost, int | float):
            noise = self.config.get("spread", 0) * self.np_random.normal() / math.sqrt(LENGTH)
            cost = cost / LENGTH + noise
        return *step, info if cost == NO_KEY else info | {"cost": cost}


def limited(limit=9, costs=None, spread=0, **settings):
    config = {"spread": spread} | ({"costs": costs} if costs else {})
    return opened(**{"env": Costly, "env_config": config, "constraints": {"cost": limit}} | settings)


def chosen(run="run"):
    return lever_of(ray_rl.load_policy(run))


def test_results_have_each_cost_beside_its_limit():
    with limited(constraints={"cost": 9, "wear": 20}, evaluation_interval=1) as trainer:
        pull(trainer, 2)
        result = trainer.train()
    for means in (result["env_runners"], result["evaluation"]["env_runners"]):
        assert (means["cost_mean"], means["wear_mean"]) == (8, 8)
        assert means["cost_limits"] == {"cost": 9, "wear": 20}


def test_trainings_cost_is_that_of_the_episodes_without_exploration():
    with limited() as trainer:
        pull(trainer, 3, FAINTLY)
        means = trainer.train()["env_runners"]
    assert means["cost_mean"] == 12
    assert means["cost_exploring_mean"] == pytest.approx(6, abs=0.6)


def test_a_run_without_limits_stores_nothing_of_them():
    with opened() as trainer:
        train(trainer, 1)
    assert (
        "cost" not in Path("run/metrics.jsonl").read_text() + Path("run/checkpoints/best/checkpoint.json").read_text()
    )


@pytest.mark.parametrize("settings", [{}, {"evaluation_interval": 1}])
def test_the_best_is_the_highest_return_that_keeps_the_limit(settings):
    with limited(**settings) as trainer:
        train(trainer, 1, 1, 2, 2, 0, 0, 3, 3)
    assert chosen() == 2
    assert choose("run").confirmed["costs"] == {"cost": {"limit": 9, "value": 8, "low": 8, "high": 8}}
    assert ray_rl.load_policy("run").source.endswith("On fresh episodes, cost 8 keeps its limit of 9")


def test_every_limit_has_to_be_kept():
    with limited(constraints={"cost": 9, "wear": 5}) as trainer:
        train(trainer, 1, 1, 2, 2, 3, 3)
    assert chosen() == 1


def test_a_limit_of_zero_allows_no_cost():
    with limited(0, costs=[0, 0, 0.01, 5]) as trainer:
        train(trainer, 0, 0, 1, 1, 2, 2, 3, 3)
    assert chosen() == 1


@pytest.mark.parametrize(("bonus", "lever"), [(0, 3), (100, 2)])
def test_the_tolerance_is_used_only_to_gain_as_large_a_share_of_the_return(bonus, lever):
    """Lever 3 is 4% over the limit. It earns 50% more than lever 2, or with the bonus 1% more."""
    scenarios = [{"seed": 0, "options": {"bonus": bonus}}]
    with limited(10, costs=[0, 5, 10, 10.4], evaluation_interval=1, evaluation_scenarios=scenarios) as trainer:
        train(trainer, 2, 3, 2, 3)
    assert chosen() == lever


@pytest.mark.parametrize("settings", [{}, {"evaluation_interval": 1}])
def test_if_no_policy_keeps_the_limit_the_run_says_so_and_gives_the_closest(settings, capsys, caplog):
    said = (
        "no policy that keeps its limits, and this one comes closest. On fresh episodes, cost 5 breaks its limit of 2"
    )
    with limited(2, costs=[9, 5, 7, 8], stop={"training_iteration": 7}, **settings) as trainer:
        train(trainer, 0, 0, 1, 1, 2, 2)
        pull(trainer, 3)
        trainer.fit()
    printed = capsys.readouterr().out
    assert "cost 8 (over limit 2)" in printed
    assert said in printed
    caplog.clear()
    assert chosen() == 1
    assert [each.levelno for each in caplog.records if said in each.message] == [logging.WARNING]


@pytest.mark.parametrize("settings", [{}, {"evaluation_interval": 1}])
def test_a_run_that_is_still_training_favours_weights_that_keep_the_limit(settings):
    with limited(checkpoint_freq=1, **settings) as trainer:
        train(trainer, 2, 2, 3, 3)
        assert chosen() == 2
        assert "unconfirmed. In the run's results, cost" in str(choose("run"))


def test_a_latest_that_breaks_the_limit_is_said_to(caplog):
    with limited(confirm_best=False) as trainer:
        train(trainer, 2, 3)
    assert chosen() == 3
    assert "In the run's results, cost 12 breaks its limit of 9" in caplog.text
    assert chosen("run/checkpoints/best") == 2


@pytest.mark.slow
def test_noise_does_not_let_a_policy_over_the_limit_pass_and_the_costs_shown_are_unbiased(monkeypatch):
    """Half the candidates are 15% over the limit and earn the most. On 10 episodes, each would pass one time in 8."""
    monkeypatch.setattr("ray_rl.training.best.judge._LEAST_S", 19)  # so that a busy machine plays as many
    costs = [1, 6, 9.5, 11.5]
    levers = []
    errors = []
    for seed in range(16):
        with limited(10, costs, spread=4, seed=seed, run_dir=f"run{seed}") as trainer:
            train(trainer, 1, 3, 2, 3, 2, 3, 1, 3, save=True)
        levers.append(chosen(f"run{seed}"))
        errors.append(choose(f"run{seed}").confirmed["costs"]["cost"]["value"] - costs[levers[-1]])
    assert levers.count(3) <= 1
    assert levers.count(2) >= 10
    assert abs(fmean(errors)) < 3 * stdev(errors) / math.sqrt(len(errors))


def test_a_changed_limit_starts_the_best_afresh(caplog):
    with limited() as trainer:
        train(trainer, 2, 2, 3)
    with opened(resume=True, env=Costly, constraints={"cost": 5}) as trainer:
        train(trainer, 1, 1, 3)
    assert "starts afresh, since its score had another limit" in caplog.text
    assert chosen() == 1
    assert choose("run").costs["cost"]["limit"] == 5


def test_limits_can_be_added_to_a_run_and_taken_away():
    with opened(env=Costly) as trainer:
        train(trainer, 3, 3)
    with opened(resume=True, env=Costly, constraints={"cost": 9}) as trainer:
        train(trainer, 2, 2)
    assert chosen() == 2
    with opened(resume=True, env=Costly, constraints={}) as trainer:
        train(trainer, 3, 3)
    assert chosen() == 3
    assert ["cost_limits" in each["env_runners"] for each in metrics_of("run")[::2]] == [False, True, False]


@pytest.mark.parametrize("pool", ["", "evaluation/"])
def test_a_return_that_breaks_the_limit_does_not_stop_the_run(pool, caplog):
    with limited(stop={f"{pool}env_runners/episode_return_mean": 8}, evaluation_interval=1) as trainer:
        pull(trainer, 3)
        assert not trainer.train()["done"]
        pull(trainer, 2)
        assert trainer.train()["done"]
    assert "episode_return_mean reached 8, but cost 12 breaks its limit of 9" in caplog.text


@pytest.mark.parametrize("stop", [{"training_iteration": 1}, {"env_runners/cost_mean": 12}])
def test_a_counter_or_the_cost_itself_stops_a_run_that_breaks_the_limit(stop):
    with limited(stop=stop) as trainer:
        pull(trainer, 3)
        assert trainer.train()["done"]


def test_a_cost_may_be_given_only_when_it_happens_even_after_a_resume():
    with limited(costs=[NO_KEY, NO_KEY, NO_KEY, 12]) as trainer:
        train(trainer, 3, 2)
    with opened(resume=True, env=Costly) as trainer:
        assert trainer.train()["env_runners"]["cost_mean"] == 0


def test_a_key_that_no_info_has_is_refused_with_those_that_they_have(local_mode):
    problem = "constraints has 'costs', but no info .* keys are cost, is_success, wear. Did you mean 'cost'"
    mistyped = limited(constraints={"costs": 1}, local_mode=local_mode, num_env_runners=1)
    with mistyped, pytest.raises(ConfigError, match=problem):
        mistyped.train()


def test_a_limit_that_is_written_as_a_section_is_shown_its_form():
    problem = r"has 'max' under 'cost', .* as in \{cost: 5\}"
    with limited(constraints={"cost": {"max": 5}}) as trainer, pytest.raises(ConfigError, match=problem):
        trainer.train()


def test_a_resume_takes_a_nested_limit_away():
    limited(constraints={"cost": 9, "load": {"slack": 1}}).close()
    with opened(resume=True, env=Costly, constraints={"load": {"slack": None}}) as trainer:
        assert trainer.train()["env_runners"]["cost_limits"] == {"cost": 9}


@pytest.mark.parametrize("cost", [math.nan, math.inf, None, "high", [1, 2]])
def test_a_cost_that_is_no_finite_number_is_refused(cost):
    with limited(costs=[cost] * 4) as trainer, pytest.raises(EnvError, match="constraints has 'cost', but that entry"):
        trainer.train()


def test_an_evaluation_env_that_lacks_the_cost_is_warned_of(caplog):
    with limited(evaluation_interval=1, evaluation_config={"env": Levers, "env_config": {}}) as trainer:
        trainer.train()
    assert "In the env of evaluation_config, no info has had 'cost'" in caplog.text


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"info_metrics": {"cost": "max"}}, "info_metrics takes the max of 'cost' and constraints its sum"),
        ({"constraints": {"episode_len": 5}}, "constraints has 'episode_len', but results have their own"),
        ({"constraints": {"cost": "low"}}, "constraints.cost should be a valid number"),
        ({"constraints": {"cost": {}}}, "constraints.cost should be a valid number"),
        ({"constraints": 25}, "should map a key of the env's info to its limit"),
        ({"constraints": True}, r"as in \{cost: 25\}, not True\.$"),
        ({"constraints": {"a": {"b": 1}, "a_b": 1}}, "'a/b' and 'a_b', which would share a_b_multiplier"),
    ],
)
def test_limits_that_cannot_be_measured_are_refused(settings, problem):
    with pytest.raises(ConfigError, match=problem):
        limited(**settings)


class OwnSettings(PPOSettings):
    constraints: list[str] = ["no cost"]  # noqa: RUF012


class OwnPPO(PPO):
    settings_type = OwnSettings


def test_a_users_own_setting_of_that_name_is_left_alone():
    with opened(algorithm=OwnPPO) as trainer:
        assert "cost_limits" not in trainer.train()["env_runners"]
    assert ray_rl.compare({"own": "run"}, 2, env=Levers).limits == {"own": {}}


def test_a_comparison_shows_each_run_against_its_own_limit():
    for name, limit in (("loose", 13), ("tight", 5)):
        with limited(limit, run_dir=name) as trainer:
            train(trainer, 1, 1, 3, 3)
    both = ray_rl.compare({"loose": "loose", "tight": "tight"}, 8, env=Costly)
    assert "loose: cost 12 keeps its limit of 13.\ntight: cost 4 keeps its limit of 5." in str(both)

    strict = ray_rl.compare({"loose": "loose", "idle": lambda obs: 0}, 8, env=Costly, constraints={"cost": 9})
    assert (strict.keeps_limits("loose"), strict.keeps_limits("idle")) == (False, True)
    assert strict.verdict("loose", "idle").endswith("Of the two, loose is over a limit.")

    shown = CliRunner().invoke(app, ["evaluate", "tight/checkpoints/latest", "--trust-code"]).output
    assert "cost 12 breaks its limit of 5" in shown


@pytest.mark.parametrize(("first", "diagnosed"), [(9, True), (0, False)])
def test_a_limit_that_was_never_kept_seems_out_of_reach_and_a_fall_towards_one_is_no_fault(first, diagnosed, caplog):
    large = {"train_batch_size": 4096, "minibatch_size": 4096}
    with limited(2, costs=[first, 4, 8, 12], confirm_best=False, **large) as trainer:
        train(trainer, 0, 3, *[1] * 10)
        assert "out of reach" not in caplog.text
        train(trainer, *[1] * 2)
    assert ("The limit of 2 on cost seems out of reach" in caplog.text) == diagnosed
    assert "has fallen" not in caplog.text


def test_a_run_in_which_no_episode_ends_says_that_its_limits_have_no_effect(caplog):
    class Endless(Costly):
        def step(self, action):
            obs, reward, _, _, info = super().step(action)
            return obs, reward, False, False, info

    with limited(env=Endless, num_envs_per_env_runner=2, train_batch_size=10_000, minibatch_size=10_000) as trainer:
        trainer.train()
    assert "constraints has no effect" in caplog.text


class SixValues(Levers):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, 0.5, terminated, truncated, info


def six_values(form):
    """Gymnasium's `make` adds a checker and a time limit, each of which fails on six values in its own way."""
    if form == "class":
        return SixValues
    options = {"disable_env_checker": form == "unchecked id", "max_episode_steps": 3}
    spec = gym.envs.registration.EnvSpec("Six-v0", lambda: SixValues({}), **options)
    return lambda: gym.make(spec)


@pytest.mark.parametrize(("form", "cost"), [("class", 2), ("id", 1.5), ("unchecked id", 1.5)])
def test_a_cost_that_step_returns_is_read_through_the_preset_which_the_error_names(form, cost):
    with limited(env=six_values(form), env_config={}, env_wrappers=["cost_from_step"]) as trainer:
        assert trainer.train()["env_runners"]["cost_mean"] == cost
    assert chosen() in range(4)
    plain = opened(env=six_values(form), run_dir="plain")
    with plain, pytest.raises(EnvError, match="put cost_from_step first in env_wrappers"):
        plain.train()


@pytest.mark.parametrize(
    "settings",
    [
        {"checkpoint_score_attribute": "env_runners/success_rate"},
        {"checkpoint_score_attribute": "env_runners/sales_mean", "info_metrics": {"sales": "sum"}},
    ],
)
def test_a_score_that_the_env_never_gives_is_not_confirmed(settings):
    class Silent(Levers):
        def step(self, action):
            return *super().step(action)[:4], {}

    with opened(env=Silent, **settings) as trainer:
        train(trainer, 1, 2)
    assert choose("run").confirmed is None
