import json
import re
from pathlib import Path

import pytest

import ray_rl
from ray_rl.config import files, limits
from ray_rl.core.errors import CheckpointError
from ray_rl.resolver import settings_file
from ray_rl.resolver.reading import read_settings
from ray_rl.storage.checkpoint import MANIFEST
from tests.cli.test_commands import invoke
from tests.helpers import arrays_of, assert_close
from tests.scripted import Counter

CLEAN = """\
algorithm: APPO
env: CartPole-v1
framework: torch
local_mode: true
seed: 1
lr: 0.0001
train_batch_size: 100
model: {use_lstm: true, fcnet_hiddens: [8]}
stop: {timesteps_total: 100, episode_reward_mean: 100000}
"""
SAVED = """\
# Läuft über Nacht
algorithm: appo
env: "CartPole-v1"
framework: Torch
local_mode: yes
seed: "1"
lr: 1e-4
train_batch_size: 1e2
model: {use_lstm: "Yes", fcnet_hiddens: ["8"]}
stop: {timesteps_total: '100', episode_reward_mean: 100_000}
"""
EXPERIMENT = """\
cartpole-appo:
  run: APPO
  env: CartPole-v1
  stop: {timesteps_total: 100, sampler_results/episode_reward_mean: 1e5}
  checkpoint_config: {checkpoint_at_end: true}
  config:
    framework: torch
    local_mode: true
    seed: 1
    lr: 0.0001
    train_batch_size: 100
    model: {use_lstm: true, fcnet_hiddens: [8]}
"""


def settings_in(name, data):
    Path(name).write_bytes(data)
    return read_settings(settings_file.read(Path(name)).values)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", [SAVED, EXPERIMENT], ids=["saved", "experiment"])
def test_however_it_was_saved_a_file_gives_the_clean_ones_settings(text, encoding, ending):
    assert settings_in("b.YML", text.replace("\n", ending).encode(encoding)) == settings_in("a.yaml", CLEAN.encode())


def test_and_so_the_same_run():
    Path("設定 ü").mkdir()
    for name, data in (("a", CLEAN.encode()), ("設定 ü/é", SAVED.encode("utf-16")), ("c", EXPERIMENT.encode())):
        Path(f"{name}.yaml").write_bytes(data)
        assert invoke("train", f"{name}.yaml", f"run_dir={name}").exit_code == 0
        assert_close(arrays_of(name), arrays_of("a"), 0)


def test_a_run_dir_that_looks_like_a_number_or_a_date_is_a_name():
    names = [settings_in("a.yaml", f"env: E\nrun_dir: {name}".encode()).run_dir for name in ("007", "2026-12-25")]
    assert names == ["007", "2026-12-25"]


def test_two_spellings_of_one_value_are_no_contradiction():
    text = (
        'env: E\nrun: ppo\nalgorithm: PPO\nnum_workers: "3"\nnum_env_runners: 3\nuse_gae: "yes"\nadam_epsilon: "1e-5"'
    )
    assert settings_in("a.yaml", text.encode()).num_env_runners == 3


@pytest.mark.parametrize(
    ("saved", "clean"),
    [
        ("seed: 010", "seed: 10"),
        ("seed: 0x10", "seed: 16"),
        ("lr: 0.1\nlr_schedule: null\nentropy_coeff_schedule:\nentropy_coeff: 1", "lr: 0.1\nentropy_coeff: 1"),
        ("model:\n  # use_lstm: true\nenv_config:\nevaluation_config:\nmultiagent:\nstop:", ""),
    ],
)
def test_other_ways_to_write_the_same_settings(saved, clean):
    assert settings_in("a.yaml", f"env: E\n{saved}".encode()) == settings_in("b.yaml", f"env: E\n{clean}".encode())


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("['yes', \"OFF\", !!str no, y, n, True, FALSE]", ["yes", "OFF", "no", "y", "n", True, False]),
        ("{x: 1, y: 2, n: 3}", {"x": 1, "y": 2, "n": 3}),
        ("[1e-4, 1E5, -.5, 1_0e2, '1e5']", [0.0001, 100000.0, -0.5, 1000.0, "1e5"]),
        ("[007, 100_000, 0x10, 0b11, '010', '1:30', '3,4']", [7, 100_000, 16, 3, "010", "1:30", "3,4"]),
        ("[None, ~, =, 1.500]", ["None", None, "=", 1.5]),
        ("2020-01-31", "2020-01-31"),
        ("{unset: , bare, a:b: 1}", {"unset": None, "bare": None, "a:b": 1}),
        ("[&base {a: 1, b: 2}, {<<: *base, b: 3}, *base]", [{"a": 1, "b": 2}, {"a": 1, "b": 3}, {"a": 1, "b": 2}]),
        ("[[0,1], [10,20]]", [[0, 1], [10, 20]]),
    ],
)
def test_a_yaml_value_reaches_the_env_with_its_type(written, value):
    from_file = settings_in("a.yaml", f"env: E\nenv_config:\n  option: {written}".encode()).env_config
    typed = files.assignments([f"env_config.option={written}"])["env_config"]
    assert repr(from_file) == repr(typed) == repr({"option": value})


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_file_in_a_legacy_encoding_is_refused_with_the_line(start):
    with pytest.raises(ray_rl.ConfigError, match=r"a.yaml, line 3: this is not UTF-8 text"):
        settings_in("a.yaml", start + "env: E\r\n\r\n# über".encode("cp1252"))


def test_a_run_with_empty_sections_starts_and_resumes():
    Path("a.yaml").write_text("env: CartPole-v1\nmodel:\nenv_config:\nevaluation_config:\nmultiagent:\nrun_dir: a")
    for more in (["stop.training_iteration=1"], ["stop.training_iteration=2", "--resume"]):
        assert invoke("train", "a.yaml", "train_batch_size=128", "--local", *more).exit_code == 0


def test_dots_in_toml_text_are_not_nesting():
    text = f'env = "E"  # {"." * 50}\n[env_config]\nmap = """\n{"." * 50}\n"""\nrow = "{"." * 50}"'
    assert settings_in("a.toml", text.encode()).env_config == {"map": "." * 50 + "\n", "row": "." * 50}


def test_a_first_argument_too_long_for_a_files_name_is_a_setting():
    assert "unknown env" in invoke("train", f"env={'E' * 300}", "--local").stderr


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
COMMA = "a number has a comma in it"


@pytest.mark.parametrize(
    ("kind", "text", "line", "cause"),
    [
        ("yaml", "env: E\nlr: 1\nlr: 2", 3, "'lr' is given twice"),
        ("json", '{"env": "E",\n\t"lr": 1,\n\t"lr": 2}', 3, "'lr' is given twice"),
        ("toml", 'env = "E"\nlr = 1\nlr = 2', 3, "'lr' is given twice"),
        ("yaml", "env: E\nmodel:\n\tuse_lstm: true", 3, "not tabs"),
        ("yaml", "env:\xa0E\nlr: 1", 1, "no-break space"),
        ("yaml", "env: E\nlr:\xa01\ngamma: 1", 2, "no-break space"),
        ("json", '{"env": "E",\n\xa0"lr": 1}', 2, "no-break space"),
        ("toml", 'env = "E"\nlr =\xa01', 2, "no-break space"),
        ("yaml", "env: E\nlr:0.1\nseed: 1", 2, "a space is missing"),
        ("yaml", "env: E\nenv_config: {size:3}", 2, "a space is missing"),
        ("yaml", "env: E\nenv_config: {unset:, b: 2}", 2, "a space is missing"),
        ("yaml", "env: E\nenv_config: {sizes:[8, 8]}", 2, "a space is missing"),
        ("yaml", "env: E\nenv_config:\n  1: a\n  0x1: b", 4, "a key is given twice"),
        ("yaml", "env: E\nenv_config:\n  files: *.png", 3, "Put text that starts with * in quotes"),
        ("yaml", "env: E\nenv_config:\n  size: !!int big", 3, "not a valid int"),
        ("yaml", "env: E\nbatch_mode: off", 2, "put yes, no, on or off in quotes"),
        ("yaml", "env: E\nmodel.use_lstm: true", 2, "Nest it: model: {use_lstm: ...}"),
        ("yaml", "env: E\nmodel:\n  fcnet_hiddens: 64,64", 3, "write [64,64]"),
        ("yaml", "env: E\ngrad_clip: None", 2, "write null"),
        ("yaml", "env: E\nrl_module: a:B\nmodel_config: {h: 8}", 3, "go in rl_module_config"),
        ("yaml", "env: E\nlocal_dir: r", 2, "see run_dir"),
        ("yaml", "env: E\nlr: 0,001", 2, COMMA),
        ("yaml", "env: E\nstop:\n  timesteps_total: 100,000", 3, COMMA),
        ("yaml", "env: E\nlr: [[0, 0,001], [9, 0]]", 2, COMMA),
        ("yaml", "env: E\nmodel: {log_std_init: 1,5}", 2, COMMA),
        ("json", '{"env": "E",\n"gamma": 0,99}', 2, COMMA),
        ("toml", 'env = "E"\ngamma = 0,99', 2, COMMA),
        ("yaml", "env: E\nnum_env_runners: 2\nnum_workers: 3", 3, "they are the same setting"),
        ("json", '{"num_workers": 3,\n"num_env_runners": 2}', 2, "they are the same setting"),
        ("toml", 'env = "E"\n[model]\nmax_seq_len = 0', 3, "greater than or equal to 1"),
        ("yaml", "x:\n  run: PPO\n  env: E\n  config:\n    model:\n      lstm: 1", 6, "unknown setting 'model.lstm'"),
        ("yaml", "x:\n  run: PPO\n  env: E\n  config:\n    env: F", 5, "Keep one of them"),
        (
            "yaml",
            "x:\n  run: PPO\n  config:\n    lr: {grid_search: 2}",
            4,
            "should be {grid_search: [one value or more]}",
        ),
        ("yaml", "x: {run: PPO}\nlr: 1", 2, "is beside the experiment 'x'"),
        ("yaml", "env: E\nenv_config: &a {b: *a}", 2, "inside what it stands for"),
        ("yaml", BOMB, 6, "once aliases are expanded"),
        ("yaml", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 99}]", 2, "once aliases are expanded"),
        ("yaml", f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}", 2, "nested more than 32 deep"),
        ("yaml", 'env: "E\nlr: 1\nseed: 2', 3, "while scanning a quoted scalar (line 1)"),
        ("yaml", "env: E\n---\nlr: 1", 2, "expected a single document"),
        ("yaml", "env: E\nrun: DQN\nreplay_buffer_config:\n  capacity: -1", 4, "buffer_size should be"),
        ("yaml", "env: E\npolicies: 3", 2, "multiagent.policies should be"),
        ("toml", '\n"a,b".' + "'='." * 500_000 + "b = 1", 2, "nested more than 32 deep"),
        ("yaml", "env: E\nlr: " + "[" * 100_000, 2, "nested more than 32 deep"),
        ("json", "[" * 100_000, None, "nested more than 32 deep"),
        ("toml", "a." * 40 + "b = 1", 1, "nested more than 32 deep"),
        ("yaml", "#" * (limits.FILE_BYTES + 1), None, "4 MB at most"),
        ("yaml", "env: E\nlr: \x07", 2, "U+0007"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_gets_the_file_the_line_and_the_cause(kind, text, line, cause):
    Path(f"a.{kind}").write_text(re.sub(r"\bE\b", "CartPole-v1", text))
    done = invoke("train", f"a.{kind}")
    assert done.stderr.startswith(f"ConfigError: a.{kind}" + (f", line {line}: " if line else ": ")), done.stderr
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


def in_model(**changes):
    def change(manifest):
        for settings in (manifest["settings"], manifest["policies"][0]["blueprint"]["settings"]):
            settings["model"] |= changes

    return change


def in_space(**changes):
    return lambda manifest: manifest["policies"][0]["blueprint"]["observation_space"].update(changes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (in_model(fcnet_hiddens=[10**5] * 2), "and the model far more"),
        (in_model(fcnet_hiddens=[10**6] * 2), "fcnet_hiddens.0 should be less than or equal to 100000"),
        (in_model(use_lstm=True, lstm_cell_size=10**5), "and the model far more"),
        (in_space(shape=[10**6] * 2), "entries"),
        (in_space(type="Tuple", spaces=[{"type": "MultiBinary", "shape": [1 << 25]}] * 200), "entries"),
        (lambda manifest: manifest.update(score=json.loads("[" * 300 + "]" * 300)), "nested more than 200 deep"),
        (None, "is over 256 MB"),
    ],
)
def test_a_checkpoint_past_the_limits_is_refused_however_it_is_opened(trainer, change, cause):
    path = Path(trainer(Counter).save())
    manifest = json.loads((path / MANIFEST).read_text())
    with (path / MANIFEST).open("w") as file:
        file.write(json.dumps(change(manifest) or manifest)) if change else file.truncate(limits.DOCUMENT_BYTES + 1)
    for opening in (ray_rl.load_policy, ray_rl.Trainer.restore):
        with pytest.raises(CheckpointError, match=cause):
            opening(path, trust_code=True)
    assert cause in invoke("evaluate", str(path), "--trust-code").stderr
