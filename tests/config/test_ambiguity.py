"""Unquoted YAML that could mean two things is refused where no setting's type can tell which."""

from pathlib import Path

import pytest

from ray_rl import ConfigError
from ray_rl.config import files
from ray_rl.resolver import settings_file
from ray_rl.resolver.reading import read_settings
from tests.cli.test_commands import invoke


def read(text):
    Path("a.yaml").write_text(text)
    return settings_file.read(Path("a.yaml")).values


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        *[(word, "Write false, or quote it") for word in ("OFF", "NO", "no", "Off")],
        *[(word, "Write true, or quote it") for word in ("yes", "ON")],
        *[(number, "Write a plain decimal number, or quote it") for number in ("010", "08", "0o7", "12:30", ".5e3")],
        *[(number, r"Write it like 9.81, 100_000 or \[3, 4\], or quote it") for number in ("9,81", "1,000,000")],
    ],
)
def test_an_ambiguous_option_is_refused_until_it_is_quoted(written, advice):
    with pytest.raises(ConfigError, match=f"^a.yaml, line 3: env_config.render: {written} .*{advice}"):
        read(f"env: E\nenv_config:\n  render: {written}")
    with pytest.raises(ConfigError, match=f"^env_config.render: {written} .*{advice}"):
        files.assignments([f"env_config.render={written}"])
    expected = {"env_config": {"render": written}}
    assert read(f"env_config:\n  render: '{written}'") == expected
    assert files.assignments([f"env_config.render='{written}'"]) == expected


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("env_wrappers: [{atari: {grayscale: no}}]", "env_wrappers.atari.grayscale: no"),
        ("env_config: {render: {grid_search: [true, no]}}", "env_config.render: no"),
        ("env_config: {grid_search: [{render: no}]}", "env_config.render: no"),
        ("env_config: {countries: [SE, NO]}", "env_config.countries: NO"),
        ("env_config: {ON: 1}", "env_config has the key ON"),
        ("evaluation_config: {env_config: {render: no}}", "evaluation_config.env_config.render: no"),
        ("model: {core_config: {bias: no}}", "model.core_config.bias: no"),
        ("model: {tokenizer_config: {bias: no}}", "model.tokenizer_config.bias: no"),
        ("model: {custom_model_config: {bias: no}}", "model.custom_model_config.bias: no"),
        ("rl_module_config: {bias: no}", "rl_module_config.bias: no"),
        ("x: {run: PPO, config: {env_config: {render: no}}}", "x.config.env_config.render: no"),
        ("{local_mode: &switch no, env_config: {render: *switch}}", "env_config.render: no"),
    ],
)
def test_it_is_refused_wherever_it_would_reach_the_users_code(text, place):
    with pytest.raises(ConfigError, match=f"^a.yaml, line 1: {place}"):
        read(text)


def test_a_directive_for_yaml_1_1_changes_nothing():
    assert read("%YAML 1.1\n---\nenv_config: {y: n}\nseed: 010") == {"env_config": {"y": "n"}, "seed": 10}


def test_the_command_tells_of_each_with_its_line_and_trains_nothing():
    Path("a.yaml").write_text("env: CartPole-v1\nenv_config:\n  a: OFF\n  b:\n    - 1\n    - yes")
    done = invoke("train", "a.yaml", "--local")
    assert done.stderr.splitlines() == [
        "ConfigError: a.yaml, line 3: env_config.a: OFF could be a boolean or text. Write false, or quote it.",
        "ConfigError: a.yaml, line 6: env_config.b: yes could be a boolean or text. Write true, or quote it.",
    ]
    assert (done.exit_code, Path("runs").exists()) == (2, False)


def test_a_setting_that_is_a_boolean_takes_yes_and_no():
    settings = read_settings(read("env: E\nlocal_mode: yes\nmodel: {use_lstm: NO}\nloggers: {wandb: on, mlflow: off}"))
    assert (settings.local_mode, settings.model.use_lstm, settings.loggers) == (True, False, {"wandb": {}})


def test_a_typed_value_that_would_be_read_as_a_comment_is_refused():
    with pytest.raises(ConfigError, match=r"env_config.colour: # starts a comment"):
        files.assignments(["env_config.colour=#fff"])


def test_what_migrate_prints_keeps_text_and_types():
    options = "{a: 'no', 'ON': '010', b: '12:30', c: '9,81', d: '1.500', e: 1.500, f: {grid_search: [1, true]}}"
    before = read(f"env: CartPole-v1\nenv_config: {options}")["env_config"]
    assert repr(read(invoke("migrate", "a.yaml").stdout)["env_config"]) == repr(before)
