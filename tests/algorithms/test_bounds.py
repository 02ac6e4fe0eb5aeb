"""Squashed and deterministic actions reach their bounds."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms.ddpg import TD3
from ray_rl.cli.export.onnx_file import export
from tests.algorithms.quick import reaches
from tests.algorithms.test_losses import BOX, VECTOR, floats, logp, one_step, paper_rig, terms
from tests.helpers import assert_close
from tests.scripted import Sampler


class Ends(gym.Env):
    """One step, which pays for a low first entry and a high second one. Only the very ends earn 2."""

    observation_space = VECTOR
    action_space = spaces.Box(np.array([0.1, -3.0]), np.array([4000.0, 0.7]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return floats(0), {}

    def step(self, action):
        low, high = self.action_space.low, self.action_space.high
        shares = (action - low) / (high - low)
        return floats(0), 1 - shares[0] + shares[1], True, False, {}


@pytest.mark.parametrize("algorithm", ["SAC", "TD3"])
def test_a_policy_learns_to_act_exactly_at_its_bounds(trainer, algorithm):
    settings = {"training_intensity": 64, "min_sample_timesteps_per_iteration": 128, "lr": 5e-3}
    run = trainer(Ends, algorithm=algorithm, model={"fcnet_hiddens": [16]}, evaluation_duration=1, **settings)
    assert reaches(run, 2)
    for _ in range(8):
        run.train()
    assert ray_rl.load_policy(run.save()).act(floats(0)).tolist() == [0.1, 0.7]


def test_the_critics_value_the_stretched_action_and_can_draw_it_from_its_bound(framework):
    # Q is -a. The tanh of 0.9 is stretched past the bound, and the next one, of -0.5, to -0.6.
    critic = {"critic/q0/kernel": [0, -1]}
    rig = paper_rig("DDPG", BOX, framework, action_overshoot=0.2)
    weights, target = (critic | {"actor/policy_head/bias": math.atanh(tanh)} for tanh in (0.9, -0.5))
    found, gradient = terms(rig, one_step(floats(0)), weights, target)
    assert (found["actor_loss"], found["critic_loss"]) == pytest.approx((1, 0.5 * (0.5 * 0.6) ** 2))
    assert_close(gradient["actor/policy_head/bias"], [1.2 * (1 - 0.9**2)])


def test_sacs_entropy_is_that_of_the_action_before_it_is_stretched(framework):
    rig = paper_rig("SAC", BOX, framework, twin_q=False, initial_alpha=1, action_overshoot=0.2)
    batch = one_step(floats(0), noise=floats(0.5), next_noise=floats(0))
    found, _ = terms(rig, batch, {"critic/q0/kernel": [0, 1]}, {})
    assert found["actor_loss"] == pytest.approx(logp(0.5) - 1.2 * math.tanh(0.5))


def linear_policy(trainer, **settings):
    """Its action is the tanh of its observation."""
    settings = {"algorithm": "TD3", "model": {"fcnet_hiddens": []}, "observation_filter": "NoFilter"} | settings
    run = trainer(lambda: Sampler(spaces.Box(-9, 9, (1,)), spaces.Box(0, 4, (1,))), **settings)
    run.set_weights({"default_policy": {"weights/actor/policy_head/kernel": np.ones((1, 1))}})
    return run


@pytest.mark.slow
def test_the_exported_policy_reaches_them_too(trainer):
    export(linear_policy(trainer).save(), Path("policy.onnx"), {}, policy_id=None, trust_code=False)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": floats([-2], [2], [math.atanh(0.5)])})
    assert actions[:, 0].tolist() == [0, 4, pytest.approx(2 + 2 * 1.05 * 0.5)]


def test_a_run_that_starts_from_a_policy_keeps_its_stretch(trainer):
    path = linear_policy(trainer, action_overshoot=0).save()
    settings = {"env": lambda: Sampler(spaces.Box(-9, 9, (1,)), spaces.Box(0, 4, (1,))), "algorithm": "TD3"}
    with ray_rl.Trainer(settings | {"checkpoint": path, "local_mode": True}) as run:
        assert run.policy().act(floats(2)) == pytest.approx(2 + 2 * math.tanh(2))
    with pytest.raises(ray_rl.ConfigError, match=r"set action_overshoot: 0"):
        ray_rl.Trainer(settings | {"checkpoint": path, "local_mode": True, "action_overshoot": 0.1})


def test_a_loss_of_the_users_which_takes_the_plain_tanh_acts_by_it_too(trainer):
    class Own(TD3):
        def actor_loss(self, update):
            action = update.ops.tanh(update.policy.now["action_dist_inputs"])
            return -update.mean(update.critic.values_for_actor(action)[0])

    assert linear_policy(trainer, algorithm=Own).policy().act(floats(2)) == pytest.approx(2 + 2 * math.tanh(2))


def test_it_is_refused_for_discrete_actions(trainer):
    with pytest.raises(ray_rl.ConfigError, match="action_overshoot would have no effect without Box actions"):
        trainer("CartPole-v1", algorithm="SAC", action_overshoot=0.1)


@pytest.mark.parametrize(
    ("entries", "settings", "target"),
    [
        (1, {}, -0.15),
        (3, {}, -0.45),
        (12, {}, 12 * (-0.15 - math.log(2))),  # four times as many entries have half the standard deviation
        (12, {"entropy_per_entry": -0.5}, -6),
        (12, {"target_entropy": "auto"}, -12),
        (12, {"target_entropy": "Auto"}, -12),
        (12, {"algorithm": "CrossQ"}, -12),
    ],
)
def test_sacs_target_entropy_follows_the_number_of_entries(trainer, entries, settings, target):
    class Wide(Ends):
        action_space = spaces.Box(-1, 1, (entries,))

    run = trainer(Wide, **{"algorithm": "SAC"} | settings)
    assert run.config.target_entropy == pytest.approx(target)


def test_an_entropy_for_each_entry_is_refused_beside_a_target(trainer):
    with pytest.raises(ray_rl.ConfigError, match="entropy_per_entry would have no effect without a target_entropy"):
        trainer(Ends, algorithm="SAC", target_entropy=-2, entropy_per_entry=-0.5)
