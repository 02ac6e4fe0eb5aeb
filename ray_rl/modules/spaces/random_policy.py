"""Acting as an untrained policy would, with no network: at random, within masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.envs.turn import AgentObservation
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.masks import MASK, Masks, choices_of, mask_source
from ray_rl.modules.spaces.observations import Observations


def observations_of(spaces: tuple[Any, Any], masks_in_info: bool) -> Observations:
    observation_space, action_space = spaces
    source = mask_source(observation_space, action_space, in_info=masks_in_info)
    return Observations(observation_space, masks=Masks(source, choices_of(action_space), action_space))


class RandomPolicy:
    def __init__(self, spaces: tuple[Any, Any], masks_in_info: bool, rng: np.random.Generator) -> None:
        self.observations = observations_of(spaces, masks_in_info)
        self._actions = actions_for(spaces[1])
        self._rng = rng

    def act(self, observations: Sequence[AgentObservation]) -> Sequence[Any]:
        columns = self.observations.stack([each.obs for each in observations], [each.mask for each in observations])
        self.observations.masks.check_any_legal(columns)
        inputs = np.zeros((len(observations), self._actions.dist_size))
        if MASK in columns:
            inputs = self._actions.masked(NUMPY, inputs, columns[MASK])
        noise = self._actions.noise(self._rng, len(observations))
        return self._actions.to_env(self._actions.choose(inputs, noise))
