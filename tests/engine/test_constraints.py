"""Learning under `constraints`, on tasks whose constrained optimum can be worked out on paper."""

import logging
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl import ConfigError
from ray_rl.cli.export.onnx_file import export
from ray_rl.core.errors import CheckpointError
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.engine.test_parts import extended, learner_of
from tests.helpers import Rig, arrays_of, assert_close
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, KnownValue

SMALL = {"model": {"fcnet_hiddens": [16]}, "confirm_best": False}
MEMORY = {"fcnet_hiddens": [16], "core": "gru", "lstm_cell_size": 16, "max_seq_len": 8}
ROOMY = {"num_envs_per_env_runner": 8, "train_batch_size": 2048, "num_epochs": 10, "confirm_best": False}


class Throttle(gym.Env):
    """Four steps, each of which pays the action and wears by its square.

    A limit of 1 on wear allows an action of 0.5, at a price of `1 / (2 * 0.5) = 1`. Noise wears, and earns nothing.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        speed = float(action[0])
        info = {"wear": self.unit * speed**2, "load": {"slack": -speed}}
        return np.array([self.t / 4], np.float32), speed, self.t == 4, False, info


class Offers(gym.Env):
    """Ten offers, uniform from 0 to 1. With room for three, the best rule takes those above 0.7, which is the price."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.offer(), {}

    def offer(self):
        self.worth = self.np_random.random()
        return np.array([self.worth], np.float32)

    def step(self, action):
        self.t += 1
        reward = self.worth * action
        return self.offer(), reward, False, self.t == 10, {"taken": 1} if action else {}


class Toll(Counter):
    """Its steps cost 1, 2 and 3 times `unit`, whatever is done."""

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"toll": self.t * self.config.get("unit", 1.0)}


class Debt(gym.Env):
    """The first observation shows whether the fourth step will cost anything. The reward says nothing of it."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.owed = float(self.np_random.integers(2))
        return np.array([0, self.owed], np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t == 4
        return np.array([self.t / 4, 0], np.float32), 1.0, over, False, {"debt": self.owed * over}


def trained(run, steps):
    """The learner's results of each iteration."""
    results = [run.train()]
    while results[-1]["num_env_steps_sampled_lifetime"] < steps:
        results.append(run.train())
    return [learner_of(result) for result in results]


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        (ROOMY, 160_000),
        pytest.param(
            {"algorithm": "SAC", "training_intensity": 32, "min_sample_timesteps_per_iteration": 1024},
            25_000,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["PPO", "SAC"],
)
def test_the_policy_without_noise_ends_at_the_limit_and_its_price(trainer, settings, steps):
    run = trainer(Throttle, constraints={"wear": 1}, **SMALL | settings)
    trained(run, steps)
    wear = []
    multipliers = []
    for _ in range(10):  # each update moves the policy a little
        multipliers.append(learner_of(run.train())["wear_multiplier"])
        wear.append(run.evaluate(episodes=1)["env_runners"]["wear_mean"])
    assert np.mean(wear) == pytest.approx(1, abs=0.08)
    assert np.mean(multipliers) == pytest.approx(1, abs=0.15)


def test_the_multiplier_settles_at_the_price_of_the_cost(trainer):
    run = trainer(Offers, constraints={"taken": 3}, **ROOMY)
    late = [each["taken_multiplier"] for each in trained(run, 80_000)[-15:]]
    assert late == pytest.approx([0.7] * 15, abs=0.1)
    policy = run.policy()
    assert [policy.act([worth]) for worth in (0.1, 0.6, 0.8, 0.95)] == [0, 0, 1, 1]


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "SAC"])
def test_a_costs_units_change_only_its_multiplier(trainer, algorithm):
    def after_training(unit):
        settings = SMALL | {"algorithm": algorithm, "env_config": {"unit": unit}}
        run = trainer(Throttle, constraints={"wear": -0.5 * unit}, **settings)
        return trained(run, 600)[-1]["wear_multiplier"] * unit, run.policy().act([0.0])[0]

    multiplier, action = after_training(1.0)
    assert multiplier > 0
    for unit in (2.0**-20, 2.0**20):
        assert after_training(unit) == pytest.approx((multiplier, action), rel=1e-3)


def test_a_slack_limit_has_no_price_and_a_floor_has_one(trainer):
    run = trainer(Throttle, constraints={"wear": 5, "load": {"slack": -4.5}}, **SMALL)
    results = trained(run, 600)
    assert {each["wear_multiplier"] for each in results} == {0}
    assert results[-1]["load_slack_multiplier"] > 0


class Seen(ray_rl.Extension):
    """Keeps what the hooks were given."""

    given: list = []  # noqa: RUF012

    def prepare(self, batch, actions, rng):
        self.given.append(batch)
        return {}


@pytest.fixture
def batches(monkeypatch):
    monkeypatch.setattr(Seen, "given", [])
    return Seen.given


def zero_the_tolls_value(rig):
    """Its network then gives 0 everywhere, so that the value is its baseline."""
    weights = rig.weights()
    rig.set_weights({path: 0 * array for path, array in weights.items() if path.startswith("@toll_value")})


@pytest.mark.parametrize("algorithm", [ray_rl.algorithms.PPO, ray_rl.algorithms.APPO])
@pytest.mark.parametrize(
    ("end", "advantages"),
    [
        # The baseline is 2 / (1 - 0.5) = 4, so the TD errors are -1, 0 and 1.
        ("truncated", [-0.75, 0.5, 1]),
        # It is 2 / (1 - 0.5 * 2 / 3) = 3, and nothing follows the last step, so they are -0.5, 0.5 and 0.
        ("terminated", [-0.25, 0.5, 0]),
    ],
)
def test_a_costs_advantages_bootstrap_as_the_rewards_do(batches, algorithm, end, advantages):
    settings = {"gamma": 0.5, "lambda": 1, "num_envs_per_env_runner": 1, "env_config": {"lengths": [3], "end": end}}
    rig = Rig(Toll, algorithm=extended(algorithm, Seen), constraints={"toll": 1}, **settings)
    zero_the_tolls_value(rig)
    rig.learner.learn({0: rig.fragment(6)}, 0, np.random.default_rng(0))
    (batch,) = batches
    found = batch["valued"]["toll_cost"]["advantage"] * batch["units"]["toll_cost"]
    np.testing.assert_allclose(found[0], advantages * 2, atol=1e-4)


@pytest.mark.parametrize("end", ["truncated", "terminated"])
def test_a_costs_q_function_learns_from_n_step_sums(trainer, batches, end):
    settings = {
        "gamma": 0.5,
        "n_step": 2,
        "lr": 5e-3,
        "training_intensity": 64,
        "tau": 0.2,
        "env_config": {"lengths": [3], "end": end, "unit": 1000},
    }
    run = trainer(Toll, algorithm=extended(ray_rl.algorithms.SAC, Seen), constraints={"toll": 1}, **SMALL | settings)
    results = trained(run, 1000)
    batch = batches[-1]
    sums = {1000: 1000 + 2000 / 2, 2000: 2000 + 3000 / 2, 3000: 3000}
    assert batch["summed"]["toll_cost"][0].tolist() == [sums[cost] for cost in batch["extra"]["toll_cost"][0]]
    assert results[-1]["toll_value_error"] < 50


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_with_memory_a_costs_value_remembers_what_the_reward_has_no_use_for(trainer, algorithm):
    settings = {"algorithm": algorithm, "gamma": 0.9, "lr": 5e-3, "model": MEMORY, "confirm_best": False}
    more = {"num_epochs": 10} if algorithm == "PPO" else {"tau": 0.1, "training_intensity": 16}
    run = trainer(Debt, constraints={"debt": 1}, **settings | more)
    # With no memory, three steps in four would be wrong by about 0.45.
    assert trained(run, 2000)[-1]["debt_value_error"] < 0.1


def test_one_episode_in_eight_has_no_noise_and_is_not_learned_from(batches):
    rig = Rig(Throttle, algorithm=extended(ray_rl.algorithms.PPO, Seen), constraints={"wear": 1})
    rollout = rig.report(32)
    noiseless = [episode for episode in rollout.episodes if episode.noiseless]
    assert (len(rollout.episodes), len(noiseless)) == (64, 8)
    steps = rollout.fragments["default_policy"].steps
    assert steps["noiseless"].sum(0).tolist() == [4] * 8  # each env has had its turn
    is_mean = steps["action"][..., 0] == steps["action_dist_inputs"][..., 0]
    np.testing.assert_array_equal(is_mean, steps["noiseless"])
    rig.learner.learn({0: rollout.fragments["default_policy"]}, 0, np.random.default_rng(0))
    assert batches[0]["valid"].sum() == 56 * 4


def test_a_batch_that_lies_within_a_noiseless_episode_changes_nothing(trainer):
    settings = {"env_config": {"lengths": [64]}, "num_env_runners": 1, "num_envs_per_env_runner": 1, "num_epochs": 1}
    run = trainer(Toll, constraints={"toll": 1}, **SMALL | settings)
    results = trained(run, 9 * 64)
    assert [each["num_optimizer_steps_lifetime"] for each in results] == [1, 2, 3, 4, 5, 6, 7, 7, 8]
    assert results[-1]["toll_multiplier"] > 0


class Rut(Throttle):
    """It has no time limit, and only a hard push ends an episode. A new policy's likeliest action is about 0."""

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, abs(float(action[0])) > 0.5, False, {"wear": 1.0}


@pytest.mark.parametrize("settings", [{}, {"gym_env_vectorize_mode": "async"}, {"model": MEMORY}], ids=str)
def test_a_noiseless_episode_that_would_never_end_gets_noise_back_and_learning_goes_on(trainer, settings):
    one_env = {"num_env_runners": 0, "num_envs_per_env_runner": 1, "train_batch_size": 512, "num_epochs": 1}
    run = trainer(Rut, constraints={"wear": 1}, lr=1e-6, **SMALL | one_env | settings)
    first, _, third = [run.train() for _ in range(3)]
    assert first["env_runners"]["num_episodes_lifetime"] == 7
    assert third["env_runners"]["num_episodes_lifetime"] == 15  # and the next noiseless one is under way
    assert 1000 < third["env_runners"]["wear_mean"] < 1020
    assert learner_of(third)["num_optimizer_steps_lifetime"] > learner_of(first)["num_optimizer_steps_lifetime"]


PAIRINGS = {
    "PPO with memory": (Offers, {"model": MEMORY}),
    "PPO with a user's module": (Toll, {"rl_module": KnownValue, "model": {}}),
    "PPO with whole episodes": (Throttle, {"batch_mode": "complete_episodes"}),
    "PPO with curiosity": (Offers, {"curiosity": True}),
    "APPO with a target network": (Throttle, {"algorithm": "APPO", "target_network_update_freq": 1}),
    "SAC with choices and memory": (Offers, {"algorithm": "SAC", "model": MEMORY, "burn_in_len": 2}),
    "SAC with priorities": (Throttle, {"algorithm": "SAC", "prioritized_replay": True, "normalize_rewards": False}),
    "SAC with curiosity": (Throttle, {"algorithm": "SAC", "curiosity": True}),
    "CrossQ": (Throttle, {"algorithm": "CrossQ"}),
    "a vector env": (lambda: gym.vector.SyncVectorEnv([Offers] * 2), {}),
}


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_limit_that_is_passed_gets_a_price_and_the_update_compiles(trainer, pairing, caplog):
    env, settings = PAIRINGS[pairing]
    key = {Throttle: "wear", Toll: "toll"}.get(env, "taken")
    with caplog.at_level(logging.WARNING):
        results = trained(trainer(env, constraints={key: -1}, **SMALL | settings), 400)
    assert results[-1][f"{key}_multiplier"] > 0
    assert np.isfinite(results[-1][f"{key}_value_error"])
    assert "uncompiled" not in caplog.text


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_both_frameworks_learn_alike(trainer, algorithm):
    def after_training(framework):
        run = trainer(Throttle, algorithm=algorithm, constraints={"wear": -1}, framework=framework, **SMALL)
        last = trained(run, 250)[-1]
        return last["wear_multiplier"], last["wear_value_error"], run.policy().act([0.0])[0]

    assert after_training("tf") == pytest.approx(after_training("torch"), rel=1e-2, abs=1e-4)


@pytest.mark.slow
def test_two_learners_on_actors_set_the_multiplier_as_one_does(trainer, ray_started):
    def multipliers(**settings):
        run = trainer(Throttle, constraints={"wear": -1}, local_mode=False, num_env_runners=1, **SMALL | settings)
        return [each["wear_multiplier"] for each in trained(run, 250)]

    alone = multipliers()
    assert alone[-1] > 0
    assert multipliers(num_learners=2) == pytest.approx(alone, rel=1e-3)


@pytest.mark.slow
def test_each_of_tunes_trials_has_its_own_limit(tmp_path, ray_started):
    from ray import tune

    space = small({"env": Toll, "constraints": {"toll": tune.grid_search([1, 1000])}, **SMALL})
    run_config = tune.RunConfig(storage_path=str(tmp_path / "storage"), stop={"training_iteration": 4}, verbose=0)
    grid = tune.Tuner(ray_rl.trainable("ppo"), param_space=space, run_config=run_config).fit()
    has_price = {each.config["constraints"]["toll"]: learner_of(each.metrics)["toll_multiplier"] > 0 for each in grid}
    assert has_price == {1: True, 1000: False}


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_resume_keeps_the_multiplier_and_follows_a_new_limit(trainer, algorithm, tmp_path):
    run = trainer(Toll, algorithm=algorithm, constraints={"toll": 1}, **SMALL)
    before = trained(run, 1000)[-1]["toll_multiplier"]
    path = run.save(tmp_path / "saved")
    resumed = trainer(Toll, checkpoint=path)
    assert_close(arrays_of(resumed.save(tmp_path / "again"), "weights/@toll"), arrays_of(path, "weights/@toll"), 0)
    assert trained(resumed, 1200)[-1]["toll_multiplier"] > 0.5 * before > 0
    assert trained(trainer(Toll, checkpoint=path, constraints={"toll": 1000}), 1200)[-1]["toll_multiplier"] == 0


def test_a_checkpoint_goes_on_with_a_limit_added_or_taken_away(trainer, tmp_path):
    free = trainer(Toll, **SMALL)
    free.train()
    limited = trainer(Toll, checkpoint=free.save(tmp_path / "free"), constraints={"toll": 1})
    assert trained(limited, 400)[-1]["toll_multiplier"] > 0
    freed = trainer(Toll, checkpoint=limited.save(tmp_path / "limited"), constraints={"toll": None})
    assert "toll_multiplier" not in learner_of(freed.train())
    assert not arrays_of(freed.save(tmp_path / "freed"), "weights/@")


def test_a_replay_without_the_costs_is_refused_for_a_limit(trainer, tmp_path):
    free = trainer(Toll, algorithm="SAC", store_buffer_in_checkpoints=True, **SMALL)
    free.train()
    with pytest.raises(CheckpointError, match="lacks the extra column 'toll_cost'"):
        trainer(Toll, checkpoint=free.save(tmp_path / "free"), constraints={"toll": 1})


@pytest.mark.slow
def test_the_policy_loads_and_exports_without_what_keeps_its_limits(trainer, tmp_path):
    run = trainer(Throttle, constraints={"wear": 1}, **SMALL)
    run.train()
    path = run.save(tmp_path / "saved")
    assert ray_rl.load_policy(path).act([0.0]) == run.policy().act([0.0])
    export(path, Path("policy.onnx"), {}, policy_id=None, trust_code=False)
    assert b"wear" not in Path("policy.onnx").read_bytes()


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        (Offers, {"algorithm": "DQN"}, "needs PPO, APPO, SAC or CrossQ, but the algorithm is DQN"),
        (Offers, {"algorithm": "APEX_DQN"}, "needs PPO, APPO, SAC or CrossQ"),
        (Turns, {}, "needs an env with a single agent"),
    ],
)
def test_what_cannot_keep_a_limit_is_refused(trainer, env, settings, reason):
    with pytest.raises(ConfigError, match=reason):
        trainer(env, constraints={"taken": 3}, **settings)


def test_a_run_without_limits_keeps_nothing_for_them(trainer, tmp_path):
    fragment = Rig(Toll).fragment(8)
    assert not (fragment.successors or fragment.steps.keys() & {"noiseless", "extra"})
    run = trainer(Toll, **SMALL)
    run.train()
    assert "column_scales" not in checkpoint.read(run.save(tmp_path / "saved")).policies["default_policy"].learner
