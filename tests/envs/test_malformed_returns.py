"""What an env's `step` or `reset` gets wrong is named, with the env that did it."""

import gymnasium as gym
import numpy as np
import pytest

from ray_rl.core.errors import EnvError
from tests.helpers import Rig
from tests.scripted import Counter


def spoiling(spoil):
    """The second of a runner's Counters returns `spoil(*step)` from its third step."""

    class Spoiled(Counter):
        def step(self, action):
            step = super().step(action)
            return spoil(*step) if self.t == 3 and self.config.vector_index == 1 else step

    return Spoiled


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda o, r, t, c, i: (o, r, np.array([False, True]), c, i), r"terminated is an array of shape \(2,\)"),
        (lambda o, r, t, c, i: (o, r, t, [False, False], i), r"truncated is \[False, False\], but should be one bool"),
        (lambda o, r, t, c, i: (o, r, "False", c, i), "terminated is 'False'"),
        (lambda o, r, t, c, i: (o, r, np.nan, c, i), "terminated is nan"),
        (lambda o, r, t, c, i: (o, r, t, i, c), "truncated is {}"),
        (lambda o, r, t, c, i: (o, r, t, i), "not 4 values. Divide the older Gym's `done`"),
        (lambda *step: None, r"step\(\) should return .*, not None"),
    ],
)
def test_a_malformed_step_is_named_with_its_env(spoil, cause):
    with pytest.raises(EnvError, match=f"env 1.*{cause}"):
        Rig(spoiling(spoil), num_envs_per_env_runner=2).report(4)


@pytest.mark.parametrize("flag", [1, np.float32(1), np.array([True]), np.array(True)])
def test_any_one_number_is_a_flag(flag):
    rig = Rig(spoiling(lambda o, r, t, c, i: (o, r, flag, None, i)), num_envs_per_env_runner=2)
    assert [episode.length for episode in rig.report(5).episodes] == [3, 5]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda o, r, t, c, i: (o, r, False, c, i), "terminated should have an entry for each of 2 envs, but is False"),
        (lambda o, r, t, c, i: (o, r[:1], t, c, i), "reward should have an entry for each of 2 envs"),
        (lambda o, r, t, c, i: (o[:1], r, t, c, i), "observation should have an entry for each of 2 envs"),
        (lambda o, r, t, c, i: (o, r, t, np.zeros((2, 3), bool), i), r"truncated is an array of shape \(3,\)"),
        (lambda o, r, t, c, i: (o, r, t, i), "not 4 values"),
    ],
)
def test_a_vector_envs_malformed_step_is_named(spoil, cause):
    class Spoiled(gym.vector.VectorWrapper):
        def step(self, actions):
            return spoil(*self.env.step(actions))

    with pytest.raises(EnvError, match=cause):
        Rig(lambda: Spoiled(gym.vector.SyncVectorEnv([Counter] * 2))).report(4)


def test_a_vector_envs_reset_without_an_info_is_named():
    class Bare(gym.vector.VectorWrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0]

    with pytest.raises(EnvError, match=r"reset\(\) should return \(observation, info\).* shape \(2, 1\)"):
        Rig(lambda: Bare(gym.vector.SyncVectorEnv([Counter] * 2)))
