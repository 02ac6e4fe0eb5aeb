"""A scripted player's action reaches the env only if it is legal."""

import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from tests.multi_agent_envs import Comings

PAIR, THROTTLE = spaces.MultiDiscrete([3, 3]), spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(gear=spaces.Discrete(3, start=1), rest=spaces.Tuple([THROTTLE, PAIR]))


class Strict(Comings):
    """B has this action space, and this mask."""

    def __init__(self, space, mask=None):
        super().__init__()
        self.space, self.info = space, {} if mask is None else {"action_mask": np.int8(mask)}

    def action_space(self, agent):
        return self.space if agent == "B" else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        obs, infos = super().reset()
        return obs, infos | {"B": self.info}

    def step(self, actions):
        assert self.space.contains(actions["B"])
        *rest, infos = super().step(actions)
        return *rest, infos | {"B": self.info}


def played(trainer, space, action, mask=None):
    policies = {"learner": {}, "bot": {"scripted": lambda observation, mask: action}}
    multiagent = {"policies": policies, "policy_mapping_fn": {"A": "learner", "B": "bot", "C": "learner"}}
    return trainer(Strict, env_config={"space": space, "mask": mask}, multiagent=multiagent).train()


@pytest.mark.parametrize(
    ("space", "action", "mask", "message"),
    [
        (PAIR, [9, 9, 9], None, r"must be in MultiDiscrete"),
        (PAIR, [0, 3], None, r"legal actions for \[1\] are \[0, 1, 2\]"),
        (PAIR, [0, 0.5], None, r"legal actions for \[1\]"),
        (PAIR, [np.nan, 0], None, r"legal actions for \[0\]"),
        (PAIR, [0, [1]], None, "must be in MultiDiscrete"),
        (PAIR, [0, 0], [1, 1, 1, 0, 1, 1], r"legal actions for \[1\] are \[1, 2\]"),
        (THROTTLE, [0, np.nan], None, "must be in Box"),
        (THROTTLE, [0, 1.5], None, "must be in Box"),
        (THROTTLE, ["0", "1"], None, "must be in Box"),
        (spaces.Box(-np.inf, np.inf, (1,)), [np.inf], None, "must be in Box"),
        (spaces.Box(0, 255, (1,), np.uint8), [256], None, "must be in Box"),
        (spaces.MultiBinary(2), [0, 2], None, "must be in MultiBinary"),
        (spaces.Discrete(2), np.nan, None, r"legal actions are \[0, 1\]"),
        (NESTED, {"gear": 1}, None, r"a dict with the keys \['gear', 'rest'\]"),
        (NESTED, {"gear": 1, "rest": [[0, 0]]}, None, r"for \['rest'\] is a tuple of 2"),
        (NESTED, {"gear": 0, "rest": ([0, 0], [0, 0])}, None, r"for \['gear'\] are \[1, 2, 3\]"),
        (NESTED, {"gear": 1, "rest": ([0, 0], [0, 2])}, [1] * 8 + [0], r"for \['rest'\]\[1\]\[1\] are \[0, 1\]"),
    ],
)
def test_an_illegal_action_is_refused_with_what_would_be_legal(trainer, space, action, mask, message):
    with pytest.raises(ConfigError, match=f"'bot', as agent 'B', chose .*{message}"):
        played(trainer, space, action, mask)


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (PAIR, (2, 1.0)),
        (spaces.Box(-0.1, 0.1, (1,)), np.array([0.1])),
        (spaces.MultiBinary(2), [True, False]),
        (NESTED, {"rest": [[1, -1], [2, 2]], "gear": np.int8(3)}),
    ],
)
def test_a_legal_action_reaches_the_env_in_the_spaces_own_types(trainer, space, action):
    assert played(trainer, space, action)["episode_len_mean"] == 10
