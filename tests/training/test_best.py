"""When a score counts, for `stop` and for the best checkpoint, and which scores are compared."""

from pathlib import Path

import pytest

import ray_rl
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.datasets import recorded
from tests.scripted import Counter
from tests.training import levers

RETURN = "env_runners/episode_return_mean"


class Lucky(Counter):
    """The first episode of the first `lucky` envs is one step that pays 1. All others last 40 steps and pay nothing."""

    over = 0

    def step(self, action):
        obs, *_ = super().step(action)
        lucky = not self.over and int(self.name.partition(".")[2]) < self.config.get("lucky", 1)
        self.over += lucky
        return obs, float(lucky), lucky, self.t == 40, {}


class Paid(Counter):
    """Its episodes are one step that pays the class's `wage`."""

    wage = 0.0

    def step(self, action):
        return self.observe(), self.wage, True, False, {}


def fit(**settings):
    with ray_rl.Trainer(small({"run_dir": "run", "num_env_runners": 0} | settings)) as trainer:
        return trainer.fit(verbose=False)


def earn(*wages, resume=False, **settings):
    """Train an iteration at each wage. It has 64 episodes, so the window of 10 holds no others."""
    defaults = {"env": Paid, "metrics_num_episodes_for_smoothing": 10, "model": {"fcnet_hiddens": [4]}}
    config = {"run_dir": "run"} | settings if resume else small({"run_dir": "run"} | defaults | settings)
    with ray_rl.Trainer(config, resume=resume, trust_code=True) as trainer:
        for wage in wages:
            Paid.wage = wage
            result = trainer.train()
    return result


def best(name="best"):
    found = checkpoint.read(f"run/checkpoints/{name}")
    return found.iteration, found.score["value"]


@pytest.mark.parametrize("key", [RETURN, "episode_reward_mean", "env_runners/episode_return_min"])
def test_one_lucky_episode_neither_stops_a_run_nor_stays_its_best(key):
    result = fit(env=Lucky, stop={key: 0.5, "training_iteration": 8})
    assert result["training_iteration"] == 8
    assert best() == (8, pytest.approx(1 / 13))  # the newest, since training has not clearly fallen


@pytest.mark.parametrize("settings", [{"env_config": {"lucky": 12}}, {"metrics_num_episodes_for_smoothing": 1}])
def test_the_quickest_of_many_envs_do_not_stop_a_run(settings):
    many = {"num_envs_per_env_runner": 32, "train_batch_size": 640}
    result = fit(env=Lucky, stop={RETURN: 0.5, "training_iteration": 3}, **many, **settings)
    assert result["training_iteration"] == 3


@pytest.mark.parametrize(("window", "iterations"), [(100, 5), (4, 2)])
def test_a_mean_counts_from_ten_episodes_or_from_a_smaller_window(window, iterations):
    long = {"env": Counter, "env_config": {"lengths": [32]}, "metrics_num_episodes_for_smoothing": window}
    assert fit(stop={RETURN: 32}, **long)["training_iteration"] == iterations
    with ray_rl.Trainer({"run_dir": "run", "env": Counter}, resume=True) as resumed:
        assert resumed.fit(verbose=False)["training_iteration"] == iterations


def test_one_episode_is_enough_for_a_maximum():
    assert fit(env=Lucky, stop={"env_runners/episode_return_max": 1})["training_iteration"] == 1


def test_a_short_run_has_a_best_which_a_resume_does_not_take_for_settled():
    fit(env=Lucky, stop={"training_iteration": 1})
    assert best() == (1, 1)
    with ray_rl.Trainer({"run_dir": "run", "env": Lucky, "stop": {"training_iteration": 8}}, resume=True) as resumed:
        resumed.fit(verbose=False)
    assert best()[1] < 0.5


@pytest.mark.slow
def test_minigrid_is_not_solved_by_its_first_episode():
    pytest.importorskip("minigrid")
    env = {"env": "MiniGrid-Empty-8x8-v0", "env_wrappers": ["minigrid.wrappers:ImgObsWrapper"]}
    sizes = {"num_envs_per_env_runner": 16, "train_batch_size": 1024, "num_epochs": 1, "lr": 0, "seed": 1}
    assert fit(stop={RETURN: 0.5, "training_iteration": 5}, **env, **sizes)["training_iteration"] == 5


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"env_config": {"offset": 1}}),
        ({}, {"env": type("Other", (Paid,), {})}),
        ({}, {"horizon": 7}),
        ({}, {"env_wrappers": ["gymnasium.wrappers:OrderEnforcing"]}),
        ({"evaluation_interval": 1}, {"env_config": {"offset": 1}}),
        ({"evaluation_interval": 1}, {"evaluation_config": {"explore": True}}),
        ({"evaluation_interval": 1}, {"evaluation_duration": 3}),
        ({"checkpoint_score_attribute": RETURN, "checkpoint_score_order": "min"}, {"checkpoint_score_order": "max"}),
    ],
)
def test_on_another_task_best_starts_afresh_and_the_former_is_kept(first, change, caplog):
    earn(9, **first)
    earn(2, 1, resume=True, **change)
    assert (best(), best("iteration_000001")) == ((2, 2), (1, 9))
    assert "The former one is kept in" in caplog.text


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"lr": 0.1, "num_envs_per_env_runner": 4, "evaluation_duration": 3}),
        ({"evaluation_interval": 1}, {"evaluation_config": {"num_envs_per_env_runner": 3}}),
        ({"evaluation_interval": 1, "evaluation_config": {"env_config": {"offset": 5}}}, {"env_config": {"offset": 1}}),
    ],
)
def test_best_survives_worse_iterations_and_changes_that_leave_its_score_as_it_was(first, change):
    earn(9, 3, **first)
    earn(2, resume=True, **change)
    assert (best(), list(Path("run/checkpoints").glob("iteration_*"))) == ((1, 9), [])


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("by_callback", [False, True])
def test_an_easier_levels_episodes_do_not_choose_the_best_of_the_next(overlap, by_callback):
    def raise_level(*, algorithm, result, **_):
        if result["training_iteration"] == 2:
            algorithm.call_envs("set_pay", 1)

    settings = {"env_config": {"pay": 100}, "num_env_runners": 1, "overlap_sampling": overlap}
    if by_callback:
        settings["callbacks"] = {"on_train_result": raise_level}
    with levers.opened(**settings) as trainer:
        levers.pull(trainer, 1)
        for _ in range(5):
            result = trainer.train()
            if not by_callback:
                raise_level(algorithm=trainer, result=result)
        trainer.save()
        assert best() == (5, levers.LENGTH)


@pytest.mark.parametrize("overlap", [False, True])
def test_the_best_is_the_weights_that_played_the_best_episodes(overlap):
    with levers.opened(num_env_runners=1, overlap_sampling=overlap) as trainer:
        levers.train(trainer, 1, 1, 1, 3, 0, 0, 0)
        trainer.save()
        assert best()[1] == 3 * levers.LENGTH
        assert levers.lever_of(ray_rl.load_policy("run/checkpoints/best")) == 3


def test_a_new_password_is_no_new_task():
    earn(9, env_config={"password": "first-word"})
    earn(2, resume=True, env_config={"password": "second-word"})
    assert best() == (1, 9)


def test_a_changed_dataset_starts_best_afresh():
    def clone(episodes, **options):
        config = {
            "algorithm": "BC",
            "input": recorded(Counter(), episodes=episodes),
            "run_dir": "run",
            "local_mode": True,
        }
        with ray_rl.Trainer(config | {"min_sample_timesteps_per_iteration": 64}, **options) as run:
            run.train()

    clone(20)
    clone(30, resume=True)
    assert (best()[0], best("iteration_000001")[0]) == (2, 1)


def test_the_former_tasks_episodes_leave_the_means():
    earn(9, metrics_num_episodes_for_smoothing=1000)
    result = earn(2, resume=True, env_config={"offset": 1}, stop={RETURN: 5})
    assert (result["episode_reward_mean"], result["done"], best()) == (2, False, (2, 2))


@pytest.mark.parametrize(
    ("key", "order", "interval", "expected"),
    [
        (RETURN, "min", None, (2, 1)),
        (f"evaluation/{RETURN}", "min", 1, (2, 1)),
        ("evaluation/env_runners/episode_reward_mean", "max", 1, (1, 5)),
        ("training_iteration", "max", 1, (3, 3)),
    ],
)
def test_the_score_attribute_and_its_order_choose_best(key, order, interval, expected):
    earn(5, 1, 3, checkpoint_score_attribute=key, checkpoint_score_order=order, evaluation_interval=interval)
    assert best() == expected


def test_a_callbacks_key_can_choose_best():
    class Closeness(ray_rl.Callbacks):
        def on_train_result(self, result):
            result["distance"] = abs(result["training_iteration"] - 2)

    earn(0, 0, 0, callbacks=Closeness, checkpoint_score_attribute="distance", checkpoint_score_order="min")
    assert best() == (2, 0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"checkpoint_score_attribute": "episode_return_mean"}, f"results have no .*'{RETURN}'"),
        ({"checkpoint_score_attribute": f"evaluation/{RETURN}"}, "Set evaluation_interval"),
        ({"checkpoint_score_order": "min"}, "needs a checkpoint_score_attribute"),
    ],
)
def test_a_score_that_no_result_has_is_refused(settings, said):
    with pytest.raises(ray_rl.ConfigError, match=said):
        earn(0, **settings)
