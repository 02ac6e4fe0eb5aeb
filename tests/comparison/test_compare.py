import os

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import ray_rl
from ray_rl import ConfigError
from ray_rl.core.errors import CheckpointError
from tests.comparison.envs import RULES, Market, Unseeded, draws, hold, trade
from tests.helpers import python
from tests.multi_agent_envs import Opposites
from tests.scripted import Counter, Recall, events
from tests.training.test_self_play import HighCard, highest, lowest

HERE = {"evaluation_num_env_runners": 0}  # even if another test has connected Ray


def compare(contestants, episodes=None, **settings):
    return ray_rl.compare(contestants, episodes, **HERE | settings)


def scenarios_of(report):
    return list(dict.fromkeys(report.episodes["scenario"]))


def test_each_episode_is_a_row_and_the_difference_is_taken_scenario_by_scenario():
    report = compare(RULES, env=Market, info_metrics={"fee": "sum"})
    table = report.episodes
    assert list(table) == ["policy", "scenario", "return", "length", "fee", "is_success"]
    assert list(table["policy"]) == ["trade"] * 100 + ["hold"] * 100

    returns = table.pivot(index="scenario", columns="policy", values="return")
    luck, gain = np.transpose([draws(seed) for seed in returns.index])
    assert returns["hold"].tolist() == pytest.approx(luck)
    assert returns["trade"].tolist() == pytest.approx(luck + gain)
    mean, low, high = report.difference("trade", "hold")
    assert mean == pytest.approx(gain.mean())
    assert 0.6 < low < 1 < high < 1.5  # the luck alone would make it ten times as wide
    assert report.difference("hold", "trade") == pytest.approx((-mean, -high, -low))
    assert report.difference("trade", "hold", metric="success_rate").mean == np.mean(gain > np.log(2))


@pytest.mark.parametrize("episodes", [10, 30])
def test_intervals_hold_the_known_means_in_92_to_98_percent_of_seeds(episodes):
    reports = [compare(RULES, episodes, env=Market, seed=seed) for seed in range(400)]
    for truth, intervals in [
        (1, [report.mean("trade") for report in reports]),
        (1, [report.difference("trade", "hold") for report in reports]),
        (0.5, [report.difference("trade", "hold", "is_success") for report in reports]),
    ]:
        assert 0.92 <= np.mean([low <= truth <= high for _, low, high in intervals]) <= 0.98


@pytest.mark.parametrize(("env", "model"), [("Pendulum-v1", {}), (Recall, {"use_lstm": True})])
def test_a_policy_differs_from_itself_by_exactly_zero_in_any_form_even_if_it_explores(trainer, env, model):
    run = trainer(env, model=model)
    path = run.save()
    report = compare({"path": path, "again": path, "loaded": ray_rl.load_policy(path)}, 12, env=env, explore=True)
    assert report.episodes["return"].nunique() > 1
    assert report.difference("path", "again") == report.difference("path", "loaded") == (0, 0, 0)
    assert "had the same return in all 12 scenarios" in str(report)


def test_a_checkpoint_that_is_replaced_during_start_up_plays_with_the_weights_that_are_named(trainer):
    run = trainer("Pendulum-v1")
    first = run.save("first")
    live = run.save("live")
    run.train()

    def replacing(config):
        run.save("live")
        return gym.make("Pendulum-v1")

    report = compare({"first": first, "live": live}, 4, env=replacing)
    assert "(iteration 0)" in report.sources["live"]
    assert report.difference("first", "live") == (0, 0, 0)


def test_random_repeats_and_differs_from_itself_by_exactly_zero():
    first, second = (compare({"a": "random", "b": "random"}, 20, env="CartPole-v1") for _ in range(2))
    assert first.difference("a", "b") == (0, 0, 0)
    pd.testing.assert_frame_equal(first.episodes, second.episodes)


@pytest.mark.slow
def test_the_table_is_the_same_with_any_number_of_runners(trainer):
    contestants = {"policy": trainer("Pendulum-v1").save(), "chance": "random", "still": lambda _: [0.0]}
    tables = [
        ray_rl.compare(contestants, 10, horizon=20, explore=True, evaluation_num_env_runners=count).episodes
        for count in (0, 1, 3)
    ]
    assert tables[0]["return"].nunique() == 30
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)


@pytest.mark.slow
def test_episodes_are_played_on_actors_once_ray_is_connected(ray_started):
    def processes(**settings):
        return set(ray_rl.compare(RULES, 8, env=Market, info_metrics={"pid": "last"}, **settings).episodes["pid"])

    assert os.getpid() not in processes()
    assert processes(local_mode=True) == processes(evaluation_num_env_runners=0) == {os.getpid()}


@pytest.mark.slow
def test_without_a_cluster_neither_ray_nor_a_framework_is_imported(trainer):
    script = """
        import sys
        import ray_rl

        print(ray_rl.compare({"policy": sys.argv[1], "chance": "random"}, 5))
        print(sorted({"ray", "torch", "pandas"} & sys.modules.keys()))
    """
    assert python(script, trainer("CartPole-v1").save()).endswith("\n[]\n")


def test_scenarios_are_new_to_the_run_and_follow_only_the_comparisons_seed(trainer, tmp_path):
    log = tmp_path / "log"
    run = trainer(Counter, env_config={"log": str(log)}, seed=0, evaluation_interval=1, stop={"training_iteration": 2})
    run.fit()
    met = {int(word[5:]) for word in log.read_text().split() if word.startswith("seed=")}
    assert len(events(log, "seed=")) > 20
    other = trainer(Counter, seed=5, evaluation_config={"seed": 6}, evaluation_scenarios=[1, 2]).save()

    played = scenarios_of(compare({"run": run.run_dir}, 30, env=Counter))
    assert (len(played), met & set(played)) == (30, set())
    assert scenarios_of(compare({"other": other}, 30, env=Counter)) == played
    assert scenarios_of(compare({"chance": "random"}, 30, env=Counter)) == played
    assert not set(scenarios_of(compare({"chance": "random"}, 30, env=Counter, seed=1))) & set(played)


def test_a_run_that_chose_its_luckiest_round_is_not_credited_with_that_luck(trainer):
    rounds = {"evaluation_interval": 1, "evaluation_duration": 1, "baselines": {"hold": lambda _: 0}}
    lucky = max(range(100), key=lambda seed: draws(seed)[0])
    run = trainer(Market, evaluation_scenarios=[lucky], stop={"training_iteration": 2}, **rounds)
    assert run.fit()["evaluation"]["env_runners"]["episode_return_mean"] > 15
    assert -3 < compare({"run": run.run_dir}, env=Market).mean("run").mean < 4  # the truth is from 0 to 1


def test_listed_scenarios_are_played_once_each_with_their_options():
    assert scenarios_of(compare(RULES, env=Market, evaluation_scenarios=[7, 3])) == [7, 3]
    listed = [7, {"seed": 7, "options": {"level": 1000, "api_key": "hunter2-hunter2"}}]
    report = compare({"hold": hold}, env=Market, evaluation_scenarios=listed)
    assert report.episodes["return"].tolist() == pytest.approx([draws(7)[0], draws(7)[0] + 1000])
    assert [name[:14] for name in scenarios_of(report)] == ["7", "7, level: 1000"]
    assert "hunter2" not in report.episodes.to_csv()


def test_scenarios_whose_options_look_alike_have_names_of_their_own():
    listed = [{"seed": 1, "options": {"map": "." * 200, "level": level}} for level in (0, 1000)]
    assert len(scenarios_of(compare(RULES, env=Market, evaluation_scenarios=listed))) == 2


def test_a_runs_listed_options_are_played_equally_often_with_new_seeds(trainer):
    listed = [{"seed": seed, "options": {"level": 1000 * seed}} for seed in (1, 2, 3)]
    path = trainer(Market, evaluation_scenarios=listed).save()
    report = compare({"policy": path}, env=Market)
    assert (report.episodes["return"] / 1000).round().tolist() == [1, 2, 3] * 34
    assert min(int(name.partition(",")[0]) for name in scenarios_of(report)) > 3
    assert "options of the run's evaluation_scenarios" in str(report)
    assert abs(compare({"policy": path}, env=Market, evaluation_scenarios=None).mean("policy").mean) < 10


def test_an_env_that_ignores_its_seed_gets_an_unpaired_interval_and_the_report_says_so():
    report = compare(RULES, env=Unseeded)
    _, low, high = report.difference("trade", "hold")
    assert (report.paired, 4 < high - low < 8) == (False, True)  # 2 * 1.98 * 10 * sqrt(2 / 100) is 5.6
    assert "The differences are not paired" in str(report)
    assert "same scenarios" not in str(report)
    assert report.difference("hold", "hold") == (0, 0, 0)


def test_the_env_and_the_info_metrics_are_those_of_the_checkpoints(trainer):
    first = trainer(Market, env_config={"bonus": 1000}, info_metrics={"length": "last"}).save()
    second = trainer(Market, evaluation_config={"env_config": {"bonus": 1000}}, info_metrics={"pid": "max"}).save()
    table = compare({"hold": hold, "first": first, "second": second}, 3, trust_code=True).episodes
    assert table["return"].min() > 900
    assert set(zip(table["length"], table["info/length"], table["pid"], strict=True)) == {(1, 7, os.getpid())}


@pytest.mark.parametrize(
    ("theirs", "named", "settling"),
    [
        ({"env": "CartPole-v0"}, "env, which is CartPole-v1 in one and CartPole-v0 in", {"env": "CartPole-v1"}),
        (
            {"env_config": {"sutton_barto_reward": True}},
            "env_config.sutton_barto_reward, which is left out in one and True in",
            {"env_config": {"sutton_barto_reward": False}},
        ),
        ({"evaluation_config": {"horizon": 3}}, "horizon, which is None in one and 3 in", {"horizon": None}),
        ({"evaluation_config": {"explore": True}}, "explore", {"explore": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_runs_that_played_differently_are_refused_until_the_caller_settles_it(trainer, theirs, named, settling):
    contestants = {"a": trainer("CartPole-v1", seed=0).save(), "b": trainer(**{"env": "CartPole-v1"} | theirs).save()}
    with pytest.raises(ConfigError, match=f"the runs of 'a' and 'b' differ in {named}"):
        compare(contestants)
    report = compare(contestants, 4, **settling)
    backwards = compare(dict(reversed(contestants.items())), 4, **settling)
    assert report.episodes["return"].min() > 3
    assert [report.mean(name) for name in "ab"] == [backwards.mean(name) for name in "ab"]


def test_the_report_says_which_checkpoint_a_run_folder_gave(trainer):
    run = trainer("CartPole-v1", stop={"training_iteration": 1})
    run.fit()
    assert f"run: {run.run_dir}/checkpoints/best (iteration 1), the run's best" in str(compare({"run": run.run_dir}, 2))


def test_a_contestant_plays_for_all_of_a_teams_agents(trainer):
    team = trainer(Opposites, multiagent={"policies": ["A", "B", "C"]}).save()
    rules = {"zeros": lambda _: 0, "ones": lambda _: 1}
    for contestants in (rules, {"team": team, "again": team} | rules):
        report = compare(contestants, 4, env=Opposites)
        assert (report.mean("zeros").mean, report.mean("ones").mean) == (8, 10)  # A and C have four steps, and B ten
    assert report.difference("team", "again") == (0, 0, 0)


def test_in_self_play_each_contestant_meets_the_same_opponents_in_every_seat(trainer):
    path = trainer(HighCard, self_play={"opponents": {"low": lowest}}).save()
    report = compare({"main": path, "high": highest, "low": lowest}, 4, trust_code=True)
    assert (report.mean("high").mean, report.mean("low").mean) == (1, 0)
    assert len({name.partition(", ")[2] for name in scenarios_of(report)}) == 2
    assert "Every contestant played with the same low" in str(report)
    alone = compare({"high": highest, "low": lowest}, 4, env=HighCard, self_play={"opponents": {"top": highest}})
    assert (alone.mean("high").mean, alone.mean("low").mean) == (0, -1)


def test_episodes_that_were_cut_off_or_lack_a_metric_are_told_of():
    cut = compare({"hold": hold}, 2, env=Counter, evaluation_max_episode_steps=3)
    assert "hold had 2 episodes ended at 3 steps" in str(cut)
    assert "hold had no fee in 2 episodes" in str(compare(RULES, 2, env=Market, info_metrics={"fee": "last"}))


@pytest.mark.parametrize(
    ("contestants", "arguments", "message"),
    [
        (RULES, {"env": None}, "env"),
        ([hold, trade], {}, "should map a name to each"),
        ({}, {}, "should map a name to each"),
        ({1: hold}, {}, "name should be text"),
        ({"a": 3}, {}, "gives 'a' 3. A player is random"),
        ({"a": lambda _: 5}, {}, "contestant 'a'.* chose 5"),
        (RULES, {"episodes": 0}, "episodes should be a whole number from 1"),
        (RULES, {"episodes": 2.5}, "episodes should be a whole number from 1"),
        (RULES, {"episodes": 10**12}, "the limit is"),
        (RULES, {"episodes": 3, "evaluation_scenarios": [1, 2]}, "episodes is 3, but evaluation_scenarios lists 2"),
        (RULES, {"lr": 0.1}, "'lr' has no effect"),
        (RULES, {"info_metric": {}}, "Did you mean 'info_metrics'"),
        (RULES, {"baselines": {"a": "random"}}, "Make each a contestant"),
        (RULES, {"model": {"use_lstm": True}}, "no contestant is a checkpoint"),
        (RULES, {"num_cpus_per_env_runner": 2}, "has no effect without actors"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(contestants, arguments, message):
    with pytest.raises(ConfigError, match=message):
        compare(contestants, **{"env": Market} | arguments)


def test_rules_alone_need_an_env_and_a_mistyped_player_is_named():
    with pytest.raises(ConfigError, match=r"no contestant is a checkpoint.* env=CartPole-v1"):
        compare(RULES)
    with pytest.raises(CheckpointError, match=r"the contestant 'chance': there is no checkpoint at .*randon"):
        compare({"chance": "randon"}, env=Market)


def test_a_checkpoint_imports_no_code_without_trust(trainer):
    with pytest.raises(ConfigError, match="trust_code"):
        compare({"a": trainer("CartPole-v1").save(), "b": trainer(Market).save()})


class Remembering:
    """It chooses 1 in an episode's first step alone."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return int(self.steps == 1)

    def predict(self, observation):
        return self.act(observation)


class Paying(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


def test_a_bound_act_has_a_state_for_each_episode_and_another_method_is_refused():
    report = ray_rl.compare({"bound": Remembering().act}, episodes=20, env=Paying)
    assert report.episodes["return"].tolist() == [1] * 20
    with pytest.raises(ConfigError, match="its state would be shared"):
        ray_rl.compare({"other": Remembering().predict}, episodes=20, env=Paying)
