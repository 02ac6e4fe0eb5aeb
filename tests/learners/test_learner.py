import numpy as np
import pytest
import torch

from ray_rl.backends.base import Adam
from ray_rl.core import machine, tree
from ray_rl.core.errors import LearningError
from ray_rl.core.fragment import Fragment
from ray_rl.learners.rewards import RewardScale
from ray_rl.learners.sequences import minibatches
from ray_rl.modules.normaliser import Normaliser
from tests.helpers import Rig, arrays_of, assert_close
from tests.scripted import Counter

WIDE_SAC = {"algorithm": "SAC", "train_batch_size": 256, "model": {"layer_norm": False}}


@pytest.mark.parametrize(("epsilon", "decay"), [(Adam().epsilon, 0), (1e-2, 0.1)])
def test_the_optimiser_is_torchs_adam_with_a_clipped_gradient(framework, epsilon, decay):
    rig = Rig("CartPole-v1", framework=framework, lr=1e-2, grad_clip=0.3, adam_epsilon=epsilon, l2_reg=decay)
    batch = rig.batch(8)
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in rig.weights().items()}
    adam = torch.optim.Adam(weights.values(), lr=1e-2, eps=epsilon)
    for _ in range(3):
        _, gradient = rig.loss_and_gradient(batch, {name: w.detach().numpy() for name, w in weights.items()})
        for name, weight in weights.items():
            weight.grad = torch.tensor(gradient[name]) + decay * weight.detach() * name.endswith("kernel")
        assert torch.nn.utils.clip_grad_norm_(weights.values(), 0.3) > 0.3
        adam.step()
    rig.learner.take_gradient_steps([batch] * 3, 0)
    assert_close(rig.weights(), {name: weight.detach().numpy() for name, weight in weights.items()})


def test_three_updates_a_restore_and_two_more_equal_five(framework, tmp_path):
    schedules = {"lr": [[0, 1e-2], [100, 0]], "entropy_coeff": [[0, 0.1], [100, 0]]}
    settings = {"framework": framework, "kl_coeff": 0.2, "observation_filter": "MeanStdFilter", **schedules}
    straight, stopped, resumed = (Rig(Counter, num_epochs=2, **settings) for _ in range(3))
    fragments = [straight.fragment(5) for _ in range(5)]

    def learn(rig, numbers):
        return [rig.learner.learn({0: fragments[i]}, 20 * i, np.random.default_rng(i)) for i in numbers][-1]

    expected = learn(straight, range(5))
    learn(stopped, range(3))
    resumed.learner.set_state(stopped.state_from_disk(tmp_path))
    assert learn(resumed, range(3, 5)) == expected
    assert_close(resumed.learner.get_state().arrays, straight.learner.get_state().arrays, 0)
    assert resumed.learner.get_state().learner == straight.learner.get_state().learner


def test_schedules_follow_the_env_steps_across_a_restore(trainer):
    run = trainer("CartPole-v1", lr=[[0, 0.004], [256, 0.0]], clip_param=[[0, 0.3], [64, 0.1]])
    reports = [run.train()["learners"]["default_policy"] for _ in range(2)]
    reports.append(trainer(checkpoint=run.save()).train()["learners"]["default_policy"])
    assert [report["lr"] for report in reports] == pytest.approx([0.004, 0.003, 0.002])
    assert [report["clip_param"] for report in reports] == pytest.approx([0.3, 0.1, 0.1])


def test_an_update_that_is_not_finite_is_dropped_whole(framework):
    rig = Rig("CartPole-v1", framework=framework)
    batch, before = rig.batch(4), tree.apply(np.copy, rig.learner.get_state().arrays)
    with pytest.raises(LearningError, match="vf_loss"):
        rig.learner.take_gradient_steps([batch, batch | {"value_target": batch["value_target"] * np.inf}], 0)
    assert_close(rig.learner.get_state().arrays, before, 0)


@pytest.mark.parametrize(
    ("total", "size", "count", "width"), [(8, 8, 2, 4), (9, 8, 3, 4), (3, 64, 1, 4), (21, 12, 4, 6)]
)
def test_each_epoch_deals_every_sequence_exactly_once(total, size, count, width):
    ids = np.arange(total)
    batch = {"id": np.stack([ids, ids]), "valid": np.ones((2, total), bool), "state": {"id": ids}}
    dealt = list(minibatches(batch, size, 2, np.random.default_rng(0)))
    assert [minibatch["valid"].shape for minibatch in dealt] == [(2, width)] * 2 * count
    for epoch in (dealt[:count], dealt[count:]):
        assert sorted(np.concatenate([m["id"][0][m["valid"][0]] for m in epoch])) == list(ids)
    assert all((m["state"]["id"] == m["id"][1]).all() for m in dealt)


def test_observation_statistics_are_those_of_all_the_valid_observations():
    rng, normalise = (
        np.random.default_rng(0),
        Normaliser.initial(Rig(Counter, observation_filter="MeanStdFilter").module_spec),
    )
    obs, valid = rng.normal(1000, 3, (3, 7, 2, 1)).astype(np.float32), rng.random((3, 7, 2)) < 0.7
    for part, mask in zip(obs, valid, strict=True):
        normalise = normalise.updated({"obs": part}, mask)
    seen = obs[valid].astype(float)
    assert_close(normalise.statistics, {"count": len(seen), "obs/mean": seen.mean(0), "obs/var": seen.var(0)}, 1e-9)
    assert_close(normalise({"obs": obs[valid]})["obs"], (seen - seen.mean()) / seen.std())


def test_the_reward_scale_follows_returns_across_fragments_and_restarts_at_episodes():
    def fragment(first):
        flags = {"first": np.array(first)[:, None], "valid": np.ones((2, 1), bool)}
        return Fragment({"reward": np.ones((2, 1), np.float32), **flags}, {})

    scale = RewardScale().updated({0: fragment([True, False])}, 0.5).updated({0: fragment([False, True])}, 0.5)
    assert scale.value == pytest.approx(np.sqrt(np.mean(np.square([1, 1.5, 1.75, 1]))))


@pytest.mark.parametrize("normalize", [True, False])
def test_with_normalised_rewards_their_unit_does_not_matter(trainer, normalize):
    import gymnasium as gym

    def learned(unit):
        def make():
            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: unit * reward)

        run = trainer(make, normalize_rewards=normalize, train_batch_size=256)
        result = run.train()["env_runners"]
        assert result["episode_return_mean"] == pytest.approx(unit * result["episode_len_mean"])
        return arrays_of(run.save())["adam_m/value_head/kernel"]

    assert np.allclose(learned(1), learned(1024), atol=1e-6) == normalize


@pytest.mark.parametrize(("settings", "threads"), [({}, 1), (WIDE_SAC, 3)])
def test_a_small_update_takes_few_of_a_large_machines_threads(monkeypatch, settings, threads):
    monkeypatch.setattr(machine, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_cores", lambda: range(64))
    rig, counts = Rig("Pendulum-v1", **settings), []
    batch = rig.batch(8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    rig.learner.take_gradient_steps([batch], 0)
    assert counts == [threads, 64]


def test_a_very_rare_reward_is_bounded_and_keeps_its_ratio_to_others():
    reward = np.zeros((10, 100_000), np.float32)
    reward[-1, :2] = 1.0, 0.2
    steps = {"reward": reward, "valid": np.ones(reward.shape, bool), "first": np.zeros(reward.shape, bool)}
    scale = RewardScale().updated({0: Fragment(steps, {})}, 0.99)
    assert_close(reward[-1, :2] / scale.value, np.array([10, 2]))
