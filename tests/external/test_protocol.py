"""The messages and the access rules, with no server."""

import base64
import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from ray_rl.config.spaces import Repeated, space_from_json
from ray_rl.core.errors import ConfigError
from ray_rl.external import protocol
from ray_rl.external.access import Access
from ray_rl.external.protocol import Messages, Refusal
from ray_rl.modules.spaces.masks import Masks, choices_of, mask_source

BOX = spaces.Box(-0.1, 0.1, (2,))
THREE = spaces.Discrete(3)
SPACES = [
    BOX,
    spaces.Box(-1, 1, ()),
    spaces.Box(-5, 5, (2, 3), np.int32),
    spaces.Box(0, 255, (8, 8, 3), np.uint8),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -2]]),
    spaces.MultiBinary([2, 2]),
    spaces.Text(8),
    spaces.Dict([("a", BOX), (7, spaces.Tuple([THREE, spaces.MultiBinary(2)]))]),
]


def messages(observations=BOX, actions=THREE):
    masks = Masks(mask_source(observations, actions, in_info=True), choices_of(actions), actions)
    return Messages(observations, actions, masks)


def body(**fields):
    return json.dumps({"episode": "e", "observation": [0, 0]} | fields).encode()


def refusal(reader, data):
    with pytest.raises(Refusal) as caught:
        reader.read(data)
    assert len(caught.value.body) < 500
    return caught.value.status, json.loads(caught.value.body)["error"]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_a_member_of_any_space_comes_back_from_json_as_it_was(space):
    space.seed(0)
    member = space.sample()
    sent = json.loads(protocol.answer(member))["action"]
    read = messages(space).read(body(observation=sent)).observation
    assert space.contains(read)
    assert protocol.answer(read) == protocol.answer(member)
    assert space_from_json(json.loads(messages(space).description())["observation_space"]) == space


def test_an_image_may_be_its_bytes_in_base64():
    image = SPACES[3].sample()
    read = messages(SPACES[3]).read(body(observation=base64.b64encode(image.tobytes()).decode()))
    np.testing.assert_array_equal(read.observation, image)


def test_floats_may_pass_their_bounds_but_not_their_type():
    assert messages().read(body(observation=[0, 0.5])).observation.tolist() == [0, 0.5]
    halves = messages(spaces.Box(-1, 1, (2,), np.float16))
    assert "observation[1] is 70000, which is too large" in refusal(halves, body(observation=[0, 70_000]))[1]


def test_a_list_may_have_any_length_up_to_its_limit():
    reader = messages(Repeated(THREE, 2))
    assert reader.read(body(observation=[2])).observation == [2]
    assert "up to 2 items" in refusal(reader, body(observation=[0, 0, 0]))[1]


def test_only_the_episode_and_the_observation_are_required_and_null_is_left_out():
    plain = messages().read(body(observation=[0.1, -0.1]))
    assert (plain.reward, plain.terminated, plain.truncated, plain.mask, plain.state) == (0, False, False, None, None)
    nulls = messages().read(body(observation=[0.1, -0.1], reward=None, terminated=None, mask=None, state=None))
    assert data_equivalence(nulls.observation, plain.observation)
    assert (nulls.reward, nulls.terminated, nulls.state) == (0, False, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[1]", "should be a JSON object"),
        (b"[" * 60_000, "nested too deeply"),
        (b'{"episode": "e", "observation": ' + b"[" * 200 + b"]" * 200 + b"}", "should have the shape [2]"),
        (b'{"episode": "e", "observation": [0, 0], "mask": ' + b"[" * 200 + b"]" * 200 + b"}", "mask is nested"),
        (b'{"episode": "e", "observation": [0, 1e999]}', "observation[1] is inf, which is not finite"),
        (b'{"observation": [0, 0]}', "episode is missing"),
        (body(observation=None), "observation is missing"),
        (body(episode=["e"]), "episode should be text"),
        (body(episode="e" * 1001), "up to 1,000 characters"),
        (body(rewrad=1), "Did you mean 'reward'?"),
        (body(observation=[0]), "should have the shape [2], but [0] is not a list of 2"),
        (body(observation=[0, [0]]), "not a number"),
        (body(observation=[0, None]), "holds null"),
        (body(observation=[0, "0" * 60_000]), "not a number"),
        (body(observation=[float("nan"), 0]), "observation[0] is nan"),
        (body(reward=1e39), "reward is 1e+39, which is not finite"),
        (body(reward=10**400), "not finite"),
        (body(reward=-1e16), "the limit on its size is 1e+15"),
        (body(reward="1"), "reward holds '1'"),
        (body(terminated="false"), "terminated should be true or false"),
        (body(state=3), "state should be the text"),
        (body(mask=[False] * 3), "allows no action"),
        (body(mask=[True] * 2), "has 2 entries, but there are 3"),
        (body(mask=[1, 0, "x"]), "mask holds 'x'"),
        (body(mask=[1, 0, None]), "mask holds null"),
        (body(mask={"a": [1]}), "has the key 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(data, cause):
    status, error = refusal(messages(), data)
    assert status == 400
    assert cause in error


@pytest.mark.parametrize(
    ("space", "value", "cause"),
    [
        (SPACES[3], np.full((8, 8, 3), 256).tolist(), "observation[0][0][0] is 256, which is outside"),
        (SPACES[3], "AAAA", "should be 192 bytes in base64"),
        (SPACES[3], "é", "should be 192 bytes in base64"),
        (SPACES[4], 2, "outside its space"),
        (SPACES[4], 0.5, "not a whole number"),
        (SPACES[5], [[0, 1], [0, 0]], "observation[0][0] is 0, which is outside"),
        (SPACES[8], {"a": [0, 0]}, "observation['7'] is missing"),
        (SPACES[8], {"a": [0, 0], "7": [0, [0, 2]]}, "observation['7'][1][1] is 2"),
        (SPACES[8], {"a": [0, 0], "7": [0, [0, 1]], "b": 0}, "has the key 'b'"),
    ],
)
def test_a_refusal_names_the_entry_that_is_outside_its_space(space, value, cause):
    assert cause in refusal(messages(space), body(observation=value))[1]


def test_the_limit_on_size_follows_the_space():
    image = spaces.Box(0, 1, (84, 84, 4))
    indented = json.dumps({"episode": "e", "observation": image.sample().tolist()}, indent=4).encode()
    assert messages(image).read(indented).observation.shape == image.shape
    assert refusal(messages(), indented)[0] == 413


def test_a_mask_is_flat_or_nested_like_the_actions_and_a_last_request_needs_none():
    reader = messages(actions=spaces.Dict(move=THREE, fire=spaces.Discrete(2), aim=BOX))
    flat = reader.read(body(mask=[0, 1, 1, 1, 1])).mask
    assert flat.tolist() == [False, True, True, True, True]
    assert reader.read(body(mask={"move": [False, True, True], "fire": None})).mask.tolist() == flat.tolist()
    assert reader.read(body(mask=[0] * 5, terminated=True)).mask is None
    assert reader.read(body(mask=[0, 1, 1, 1, 1], truncated=True)).mask.tolist() == flat.tolist()
    assert "no masked choices" in refusal(messages(actions=BOX), body(mask=[1]))[1]


def test_a_mask_in_the_observation_is_checked_too():
    reader = messages(spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(3)))
    assert "allows no action" in refusal(reader, body(observation={"x": [0, 0], "action_mask": [0, 0, 0]}))[1]


def status_of(access, **headers):
    try:
        access.check("POST", {"Content-Type": "application/json; charset=utf-8"} | headers)
    except Refusal as refused:
        return refused.status
    return 200


def test_a_page_in_a_browser_cannot_post_to_a_server_that_has_no_token(monkeypatch):
    monkeypatch.delenv("RAY_RL_TOKEN", raising=False)
    access = Access("127.0.0.1", "host")
    assert [status_of(access, Host=host) for host in ("localhost:1", "127.0.0.1:1", "[::1]:1")] == [200] * 3
    assert [status_of(access, Host=host) for host in ("site.example:1", "127.0.0.1.example")] == [403] * 2
    assert status_of(access, **{"Content-Type": "text/plain"}) == 415


def test_any_host_but_loopback_needs_a_token(monkeypatch):
    monkeypatch.setenv("RAY_RL_TOKEN", " ")
    with pytest.raises(ConfigError, match="RAY_RL_TOKEN"):
        Access("0.0.0.0", "host")
    monkeypatch.setenv("RAY_RL_TOKEN", "open-sesame")
    access = Access("0.0.0.0", "host")
    assert status_of(access, Host="trainer.example", Authorization="Bearer open-sesame") == 200
    wrong = ["", "Bearer", "Bearer open", "Bearer sésame", "Basic open-sesame"]
    assert [status_of(access, Authorization=each) for each in wrong] == [401] * 5
