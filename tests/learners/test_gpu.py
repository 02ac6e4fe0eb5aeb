"""The torch learner and runners on a GPU, in local mode. These are skipped where there is none."""

import numpy as np
import pytest
import torch

import ray_rl
from ray_rl.core import tree
from tests.backends import test_inference as inference
from tests.backends.test_loops import CASES, assert_same_updates, make_plain, rig_for
from tests.helpers import Rig, arrays_of, assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_cpus_numbers(case, compiled):
    rig = rig_for(case, num_gpus=1)
    assert_same_updates(rig if compiled else make_plain(rig), make_plain(rig_for(case)))
    assert all(vector.is_cuda for vector in rig.learner._state.vectors["weights"].values())
    assert not compiled or all(rig.learner._run_steps.programs.values())


def test_it_learns_and_its_checkpoint_goes_on_without_it(trainer):
    run = trainer("CartPole-v1", num_gpus=1, train_batch_size=2048, num_epochs=10, num_envs_per_env_runner=16)
    assert max(run.train()["episode_reward_mean"] for _ in range(15)) > 150
    restored = trainer(checkpoint=(path := run.save()), num_gpus=0)
    assert_close(arrays_of(restored.save()), arrays_of(path), 0)
    assert restored.train()["episode_reward_mean"] > 150


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "DQN", "SAC"])
def test_native_parts_train_on_it_repeatably_and_act_on_the_cpu(trainer, algorithm):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.2))
    model = {"tokenizer": layers, "core": torch.nn.GRU, "lstm_cell_size": 8, "max_seq_len": 4}
    runs = [trainer("CartPole-v1", algorithm=algorithm, num_gpus=1, model=model) for _ in range(2)]
    assert all(np.isfinite(run.train()["learners"]["default_policy"]["total_loss"]) for run in runs)
    assert_close(*(arrays_of(run.save()) for run in runs))
    assert ray_rl.load_policy(runs[0].save(), model=model).act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize("case", CASES)
def test_a_runner_on_it_samples_what_numpy_does(case):
    policy = inference.policy_of(inference.assert_same_fragments(case))
    assert all(weight.is_cuda for weight in tree.leaves(policy._step._weights))


def test_batches_of_any_size_share_a_few_graphs():
    inference.assert_any_batch_size_works()


def test_several_agents_with_masks_train_restore_and_evaluate_as_in_numpy(trainer):
    inference.assert_agents_with_masks_play_the_same(trainer)


@pytest.mark.parametrize("num_gpus", [0, 1])
def test_native_parts_act_on_it_wherever_they_learn(num_gpus):
    assert inference.policy_of(inference.assert_native_parts_act(num_gpus=num_gpus)).network.ops.device.type == "cuda"


def test_a_module_that_makes_cpu_tensors_acts_on_the_cpu(caplog):
    class Shifted(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs + torch.ones(4))

    rig = Rig("CartPole-v1", model={"tokenizer": Shifted(4, 8)}, num_gpus_per_env_runner=1)
    assert rig.fragment(3).steps["valid"].all()
    assert "fails on the GPU" in caplog.text


def test_writes_that_queue_behind_a_busy_gpu_stay_apart():
    torch.cuda._sleep(1 << 29)  # clock cycles
    inference.assert_packed_tensors_keep_each_write("cuda")


def test_a_large_network_borrows_it_and_learns(trainer):
    settings = {"model": {"fcnet_hiddens": [256, 256]}, "num_envs_per_env_runner": 64, "num_gpus": 1}
    assert inference.policy_of(Rig("CartPole-v1", local_mode=True, **settings)).network.ops.device.type == "cuda"
    run = trainer("CartPole-v1", train_batch_size=4096, num_epochs=10, **settings)
    assert max(run.train()["episode_reward_mean"] for _ in range(15)) > 150
