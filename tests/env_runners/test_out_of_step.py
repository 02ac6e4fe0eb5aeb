"""The sampler for envs that answer out of step. These answer by a clock of their own, so nothing waits."""

import numpy as np
import pytest

from ray_rl.core.fragment import DEFAULT_POLICY, join, with_copies
from ray_rl.envs.single_agent import NO_ROWS, EnvList
from tests.helpers import Rig
from tests.scripted import Counter, KnownValue


class Timed(EnvList):
    """A step takes `ticks(index, env)`. If that is None, its answer is lost."""

    out_of_step = True
    lasting = True

    def __init__(self, envs, ticks):
        super().__init__(envs)
        self.ticks = ticks
        self.now = 0
        self.due = {}

    def reset(self, ids, seeds=None):
        for place, index in enumerate(ids):
            super().reset([index], seeds and [seeds[place]])
            self.due[index] = self.now, super().receive()

    def send(self, ids, actions):
        for index, action in zip(ids, actions, strict=True):
            ticks = self.ticks(index, self.instances[index])
            super().send([index], [action])
            rows = super().receive()
            self.due[index] = self.now + (ticks or 1), rows if ticks else NO_ROWS._replace(lost=[index])

    def receive(self):
        self.now, rows = self.due.pop(min(self.due, key=lambda index: self.due[index][0]))
        return rows


@pytest.fixture
def timed(monkeypatch):
    def make(ticks, env=Counter, envs=2, **settings):
        def make_envs(make_one, count, *_):
            return Timed([make_one(index) for index in range(count)], ticks)

        monkeypatch.setattr("ray_rl.env_runners.assembly.make_envs", make_envs)
        return Rig(env, num_envs_per_env_runner=envs, **settings)

    return make


def shown(steps):
    return steps["inputs"]["obs"]["obs"][..., 0]


def lanes_of(steps, column):
    return [own[valid].tolist() for own, valid in zip(column.T, steps["valid"].T, strict=True) if valid.any()]


def test_a_fragment_has_the_first_steps_to_be_answered(timed):
    rig = timed(lambda index, env: (1, 3.5)[index], env_config={"lengths": [100, 100]})
    rollout = rig.report(5)
    steps = rollout.fragments[DEFAULT_POLICY].steps
    assert rollout.env_steps == 10
    assert lanes_of(steps, shown(steps)) == [[0, 1, 2, 3, 4, 5, 6, 7], [0, 1]]


def test_a_step_in_flight_keeps_what_it_was_chosen_with(timed):
    rig = timed(lambda index, env: (1, 6.5)[index], env_config={"lengths": [100, 100]})
    before = rig.fragment(2).steps
    weights = rig.learner.weights(7)
    zeroed = {name: array * (not name.startswith("weights/")) for name, array in weights.arrays.items()}
    after = rig.runner.sample(6, {DEFAULT_POLICY: type(weights)(zeroed, 7)}).fragments[DEFAULT_POLICY].steps
    assert lanes_of(after, after["weights_iteration"])[0][:3] == [0, 7, 7]
    assert after["value"][0, 0] == pytest.approx(before["next_value"][3, 0], abs=1e-6)
    assert after["value"][0, 0] != 0
    assert after["value"][1, 0] == 0
    assert after["logp"][0, 0] != after["logp"][1, 0] == pytest.approx(np.log(0.5))


def loses_the_fourth_step(index, env):
    return None if env.t == 3 else 1


@pytest.mark.parametrize("length", [1, 2, 3, 6])
def test_a_lost_episode_is_truncated_at_its_last_answer_and_has_no_return(timed, length):
    module = {"rl_module": KnownValue, "rl_module_config": {"memory": True}}
    rig = timed(loses_the_fourth_step, envs=1, env_config={"lengths": [9]}, **module)
    rollouts = [rig.report(length, new_weights=not count) for count in range(12 // length)]
    steps = join([rollout.fragments[DEFAULT_POLICY] for rollout in rollouts]).steps
    assert shown(steps)[:9, 0].tolist() == [0, 1, 2] * 3
    assert steps["truncated"][:9, 0].tolist() == [False, False, True] * 3
    assert steps["next_value"][:9, 0].tolist() == [11, 12, 13] * 3
    assert not any(rollout.episodes for rollout in rollouts)


@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_replay_never_links_a_lost_episode_to_the_next(timed, length):
    rig = timed(loses_the_fourth_step, envs=1, env_config={"lengths": [9]}, algorithm="DQN", n_step=1)
    fragments = [rig.fragment(length) for _ in range(12 // length)]
    steps = join(fragments).steps
    assert shown(steps)[:9, 0].tolist() == [0, 1, 2] * 3
    finals = []
    for fragment in fragments:
        rows = fragment.steps["successor_row"][fragment.steps["truncated"]]
        finals += shown(fragment.successors)[rows].tolist()
    assert finals == [3, 3, 3]


class Kinds(Counter):
    """Pays 1 for each of 4 steps in an episode of the slow kind, and otherwise 0. `slow` picks the kind."""

    def __init__(self, config):
        super().__init__({"lengths": [4]})
        self.index = config.vector_index
        self.slow = config["slow"]

    def reset(self, *, seed=None, options=None):
        returned = super().reset(seed=seed)
        self.is_slow = self.slow(self)
        return returned

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(self.is_slow), terminated, truncated, info


@pytest.mark.parametrize(
    ("slow", "share"),
    [
        pytest.param(lambda env: env.np_random.random() < 0.25, 0.25, id="slow episodes"),
        pytest.param(lambda env: env.index == 0, 0.25, id="one slow env"),
        pytest.param(lambda env: env.index > 0, 0.75, id="one quick env"),
    ],
)
def test_slow_episodes_count_as_much_as_if_the_envs_waited_for_them(timed, slow, share):
    rig = timed(lambda index, env: 7.5 if env.is_slow else 1, Kinds, envs=4, env_config={"slow": slow})
    rig.report(800)
    rollout = rig.report(500)
    steps = rollout.fragments[DEFAULT_POLICY].steps
    assert steps["reward"][steps["valid"]].mean() == pytest.approx(share, abs=0.04)
    returns = [episode.total_return for episode in with_copies(rollout.episodes)]
    assert np.mean(returns) / 4 == pytest.approx(share, abs=0.04)
    assert rollout.env_steps == 2000


class Divided(Counter):
    """One step. Action 1 pays 6 in env 0, and action 0 pays 1 in the others: of four envs, means of 1.5 and 0.75."""

    def __init__(self, config):
        super().__init__({"lengths": [1]})
        self.pays = (0.0, 6.0) if config.vector_index == 0 else (1.0, 0.0)

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        return 0 * obs, info

    def step(self, action):
        obs, *_, info = super().step(action)
        return 0 * obs, self.pays[int(action)], True, False, info


@pytest.mark.parametrize("settings", [{"lr": 0.003}, {"algorithm": "DQN"}], ids=["PPO", "DQN"])
def test_what_is_learned_suits_the_slow_env_as_much_as_the_quick_ones(trainer, monkeypatch, settings):
    """Counted as they came, env 0's episodes would be 4% of all, and action 0 would seem the better."""

    def make_envs(make_one, count, *_):
        return Timed([make_one(index) for index in range(count)], lambda index, env: 1 if index else 7.5)

    monkeypatch.setattr("ray_rl.env_runners.assembly.make_envs", make_envs)
    run = trainer(Divided, num_env_runners=0, num_envs_per_env_runner=4, confirm_best=False, **settings)
    run.fit(steps=3000)
    policy = run.policy()
    assert policy.act(np.zeros(policy.observation_space.shape, np.float32)) == 1


def test_a_slow_env_holds_up_no_other(timed):
    rig = timed(lambda index, env: 50 if index == 0 else 1, envs=4)
    rig.report(300)
    assert rig.runner.call_envs(lambda envs: envs.now) <= 1200 / 3


def test_every_copy_of_a_slow_episode_has_its_states_and_its_successors(timed):
    module = {"rl_module": KnownValue, "rl_module_config": {"memory": True}, "model": {"max_seq_len": 2}}
    config = {"lengths": [3, 3], "end": "truncated"}
    rig = timed(lambda index, env: (1, 3.5)[index], env_config=config, **module)
    rig.report(100)
    fragment = join([rig.fragment(20, new_weights=not count) for count in range(3)])
    steps = fragment.steps
    valid = steps["valid"]
    assert valid.sum() > 160
    assert (steps["next_value"][valid] == 11 + shown(steps)[valid]).all()
    assert (steps["state_row"][::2][valid[::2]] >= 0).all()
    for lane in lanes_of(steps, shown(steps)):
        assert np.array_equal(lane, (lane[0] + np.arange(len(lane))) % 3)


def test_complete_episodes_leaves_no_episode_open(timed):
    rig = timed(lambda index, env: (1, 3.5)[index], env_config={"lengths": [3, 5]}, batch_mode="complete_episodes")
    for _ in range(2):
        rollout = rig.report(4)
        steps = rollout.fragments[DEFAULT_POLICY].steps
        assert sorted(episode.length for episode in rollout.episodes) == [3, 3, 3, 5]
        assert steps["valid"].sum() == rollout.env_steps == 14
