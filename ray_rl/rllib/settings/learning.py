"""Settings that ray_rl and RLlib both have, but that RLlib reads in another way or draws more from.

They are restated here for one of RLlib's config objects or experiments. Keywords that are laid over it keep their
meaning in ray_rl, so each function leaves `own`, their names, alone.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ray_rl.config.values import comparable
from ray_rl.rllib.settings import models
from ray_rl.rllib.settings.aliases import ALIASES
from ray_rl.rllib.settings.record import Translation, as_number
from ray_rl.rllib.settings.unsupported import ASYNCHRONOUS, GREEDY, REPLAY

Default = Callable[[Any, str], Any]  # an algorithm's default for a setting

CIRCULAR_BUFFER = {  # with RLlib's defaults
    "use_circular_buffer": True,
    "circular_buffer_num_batches": 8,
    "circular_buffer_iterations_per_batch": 2,
}
_KL_COEFF = {"PPO": 0.2, "APPO": 1.0}
_KL_RULE = {"kl_tolerance": 2.0, "kl_increase": 1.5}
_DQN_FRAGMENT_LENGTH = 4


def learner_count(values: Mapping[str, Any]) -> int:
    """`values` are under RLlib's names."""
    counts = [as_number(value, 0) for key, value in values.items() if ALIASES.get(key, key) == "num_learners"]
    return max([1, *counts])


def as_totals(values: Mapping[str, Any], learners: int) -> dict[str, Any]:
    """The sizes among `values` that RLlib counts for each learner, and ray_rl for all of them together."""
    names = ("train_batch_size_per_learner", "minibatch_size", "sgd_minibatch_size")
    if learners == 1:
        return {}
    sizes = {name: as_number(values.get(name), 0) for name in names}
    return {name: size * learners for name, size in sizes.items() if size}


def restate_circular_buffer(
    result: Translation, buffer: Mapping[str, Any], learners: int, own: Collection[str]
) -> None:
    """RLlib's APPO learns from each batch several times, and counts its target's updates in turns of that buffer.

    A turn is `batches * passes` gradient steps of one learner, even if the buffer is not used.
    """
    settings = result.settings
    values = CIRCULAR_BUFFER | dict(buffer)
    used, batches, passes = (comparable(values[key]) for key in CIRCULAR_BUFFER)
    for key in list(CIRCULAR_BUFFER)[1:]:
        if as_number(values[key], 0) < 1:
            result.refuse(key, f" should be a number of 1 or more, not {values[key]!r}")
            return
    epochs = result.number("num_epochs", 0) if "num_epochs" in settings else 1
    if used and epochs and "num_epochs" not in own:
        settings["num_epochs"] = round(epochs * passes)
    if "target_network_update_freq" not in own and (turns := result.number("target_network_update_freq", 0)) > 0:
        batch = max(result.number("train_batch_size", 1), 1)
        minibatches = math.ceil(batch / max(result.number("minibatch_size", batch), 1))
        steps_a_batch = minibatches * max(result.number("num_epochs", 1), 1)
        settings["target_network_update_freq"] = max(round(turns * batches * passes / learners / steps_a_batch), 1)


def complete_loss(result: Translation, own: Collection[str]) -> None:
    settings = result.settings
    algorithm = result.algorithm or "PPO"
    if algorithm in _KL_COEFF:
        if comparable(settings.get("use_kl_loss")) or "kl_target" in settings:  # it has a weight unless given none
            settings.setdefault("kl_coeff", _KL_COEFF[algorithm])
            if not comparable(settings["kl_coeff"]):
                settings["use_kl_loss"] = False
        if "kl_coeff" in settings:
            for name, value in _KL_RULE.items():
                settings.setdefault(name, value)
        if settings.get("vf_clip_param") is not None:  # it is in the units of the env's rewards
            settings.setdefault("normalize_rewards", False)
    if algorithm == "APPO" and "vf_loss_coeff" in settings:
        settings.setdefault("halve_vf_loss", True)
    uses_vtrace = algorithm in ("APPO", "IMPALA") and comparable(settings.get("vtrace", True))
    if uses_vtrace and "lambda" not in own and result.number("lambda", 1) != 1:
        result.unread(result.written.get("lambda", "lambda"), "V-trace has no lambda")
        settings["lambda"] = 1.0
        result.implied.add("lambda")  # nobody wrote this value, so a resumed run keeps its own
    if algorithm in GREEDY - {"R2D2"} and models.has_memory(settings.get("model")):
        settings.setdefault("use_h_function", False)
    if algorithm in GREEDY and "epsilon" in settings:  # its schedule applies from the first step
        settings.setdefault("random_timesteps", 0)


def complete_sampling(result: Translation, default: Default, own: Collection[str], *, from_object: bool) -> None:
    """What RLlib makes of a round of sampling: a fragment from each env of each runner."""
    settings = result.settings
    algorithm = result.algorithm or "PPO"
    if (length := result.number("rollout_fragment_length", 0)) > 0:  # it was chosen for one env to a runner
        settings.setdefault("num_envs_per_env_runner", 1)
    runners = result.number("num_env_runners", default(algorithm, "num_env_runners") or 0)
    batch = result.number("train_batch_size", default(algorithm, "train_batch_size") or 0)
    envs = max(result.number("num_envs_per_env_runner", 1), 1)
    env_count = envs * max(runners, 1)

    if algorithm in (REPLAY if from_object else GREEDY) - ASYNCHRONOUS and batch > 0:
        default_length = _longest_n_step(settings) if from_object else _DQN_FRAGMENT_LENGTH
        length = max(length or default_length, 1)
        if settings.get("training_intensity") is None:  # one update for each round
            settings["training_intensity"] = batch / (length * env_count)
        elif from_object and "training_intensity" not in own and (asked := result.number("training_intensity", 0)) > 0:
            # RLlib counts the driver among the runners here, and makes whole updates or waits for whole rounds.
            updates = asked * length * envs * (max(runners, 0) + 1) / batch
            updates = round(updates) if updates >= 1 else 1 / round(1 / updates)
            settings["training_intensity"] = updates * batch / (length * env_count)
    elif algorithm in ("PPO", "A2C") and length * env_count > batch:
        if "train_batch_size" in settings:
            del settings["rollout_fragment_length"]
            result.notices.append("rollout_fragment_length is shortened, so that one round fills a training batch.")
        else:
            settings["train_batch_size"] = length * env_count
    elif algorithm in ("APPO", "IMPALA") and from_object and min(length, batch) > 0 and "train_batch_size" not in own:
        settings["train_batch_size"] = math.ceil(batch / (length * envs)) * length * envs  # of whole fragments


def restate_replay(result: Translation, own: Collection[str], *, new_stack: bool) -> None:
    settings = result.settings
    match settings.get("n_step"):
        case [int(low), int(high)] if low < high and "n_step" not in own:  # RLlib never draws the upper end
            settings["n_step"] = [low, high - 1]
    model = settings.get("model")
    burn_in = result.number("burn_in_len", 0)
    if not (new_stack and isinstance(model, dict)) or "burn_in_len" in own or "model.max_seq_len" in own:
        return
    if 0 < burn_in < (length := as_number(model.get("max_seq_len"), 0)):  # its sequences include the burn-in
        settings["model"] = model | {"max_seq_len": length - burn_in}


def _longest_n_step(settings: Mapping[str, Any]) -> Any:
    given = settings.get("n_step")
    return as_number(given[-1] if isinstance(given, list | tuple) and given else given, 1)
