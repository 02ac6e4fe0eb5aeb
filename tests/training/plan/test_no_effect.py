"""A setting that would have no effect is refused, unless a stored run already had it."""

import json
import shutil
from pathlib import Path

import pytest

import ray_rl
from tests.datasets import recorded
from tests.helpers import arrays_of, assert_close
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Target


def test_a_way_of_sampling_that_would_not_be_used_is_refused(trainer):
    with pytest.raises(ray_rl.ConfigError, match=r"^exploration_spread would have no effect"):
        trainer(Counter, algorithm="APEX_DQN", num_env_runners=1, exploration_spread=3)


@pytest.mark.parametrize(
    "given", [{"gamma": 0.5}, {"clip_rewards": True}, {"num_envs_per_env_runner": 7}, {"evaluation_num_env_runners": 2}]
)
def test_a_setting_that_cloning_without_an_env_does_not_read_is_refused(trainer, given):
    with pytest.raises(ray_rl.ConfigError, match=f"^{next(iter(given))} would have no effect"):
        trainer(algorithm="BC", input=recorded(Counter()), **given)
    assert trainer(Counter, algorithm="MARWIL", input=recorded(Counter()), **given).train()["training_iteration"] == 1


def test_a_stored_run_resumes_with_a_setting_that_a_new_one_is_refused(trainer):
    with trainer("CartPole-v1", algorithm="APEX_DQN", num_env_runners=1, run_dir="run") as run:
        run.train()
    for file in (Path("run/run.json"), Path("run/checkpoints/latest/checkpoint.json")):
        document = json.loads(file.read_text())
        document["settings"]["exploration_spread"] = 3
        file.write_text(json.dumps(document))
    with ray_rl.Trainer({"run_dir": "run"}, resume=True) as resumed:
        assert resumed.train()["training_iteration"] == 2


@pytest.mark.parametrize(
    ("algorithm", "had", "refusal"),
    [
        ("APEX_DDPG", {"num_env_runners": 1, "exploration_spread": 3}, "exploration_spread would have no effect"),
        ("SAC", {"checkpoint": "source", "initial_alpha": 0.1}, "initial_alpha would have no effect"),
        ("PPO", {"env_wrappers": ["gymnasium.wrappers:NormalizeObservation"]}, "statistics stay inside each env"),
    ],
)
def test_a_run_that_has_no_checkpoint_yet_resumes_with_what_it_had(trainer, algorithm, had, refusal):
    with trainer("Pendulum-v1", algorithm=algorithm, run_dir="run") as run:
        run.save("source")
    shutil.rmtree("run/checkpoints", ignore_errors=True)
    with pytest.raises(ray_rl.ConfigError, match=refusal):
        ray_rl.Trainer({"run_dir": "run"} | had, resume=True)
    document = json.loads(Path("run/run.json").read_text())
    document["settings"] |= had
    Path("run/run.json").write_text(json.dumps(document))
    for iteration in (1, 2):
        with ray_rl.Trainer({"run_dir": "run"}, resume=True) as resumed:
            assert resumed.train()["training_iteration"] == iteration


@pytest.mark.parametrize(
    ("algorithm", "changes", "refusal"),
    [
        ("SAC", {"initial_alpha": 0.1}, "initial_alpha would have no effect: training goes on from the value"),
        ("PPO", {"model": {"log_std_init": -1.0}}, "log_std_init is -1.0, but the checkpoint was trained with its"),
    ],
)
def test_a_starting_value_cannot_change_once_it_has_been_learned_from(trainer, algorithm, changes, refusal):
    def new_run(path):
        config = {"env": Target, "algorithm": algorithm, "checkpoint": path, "local_mode": True}
        ray_rl.Trainer(config | changes).close()

    same, other = (trainer(Target, algorithm=algorithm, **given).save() for given in (changes, {}))
    trainer(Target, checkpoint=same, **changes)
    new_run(same)
    with pytest.raises(ray_rl.ConfigError, match=refusal):
        trainer(Target, checkpoint=other, **changes)
    with pytest.raises(ray_rl.ConfigError, match=refusal):
        new_run(other)


@pytest.mark.parametrize("name", ["lr", "entropy_coeff"])
def test_a_new_schedule_that_has_already_passed_is_refused(trainer, name):
    run = trainer("CartPole-v1")
    run.train()
    with pytest.raises(ray_rl.ConfigError, match=f"{name} would have no effect: it ends at step 64, and the .* at 64"):
        trainer(checkpoint=run.save(), **{name: [[0, 0.1], [64, 0.01]]})


def test_a_policys_own_spent_schedule_resumes_and_a_rate_of_0_is_told_of(trainer, caplog):
    run = trainer(Comings, policies={"p": {"lr": [(0, "1e-3"), ("32", 0)]}})
    run.train()
    assert trainer(Comings, checkpoint=run.save()).train()["learners"]["p"]["lr"] == 0
    assert "so lr stays at 0" in caplog.text


def test_another_checkpoint_on_a_resume_is_refused_and_the_run_keeps_its_weights(trainer):
    trainer("CartPole-v1").save("source")
    with trainer("CartPole-v1", run_dir="run") as run:
        run.train()
    trained = arrays_of("run")
    with pytest.raises(ray_rl.ConfigError, match="checkpoint would have no effect: a run that is resumed"):
        ray_rl.Trainer({"run_dir": "run", "checkpoint": "source"}, resume=True)
    assert_close(arrays_of("run"), trained, 0)
