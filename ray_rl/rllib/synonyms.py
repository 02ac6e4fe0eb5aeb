"""RLlib's other names for what a result has, and what Tune adds to each of its results.

Scripts and callbacks see these keys. They repeat others, so the loggers get none, and `metrics.jsonl` only the few
that `with_older_names` adds.
"""

import os
import platform
import time
from collections.abc import Mapping
from copy import copy
from typing import Any

from ray_rl.core import tree
from ray_rl.core.fragment import DEFAULT_POLICY

# Each is from RLlib's name to ray_rl's.
_OLDER_MEANS = {
    "episode_reward_mean": "episode_return_mean",
    "episode_reward_min": "episode_return_min",
    "episode_reward_max": "episode_return_max",
    "episode_len_mean": "episode_len_mean",
    "policy_reward_mean": "module_episode_returns_mean",
}
_OLDER_COUNTERS = {"episodes_total": "num_episodes_lifetime", "timesteps_total": "num_env_steps_sampled_lifetime"}
OLDER_NAMES = _OLDER_COUNTERS | _OLDER_MEANS  # at the top of a result, for values in its `env_runners`
_OF_EPISODES = {
    "episode_reward_mean": "episode_return_mean",
    "episode_reward_min": "episode_return_min",
    "episode_reward_max": "episode_return_max",
    "policy_reward_mean": "module_episode_returns_mean",
    "module_episode_return_mean": "module_episode_returns_mean",
    "episodes_this_iter": "num_episodes",
}
_OF_A_LEARNER = {
    "curr_kl_coeff": "kl_coeff",
    "curr_entropy_coeff": "entropy_coeff",
    "default_optimizer_learning_rate": "lr",
    "gradients_default_optimizer_global_norm": "grad_norm",
    "qf_mean": "mean_q",
    "td_error_mean": "mean_td_error",
    "qf_loss": "critic_loss",
    "policy_loss": "actor_loss",
    "alpha_value": "alpha",
    "policy_learning_rate": "actor_lr",
    "qf_learning_rate": "critic_lr",
    "alpha_learning_rate": "alpha_lr",
    "num_target_updates": "num_target_updates_lifetime",
}
_OF_AN_OLDER_LEARNER = {
    "cur_kl_coeff": "kl_coeff",
    "cur_lr": "lr",
    "kl": "mean_kl_loss",
    "grad_gnorm": "grad_norm",
    "alpha_value": "alpha",
    **{name: name for name in ("total_loss", "policy_loss", "vf_loss", "vf_explained_var", "entropy", "entropy_coeff")},
    **{name: name for name in ("mean_q", "actor_loss", "critic_loss", "alpha_loss")},
}
_AGENT = "default_agent"


class Synonyms:
    """`config` is the run's settings as they are stored, so it has no code or secrets."""

    def __init__(self, config: dict[str, Any], iteration: int, time_total_s: float, *, multi_agent: bool) -> None:
        self._config = config
        self._first_iteration = iteration
        self._first_time = time_total_s
        self._multi_agent = multi_agent

    def of_result(self, result: Mapping[str, Any]) -> dict[str, Any]:
        own = result["env_runners"]
        steps = result["num_env_steps_sampled_lifetime"]
        health = {"num_healthy_workers": own["num_healthy"], "num_remote_worker_restarts": own["num_restarts_lifetime"]}
        learners = {name: each for name, each in result["learners"].items() if isinstance(each, Mapping)}
        older = {name: {"learner_stats": _renamed(each, _OF_AN_OLDER_LEARNER)} for name, each in learners.items()}
        counters = {"num_env_steps_sampled": steps}
        if not self._multi_agent:
            counters["num_agent_steps_sampled"] = steps
        synonyms = {
            **self.of_round(result),
            "learners": {name: _of_learner(each) for name, each in learners.items()},
            "info": {"learner": older, **counters},
            **counters,
            "num_env_steps_sampled_this_iter": own["num_env_steps_sampled"],
            "fault_tolerance": health,
            **health,
            "iterations_since_restore": result["training_iteration"] - self._first_iteration,
            "time_since_restore": result["time_total_s"] - self._first_time,
            "date": time.strftime("%Y-%m-%d_%H-%M-%S"),
            "timestamp": int(time.time()),
            "pid": os.getpid(),
            "hostname": platform.node(),
            "config": self._config,
        }
        if not self._multi_agent:
            synonyms["agent_timesteps_total"] = steps
            synonyms["num_agent_steps_sampled_lifetime"] = steps
        if "env_runners" in result.get("evaluation", {}):
            synonyms["evaluation"] = self.of_round(result["evaluation"])
        return synonyms

    def added_to_round(self, result: Any) -> Any:
        return with_synonyms(result, self.of_round(result))

    def of_round(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """For a result of training or of evaluation: those of its `env_runners`."""
        own = result["env_runners"]
        synonyms = _renamed(own, _OF_EPISODES)
        if not self._multi_agent:
            synonyms["agent_episode_return_mean"] = {_AGENT: own["episode_return_mean"]}
            synonyms["agent_episode_returns_mean"] = {_AGENT: own["episode_return_mean"]}
            for span in ("sampled", "sampled_lifetime"):
                if (steps := own.get(f"num_env_steps_{span}")) is not None:
                    synonyms[f"num_agent_steps_{span}"] = {_AGENT: steps}
                    synonyms[f"num_module_steps_{span}"] = {DEFAULT_POLICY: steps}
        return {"env_runners": synonyms}


def with_older_names(result: Any) -> Any:
    """A result of training or of evaluation, with the `OLDER_NAMES` of the values that it has."""
    older = _renamed(result["env_runners"], OLDER_NAMES)
    return result | {name: copy(value) for name, value in older.items()}


def with_synonyms(result: Any, synonyms: Mapping[str, Any]) -> Any:
    """A new result. Where a callback has used one of these names, its value stays."""
    merged = tree.merge(tree.apply(lambda leaf: leaf, synonyms), result)
    return {key: merged[key] for key in (*result, *synonyms)}


def _of_learner(metrics: Mapping[str, Any]) -> dict[str, Any]:
    synonyms = _renamed(metrics, _OF_A_LEARNER)
    if "mean_q" in metrics:  # DQN has no other loss
        synonyms.setdefault("qf_loss", metrics["total_loss"])
    return synonyms


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {theirs: values[ours] for theirs, ours in names.items() if ours in values}
