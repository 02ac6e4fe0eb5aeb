"""RLlib's own modules, unchanged."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from memory_envs import CueRecall

import ray_rl
from ray_rl.cli.export.onnx_file import export
from ray_rl.config.code import resolve
from tests.cli.test_export import NESTED, assert_acts_alike
from tests.helpers import Rig, arrays_of, assert_close, assert_learner_sees_what_runner_saw
from tests.scripted import Counter, Sampler

pytestmark = pytest.mark.slow

LSTM = "ray.rllib.examples.rl_modules.classes.lstm_containing_rlm:LSTMContainingRLModule"
DEFAULT = "ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module:DefaultPPOTorchRLModule"
SMALL = {"rl_module": LSTM, "rl_module_config": {"lstm_cell_size": 16, "dense_layers": [16]}}


def recall():
    import gymnasium as gym

    box = spaces.Box(0, 1, (3,))
    return gym.wrappers.TransformObservation(CueRecall(), lambda cue: np.eye(3, dtype=np.float32)[cue], box)


def test_its_example_lstm_learns_what_needs_memory_and_is_restored_loaded_and_exported(trainer, local_mode):
    quick = {"train_batch_size": 512, "num_epochs": 8, "lr": 0.01, "num_envs_per_env_runner": 8}
    run = trainer(recall, **SMALL, **quick, local_mode=local_mode, num_env_runners=1, evaluation_num_env_runners=0)
    assert any(run.train()["episode_reward_mean"] > 0.9 for _ in range(40))
    path = run.save()
    assert trainer(recall, checkpoint=path, trust_code=True, local_mode=True).evaluate()["episode_reward_mean"] > 0.9
    if local_mode:
        export(path, Path("policy.onnx"), {}, policy_id=None, trust_code=True, distribution=True)
        assert_acts_alike(
            "policy.onnx", lambda: ray_rl.load_policy(path, trust_code=True), recall().observation_space, 4
        )


@pytest.mark.parametrize(
    ("actions", "module", "config"),
    [
        (spaces.Discrete(3), LSTM, SMALL["rl_module_config"]),
        (spaces.Box(-2, 2, (2,)), DEFAULT, {"fcnet_hiddens": [8]}),
        (spaces.MultiDiscrete([2, 3]), DEFAULT, {"fcnet_hiddens": [8], "use_lstm": True, "vf_share_layers": False}),
    ],
)
def test_the_learner_sees_what_the_runner_saw_across_resets(actions, module, config):
    settings = {"rl_module": module, "rl_module_config": config, "model": {"max_seq_len": 4}, "lr": 0.01}
    assert_learner_sees_what_runner_saw(Rig(lambda: Sampler(spaces.Box(-3, 3, (2,)), actions), **settings))


def test_its_weights_fit_the_module_in_rllib_and_give_the_same_values(trainer):
    rig = Rig(Counter, **SMALL, num_envs_per_env_runner=1)
    steps = rig.fragment(5).steps
    theirs = resolve(LSTM, "")(
        observation_space=Counter.observation_space,
        action_space=Counter.action_space,
        model_config=SMALL["rl_module_config"],
    )
    theirs.load_state_dict({name.removeprefix("inner."): torch.tensor(w) for name, w in rig.weights().items()})
    state = {name: torch.tensor(value)[None] for name, value in theirs.get_initial_state().items()}
    values = theirs.compute_values(
        {"obs": torch.tensor(steps["inputs"]["obs"]["obs"]).transpose(0, 1), "state_in": state}
    )
    assert_close(steps["value"], values.detach().numpy().T)


def test_it_gets_observations_as_the_env_gives_them(trainer):
    from ray.rllib.core.rl_module.torch import TorchRLModule

    seen = []

    class Looks(TorchRLModule):
        def setup(self):
            self.head = torch.nn.Linear(1, 2)

        def _forward(self, batch, **kwargs):
            seen.append(batch["obs"])
            whole = batch["obs"]["image"].dtype == torch.uint8
            return {"action_dist_inputs": self.head(batch["obs"]["pair"][0][:, None].float()) * (1 if whole else -1)}

        def compute_values(self, batch, embeddings=None):
            return self._forward(batch)["action_dist_inputs"][:, 0]

    space = spaces.Dict(NESTED.spaces | {"words": spaces.Box(0, 999, (4,), np.int64)})
    run = trainer(lambda: Sampler(space, spaces.Discrete(2)), rl_module=Looks, algorithm="APPO")
    before = arrays_of(run.save("before"))["weights/inner.head.weight"]
    run.train()
    assert (arrays_of(run.save())["weights/inner.head.weight"] != before).any()
    assert {int(choice) for obs in seen for choice in obs["pair"][0]} == {-1, 0, 1}
    assert {(obs["image"].dtype, obs["words"].dtype) for obs in seen} == {(torch.uint8, torch.int64)}
    export(run.run_dir, Path("policy.onnx"), {"rl_module": Looks}, policy_id=None, trust_code=False, distribution=True)
    assert_acts_alike("policy.onnx", lambda: ray_rl.load_policy(run.run_dir, rl_module=Looks), space, 2)


def test_its_masking_example_trains_on_its_own_env(trainer):
    from ray.rllib.examples.envs.classes.action_mask_env import ActionMaskEnv
    from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule

    sides = {"action_space": spaces.Discrete(20), "observation_space": spaces.Box(-1, 1, (5,))}
    run = trainer(ActionMaskEnv, env_config=sides, rl_module=ActionMaskingTorchRLModule)
    assert 0 < [run.train() for _ in range(2)][-1]["learners"]["default_policy"]["entropy"] < np.log(20) - 0.3


def test_one_that_chooses_its_own_actions_is_refused(trainer):
    class Chooses(resolve(LSTM, "")):
        def _forward(self, batch, **kwargs):
            return super()._forward(batch, **kwargs) | {"actions": 0}

    with pytest.raises(ray_rl.SpecError, match="gives 'actions'"):
        trainer(Counter, **SMALL | {"rl_module": Chooses})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"framework": "tf"}, "runs only with framework 'torch'"),
        ({"algorithm": "DQN"}, "only under PPO, APPO, A2C and IMPALA"),
        ({"model": {"lstm_use_prev_action": True}}, "gets only observations"),
        ({"rl_module_config": {"max_seq_len": 20}}, "cut at model.max_seq_len"),
        ({"rl_module_config": {"lstm_cell_size": "wide"}}, "failed on a trial run"),
    ],
)
def test_what_cannot_be_applied_is_refused(trainer, settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(Counter, **SMALL | settings)
