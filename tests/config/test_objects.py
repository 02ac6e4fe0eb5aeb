"""RLlib's config objects, with its connectors, module specs and models. Importing RLlib takes seconds."""

import json
import re
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl import ConfigError
from ray_rl.core.errors import EnvError
from ray_rl.resolver.reading import read_settings
from ray_rl.storage.datasets import open_dataset
from ray_rl.training.check import checked
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.conftest import ROOT
from tests.datasets import recorded
from tests.helpers import Rig, assert_learner_sees_what_runner_saw, metrics_of
from tests.multi_agent_envs import Comings, Opposites
from tests.scripted import Counter, Recall, Sampler

pytestmark = pytest.mark.slow

SMALL = {"local_mode": True, "train_batch_size": 64, "min_time_s_per_iteration": 0, "seed": 0}
HOMES = {
    **{
        f"algorithms.{name.lower()}": f"{name}Config"
        for name in ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL", "CQL")
    },
    "core.rl_module.default_model_config": "DefaultModelConfig",
    "core.rl_module": "RLModule RLModuleSpec MultiRLModuleSpec",
    "connectors.connector_v2": "ConnectorV2",
    "connectors.env_to_module": "FlattenObservations MeanStdFilter PrevActionsPrevRewards",
    "connectors.env_to_module.frame_stacking": "FrameStackingEnvToModule",
    "connectors.learner.frame_stacking": "FrameStackingLearner",
    "connectors.env_to_module.observation_preprocessor": (
        "SingleAgentObservationPreprocessor MultiAgentObservationPreprocessor"
    ),
    "examples.rl_modules.classes.lstm_containing_rlm": "LSTMContainingRLModule",
    "models": "ModelCatalog",
    "models.torch.torch_modelv2": "TorchModelV2",
    "models.torch.recurrent_net": "RecurrentNetwork",
}


@pytest.fixture(scope="module")
def rllib():
    names = {name: home for home, listed in HOMES.items() for name in listed.split()}
    return SimpleNamespace(**{name: getattr(import_module(f"ray.rllib.{home}"), name) for name, home in names.items()})


def old_stack(config):
    return config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)


def settings_of(config, **changes):
    return read_settings(checked(config, changes).accepted())


def train(config, **changes):
    with ray_rl.Trainer(config, **SMALL | changes) as trainer:
        return trainer, trainer.train()


@pytest.mark.parametrize("stack", [lambda config: config, old_stack], ids=["new", "old"])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_each_config_trains_and_means_the_same_as_its_dict_and_its_json(rllib, algorithm, stack):
    config = stack(getattr(rllib, f"{algorithm}Config")()).environment(
        "Pendulum-v1" if algorithm == "SAC" else "CartPole-v1"
    )
    as_json = json.loads(json.dumps(config.to_dict(), default=str))
    assert settings_of(config) == settings_of(config.to_dict()) == settings_of(as_json)
    replay = {"learning_starts": 60, "min_sample_timesteps_per_iteration": 64, "buffer_size": 99}
    trainer, result = train(config, **replay if algorithm in ("DQN", "SAC") else {"num_epochs": 1})
    assert trainer._plan.settings.algorithm == algorithm and result["learners"]["default_policy"]["grad_norm"] > 0


def test_a_config_keeps_rllibs_defaults(rllib, caplog):
    ppo = settings_of(rllib.PPOConfig().environment("CartPole-v1"))
    found = ppo.lr, ppo.num_epochs, ppo.minibatch_size, ppo.train_batch_size, ppo.kl_coeff, ppo.clip_param, ppo.lambda_
    assert found == (5e-5, 30, 128, 4000, 0.2, 0.3, 1.0)
    assert (ppo.grad_clip, ppo.normalize_rewards, ppo.kl_cutoff_coeff, ppo.adam_epsilon) == (None, False, 0, 1e-8)
    assert (ppo.model.fcnet_hiddens, ppo.model.vf_share_layers, ppo.model.free_log_std) == ([256, 256], False, False)
    dqn = settings_of(rllib.DQNConfig().environment("CartPole-v1").training(n_step=4).env_runners(num_env_runners=2))
    assert (dqn.training_intensity, dqn.buffer_size, dqn.prioritized_replay) == (32 / (4 * 2), 50_000, True)
    assert (ppo.evaluation_config, dqn.evaluation_config) == ({"explore": True}, {"explore": False})
    appo = settings_of(rllib.APPOConfig().environment("CartPole-v1").training(train_batch_size_per_learner=100))
    assert (appo.num_epochs, appo.minibatch_size, appo.target_network_update_freq, appo.use_kl_loss) == (
        2,
        "all",
        16,
        False,
    )
    assert not caplog.messages


def test_what_the_user_changed_and_keywords_win_over_those_defaults(rllib):
    model = rllib.DefaultModelConfig(
        fcnet_hiddens=[8], use_lstm=True, fcnet_kernel_initializer=torch.nn.init.xavier_uniform_
    )
    config = rllib.PPOConfig().environment("CartPole-v1").training(kl_coeff=0.0, lr=0.5).rl_module(model_config=model)
    config.evaluation(evaluation_interval=2, evaluation_config=rllib.PPOConfig.overrides(explore=False))
    found = settings_of(config, lr=0.25, model={"max_seq_len": 4})
    assert (found.lr, found.use_kl_loss, found.evaluation_interval, found.evaluation_config) == (
        0.25,
        False,
        2,
        {"explore": False},
    )
    model = found.model
    assert (model.fcnet_hiddens, model.lstm_cell_size, model.max_seq_len, model.vf_share_layers) == ([8], 256, 4, True)
    assert model.fcnet_kernel_initializer == "xavier_uniform"


def test_all_that_cannot_be_honoured_is_refused_together(rllib):
    class Curious(rllib.ConnectorV2):
        def __call__(self, *, batch, **kwargs):
            return batch

    config = rllib.PPOConfig().environment("CartPole-v1").training(grad_clip=1, grad_clip_by="value")
    config.env_runners(env_to_module_connector=lambda env: Curious()).learners(
        learner_connector=lambda *spaces: [Curious()]
    )
    with pytest.raises(
        ConfigError, match=r"(?s)3 problems.*connector Curious.*env_wrappers.*grad_clip_by.*connector Curious"
    ):
        ray_rl.Trainer(config)
    with pytest.raises(ConfigError, match="this RLlib config is for CQL"):
        ray_rl.Trainer(rllib.CQLConfig())
    with pytest.raises(ConfigError, match="algorithm is 'DQN', but the config is for PPO"):
        ray_rl.Trainer(rllib.PPOConfig().environment("CartPole-v1"), algorithm="DQN")


def test_stock_connectors_become_settings_that_a_checkpoint_brings_back(rllib):
    def connectors(env, spaces, device):
        stack, previous = rllib.FrameStackingEnvToModule(num_frames=3), rllib.PrevActionsPrevRewards(n_prev_actions=2)
        return [stack, previous, rllib.FlattenObservations(), rllib.MeanStdFilter()]

    config = rllib.PPOConfig().environment("CartPole-v1").env_runners(env_to_module_connector=connectors)
    config.learners(learner_connector=lambda *spaces: rllib.FrameStackingLearner(num_frames=3))
    trainer, _ = train(config, num_epochs=1)
    keys = ["_orig_obs", "prev_n_actions", "prev_n_rewards"]
    wrappers = [{"frame_stack": {"num_frames": 3}}, {"previous_steps": {"actions": 2, "rewards": 1, "keys": keys}}]
    assert (trainer._plan.settings.env_wrappers, trainer._plan.settings.observation_filter) == (
        wrappers,
        "MeanStdFilter",
    )
    assert evaluate_checkpoint(trainer.run_dir, {}, episodes=1)["episode_len_mean"] > 5


def test_a_connector_that_rewrites_observations_runs_and_one_that_does_more_is_stopped(rllib):
    class Summed(rllib.SingleAgentObservationPreprocessor):
        def recompute_output_observation_space(self, observations, actions):
            return spaces.Box(0, 99, (2,))

        def preprocess(self, observation, episode):
            return np.array([observation[0], 10 * episode.get_return()], np.float32)

    class Bonus(Summed):
        def preprocess(self, observation, episode):
            if len(episode):
                episode.set_rewards(new_data=5.0, at_indices=-1)
            return super().preprocess(observation, episode)

    def rig(connector):
        return Rig(Counter, env_to_module_connector=lambda env: connector(), num_envs_per_env_runner=1)

    assert rig(Summed).fragment(3).steps["inputs"]["obs"]["obs"][:, 0].tolist() == [[0, 0], [1, 10], [2, 20]]
    with pytest.raises(EnvError, match="the connector Bonus changes more than"):
        rig(Bonus).fragment(3)


def test_a_multi_agent_preprocessor_sees_all_the_agents(rllib):
    class Company(rllib.MultiAgentObservationPreprocessor):
        def recompute_output_observation_space(self, observations, actions):
            return spaces.Dict(dict.fromkeys(observations, spaces.Discrete(4)))

        def preprocess(self, observations, episode):
            return dict.fromkeys(observations, len(observations))

    steps = Rig(Comings, env_to_module_connector=lambda env: Company(), num_envs_per_env_runner=1).fragment(8).steps
    assert steps["inputs"]["obs"]["obs"][:, 1].tolist() == [2, 2, 2, 2, 2, 1, 2, 2]


def test_each_policy_gets_its_spec_and_a_heuristic_plays_but_cannot_learn(rllib):
    class Always(rllib.RLModule):
        def _forward(self, batch, **kwargs):
            return {"actions": np.full(len(batch["obs"]), self.model_config["choice"])}

    specs = {
        "A": rllib.RLModuleSpec(model_config={"fcnet_hiddens": [3]}),
        "B": rllib.RLModuleSpec(module_class=Always, model_config={"choice": 1}),
        "C": rllib.RLModuleSpec(
            module_class=rllib.LSTMContainingRLModule, model_config={"lstm_cell_size": 5, "max_seq_len": 4}
        ),
    }
    config = (
        rllib.PPOConfig()
        .environment(Opposites)
        .rl_module(rl_module_spec=rllib.MultiRLModuleSpec(rl_module_specs=specs))
    )
    overrides = {"A": rllib.PPOConfig.overrides(lr=0.125)}
    config.multi_agent(
        policies={*"ABC"},
        policy_mapping_fn=lambda agent, episode: agent,
        algorithm_config_overrides_per_module=overrides,
    )
    with pytest.raises(ConfigError, match="Always has no weights, so the policy 'B' cannot learn"):
        train(config)
    trainer, result = train(config.multi_agent(policies_to_train=lambda name, batch: name != "B"), num_epochs=1)
    assert (result["policy_reward_mean"]["B"], result["learners"]["A"]["lr"], sorted(result["learners"])) == (
        10,
        0.125,
        ["A", "C"],
    )
    models = {name: policy.module_spec.model for name, policy in trainer._plan.policies.items()}
    assert (models["A"].fcnet_hiddens, models["C"].max_seq_len) == ([3], 4)
    assert ray_rl.load_policy(trainer.run_dir, policy_id="B", rl_module=Always).act([0, 0], explore=True) == 1


def test_a_registered_model_of_the_older_stack_gets_one_hot_observations_and_its_own_keywords(rllib):
    class Mine(rllib.TorchModelV2, torch.nn.Module):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name, width):
            rllib.TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
            torch.nn.Module.__init__(self)
            assert (obs_space.shape, width, model_config["fcnet_activation"]) == ((5,), 7, "tanh")
            self.layer = torch.nn.Linear(5, num_outputs + 1)

        def forward(self, input_dict, state, seq_lens):
            assert input_dict["obs"]["choice"].shape[1:] == (3,)
            self.out = self.layer(input_dict["obs_flat"])
            return self.out[:, 1:], state

        def value_function(self):
            return self.out[:, 0]

    rllib.ModelCatalog.register_custom_model("mine", Mine)
    observations = spaces.Dict(choice=spaces.Discrete(3), place=spaces.Box(0, 1, (2,)))
    model = {"custom_model": "mine", "custom_model_config": {"width": 7}}
    config = (
        old_stack(rllib.PPOConfig())
        .environment(lambda _: Sampler(observations, spaces.Discrete(2)))
        .training(model=model)
    )
    assert train(config, num_epochs=1)[1]["learners"]["default_policy"]["grad_norm"] > 0


def test_a_recurrent_model_of_the_older_stack_learns_from_what_its_runner_saw(rllib):
    class Mine(rllib.RecurrentNetwork, torch.nn.Module):
        def __init__(self, *arguments):
            torch.nn.Module.__init__(self)
            super().__init__(*arguments)
            self.gru, self.layer = torch.nn.GRU(3, 4, batch_first=True), torch.nn.Linear(4, 3)

        def get_initial_state(self):
            return [torch.zeros(4)]

        def forward_rnn(self, inputs, state, seq_lens):
            features, after = self.gru(inputs, state[0][None])
            self.out = self.layer(features)
            return self.out[..., 1:], [after[0]]

        def value_function(self):
            return self.out[..., 0].reshape(-1)

    assert_learner_sees_what_runner_saw(Rig(Recall, model={"custom_model": Mine, "max_seq_len": 6}, num_epochs=1))


def test_tune_takes_a_config_with_a_search_space_in_it(rllib, ray_started, tmp_path):
    from ray import tune

    config = rllib.PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    config.training(train_batch_size_per_learner=64, num_epochs=1, lr=tune.choice([0.125]))
    run_config = tune.RunConfig(storage_path=str(tmp_path), stop={"env_runners/num_env_steps_sampled_lifetime": 100})
    (result,) = tune.Tuner(ray_rl.trainable("PPO"), param_space=config, run_config=run_config).fit()
    assert (result.error, result.metrics["training_iteration"], result.metrics["learners"]["default_policy"]["lr"]) == (
        None,
        2,
        0.125,
    )


def test_an_experiment_in_python_trains_and_migrates():
    Path("a.py").write_text(
        "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "config = PPOConfig().environment('CartPole-v1').training(train_batch_size_per_learner=64, num_epochs=1)\n"
        "stop = {'training_iteration': 2}\n"
        "if __name__ == '__main__':\n"
        "    raise SystemExit(1)\n"
    )
    Path("b.yaml").write_text(invoke("migrate", "a.py").stdout)
    for name in ("a.py", "b.yaml"):
        assert invoke("train", name, f"run_dir={name[0]}", "seed=1", "--local").exit_code == 0
    assert metrics_of("a")[1]["learners"] == metrics_of("b")[1]["learners"]


@pytest.mark.parametrize("form", [lambda config: config, lambda config: config.to_dict()], ids=["object", "dict"])
@pytest.mark.parametrize("name", ["BC", "MARWIL"])
def test_an_offline_config_learns_from_a_minari_dataset(rllib, name, form):
    config = getattr(rllib, f"{name}Config")().environment(Counter).training(train_batch_size_per_learner=10, lr=0.01)
    config.offline_data(input_=[f"local://{recorded(Counter())}"], dataset_num_iters_per_learner=3)
    with ray_rl.Trainer(form(config), local_mode=True) as trainer:
        learned = trainer.train()["learners"]["default_policy"]
    assert (learned["num_optimizer_steps_lifetime"], learned["lr"], "vf_loss" in learned) == (3, 0.01, name == "MARWIL")


def test_rllibs_own_data_gets_a_message_that_says_what_to_do(rllib):
    Path("data/counter/run-000001-00001").mkdir(parents=True)
    Path("data/counter/run-000001-00001/part.parquet").touch()
    for options in ({"input_": "data"}, {"input_": "data", "input_read_method": "read_json"}, {"input_": ["a", "b"]}):
        with pytest.raises(ConfigError, match="Data in another format"):
            ray_rl.Trainer(rllib.BCConfig().environment(Counter).offline_data(**options), local_mode=True)


def test_an_offline_config_without_an_env_has_no_setting_that_goes_unused(rllib, caplog):
    ray_rl.Trainer(rllib.BCConfig().offline_data(input_=recorded(Counter())), local_mode=True).close()
    assert "no effect" not in caplog.text


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_the_manuals_recipe_converts_the_json_that_rllib_writes(rllib, monkeypatch):
    from ray.rllib.offline import JsonReader, JsonWriter
    from ray.rllib.policy.sample_batch import SampleBatch

    steps = np.arange(5)
    columns = {"obs": np.float32(steps)[:, None], "new_obs": np.float32(steps + 1)[:, None], "actions": steps % 2}
    columns |= {"rewards": steps / 2, "terminateds": steps == 2, "truncateds": steps == 4, "eps_id": steps // 3}
    writer = JsonWriter("json")
    for part in (slice(2), slice(2, 5)):  # the first episode is in both
        writer.write(SampleBatch({name: column[part] for name, column in columns.items()}).as_multi_agent())

    names = {"np": np, "pd": pandas}
    exec(re.search(r"def convert.*?(?=```)", (ROOT / "docs" / "offline.md").read_text(), re.DOTALL)[0], names)
    batches = [batch.as_multi_agent()["default_policy"] for batch in JsonReader("json").read_all_files()]
    names["convert"](batches, "counter.parquet")
    first, second = sorted(map(open_dataset("counter.parquet").episode, range(2)), key=lambda each: each.rewards[0])
    assert (first.observations.ravel().tolist(), first.terminated.tolist()) == ([0, 1, 2, 3], [0, 0, 1])
    assert (second.actions.tolist(), second.rewards.tolist(), second.truncated.tolist()) == ([1, 0], [1.5, 2], [0, 1])
