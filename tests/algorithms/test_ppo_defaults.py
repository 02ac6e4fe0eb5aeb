"""The defaults of PPO that follow the task: the discount, the learning rate and the noise."""

import json
import math

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.learners.adaptation import next_lr
from ray_rl.modules.spaces.action_spaces import actions_for
from tests.algorithms.quick import reaches, untraced
from tests.helpers import Rig
from tests.scripted import Counter, Sampler, Target

VECTOR = spaces.Box(-1, 1, (3,))
ONE_PASS = {"train_batch_size": 4000, "minibatch_size": "all", "num_epochs": 1, "num_env_runners": 1}


def learner_of(result):
    return result["learners"]["default_policy"]


def after(run, iterations):
    return [learner_of(run.train()) for _ in range(iterations)][-1]


def used_by(run):
    return json.loads((run.run_dir / "run.json").read_text())["used"]


@pytest.mark.parametrize(("length", "aim"), [(5, 0.99), (250, 0.996), (500, 0.998)])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_the_discount_moves_towards_the_episodes_length(trainer, length, aim, end):
    run = trainer(Counter, env_config={"lengths": [length], "end": end}, **ONE_PASS)
    left = math.exp(-2 * 4000 / 20_000)
    assert after(run, 3)["gamma"] == pytest.approx(aim + left * (0.99 - aim))


def test_the_discount_stops_at_its_highest_when_no_episode_ends(trainer):
    run = trainer(Counter, env_config={"lengths": [10**9]}, **ONE_PASS | {"train_batch_size": 25_000})
    assert after(run, 3)["gamma"] == 0.999


class Watched(PPO):
    seen = []  # noqa: RUF012

    def columns(self, fragment):
        self.seen.append(self.settings.gamma)
        return super().columns(fragment)


def test_a_subclass_reads_the_discount_in_use_also_after_a_resume(trainer):
    Watched.seen.clear()
    run = trainer(Counter, algorithm=Watched, env_config={"lengths": [500]}, **ONE_PASS)
    reported = [after(run, 1)["gamma"] for _ in range(2)]
    resumed = trainer(Counter, checkpoint=run.save("copy"), algorithm=Watched)
    reported.append(after(resumed, 1)["gamma"])
    assert Watched.seen == reported
    assert reported == pytest.approx([0.998 - 0.008 * math.exp(-0.2 * batches) for batches in range(3)])


def test_a_discount_that_is_given_stays(trainer):
    Watched.seen.clear()
    run = trainer(Counter, algorithm=Watched, gamma=0.99, env_config={"lengths": [500]}, **ONE_PASS)
    assert "gamma" not in after(run, 2)
    assert Watched.seen == [0.99, 0.99]


def test_in_self_play_the_discount_falls_towards_a_games_length(trainer):
    run = trainer("classic/tictactoe-v3", self_play=True, **ONE_PASS | {"train_batch_size": 1000})
    run.train()
    assert 0.97 < run.train()["learners"]["main"]["gamma"] < 0.99


@pytest.mark.parametrize(
    ("settings", "lam", "entropy_coeff"),
    [
        ({"self_play": True}, 0.7, 0.05),
        ({"self_play": {}, "lambda": 0.95, "entropy_coeff": 0}, 0.95, 0),
        ({"self_play": False}, 0.95, 0.01),
    ],
)
def test_self_play_has_defaults_of_its_own(trainer, settings, lam, entropy_coeff):
    run = trainer("classic/tictactoe-v3", **settings)
    [learner] = run.train()["learners"].values()
    assert json.loads((run.run_dir / "run.json").read_text())["settings"]["lambda"] == lam
    assert learner["entropy_coeff"] == entropy_coeff


@pytest.mark.parametrize(("model", "widths"), [({}, [256, 256]), ({"model": {"use_lstm": True}}, [64, 64])])
def test_self_play_has_a_wider_model_unless_one_is_given(trainer, model, widths):
    run = trainer("classic/tictactoe-v3", self_play=True, **model)
    stored = json.loads((run.run_dir / "run.json").read_text())
    assert (stored["settings"]["model"]["fcnet_hiddens"] or stored["used"]["model.fcnet_hiddens"]) == widths


@pytest.mark.parametrize(
    ("lr", "kl", "expected"),
    [
        (4e-4, 0.02, 4e-4),
        (4e-4, 0.03, 4e-4 / 1.5**0.3),
        (4e-4, 50.0, 4e-4 / 2**0.3),
        (4e-4, 0.0, 4e-4 * 2**0.3),
        (1e-3, 0.0, 1e-3),
        (1e-5, 50.0, 1e-5),
    ],
)
def test_the_next_rate_on_paper(lr, kl, expected):
    assert next_lr(lr, 1e-3, kl, 0.02) == pytest.approx(expected)


def test_the_rate_falls_while_the_policy_moves_too_far_and_a_resume_keeps_it(trainer, framework):
    run = trainer(Target, lr_kl_target=1e-9, **untraced(framework))
    assert [after(run, 1)["lr"] for _ in range(2)] == pytest.approx([1e-3, 1e-3 / 2**0.3])
    path = run.save("copy")
    assert after(trainer(Target, checkpoint=path), 1)["lr"] == pytest.approx(1e-3 / 2**0.6)
    assert after(trainer(Target, checkpoint=path, lr=5e-3, lr_kl_target=None), 2)["lr"] == 5e-3


@pytest.mark.parametrize(
    ("space", "recurrent", "target"),
    [
        (spaces.Box(-1, 1, (1,)), False, 0.02),
        (spaces.Discrete(2), True, 0.02),
        (spaces.Box(-1, 1, (2,)), True, 0.006),
        (spaces.Box(-1, 1, (8,)), True, 0.02),
    ],
)
def test_with_memory_the_rate_follows_a_divergence_for_each_box_entry(space, recurrent, target):
    actions = actions_for(space)
    assert PPO(PPOSettings(env="any")).lr_kl_target(actions, recurrent=recurrent) == pytest.approx(target)
    assert PPO(PPOSettings(env="any", lr_kl_target=0.5)).lr_kl_target(actions, recurrent=recurrent) == 0.5


@pytest.mark.parametrize(("settings", "rate"), [({"lr": 0.1}, 0.1), ({"lr_kl_target": None, "num_epochs": 60}, 1e-3)])
def test_a_rate_that_is_given_or_has_no_target_stays(trainer, settings, rate):
    run = trainer(Target, **settings)
    assert after(run, 1)["mean_kl_loss"] > 0.002
    assert after(run, 1)["lr"] == rate == used_by(run).get("lr", rate)


@pytest.mark.parametrize(
    ("settings", "lack"),
    [
        ({"lr": 1e-3, "lr_kl_target": 0.01}, "an lr that is left out"),
        ({"noise_correlation": 0.5}, "Gaussian actions"),
        ({"log_std_lr_scale": 0.5}, "Box actions"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(trainer, settings, lack):
    with pytest.raises(ray_rl.ConfigError, match=f"no effect without {lack}"):
        trainer(Counter, **settings)


@pytest.mark.parametrize(
    ("actions", "log_std", "entropy_coeff"),
    [
        (spaces.Discrete(3), None, 0.01),
        (spaces.Box(-1, 1, (1,)), 0.0, 0.01),
        (spaces.Box(-1, 1, (16,)), math.log(0.25), 0.00125),
        (spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 5, (4,))]), math.log(0.5), 0.005),
    ],
)
def test_the_first_noise_and_the_entropy_bonus_suit_the_number_of_entries(trainer, actions, log_std, entropy_coeff):
    run = trainer(lambda: Sampler(VECTOR, actions))
    assert used_by(run).get("model.log_std_init") == pytest.approx(log_std)
    assert after(run, 1)["entropy_coeff"] == entropy_coeff
    assert used_by(run)["entropy_coeff"] == (entropy_coeff if log_std is None else [[0, entropy_coeff], [300_000, 0]])


@pytest.mark.parametrize(("scale", "step"), [(1, 0.01), (0.3, 0.003), (0, 0.0)])
def test_the_standard_deviation_takes_its_share_of_adams_step(framework, scale, step):
    settings = {"lr": 0.01, "num_epochs": 1, "minibatch_size": "all", "grad_clip": None, "adam_epsilon": 1e-12}
    rig = Rig(lambda: Sampler(VECTOR, VECTOR), log_std_lr_scale=scale, **settings, **untraced(framework))
    before = rig.weights()
    rig.learner.learn({0: rig.fragment(8)}, 0, np.random.default_rng(0))
    moves = {name: np.abs(array - before[name]) for name, array in rig.weights().items()}
    assert moves["log_std"] == pytest.approx(step, abs=1e-6)
    assert moves["policy_head/bias"] == pytest.approx(0.01, abs=1e-6)


def noise_in(rig, env_steps):
    """That of a fragment whose actions end with three Gaussian entries."""
    steps = (
        rig.runner.sample(500, {"default_policy": rig.learner.weights(0, env_steps)}).fragments["default_policy"].steps
    )
    mean, log_std = np.split(steps["action_dist_inputs"][..., -6:], 2, -1)
    return (steps["action"][..., -3:] - mean) / np.exp(log_std), steps


@pytest.mark.parametrize(("env_steps", "correlation"), [(0, 0.9), (100_000, 0.3), (150_000, 0.0)])
def test_noise_is_standard_normal_and_correlated_only_within_an_episode(env_steps, correlation):
    noise, steps = noise_in(Rig(lambda: Sampler(VECTOR, VECTOR)), env_steps)
    products = noise[1:] * noise[:-1]
    begins = steps["first"][1:]
    assert noise.std() == pytest.approx(1, abs=0.05)
    assert products[~begins].mean() == pytest.approx(correlation, abs=0.08)
    assert products[begins].mean() == pytest.approx(0, abs=0.08)


def test_the_choices_beside_a_box_stay_independent():
    noise, steps = noise_in(Rig(lambda: Sampler(VECTOR, spaces.Tuple([spaces.Discrete(2), VECTOR]))), 0)
    choice = steps["action"][..., 0]
    assert (noise[1:] * noise[:-1]).mean() > 0.6
    assert (choice[1:] == choice[:-1]).mean() == pytest.approx(0.5, abs=0.04)


def test_a_distant_reward_is_found_with_no_settings(tmp_path):
    with ray_rl.Trainer({"env": "MountainCarContinuous-v0", "seed": 0, "local_mode": True, "run_dir": tmp_path}) as run:
        assert reaches(run, 90, iterations=15)


def test_an_action_ends_precise_with_no_settings(tmp_path):
    with ray_rl.Trainer({"env": Target, "seed": 0, "local_mode": True, "run_dir": tmp_path}) as run:
        after(run, 60)
        assert run.policy().act([1.0]) == pytest.approx(7, abs=0.15)
