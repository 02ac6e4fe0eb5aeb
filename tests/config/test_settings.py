import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config import files, stored
from ray_rl.config.parse import evaluation_settings
from ray_rl.resolver import settings_file
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.trust import Trust
from ray_rl.rllib.settings.aliases import ALIASES
from tests.scripted import Counter, Recall

ENV = {"env": "CartPole-v1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_env_runner": 2}, "unknown setting 'num_env_runner'. Did you mean 'num_env_runners'"),
        ({"model": {"use_lsmt": True}}, "unknown setting 'model.use_lsmt'. Did you mean 'use_lstm'"),
        ({"use_lstm": True}, "Did you mean 'model.use_lstm'"),
        ({"algorithm": "PPPO"}, "unknown algorithm 'PPPO'"),
        ({"framework": "jax"}, "framework should be 'torch' or 'tf', not 'jax'"),
        ({"gamma": 1.5}, "gamma should be less than or equal to 1, not 1.5"),
        ({"lambda": "high"}, "lambda should be a valid number, not 'high'"),
        ({"lr": -1}, "lr should be greater than or equal to 0"),
        ({"lr": float("nan")}, "lr should be a finite number"),
        ({"lr": [[10, 1e-3], [5, 0]]}, "start at 0 and rise"),
        ({"num_epochs": 2.5}, "num_epochs should be a valid integer"),
        ({"num_epochs": True}, "num_epochs should be a number"),
        ({"model": 3}, "model should be a mapping"),
        ({"curiosity": 0.5}, "curiosity should be true, false or a mapping of coeff"),
        ({"algorithm": "DQN", "hindsight": "final"}, "hindsight should be true, false or a mapping of strategy"),
        ({"model": {"core": "rnn"}}, "should be 'lstm', 'gru', 'lmu', 'mingru', 'attention' or a class"),
        ({"model": {"core": "gru", "use_lstm": False}}, "use_lstm false but also a core"),
        ({"model": {"lstm_cell_size": 8}}, "model.lstm_cell_size would have no effect"),
        ({"model": {"conv_filters": [[8, 3, 1]]}}, "has no image"),
        ({"model": {"conv_filters": [[8, 3]]}}, r"should be \[channels, kernel, stride\]"),
        ({"model": {"log_std_init": -1}}, "is for Box actions"),
        ({"model": {"tokenizer": "a:B", "fcnet_hiddens": [8]}}, "replaces the layers that fcnet_hiddens sets"),
        ({"rl_module": "a:B", "model": {"fcnet_hiddens": [8]}}, "without the built-in model: rl_module"),
        ({"env": Recall, "observation_filter": "MeanStdFilter"}, "observation_filter would have no effect"),
        ({"minibatch_size": 65}, "larger than train_batch_size"),
        ({"minibatch_size": 8, "model": {"use_lstm": True}}, "less than model.max_seq_len"),
        ({"rollout_fragment_length": 17}, "68 steps, more than train_batch_size"),
        (
            {"num_workers": 1, "num_env_runners": 2},
            "num_workers is 1 but num_env_runners is 2|num_env_runners is 2 but",
        ),
        ({"evaluation_config": {"gamma": 0.5}}, "evaluation_config cannot override 'gamma'"),
        ({"evaluation_config": {"env": "Pendulum-v1"}}, "Pendulum-v1, to evaluate on, has the observation space"),
        ({"evaluation_parallel_to_training": True}, "without an evaluation_interval"),
        ({"record_fps": 10}, "record_fps would have no effect without record_env"),
        ({"evaluation_config": {"record_env": True, "record_episodes": 11}}, "round has only 10 episodes"),
        ({"kl_target": 0.5}, "^kl_target would have no effect"),
        ({"soft_horizon": True}, "is RLlib's, and ray_rl cannot apply it: an env is reset at its horizon"),
        ({"model": {"custom_model": "lost"}}, "model.custom_model is 'lost', which ModelCatalog.register_custom"),
        ({"multiagent": {"policies": ["a"]}}, "is a single-agent env"),
        ({"explore": False}, "explore cannot be false for training"),
        ({"stop": {"episode_return_mean": 1}}, "Did you mean 'env_runners/episode_return_mean'"),
        ({"stop": {"evaluation/env_runners/episode_return_mean": 1}}, "Set evaluation_interval"),
        ({"custom_resources_per_env_runner": {"camera": 1}}, "single machine with 0"),
        ({"num_learners": 2000}, "num_learners should be"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused_and_leaves_nothing(trainer, tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(**ENV | settings)
    assert not list(tmp_path.iterdir())


def test_the_env_is_required():
    with pytest.raises(ConfigError, match="'env' is required"):
        read_settings({})


def test_numbers_and_names_are_read_as_people_write_them():
    loose = {"algorithm": "ppo", "framework": "TF2", "lr": "1e-4", "train_batch_size": "1e3", "seed": np.int64(3)}
    read = read_settings(ENV | loose | {"stop": {"env_runners": {"episode_return_mean": "1_000"}}})
    assert (read.algorithm, read.framework, read.lr, read.train_batch_size, read.seed) == ("PPO", "tf", 1e-4, 1000, 3)
    assert read.stop == {"env_runners/episode_return_mean": 1000}


def test_older_names_are_aliases():
    older = {"num_workers": 3, "num_sgd_iter": 7, "lambda_": 0.5, "evaluation_config": {"num_envs_per_worker": 5}}
    read = read_settings(ENV | older)
    assert (read.num_env_runners, read.num_epochs, read.lambda_) == (3, 7, 0.5)
    assert evaluation_settings(read).num_envs_per_env_runner == 5
    assert set(ALIASES.values()) <= {name for cls in ALGORITHMS.values() for name in cls.settings_type.names()}


def test_rllib_settings_that_describe_what_happens_anyway_are_accepted():
    anyway = {"batch_mode": "truncate_episodes", "use_gae": True, "model": {"free_log_std": True}}
    assert read_settings(ENV | anyway) == read_settings(ENV)


def test_monitor_works_and_warns():
    with pytest.warns(FutureWarning, match="'monitor' is deprecated; call it 'record_env'"):
        assert read_settings(ENV | {"monitor": True}).record_env is True


def test_evaluation_config_overrides_for_that_pool_alone():
    read = read_settings(ENV | {"env_config": {"a": 1, "b": 2}, "evaluation_config": {"env_config": {"b": 3}}})
    assert (read.env_config, read.explore) == ({"a": 1, "b": 2}, True)
    assert (evaluation_settings(read).env_config, evaluation_settings(read).explore) == ({"a": 1, "b": 3}, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "env: É\r\nenv_config:\r\n  rate: 1e-4\r\n"),
        ("a.JSON", '{"env": "É", "env_config": {"rate": 1e-4}}'),
        ("a.toml", 'env = "É"\r\n[env_config]\r\nrate = 1e-4\r\n'),
    ],
)
def test_every_file_format_gives_the_same_settings(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert settings_file.read(Path(name)).values == {"env": "É", "env_config": {"rate": 1e-4}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "lr: 1\nenv: x\nlr: 2\n", "a.yaml, line 3: 'lr' is given twice"),
        ("a.yaml", "model:\n\tuse_lstm: true\n", "a.yaml, line 2: YAML takes spaces, not tabs"),
        ("a.yaml", "env: !!python/name:os.getcwd\n", "a.yaml, line 1: could not determine a constructor"),
        ("a.yaml", "", "should hold a mapping"),
        ("a.json", '{"lr": 1, "lr": 2}', "'lr' is given twice"),
        ("a.toml", "lr = \n", "line 1"),
        ("a.txt", "", "neither a .yaml"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        settings_file.read(Path(name))


def test_dotted_arguments_nest():
    read = files.assignments(
        ["model.use_lstm=true", "model.fcnet_hiddens=[8, 8]", "lr=1e-4", "env=a.b:C", "run_dir=007"]
    )
    assert read == {"model": {"use_lstm": True, "fcnet_hiddens": [8, 8]}, "lr": 1e-4, "env": "a.b:C", "run_dir": "007"}


def round_trip(settings, changes=None, **options):
    text = json.dumps(stored.to_json(settings), allow_nan=False)
    return resolve(json.loads(text), changes or {}, Trust.OWN_RUN.or_all(options.get("trust_code", False)))


def test_values_that_json_lacks_survive_storing():
    box = spaces.Box(np.array([-np.inf, 0], np.float32), np.array([1, np.inf], np.float32))
    values = {1: (2, [3]), "$x": np.inf, "space": spaces.Tuple([box]), "path": Path("a"), "env": "host:80", "set": {1}}
    assert round_trip({"env_config": values}) == {"env_config": values}
    array = round_trip({"a": np.arange(4, dtype=np.int8).reshape(2, 2)})["a"]
    assert (array.tolist(), array.dtype) == ([[0, 1], [2, 3]], np.int8)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"env": Counter}, "env"),
        ({"env": "tests.scripted:Counter"}, "env"),
        ({"evaluation_config": {"env": "a:b"}}, "evaluation_config.env"),
        ({"model": {"core": "a:b"}}, "model.core"),
        (
            {"multiagent": {"policies": {"env_config": {"rl_module": "a:b"}}}},
            "multiagent.policies.env_config.rl_module",
        ),
        ({"multiagent": {"policy_mapping_fn": "a:b"}}, "multiagent.policy_mapping_fn"),
        ({"env_config": {"wrappers": [Counter]}}, "env_config.wrappers"),
    ],
)
def test_stored_code_is_imported_only_when_trusted(settings, name):
    with pytest.raises(ConfigError, match=f"allow the import of {name} with trust_code=True"):
        round_trip(settings)
    assert round_trip(settings, trust_code=True) == round_trip(settings, settings) == settings


def test_a_large_array_is_asked_for_again_rather_than_stored():
    with pytest.raises(ConfigError, match=r"env_config.prices \(ndarray\)"):
        round_trip({"env_config": {"prices": np.zeros((200_000, 5))}})
