"""Which policy a run's folder gives, and the score that is shown for it."""

import json
import logging
import time
from pathlib import Path
from statistics import fmean, stdev

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo import ParallelEnv
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.storage import checkpoint
from ray_rl.storage.choice import choose
from tests.conftest import small
from tests.datasets import recorded
from tests.helpers import copy_of_running, metrics_of
from tests.scripted import Counter, events
from tests.training.levers import FAINTLY, LENGTH, STILL, Levers, given, lever_of, opened, pull, train

BATCH = STILL["train_batch_size"]


def test_a_run_that_collapsed_gives_its_peak_and_says_so(local_mode, caplog):
    with opened(local_mode=local_mode, num_env_runners=1) as trainer:
        train(trainer, 1, 3, 2, 0)
    assert given() == (3, 3 * LENGTH)
    assert (
        "checkpoints/best (iteration 1), the run's best: episode_return_mean 12 (95% interval 12 to 12)" in caplog.text
    )
    assert "confirmed on 100 fresh episodes" in ray_rl.load_policy("run").source
    assert lever_of(ray_rl.load_policy("run/checkpoints/latest")) == 0


@pytest.mark.parametrize("settings", [{}, {"evaluation_interval": 100}])
def test_the_final_weights_win_although_no_result_shows_their_lead(settings):
    with opened(**settings) as trainer:
        train(trainer, 2, 2)
        pull(trainer, 3)
    assert given() == (3, 3 * LENGTH)


def test_a_numbered_checkpoint_that_training_did_not_notice_wins():
    with opened() as trainer:
        train(trainer, 0, 1, 3, 0, 1, 2, 0, 1, 0, firmly=FAINTLY, save=True)
    assert given() == (3, 3 * LENGTH)


def test_fine_tuning_starts_from_the_best_but_resuming_and_restoring_from_the_latest():
    with opened() as first:
        train(first, 1, 3, 0)
    with opened(run_dir="tuned", checkpoint="run") as tuned:
        assert lever_of(tuned.policy()) == 3
    with ray_rl.Trainer.restore("run", env=Levers) as restored, opened(resume=True) as resumed:
        assert [(lever_of(each.policy()), each.iteration) for each in (restored, resumed)] == [(0, 3), (0, 3)]


@pytest.mark.slow
def test_export_takes_the_best_and_says_so(caplog):
    onnxruntime = pytest.importorskip("onnxruntime")
    with opened() as trainer:
        train(trainer, 1, 3, 0)
    assert CliRunner().invoke(app, ["export", "run", "policy.onnx"]).exit_code == 0
    assert "the run's best: episode_return_mean 12" in caplog.text
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {session.get_inputs()[0].name: [[0.0]]})[0].tolist() == [3]


@pytest.mark.parametrize("settings", [{}, {"evaluation_interval": 1, "evaluation_duration": 2}])
def test_on_pure_noise_the_score_shown_is_unbiased(settings):
    """A return's deviation is 2. The highest of the means that choose `best` is 0.5 or more, on average."""

    class Noise(Levers):
        def step(self, action):
            self.np_random = gym.utils.seeding.np_random(int(self.np_random.integers(1 << 30)) + int(action))[0]
            return super().step(action)

    scores = []
    noise = {"env": Noise, "env_config": {"pay": 0, "noise": 2, "length": 1}, "train_batch_size": 96}
    for seed in range(12):
        with opened(run_dir=f"run{seed}", seed=seed, minibatch_size=96, **noise, **settings) as trainer:
            train(trainer, 0, 1, 2, 3, 0, 1, 2, 3)
        scores.append(choose(f"run{seed}").confirmed["value"])
    assert abs(fmean(scores)) < min(0.25, 3 * stdev(scores) / len(scores) ** 0.5)


def test_the_score_shown_does_not_favour_short_episodes():
    class Lasting(Counter):
        """It pays 1 a step for 2 steps, or one time in five for 42, so the mean return is 10."""

        def reset(self, *, seed=None, options=None):
            gym.Env.reset(self, seed=seed)
            self.left = 42 if self.np_random.random() < 0.2 else 2
            return self.observe(), {}

        def step(self, action):
            self.left -= 1
            return self.observe(), 1.0, not self.left, False, {}

    scores = []
    for seed in range(40):
        with opened(env=Lasting, run_dir=f"run{seed}", seed=seed, train_batch_size=512, minibatch_size=512) as trainer:
            trainer.train()
            trainer.train()
        if confirmed := choose(f"run{seed}").confirmed:
            scores.append(confirmed["value"])
    assert len(scores) >= 36
    assert abs(fmean(scores) - 10) < 2.5 * stdev(scores) / len(scores) ** 0.5


def test_the_envs_of_a_contest_have_indices_that_the_runs_own_do_not():
    made = []

    class Indexed(Levers):
        def __init__(self, config):
            super().__init__(config)
            made.append(config.worker_index)

    with opened(env=Indexed, evaluation_interval=1) as trainer:
        train(trainer, 1, 2)
        own = set(made)
        made.clear()
    assert made
    assert own.isdisjoint(made)


def test_a_snapshot_that_is_newer_than_the_best_comes_from_the_latest(trainer):
    run = trainer("classic/tictactoe-v3", run_dir="run", self_play={"snapshot_interval": 1}, evaluation_interval=5)
    run.train()
    run.train()
    run.save()
    assert "past_2" not in checkpoint.read("run/checkpoints/best").pool
    assert "the run's latest" in ray_rl.load_policy("run", policy_id="past_2").source


def test_the_winner_is_confirmed_on_seeds_that_nothing_else_has_played():
    played = []

    class Noted(Levers):
        def step(self, action):
            if self.t == 0:
                played.append((self.seed, int(action)))
            return super().step(action)

        def reset(self, *, seed=None, options=None):
            self.seed = seed
            return super().reset(seed=seed)

    with opened(env=Noted, evaluation_interval=1) as trainer:
        train(trainer, 3, 2, 1)
        before = len(played)
    fresh = choose("run").confirmed["confirmation"]["episodes"]
    confirming = {seed for seed, _ in played[-fresh:]}
    assert len(confirming) == fresh and confirming.isdisjoint(seed for seed, _ in played[:-fresh])
    by_lever = [{seed for seed, pulled in played[before:-fresh] if pulled == lever} for lever in (1, 2, 3)]
    assert by_lever[0] == by_lever[1] == by_lever[2] != set()


def test_listed_options_are_all_among_the_fresh_scenarios():
    listed = [{"seed": seed, "options": {"bonus": 10 * seed}} for seed in range(4)]
    with opened(evaluation_scenarios=listed) as trainer:
        train(trainer, 0, 0, 0)
    assert given() == (0, 15 * LENGTH)


@pytest.mark.parametrize(
    ("key", "order", "expected"),
    [
        ("env_runners/success_rate", "max", (1, 1)),
        ("env_runners/wear_mean", "min", (0, 0)),
        ("evaluation/env_runners/wear_mean", "max", (3, 3 * LENGTH)),
        ("episode_reward_mean", "min", (0, 0)),
    ],
)
def test_the_score_attribute_chooses_the_metric(key, order, expected):
    score = {"checkpoint_score_attribute": key, "checkpoint_score_order": order}
    interval = 1 if key.startswith("evaluation") else None
    with opened(info_metrics={"wear": "sum"}, evaluation_interval=interval, **score) as trainer:
        train(trainer, 2, 1, 0, 3, 2)
    assert given() == expected
    assert choose("run").confirmed["metric"] == f"evaluation/{key.removeprefix('evaluation/')}"


def test_a_metric_that_episodes_cannot_give_is_not_confirmed():
    with opened(checkpoint_score_attribute="training_iteration", checkpoint_score_order="min") as trainer:
        train(trainer, 1, 3, 3)
        steps = Levers.steps
    assert (given(), Levers.steps) == ((1, None), steps)


@pytest.mark.parametrize(("levers", "expected"), [((0, 1, 2), 2), ((1, 3, 0), 3)])
def test_a_killed_run_gives_its_newest_weights_unless_training_has_fallen(levers, expected):
    with opened() as trainer:
        train(trainer, *levers, save=True)
        copy_of_running(trainer, Path("killed"))
    assert given("killed") == (expected, None)
    assert choose("killed").reason == "the run's best: unconfirmed"


def test_a_killed_run_that_outgrew_its_only_round_gives_its_newest_weights():
    with opened(evaluation_interval=100) as trainer:
        train(trainer, 0, 1, 2, save=True)
        assert given() == (2, None)


def test_an_interrupted_run_ends_at_once_and_a_resume_confirms_it():
    with pytest.raises(KeyboardInterrupt), opened() as trainer:
        train(trainer, 1, 3, 0)
        steps = Levers.steps
        raise KeyboardInterrupt
    assert (given(), Levers.steps) == ((3, None), steps)
    opened(resume=True).close()
    assert given() == (3, 3 * LENGTH)


@pytest.mark.parametrize("interval", [None, 1])
def test_a_resume_keeps_the_earlier_winner_until_it_is_beaten(interval):
    with opened(evaluation_interval=interval) as trainer:
        train(trainer, 1, 2, 0)
    first = choose("run")
    with opened(resume=True) as trainer:
        train(trainer, 1, 2, 1, save=True)
        assert given() == (2, 2 * LENGTH)
    assert (choose("run").iteration, choose("run").confirmed) == (first.iteration, first.confirmed)
    with opened(resume=True) as trainer:
        train(trainer, 3, 0)
    assert given() == (3, 3 * LENGTH)


def test_a_winner_of_another_task_is_kept_aside():
    with opened() as trainer:
        train(trainer, 3, 3)
    with opened(resume=True, env_config={"pay": -1}) as trainer:
        train(trainer, 1, 1)
    assert given() == (1, -LENGTH)
    assert given("run/checkpoints/iteration_000002") == (3, 3 * LENGTH)


def test_a_curriculum_is_judged_on_the_task_that_it_has_reached():
    with opened() as trainer:
        train(trainer, 3, 3)
        trainer.call_envs("set_pay", -1)
        train(trainer, 2, 1, save=True)
        assert given() == (1, None)
    assert given() == (1, -LENGTH)


def test_fit_confirms_before_it_returns_and_says_so(capsys):
    with opened(stop={"training_iteration": 2}) as trainer:
        pull(trainer, 2)
        trainer.fit()
        assert given() == (2, 2 * LENGTH)
        steps = Levers.steps
    assert "Policy: iteration 2, the run's best: episode_return_mean 8" in capsys.readouterr().out
    assert Levers.steps == steps


def test_many_short_fits_share_one_allowance():
    steps = Levers.steps
    with opened(env_config={"noise": 20}) as trainer:
        for lever in [0, 1, 2, 3] * 3:
            pull(trainer, lever)
            trainer.fit(steps=1, verbose=False)
    assert 0 < Levers.steps - steps - 12 * BATCH <= 0.2 * 12 * BATCH
    assert choose("run").confirmed


@pytest.mark.parametrize(
    "settings", [{"train_batch_size": 64, "minibatch_size": 64}, {"env_config": {"length": 10**9}}]
)
def test_a_tiny_run_or_an_endless_env_plays_no_more(settings):
    with opened(**settings) as trainer:
        train(trainer, 1, 2)
        steps = Levers.steps
    assert (given(), Levers.steps) == ((2, None), steps)


def test_episodes_that_end_only_in_training_are_cut_off_at_the_allowance():
    with opened(evaluation_config={"env_config": {"length": 10**9}}) as trainer:
        train(trainer, 1, 2)
        steps = Levers.steps
    assert Levers.steps - steps <= 0.2 * 2 * BATCH
    assert given() == (2, None)


def test_short_fits_do_not_each_make_envs_for_a_contest_that_cannot_end():
    endless = {"env_config": {"length": 10**9, "log": "env.log"}, "num_envs_per_env_runner": 1}
    with opened(evaluation_config=endless) as trainer:
        made = len(events("env.log", "made"))
        for _ in range(8):
            trainer.fit(steps=1, verbose=False)
        assert len(events("env.log", "made")) - made == 3  # after the first, the fourth and the eighth


@pytest.mark.slow
def test_an_env_that_is_slow_in_evaluation_is_played_for_seconds():
    with opened(evaluation_config={"env_config": {"pause": 0.03}}) as trainer:
        train(trainer, 1, 2, 2, 2)
        began = time.monotonic()
    assert time.monotonic() - began < 6  # the allowance of steps would take 24 s
    assert given()[0] == 2


@pytest.mark.parametrize("envs", [1, 2])
def test_an_env_of_which_there_can_be_no_more_is_played_once_the_run_has_closed_its_own(envs, caplog):
    class Licensed(Levers):
        open = 0
        refused = 0

        def __init__(self, config):
            if Licensed.open == envs:
                Licensed.refused += 1
                raise RuntimeError("no licence is free")
            Licensed.open += 1
            super().__init__(config)

        def close(self):
            Licensed.open -= 1

    with opened(env=Licensed, num_envs_per_env_runner=envs, stop={"training_iteration": 1}) as trainer:
        pull(trainer, 2)
        trainer.fit(verbose=False)
        assert given() == (2, None)
    assert (given(), Licensed.open, Licensed.refused) == ((2, 2 * LENGTH), 0, envs - 1)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_an_env_that_fails_leaves_the_run_finished_and_unconfirmed(caplog):
    class Breaks(Levers):
        broken = False

        def step(self, action):
            assert not Breaks.broken, "the gearbox broke"
            return super().step(action)

    with opened(env=Breaks, stop={"training_iteration": 1}) as trainer:
        train(trainer, 2)
        Breaks.broken = True
    assert given() == (2, None)
    assert "is not confirmed" in caplog.text and "the gearbox broke" in caplog.text
    assert json.loads(Path("run/status.json").read_text())["state"] == "finished"


def test_callbacks_videos_and_results_see_nothing_of_the_contest():
    seen = []

    class Watcher(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            seen.append(episode.evaluation)

    filmed = {"evaluation_interval": 1, "evaluation_config": {"record_env": True}, "env_config": {"log": "env.log"}}
    with opened(callbacks=Watcher, **filmed) as trainer:
        train(trainer, 3, 0)
        before = len(seen), events("env.log", "render"), metrics_of("run"), sorted(Path("run/videos").iterdir())
    assert given() == (3, 3 * LENGTH)
    assert (len(seen), events("env.log", "render"), metrics_of("run"), sorted(Path("run/videos").iterdir())) == before


def test_without_confirm_best_nothing_is_played_and_the_folder_is_its_latest():
    with opened(confirm_best=False) as trainer:
        train(trainer, 1, 3, 0)
        steps = Levers.steps
    assert (given(), Levers.steps) == ((0, None), steps)
    assert "the run's latest" in ray_rl.load_policy("run").source


@pytest.mark.parametrize("pattern", ["checkpoint.json", "arrays-*"])
def test_a_damaged_best_gives_way_to_the_latest(pattern, caplog):
    with opened() as trainer:
        train(trainer, 3, 1)
    next(Path("run/checkpoints/best").glob(pattern)).write_text("cut off")
    assert lever_of(ray_rl.load_policy("run")) == 1
    assert "since its best is damaged" in caplog.text
    assert ray_rl.compare({"run": "run"}, episodes=1, env=Levers).episodes["return"].tolist() == [LENGTH]


def test_a_vector_env_counts_the_steps_of_all_its_members():
    def three(_):
        return gym.vector.SyncVectorEnv([Levers] * 3)

    sizes = {"num_envs_per_env_runner": 3, "train_batch_size": 600, "minibatch_size": 600}
    with opened(env=three, **sizes) as trainer:
        train(trainer, 1, 3, 0)
        steps = Levers.steps
    assert Levers.steps - steps <= 0.2 * 3 * 600
    assert given() == (3, 3 * LENGTH)


@pytest.mark.parametrize("env", [None, Levers])
def test_an_offline_run_is_confirmed_if_it_has_an_env(env):
    config = {"algorithm": "BC", "input": recorded(Levers(), lambda *_: 2, episodes=30), "run_dir": "run", "lr": 0.01}
    config |= {"min_sample_timesteps_per_iteration": 512, "stop": {"training_iteration": 3}}
    with ray_rl.Trainer(small(config | ({"env": env} if env else {}))) as trainer:
        trainer.fit(verbose=False)
    assert given() == (2, 2 * LENGTH if env else None)


class Pair(ParallelEnv):
    """Two agents with levers of their own, for one step."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Levers.observation_space

    def action_space(self, agent):
        return Levers.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {agent: {} for agent in self.agents}

    def step(self, actions):
        observations, infos = self.reset()
        self.agents = []
        rewards = {agent: float(action) for agent, action in actions.items()}
        return observations, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), infos


def test_a_frozen_policy_is_a_folders_best_and_its_return_does_not_count():
    with opened() as trainer:
        train(trainer, 1, 3, 0)
    policies = {"policies": {"left": {}, "right": {"checkpoint": "run"}}, "policies_to_train": ["left"]}
    policies["policy_mapping_fn"] = {"left": "left", "right": "right"}
    with opened(run_dir="pair", env=Pair, multiagent=policies) as trainer:
        for lever in (2, 1):
            pull(trainer, lever, policy="left")
            assert trainer.train()["env_runners"]["module_episode_returns_mean"] == {"left": lever, "right": 3}
    confirmed = choose("pair").confirmed
    assert (confirmed["metric"], confirmed["value"]) == ("evaluation/env_runners/module_episode_returns_mean/left", 2)


def test_self_play_is_confirmed_by_its_points_against_the_opponents(trainer):
    pytest.importorskip("pygame")
    run = trainer("classic/tictactoe-v3", self_play=True, train_batch_size=512, stop={"training_iteration": 2})
    run.fit(verbose=False)
    confirmed = choose(run.run_dir).confirmed
    assert confirmed["metric"] == "evaluation/opponents/random"
    assert confirmed["confirmation"]["low"] < confirmed["value"] < confirmed["confirmation"]["high"]
    assert list(checkpoint.read(choose(run.run_dir).folder).policies) == ["main"]


@pytest.mark.slow
@pytest.mark.parametrize("stopped_by", ["itself", "Tune"])
def test_a_trials_folder_gives_a_confirmed_policy(stopped_by, ray_started, tmp_path):
    from ray import tune

    stop = {"training_iteration": 2}
    config = STILL | {"env": "tests.training.levers:Levers", "stop": stop if stopped_by == "itself" else {}}
    config["num_env_runners"] = int(stopped_by == "itself")
    run_config = tune.RunConfig(storage_path=str(tmp_path), stop=stop if stopped_by == "Tune" else None, verbose=0)
    (result,) = tune.Tuner(ray_rl.trainable("PPO"), param_space=config, run_config=run_config).fit()
    policy = ray_rl.load_policy(result.path)
    assert given(result.path)[1] == sum(policy.act([step]) for step in range(LENGTH))


@pytest.mark.slow
def test_an_rllib_config_object_plays_no_more_and_its_folder_is_its_latest():
    ppo = pytest.importorskip("ray.rllib.algorithms.ppo")
    config = ppo.PPOConfig().environment(Levers).env_runners(num_env_runners=0).training(num_epochs=1)
    with ray_rl.Trainer(config, run_dir="run", train_batch_size=1024) as trainer:
        trainer.train()
        steps = Levers.steps
    assert (Levers.steps, choose("run").folder.name) == (steps, "latest")
