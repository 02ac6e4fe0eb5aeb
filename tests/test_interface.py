"""What programs are written against: released/interface.txt lists the names that the manual shows."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.callbacks import EndedEpisode
from ray_rl.cli import app
from ray_rl.config.inputs import InputColumns
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.core import tree
from ray_rl.envs.wrappers import PRESETS
from ray_rl.policy import Policy
from ray_rl.rllib.callback_setting import RLLIB_HOOKS
from ray_rl.rllib.settings.aliases import ALIASES, BUFFER_KEYS, MOVED
from tests.algorithms.test_matrix import OFFLINE, env_for
from tests.conftest import ROOT
from tests.datasets import recorded
from tests.multi_agent_envs import Turns
from tests.scripted import Counter

PINNED = Path(__file__).parent / "released" / "interface.txt"
MEMBERS = {
    ray_rl.Algorithm: "loss columns",
    ray_rl.Callbacks: "on_episode_end on_train_result",
    ray_rl.RLModule: "__init__ init_weights initial_state forward_exploration forward_inference forward_train",
    ray_rl.RecurrentCore: "__init__ init_weights state_specs initial_state step sequence",
    ray_rl.Spec: "__init__",
    ray_rl.Tokenizer: "__init__ init_weights forward",
    ray_rl.Trainer: "__init__ restore train fit evaluate save close stop save_to_path "
    "call_envs get_weights set_weights policy history",
    Policy: "act act_batch inspect reset wrap",
}


def call(name, function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"call {name}{inspect.Signature(bare)}"


def names():
    yield from (f"name {name}" for name in ray_rl.__all__)
    yield from (call(name, getattr(ray_rl, name)) for name in ("load_policy", "trainable"))
    for cls, members in MEMBERS.items():
        yield from (call(f"{cls.__name__}.{name}", getattr(cls, name)) for name in members.split())
    yield from (f"episode {field.name}" for field in fields(EndedEpisode))


def settings():
    sections = {"model": ModelSettings, "multiagent": MultiAgentSettings, "self_play": SelfPlaySettings}
    sections["input_columns"] = InputColumns
    for label, schema in ({name: cls.settings_type for name, cls in ALGORITHMS.items()} | sections).items():
        yield from (f"setting {label} {name}" for name in schema.names())
    yield from (f"alias {old} {new}" for old, new in (ALIASES | BUFFER_KEYS | MOVED).items())
    yield from (f"wrapper {name}" for name in PRESETS)
    yield from (f"hook {name}" for name in RLLIB_HOOKS)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for place, parameter in enumerate(command.params):
            yield f"flag {name} {parameter.opts[0] if parameter.opts[0].startswith('-') else f'argument {place}'}"


def result_keys(trainer):
    for algorithm in ALGORITHMS:
        own = {"input": recorded(env_for(algorithm)())} if algorithm in OFFLINE else {}
        if algorithm == "DQN":
            own["prioritized_replay"] = True  # for its keys
        result = trainer(env_for(algorithm), algorithm=algorithm, model={"fcnet_hiddens": [4]}, **own).train()
        yield from (f"result {algorithm} {key}" for key in tree.flatten(result) if not key.startswith("config/"))
    evaluation = trainer(Counter, evaluation_duration=1, evaluation_config={"record_env": True}).evaluate()
    yield from (f"evaluation {key}" for key in tree.flatten(evaluation))
    yield from (f"video {key}" for key in evaluation["videos"][0])
    games = trainer(Turns, self_play=True, evaluation_interval=1, evaluation_config={"record_env": True}).train()
    yield from (
        f"games {key}" for key in tree.flatten(games) if key.startswith(("self_play/", "evaluation/opponents/"))
    )
    yield from (f"video {key}" for key in games["evaluation"]["videos"][0])


def shown_in_the_manual(lines):
    """Those whose own name is a word of the user docs: the last of a key, or that of a call."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in pages if page.name != "architecture.md")))
    words |= {word.removesuffix("_mean") + ending for word in words for ending in ("_min", "_max") if "_mean" in word}
    for line in lines:
        name = re.split("[ ./]", line.partition("(")[0].removesuffix("/default_policy"))[-1]
        if name in words or name == "__init__" or name.isdigit():
            yield line


def released():
    """In the file, what several algorithms have is one line: `setting PPO,APPO kl_coeff`."""
    for line in PINNED.read_text().splitlines():
        kind, _, rest = line.partition(" ")
        owners, _, name = rest.partition(" ")
        yield from (
            (f"{kind} {owner} {name}" for owner in owners.split(",")) if kind in ("setting", "result") else [line]
        )


def test_the_public_names_settings_flags_and_result_keys_are_as_released(trainer):
    found, pinned = {*names(), *settings(), *flags(), *result_keys(trainer)}, set(released())
    found = set(shown_in_the_manual(found))
    assert sorted(pinned - found) == [], "these were released, so they must stay, and be in the manual"
    if new := sorted(found - pinned):
        pytest.fail("\n".join([f"If these are meant to be public, append them to {PINNED.relative_to(ROOT)}:", *new]))
