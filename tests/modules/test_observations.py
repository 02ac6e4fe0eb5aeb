import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.core.errors import EnvFault
from ray_rl.modules.spaces.observations import Observations
from tests.algorithms.quick import untraced
from tests.helpers import arrays_of, assert_close
from tests.scripted import Sampler

NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (20, 24, 3), np.uint8),
    table=spaces.Box(-1, 1, (3, 2)),
    choices=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
)


def image(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


def test_choices_become_one_hot_and_images_fractions(ops):
    observations = Observations(NESTED)
    obs = {"image": np.full((20, 24, 3), 51), "table": np.ones((3, 2)), "choices": (1, np.array([1, 2]))}
    columns = observations.stack([obs])
    assert columns["obs/image"].dtype == np.uint8
    encoded = tree.apply(ops.to_numpy, observations.encode(ops, tree.apply(ops.asarray, columns)))
    expected = {"image": np.full((1, 20, 24, 3), 0.2), "table": np.ones((1, 3, 2))}
    assert_close(encoded, expected | {"choices": (np.array([[0, 0, 1]]), np.array([[0, 1, 0, 0, 1, 0]]))})


@pytest.mark.parametrize(
    ("space", "seen_as"),
    [
        (image(84, 84, 4), (84, 84, 4)),
        (image(4, 84, 84), (84, 84, 4)),
        (image(3, 48, 64, dtype=np.float32), (48, 64, 3)),
        (image(8, 8, 111), (8, 8, 111)),
        (image(64, 48), (64, 48, 1)),
        (image(4, 40, 50, 3), (40, 50, 12)),
        (image(210, 160, 3), (105, 80, 3)),
        (image(3, 457, 120), (115, 120, 3)),
        (image(3, 3, 2), None),
        (image(30, 30, dtype=np.float32), None),
    ],
)
def test_images_are_recognised_in_any_size_and_channel_order(space, seen_as):
    observations = Observations(space, max_image_size=128)
    layout = observations.leaves["obs"].image
    stored = observations.stack([space.sample()])["obs"]
    assert (layout and layout.channels_last(NUMPY, stored).shape[1:]) == seen_as


def test_both_channel_orders_give_the_module_the_same_picture(ops):
    picture = image(10, 12, 3).sample()[None]
    layout = Observations(image(3, 10, 12)).leaves["obs"].image
    np.testing.assert_array_equal(layout.channels_last(ops, ops.asarray(picture.transpose(0, 3, 1, 2).copy())), picture)


def test_fractions_in_a_uint8_image_are_refused():
    with pytest.raises(EnvFault, match="holds fractions"):
        Observations(image(8, 8, 3)).stack([np.full((8, 8, 3), 0.5)])


@pytest.mark.parametrize(
    ("space", "good", "bad", "problem"),
    [
        (spaces.Discrete(9), 5.0, 5.5, "is 5.5, but its space has only whole numbers"),
        (spaces.MultiDiscrete([3, 3]), [1.0, 2.0], [1.0, 0.5], "only whole numbers"),
        (spaces.Discrete(3, start=-1), -1, -2, "is -2, which is outside"),
        (spaces.Discrete(3, start=-1), 1, 2, "is 2, which is outside"),
        (spaces.MultiDiscrete([[2, 5], [3, 2]]), [[1, 4], [2, 1]], [[1, 1], [4, 1]], "which is outside"),
    ],
)
def test_a_choice_that_its_space_lacks_is_refused(space, good, bad, problem):
    observations = Observations(space)
    np.testing.assert_array_equal(observations.stack([good])["obs"][0] + space.start, good)
    with pytest.raises(EnvFault, match=problem) as raised:
        observations.stack([good, bad])
    assert raised.value.index == 1


@pytest.mark.parametrize("action_space", [spaces.MultiBinary([3]), spaces.Discrete(3, dtype=np.int32)])
def test_a_space_with_several_spellings_restores(trainer, action_space):
    def make():
        return Sampler(spaces.Discrete(2), action_space)

    assert trainer(checkpoint=trainer(make).save(), env=make).train()["training_iteration"] == 1


def test_scaling_down_averages_blocks_and_keeps_the_last_row():
    picture = np.zeros((17, 16, 1), np.uint8)
    picture[:2, :2, 0], picture[16] = [[255, 255], [255, 55]], 77
    small = Observations(image(17, 16, 1), max_image_size=9).stack([picture])["obs"][0, ..., 0]
    assert (small.shape, small[0, 0], small[0, 1], small[8, 3]) == ((9, 8), 205, 0, 77)


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}])
def test_nested_observations_train_save_load_and_act(trainer, framework, model):
    backend = {"framework": framework} if model else untraced(framework)  # the larger model has the smaller one in it
    settings = {"observation_filter": "MeanStdFilter", "model": model | {"fcnet_hiddens": [16]}, **backend}
    run = trainer(Sampler, env_config={"observation_space": NESTED, "action_space": spaces.Discrete(3)}, **settings)
    before = arrays_of(run.save(), "weights")
    run.train()
    after = arrays_of(path := run.save(), "weights")
    assert all((before[name] != after[name]).any() for name in before)
    assert ray_rl.load_policy(path).act(NESTED.sample()) in range(3)
    assert trainer(checkpoint=path, env=Sampler, **untraced(framework)).train()["training_iteration"] == 2


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (spaces.Box(-1, 1, ()), spaces.Box(-np.inf, np.inf, ())),
        (spaces.Box(-1, 1, (2,), np.float64), spaces.Box(0, 5, (2, 3), np.float64)),
        (spaces.Box(0, 9, (2,), np.int32), spaces.Box(-2, 2, (2,), np.int64)),
        (spaces.Discrete(3, start=5), spaces.Discrete(3, start=-4)),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [-2, 0]])),
        (spaces.MultiBinary([2, 2]), spaces.MultiBinary([2, 3])),
        (spaces.Dict({1: spaces.Dict(a=spaces.MultiBinary(2))}), spaces.MultiBinary(1)),
        (image(3, 130, 70), spaces.Discrete(1)),
    ],
    ids=str,
)
def test_every_kind_of_space_trains_and_acts_within_bounds(trainer, observation_space, action_space):
    run = trainer(lambda: Sampler(observation_space, action_space), model={"core": "gru", "lstm_use_prev_action": True})
    run.train()
    policy = ray_rl.load_policy(run.save())
    assert (policy.observation_space, policy.action_space) == (observation_space, action_space)
    assert all(action_space.contains(policy.act(observation_space.sample(), explore=e)) for e in (False, True))
