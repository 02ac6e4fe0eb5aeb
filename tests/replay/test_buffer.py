from collections import Counter as Tally

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from ray_rl.core import tree
from ray_rl.replay.shard import ReplayShard
from ray_rl.replay.sum_tree import SumTree
from tests.env_runners.test_single_agent import vector
from tests.helpers import Rig, assert_close
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter, CountingCore, Sampler

ONE = {"algorithm": "DQN", "num_envs_per_env_runner": 1, "gamma": 0.5, "train_batch_size": 2000, "buffer_size": 2000}
ONE |= {"n_step": 1, "prioritized_replay": True}


class Doubling(Counter):
    """Pays 1, 2, 4, ..."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 2.0 ** (self.t - 1), *rest


class Screen(Counter):
    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def observe(self):
        image = np.zeros((32, 32, 3), np.uint8)
        image[self.t, : self.t + 1] = 200 + self.t
        return image


def drawn(buffer, beta=1.0):
    ids, (batch,) = buffer.draw(1, beta, np.random.default_rng(0))
    return ids[0], batch


def transitions(buffer):
    """Every distinct (*observation, return, discount, *successor). A terminated step's successor is never read."""
    _, batch = drawn(buffer)
    assert batch["valid"].all()
    obs, after = (batch[key]["obs"]["obs"][0] for key in ("inputs", "next_inputs"))
    discount = batch["discount"].T
    return sorted({*map(tuple, np.hstack([obs, batch["reward"].T, discount, after * (discount > 0)]).tolist())})


@pytest.mark.parametrize("length", [1, 2, 3, 4, 12])
@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("terminated", [(0, 3, 0.125, 3), (1, 6, 0, 0), (2, 8, 0, 0), (3, 8, 0, 0)]),
        ("both", [(0, 3, 0.125, 3), (1, 6, 0, 0), (2, 8, 0, 0), (3, 8, 0, 0)]),
        ("truncated", [(0, 3, 0.125, 3), (1, 6, 0.125, 4), (2, 8, 0.25, 4), (3, 8, 0.5, 4)]),
    ],
)
def test_n_step_targets_are_the_same_however_fragments_are_cut(end, expected, length):
    rig = Rig(Doubling, env_config={"lengths": [4], "end": end}, **ONE | {"n_step": 3})
    assert transitions(rig.buffer(*[length] * (12 // length))) == expected


def test_with_a_range_each_sample_draws_its_own_n():
    rig = Rig(Doubling, env_config={"lengths": [100]}, **ONE | {"n_step": (2, 3)})
    assert transitions(rig.buffer(4)) == [(0, 2, 0.25, 2), (0, 3, 0.125, 3)]


def test_a_step_is_not_drawn_until_its_target_is_whole():
    rig = Rig(Doubling, env_config={"lengths": [100]}, **ONE | {"n_step": 3})
    buffer = rig.buffer(3)
    assert not buffer.can_draw
    buffer.add(0, rig.fragment(1))
    assert transitions(buffer) == [(0, 3, 0.125, 3)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("length", [1, 3, 4])
def test_a_vector_env_never_joins_a_final_observation_to_a_reset_one(mode, length):
    rig = Rig(vector(mode), **ONE | {"num_envs_per_env_runner": 2})
    assert transitions(rig.buffer(*[length] * 12)) == [(t, 1, 0.5, t + 1) for t in range(5)]


@pytest.mark.parametrize("length", [1, 3, 7, 20])
def test_agents_that_come_and_go_keep_their_own_transitions(length):
    a = [(0, t, 1, 0.5, 0, t + 1) for t in range(3)] + [(0, 3, 1, 0, 0, 0)]
    b, c = ([(n, t, 10**n, 0.5, n, t + 1) for t in range(steps)] for n, steps in ((1, 10), (2, 4)))
    assert transitions(Rig(Comings, **ONE).buffer(*[length] * (40 // length))) == a + b + c


def test_an_agent_that_sits_out_has_its_own_next_turn_as_successor():
    rig = Rig(Turns, env_config={"order": "abaaaaaab"}, **ONE)
    of_b = [each for each in transitions(rig.buffer(*[3] * 9)) if each[0] == 1]
    assert of_b == [(1, 0, 8, 0.5, 1, 1), (1, 1, 1, 0.5, 1, 2)]


def test_each_observation_is_stored_once_and_images_stay_bytes():
    buffer = Rig(Screen, env_config={"lengths": [5], "end": "truncated"}, **ONE).buffer(*[1] * 20)
    assert buffer.ring.size == 20 + 4  # the steps, and the final observations
    assert 32 * 32 * 3 < buffer.ring.bytes / 24 < 32 * 32 * 3 + 40
    assert drawn(buffer)[1]["next_inputs"]["obs"]["obs"].dtype == np.uint8


def test_compression_saves_memory_and_changes_no_batch():
    settings = ONE | {"buffer_size": 30, "train_batch_size": 16, "env_config": {"lengths": [20]}}
    plain, packed = (Rig(Screen, compress_observations=on, **settings).buffer(25, 25) for on in (False, True))
    assert packed.ring.bytes < plain.ring.bytes / 10
    assert_close(drawn(packed), drawn(plain), 0)


@pytest.mark.parametrize("lengths", [[1] * 50, [7] * 7 + [1], [50]])
def test_a_full_buffer_keeps_the_newest_steps(lengths):
    rig = Rig(Counter, env_config={"lengths": [100]}, **ONE | {"buffer_size": 10, "train_batch_size": 10})
    _, batches = rig.buffer(*lengths).draw(50, 1.0, np.random.default_rng(0))
    pairs = {
        tuple(b[key]["obs"]["obs"][0, i, 0] for key in ("inputs", "next_inputs")) for b in batches for i in range(10)
    }
    assert pairs == {(t, t + 1) for t in range(40, 49)}


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({"prioritized_replay_alpha": 1}, 0.9),
        ({"prioritized_replay_alpha": 0.5}, 0.75),
        ({"prioritized_replay": False}, 0.5),
    ],
)
def test_steps_are_drawn_by_a_power_of_their_errors(settings, share):
    buffer = Rig(Counter, env_config={"lengths": [2]}, **ONE | settings).buffer(2)
    buffer.prioritise(np.array([0, 1]), np.array([1.0, 9.0]))
    for beta in (1.0, 0.5):
        ids, batch = drawn(buffer, beta)
        assert (ids == 1).mean() == pytest.approx(share, abs=0.03)
        assert_close(batch["importance"][0], np.where(ids == 1, ((1 - share) / share) ** beta, 1))


def test_a_new_step_gets_the_highest_priority_and_an_overwritten_one_none():
    rig = Rig(
        Counter,
        env_config={"lengths": [1]},
        prioritized_replay_alpha=1,
        **ONE | {"buffer_size": 2, "train_batch_size": 2},
    )
    buffer = rig.buffer(2)
    buffer.prioritise(np.array([0, 1]), np.array([3.0, 1.0]))
    buffer.add(0, rig.fragment(1))
    buffer.prioritise(np.array([0]), np.array([0.0]))  # it was drawn before step 2 took its place
    assert (buffer.draw(2000, 1, np.random.default_rng(0))[0] == 2).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("size", [1, 16, 17, 5000])
def test_the_sum_tree_draws_in_proportion_and_never_what_has_no_weight(size):
    rng, sums = np.random.default_rng(0), SumTree(size)
    sums.set(np.arange(size), 1e9 * rng.random(size))
    sums.set(np.arange(size), 0.0)
    chosen = np.unique([0, size // 2, size - 1])
    sums.set(chosen, 1e-9 * (1 + np.arange(len(chosen))))
    tally = Tally(sums.draw(6000, rng).tolist())
    assert sorted(tally) == chosen.tolist()
    assert [tally[i] / 6000 for i in chosen] == pytest.approx(sums.weights[chosen] / sums.total, abs=0.03)


def test_steps_on_either_side_of_a_missing_report_are_not_joined():
    rig = Rig(Counter, env_config={"lengths": [100]}, **ONE)
    shard = ReplayShard(0)
    shard.allocate({"default_policy": rig.buffer().spec})
    for report in [rig.report(2) for _ in range(4)]:
        if report.number != 3:
            shard.add(0, report.number, report.fragments)
    assert [each[::3] for each in transitions(shard._buffers["default_policy"])] == [(0, 1), (1, 2), (2, 3), (6, 7)]


def test_a_final_observation_that_allows_nothing_is_stored_as_allowing_everything():
    def env():
        space = spaces.Dict({"observation": Counter.observation_space, "action_mask": spaces.MultiBinary(2)})
        counter = Counter({"lengths": [1], "end": "truncated"})
        return gym.wrappers.TransformObservation(
            counter, lambda t: {"observation": t, "action_mask": [t[0] == 0, 0]}, space
        )

    _, batch = drawn(Rig(env, **ONE).buffer(3))
    assert (batch["inputs"]["obs"]["action_mask"] == [True, False]).all()
    assert batch["next_inputs"]["obs"]["action_mask"].all()


def test_every_step_of_an_episode_is_trained_on_equally_often_in_sequences():
    model = {"core": CountingCore, "max_seq_len": 4}
    rig = Rig(Counter, env_config={"lengths": [7], "end": "truncated"}, model=model, burn_in_len=2, **ONE)
    _, batches = rig.buffer(700).draw(10, 1.0, np.random.default_rng(0))
    steps = np.concatenate([batch["inputs"]["obs"]["obs"][2:6, :, 0][batch["valid"]] for batch in batches])
    counts = np.bincount(steps.astype(int))
    assert len(counts) == 7  # never the final observation
    assert counts.min() > 0.7 * counts.max()


def test_nested_observations_are_replayed_whole():
    space = spaces.Dict(
        {"image": Screen.observation_space, "rest": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2, 2))])}
    )
    rig = Rig(lambda: Sampler(space, spaces.Discrete(2)), compress_observations=True, **ONE | {"train_batch_size": 8})
    buffer, fragment = rig.buffer(), rig.fragment(10)
    buffer.add(0, fragment)
    ids, batch = drawn(buffer)
    assert_close(tree.select(batch["inputs"], 0), tree.select(fragment.steps["inputs"], (ids, 0)), 0)
