"""IQL's losses worked out on paper, and what it learns from small logs."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from ray_rl.storage import checkpoint
from tests.algorithms.test_losses import BOX, MASKED, THREE, VECTOR, floats, one_step, paper_rig, terms
from tests.cli.test_commands import invoke
from tests.datasets import recorded
from tests.engine.test_parts import TINY, learner_of
from tests.helpers import arrays_of, assert_close, metrics_of
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, Recall, Sampler, Target

QUICK = {"training_intensity": 64, "min_sample_timesteps_per_iteration": 400, "lr": 0.01}
NARROW = {"fcnet_hiddens": [16, 16]}


def rig_for(actions, framework, observations=VECTOR, **settings):
    data = recorded(Sampler(VECTOR, actions), episodes=3)
    if observations is MASKED:
        data = recorded(AllLegal(MASKED, actions), episodes=3)
    return paper_rig("IQL", actions, framework, observations, input=data, **settings)


class AllLegal(Sampler):
    def reset(self, **arguments):
        return self._legal(super().reset(**arguments))

    def step(self, action):
        return self._legal(super().step(action))

    def _legal(self, outcome):
        outcome[0]["action_mask"][:] = 1
        return outcome


def side_by_side(*steps):
    return tree.apply(lambda *columns: np.concatenate(columns, 1), *steps)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"beta": 0}, (1, 1)),
        ({"beta": 2}, np.exp([2 * 7 / 5, -2 / 5])),  # the advantages have a root mean square of 5
        ({"beta": 5}, (100, math.exp(-1))),
        ({"beta": 0.5, "advantage_scale": 1}, np.exp([3.5, -0.5])),
    ],
)
def test_the_losses_of_discrete_actions_on_paper(framework, settings, weights):
    # V(s) = 1 + s is 2, and 3 at the successor. The lower target values are 9 and 1, so the advantages are 7 and -1.
    rig = rig_for(THREE, framework, MASKED, expectile=0.8, **settings)
    legal = np.array([True, False, True])
    seen = {"obs": {"obs/observation": floats(1), "action_mask": legal}}
    seen["after"] = {"obs/observation": floats(2), "action_mask": legal}
    padding = one_step(0, reward=99, **seen) | {"valid": np.zeros((1, 1), bool)}
    batch = side_by_side(one_step(0, reward=1, **seen), one_step(2, reward=4, discount=0, **seen), padding)
    own = {"@value/kernel": 1, "@value/bias": 1, "actor/policy_head/bias": np.log([3, 50, 1])}
    own |= {"critic/q0/bias": [3, 50, 5], "critic/q1/bias": [2, 50, 1]}
    found, gradient = terms(rig, batch, own, {"critic/q0/bias": [9, 100, 6], "critic/q1/bias": [11, 100, 1]})

    first, second = np.divide(weights, np.mean(weights))
    vf_loss = (0.8 * 7**2 + 0.2 * 1**2) / 2
    critic_loss = 0.5 * (0.5**2 + 1**2) / 2 + 0.5 * (0.5**2 + 3**2) / 2  # the targets are 1 + 0.5 * 3, and 4
    actor_loss = -(first * math.log(0.75) + second * math.log(0.25)) / 2
    expected = {"vf_loss": vf_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
    expected |= {"total_loss": sum(expected.values()), "entropy": -0.75 * math.log(0.75) - 0.25 * math.log(0.25)}
    assert_close(found, expected | {"mean_q": 4, "mean_td_error": 1.25, "td_error": [[0.5, 2, 0]]})

    # Each part has the gradient of its own loss alone.
    assert_close(gradient["@value/bias"], [-0.8 * 7 + 0.2 * 1])
    assert_close(gradient["critic/q0/bias"], [0.5 / 2, 0, 1 / 2])
    pull = (0.25 * first - 0.75 * second) / 2
    assert_close(gradient["actor/policy_head/bias"], [-pull, 0, pull])


def test_the_losses_of_box_actions_on_paper_with_importance_weights(framework):
    # The target's Q(s, a) is 4 a and V is 1, so the advantages are 1 and -3. The policy is N(0, 1).
    rig = rig_for(BOX, framework, expectile=0.7, beta=1, advantage_scale=1, prioritized_replay=True)
    batch = side_by_side(one_step(floats(0.5), reward=2), one_step(floats(-0.5), reward=0, importance=0.5))
    target = {"critic/q0/kernel": [0, 4], "critic/q1/kernel": [0, 4], "critic/q1/bias": 1}
    found, gradient = terms(rig, batch, {"@value/bias": 1}, target)
    assert found["vf_loss"] == pytest.approx((0.7 * 1 + 0.5 * 0.3 * 9) / 2)
    assert found["critic_loss"] == pytest.approx(2 * 0.5 * (2.5**2 + 0.5 * 0.5**2) / 2)
    assert found["actor_loss"] == pytest.approx(0.5 * 0.5**2 + 0.5 * math.log(2 * math.pi))
    favoured = np.average([0.5, -0.5], weights=[math.exp(1), 0.5 * math.exp(-3)])
    assert_close(gradient["actor/policy_head/bias"], [-favoured])


class Corridor(gym.Env):
    """Six cells, and a reward beyond the last. A third action would jump there, and is never legal."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Discrete(3)

    def __init__(self, logging=False):
        self.logging = logging

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(6)) if self.logging else 0
        self.steps = 0
        return self.cell, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action != 2
        self.cell = max(self.cell + (1 if action else -1), 0)
        self.steps += 1
        out_of_time = self.steps == (2 if self.logging else 6)
        arrived = self.cell == 6
        return self.cell, float(arrived), arrived, out_of_time, {"action_mask": np.array([1, 1, 0], np.int8)}


def test_it_joins_short_episodes_that_mostly_go_the_wrong_way_into_a_solution(trainer):
    rng = np.random.default_rng(0)
    data = recorded(Corridor(logging=True), lambda _: int(rng.random() < 0.4), episodes=120)
    run = trainer(Corridor, algorithm="IQL", input=data, model=NARROW, gamma=0.8, n_step=1, **QUICK)
    run.train()
    assert run.evaluate(episodes=1)["env_runners"]["episode_return_mean"] == 1


def test_it_finds_the_best_box_action_among_random_ones(trainer, framework):
    run = trainer(algorithm="IQL", input=recorded(Target(), episodes=80), model=NARROW, framework=framework, **QUICK)
    run.train()
    assert ray_rl.load_policy(run.save()).act(np.ones(1, np.float32)) == pytest.approx([7], abs=0.5)


def test_with_memory_the_value_and_the_policy_recall_a_cue(trainer):
    model = {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 8}
    data = recorded(Recall(), episodes=60)
    run = trainer(Recall, algorithm="IQL", input=data, model=model, zero_init_states=True, **QUICK)
    run.train()
    assert run.evaluate(episodes=20)["env_runners"]["episode_return_mean"] == 1


def test_it_takes_nested_actions_and_a_box_without_bounds_and_can_be_filmed(trainer):
    actions = spaces.Dict(size=spaces.Box(-np.inf, np.inf, (2,)), kind=spaces.MultiDiscrete([2, 3]))
    run = trainer(algorithm="IQL", input=recorded(Sampler(VECTOR, actions), episodes=4), **TINY)
    assert np.isfinite(learner_of(run.train())["total_loss"])
    assert actions.contains(run.policy().act(floats(0)))

    class Filmed(Counter):
        action_space = BOX

    filming = {"evaluation_duration": 1, "evaluation_config": {"record_env": True}}
    assert trainer(Filmed, algorithm="IQL", input=recorded(Filmed()), **filming, **TINY).evaluate()["videos"]


def test_a_restored_run_has_every_part_and_reads_the_dataset_again(trainer):
    run = trainer(algorithm="IQL", input=recorded(Target()), **TINY)
    run.train()
    saved = run.save("saved")
    assert not checkpoint.read(saved).replay
    first, second = (trainer(checkpoint=saved) for _ in range(2))
    assert_close(arrays_of(first.save()), arrays_of(saved))
    result = learner_of(first.train())
    second.train()
    assert (result["replay_size"], result["num_optimizer_steps_lifetime"]) == (
        learner_of(run.train())["replay_size"],
        16,
    )
    assert_close(arrays_of(first.save()), arrays_of(second.save()))


def write_prices(episodes=40):
    """The best price is 700 in the north and 300 in the south, and the log's are random."""
    rng = np.random.default_rng(0)
    north = rng.integers(2, size=5 * episodes)
    price = rng.uniform(0, 1000, len(north))
    profit = 1e5 - 100 * abs(price - np.where(north, 700, 300))
    episode, step = np.divmod(np.arange(len(north)), 5)
    columns = {"episode": episode, "step": step, "obs": 5000 + north, "action": price, "reward": profit}
    pandas.DataFrame(columns).to_csv("prices.csv", index=False)


@pytest.fixture
def short_default(monkeypatch):
    monkeypatch.setattr("ray_rl.algorithms.iql._LEAST_LENGTH", 128)


def test_from_a_table_alone_the_run_ends_by_itself_and_its_folder_gives_a_better_policy(monkeypatch):
    monkeypatch.setattr("ray_rl.algorithms.iql._LEAST_LENGTH", 300)
    write_prices()
    settings = ["algorithm=IQL", "input=prices.csv", "run_dir=run", "--local"]
    small = ["seed=0", "lr=0.01", "gamma=0.5", "model.fcnet_hiddens=[16,16]", "min_sample_timesteps_per_iteration=100"]
    trained = invoke("train", *settings, *small)
    assert "reached 300, the default for this input" in trained.output
    assert "return" not in trained.output
    assert "No stop condition" not in trained.output
    policy = ray_rl.load_policy("run")
    assert [policy.act([each])[0] for each in (5000, 5001)] == pytest.approx([300, 700], abs=80)

    assert invoke("train", *settings, "--resume").exit_code == 0
    assert len(metrics_of("run")) == 3
    assert invoke("train", *settings, "--resume", "stop.training_iteration=4").exit_code == 0
    assert len(metrics_of("run")) == 4

    Path("prices.csv").unlink()
    assert invoke("export", "run", "policy.onnx").exit_code == 0
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": np.float32([[5001]])})
    assert action[0] == pytest.approx(ray_rl.load_policy("run").act([5001]), rel=1e-4)


def test_a_larger_log_is_learned_from_for_longer(trainer, short_default):
    run = trainer(algorithm="IQL", input=recorded(Counter(), episodes=40), **TINY)  # 200 steps, and 8 draws for each
    result = run.fit(verbose=False)
    assert (result["num_env_steps_sampled_lifetime"], result["done"]) == (256, True)


def test_a_length_that_the_caller_gives_replaces_the_default(trainer, short_default):
    settings = {"algorithm": "IQL", "input": recorded(Counter(), episodes=4)} | TINY
    assert trainer(stop={"training_iteration": 3}, **settings).fit(verbose=False)["training_iteration"] == 3
    run = trainer(**settings)
    assert [run.train()["done"] for _ in range(3)] == [False] * 3
    assert run.fit(verbose=False)["training_iteration"] == 3
    assert run.fit(steps=128, verbose=False)["training_iteration"] == 5


@pytest.mark.slow
def test_the_runs_of_a_sweep_find_the_table_and_end_by_themselves(ray_started, monkeypatch):
    Path("not where Ray started").mkdir()
    monkeypatch.chdir("not where Ray started")
    write_prices(4)
    small = ["model.fcnet_hiddens=[4]", "training_intensity=0.25", "min_sample_timesteps_per_iteration=4096"]
    assert invoke("train", "algorithm=IQL", "input=prices.csv", "run_dir=runs", *small, "--seeds", "2").exit_code == 0
    assert [len(metrics_of(each.parent)) for each in Path("runs").glob("*/run.json")] == [2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Turns}, "has several agents, but a dataset has one"),
        ({"model": {"use_lstm": True}}, "Set zero_init_states"),
        ({"buffer_size": 1000}, "buffer_size would have no effect"),
        ({"hindsight": True}, "which a dataset's replay does not keep"),
        ({"curiosity": True}, "steps no env"),
    ],
)
def test_what_cannot_go_with_it_is_refused(settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        ray_rl.Trainer({"algorithm": "IQL", "input": recorded(Counter(), episodes=3), "local_mode": True} | settings)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_another_algorithm_cannot_train_its_policy_and_names_no_setting_that_it_lacks(trainer, algorithm):
    saved = trainer(algorithm="IQL", input=recorded(Target()), **TINY).save()
    with pytest.raises(ray_rl.ConfigError, match=f"has the network of another algorithm than {algorithm}"):
        ray_rl.Trainer({"algorithm": algorithm, "env": Target, "checkpoint": saved, "local_mode": True})
