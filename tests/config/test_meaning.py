"""Values in files mean what was typed, and absurd sizes are refused before anything is made."""

import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ray_rl
from ray_rl.resolver import settings_file
from ray_rl.resolver.reading import read_settings
from tests.scripted import Counter


def read(text, suffix="yaml"):
    Path(f"run.{suffix}").write_text(text)
    return settings_file.read(Path(f"run.{suffix}")).values


def test_names_stay_text():
    values = read("multiagent: {policies: {on: {}, off: {}}, policy_mapping_fn: {no: on}, policies_to_train: [on]}")
    assert values["multiagent"] == {
        "policies": {"on": {}, "off": {}},
        "policy_mapping_fn": {"no": "on"},
        "policies_to_train": ["on"],
    }


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("stop: {timesteps_total: 100.000}", "yaml"),
        ("train_batch_size: 100.000", "yaml"),
        ("lr: [[0, 1e-3], [100.000, 0]]", "yaml"),
        ('{"stop": {"training_iteration": 100.000}}', "json"),
        ("train_batch_size = 100.000", "toml"),
    ],
)
def test_a_count_with_a_point_before_three_digits_is_ambiguous(text, suffix):
    with pytest.raises(ray_rl.ConfigError, match=r"100\.000, which could mean 100_000 or 100"):
        read_settings(read(text, suffix) | {"env": "a"})


def test_other_numbers_may_have_three_decimals():
    values = read("env: a\nstop: {env_runners/custom_metrics/steps_mean: 1.250}\nenv_config: {1.250: a}")
    assert (*read_settings(values).stop.values(), *values["env_config"]) == (1.25, 1.25)
    settings = read_settings(read("env: a\ngamma: 1.000\nstop: {episode_reward_mean: 195.000}\nlr: [[0, 1.000]]"))
    assert (settings.gamma, settings.stop, settings.lr) == (1, {"episode_reward_mean": 195}, [[0, 1]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  // the env\n  "env": "a"\n}', "line 2: JSON allows no comments"),
        ('{"env": "a"} /* end */', "line 1: JSON allows no comments"),
        ('{\n  "env": "a",\n}', "line 2: JSON allows no comma after the last item"),
        ('{"model": {"fcnet_hiddens": [8, ]}}', "line 1: JSON allows no comma after the last item"),
        ("{'env': 'a'}", "line 1: JSON needs plain double quotes"),
        ('{"local_mode": True}', "line 1: JSON spells these true, false and null"),
        (" \n", "the file is empty"),
    ],
)
def test_json_that_only_other_formats_would_take_has_its_cause_named(text, cause):
    with pytest.raises(ray_rl.ConfigError, match=cause):
        read(text, "json")


def test_use_kl_loss_switches_the_penalty_off(trainer):
    off, on, none = (
        trainer(Counter, **settings).train()["learners"]["default_policy"]
        for settings in ({"kl_coeff": 50, "use_kl_loss": False}, {"kl_coeff": 50, "use_kl_loss": True}, {})
    )
    assert off == none != on
    assert read_settings({"env": "a", "algorithm": "DQN", "use_kl_loss": False})
    with pytest.raises(ray_rl.ConfigError, match="without a kl_coeff"):
        read_settings({"env": "a", "use_kl_loss": True})


ABSURD = {
    "evaluation_duration=1e9": "at most 1,000,000",
    "model.use_lstm=true model.max_seq_len=1e8": "at most 10,000",
    "train_batch_size=1e10": "at most 100,000,000",
    "num_env_runners=1e5": "at most 10,000",
    "num_envs_per_env_runner=1e7": "at most 100,000",
    "num_env_runners=1000 num_envs_per_env_runner=1e4": "the limit is 1,000,000",
    "model.fcnet_hiddens=[1e5,1e5]": "over 1,073,741,824 weights",
    "env=tests.modules.test_images:Dot env_config.side=128 train_batch_size=1e8": "but the driver has",
    "algorithm=DQN n_step=1e9": "at most 10,000",
}


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "message"), ABSURD.items())
def test_an_absurd_size_is_refused_in_seconds_within_little_memory(settings, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    command, began = [sys.executable, "-m", "ray_rl", "train", "env=CartPole-v1", "--local"], time.monotonic()
    done = subprocess.run([*command, *settings.split()], capture_output=True, text=True, timeout=60, preexec_fn=cap)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert time.monotonic() - began < 30
