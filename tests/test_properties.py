"""What must hold for any input. Hypothesis draws the same inputs in every run."""

import json

import numpy as np
import yaml
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ray_rl import ConfigError
from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.returns import advantages, n_step_returns, vtrace
from ray_rl.backends import NUMPY
from ray_rl.config import formats, stored, yaml_format
from ray_rl.config.ambiguity import settled
from ray_rl.config.offline import DatasetSettings
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.config.syntax import FormatError
from ray_rl.core import tree
from ray_rl.core.fragment import NO_ROW, Fragment, numbered
from ray_rl.learners.sequences import cut, minibatches
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.observations import Observations
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.trust import Trust
from ray_rl.rllib.settings.aliases import ALIASES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=HealthCheck)
sizes, seeds = st.integers(1, 4), st.integers(0, 999)

NAMES = sorted({name for cls in ALGORITHMS.values() for name in cls.settings_type.names()} | {*ALIASES} - {"monitor"})
scalars = st.none() | st.booleans() | st.integers(-3, 300) | st.floats() | st.text("01e.,_-auto yes", max_size=5)
keys = st.sampled_from([*NAMES, "use_lstm", "fcnet_hiddens", "conv_filters", "policies", "$float", 3])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3))


@settings(seeded, max_examples=600)
@given(st.sampled_from([*ALGORITHMS]), st.dictionaries(st.sampled_from([*NAMES, "policies", 3]), values, max_size=2))
def test_any_settings_are_refused_clearly_or_survive_storing(algorithm, changes):
    try:
        data = {"input": "expert-v0"} if issubclass(ALGORITHMS[algorithm].settings_type, DatasetSettings) else {}
        read = read_settings({"env": "CartPole-v1", "algorithm": algorithm} | data | changes)
    except ConfigError:
        return
    saved = json.loads(json.dumps(stored.to_json(read.as_dict()), allow_nan=False))
    assert stored.to_json(read_settings(resolve(saved, {}, Trust.OWN_RUN)).as_dict()) == saved


@seeded
@given(st.integers(1, 9), st.integers(0, 7), st.sampled_from(["{}", "{:_}", "'{}'", "{:.0e}", '"{:_}"', "{:.1f}"]))
def test_a_whole_number_means_the_same_however_it_is_written(digit, zeros, form):
    text = f"env: E\ntrain_batch_size: {form.format(digit * 10**zeros)}"
    assert read_settings(formats.parse(text, "yaml")).train_batch_size == digit * 10**zeros


@settings(seeded, max_examples=400)
@given(st.text("ab01 \t\n:,-&*[]{}=\"'#!<.?|", max_size=30), st.sampled_from(["yaml", "json", "toml"]))
def test_any_text_is_read_or_refused_clearly(text, kind):
    try:
        formats.parse(text, kind)
    except FormatError as error:
        assert error.line is None or 1 <= error.line <= text.count("\n") + 2
    else:
        assert all(line >= 1 for line in formats.lines(text, kind).values())


@settings(seeded, max_examples=400)
@given(st.from_regex(r"[0-9][0-9_:.xob]{0,5}[0-9]|(?i:yes|no|on|off|true|false|null|y|n)", fullmatch=True))
def test_an_option_that_is_accepted_means_what_a_reader_of_yaml_1_1_makes_of_it(value):
    text = f"env_config:\n  option: {value}"
    try:
        read = settled(formats.parse(text, "yaml"), None)
    except (ConfigError, FormatError):
        return
    assert repr(read) == repr(yaml.safe_load(text))


texts = st.text("01 \n\t:,.-_?&*[]{}=\"'#!<|eé\x85") | st.sampled_from(
    ["no", "ON", "010", "1:30", "1.500", "2020-01-31"]
)
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.just(1.125) | texts
options = st.recursive(plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3))


@settings(seeded, max_examples=300)
@given(options)
def test_what_is_written_as_yaml_reads_back_the_same(value):
    written = {"env_config": {"option": value}}
    assert repr(settled(formats.parse(yaml_format.as_yaml(written), "yaml"), None)) == repr(written)


@st.composite
def boxes(draw):
    shape, dtype = (
        draw(array_shapes(min_dims=0, max_dims=3, max_side=3)),
        draw(st.sampled_from(["f4", "f8", "i4", "u1"])),
    )
    low = draw(arrays(dtype, shape, elements=st.integers(0, 99)))
    high = np.asarray(low + draw(st.integers(1, 99)), dtype)
    if dtype[0] == "f":
        low, high = (
            np.where(draw(arrays(bool, shape)), end * np.inf, x).astype(dtype) for end, x in ((-1, low), (1, high))
        )
    return spaces.Box(low, high, shape, np.dtype(dtype).type)


flat_spaces = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, sizes, start=st.integers(-3, 3)),
    st.builds(spaces.MultiBinary, sizes | st.lists(sizes, min_size=2, max_size=2)),
    arrays(np.int64, array_shapes(max_dims=2, max_side=3), elements=sizes).map(
        lambda n: spaces.MultiDiscrete(n, start=n)
    ),
)
nested_spaces = st.recursive(
    flat_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@seeded
@given(nested_spaces, seeds)
def test_any_space_survives_storing_and_is_encoded_as_gymnasium_flattens_it(space, seed):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space
    space.seed(seed)
    samples, observations = [space.sample() for _ in range(3)], Observations(space)
    encoded = tree.leaves(observations.encode(NUMPY, observations.stack(samples)))
    expected = [spaces.flatten(space, sample) for sample in samples]
    np.testing.assert_allclose(np.concatenate([x.reshape(3, -1) for x in encoded], 1), expected, 1e-6)


@seeded
@given(flat_spaces, seeds, st.booleans())
def test_whatever_a_module_gives_the_action_is_in_its_space(space, seed, explore):
    actions, rng = actions_for(space), np.random.default_rng(seed)
    inputs = 5 * rng.standard_normal((4, actions.dist_size), np.float32)
    chosen = actions.choose(inputs, actions.noise(rng, 4) if explore else None)
    assert all(space.contains(action) for action in actions.to_env(chosen))
    assert actions.features(chosen).shape == (4, actions.feature_size)


def rollout(seed, length):
    rng = np.random.default_rng(seed)
    return *rng.standard_normal((3, length, 2)), *(rng.random((2, length, 2)) < 0.2)


def ahead(ends, t, lane, most):
    """The steps from `t` to the end of its episode or of the array."""
    last = next((k for k in range(t, len(ends)) if ends[k, lane]), len(ends) - 1)
    return range(t, min(last + 1, t + most))


@seeded
@given(seeds, st.integers(1, 9), st.floats(0, 1), st.floats(0, 1), sizes)
def test_returns_are_their_definitions(seed, length, gamma, lam, n):
    reward, value, next_value, terminated, truncated = rollout(seed, length)
    ends, errors = terminated | truncated, reward + gamma * next_value - value
    advantage = advantages(reward, value, next_value, ends, gamma=gamma, lam=lam)
    total, discount, span = n_step_returns(reward, terminated, truncated, n=n, gamma=gamma)
    for t, lane in np.ndindex(length, 2):
        expected = sum((gamma * lam) ** (k - t) * errors[k, lane] for k in ahead(ends, t, lane, length))
        steps = ahead(ends, t, lane, n)
        parts = (
            sum(gamma ** (k - t) * reward[k, lane] for k in steps),
            gamma ** len(steps) * ~terminated[steps[-1], lane],
        )
        found = advantage[t, lane], total[t, lane], discount[t, lane], span[t, lane]
        np.testing.assert_allclose(found, (expected, *parts, len(steps)), atol=1e-5)
    on_policy = vtrace(reward, value, next_value, ends, np.ones_like(value), gamma=gamma, lam=lam)
    np.testing.assert_allclose(on_policy, (advantage, advantage + value), atol=1e-5)


@seeded
@given(st.lists(st.integers(0, 12), min_size=1, max_size=4).filter(any), st.integers(1, 5), st.integers(1, 20), seeds)
def test_cutting_and_dealing_keep_every_step_once_in_order_and_with_its_state(lengths, sequence, minibatch, seed):
    rng, times = np.random.default_rng(seed), np.arange(max(lengths))[:, None]
    valid, ids = times < lengths, times + 100 * np.arange(len(lengths))
    starts, first = valid & (times % sequence == 0), valid & (rng.random(valid.shape) < 0.3)
    rows = numbered(starts.ravel()).reshape(valid.shape)
    fragment = Fragment({"valid": valid, "first": first, "state_row": rows}, {"h": ids[rows != NO_ROW]})
    seen = []
    for batch in minibatches(cut(fragment, {"id": ids}, sequence), minibatch, 1, rng):
        real = batch["valid"]
        assert real.sum() <= max(minibatch, sequence)
        assert (batch["id"] == batch["state"]["h"] + np.arange(sequence)[:, None])[real].all()
        assert (batch["first"] == np.isin(batch["id"], ids[first]))[real].all()
        seen += batch["id"][real].tolist()
    assert sorted(seen) == sorted(ids[valid])
