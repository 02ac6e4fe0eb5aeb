"""DQN, PQN and SAC with actions of several parts."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from dict_actions import Workshop
from gymnasium import spaces

import ray_rl
from ray_rl.cli.export.onnx_file import export
from ray_rl.core import tree
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.masks import ILLEGAL
from tests.algorithms.quick import reaches, untraced
from tests.algorithms.test_losses import BOX, VECTOR, floats, logp, one_step, paper_rig, terms
from tests.helpers import arrays_of, assert_close
from tests.modules.test_nested_actions import DEEP, MEMORY
from tests.multi_agent_envs import Comings
from tests.scripted import Sampler

PAIR = spaces.MultiDiscrete([2, 3])
MASKED = spaces.Dict({"observation": VECTOR, "action_mask": spaces.MultiBinary(5)})
CHOICES = spaces.Dict(
    aim=spaces.MultiDiscrete([2, 3], start=[0, -1]),
    keys=spaces.MultiBinary(2),
    move=spaces.Tuple([spaces.Discrete(2), spaces.Dict(gear=spaces.Discrete(3, start=1))]),
)
NESTED = {"DQN": CHOICES, "APEX_DQN": CHOICES, "PQN": CHOICES, "SAC": DEEP, "CrossQ": DEEP}


def test_dqn_values_an_action_as_the_mean_of_its_choices(framework):
    # The stored action is worth (4 + 2) / 2. At the successor the best legal choices are worth (8 + 6) / 2.
    rig = paper_rig("DQN", PAIR, framework, MASKED, dueling=False, double_q=False)
    obs = {"obs/observation": floats(1), "action_mask": np.array([True, True, True, False, True])}
    weights, target = {"policy_head/bias": [0, 4, 0, 0, 2]}, {"policy_head/bias": [8, 1, 6, 100, 3]}
    found, _ = terms(rig, one_step([1, 2], reward=1, obs=obs, after=obs), weights, target)
    assert (found["mean_q"], found["td_error"].item()) == pytest.approx((3, 3 - (1 + 0.5 * 7)))


def test_each_branch_duels_with_its_own_mean(framework):
    # The advantages of the stored choices are 4 - 2 and 0 - 3.
    rig = paper_rig("DQN", PAIR, framework)
    found, _ = terms(rig, one_step([1, 0]), {"policy_head/bias": [0, 4, 0, 0, 9], "value_head/bias": 10}, {})
    assert found["mean_q"] == pytest.approx(10 + (2 - 3) / 2)


def test_each_part_explores_by_itself_among_its_legal_choices():
    actions = actions_for(PAIR, "greedy")
    inputs = np.tile(floats(1, 0, 1, ILLEGAL, 0), (20_000, 1))
    chosen = actions.choose(inputs, actions.noise(np.random.default_rng(0), 20_000), 0.4)
    assert set(chosen[:, 1]) == {0, 2}
    assert_close([*(chosen > 0).mean(0), (chosen > 0).all(1).mean()], [0.2, 0.2, 0.04], 0.01)


def test_the_sac_loss_on_paper_with_a_flag_a_box_and_a_choice(framework):
    # The critic's outputs are (0, 2) for the flag and (0, 3, 6) for the choice, and the Box adds itself to each.
    space = spaces.Tuple([spaces.MultiBinary(1), BOX, spaces.Discrete(3)])
    rig = paper_rig("SAC", space, framework, twin_q=False, initial_alpha=1, action_overshoot=0)
    critic = {"critic/q0/bias": [0, 2, 0, 3, 6], "critic/q0/kernel": [[0] * 5, [1] * 5]}
    actor = {"actor/policy_head/bias": [math.log(3), 0, 0, 0, 0, 0]}
    batch = one_step(floats(1, 0.25, 0, 0, 1), reward=1, noise=floats(0.5), next_noise=floats(-1))
    found, gradient = terms(rig, batch, critic | actor, critic)

    discrete_entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25) + math.log(3)

    def soft_value(noise):
        return (0.75 * 2 + 3) / 2 + math.tanh(noise) + discrete_entropy - logp(noise)

    assert found["critic_loss"] == pytest.approx(0.5 * ((2 + 6) / 2 + 0.25 - (1 + 0.5 * soft_value(-1))) ** 2)
    assert found["actor_loss"] == pytest.approx(-soft_value(0.5))
    assert gradient["@loss/log_alpha"] == pytest.approx(discrete_entropy - logp(0.5) - (0.5 * math.log(6) - 0.15))


def test_critics_that_share_a_value_out_differently_between_the_parts_agree(framework):
    rig = paper_rig("SAC", PAIR, framework, initial_alpha=1)
    critics = {"critic/q0/bias": [10, 10, 0, 0, 0], "critic/q1/bias": [0, 0, 10, 10, 10]}
    found, _ = terms(rig, one_step([0, 0]), critics, critics)
    assert found["actor_loss"] == pytest.approx(-5 - math.log(6))


def test_inspect_gives_each_choices_value_with_the_best_of_the_others(trainer):
    space = spaces.Dict(fire=spaces.MultiBinary(1), gear=spaces.Discrete(3))
    run = trainer(lambda: Sampler(VECTOR, space), algorithm="DQN", dueling=False, model={"fcnet_hiddens": []})
    weights = {"weights/policy_head/kernel": np.zeros((1, 5)), "weights/policy_head/bias": floats(0, 2, 4, 8, 6)}
    run.set_weights({"default_policy": weights})
    seen = run.policy().inspect(floats(0))
    assert (seen["action"]["fire"].tolist(), seen["action"]["gear"], seen["value"]) == ([1], 1, 5)
    assert (seen["q_values"]["fire"][0].tolist(), seen["q_values"]["gear"].tolist()) == ([4, 5], [3, 5, 4])


def test_distributions_of_returns_are_refused_for_several_choices(trainer):
    with pytest.raises(ray_rl.ConfigError, match="num_atoms needs actions that are one choice"):
        trainer(lambda: Sampler(VECTOR, PAIR), algorithm="DQN", num_atoms=5)
    one = spaces.Dict(gear=spaces.Discrete(3))
    assert trainer(lambda: Sampler(VECTOR, one), algorithm="DQN", num_atoms=5).train()["episodes_total"]


class Panel(gym.Env):
    """Shows an action, and pays for the share of its entries that are copied. Five steps make an episode."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.space = actions_for(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def show(self):
        stored = self.space.choose(np.zeros((1, self.space.dist_size)), self.space.noise(self.np_random, 1))
        self.shown = self.space.to_env(stored)[0]
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action)
        right = np.concatenate([np.ravel(same) for same in tree.leaves(tree.apply(np.equal, action, self.shown))])
        self.t += 1
        return self.show(), right.mean() / 5, False, self.t == 5, {}


def quick(algorithm, **settings):
    return {
        "algorithm": algorithm,
        "model": {"fcnet_hiddens": [64]},
        "num_envs_per_env_runner": 8,
        "lr": 5e-3,
        "gamma": 0.5,
        "n_step": 1,
        "training_intensity": 16,
        "min_sample_timesteps_per_iteration": 512,
        "evaluation_duration": 20,
        **settings,
    }


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
@pytest.mark.parametrize(
    ("space", "framework"),
    [(spaces.MultiDiscrete([4, 4, 3, 5]), "torch"), (spaces.MultiBinary([2, 3]), "torch"), (CHOICES, "tf")],
    ids=["MultiDiscrete", "MultiBinary", "nested"],
)
def test_it_learns_every_part(trainer, algorithm, space, framework):
    assert reaches(trainer(lambda: Panel(space), **quick(algorithm, framework=framework)), 0.999)


def test_pqn_learns_every_part(trainer):
    settings = {"train_batch_size": 256, "num_envs_per_env_runner": 16, "lr": 5e-3, "gamma": 0, "epsilon": 0.5}
    assert reaches(trainer(lambda: Panel(CHOICES), algorithm="PQN", evaluation_duration=20, **settings), 0.999)


@pytest.mark.parametrize("exploration", [{"temperature": 0.5}, {"parameter_noise": 0.1}, {"noisy": True}])
def test_dqns_other_ways_to_explore_reach_every_part(trainer, exploration):
    taken = set()

    class Noting(Sampler):
        def step(self, action):
            taken.add(tuple(action))
            return super().step(action)

    run = trainer(lambda: Noting(spaces.Box(-1, 1, (4,)), PAIR), algorithm="DQN", epsilon=0, **exploration)
    run.train()
    taken.clear()
    for _ in range(4):
        run.train()
    assert [{*entry} for entry in zip(*taken, strict=True)] == [{0, 1}, {0, 1, 2}]


def test_a_temperature_draws_from_the_softmax_of_the_whole_actions_q():
    # Q is the mean of two outputs, so the first entry's choices differ in Q by log 3.
    actions = actions_for(PAIR, "greedy")
    inputs = np.tile(floats(0, 2 * math.log(3), 0, ILLEGAL, 0), (20_000, 1))
    noise = actions.noise(np.random.default_rng(0), 20_000)
    assert_close(actions.choose(actions.softened(inputs, noise, 1.0), noise).mean(0), [0.75, 1], 0.02)


def test_sac_learns_a_choice_and_a_box_together(trainer):
    assert reaches(trainer(Workshop, **quick("SAC")), 0.85)


@pytest.mark.parametrize("algorithm", NESTED)
def test_it_works_with_masks_memory_several_agents_and_restoring(trainer, algorithm, framework):
    space = NESTED[algorithm]
    mask = {"move": (None, {"gear": [0, 0, 1]}), "aim": ([0, 1], [1, 1, 0])}

    class Agents(Comings):
        def action_space(self, agent):
            return space

        def reset(self, **options):
            obs, _ = super().reset(**options)
            return obs, {agent: {"action_mask": mask} for agent in obs}

        def step(self, actions):
            for action in actions.values():
                assert space.contains(action)
                assert (action["aim"][0], action["move"][1]["gear"]) == (1, 3)
            obs, *results, _ = super().step(actions)
            return obs, *results, {agent: {"action_mask": mask} for agent in obs}

    model = MEMORY | {"fcnet_hiddens": [8]} | ({"critic_input": "all"} if algorithm == "SAC" else {})
    backend = {"framework": framework} if algorithm in ("DQN", "SAC") else untraced(framework)
    run = trainer(Agents, algorithm=algorithm, model=model, **backend)
    report = [run.train() for _ in range(2)][-1]["learners"]["default_policy"]
    assert 0 < report["grad_norm"] < math.inf
    path = run.save()
    restored = trainer(Agents, checkpoint=path, framework="torch")
    assert_close(arrays_of(restored.save()), arrays_of(path), 0)
    steps = "num_optimizer_steps_lifetime"
    assert restored.train()["learners"]["default_policy"][steps] > report[steps]


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "space"), [("DQN", CHOICES), ("SAC", DEEP)])
def test_the_exported_policy_acts_alike(trainer, algorithm, space):
    run = trainer(lambda: Sampler(VECTOR, space), algorithm=algorithm)
    run.train()
    export(run.save(), Path("policy.onnx"), {}, policy_id=None, trust_code=False)
    seen = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    outputs = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": seen})
    policy = run.policy()
    for row, obs in enumerate(seen):
        assert_close(tuple(output[row] for output in outputs), tuple(tree.leaves(policy.act(obs))))
