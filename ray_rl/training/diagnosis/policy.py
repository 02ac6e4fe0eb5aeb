"""The symptoms of one policy that learns, and what to say of each."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ray_rl.core import Episode, Result
from ray_rl.env_runners.sampling.tally import Tally
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.training.diagnosis import scales
from ray_rl.training.diagnosis.actions import Settling, has_collapsed, is_saturated
from ray_rl.training.diagnosis.limits import is_bound
from ray_rl.training.diagnosis.returns import Beginning, Fall
from ray_rl.training.diagnosis.scales import number
from ray_rl.training.plan import Plan
from ray_rl.training.results import returns_of

_PATIENCE = 5  # tallies in a row
_STEPS_TO_FIND_A_REWARD = 100_000
_PAID_EPISODES = 50  # without improvement, before gamma is blamed
_FORGOTTEN = 0.01  # the discount at which a reward no longer counts


class PolicyDiagnosis:
    """A policy that has learned may rightly be certain, keep to its bounds, or always earn the same. A loaded one has
    no first episodes to show that it has learned, and self-play has no return that should rise. So those symptoms
    count only for a new policy, outside self-play. A policy that is held back by a limit may rightly earn less.
    """

    def __init__(self, name: str, plan: Plan, envs: int) -> None:
        self._name = name
        self._policy = plan.policies[name]
        self._plan = plan
        self._is_new = not self._policy.start
        self._should_rise = self._is_new and not plan.settings.self_play
        self._learns_alone = len(plan.training.trained) == 1 and not plan.settings.self_play
        self._total: Tally | None = None
        self._beginning = Beginning(name)
        self._settling = Settling(self._policy.module_spec.actions, envs)
        self._fall = Fall(new=self._is_new)
        self._env_calls: list[dict[str, Any]] = []
        self._streaks: Counter[str] = Counter()
        self._lowest_return = math.inf
        self._highest_return = -math.inf
        self._paid_episodes = 0
        self._shortest_paid = math.inf  # of those episodes' lengths

    def add(self, result: Result, iteration: Iteration, progress: Progress) -> dict[str, str | None]:
        """The message for each symptom that the policy has now."""
        tally = iteration.tallies.get(self._name)
        if tally:
            self._total = self._total + tally if self._total else tally
        episodes = [episode for episode in iteration.episodes if episode.policy_returns.get(self._name)]
        returns = returns_of(self._name, episodes)
        mean_return = result["env_runners"]["module_episode_returns_mean"][self._name]
        self._beginning.add(episodes, mean_return)

        said = {}
        if self._total:
            leaves = self._policy.module_spec.observations.leaves
            said["reward outlier"] = scales.reward_outlier(self._total.rewards)
            said["observation outlier"] = scales.observation_outlier(leaves, self._total.observations)
        if self._total and self._is_new:  # a loaded policy keeps the scaling that it has
            said["raw observations"] = scales.raw_observations(self._policy, self._total.observations)
            said["raw rewards"] = scales.raw_rewards(self._plan, self._name, self._total.rewards)
        bound = is_bound(result, self._name)
        if self._should_rise and not bound:
            entropy = result["learners"][self._name].get("entropy", math.nan)
            said["stuck"] = self._settled(tally, episodes) or self._saturated_or_collapsed(tally, entropy)
            said["flat rewards"] = self._flat_rewards(returns)
            said["short horizon"] = self._short_horizon(episodes)
        if self._learns_alone:  # otherwise its return may fall because another's has risen
            said["fall"] = self._fallen(returns, progress, bound=bound)
        return said

    def _settled(self, tally: Tally | None, episodes: Sequence[Episode]) -> str | None:
        behaviour = self._settling.add(tally, episodes, self._beginning)
        if not behaviour:
            return None
        return (
            f"The policy {behaviour}, whatever it observes. That can beat acting at random and still be far from the "
            f"best: `ray-rl check-env` shows what constant actions earn. {self._remedy()}"
        )

    def _saturated_or_collapsed(self, tally: Tally | None, entropy: float) -> str | None:
        if not tally or self._beginning.improved:
            return None
        module_spec = self._policy.module_spec
        if self._persists("saturated", is_saturated(module_spec, tally.modes)):
            problem = "Actions are saturated at their bounds, and the return has not improved."
            return f"{problem} {self._remedy()}"
        if self._persists("collapsed", has_collapsed(module_spec, entropy)):
            problem = "The entropy has collapsed before the return improved, so the policy has stopped exploring."
            return f"{problem} {self._remedy()}"
        return None

    def _persists(self, symptom: str, present: bool) -> bool:
        self._streaks[symptom] = self._streaks[symptom] + 1 if present else 0
        return self._streaks[symptom] >= _PATIENCE

    def _remedy(self) -> str:
        """For a policy that has stopped exploring."""
        assert self._total
        if scales.raw_observations(self._policy, self._total.observations):
            return "The likely cause is that observations are not scaled."
        if scales.raw_rewards(self._plan, self._name, self._total.rewards):
            return "The likely cause is that rewards are not scaled."
        settings = self._policy.settings
        remedies = ["a lower lr"]
        if hasattr(settings, "entropy_coeff"):
            remedies.append("a higher entropy_coeff")
        if hasattr(settings, "num_steps_sampled_before_learning_starts"):
            remedies.append("a higher num_steps_sampled_before_learning_starts")
        return f"To keep it exploring, try {' or '.join(remedies)}, or have the env reward progress sooner."

    def _flat_rewards(self, returns: Sequence[float]) -> str | None:
        """Equal rewards still teach where episodes differ in length, so the returns must be equal too."""
        self._lowest_return = min([self._lowest_return, *returns])
        self._highest_return = max([self._highest_return, *returns])
        total = self._total
        if not total or total.steps < _STEPS_TO_FIND_A_REWARD:
            return None
        if total.rewards.low != total.rewards.high or self._lowest_return < self._highest_return:
            return None
        remedy = "reward progress towards it, or start some episodes near it"
        if not self._policy.settings.curiosity:
            remedy = f"set curiosity: true, {remedy}"
        return (
            f"Every reward in {total.steps:,} steps has been {number(total.rewards.low)}, and no episode has earned "
            "more than another, so there is nothing to learn from yet. Check that the env can pay anything else. If "
            f"its goal is hard to find by chance, {remedy}."
        )

    def _short_horizon(self, episodes: Sequence[Episode]) -> str | None:
        """A reward's delay is known only where it comes at the end of a single agent's episode."""
        lengths = [episode.length for episode in episodes if episode.total_return]
        self._paid_episodes += len(lengths)
        self._shortest_paid = min([self._shortest_paid, *lengths])
        if self._plan.multi_agent or self._beginning.improved or self._paid_episodes < _PAID_EPISODES:
            return None
        if not self._total or self._total.paid_midway or not self._policy.settings.given("gamma"):
            return None
        gamma = self._policy.settings.gamma
        delay = self._shortest_paid - 1
        if gamma is None or gamma**delay >= _FORGOTTEN:
            return None
        digits = math.ceil(math.log10(delay + 1))
        return (
            f"Rewards come only at an episode's end, {delay:,} or more steps after its first action, and gamma: "
            f"{gamma:g} leaves {gamma**delay:.1g} of them by then. The return has not improved. If early actions "
            f"matter, set gamma: {1 - 10**-digits:g}."
        )

    def _fallen(self, returns: Sequence[float], progress: Progress, *, bound: bool) -> str | None:
        if bound or progress.env_calls != self._env_calls:  # the task may be harder now
            self._env_calls = progress.env_calls
            self._fall = Fall(new=self._is_new)
        self._fall.add(returns)
        if not self._fall.is_lasting:
            return None
        return (
            f"The mean return has fallen from {number(self._fall.best.mean)} to {number(self._fall.latest.mean)}, and "
            "has stayed down. Unless the env has become harder, the updates are too large: go on from the `best` "
            "checkpoint with a lower lr."
        )
