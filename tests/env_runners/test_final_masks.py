"""A truncation bootstraps from the actions that its final observation allows, with several agents too."""

import pytest

from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Turns

SECOND_ONLY = {"action_mask": [0, 1]}


class MaskedComings(Comings):
    def reset(self, seed=None, options=None):
        observations, _ = super().reset(seed, options)
        return observations, dict.fromkeys(observations, SECOND_ONLY)

    def step(self, actions):
        observations, *outcome, _ = super().step(actions)
        return observations, *outcome, dict.fromkeys(observations, SECOND_ONLY)


class MaskedTurns(Turns):
    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.infos = dict.fromkeys(self.agents, SECOND_ONLY)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (MaskedComings, {}),
        (MaskedComings, {"horizon": 3}),
        (MaskedComings, {"no_done_at_end": True}),
        (MaskedTurns, {}),
    ],
)
def test_every_successor_keeps_the_mask_from_its_info(env, settings):
    fragment = Rig(env, algorithm="DQN", num_envs_per_env_runner=1, **settings).fragment(25)
    masks = fragment.successors["inputs"]["obs"]["action_mask"]
    assert fragment.steps["truncated"].sum() >= 4
    assert masks.tolist() == [[False, True]] * len(masks)
