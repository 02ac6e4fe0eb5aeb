"""What each contestant would have done at each of a log's observations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ray_rl.comparison.estimation.log import Log
from ray_rl.config.contestants import RANDOM
from ray_rl.config.spaces import in_numbers, in_words
from ray_rl.core import Weights, tree
from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.env_runners.sampling.scripted import Player, Seat
from ray_rl.envs.turn import AgentObservation
from ray_rl.modules.acting import BatchPolicy, one_thread
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.datasets import RecordedEpisode

HAS_MEMORY = (
    "What it would do depends on its own past actions, and a log has only another policy's. Give an env to play it, or "
    "put what it remembers in the observation."
)
_BATCH = 4096
_TRIED_STEPS = 500  # on which a rule is checked for memory


class _WordSeat(Seat):
    """A dataset has the numbers of a table's words, and a rule takes and gives the words."""

    def __init__(self, player: Player, spaces: tuple[Any, Any]) -> None:
        super().__init__(player, spaces)
        self._observation_space = spaces[0]

    def _ask(self, obs: Any, mask: np.ndarray | None) -> Any:
        action = super()._ask(in_words(self._observation_space, obs), mask)
        try:
            return in_numbers(self._space, action)
        except (ValueError, LookupError, TypeError):
            problem = f"{self._who} chose {action!r:.60}, but an action must be in {self._space}."
            raise ConfigError(problem, self._player.setting) from None


def network_actions(log: Log, module_spec: ModuleSpec, weights: Weights, rng: np.random.Generator | None) -> np.ndarray:
    """Without `rng`, they are the most likely ones. The log's masks apply even to a policy that learned without any."""
    masks = log.module_spec.action_mask
    policy = BatchPolicy(replace(module_spec, action_mask=masks), None, training=False)
    policy.load(weights)
    seen = [each for episode in log.episodes for each in _seen(episode)]
    chosen: list[Any] = []
    with one_thread([policy]):
        for start in range(0, len(seen), _BATCH):
            observations, given = zip(*seen[start : start + _BATCH], strict=True)
            outputs, _ = policy.forward(policy.stack(observations, given), {}, policy.network.initial_state)
            chosen += list(module_spec.actions.to_env(policy.choose(outputs, rng)))
    return _as_numbers(log, chosen)


def rule_actions(log: Log, player: Player, seed: int) -> np.ndarray:
    seat = _WordSeat(player, log.module_spec.spaces)
    if player.rule != RANDOM and _has_memory(log, seat):
        raise ConfigError(f"{player.who} has memory, so a log cannot show its return. {HAS_MEMORY}", player.setting)
    chosen: list[Any] = []
    seat.reset(seed)
    for episode in log.episodes:
        *acted_on, final = _seen(episode)
        if player.rule != RANDOM:
            seat.reset(seed)
        chosen += map(seat.act, acted_on)
        try:
            chosen.append(seat.act(final))
        except (ConfigError, EnvFault):  # an env would never have asked, and there may be no legal action
            chosen.append(episode.actions[-1])
    return _as_numbers(log, chosen)


def _has_memory(log: Log, seat: Seat) -> bool:
    """Whether it acts otherwise without an episode's earlier observations. Chance would not do so twice alike."""
    episodes = []
    room = _TRIED_STEPS
    for episode in log.episodes:
        if room:
            episodes.append(_seen(episode)[:-1][:room])
            room -= len(episodes[-1])

    def asked(runs: Iterable[Sequence[AgentObservation]]) -> np.ndarray:
        chosen: list[Any] = []
        for run in runs:
            seat.reset(0)
            chosen += map(seat.act, run)
        return _as_numbers(log, chosen)

    alone = [[each] for episode in episodes for each in episode][::-1]
    in_order = [asked(episodes) for _ in range(3)]
    apart = [asked(alone)[::-1] for _ in range(3)]
    # The first try of each kind began from another's memory.
    repeats = all(np.array_equal(second, third) for _, second, third in (in_order, apart))
    return repeats and not np.array_equal(in_order[-1], apart[-1])


def _seen(episode: RecordedEpisode) -> list[AgentObservation]:
    masks = [None] * len(episode.observations) if episode.masks is None else episode.masks
    return list(map(AgentObservation, episode.observations, masks))


def _as_numbers(log: Log, chosen: Sequence[Any]) -> np.ndarray:
    actions = log.module_spec.actions
    return actions.features(actions.from_env(chosen))


def has_memory(module_spec: ModuleSpec) -> bool:
    network = BatchPolicy(module_spec, None, training=False).network
    return bool(tree.leaves(network.initial_state) or module_spec.previous_inputs)
