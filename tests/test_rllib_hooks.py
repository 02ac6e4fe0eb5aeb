"""RLlib's callbacks, as functions and as classes."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import ray_rl
from ray_rl.core.errors import CallbackError
from ray_rl.rllib import episodes as history
from ray_rl.rllib.episodes import EpisodeHistory, MultiAgentHistory
from ray_rl.rllib.metrics_logger import MetricsLogger
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter

ONE_ENV = {"num_env_runners": 1, "num_envs_per_env_runner": 1}
RUNNER_HOOKS = ("environment_created", "episode_created", "episode_start", "episode_step", "episode_end", "sample_end")
DRIVER_HOOKS = ("algorithm_init", "checkpoint_loaded", "evaluate_start", "evaluate_end", "train_result")


def noting(calls, names):
    return {f"on_{name}": partial(lambda name, **_: calls.append(name), name) for name in names}


def test_the_runners_hooks_come_in_order(trainer):
    calls = []
    trainer(
        Counter, env_config={"lengths": [2]}, train_batch_size=3, callbacks=noting(calls, RUNNER_HOOKS), **ONE_ENV
    ).train()
    episode = ["episode_created", "episode_start", "episode_step"]
    assert calls == ["environment_created", *episode, "episode_step", "episode_end", *episode, "sample_end"]


def test_the_drivers_hooks_come_in_order(trainer):
    calls = []
    run = trainer(Counter, callbacks=noting(calls, DRIVER_HOOKS), evaluation_interval=1)
    run.train()
    trainer(Counter, checkpoint=run.save(), callbacks=noting(calls, DRIVER_HOOKS))
    assert calls == [
        "algorithm_init",
        "evaluate_start",
        "evaluate_end",
        "train_result",
        "algorithm_init",
        "checkpoint_loaded",
    ]


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_an_episode_has_each_of_its_steps_and_no_others(trainer, mode):
    config, episodes = {"lengths": [3], "end": "truncated"}, []
    env = (
        (lambda: gym.vector.SyncVectorEnv([lambda: Counter(config)] * 2, autoreset_mode=mode))
        if mode
        else lambda: Counter(config)
    )
    run = trainer(env, callbacks={"on_episode_end": lambda episode: episodes.append(episode)})
    assert run.train()["episodes_total"] + run.evaluate()["env_runners"]["num_episodes"] == len(episodes)
    for episode in episodes:
        assert np.ravel(episode.get_observations()).tolist() == [0, 1, 2, 3]
        assert (len(episode), episode.get_return(), episode.get_rewards(), len(episode.get_actions())) == (
            3,
            3,
            [1] * 3,
            3,
        )
        assert (episode.is_truncated, episode.is_terminated, episode.get_infos(0)) == (True, False, {})


def test_a_multi_agent_episode_has_the_envs_steps_and_each_agents(trainer):
    episodes, hooks = [], {"on_episode_end": lambda episode: episodes.append(episode)}
    trainer(Comings, callbacks=hooks).train()
    episode = episodes[0]
    assert (len(episode), episode.agent_steps(), episode.get_return()) == (10, 18, 4 + 100 + 400)
    assert episode.get_rewards(-1) == {"B": 10, "C": 100} and episode.get_rewards(agent_ids="A") == {"A": [1] * 4}
    assert episode.agent_rewards == {
        ("A", "default_policy"): 4,
        ("B", "default_policy"): 100,
        ("C", "default_policy"): 400,
    }
    assert episode.get_rewards(-1, ("B", "C")) == {"B": 10, "C": 100} and not episode.get_agents_to_act()
    assert [(own.agent_id, own.is_done) for own in episode.agent_episodes.values()] == [(name, True) for name in "ABC"]
    assert len(episode.get_infos().get("A", ())) <= 5, "an agent that has left has no more infos"
    with pytest.raises(IndexError):
        episode.get_observations(99)
    trainer(Turns, callbacks=hooks).train()
    assert episodes[-1].get_rewards(env_steps=False) == {"a": [2, 2, 1], "b": [3, 2]}


@pytest.mark.slow
def test_the_getters_answer_as_rllibs_own_do():
    from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    for ours, theirs, of in (
        (EpisodeHistory(), SingleAgentEpisode(), lambda value: value),
        (MultiAgentHistory(), MultiAgentEpisode(), lambda value: {"a": value, "b": -value}),
    ):
        ours.add_reset(of(10), {})
        theirs.add_env_reset(**{"observations" if isinstance(of(0), dict) else "observation": of(10)})
        for t in range(1, 4):
            ours.add_step(of(t), of(10 + t), of(0.5 * t), {})
            theirs.add_env_step(of(10 + t), of(t), of(0.5 * t))
        questions = [((index,), {}) for index in (None, 0, -1, [0, -2], slice(1, None), slice(-2, None))]
        questions += [((index,), {"fill": 7}) for index in (slice(-6, None), slice(2, 7), slice(-7, -5), -9)]
        questions += [((-1, "a"), {}), (([-1],), {"return_list": True}), ((), {"env_steps": False})] * isinstance(
            of(0), dict
        )
        for getter in ("get_observations", "get_actions", "get_rewards"):
            for arguments, options in questions:
                answers = [getattr(episode, getter)(*arguments, **options) for episode in (ours, theirs)]
                assert answers[0] == answers[1], (getter, arguments, options)


def test_a_long_episode_forgets_its_oldest_observations_and_says_so(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 30_000)
    episode = EpisodeHistory()
    episode.add_reset(np.zeros(1000), {})
    for t in range(9):
        episode.add_step(0, np.full(1000, t), 1, {})
    assert (episode.get_observations(-3)[0], len(episode.get_rewards())) == (6, 9)
    with pytest.raises(IndexError, match="keeps only its last 3"):
        episode.get_observations(0)
    with pytest.warns(UserWarning, match="only its latest steps"):
        assert [obs[0] for obs in episode.get_observations()] == [6, 7, 8]


@pytest.mark.parametrize(
    ("options", "reported"),
    [
        ({"reduce": "mean"}, [3, 9, np.nan]),
        ({"window": 2}, [3, 9, np.nan]),
        ({"window": 1}, [4, 9, np.nan]),
        ({"reduce": "sum", "window": 100}, [6, 9, 0]),
        ({}, [3, 9, np.nan]),
        ({"reduce": "min"}, [2, 9, np.nan]),
        ({"reduce": "sum"}, [6, 9, 0]),
        ({"reduce": "lifetime_sum"}, [6, 15, 15]),
        ({"ema_coeff": 0.5}, [3, 6, 6]),
        ({"reduce": "item_series"}, [[2, 4], [9], []]),
    ],
)
def test_logged_values_are_reduced_over_runners_and_results(options, reported):
    driver, runner, results = MetricsLogger(), MetricsLogger(), []
    for values in ([2, np.float32(4), np.nan], [9], []):
        for value in values:
            runner.log_dict({"a": {"b": value}}, **options)
        driver.report(result := {}, runner.take_new())
        results.append(result["a"]["b"])
    np.testing.assert_equal(results, reported)


def count_episodes(episode, metrics_logger, env, env_index):
    metrics_logger.log_value("episodes", 1, reduce="lifetime_sum")
    metrics_logger.log_value(("env", "t"), env.envs[env_index].t, reduce="max")
    metrics_logger.log_value("picture", np.zeros((2, 2)))
    episode.custom_metrics["last"] = episode.last_observation_for()[0]


def test_logged_values_reach_results_from_actors_and_survive_a_restore(trainer, local_mode, caplog):
    run = trainer(Counter, callbacks={"on_episode_end": count_episodes}, local_mode=local_mode, evaluation_interval=1)
    result = run.train()
    runners, evaluation = result["env_runners"], result["evaluation"]["env_runners"]
    assert (runners["episodes"], runners["env"], evaluation["episodes"]) == (result["episodes_total"], {"t": 5}, 10)
    assert runners["custom_metrics"]["last_mean"] == result["custom_metrics"]["last_mean"] == 5
    assert "logged a ndarray as 'picture', which is left out" in caplog.text
    result = trainer(Counter, checkpoint=run.save(), trust_code=True, local_mode=True).train()
    assert result["env_runners"]["episodes"] == result["episodes_total"] > runners["episodes"]


@pytest.mark.slow
def test_classes_of_both_kinds_work_together_and_reach_the_envs(trainer):
    from ray.rllib.algorithms.callbacks import DefaultCallbacks

    class Curriculum(DefaultCallbacks):
        def __init__(self, length):
            self.length = length

        def on_train_result(self, *, algorithm, result, metrics_logger, **kwargs):
            length = self.length
            algorithm.workers.foreach_worker(
                lambda worker: worker.foreach_env(lambda env: setattr(env, "length", length))
            )
            result["custom_metrics"]["level"] = algorithm.iteration
            metrics_logger.log_value("gamma", algorithm.config.gamma)

        def on_evaluate_end(self, *, evaluation_metrics, **kwargs):
            evaluation_metrics["twice"] = 2 * evaluation_metrics["env_runners"]["episode_return_mean"]

    class Own(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {"own": 1}

    run = trainer(
        Counter,
        callbacks=[partial(Curriculum, 2), Own],
        local_mode=False,
        num_env_runners=1,
        evaluation_interval=1,
        evaluation_num_env_runners=0,
    )
    result = run.train()
    assert (result["custom_metrics"]["level"], result["custom_metrics"]["own_max"]) == (1, 1)
    assert (result["gamma"], result["evaluation"]["twice"], run.call_envs("length")) == (0.99, 10, [2, 2])

    with pytest.raises(ray_rl.ConfigError, match=r"Shaping.on_postprocess_trajectory would never be called. Instead"):
        trainer(Counter, callbacks=type("Shaping", (DefaultCallbacks,), {"on_postprocess_trajectory": print}))


@pytest.mark.parametrize(
    ("callbacks", "error", "message"),
    [
        ({"on_episode_ends": print}, ray_rl.ConfigError, "Did you mean 'on_episode_end'"),
        ({"on_episode_end": lambda info: None}, ray_rl.ConfigError, "takes one `info` dict"),
        (count_episodes, ray_rl.ConfigError, "Give a function under its hook's name"),
        (
            {"on_train_result": lambda algorithm: algorithm.learner_group},
            CallbackError,
            "algorithm has no 'learner_group'",
        ),
        ({"on_episode_step": lambda episode: episode.get_state()}, CallbackError, "episodes have no 'get_state'"),
        (
            {"on_sample_end": lambda metrics_logger: metrics_logger.log_value("videos", 1)},
            CallbackError,
            "have already",
        ),
    ],
)
def test_a_hook_that_cannot_work_is_named(trainer, callbacks, error, message):
    with pytest.raises(error, match=message):
        trainer(Counter, callbacks=callbacks).train()


def test_evaluations_lifetime_sums_go_on_from_round_to_round(trainer):
    def count(metrics_logger):
        metrics_logger.log_value("n", 1, reduce="lifetime_sum")

    run = trainer(Counter, callbacks={"on_episode_end": count}, evaluation_duration=2)
    assert [run.evaluate()["env_runners"]["n"] for _ in range(2)] == [2, 4]
