"""The members of RLlib's `Algorithm`, on a `Trainer`. Each works, or its error says what to use instead."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from ray_rl.core.errors import suggestion
from ray_rl.rllib.acting import ModuleView, PolicyHolder, PolicyView
from ray_rl.rllib.metrics_logger import MetricsLogger

_OWN_ALGORITHM = "Write the loss as a subclass of ray_rl.Algorithm"
_INSTEAD = {
    "env_runner eval_env_runner local_env_runner": "Use env_runner_group.foreach_env_runner, call_envs or policy()",
    "env_creator": "Make the env yourself, and give it the run's wrappers with policy().wrap(env)",
    "spaces": "policy() has observation_space and action_space",
    "env_to_module_connector module_to_env_connector": "policy().act(observation) does the connectors' work too",
    "learner_group": f"Use get_weights and set_weights, or a schedule for lr. {_OWN_ALGORITHM}",
    "training_step setup get_default_policy_class": _OWN_ALGORITHM,
    "local_replay_buffer": "The replay is kept in checkpoints, and has no interface of its own",
    "add_module add_policy remove_module remove_policy": (
        "Name every policy in `policies`, and fill a frozen one with set_weights, or set self_play"
    ),
    "get_state set_state from_state get_checkpointable_components get_ctor_args_and_kwargs get_metadata": (
        "Use save and Trainer.restore, or get_weights and set_weights"
    ),
    "export_model export_policy_model export_policy_checkpoint": "Give the path from save() to `ray-rl export`",
    "evaluation_config": "Read config.evaluation_config",
    "get_default_config merge_algorithm_configs": "Read config, which has every setting",
    "evaluate_offline offline_data evaluation_dataset reward_estimators": (
        "An offline run's results have validation_loss, and evaluate() plays in its env"
    ),
    "restore_env_runners restore_workers restore_offline_eval_runners remote_requests_in_flight": (
        "A runner that fails is replaced without being asked"
    ),
    "callbacks": "A callback is given `algorithm`, and may keep attributes there or add keys to the result",
    "log_result get_auto_filled_metrics": "Add keys to a result in on_train_result, and see the setting loggers",
    "validate_env": "Run `ray-rl check-env`",
    "reset reset_config": "Start a run with other settings by Trainer.restore(path, **changes)",
    "trial_id trial_name trial_resources default_resource_request resource_help is_actor get_current_ip_pid "
    "train_buffered": "Under Tune, use ray_rl.trainable. A trial's folder is run_dir",
}
_ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}
_NOT_IN_A_HOOK = ("train", "fit", "step", "close", "stop", "cleanup", "restore", "restore_from_path", "load_checkpoint")


class Driver(PolicyHolder, Protocol):
    """What RLlib's members need of the `Trainer`."""

    @property
    def run_dir(self) -> Any: ...

    def train(self) -> Any: ...

    def save(self, folder: str | Path | None = None) -> str: ...

    def close(self) -> None: ...

    def _iteration(self) -> int: ...

    def _metrics_logger(self) -> MetricsLogger: ...

    def _apply_to_runners(self, function: Callable[[Any], Any], *, evaluation: bool) -> list[Any]: ...

    def _start_again(self, path: str | Path, changes: Mapping[str, Any], *, trust_code: bool) -> None: ...


class SavedPath(str):
    """What `save` returns: the checkpoint's path, which also answers to RLlib's `.checkpoint.path`."""

    @property
    def checkpoint(self) -> Self:
        return self

    @property
    def path(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ray_rl's save() returns the checkpoint's path, which has no {name!r}")


class RunnerGroup:
    """What RLlib calls an `EnvRunnerGroup`. `apply` calls a function with each of the runners."""

    def __init__(self, apply: Callable[[Callable[[Any], Any]], list[Any]], num_remote: int) -> None:
        self._apply = apply
        self._num_remote = num_remote

    def foreach_env_runner(self, func: Callable[[Any], Any], **where: Any) -> list[Any]:
        """RLlib's keywords for its local runner and for healthy ones are taken, and have nothing to choose here."""
        if stray := where.keys() - {"local_env_runner", "local_worker", "healthy_only"}:
            raise TypeError(f"ray_rl's foreach_env_runner takes no {min(stray)!r}. The function can read worker_index")
        if not callable(func):
            raise TypeError(f"ray_rl's foreach_env_runner takes a function of the runner, not {func!r:.60}")
        return self._apply(func)

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_env_runner(lambda runner: runner.foreach_env(func))

    def num_remote_env_runners(self) -> int:
        return self._num_remote

    def sync_weights(self, *_: Any, **__: Any) -> None:
        """Runners get the current weights with every request."""

    foreach_worker = foreach_env_runner
    num_remote_workers = num_remote_env_runners

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"ray_rl's env runner group has no {name!r}. Use its foreach_env_runner or foreach_env, or the Trainer's "
            "policy(). A result counts the healthy runners"
        )


class AlgorithmView:
    """What a hook gets as `algorithm`: the Trainer's public members. A callback may keep its own attributes on it."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._counters: dict[str, int] = defaultdict(int)  # where RLlib's curricula keep their level

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_IN_A_HOOK:
            raise AttributeError(f"a hook cannot {name} the run that calls it. To end it, set result['done'] to True")
        if name.startswith("_"):
            raise AttributeError(f"ray_rl's algorithm has no {name!r}")
        return getattr(self._trainer, name)


class RLlibMembers:
    """A base of `Trainer`, which is the `Driver` that these are written in."""

    @classmethod
    def from_checkpoint(cls: Any, path: Any, **settings: Any) -> Any:
        return cls.restore(path_of(path), **settings)

    @property
    def iteration(self: Driver) -> int:
        return self._iteration()

    training_iteration = iteration

    @property
    def logdir(self: Driver) -> str:
        return str(self.run_dir)

    @property
    def metrics(self: Driver) -> MetricsLogger:
        return self._metrics_logger()

    @property
    def env_runner_group(self: Driver) -> RunnerGroup:
        return RunnerGroup(partial(self._apply_to_runners, evaluation=False), self.config.num_env_runners)

    @property
    def eval_env_runner_group(self: Driver) -> RunnerGroup:
        return RunnerGroup(partial(self._apply_to_runners, evaluation=True), self.config.evaluation_num_env_runners)

    workers = env_runner_group
    evaluation_workers = eval_env_runner_group

    def get_config(self: Driver) -> Any:
        return self.config

    def step(self: Driver) -> Any:
        return self.train()

    def stop(self: Driver) -> None:
        self.close()

    cleanup = stop

    def save_to_path(self: Driver, folder: str | Path | None = None, *, path: str | Path | None = None) -> str:
        return self.save(folder or path)

    def save_checkpoint(self: Driver, checkpoint_dir: str | Path) -> None:
        self.save(checkpoint_dir)

    def restore_from_path(
        self: Driver, path: Any = None, *, checkpoint_path: Any = None, trust_code: bool = False, **settings: Any
    ) -> Any:
        """Go on from a checkpoint in this same object, with its own settings, in a new run folder."""
        self._start_again(path_of(path or checkpoint_path), settings, trust_code=trust_code)
        return self

    load_checkpoint = restore_from_path

    def get_policy(self: Driver, policy_id: str | None = None) -> PolicyView:
        return PolicyView(self, policy_id)

    def get_module(self: Driver, module_id: str | None = None) -> ModuleView:
        return ModuleView(self, module_id)

    def compute_single_action(
        self: Driver,
        observation: Any = None,
        state: Any = None,
        *,
        policy_id: str | None = None,
        full_fetch: bool = False,
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Mapping[str, Any] | None = None,
        mask: Any = None,
        unsquash_action: bool | None = None,
        clip_action: bool | None = None,
    ) -> Any:
        """An action for the env. With a `state` or `full_fetch`, also the next state and a dict of details.

        `prev_action` and `clip_action` are not needed: a state holds the previous action, and actions are in bounds.
        """
        choice = PolicyView(self, policy_id).choose(
            observation,
            state,
            scaled=unsquash_action is not False,
            details=full_fetch,
            explore=explore,
            prev_reward=prev_reward,
            info=info,
            mask=mask,
        )
        has_state = state is not None and len(state) > 0
        return choice if full_fetch or has_state else choice[0]

    def compute_actions(
        self: Driver,
        observations: Mapping[Any, Any],
        state: Mapping[Any, Any] | None = None,
        *,
        policy_id: str | None = None,
        full_fetch: bool = False,
        explore: bool | None = None,
        prev_action: Mapping[Any, Any] | None = None,
        prev_reward: Mapping[Any, Any] | None = None,
        info: Mapping[Any, Any] | None = None,
        mask: Any = None,
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
    ) -> Any:
        """An action for each agent, by one policy. With a `state` or `full_fetch`, also their states and details."""
        actions = {}
        states = {}
        details = {}
        for agent, observation in observations.items():
            actions[agent], states[agent], details[agent] = PolicyView(self, policy_id).choose(
                observation,
                (state or {}).get(agent),
                scaled=unsquash_actions is not False,
                details=True,
                explore=explore,
                prev_reward=(prev_reward or {}).get(agent),
                info=(info or {}).get(agent),
                mask=mask,
            )
        if full_fetch or state is not None:
            return actions, states, details
        return actions

    if not TYPE_CHECKING:  # or the type checker would take any misspelt name

        def __getattr__(self, name: str) -> Any:
            if name in _ADVICE:
                raise AttributeError(f"ray_rl's algorithm has no {name!r}. {_ADVICE[name]}.")
            known = [each for each in dir(self) if not each.startswith("_")]
            raise AttributeError(f"ray_rl's algorithm has no {name!r}.{suggestion(name, known)}")


def path_of(checkpoint: Any) -> Any:
    """A path, from itself or from Tune's `Checkpoint` or `Result`."""
    if isinstance(checkpoint, str | Path):
        return checkpoint
    checkpoint = getattr(checkpoint, "checkpoint", checkpoint)
    return getattr(checkpoint, "path", checkpoint)
