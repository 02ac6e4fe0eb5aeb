import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import ray_rl
from ray_rl.core.errors import CallbackError
from tests.helpers import metrics_of
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter


class Informs(Counter):
    def step(self, action):
        *returned, _ = super().step(action)
        return *returned, {"t": self.t}


class Measures(ray_rl.Callbacks):
    def on_episode_end(self, episode):
        metrics = {"t": episode.info["t"], "pid": os.getpid(), "evaluation": episode.evaluation, "never": np.nan}
        place = {"worker": episode.worker_index, "env_t": getattr(episode.env, "t", 0)}
        return metrics | place | ({"second": np.float32(episode.total_return)} if episode.vector_index else {})

    def on_train_result(self, result):
        result["twice"] = np.int64(2 * result["training_iteration"])


def test_episode_metrics_are_taken_in_the_runners_and_reach_results_and_stop_conditions(trainer, local_mode):
    config = {
        "env_config": {"lengths": [2, 8]},
        "callbacks": Measures,
        "evaluation_interval": 1,
        "local_mode": local_mode,
    }
    run = trainer(Informs, stop={"twice": 4, "env_runners/custom_metrics/t_mean": 99}, **config)
    result = run.fit(verbose=False)
    metrics, evaluated = result["env_runners"]["custom_metrics"], result["evaluation"]["env_runners"]["custom_metrics"]
    assert [metrics[f"t_{how}"] for how in ("min", "mean", "max")] == pytest.approx([2, 3.2, 8])
    assert (metrics["env_t_mean"], metrics["second_mean"], "never_mean" in metrics) == (metrics["t_mean"], 8, False)
    assert (metrics["worker_min"], metrics["worker_max"], metrics["evaluation_max"]) == (1, 2, 0)
    assert (evaluated["t_mean"], evaluated["evaluation_min"]) == (5, 1)
    assert (os.getpid() in (metrics["pid_min"], metrics["pid_max"], evaluated["pid_min"])) == local_mode
    assert [each["twice"] for each in metrics_of(run.run_dir)] == [2, 4]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_last_info_is_the_ended_episodes(trainer, mode):
    makers = [lambda n=n: Informs({"lengths": [n]}) for n in (3, 5)]
    run = trainer(lambda: gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), callbacks=Measures)
    metrics = run.train()["env_runners"]["custom_metrics"]
    assert (metrics["t_min"], metrics["t_max"]) == (3, 5)


@pytest.mark.parametrize(("env", "agents"), [(Comings, 3), (Turns, 2)])
def test_with_several_agents_each_has_its_last_info_and_return(trainer, env, agents):
    class Counts(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {"infos": len(episode.info), "returns": len(episode.policy_returns["default_policy"])}

    metrics = trainer(env, callbacks=Counts).train()["env_runners"]["custom_metrics"]
    assert set(metrics.values()) == {agents}


def test_metrics_outlive_a_restore_which_asks_for_the_class(trainer):
    run = trainer(Informs, callbacks="tests.test_callbacks:Measures", env_config={"lengths": [2]})
    run.train()
    with pytest.raises(ray_rl.ConfigError, match=r"callbacks \(tests.test_callbacks:Measures\)"):
        trainer(Informs, checkpoint=run.save())
    again = trainer(Informs, checkpoint=run.save(), callbacks=Measures)
    again.env_runner_group.foreach_env(lambda env: setattr(env, "length", 4))
    metrics = again.train()["env_runners"]["custom_metrics"]
    assert (metrics["t_min"], metrics["t_max"]) == (2, 4)


def test_a_callback_can_end_the_run(trainer):
    class Enough(ray_rl.Callbacks):
        def on_train_result(self, result):
            result["done"] = result["training_iteration"] == 2

    assert trainer(Counter, callbacks=Enough).fit(verbose=False)["training_iteration"] == 2


def test_a_stop_key_may_be_none_until_a_callback_has_a_value(trainer):
    class Late(ray_rl.Callbacks):
        def on_train_result(self, result):
            result["score"] = 1 if result["training_iteration"] > 1 else None

    run = trainer(Informs, callbacks=Late, stop={"score": 1})
    assert run.fit(verbose=False)["training_iteration"] == 2


def test_a_stop_key_that_the_callbacks_do_not_give_is_warned_of(trainer, caplog):
    run = trainer(Informs, callbacks=Measures, stop={"twise": 1})
    assert [run.train()["done"] for _ in range(2)] == [False, False]
    assert caplog.text.count("Did you mean 'twice'?") == 1


@pytest.mark.parametrize(
    ("method", "body", "error", "message"),
    [
        ("on_episode_end", lambda self, episode: 1 / 0, CallbackError, "(?s)Mine.on_episode_end raised.*ZeroDivision"),
        ("on_episode_end", lambda self, episode: {"a": "text"}, CallbackError, "should return a dict of numbers"),
        (
            "on_train_result",
            lambda self, result: result.update(a=np.ones(2)),
            CallbackError,
            r"result\['a'\] to a ndarray",
        ),
        ("on_train_result", lambda self, result: result.clear(), CallbackError, "It may only add keys"),
        (
            "on_train_result",
            lambda self, result: result.update(time_total_s=0),
            CallbackError,
            "changed 'time_total_s'",
        ),
        ("on_train_result", lambda self, result: {"a": 1}, CallbackError, "and return None"),
        ("on_episode_step", lambda self: None, ray_rl.ConfigError, "Mine.on_episode_step would never be called"),
    ],
)
def test_a_faulty_callback_is_named(trainer, method, body, error, message):
    with pytest.raises(error, match=message):
        trainer(Counter, callbacks=type("Mine", (ray_rl.Callbacks,), {method: body})).train()
