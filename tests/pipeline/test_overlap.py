"""`overlap_sampling`: runners are exactly one batch behind, and the learner makes up for that."""

from functools import wraps

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms import PQN
from ray_rl.core.errors import ConfigError
from ray_rl.learners.worker import LearnerWorker
from tests.helpers import Rig, assert_close, assert_learner_sees_what_runner_saw
from tests.multi_agent_envs import Comings
from tests.scripted import Sampler

OVERLAP = {"overlap_sampling": True, "num_env_runners": 2, "num_envs_per_env_runner": 2}
MEMORY = {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}


class Bandit(gym.Env):
    """Pays its action, 0 or 1, and ends."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


@pytest.fixture
def batches(monkeypatch):
    """For each training batch, its steps and the iterations whose weights took them."""
    seen = []
    learn = LearnerWorker.learn

    @wraps(learn)
    def watched(worker, data, env_steps):
        steps = [fragment.steps for by_runner in data.values() for fragment in by_runner.values()]
        versions = np.concatenate([each["weights_iteration"][each["valid"]] for each in steps])
        seen.append((len(versions), set(versions.tolist())))
        return learn(worker, data, env_steps)

    monkeypatch.setattr(LearnerWorker, "learn", watched)
    return seen


def learned_columns(rig, fragment, *names):
    """These columns of all the minibatches that the learner makes of a fragment."""
    learned = []
    rig.learner.take_gradient_steps = lambda minibatches, _: (learned.extend(minibatches), ({}, []))[1]
    rig.learner.learn({0: fragment}, 0, np.random.default_rng(0))
    return [np.hstack([each[name] for each in learned]) for name in names]


@pytest.mark.parametrize("length", [None, 5])
def test_each_batch_is_from_the_weights_of_one_update_ago(trainer, batches, length):
    run = trainer("CartPole-v1", **OVERLAP, train_batch_size=64, rollout_fragment_length=length, model=MEMORY)
    for _ in range(4):
        result = run.train()
    assert batches == [(64, {0}), (64, {0}), (64, {1}), (64, {2})]
    assert result["num_env_steps_sampled_lifetime"] == 256


def test_the_weighted_mean_advantage_is_the_current_policys_and_not_the_runners():
    rig = Rig(Bandit, overlap_sampling=True, normalize_rewards=False, standardize_advantages=False)
    fragment = rig.fragment(500)
    zeros = {name: np.zeros_like(array) for name, array in rig.weights().items()}
    rig.set_weights(zeros | {"policy_head/bias": np.log([0.2, 0.8])})
    action, logp, advantage = learned_columns(rig, fragment, "action", "logp", "advantage")
    assert_close(np.exp(logp), np.where(action, 0.8, 0.2))
    assert_close(advantage, action * 0.8 / 0.5, 0.05)  # the values are 0, and the runner chose evenly
    assert advantage.mean() == pytest.approx(0.8, abs=0.05)


def test_a_policy_gradient_whose_weights_it_cannot_find_is_refused(trainer):
    class Reinforce(ray_rl.Algorithm):
        settings_type = ray_rl.OnPolicySettings

        def columns(self, fragment):
            return {"action": fragment.steps["action"], "gain": fragment.steps["reward"]}

        def loss(self, update):
            policy = update.actions.distribution(update.ops, update.policy.now["action_dist_inputs"])
            return {"total_loss": -update.mean(policy.logp(update.batch["action"]) * update.batch["gain"])}

    with pytest.raises(ConfigError, match=r"'advantage'.* Reinforce has no such column"):
        trainer(Bandit, algorithm=Reinforce, **OVERLAP).train()


def test_q_targets_are_of_the_learners_weights_and_are_not_weighted():
    class Endless(Bandit):
        def step(self, action):
            return 0, float(action), False, bool(action), {}

    class WithAdvantage(PQN):
        def columns(self, fragment):
            return super().columns(fragment) | {"advantage": fragment.steps["reward"]}

    settings = {"overlap_sampling": True, "normalize_rewards": False, "gamma": 0.5, "lambda": 0}
    rig = Rig(Endless, algorithm=WithAdvantage, **settings)
    fragment = rig.fragment(20)
    zeros = {name: np.zeros_like(array) for name, array in rig.weights().items()}
    rig.set_weights(zeros | {"policy_head/bias": np.array([2.0, 8.0])})
    action, target, advantage = learned_columns(rig, fragment, "action", "value_target", "advantage")
    assert set(action.ravel()) == {0, 1}
    assert_close(target, action + 0.5 * 8)  # after a truncation too
    assert_close(advantage, action)


@pytest.mark.parametrize("model", [{}, MEMORY])
def test_every_update_starts_with_ratios_of_one(framework, model):
    def env():
        return Sampler(spaces.Box(-1, 1, (3,)), spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]))

    assert_learner_sees_what_runner_saw(Rig(env, overlap_sampling=True, framework=framework, model=model, lr=0.01))


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "A2C"},
        {"algorithm": "PQN"},
        {"curiosity": True},
        {"batch_mode": "complete_episodes"},
        {"env": Comings, "model": {"critic_input": "all"}},
    ],
    ids=str,
)
def test_it_trains_and_resumes_with_other_features(trainer, settings):
    run = trainer(**{"env": "CartPole-v1"} | OVERLAP | settings)
    for _ in range(3):
        run.train()
    again = trainer(settings.get("env"), checkpoint=run.save())
    assert again.config["overlap_sampling"]
    assert again.train()["training_iteration"] == 4


@pytest.mark.slow
def test_ray_and_local_mode_learn_the_same_weights(trainer):
    weights = []
    for local_mode in (True, False):
        run = trainer("CartPole-v1", **OVERLAP, local_mode=local_mode, seed=3)
        for _ in range(4):
            run.train()
        weights.append(run.get_weights())
    assert_close(*weights, 1e-6)


def test_it_solves_cartpole(tmp_path):
    config = {"env": "CartPole-v1", "overlap_sampling": True, "local_mode": True, "seed": 0, "confirm_best": False}
    with ray_rl.Trainer(config | {"run_dir": tmp_path}) as run:
        run.fit(steps=30_000)
        assert run.evaluate(episodes=10)["env_runners"]["episode_return_mean"] >= 475


@pytest.mark.parametrize(
    ("settings", "cause"), [({"num_env_runners": 0}, "env runners"), ({"algorithm": "APPO"}, "a synchronous algorithm")]
)
def test_it_is_refused_where_nothing_would_overlap(trainer, settings, cause):
    with pytest.raises(ConfigError, match=f"overlap_sampling would have no effect without {cause}"):
        trainer("CartPole-v1", **OVERLAP | settings)
