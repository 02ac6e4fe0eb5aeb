"""`relabel` is shown each row's own episode, and no other, whatever has happened to the replay."""

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms import DQN
from ray_rl.replay.buffer import ReplayBuffer
from ray_rl.replay.shard import ReplayShard
from tests.engine.test_parts import extended
from tests.helpers import Rig
from tests.scripted import Counter


class Numbered(Counter):
    """Shows a number that is the episode's own, and the step. An episode lasts 1 to 30 steps, and ends either way."""

    observation_space = spaces.Box(0, 1e6, (2,))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.number, self.length, self.t = self.rng.integers(1e6), self.rng.integers(1, 31), 0
        return np.float32([self.number, 0]), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        terminates = bool(self.number % 2)
        return np.float32([self.number, self.t]), 0.0, over and terminates, over and not terminates, {"t": self.t}


class Looking(ray_rl.Extension):
    """Compares what it is told of each row's episode with a search through the rows that are held."""

    final_observations = True
    held = None

    def relabel(self, drawn, rng):
        obs = drawn.steps["obs"]["obs"]
        before, after = drawn.extent()
        offsets = rng.integers(-35, 35, before.shape)
        seen = drawn.observed("obs", offsets)
        assert np.array_equal(seen[..., 0], obs[..., 0])
        assert np.array_equal(seen[..., 1], obs[..., 1] + offsets.clip(-before, after))
        held = set(map(tuple, Looking.held.tolist()))
        for (number, t), back, on in zip(obs.reshape(-1, 2).tolist(), before.flat, after.flat, strict=True):
            assert {(number, t - back), (number, t + on)} <= held
            assert held.isdisjoint({(number, t - back - 1), (number, t + on + 1)})
        return {}


def rig_of(extension=Looking, **settings):
    sizes = {"num_envs_per_env_runner": 3, "buffer_size": 100, "train_batch_size": 40, "n_step": 2}
    return Rig(Numbered, algorithm=extended(DQN, extension), **sizes | settings)


def look(buffer):
    ring = buffer.ring
    Looking.held = ring.inputs(np.arange(ring.oldest, ring.end))["obs"]["obs"]
    buffer.draw(1, 1.0, np.random.default_rng(ring.end))


@pytest.mark.parametrize("fragments_between_draws", [1, 4, 20])
def test_episodes_stay_apart_as_the_ring_wraps_round_and_fragments_are_lost(fragments_between_draws):
    rig = rig_of()
    buffer = rig.buffer(5)
    for number in range(120):
        if number % 17 == 16:
            rig.fragment(2)
            buffer.cut(0)
        buffer.add(0, rig.fragment(1 + number % 5))
        if number % fragments_between_draws == 0:
            look(buffer)
    assert buffer.ring.end > 10 * buffer.ring.capacity


@pytest.mark.parametrize("lost", [None, 1])
def test_episodes_are_whole_after_a_restore_and_end_at_a_missing_file(lost):
    rig = rig_of()
    stored = rig.buffer(*[4] * 12)
    buffer = ReplayBuffer(stored.spec)
    for number, start in enumerate(range(stored.ring.oldest, stored.ring.end, 26)):
        if number == lost:
            buffer.skip_rows()
        else:
            buffer.load(stored.export(start, start + 26))
    buffer.loaded()
    rig.fragment(2)
    for _ in range(12):
        look(buffer)
        buffer.add(0, rig.fragment(4))


def test_a_summed_column_is_discounted_over_the_same_steps_as_the_reward():
    class Summing(ray_rl.Extension):
        def extra_columns(self):
            return {"t": ray_rl.FromInfo("t")}

        def summed_columns(self):
            return ["t"]

        def relabel(self, drawn, rng):
            t = drawn.steps["extra"]["t"]
            return {"reward": t, "terminated": t == 5}

    _, (batch,) = rig_of(Summing, n_step=3, gamma=0.5).buffer(30).draw(1, 1.0, np.random.default_rng(0))
    assert np.array_equal(batch["summed"]["t"], batch["reward"])
    whole = batch["span"] == 3
    assert np.array_equal(batch["summed"]["t"][whole], 1.75 * batch["extra"]["t"][whole] + 1)
    assert whole.any() and not whole.all()


def test_a_replay_whose_index_would_not_fit_is_refused(trainer, monkeypatch):
    """A row of 100,000 takes about 50 bytes, and 48 more in the index."""
    monkeypatch.setattr(ReplayShard, "room", lambda self: 8e6)
    trainer(Numbered, algorithm="DQN", buffer_size=100_000)
    with pytest.raises(ray_rl.ConfigError, match="the full replay would take"):
        trainer(Numbered, algorithm=extended(DQN, Looking), buffer_size=100_000)
