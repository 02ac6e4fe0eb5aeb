"""From formats 1 to 3, which version 0.1 wrote, to format 4."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import PurePath
from typing import Any

import numpy as np

from ray_rl.core.errors import CheckpointError, DamagedFile
from ray_rl.storage.migrate.documents import (
    MALFORMED,
    Document,
    ReadBeside,
    has_falling_default,
    sees_images,
    with_own_rates,
)
from ray_rl.storage.origin import origin_from_traces
from ray_rl.storage.schemas import LoggerFile, Manifest, Origin, RunFile

_SETTINGS: Document = {
    "env_wrappers": [],
    "horizon": None,
    "no_done_at_end": False,
    "num_gpus_per_env_runner": 0,
    "use_memory": True,
    "record_select": ["first"],
    "gym_env_vectorize_mode": "sync",
    "min_sample_timesteps_per_iteration": 0,
    "min_time_s_per_iteration": None,
    "batch_mode": "truncate_episodes",
    "metrics_num_episodes_for_smoothing": 100,
    "num_consecutive_failures_tolerance": 3,
    "callbacks": None,
    "loggers": {},
    "self_play": None,
    "clip_rewards": None,
    "adam_beta1": 0.9,
    "adam_epsilon": 1e-5,
    "l2_reg": 0,
    "compile_updates": True,
    "num_cpus_per_learner": 1,
    "custom_resources_per_learner": {},
    "evaluation_duration_unit": "episodes",
    "checkpoint": None,
    "checkpoint_score_attribute": None,
    "checkpoint_score_order": "max",
}
_MODEL: Document = {
    "head_fcnet_hiddens": None,
    "head_fcnet_activation": None,
    "fcnet_kernel_initializer": "orthogonal",
    "critic_hiddens": None,
    "critic_activation": None,
    "critic_input": "own",
    "critic_only_keys": [],
    "conv_activation": None,
    "free_log_std": True,
    "core_config": {},
    "fusionnet_hiddens": None,
    "fusionnet_activation": None,
}
# A user's algorithm is not imported, so its kind is told by a setting that only that kind has.
_OF_A_KIND: dict[str, Document] = {
    "num_epochs": {"value_warmup_timesteps": None},
    "prioritized_replay": {"zero_init_states": False},
    "validation_fraction": {"validation_shuffled": "auto"},
}
_HUBER = {"use_huber": False, "huber_threshold": 1.0}
_NOISE = {"random_timesteps": None, "parameter_noise": None}
_OF_ALGORITHMS: list[tuple[str, Document]] = [
    ("PPO APPO", {"use_kl_loss": None, "kl_cutoff_coeff": 0.0}),
    ("PPO APPO", {"standardize_advantages": True, "kl_tolerance": 1.5, "kl_increase": 2.0}),
    ("APPO", {"halve_vf_loss": False, "vtrace_clip_pg_rho_threshold": None}),
    ("APPO", {"vtrace": True, "target_network_update_freq": None, "tau": 1.0, "target_worker_clipping": 2.0}),
    ("DQN R2D2 APEX_DQN", _NOISE | {"temperature": None, "noisy": False, "sigma0": 0.5}),
    ("DQN R2D2 APEX_DQN", {"num_atoms": 1, "v_min": -10.0, "v_max": 10.0}),
    ("DDPG TD3 APEX_DDPG", _HUBER | _NOISE | {"ou_theta": None, "saturation_penalty": 0.0}),
    ("SAC CrossQ", _HUBER | {"discrete_entropy_share": 0.5}),
    ("MARWIL", {"advantage_scale": None}),
]
_HEADS = {"policy": "sampled", "value": True, "critics": 0}
_HEADS |= {"atoms": 1, "support": None, "weight_noise": None, "batch_norm": False, "layer_norm": False}
_LEARNER: Document = {
    "target_moves": 0,
    "meaning": {},
    "offline": False,
    "value_untrained": False,
    "value_warmup_left": 0,
}
_PARTS = {"": "actor", "@loss": "loss"}
_REWARD_SCALE = {"count": 0.0, "mean_square": 0.0, "largest": 0.0}
_MOVED_MODULES = {
    "ray_rl.config.flows": "ray_rl.config.algorithm",
    "ray_rl.config.training": "ray_rl.config.algorithm",
    "ray_rl.errors": "ray_rl.core.errors",
    "ray_rl.modules.actor_critic": "ray_rl.modules.parts.actor_critic",
    "ray_rl.modules.distributional": "ray_rl.modules.parts.distributional",
    "ray_rl.modules.recurrent": "ray_rl.modules.cores",
    "ray_rl.modules.rl_module": "ray_rl.modules.parts.rl_module",
    "ray_rl.modules.tokenizers": "ray_rl.modules.layers.tokenizers",
    "ray_rl.trainer": "ray_rl.training.trainer",
}
_CODE_REFERENCE = re.compile(rf'(?<=")({"|".join(map(re.escape, _MOVED_MODULES))})(?=:)')
_CONSTANT_LR = 0.001
_RESULT_START = b'{"training_iteration"'


def upgraded(document: Document, schema: type, read_beside: ReadBeside) -> Document:
    if schema is Manifest:
        return _manifest(_with_moved_code(document))
    if schema is RunFile:
        return _run_file(_with_moved_code(document), read_beside)
    if schema is LoggerFile:
        return _logger_file(document, read_beside)
    return document


def results_on(line: bytes) -> Iterator[Any]:
    """What a line of `metrics.jsonl` may hold. Up to format 2, a whole result could follow a torn one on its line."""
    for start in (0, line.rfind(_RESULT_START)):
        with suppress(ValueError, RecursionError, TypeError):
            yield {"timers": {}, "restarts": {}} | json.loads(line[start:])


def replay_rows(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Formats 1 and 2 have a recurrent state in every row."""
    return {"has_state": np.ones(len(rows["link"]), bool)} | rows


def _with_moved_code(document: Document) -> Document:
    return json.loads(_CODE_REFERENCE.sub(lambda module: _MOVED_MODULES[module[0]], json.dumps(document)))


def _run_file(run: Document, read_beside: ReadBeside) -> Document:
    settings = _settings(run["settings"])
    if _may_anneal(settings):
        for name in ("latest", "best"):  # only a checkpoint tells. A run without one starts again
            with suppress(DamagedFile, *MALFORMED):
                settings = _with_constant_lr(settings, read_beside(f"checkpoints/{name}/checkpoint.json"))
                break
    upgrades = {"settings": settings, "origin": _origin(settings["run_dir"], read_beside)}
    return {"used": {}, "multi_agent": False, "trial": None} | run | upgrades


def _origin(run_dir: Any, read_beside: ReadBeside) -> Origin:
    """No run recorded its user. Format 3 has the machine in `status.json`. A relative `run_dir` names no place."""
    host = None
    with suppress(CheckpointError, *MALFORMED):
        status = read_beside("status.json")
        if status["format"] < 4:
            host = str(status["host"])
    location = None
    if isinstance(run_dir, str):
        if "://" in run_dir:
            location = run_dir.rstrip("/")
        elif PurePath(run_dir).is_absolute():
            location = str(PurePath(run_dir))  # no link is followed, since one could lead to wherever the run is
    return origin_from_traces(host, location)


def _logger_file(note: Document, read_beside: ReadBeside) -> Document:
    """It counted iterations. From step 0, the service is asked what it has."""
    step = 0
    with suppress(DamagedFile, *MALFORMED):
        progress = read_beside("../checkpoints/latest/checkpoint.json")["progress"]
        if note["iteration"] >= progress["iteration"]:
            step = progress["env_steps"]
    place = {key: value for key, value in note["place"].items() if value}
    return {"id": note["id"], "place": place, "step": step, "resumed_at": None}


def _manifest(manifest: Document) -> Document:
    manifest = {"replay": [], "pool": [], "elo": None, "dataset": None, "parameter_noise": {}} | manifest
    settings = _settings(manifest["settings"])
    if _may_anneal(settings):
        settings = _with_constant_lr(settings, manifest)
    progress = {"restarts": {}, "env_calls": [], "logged": {}, "callback_state": {}} | manifest["progress"]
    progress["recent"] = [_with_custom_metrics(episode) for episode in progress["recent"]]
    return manifest | {
        "settings": settings,
        "progress": progress,
        "policies": [_policy(entry, settings) for entry in manifest["policies"]],
        "pool": [_policy(entry, settings) for entry in manifest["pool"]],
        "replay": [{"compressed": False, "priorities": None} | chunk for chunk in manifest["replay"]],
    }


def _with_custom_metrics(episode: list[Any]) -> list[Any]:
    return episode if len(episode) > 3 else [*episode, {}]


def _settings(stored: Document) -> Document:
    defaults = dict(_SETTINGS)
    for mark, values in _OF_A_KIND.items():
        if mark in stored:
            defaults |= values
    for algorithms, values in _OF_ALGORITHMS:
        if stored["algorithm"] in algorithms.split():
            defaults |= values
    settings = stored | {name: deepcopy(value) for name, value in defaults.items() if name not in stored}
    settings["model"] = _model(stored["model"])
    evaluation = settings["evaluation_config"]
    if settings["env_config"] and evaluation.get("env", settings["env"]) != settings["env"]:
        settings["evaluation_config"] = {"env_config": {}} | evaluation  # another env did not get training's

    # These two were filled in, and change nothing that a policy does. As they were, they would lose the replay, and cut
    # off evaluation's episodes short of `horizon`.
    if "store_buffer_in_checkpoints" in settings:
        settings["store_buffer_in_checkpoints"] = True
    is_atari = any("atari" in wrapper for wrapper in settings["env_wrappers"])
    if settings["evaluation_max_episode_steps"] == (27_000 if is_atari else 10_000):
        settings["evaluation_max_episode_steps"] = None
    return settings


def _model(stored: Document) -> Document:
    return deepcopy(_MODEL) | stored


def _policy(entry: Document, settings: Document) -> Document:
    blueprint = {"image_scaling": "bytes", "central": None} | entry["blueprint"]
    blueprint["heads"] = _HEADS | blueprint.get("heads", {})
    blueprint["settings"] = blueprint["settings"] | {"model": _model(blueprint["settings"]["model"])}
    if blueprint["settings"]["rl_module"] or blueprint["settings"]["model"]["tokenizer"]:
        blueprint["image_scaling"] = "bytes"  # the user's code got a uint8 image divided by 255
    blueprint |= {"env_wrappers": settings["env_wrappers"], "evident_wrappers": [], "env_statistics": True}

    learner = deepcopy(_LEARNER) | entry["learner"]
    learner["reward_scale"] = _REWARD_SCALE | learner.get("reward_scale", {})
    counted = {_PARTS.get(group, group): steps for group, steps in learner.get("part_steps", {}).items()}
    learner["part_steps"] = dict.fromkeys(("actor", "critic", "loss"), learner["optimizer_steps"]) | counted
    learner.pop("constant_default_lr", None)
    return entry | {"blueprint": blueprint, "learner": learner}


def _may_anneal(settings: Document) -> bool:
    return settings["lr"] is None and "clip_param" in settings


def _with_constant_lr(settings: Document, manifest: Document) -> Document:
    """PPO's default rate falls for a recurrent policy with Box actions, except in a run that began before it did.

    That rate becomes the run's `lr` if all its policies have it, so that a new `lr` replaces it.
    """
    entries = {entry["id"]: entry for entry in manifest["policies"]}
    falls = {name for name, entry in entries.items() if has_falling_default(entry["blueprint"])}
    constant = {name for name in falls if entries[name]["learner"].get("constant_default_lr", True)}
    if not constant:
        return settings
    if falls == constant and not any(sees_images(entry["blueprint"]) for entry in entries.values()):
        return settings | {"lr": _CONSTANT_LR}
    return with_own_rates(settings, dict.fromkeys(constant, _CONSTANT_LR), manifest)
