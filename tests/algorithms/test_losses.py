"""Each loss worked out on paper, and against the other framework and finite differences."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms.losses import squash, unsquash
from ray_rl.algorithms.update import Update
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.modules.spaces.distributions import SquashedGaussian
from tests.algorithms.test_ppo import disturbed
from tests.conftest import kind_of
from tests.datasets import recorded
from tests.helpers import Rig, assert_close
from tests.scripted import Counter, CountingCore, KnownValue, Sampler

VECTOR, BOX, THREE = spaces.Box(-1, 1, (1,)), spaces.Box(-2, 3, (1,)), spaces.Discrete(3)
MASKED = spaces.Dict({"observation": VECTOR, "action_mask": spaces.MultiBinary(3)})
LINEAR = {"fcnet_hiddens": []}
VARIANTS = {
    "APPO": {"algorithm": "APPO", "entropy_coeff": 0.1},
    "DQN": {"algorithm": "DQN", "target_network_update_freq": 0, "tau": 0.5},
    "plain DQN": {"algorithm": "DQN", "dueling": False, "double_q": False, "td_error_loss_fn": "mse"},
    "IMPALA": {"algorithm": "IMPALA"},
    "PQN": {"algorithm": "PQN"},
    "distributional DQN": {"algorithm": "DQN", "num_atoms": 5},
    "DDPG": {"algorithm": "DDPG"},
    "TD3": {"algorithm": "TD3"},
    "SAC": {"algorithm": "SAC"},
    "discrete SAC": {"algorithm": "SAC"},
    # Normalising leaves some gradients at 0.
    "CrossQ": {"algorithm": "CrossQ", "batch_renorm": 0.5, "adam_epsilon": 1e-3},
    "APEX_DQN": {"algorithm": "APEX_DQN"},
    "APEX_DDPG": {"algorithm": "APEX_DDPG"},
}


def floats(*values):
    return np.array(values, np.float32)


def one_step(action, reward=0.0, discount=0.5, obs=None, after=None, importance=1.0, **noise):
    """From the observation 1 to the observation 2."""
    columns = {"action": np.asarray(action), "reward": np.float32(reward), "discount": np.float32(discount)}
    columns |= {"inputs": {"obs": obs or {"obs": floats(1)}}, "next_inputs": {"obs": after or {"obs": floats(2)}}}
    columns |= {"importance": np.float32(importance), "valid": np.True_, "first": np.False_, **noise}
    return tree.apply(lambda x: np.asarray(x)[None, None], columns)


def terms(rig, batch, weights, target):
    zeros = tree.apply(np.zeros_like, rig.weights())
    weights, target = (
        zeros | {k: floats(v).reshape(zeros[k].shape) for k, v in each.items()} for each in (weights, target)
    )
    rig.set_weights(weights, {name: target[name] for name in rig.weights("target")})
    return rig.loss_and_gradient(batch | {"state": rig.learner.network.initial_state})


def paper_rig(algorithm, actions, framework, observations=VECTOR, **settings):
    return Rig(
        lambda: Sampler(observations, actions), algorithm=algorithm, framework=framework, model=LINEAR, **settings
    )


def test_dqn_bootstraps_from_the_best_legal_action(framework):
    rig = paper_rig("DQN", THREE, framework, MASKED, dueling=False, double_q=False)
    obs = {"obs/observation": floats(1), "action_mask": np.array([True, False, True])}
    found, _ = terms(rig, one_step(0, obs=obs, after=obs), {}, {"policy_head/bias": [1, 100, 3]})
    assert_close(found, {"total_loss": 0.5 * 1.5**2, "mean_q": 0, "mean_td_error": 1.5, "td_error": [[-1.5]]})


@pytest.mark.parametrize(("reward", "target"), [(0.25, [0.375, 0.5, 0.125]), (5.0, [0, 0, 1])])
def test_the_distributional_target_is_shared_between_neighbouring_atoms(framework, reward, target):
    # The atoms are 0, 1 and 2. The next return is 0 or 2, evenly, and the discount of 0.5 makes that 0 or 1.
    rig = paper_rig("DQN", spaces.Discrete(1), framework, dueling=False, num_atoms=3, v_min=0, v_max=2)
    found, gradient = terms(rig, one_step(0, reward), {}, {"policy_head/bias": [0, -50, 0]})
    divergence = sum(p * math.log(3 * p) for p in target if p)
    assert_close(
        found, {"total_loss": divergence, "mean_q": 1, "mean_td_error": divergence, "td_error": [[divergence]]}
    )
    assert_close(gradient["policy_head/bias"], 1 / 3 - floats(*target))


@pytest.mark.parametrize(("huber", "loss"), [({}, 12.5), ({"use_huber": True, "huber_threshold": 2}, 8.0)])
def test_a_critics_huber_loss_is_straight_beyond_its_threshold(framework, huber, loss):
    found, _ = terms(paper_rig("DDPG", BOX, framework, **huber), one_step(floats(0), reward=5), {}, {})
    assert found["critic_loss"] == pytest.approx(loss)


def test_the_actor_critic_loss_on_paper(framework):
    rig = paper_rig("A2C", spaces.Discrete(2), framework, entropy_coeff=0.1, vf_loss_coeff=0.5)
    batch = one_step(1, advantage=np.float32(3), value_target=np.float32(6))
    del batch["importance"]
    found, _ = terms(rig, batch, {"value_head/bias": 2}, {})
    policy_loss, entropy = 3 * math.log(2), math.log(2)
    total = policy_loss + 0.5 * 8 - 0.1 * entropy
    assert_close(found, {"total_loss": total, "policy_loss": policy_loss, "vf_loss": 8, "entropy": entropy})


def two_steps(*ratios):
    """Each pays 1, the values are 0, and the second step ends the episode."""
    steps = {"reward": [1, 1], "value": [0, 0], "next_value": [0, 0], "logp": [0, 0], "current_logp": np.log(ratios)}
    steps = {name: floats(*column)[:, None] for name, column in steps.items()} | {"action": 0, "action_dist_inputs": 0}
    return steps | {"terminated": np.array([[False], [True]]), "truncated": np.zeros((2, 1), bool)}


def test_impala_weights_each_advantage_by_its_capped_ratio():
    # The second target is 0.5 * 1. The first ratio is capped at 1 for the target, and at 2 for the advantage.
    algorithm = Rig(Counter, algorithm="IMPALA", gamma=1, vtrace_clip_pg_rho_threshold=2).algorithm
    assert_close(algorithm.targets(two_steps(3, 0.5)), ([[2 * 1.5], [0.5]], [[1.5], [0.5]]))


def test_appo_without_vtrace_has_ppos_targets():
    appo, ppo = (Rig(Counter, **settings).algorithm for settings in ({"algorithm": "APPO", "vtrace": False}, {}))
    assert_close(appo.targets(two_steps(3, 0.5)), ppo.targets(two_steps(3, 0.5)))


def test_with_a_target_network_appo_measures_from_its_probabilities(framework):
    settings = {"target_network_update_freq": 3, "train_batch_size": 8, "minibatch_size": 4, "num_epochs": 5}
    rig = paper_rig("APPO", spaces.Discrete(2), framework, **settings)
    assert rig.learner.assembly.target_update == (3 * 2 * 5, 1.0)
    rig.set_weights(zeros := tree.apply(np.zeros_like, rig.weights()), zeros | {"policy_head/bias": np.log([0.9, 0.1])})
    batch = rig.batch(8)  # the runner's probabilities are 0.5, so the cap of 2 raises the target's 0.1 to 0.25
    assert_close(np.exp(batch["logp"]), np.where(batch["action"] == 0, 0.9, 0.25))


@pytest.mark.parametrize(("double_q", "next_q"), [(True, 6), (False, 14)])
def test_the_duelling_dqn_loss_on_paper(framework, double_q, next_q):
    # Q is 4 + (3, 0, 0) - 1, and the target network's is 10 + (-4, 0, 4) - 0.
    rig = paper_rig("DQN", THREE, framework, double_q=double_q, td_error_loss_fn="mse")
    weights = {"policy_head/bias": [3, 0, 0], "value_head/bias": 4}
    found, _ = terms(
        rig, one_step(1, reward=2, importance=0.25), weights, {"policy_head/bias": [-4, 0, 4], "value_head/bias": 10}
    )
    assert found["total_loss"] == pytest.approx(0.25 * 0.5 * (3 - (2 + 0.5 * next_q)) ** 2)


@pytest.mark.parametrize(
    ("settings", "pull"), [({}, 8), ({"normalize_rewards": False}, 1), ({"td_error_loss_fn": "huber"}, 1)]
)
def test_a_large_scaled_penalty_pulls_on_dqns_q_in_proportion_to_its_size(settings, pull):
    rig = paper_rig("DQN", THREE, "torch", dueling=False, **settings)
    _, gradient = terms(rig, one_step(0, reward=-8), {}, {})
    assert_close(gradient["policy_head/bias"], [pull, 0, 0])


def test_advantage_learning_holds_a_gap_to_the_target_networks(framework):
    # The stored action is 3 short of the best, and 1 short for the target network, whose best is worth 2.
    rig = paper_rig("DQN", THREE, framework, dueling=False, advantage_learning=0.75)
    found, _ = terms(rig, one_step(1), {"policy_head/bias": [4, 1, 0]}, {"policy_head/bias": [2, 1, 0]})
    assert found["td_error"] == pytest.approx(1 - 0.5 * 2 - 3 * (3 - 1))


def test_a_setting_of_dqns_prioritised_replay_turns_it_on():
    given = ({}, {"prioritized_replay_alpha": 0.5})
    found = [paper_rig("DQN", THREE, "torch", **each).settings.prioritized_replay for each in given]
    assert found == [False, True]


def test_r2d2_learns_a_square_root_of_the_return(framework):
    rig = paper_rig("DQN", THREE, framework, dueling=False, use_h_function=True)
    found, _ = terms(rig, one_step(0, reward=4), {}, {"policy_head/bias": [2.008] * 3})  # h(8), so the target is h(8)
    assert found["td_error"] == pytest.approx(-2.008, abs=1e-5)
    values = floats(-1e4, -3, -1e-4, 0, 1e-4, 0.5, 1e6)
    np.testing.assert_allclose(unsquash(NUMPY, squash(NUMPY, values)), values, rtol=1e-5)


def test_the_ddpg_loss_on_paper(framework):
    # Q is s + 2a and the actor gives 0.5. The targets' are 3s + 4a and -0.25.
    weights = {"critic/q0/kernel": [1, 2], "actor/policy_head/bias": math.atanh(0.5)}
    target = {"critic/q0/kernel": [3, 4], "actor/policy_head/bias": math.atanh(-0.25)}
    rig = paper_rig("DDPG", BOX, framework, action_overshoot=0)
    found, gradient = terms(rig, one_step(floats(-1), reward=1), weights, target)
    error = (1 - 2) - (1 + 0.5 * (6 - 1))
    assert (found["critic_loss"], found["actor_loss"]) == pytest.approx((0.5 * error**2, -2))
    assert_close(gradient["critic/q0/kernel"], [[error], [-error]])  # the actor's loss does not reach the critic
    assert_close(gradient["actor/policy_head/bias"], [-2 * (1 - 0.5**2)])


@pytest.mark.parametrize(("penalty", "pull"), [({}, 16), ({"saturation_penalty": 0}, 0)])
def test_a_saturated_actor_is_pulled_back(framework, penalty, pull):
    weights = {"critic/q0/kernel": [0, -1], "actor/policy_head/bias": 10}
    found, gradient = terms(paper_rig("DDPG", BOX, framework, **penalty), one_step(floats(0)), weights, weights)
    assert found["actor_loss"] == pytest.approx(1 + 4 * pull)
    assert_close(gradient["actor/policy_head/bias"], [pull])


def test_the_td3_loss_on_paper(framework):
    # The successor's action is 0.75 plus noise of 0.5, clipped to 1. The target critics then say 10 and 4.
    weights = {"critic/q0/kernel": [1, 0], "critic/q1/kernel": [-1, 0]}
    target = {"critic/q0/kernel": [3, 4], "critic/q1/kernel": [1, 2], "actor/policy_head/bias": math.atanh(0.75)}
    found, _ = terms(paper_rig("TD3", BOX, framework), one_step(floats(0), noise=floats(0.5)), weights, target)
    assert (found["critic_loss"], found["actor_loss"]) == pytest.approx((0.5 * (1 - 2) ** 2 + 0.5 * (-1 - 2) ** 2, -1))


def logp(u):
    """Of a standard normal under tanh."""
    return -0.5 * u * u - 0.5 * math.log(2 * math.pi) - math.log(1 - math.tanh(u) ** 2)


def test_the_sac_loss_on_paper(framework):
    weights = {"critic/q0/kernel": [1, 2], "critic/q1/kernel": [5, 0], "@loss/log_alpha": math.log(0.2)}
    target = {"critic/q0/kernel": [9, 0], "critic/q1/kernel": [1, 1], "actor/policy_head/bias": [9, 9]}
    batch = one_step(floats(0), reward=1, noise=floats(0.5), next_noise=floats(-1))
    found, gradient = terms(paper_rig("SAC", BOX, framework, action_overshoot=0), batch, weights, target)
    goal = 1 + 0.5 * (2 + math.tanh(-1) - 0.2 * logp(-1))
    assert found["critic_loss"] == pytest.approx(0.5 * (1 - goal) ** 2 + 0.5 * (5 - goal) ** 2)
    assert found["actor_loss"] == pytest.approx(0.2 * logp(0.5) - (1 + 2 * math.tanh(0.5)))
    assert gradient["@loss/log_alpha"] == pytest.approx(-logp(0.5) + 0.15)


def test_the_crossq_loss_on_paper(framework):
    # The critics are s and 2s, once s is normalised. Together, the observations 1 and 2 become -k and k.
    weights = {"critic/q0/kernel": [1, 0], "critic/q1/kernel": [2, 0], "@loss/log_alpha": math.log(0.2)}
    weights |= {f"critic/q{n}/norm/{name}": [1, 1] for n in (0, 1) for name in ("scale", "@running/var")}
    batch = one_step(floats(0), reward=1, noise=floats(0.5), next_noise=floats(-1))
    found, gradient = terms(paper_rig("CrossQ", BOX, framework), batch, weights, {})
    k = 0.5 / math.sqrt(0.25 + 1e-3)
    goal = 1 + 0.5 * (k - 0.2 * logp(-1))
    assert found["critic_loss"] == pytest.approx(0.5 * (-k - goal) ** 2 + 0.5 * (-2 * k - goal) ** 2)
    assert gradient["critic/q0/kernel"][0] == pytest.approx((-k - goal) * -k)  # none comes through the goal
    assert found["actor_loss"] == pytest.approx(0.2 * logp(0.5) - 1 / math.sqrt(1 + 1e-3))  # by the running statistics


def offline_rig(algorithm, framework, **settings):
    data = recorded(Sampler(VECTOR, THREE), episodes=2)
    return paper_rig(algorithm, THREE, framework, input=data, **settings)


def two_lanes(**columns):
    """The actions 0 and 2, and a third lane of padding."""
    batch = {"action": np.array([0, 2, 1]), "valid": np.array([True, True, False]), "first": np.zeros(3, bool)}
    return tree.apply(lambda x: x[None], batch | {"inputs": {"obs": {"obs": floats([1], [1], [1])}}} | columns)


def test_the_bc_loss_on_paper(framework):
    found, gradient = terms(offline_rig("BC", framework), two_lanes(), {"policy_head/bias": np.log([4, 2, 2])}, {})
    assert_close(found, {"total_loss": (math.log(2) + math.log(4)) / 2, "entropy": 1.5 * math.log(2)})
    assert_close(gradient["policy_head/bias"], [0.5 - 0.5, 0.25, 0.25 - 0.5])


@pytest.mark.parametrize(("beta", "weight"), [(0, (1, 1)), (2, np.exp([2 * 7 / 5, -2 / 5])), (5, (20, math.exp(-1)))])
def test_the_marwil_loss_on_paper(framework, beta, weight):
    # The advantages 7 and -1 have a root mean square of 5. No weight is above 20.
    rig = offline_rig("MARWIL", framework, beta=beta, vf_loss_coeff=0.1)
    batch = two_lanes(advantage=floats(7, -1, 99), value_target=floats(9, 1, 99))
    batch |= rig.algorithm.prepare(batch, rig.module_spec.actions, None)
    found, _ = terms(rig, batch, {"policy_head/bias": np.log([4, 2, 2]), "value_head/bias": 2}, {})
    policy_loss = (weight[0] * math.log(2) + weight[1] * math.log(4)) / 2
    expected = {"total_loss": policy_loss + 0.1 * 12.5, "policy_loss": policy_loss, "vf_loss": 12.5}
    assert_close(found, expected | {"entropy": 1.5 * math.log(2)})


def test_the_discrete_sac_loss_on_paper_with_a_mask(framework):
    rig = paper_rig("SAC", THREE, framework, MASKED, twin_q=False, initial_alpha=1)
    obs = {"obs/observation": floats(1), "action_mask": np.array([True, False, True])}
    found, gradient = terms(
        rig, one_step(2, obs=obs, after=obs), {"critic/q0/bias": [2, 50, 4]}, {"critic/q0/bias": [1, 100, 3]}
    )
    assert found["critic_loss"] == pytest.approx(0.5 * (4 - 0.5 * (2 + math.log(2))) ** 2)
    assert (found["actor_loss"], gradient["@loss/log_alpha"]) == pytest.approx((-3 - math.log(2), 0.5 * math.log(2)))


def test_the_squashed_gaussian_is_torchs():
    inputs, noise = np.random.default_rng(0).normal(size=(2, 5, 4))
    action, logp = SquashedGaussian(NUMPY, inputs).action_and_logp(noise[:, :2])
    normal = torch.distributions.Normal(torch.tensor(inputs[:, :2]), torch.tensor(inputs[:, 2:]).exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    assert_close(logp, squashed.log_prob(torch.tensor(action)).sum(-1).numpy())


@pytest.mark.parametrize("memory", [False, True])
def test_appo_values_steps_and_successors_with_the_learners_weights(framework, memory):
    class Scaled(KnownValue):
        def init_weights(self, rng):
            return super().init_weights(rng) | {"scale": np.ones(1)}

        def forward_exploration(self, ops, weights, inputs, state):
            outputs, state = super().forward_exploration(ops, weights, inputs, state)
            return outputs | {"vf_preds": outputs["vf_preds"] * weights["scale"]}, state

    module = {"rl_module": Scaled, "rl_module_config": {"memory": memory}, "model": {"max_seq_len": 2}}
    config = {
        "env_config": {"lengths": [3], "end": "truncated"},
        "num_envs_per_env_runner": 1,
        "gamma": 0.5,
        "lambda": 1,
    }
    rig = Rig(Counter, algorithm="APPO", framework=framework, **module, **config)
    fragment = rig.fragment(5)
    rig.set_weights({"scale": floats(2), "logits": np.log(floats(0.75, 0.25))})
    steps = rig.learner.with_current_values(fragment).steps
    value, next_value = (
        2 * (floats(*v) + memory * floats(*n))
        for v, n in (((-100, 10, 10, -100, 10), (0, 1, 2, 0, 1)), ([10] * 5, (1, 2, 3, 1, 2)))
    )
    assert_close([steps["value"][:, 0], steps["next_value"][:, 0]], [value, next_value])
    ratio = np.where(steps["action"][:, 0] == 0, 1, 0.5)  # 1.5 is clipped
    error = ratio * (1 + 0.5 * next_value - value)
    assert_close(rig.algorithm.targets(steps)[1][2:, 0], value[2:] + error[2:] + [0, 0.5 * ratio[3] * error[4], 0])


def rig_for(name, framework, recurrent, **settings):
    actions = THREE if "QN" in name or "discrete" in name else spaces.Box(-2, 3, (2,))
    model = {"fcnet_hiddens": [8], "head_fcnet_hiddens": [8], "fcnet_activation": "tanh"}
    if recurrent:
        model |= {"core": recurrent, "lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_action": True}
    if kind_of(VARIANTS[name]["algorithm"]) == "replay":
        settings = {"train_batch_size": 32, "n_step": 2, "burn_in_len": 2 if recurrent else 0} | settings
    env = {"env": lambda: Sampler(spaces.Box(-1, 1, (3,)), actions), "model": model, "lr": 1e-2}
    return Rig(**env | {"framework": framework} | VARIANTS[name] | settings)


@pytest.mark.slow
@pytest.mark.parametrize("core", [None, "lstm"])
@pytest.mark.parametrize("name", VARIANTS)
def test_torch_and_tensorflow_agree_on_losses_gradients_and_three_steps(name, core):
    # test_matrix.py traces every recurrent update, and backends/test_loops.py compares that form with the eager one.
    rigs = [rig_for(name, "torch", core), rig_for(name, "tf", core, compile_updates=core is None)]
    assert_close(rigs[1].weights(), rigs[0].weights(), 0)
    batch, weights = rigs[0].batch(12), disturbed(rigs[0].weights())
    assert_close(*(rig.loss_and_gradient(batch, weights) for rig in rigs))
    reports = [rig.learner.take_gradient_steps([batch] * 3, 0) for rig in rigs]
    assert_close(*((report, tuple(errors)) for report, errors in reports))
    assert_close(*(rig.learner.get_state().arrays for rig in rigs))


@pytest.mark.parametrize("core", [None, "gru"])
@pytest.mark.parametrize(
    ("name", "part", "term"),
    [
        ("plain DQN", "", "total_loss"),
        ("DQN", "value_head", "total_loss"),
        *((name, part, f"{part}_loss") for name in ("TD3", "SAC", "discrete SAC") for part in ("actor", "critic")),
    ],
)
def test_each_part_gets_the_gradient_of_its_own_loss_alone(name, part, term, core):
    plain_tanh = {"action_overshoot": 0} if part in ("actor", "critic") else {}  # a gradient passes its clipping
    rig = rig_for(name, "torch", core, burn_in_len=0, **plain_tanh)
    batch, weights = rig.batch(12), disturbed(rig.weights())
    _, gradient = rig.loss_and_gradient(batch, weights)
    for key, slope in gradient.items():
        if key.startswith(part):
            norm = np.linalg.norm(slope)
            up, down = (
                rig.loss_and_gradient(batch, weights | {key: weights[key] + h * slope / norm})[0] for h in (2e-3, -2e-3)
            )
            assert (up[term] - down[term]) / 4e-3 == pytest.approx(norm, rel=0.05, abs=1e-3), key


@pytest.mark.parametrize("name", ["DQN", "TD3", "SAC", "CrossQ"])
def test_three_updates_a_restore_and_two_more_equal_five(name, framework, tmp_path):
    compiled = framework == "torch" or name == "DQN"  # the state that is restored lies outside TensorFlow's graph
    settings = {"lr": [[0, 1e-2], [100, 0]], "compile_updates": compiled}
    straight, resumed = (rig_for(name, framework, None, **settings) for _ in range(2))
    batches = [straight.batch(6) for _ in range(5)]

    def learn(rig, numbers):
        return [rig.learner.take_gradient_steps([batches[i]], 20 * i)[0] for i in numbers][-1]

    learn(straight, range(3))
    resumed.learner.set_state(straight.state_from_disk(tmp_path))
    assert_close(learn(resumed, range(3, 5)), learn(straight, range(3, 5)), 0)
    assert_close(resumed.learner.get_state().arrays, straight.learner.get_state().arrays, 0)
    assert resumed.learner.get_state().learner == straight.learner.get_state().learner


def test_td3s_actor_and_targets_move_on_every_second_update_and_each_part_at_its_own_rate():
    rig = rig_for("TD3", "torch", None, actor_lr=1e-3, tau=0.25)
    batch, start = rig.batch(6), rig.weights()

    def moved(part):
        return max(np.abs(w - start[key]).max() for key, w in rig.weights().items() if key.startswith(part))

    rig.learner.take_gradient_steps([batch], 0)
    assert (moved("actor"), moved("critic")) == pytest.approx((0, 1e-2), abs=1e-5)  # Adam's first step is the rate
    assert_close(rig.weights("target"), start, 0)
    rig.learner.take_gradient_steps([batch], 0)
    assert moved("actor") == pytest.approx(1e-3, abs=1e-5)
    assert_close(
        rig.weights("target"), tree.apply(lambda old, new: 0.75 * old + 0.25 * new, start, rig.weights()), 1e-6
    )


class Clock(ray_rl.RLModule):
    """Its one output is its state, which counts steps at the pace of its one weight."""

    def init_weights(self, rng):
        return {"pace": np.ones(1)}

    def initial_state(self):
        return {"n": np.zeros(1)}

    def forward_exploration(self, ops, weights, inputs, state):
        return {"action_dist_inputs": ops.concat([state["n"]] * 2)}, {"n": state["n"] + weights["pace"]}


@pytest.mark.parametrize("burn_in", [0, 3])
def test_the_state_at_each_trained_step_is_its_index_and_burn_in_adds_no_gradient(framework, burn_in):
    config = {"env_config": {"lengths": [9], "end": "truncated"}, "burn_in_len": burn_in, "n_step": 2, "dueling": False}
    rig = Rig(Counter, algorithm="DQN", framework=framework, rl_module=Clock, model={"max_seq_len": 2}, **config)
    ops, batch = rig.ops, rig.batch(30)
    index, valid = batch["inputs"]["obs"]["obs"][burn_in:, :, 0], batch["valid"]
    assert {0, 1, 6} <= set(index[0])
    assert valid.shape == batch["action"].shape == (2, 64)  # the burn-in's steps are in no loss

    def first_outputs(weights):
        arrays = tree.apply(ops.asarray, batch)
        update = Update(
            rig.learner.network, rig.learner._own, weights, weights, arrays, {}, learning=(), burn_in=burn_in
        )
        now, after = (outputs["action_dist_inputs"][..., 0] for outputs in (update.policy.now, update.policy.next))
        return ops.sum(now), (now, after)

    gradient, (now, after) = tree.apply(ops.to_numpy, ops.gradient(first_outputs, {"pace": ops.asarray(floats(1))}))
    assert_close((now[valid], after[valid]), (index[:2][valid], np.minimum(index[:2] + 2, 9)[valid]), 0)
    assert gradient["pace"] == (index[1] == index[0] + 1).sum()  # only the step from the first to the second


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_a_burned_in_state_is_the_one_that_the_runner_had(name, framework):
    rig = rig_for(name, framework, CountingCore if name == "DQN" else "lstm", burn_in_len=3)
    buffer, network = rig.buffer(5, 5, 5), rig.learner.network
    ids, (batch,) = buffer.draw(1, 1.0, np.random.default_rng(0))
    weights, inputs, state, first = tree.apply(
        rig.ops.asarray, (tree.unflatten(rig.weights()), *(batch[k] for k in ("inputs", "state", "first")))
    )
    for tower in filter(None, (network, network.critic)):
        state = tower.burn_in(weights, tree.select(inputs, slice(3)), state, first[:3])
    going = ~batch["first"][3]
    stored = buffer.ring.get("state", buffer.ring.follow(ids[0], 4)[3])
    assert all(np.abs(array[going]).max() > 0.01 for array in tree.leaves(stored))
    assert_close(tree.select(tree.apply(rig.ops.to_numpy, state), going), tree.select(stored, going))
