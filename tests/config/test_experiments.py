"""Files with RLlib's layout, several runs from one file, and the commands `migrate` and `schema`."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.cli.runs import runs_of
from ray_rl.resolver import settings_file
from ray_rl.training.check import checked
from tests.cli.test_commands import invoke
from tests.conftest import ROOT
from tests.helpers import arrays_of, assert_close, metrics_of, python

TINY = "env: CartPole-v1\ntrain_batch_size: 32\nnum_epochs: 1\nnum_env_runners: 0\nstop: {training_iteration: 1}\n"


def meaning(algorithm, env="CartPole-v1", **config):
    return checked({"mine": {"run": algorithm, "env": env, "config": config}}, {}).accepted()


def file_with(text, name="a.yaml"):
    Path(name).write_text(text)
    return settings_file.read(Path(name))


@pytest.mark.parametrize(
    ("algorithm", "config", "expected"),
    [
        ("DQN", {"exploration_config": {"epsilon_timesteps": 500}}, {"epsilon": [[0, 1.0], [500, 0.02]]}),
        (
            "DQN",
            {"exploration_config": {"warmup_timesteps": 9, "final_epsilon": 0}},
            {"epsilon": [[0, 1], [9, 1], [10_009, 0]]},
        ),
        ("DQN", {"exploration_config": {"type": "SoftQ", "temperature": 0.5}}, {"temperature": 0.5, "epsilon": 0}),
        ("DQN", {"exploration_config": {"type": "ParameterNoise"}}, {"parameter_noise": 1, "random_timesteps": 10_000}),
        ("DQN", {"schedule_max_timesteps": 2000, "exploration_final_eps": 0.1}, {"epsilon": [[0, 1], [200, 0.1]]}),
        (
            "DDPG",
            {"exploration_config": {"random_timesteps": 0, "final_scale": 0.5}},
            {"exploration_stddev": [[0, 0.04], [10_000, 0.02]], "ou_theta": 0.15},
        ),
        ("TD3", {"exploration_config": {"random_timesteps": 7}}, {"exploration_stddev": 0.1, "random_timesteps": 7}),
        (
            "DDPG",
            {"actor_hiddens": [3], "model": {}, "critic_hiddens": [4]},
            {"model": {"fcnet_hiddens": [3], "critic_hiddens": [4]}},
        ),
        (
            "SAC",
            {"Q_model": {"hidden_layer_sizes": [5]}, "optimization": {"entropy_learning_rate": 0}},
            {"model": {"critic_hiddens": [5]}, "alpha_lr": 0},
        ),
        ("DQN", {"train_batch_size": 32}, {"training_intensity": 8}),
        (
            "DQN",
            {"train_batch_size": 32, "num_workers": 2, "rollout_fragment_length": 8},
            {"training_intensity": 2, "num_envs_per_env_runner": 1},
        ),
        ("DQN", {"training_intensity": 5}, {"training_intensity": 5}),
        ("PPO", {"lr": 1, "lr_schedule": [[0, 2]], "use_gae": False}, {"lr": [[0, 2]], "lambda": 1}),
        ("APPO", {"use_kl_loss": True}, {"kl_coeff": 1}),
        ("PPO", {"use_kl_loss": True, "kl_coeff": 0}, {"use_kl_loss": False}),
        (
            "PPO",
            {"num_learners": 4, "train_batch_size_per_learner": 500, "num_gpus": 0, "num_gpus_per_learner": 1},
            {"num_learners": 4, "train_batch_size": 2000, "num_gpus": 1},
        ),
        ("IMPALA", {"num_gpus": 2, "_fake_gpus": True}, {"num_gpus": 0}),
        ("A2C", {"rollout_fragment_length": 20, "num_workers": 5, "num_envs_per_worker": 5}, {"train_batch_size": 500}),
        (
            "PPO",
            {"model": {"conv_filters": [[8, 4, 2], [9, [11, 11], 1]]}},
            {"model": {"conv_filters": [[8, 4, 2], [9, [11, 11], 1, "valid"]]}},
        ),
    ],
)
def test_an_experiment_means_what_rllib_would_do(algorithm, config, expected):
    settings = meaning(algorithm, **config)
    assert {name: settings.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("env", "config", "expected"),
    [
        ("PongNoFrameskip-v4", {}, ("PongNoFrameskip-v4", ["atari"])),
        ("ale_py:ALE/Pong-v5", {"model": {"dim": 42}}, ("ale_py:ALE/Pong-v5", [{"atari": {"screen_size": 42}}])),
        ("PongDeterministic-v4", {}, ("PongNoFrameskip-v4", ["atari"])),
        ("ALE/Pong-v5", {"preprocessor_pref": None}, ("ALE/Pong-v5", None)),
        ("ALE/Pong-v5", {"env_config": {"obs_type": "ram"}}, ("ALE/Pong-v5", None)),
        ("Pendulum-v0", {}, ("Pendulum-v1", None)),
        ("CartPole-v0", {}, ("CartPole-v0", None)),
        ("HalfCheetah-v2", {}, ("HalfCheetah-v4", None)),
        ("tests.scripted.Counter", {}, ("tests.scripted:Counter", None)),
        ("ray.rllib.examples.env.a.B", {}, ("ray.rllib.examples.envs.classes.a:B", None)),
    ],
)
def test_an_experiments_env_is_the_one_that_rllib_would_make(env, config, expected):
    settings = meaning("PPO", env, **config)
    assert (settings["env"], settings.get("env_wrappers")) == expected


def test_a_plain_mapping_means_only_what_it_says():
    config = {"env": "ALE/Pong-v5", "algorithm": "DQN", "rollout_fragment_length": 8}
    assert checked(config, {}).accepted() == config


def test_one_notice_names_all_that_is_passed_over(caplog):
    settings = meaning("IMPALA", log_level="INFO", num_aggregation_workers=2, epsilon=0.1, _enable_new_api_stack=True)
    assert settings == {"algorithm": "IMPALA", "env": "CartPole-v1"}
    (notice,) = caplog.messages
    assert notice.endswith("passed over: log_level, num_aggregation_workers, epsilon, _enable_new_api_stack.")


def test_every_problem_is_told_at_once_with_its_line():
    file_with(
        """\
first:
  run: DQN
  env: CartPole-v1
  stop: {episode_reward_mea: 5}
  config:
    num_worker: 2
    gamma: 2
    soft_horizon: true
    num_sgd_iter: 3
    hiddens: [-1]
    exploration_config:
      final_epsilon: much
    sigma0: 0.1
    model: {use_lsmt: true, lstm_cell_size: 8}
second:
  run: PPO
  env: CartPol-v1
  config:
    lr: {grid_search: [0.1, -1]}
"""
    )
    done = invoke("train", "a.yaml")
    causes = {
        4: "Did you mean 'episode_reward_mean'",
        6: "Did you mean 'num_workers'",
        7: "gamma should be less",
        8: "soft_horizon: True is RLlib's",
        9: "not of DQN",
        10: "model.head_fcnet_hiddens should be greater",
        12: "final_epsilon should be a number",
        13: "sigma0 would have no effect",
        14: "Did you mean 'use_lstm'",  # and nothing of lstm_cell_size, which only follows from that
        17: "Did you mean 'CartPole-v1'",
        19: "lr should be greater",
    }
    lines = done.stderr.splitlines()
    assert (done.exit_code, len(lines)) == (2, len(causes)), done.stderr
    for line, (number, cause) in zip(lines, causes.items(), strict=True):
        assert line.startswith(f"ConfigError: a.yaml, line {number}: ") and cause in line
    assert not Path("runs").exists()


def test_python_gets_every_problem_in_one_error():
    with pytest.raises(ray_rl.ConfigError, match=r"(?s)3 problems.*'PPPO'.*'gama'.*seed should be"):
        ray_rl.Trainer({"env": "CartPole-v1", "algorithm": "PPPO", "clip_param": 0.1, "gama": 1, "seed": -1})
    with pytest.raises(ray_rl.ConfigError, match="lr is a grid_search"):
        ray_rl.Trainer({"env": "CartPole-v1"}, lr={"grid_search": [1, 2]})


def test_a_grid_has_every_combination_unless_the_command_line_fixes_an_axis():
    file = file_with(
        "env: CartPole-v1\nnum_sgd_iter: {grid_search: [1, 2]}\nmodel: {fcnet_hiddens: {grid_search: [[3], []]}}"
    )
    points = [(run.settings["num_epochs"], run.settings["model"]["fcnet_hiddens"]) for run in runs_of(file, {})]
    assert points == [(1, [3]), (1, []), (2, [3]), (2, [])]
    assert [run.label for run in runs_of(file, {"num_epochs": 5})] == ["fcnet_hiddens=[3]", "fcnet_hiddens=[]"]
    with pytest.raises(ray_rl.ConfigError, match="the limit is 10,000"):
        runs_of(file, {"num_samples": 1e9})


def test_several_experiments_each_get_a_folder_and_share_a_page():
    body = "".join(f"  {line}\n" for line in f"algorithm: PPO\n{TINY}".splitlines())
    broken = body.replace("CartPole-v1", "tests.scripted:Counter") + "  env_config: {fail_at: 2, fault: raise}\n"
    file_with(f"../a b:\n{body}  seed: 7\n  num_samples: 2\nbroken:\n{broken}last:\n{body}")
    done = invoke("train", "a.yaml", "run_dir=all", "--local")
    assert (done.exit_code, "1 of the 4 runs failed, as told above: 3_broken" in done.stderr) == (1, True), done.output
    runs = sorted(path.parent for path in Path("all").glob("*/run.json"))
    assert [run.name for run in runs] == ["1__a_b", "2__a_b", "3_broken", "4_last"]
    assert [json.loads((run / "run.json").read_text())["settings"]["seed"] for run in runs[:2]] == [7, 8]
    assert "4_last" in Path("all/index.html").read_text()

    assert "already holds a run" in invoke("train", "a.yaml", "run_dir=all", "--local").stderr
    invoke("train", "a.yaml", "run_dir=all", "stop.training_iteration=2", "--local", "--resume")
    assert len(metrics_of("all/4_last")) == 2
    assert invoke("train", "a.yaml", "run_dir=one", "--experiment", "last", "--local").exit_code == 0
    assert len(metrics_of("one")) == 1
    assert "Did you mean 'last'" in invoke("train", "a.yaml", "--experiment", "lats").stderr


@pytest.mark.slow
def test_a_grid_runs_as_tune_trials_that_find_the_code_beside_the_file():
    Path("mine").mkdir()
    Path("mine/beside_the_file.py").write_text("from tests.scripted import Counter")
    file_with(TINY.replace("CartPole-v1", "beside_the_file:Counter") + "lr: {grid_search: [0.1, 0.2]}", "mine/a.yaml")
    done = invoke("train", "mine/a.yaml", "run_dir=grid")
    assert done.exit_code == 0, done.output
    rates = [metrics_of(f"grid/{name}")[0]["learners"]["default_policy"]["lr"] for name in ("1_lr=0.1", "2_lr=0.2")]
    assert rates == [0.1, 0.2] and Path("grid/1_lr=0.1/params.json").exists() and Path("grid/index.html").exists()


OLDER = """\
old:
  run: DDPG
  env: Pendulum-v0
  stop: {sampler_results/episode_reward_mean: 0, timesteps_total: 60}
  config:
    seed: 1
    num_workers: 0
    log_level: ERROR
    actor_hiddens: [8]
    exploration_config: {type: OrnsteinUhlenbeckNoise, random_timesteps: 10}
    replay_buffer_config: {type: MultiAgentPrioritizedReplayBuffer, capacity: 500, learning_starts: 20}
    rollout_fragment_length: 1
    train_batch_size: 8
    timesteps_per_iteration: 30
    l2_reg: 1e-6
"""


def test_what_migrate_prints_trains_alike_and_has_only_current_names():
    file_with(OLDER)
    Path("b.yaml").write_text(printed := invoke("migrate", "a.yaml").stdout)
    assert set(yaml.safe_load(printed)) <= set(ALGORITHMS["DDPG"].settings_type.names())
    assert [invoke("train", f"{name}.yaml", f"run_dir={name}", "--local").exit_code for name in "ab"] == [0, 0]
    assert_close(arrays_of("a"), arrays_of("b"), 0)
    assert invoke("migrate", "b.yaml").stdout == printed


@pytest.mark.parametrize(
    "config",
    [
        "{n_step: {grid_search: [1, 3]}, hiddens: {grid_search: [[4], [5]]}, "
        "env_config: {a: '1e5', b: 'off', c: '12:30'}}",
        "{num_workers: {grid_search: [1, 2]}}",  # the ratio of updates follows from it, so this is no grid of both
    ],
)
def test_migrate_keeps_grids_samples_and_experiments(config):
    text = f"a: {{run: DQN, env: CartPole-v1, num_samples: 2, config: {config}}}\nb: {{run: PPO, env: ALE/Pong-v5}}"
    before, after = runs_of(file_with(text), {}), runs_of(file_with(invoke("migrate", "a.yaml").stdout, "b.yaml"), {})
    assert [(run.settings, run.samples) for run in after] == [(run.settings, run.samples) for run in before]


def test_the_schema_takes_every_example_and_finds_mistakes():
    validator = jsonschema.Draft202012Validator(schema := json.loads(invoke("schema").stdout))
    validator.check_schema(schema)
    for example in ROOT.glob("examples/**/*.yaml"):
        validator.validate(settings_file.read(example).values)
    validator.validate({"run": "dqn", "num_workers": 2, "lr": {"grid_search": [1]}, "epsilon": [[0, 1]], "model": None})
    wrong = [
        {"gama": 1},
        {"gamma": 2},
        {"lr": "x"},
        {"model": {"use_lstm": 3}},
        {"epsilon": 1},
        {"algorithm": "sac", "lambda": 1},
    ]
    assert [settings for settings in [*wrong, {"evaluation_config": {"lr": 1}}] if validator.is_valid(settings)] == []
    assert "discount" in schema["properties"]["gamma"]["description"]


@pytest.mark.slow
def test_a_plain_dict_or_an_experiment_never_imports_rllib():
    script = """
        import sys, ray_rl
        config = {"num_workers": 0, "hiddens": [4], "exploration_config": {"type": "SoftQ"}, "eager_tracing": True}
        config |= {"callbacks_on_episode_step": lambda episode: episode.get_rewards(-1), "timesteps_per_iteration": 8}
        with ray_rl.Trainer({"run": "DQN", "env": "CartPole-v1", "config": config}, local_mode=True) as trainer:
            trainer.train()
        print("ray" in sys.modules)
    """
    assert python(script).strip() == "False"


def test_a_grid_can_be_in_a_list_and_a_change_applies_to_each_of_its_points():
    file = file_with(TINY + "model: {fcnet_hiddens: [{grid_search: [8, 16]}, 4]}")
    found = [(run.label, run.settings["model"]["fcnet_hiddens"]) for run in runs_of(file, {})]
    assert found == [("fcnet_hiddens.0=8", [8, 4]), ("fcnet_hiddens.0=16", [16, 4])]
    assert len(runs_of(file, {"model": {"fcnet_hiddens": [2]}})) == 1
    file = file_with(TINY + "model: {grid_search: [{use_lstm: true}, {core: gru}]}")
    assert [run.settings["model"] for run in runs_of(file, {"model": {"lstm_cell_size": 4}})] == [
        {"use_lstm": True, "lstm_cell_size": 4},
        {"core": "gru", "lstm_cell_size": 4},
    ]


def test_a_sweep_with_a_mistyped_env_trains_nothing():
    file_with(TINY.replace("CartPole-v1", "{grid_search: [CartPole-v1, CartPol-v1]}") + "run_dir: sweep")
    assert "Did you mean 'CartPole-v1'" in invoke("train", "a.yaml", "--local").output
    assert not Path("sweep").exists()


def test_migrate_prints_a_number_with_three_decimals_as_a_number():
    file_with("algorithm: SAC\nenv: CartPole-v1\ntarget_entropy: 1.755")
    assert yaml.safe_load(invoke("migrate", "a.yaml").stdout)["target_entropy"] == 1.755


@pytest.mark.parametrize(
    "config",
    [
        {"pass_criteria": {"timesteps_total": 9}, "microbatch_size": 4},
        {"model": {"head_fcnet_bias_initializer": "zeros_", "uses_new_env_runners": True}},
        {
            "model": {
                "post_fcnet_weights_initializer": "orthogonal_",
                "post_fcnet_weights_initializer_config": {"gain": 1},
            }
        },
        {"grad_clip": None, "grad_clip_by": "norm", "exploration_enabled": True},
        {"evaluation_config": {"metrics_num_episodes_for_smoothing": 5}},
    ],
)
def test_settings_that_ask_for_nothing_new_are_taken(config):
    assert meaning("A2C", **config)["algorithm"] == "A2C"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"n_step": [3, 2]}, r"n_step should be a number, or \[low, high\]"),
        ({"clip_rewards": -1}, "clip_rewards should be greater than 0"),
        ({"num_atoms": 1000}, "num_atoms squared"),
        ({"algorithm_config_overrides_per_module": 3}, "should map each policy to its settings"),
        ({"multiagent": {"policy_mapping_fn": {"type": "a.b.Mapper"}}}, "give a function as 'module:name'"),
    ],
)
def test_what_cannot_be_meant_is_named(config, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        meaning("DQN", **config)
