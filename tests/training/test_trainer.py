import json
import math

import numpy as np
import pytest

import ray_rl
from ray_rl.core import tree
from ray_rl.core.errors import EnvError
from ray_rl.storage import checkpoint
from tests.helpers import arrays_of, assert_close, events_closed, eventually, metrics_of, python, running
from tests.scripted import Counter, Recall, events


def test_a_result_has_the_promised_keys_and_is_json(trainer):
    run = trainer(Counter, env_config={"lengths": [4]}, evaluation_interval=1, evaluation_duration=3)
    run.train()
    result = run.train()
    expected = {
        "training_iteration": 2,
        "num_env_steps_sampled_lifetime": 128,
        "timesteps_total": 128,
        "episodes_total": 32,
        "episode_reward_mean": 4,
        "env_runners/episode_return_mean": 4,
        "env_runners/episode_len_mean": 4,
        "env_runners/num_episodes_lifetime": 32,
        "env_runners/module_episode_returns_mean/default_policy": 4,
        "env_runners/num_restarts_lifetime": 0,
        "env_runners/videos": [],
        "learners/default_policy/num_optimizer_steps_lifetime": 4,
        "evaluation/env_runners/episode_return_mean": 4,
        "evaluation/env_runners/episode_len_mean": 4,
        "evaluation/env_runners/num_episodes": 3,
        "evaluation/weights_iteration": 2,
        "evaluation/videos": [],
    }
    assert {key: tree.flatten(result)[key] for key in expected} == expected
    first, second = metrics_of(run.run_dir)
    assert result == json.loads(json.dumps(result))
    assert tree.flatten(second).items() <= tree.flatten(result).items()
    assert 0 < first["time_total_s"] < second["time_total_s"]


def test_means_are_nan_and_null_before_any_episode_has_ended(trainer):
    run = trainer(Counter, env_config={"lengths": [1000]})
    assert math.isnan(run.train()["env_runners"]["episode_return_mean"])
    assert metrics_of(run.run_dir)[0]["env_runners"]["episode_return_mean"] is None


def test_means_cover_the_last_100_episodes_or_this_iterations(trainer):
    run = trainer(Counter, env_config={"lengths": [1, 3]}, train_batch_size=1200)
    assert run.train()["episode_reward_mean"] == 1200 / (600 + 200)
    with trainer(Counter, env_config={"lengths": [1]}, train_batch_size=400) as earlier:
        earlier.train()
    later = trainer(checkpoint=earlier.run_dir, env=Counter, train_batch_size=100)
    later.env_runner_group.foreach_env(lambda env: setattr(env, "length", 5))
    assert later.train()["episode_reward_mean"] == pytest.approx((80 * 1 + 20 * 5) / 100)


def test_fit_stops_at_the_first_condition_met_and_says_so(trainer, capsys):
    run = trainer("CartPole-v1", stop={"training_iteration": 9, "timesteps_total": 150})
    assert run.fit()["training_iteration"] == 3
    printed = capsys.readouterr().out
    assert "iteration 3 | 192 steps" in printed
    assert "Stopped: timesteps_total reached 150." in printed
    assert "\x1b" not in printed
    assert checkpoint.read(run.run_dir).iteration == 3


def weights_after(trainer, **settings):
    run = trainer("CartPole-v1", model={"use_lstm": True}, observation_filter="MeanStdFilter", **settings)
    for _ in range(3):
        run.train()
    run.close()
    return arrays_of(run.run_dir)


@pytest.mark.parametrize(
    ("framework", "local_mode"),
    [
        ("torch", True),
        pytest.param("torch", False, marks=pytest.mark.slow),
        ("tf", False),
    ],
)
def test_one_seed_gives_equal_weights_with_evaluation_on_or_off_local_or_on_ray(trainer, framework, local_mode):
    plain = weights_after(trainer, framework=framework)
    evaluation = {"evaluation_interval": 1, "evaluation_config": {"explore": True}}
    assert_close(weights_after(trainer, framework=framework, local_mode=local_mode, **evaluation), plain, 0)


def test_another_seed_gives_other_weights(trainer):
    one, other = (weights_after(trainer, seed=seed)["weights/policy_head/kernel"] for seed in (0, 1))
    assert not np.allclose(one, other)


def test_a_run_goes_on_in_the_other_framework_as_it_would_have_in_its_own(trainer, framework):
    run = trainer("CartPole-v1", framework=framework, model={"use_lstm": True})
    run.train()
    own, other = (trainer(checkpoint=run.save(), framework=name) for name in ("torch", "tf"))
    assert own.train()["timesteps_total"] == other.train()["timesteps_total"] == 128
    assert_close(arrays_of(other.save()), arrays_of(own.save()))


def test_restored_with_lr_0_the_weights_stay(trainer):
    run = trainer("CartPole-v1", lr=0.01)
    run.train()
    restored = trainer(checkpoint=run.save(), lr=0)
    restored.train()
    assert_close(arrays_of(restored.save(), "weights"), arrays_of(run.save(), "weights"), 0)


def test_a_loaded_policy_keeps_its_own_state_until_reset(trainer):
    run = trainer(
        Recall, model={"use_lstm": True}, num_envs_per_env_runner=8, train_batch_size=512, num_epochs=5, lr=5e-3
    )
    for _ in range(12):
        run.train()
    policies = [ray_rl.load_policy(run.save()) for _ in range(2)]
    for cues in ([0, 1], [1, 0]):
        for policy, cue in zip(policies, cues, strict=True):
            policy.reset()
            policy.act(cue)
        assert [[policy.act(2) for policy in policies] for _ in range(3)][-1] == cues


def test_a_loaded_policy_explores_only_when_asked_and_checks_what_it_is_given(trainer):
    path = trainer("CartPole-v1").save()
    policy, obs = ray_rl.load_policy(path, policy_id="default_policy", seed=0), [0.1, 0, 0, 0]
    assert len({policy.act(obs) for _ in range(30)}) == 1
    assert {policy.act(obs, explore=True) for _ in range(30)} == {0, 1}
    with pytest.raises(ray_rl.SpecError, match=r"observation has shape \(2,\), but its space has shape \(4,\)"):
        policy.act([0, 0])
    with pytest.raises(ray_rl.ConfigError, match=r"one of \['default_policy'\]"):
        ray_rl.load_policy(path, policy_id="other")


@pytest.mark.usefixtures("without_xla")
def test_a_gpu_request_on_a_lone_machine_without_one_warns_once(trainer, framework, caplog, monkeypatch):
    monkeypatch.setattr(f"ray_rl.backends.{framework}.ops.Ops.has_gpu", lambda self: False)
    assert trainer("CartPole-v1", framework=framework, num_gpus=1).train()["training_iteration"] == 1
    assert caplog.text.count("so the learner uses the CPU") == 1


@pytest.mark.parametrize("ending", ["a stop", "an exception", "an env's fault"])
def test_every_env_is_closed_and_no_actor_is_left(trainer, local_mode, tmp_path, ending):
    fault = {"fail_at": 20, "fault": "raise", "lengths": [30]} if ending == "an env's fault" else {}
    config = {"env_config": {"log": str(tmp_path / "log"), **fault}, "stop": {"training_iteration": 2}}
    config["num_consecutive_failures_tolerance"] = 0
    try:
        with trainer(
            Counter, local_mode=local_mode, evaluation_interval=5, evaluation_max_episode_steps=9, **config
        ) as run:
            run.fit()
            if ending == "an exception":
                raise KeyError
    except (KeyError, EnvError):
        assert ending != "a stop"
    assert events_closed(tmp_path / "log") == 7
    actors = {pid for _, pid in events(tmp_path / "log", "made")[1:]}
    assert len(actors) == (1 if local_mode else 3)
    eventually(lambda: local_mode or not any(map(running, actors)))
    with pytest.raises(ray_rl.RayRLError, match="closed"):
        run.train()


def test_an_iteration_whose_evaluation_fails_is_kept(trainer):
    faulty = {"env_config": {"fail_at": 2, "fault": "raise"}}
    with (
        pytest.raises(EnvError, match="evaluation runner 1"),
        trainer(Counter, evaluation_interval=1, evaluation_config=faulty) as run,
    ):
        run.fit()
    assert (checkpoint.read(run.run_dir).iteration, len(metrics_of(run.run_dir))) == (1, 1)


def test_training_after_an_interruption_steps_no_env_that_has_ended(trainer):
    interruptions = [KeyboardInterrupt]

    class Strict(Counter):
        def step(self, action):
            assert self.t < self.length
            if self.name == "1.1" and self.t == 4 and interruptions:
                raise interruptions.pop()
            return super().step(action)

    run = trainer(Strict)
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert run.train()["env_runners"]["episode_len_mean"] == 5


@pytest.mark.slow
def test_importing_loads_nothing_heavy_and_local_mode_never_imports_ray():
    script = """
        import sys, ray_rl
        ray_rl.Trainer, ray_rl.load_policy, ray_rl.RLModule
        assert not {"ray", "torch", "tensorflow"} & sys.modules.keys()
        config = {"env": "CartPole-v1", "local_mode": True, "train_batch_size": 64, "evaluation_interval": 1}
        with ray_rl.Trainer(config | {"evaluation_config": {"record_env": True}}) as trainer:
            print(len(trainer.train()["evaluation"]["videos"]))
        assert not {"ray", "tensorflow", "cv2"} & sys.modules.keys()
    """
    assert python(script).split()[-1] == "1"
