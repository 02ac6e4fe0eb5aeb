"""Run folders as each released format wrote them. They must open for ever, so never write them again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms import find_algorithm
from ray_rl.config.model import ModelSettings
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.core import tree
from ray_rl.report.page import report
from ray_rl.report.shown_run import StoredRun
from ray_rl.resolver.start import trial_start
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage import checkpoint, runs
from tests.algorithms.quick import untraced
from tests.former import RELEASED, assert_same_weights, recorded, use_released_datasets, weights_after
from tests.helpers import assert_close, metrics_of
from tests.scripted import Sampler

RUNS = sorted(RELEASED.glob("format*"))
WITH_FIGURES = [run for run in RUNS if (run / "resumed.json").exists()]
WITH_GIVEN_SETTINGS = [run for run in RUNS if (run / "given.json").exists()]


def nested_env():
    parts = {"image": spaces.Box(0, 255, (3, 9, 8), np.uint8), "vector": spaces.Box(-5, 5, (2,))}
    return Sampler(spaces.Dict(parts | {"choice": spaces.Discrete(3)}), spaces.Box(0, 4, (2,)))


def board_env(sticky="yes"):
    assert not sticky  # the run was given YAML's `no`
    parts = [((0, 1), spaces.Box(0, 3, (8, 8, 2), np.uint8)), (7, spaces.Box(10, 20, (8, 8, 1)))]
    return Sampler(spaces.Dict(parts), spaces.Box(0, 4, (2,)))


def observation(space, t):
    """A fixed pattern, since `space.sample` may change with Gymnasium."""
    if isinstance(space, spaces.Dict):
        return {key: observation(inner, t) for key, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return t % space.n
    pattern = (np.arange(space.low.size).reshape(space.shape) * 3 + t) % 4 / 3
    low, high = np.maximum(space.low, -1e3), np.minimum(space.high, 1e3)
    return np.rint(low + pattern * (high - low)).astype(space.dtype)


def actions(run, **options):
    policies = {name: ray_rl.load_policy(run, policy_id=name, **options) for name in checkpoint.read(run).policies}
    return {
        name: [np.asarray(policy.act(observation(policy.observation_space, t), reward=t)).tolist() for t in range(8)]
        for name, policy in policies.items()
    }


@pytest.fixture(params=RUNS, ids=lambda run: run.name)
def copied(request, monkeypatch):
    use_released_datasets(monkeypatch)
    return shutil.copytree(request.param, Path("run"))


def resume(**settings):
    """Only a run whose env or algorithm is the tests' own needs any flag."""
    trust_code = '"tests.' in Path("run/run.json").read_text()
    return ray_rl.Trainer({"run_dir": "run", **settings}, resume=True, trust_code=trust_code)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_checkpoint_takes_the_same_actions(run):
    has_code = checkpoint.read(run).settings["rl_module"] is not None
    assert_close(actions(run, trust_code=has_code), json.loads((run / "actions.json").read_text()), 1e-5)


def test_a_released_run_resumes(copied, framework, caplog):
    had_replay = bool(checkpoint.read(copied).replay)
    with resume(**untraced(framework), stop={"training_iteration": 3}) as trainer:
        trainer.fit(verbose=False)
    old, _, new = metrics_of("run")
    assert tree.flatten(old).keys() <= tree.flatten(new).keys()
    assert not (had_replay and "no replay" in caplog.text)
    assert json.loads(Path("run/checkpoints/latest/checkpoint.json").read_text())["format"] == 5


def test_a_released_run_reaches_the_weights_that_it_did(copied):
    """`weights.json` is from the second iteration after a resume, under the last release of format 4."""
    assert_same_weights(weights_after(resume(stop={}), 2), recorded(copied / "weights.json"))


@pytest.mark.parametrize("copied", WITH_GIVEN_SETTINGS, ids=lambda run: run.name, indirect=True)
def test_a_released_run_goes_on_alike_under_the_settings_that_began_it(copied):
    given = recorded(copied / "given.json") | {"stop": {}}
    assert_same_weights(weights_after(resume(**given), 2), recorded(copied / "weights.json"))


@pytest.mark.parametrize("copied", WITH_GIVEN_SETTINGS, ids=lambda run: run.name, indirect=True)
def test_a_released_checkpoint_is_restored_alike_without_its_run(copied):
    shutil.move(copied / "checkpoints/latest", "checkpoint")
    restored = ray_rl.Trainer.restore("checkpoint", trust_code=True, stop={})
    assert_same_weights(weights_after(restored, 2), recorded(copied / "weights.json"))


@pytest.mark.parametrize("copied", WITH_GIVEN_SETTINGS, ids=lambda run: run.name, indirect=True)
def test_a_released_run_without_a_checkpoint_starts_again_as_it_began(copied):
    began = checkpoint.read(copied)
    shutil.rmtree(copied / "checkpoints")
    with resume() as trainer:
        trainer.fit(verbose=False)
        for name, weights in trainer.get_weights().items():
            assert_close(weights, {key: began.policies[name].arrays[key] for key in weights}, 5e-5)


@pytest.mark.parametrize("copied", WITH_FIGURES, ids=lambda run: run.name, indirect=True)
def test_a_released_run_goes_on_learning_as_it_did(copied):
    """`resumed.json` has figures of the second iteration after a resume, under the last release of format 3."""
    with resume(stop={}) as trainer:
        trainer.train()
        learned = tree.flatten(trainer.train()["learners"])
    expected = json.loads((copied / "resumed.json").read_text())
    for key, value in expected.items():
        assert learned[key] == pytest.approx(value, rel=0.05 if key.endswith("loss") else 1e-9), key


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_an_upgraded_document_leaves_no_setting_to_a_default(run):
    saved = checkpoint.read(run)
    for settings in (runs.run_file(run)["settings"], saved.settings):
        assert {*settings} == {*find_algorithm(settings["algorithm"]).settings_type.names()}
        assert not settings["self_play"] or {*settings["self_play"]} == {*SelfPlaySettings.names()}
    for settings in (
        saved.settings,
        *(state.module_spec["settings"] for state in (saved.policies | saved.pool).values()),
    ):
        assert {*settings["model"]} == {*ModelSettings.names()}


def rate_after(trainer):
    with trainer:
        return trainer.train()["learners"]["default_policy"]["lr"]


def test_a_run_that_began_with_a_constant_default_rate_keeps_it_until_it_is_given_another():
    shutil.copytree(RELEASED / "format2_recurrent_box", "run")
    assert rate_after(ray_rl.Trainer.restore("run", stop={})) == 0.001
    assert [rate_after(resume(stop={})) for _ in range(2)] == [0.001, 0.001]
    assert rate_after(resume(lr=0.01)) == 0.01


def test_a_run_that_began_with_a_falling_default_rate_keeps_it_until_it_is_given_another():
    shutil.copytree(RELEASED / "format4_recurrent_box", "run")
    rates = [rate_after(resume(stop={})) for _ in range(2)]
    assert rates == pytest.approx([1e-3 - 7e-4 * steps / 50_000 for steps in (128, 192)])
    assert rate_after(resume(lr=0.01)) == 0.01


@pytest.mark.parametrize("name", ["format4_recurrent_box", "format4_sac", "format4_self_play"])
def test_the_settings_that_began_a_released_run_find_it_beside_one_that_had_more(name):
    for folder in ("runs/plain", "runs/more"):
        shutil.copytree(RELEASED / name, folder)
    other = recorded("runs/more/run.json")
    other["settings"]["adam_beta1"] = 0.8
    Path("runs/more/run.json").write_text(json.dumps(other))
    for _ in range(2):  # the second time, it has been written in the current format
        with ray_rl.Trainer(recorded(RELEASED / name / "given.json") | {"stop": {}}, resume=True) as trainer:
            assert trainer.run_dir.name == "plain"


@pytest.mark.parametrize("name", ["recurrent_box", "dqn", "sac", "self_play"])
def test_a_released_tune_trial_goes_on_with_the_defaults_that_it_began_with(name):
    run = shutil.copytree(RELEASED / f"format4_{name}", Path("run").resolve())
    config = canonical(recorded(run / "given.json")) | {"stop": {}}
    trainer = ray_rl.Trainer(trial_start(config, run, "trial", None))
    assert_same_weights(weights_after(trainer, 2), recorded(run / "weights.json"))


@pytest.mark.parametrize("name", ["ppo", "filtered", "pqn", "dqn", "sac", "td3", "own_q"])
def test_a_new_run_from_a_released_checkpoint_starts_by_acting_and_valuing_alike(name):
    run = RELEASED / f"format4_{name}"
    given = {key: value for key, value in recorded(run / "given.json").items() if key != "model"}
    with ray_rl.Trainer(given, checkpoint=run) as trainer:
        policy = trainer.policy()
        trainer.train()
    obs = observation(policy.observation_space, 1)
    assert_close(policy.inspect(obs), ray_rl.load_policy(run).inspect(obs), 1e-6)


def test_self_play_alone_finds_a_released_run_that_left_its_model_out():
    former = RELEASED / "defaults/PPO_self_play"
    for folder in ("runs/plain", "runs/more"):
        Path(folder).mkdir(parents=True)
        shutil.copy(former / "run.json", folder)
    other = recorded(former / "run.json")
    other["settings"]["adam_beta1"] = 0.8
    Path("runs/more/run.json").write_text(json.dumps(other))
    with ray_rl.Trainer(recorded(former / "given.json"), resume=True) as trainer:
        assert (trainer.run_dir.name, trainer.config.model["fcnet_hiddens"]) == ("plain", [64, 64])


def test_a_released_run_keeps_its_pool_and_its_best_checkpoint():
    shutil.copytree(RELEASED / "format3_self_play", "run")
    before = checkpoint.read("run")
    resume(stop={}).close()
    assert list(checkpoint.read("run").pool) == list(before.pool) == ["past_0", "past_1", "past_2"]
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["best", "latest"]


def test_tunes_saved_experiments_find_their_classes():
    trial, ids = (pickle.loads(b"cray_rl.tune\n%s\n." % name) for name in (b"_Trial", b"_GymnasiumIds"))
    assert issubclass(ray_rl.trainable("PPO"), trial)
    assert ids({}).find("CartPole-v1") is None


@pytest.mark.parametrize("reference", ["ray_rl.modules.recurrent:GRU", {"$import": "ray_rl.modules.recurrent:GRU"}])
def test_stored_settings_that_name_a_moved_class_still_open(reference):
    shutil.copytree(RELEASED / "format1_tictactoe", "run")
    expected = actions("run")
    for file in Path("run").glob("**/*.json"):
        file.write_text(file.read_text().replace('"gru"', json.dumps(reference)))
    with pytest.raises(ray_rl.ConfigError, match=r"ray_rl\.modules\.cores:GRU"):
        actions("run")
    assert actions("run", trust_code=True) == expected
    with ray_rl.Trainer({"run_dir": "run"}, resume=True, trust_code=True) as resumed:
        assert resumed.train()["training_iteration"] == 3


@pytest.mark.parametrize("key", ["settings", "policies", "progress"])
@pytest.mark.parametrize("value", [None, {}, [3]])
def test_a_damaged_released_checkpoint_is_named(key, value):
    file = shutil.copytree(RELEASED / "format1_tictactoe", Path("run")) / "checkpoints/latest/checkpoint.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: value}))
    with pytest.raises(ray_rl.RayRLError, match=r"checkpoint\.json is damaged"):
        ray_rl.load_policy("run")


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_is_reported(run):
    shutil.copytree(run, "run")
    report(["run"])
    history = StoredRun.read(Path("run")).history
    assert [point["steps"] for point in history["training"]] == [old["timesteps_total"] for old in metrics_of("run")]
    assert '"iteration":1' in Path("run/index.html").read_text()
