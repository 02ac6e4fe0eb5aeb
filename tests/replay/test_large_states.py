"""A replay keeps a large recurrent state only where a sequence can start."""

import numpy as np
import pytest

import ray_rl
from ray_rl.core import tree
from ray_rl.pipeline.clients.stored_replay import split_rows
from ray_rl.replay.buffer import ReplayBuffer
from tests.helpers import Rig, assert_close
from tests.multi_agent_envs import Turns
from tests.scripted import Counter

WIDTH = 2048  # a state of 8 KB


class Clock(ray_rl.RecurrentCore):
    """Its state is the number of steps so far in the episode."""

    def state_specs(self):
        return {"steps": ray_rl.Spec("b n", n=WIDTH)}

    def step(self, ops, weights, x, state):
        return state["steps"][:, : self.size], {"steps": state["steps"] + 1}


def rig(**settings):
    model = {"core": Clock, "lstm_cell_size": 4, "max_seq_len": 8, "fcnet_hiddens": [4]}
    given = {"algorithm": "DQN", "num_envs_per_env_runner": 2, "train_batch_size": 2000, "buffer_size": 2000}
    return Rig(Counter, model=model, **given | {"n_step": 1, "env_config": {"lengths": [1000]}} | settings)


def starts(buffer):
    """The time in its episode at which each drawn sequence starts, after checking that its state is that step's."""
    _, (batch,) = buffer.draw(1, 1.0, np.random.default_rng(0))
    times, (state,) = batch["inputs"]["obs"]["obs"][0, :, 0], tree.leaves(batch["state"])
    np.testing.assert_array_equal(state, np.tile(times[:, None], WIDTH))
    return set(times.tolist())


@pytest.mark.parametrize("length", [1, 3, 6, 18])
def test_sequences_overlap_by_half_however_fragments_are_cut(length):
    assert starts(rig().buffer(*[length] * (18 // length))) == {0, 4, 8, 12, 16}


def test_only_those_states_are_sent_and_kept():
    sampled = rig()
    assert tree.leaves(sampled.fragment(40).states)[0].shape == (20, WIDTH)
    buffer = sampled.buffer(*[100] * 30)  # it goes round three times
    assert buffer.ring.bytes == pytest.approx(2000 * 4 * WIDTH / 4, rel=0.1)
    assert buffer.ring.bytes == pytest.approx(buffer.spec.fixed_bytes, rel=0.05)


@pytest.mark.parametrize("burn_in_len", [0, 3])
@pytest.mark.parametrize("length", [7, 70])  # the longer fragment is more than the buffer holds
def test_states_stay_with_their_rows_among_final_observations_and_overwriting(length, burn_in_len):
    settings = {"env_config": {"lengths": [5, 3], "end": "truncated"}, "buffer_size": 96, "train_batch_size": 96}
    assert len(starts(rig(burn_in_len=burn_in_len, **settings).buffer(*[length] * 20))) > 1


def test_the_rows_load_whole_and_divided():
    buffer = rig().buffer(*[5] * 8)
    rows, again = buffer.export(0, 2000), ReplayBuffer(buffer.spec)
    assert rows["has_state"].sum() == 20
    again.load(rows)
    assert_close(again.export(0, 2000), rows)
    found = set()
    for piece in split_rows(rows, 3):
        shard = ReplayBuffer(buffer.spec)
        shard.load(piece)
        shard.loaded()
        found |= starts(shard)
    assert found >= {0, 8, 20, 32} and found <= set(range(0, 40, 4))


def test_several_agents_resume_with_their_stored_replay(trainer):
    model = {"core": "attention", "max_seq_len": 8}
    run = trainer(Turns, algorithm="DQN", model=model)
    before = [run.train() for _ in range(2)][-1]["learners"]["default_policy"]
    assert before["num_optimizer_steps_lifetime"]
    assert before["replay_bytes"] / before["replay_size"] < 64 * 64 * 4 / 3
    after = trainer(Turns, checkpoint=run.save()).train()["learners"]["default_policy"]
    assert after["replay_size"] > before["replay_size"]
