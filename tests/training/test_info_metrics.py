import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from ray_rl.core.errors import ConfigError, EnvError
from ray_rl.report.scalars import Rows
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter

REDUCTIONS = ("sum", "mean", "last", "min", "max")
EACH = {name: name for name in REDUCTIONS}
LEVELS = (3.0, 1.0, 8.0, 4.0)
EVALUATED = {"evaluation_interval": 1, "evaluation_num_env_runners": 0, "evaluation_duration": 4}


class Reports(Counter):
    """An episode has 4 steps, whose infos are `infos(t)`. That of a reset would spoil every metric."""

    def __init__(self, infos):
        super().__init__({"lengths": [4]})
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], dict.fromkeys([*REDUCTIONS, "is_success"], -100.0)

    def step(self, action):
        return *super().step(action)[:4], self.infos(self.t)


def reporting(infos):
    return lambda: Reports(infos)


def levels(t):
    info = dict.fromkeys(REDUCTIONS, LEVELS[t - 1]) | {"deep": {"er": t}, "is_success": t == 4}
    if t == 2:
        info["rare"] = 5
    if t == 4:
        info["final"] = np.float32([7])
    return info


class Native(gym.vector.VectorEnv):
    """As two `Reports(levels)`, with no flags in its info and no `final_info`."""

    num_envs = 2
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space = Counter.observation_space
    single_action_space = Counter.action_space

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros((2, 1), np.float32), {}

    def step(self, actions):
        self.t = self.t % 4 + 1
        obs = np.zeros((2, 1), np.float32)
        info = {key: np.array([value] * 2) for key, value in levels(self.t).items()}
        info |= {"deep": {"er": np.full(2, self.t)}, "final_obs": obs}
        return obs, np.ones(2), np.full(2, self.t == 4), np.zeros(2, bool), info


def vector(infos, mode=AutoresetMode.NEXT_STEP):
    return lambda: SyncVectorEnv([reporting(infos)] * 2, autoreset_mode=mode)


def means_of(section, *keys):
    return [section["env_runners"][f"{key}_mean"] for key in keys]


def warnings_of(caplog, start):
    return [message for message in caplog.messages if message.startswith(start)]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (reporting(levels), {}),
        (reporting(levels), {"batch_mode": "complete_episodes"}),
        (reporting(levels), {"algorithm": "DQN"}),
        *[(vector(levels, mode), {}) for mode in AutoresetMode],
        (lambda: DictInfoToList(vector(levels, AutoresetMode.SAME_STEP)()), {}),
        (Native, {}),
    ],
)
def test_each_reduction_covers_the_steps_that_have_the_key(trainer, caplog, env, settings):
    metrics = EACH | {"deep/er": "sum", "rare": "mean", "final": "last"}
    result = trainer(env, info_metrics=metrics, baselines={"dice": "random"}, **EVALUATED, **settings).train()
    evaluation = result["evaluation"]
    for section in (result, evaluation, {"env_runners": evaluation["baselines"]["dice"]}):
        assert means_of(section, *metrics) == [16, 4, 4, 1, 8, 10, 5, 7]
        assert section["env_runners"]["success_rate"] == 1
    assert not warnings_of(caplog, "info_metrics")


class Uneven(Counter):
    """Costs 1 a step. Only an episode of 2 steps succeeds, and only then does it say so or give a prize."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        info = {"cost": 1.0}
        if terminated and self.t == 2:
            info |= {"is_success": True, "prize": 6.0, "bonus": 6.0}
        return obs, reward, terminated, truncated, info


def uneven_vector(mode):
    return lambda: SyncVectorEnv([lambda n=n: Uneven({"lengths": [n]}) for n in (5, 2, 3, 7)], autoreset_mode=mode)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_episode_without_the_key_adds_0_to_a_sum_and_fails_but_is_left_out_of_the_rest(trainer, mode):
    env = {"env": uneven_vector(mode)} if mode else {"env": Uneven, "env_config": {"lengths": [5, 2, 3, 7]}}
    metrics = {"cost": "sum", "prize": "last", "bonus": "sum"}
    result = trainer(**env, info_metrics=metrics, num_envs_per_env_runner=4, **EVALUATED).train()
    assert means_of(result["evaluation"], *metrics) == [17 / 4, 6, 6 / 4]
    assert result["evaluation"]["env_runners"]["success_rate"] == 1 / 4
    training = result["env_runners"]
    assert training["cost_mean"] == training["episode_len_mean"]
    assert 0 < training["success_rate"] == pytest.approx(training["bonus_mean"] / 6)


def test_an_episode_that_is_cut_short_counts_as_far_as_it_went(trainer):
    cut = trainer(reporting(levels), info_metrics=EACH, horizon=2).train()
    capped = trainer(reporting(levels), info_metrics=EACH, evaluation_max_episode_steps=2, **EVALUATED).train()
    for section in (cut, capped["evaluation"]):
        assert means_of(section, *EACH) == [4, 2, 1, 1, 3]
        assert section["env_runners"]["success_rate"] == 0


@pytest.mark.parametrize(("metrics", "rate"), [({}, 0), ({"is_success": "max"}, 1), ({"is_success": "min"}, 0)])
@pytest.mark.parametrize("kind", [reporting, vector])
def test_success_is_judged_at_the_end_unless_info_metrics_says_otherwise(trainer, kind, metrics, rate):
    run = trainer(kind(lambda t: {"is_success": 3 * (t == 2)}), info_metrics=metrics)
    assert run.train()["env_runners"]["success_rate"] == rate


@pytest.mark.parametrize("kind", [reporting, vector])
def test_an_unreadable_success_flag_stops_nothing(trainer, caplog, kind):
    assert "success_rate" not in trainer(kind(lambda t: {"is_success": "yes"})).train()["env_runners"]
    assert len(warnings_of(caplog, "success_rate cannot read")) == 1


@pytest.mark.parametrize("kind", [reporting, lambda infos: vector(infos, AutoresetMode.SAME_STEP)])
def test_a_key_that_never_appears_is_reported_once_with_those_that_do(trainer, caplog, kind):
    env = kind(lambda t: {"speed": 1, "fuel": {"left": 2}} | ({"arrived": 1} if t == 4 else {}))
    run = trainer(env, info_metrics={"sped": "max"})
    run.train()
    assert math.isnan(run.train()["env_runners"]["sped_mean"])
    (warning,) = warnings_of(caplog, "info_metrics")
    assert "no step's info has had 'sped'" in warning
    assert "arrived, fuel/left, " in warning
    assert warning.endswith("Did you mean 'speed'?")
    assert "_speed" not in warning


@pytest.mark.parametrize("kind", [reporting, vector])
@pytest.mark.parametrize("gap", [math.nan, math.inf])
def test_steps_whose_value_is_not_finite_are_left_out_with_a_warning(trainer, caplog, kind, gap):
    run = trainer(kind(lambda t: dict.fromkeys(EACH, gap if t % 2 == 0 else LEVELS[t - 1])), info_metrics=EACH)
    assert means_of(run.train(), *EACH) == [11, 5.5, 8, 3, 8]
    assert len(warnings_of(caplog, "info_metrics: 'sum' is NaN or infinite")) == 1


@pytest.mark.parametrize("kind", [reporting, vector])
@pytest.mark.parametrize(
    ("value", "words"),
    [("1.5", "is '1.5', not one"), (np.ones(2), r"shape \(2,\)"), ({"fuel": 1}, "as in 'cost/fuel'")],
)
def test_a_value_that_is_not_one_number_is_an_error_that_names_it(trainer, kind, value, words):
    with pytest.raises(EnvError, match=f"step 1 of its episode: info_metrics has 'cost'.*{words}"):
        trainer(kind(lambda t: {"cost": value}), info_metrics={"cost": "sum"}).train()


@pytest.mark.parametrize("key", ["episode_return", "episode_len", "episode_reward", "weight_lag", "custom_metrics/x"])
def test_a_key_that_would_replace_a_result_is_refused(trainer, key):
    with pytest.raises(ConfigError, match="results have their own env_runners/"):
        trainer(Counter, info_metrics={key: "sum"})


def test_success_cannot_be_summed(trainer):
    with pytest.raises(ConfigError, match=r"takes last .* max .* or min"):
        trainer(Counter, info_metrics={"is_success": "sum"})


class ComingsReport(Comings):
    """Every agent's info has the step's number, on arrival too. A acts in steps 1 to 4, B in all 10, and C from 7."""

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {agent: dict.fromkeys(EACH, self.t) | {"is_success": agent == "A"} for agent in infos}


class TurnsReport(Turns):
    """An agent's info has the number of its last move: 1, 3 and 5 for a, and 2 and 4 for b. Only b succeeds."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.infos = {agent: dict.fromkeys(EACH, -100) for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if not self.truncations[agent]:
            self.infos[agent] = dict.fromkeys(EACH, self.t + 1) | {"is_success": agent == "b" and self.t == 3}
        super().step(action)


def test_agents_sums_are_added_their_extremes_pooled_and_the_rest_averaged(trainer):
    result = trainer(ComingsReport, info_metrics=EACH, **EVALUATED).train()
    for section in (result, result["evaluation"]):
        assert means_of(section, *EACH) == [10 + 55 + 34, (2.5 + 5.5 + 8.5) / 3, (4 + 10 + 10) / 3, 1, 10]
        assert section["env_runners"]["success_rate"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [15, 3, 4.5, 1, 5]),
        ({"horizon": 4}, [10, 2.5, 3.5, 1, 4]),
        ({"evaluation_max_episode_steps": 4}, [10, 2.5, 3.5, 1, 4]),
    ],
)
def test_each_move_of_a_turn_based_env_counts_once_however_the_episode_ends(trainer, settings, expected):
    evaluation = trainer(TurnsReport, info_metrics=EACH, **EVALUATED, **settings).train()["evaluation"]
    assert means_of(evaluation, *EACH) == expected
    assert evaluation["env_runners"]["success_rate"] == 0.5


def test_an_opponents_infos_do_not_count(trainer):
    multiagent = {"policies": {"a": {}, "b": {"scripted": "random"}}, "policy_mapping_fn": {"a": "a", "b": "b"}}
    run = trainer(TurnsReport, info_metrics=EACH, multiagent=multiagent, baselines={"dice": "random"}, **EVALUATED)
    result = run.train()
    for section in (result, result["evaluation"], {"env_runners": result["evaluation"]["baselines"]["dice"]}):
        assert means_of(section, *EACH) == [9, 3, 5, 1, 5]
        assert section["env_runners"]["success_rate"] == 0


class Priced(Counter):
    """Costs `price` a step, and succeeds if that is 1."""

    price = 1.0

    def step(self, action):
        return *super().step(action)[:4], {"cost": Priced.price, "is_success": Priced.price == 1}


@pytest.mark.parametrize(("reduction", "cost", "rate"), [("sum", 10, 0.5), ("max", 3, 0)])
def test_the_means_go_on_after_a_resume_unless_they_would_mean_something_else(
    trainer, monkeypatch, reduction, cost, rate
):
    run = trainer(Priced, info_metrics={"cost": "sum"})
    assert run.train()["env_runners"]["num_episodes"] == 12
    saved = run.save()
    monkeypatch.setattr(Priced, "price", 3.0)
    means = trainer(Priced, checkpoint=saved, info_metrics={"cost": reduction}).train()["env_runners"]
    assert (means["cost_mean"], means["success_rate"]) == (cost, rate)


@pytest.mark.parametrize(
    "key",
    [
        "env_runners/cost_mean",
        "env_runners/success_rate",
        "evaluation/env_runners/cost_mean",
        "evaluation/env_runners/success_rate",
        "evaluation/baselines/dice/cost_mean",
        "evaluation/baselines/dice/success_rate",
    ],
)
def test_a_run_stops_at_a_metric_which_the_loggers_get_too(trainer, key):
    settings = {"info_metrics": {"cost": "mean"}, "baselines": {"dice": "random"}, **EVALUATED}
    result = trainer(Priced, stop={key: 1}, checkpoint_score_attribute=key, **settings).train()
    assert result["done"]
    assert [row.numbers[key] for row in Rows().of(result) if key in row.numbers] == [1]


def test_a_success_rate_that_a_callback_logs_takes_the_place_of_the_envs(trainer):
    def log(*, metrics_logger, **_):
        metrics_logger.log_value("success_rate", 0.25)

    result = trainer(Priced, callbacks={"on_episode_end": log}, **EVALUATED).train()
    assert result["env_runners"]["success_rate"] == result["evaluation"]["env_runners"]["success_rate"] == 0.25


def test_a_few_lucky_episodes_do_not_stop_a_run(trainer):
    run = trainer(
        Priced,
        env_config={"lengths": [15]},
        stop={"env_runners/success_rate": 1, "env_runners/cost_mean": 1},
        info_metrics={"cost": "mean"},
    )
    first = run.train()
    assert (first["env_runners"]["success_rate"], first["done"]) == (1, False)
    assert run.fit()["env_runners"]["num_episodes_lifetime"] >= 10


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("env_runners/cots_mean", "Did you mean 'env_runners/cost_mean'"),
        ("success_rate", "Did you mean 'env_runners/success_rate'"),
        ("evaluation/baselines/dice/sucess_rate", "Did you mean 'evaluation/baselines/dice/success_rate'"),
        ("env_runners/speed_mean", "If 'speed' is in the env's info, add it to info_metrics"),
    ],
)
def test_a_misspelt_stop_key_is_refused_at_once(trainer, key, hint):
    with pytest.raises(ConfigError, match=hint):
        trainer(Priced, stop={key: 1}, info_metrics={"cost": "sum"}, baselines={"dice": "random"}, **EVALUATED)


def test_waiting_for_a_success_rate_that_the_env_does_not_give_is_reported(trainer, caplog):
    run = trainer(Counter, stop={"env_runners/success_rate": 0.9})
    assert "success_rate" not in run.train()["env_runners"]
    run.train()
    assert len(warnings_of(caplog, "Results have no env_runners/success_rate")) == 1


def test_the_terminal_shows_the_metrics_and_the_baselines(trainer, capsys):
    settings = {"info_metrics": {"cost": "sum"}, "baselines": {"dice": "random"}, **EVALUATED}
    trainer(Priced, stop={"training_iteration": 1}, **settings).fit(verbose=True)
    scores = "5, success 100%, cost 5"
    assert f"return {scores} | evaluation {scores} | dice {scores} (our lead 0, 0 to 0)" in capsys.readouterr().out
