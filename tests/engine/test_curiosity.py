"""Curiosity pays for what is new to an episode, whatever the env's units, and leaves the env's own scores alone."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import ray_rl
from benchmarks.objectives.mazes import Maze
from ray_rl.algorithms import DQN, PPO
from ray_rl.algorithms.novelty import beyond_the_usual, elliptical_bonuses, lasting_error
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.core.fragment import join
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.conftest import small
from tests.datasets import recorded
from tests.engine.test_dataset_replay import from_dataset
from tests.engine.test_hindsight import Judged
from tests.engine.test_parts import TINY, learner_of
from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter

CURIOUS = {"curiosity": True, **TINY}
LOOP = (0, 1, 2, 1, 1, 3, 0)


class Tour(Counter):
    """Visits the places of `LOOP` whatever it is told. Episode n ends with `prizes[n]`, or else with nothing."""

    observation_space = spaces.Discrete(4)

    def __init__(self, config=None):
        super().__init__({"lengths": [len(LOOP) - 1], **(config or {})})
        self.prizes = iter(self.config.get("prizes", ()))

    def observe(self):
        return LOOP[self.t]

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        prize = next(self.prizes, 0.0) if terminated or truncated else 0.0
        return obs, prize + self.config.get("wage", 0.0), terminated, truncated, {"cost": 1.0}


def taking(space):
    return type("Steered", (Tour,), {"action_space": space})


def test_for_one_hot_features_the_bonus_is_one_over_the_episodes_visits():
    features = np.eye(4)[list(LOOP * 2)][:, None]
    steps = np.r_[0:6, 7:13]
    first = (steps % 7 == 0)[:, None]
    bonuses = elliptical_bonuses(features[steps], features[steps + 1], first, np.zeros((1, 4, 4)), ridge=0.1)
    assert 1 / bonuses[:, 0] == pytest.approx([1.1, 1.1, 2.1, 3.1, 1.1, 2.1] * 2)


def test_the_bonus_is_that_of_the_episodes_whole_covariance():
    features = np.random.default_rng(0).standard_normal((9, 1, 3))
    first = (np.arange(8) == 0)[:, None]
    bonuses = elliptical_bonuses(features[:-1], features[1:], first, np.zeros((1, 3, 3)), ridge=0.5)
    seen, last = features[:-1, 0], features[-1, 0]
    distance = last @ np.linalg.solve(0.5 * np.eye(3) + seen.T @ seen, last)
    assert bonuses[-1, 0] == pytest.approx(distance / (1 + distance))


def test_rarity_is_an_error_that_lasts_while_something_changes():
    error = np.array([[3.0, 0], [1, 0], [0, 1], [-1, 0], [1, 1]])
    next_error = np.array([[6.0, 0], [1, 0], [1, 0], [1, 0], [1, 0]])
    assert lasting_error(error, next_error) == pytest.approx([6, 0, 0, 0, 0.5])
    assert lasting_error(*np.random.default_rng(0).standard_normal((2, 2000, 32))).mean() < 0.02 * 32**0.5


def test_what_is_usual_at_an_age_earns_nothing_so_going_on_is_neither_paid_nor_fined():
    age = np.tile(np.arange(1, 51), 2)
    explorer = np.repeat([0.1, -0.1], 50)
    assert beyond_the_usual(0.2 + 0.7 / age + explorer, age, 0.01) == pytest.approx(np.repeat([1, -1], 50))
    assert beyond_the_usual(0.2 + 0.7 / age, age, 0.01) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_a_runner_pays_more_for_each_new_place_than_for_any_old_one_however_the_episodes_are_cut(end):
    def extra(*lengths):
        rig = Rig(Tour, num_envs_per_env_runner=1, env_config={"end": end}, **CURIOUS)
        return join([rig.fragment(length) for length in lengths]).steps["extra"]

    whole = extra(12)
    bonus = whole["curiosity_bonus"].reshape(2, 6)
    assert bonus[0] == pytest.approx(bonus[1])
    assert bonus[0, [0, 1, 4]].min() > 0.7 > 0.5 > bonus[0, [2, 3, 5]].max()
    assert whole["curiosity_age"].ravel().tolist() == [1, 2, 3, 4, 5, 6] * 2
    for name, column in extra(1, 4, 3, 4).items():
        assert column == pytest.approx(whole[name], rel=1e-4)


def rewards_learned_from(trainer, parent, env, **settings):
    """Those of the first batch, once they are scaled."""
    seen = []

    class Watched(parent):
        def columns(self, fragment):
            seen.append(fragment.steps["reward"])
            return super().columns(fragment)

        def prepare(self, batch, actions, rng):
            seen.append(batch.get("reward"))
            return super().prepare(batch, actions, rng)

    trainer(env, algorithm=Watched, normalize_rewards=True, gamma=0.8, **TINY | settings).train()
    return seen[0]


@pytest.mark.parametrize(("parent", "settings"), [(PPO, {}), (DQN, {"n_step": 1})])
@pytest.mark.parametrize("unit", [1e-3, -1e5])
def test_the_bonus_has_one_size_beside_rewards_in_any_units(trainer, parent, settings, unit):
    def env():
        return TransformReward(Tour({"wage": 1.0}), lambda reward: unit * reward)

    plain = rewards_learned_from(trainer, parent, env, **settings)
    added = rewards_learned_from(trainer, parent, env, curiosity={"coeff": 0.5}, **settings) - plain
    assert added.mean() == pytest.approx(0, abs=1e-5)
    assert 0.5 < added.std() / (0.5 * 0.6) <= 2  # the episode's term has a spread of 1, and rarity's at most that
    in_plain_units = rewards_learned_from(trainer, parent, Tour, curiosity={"coeff": 0.5}, **settings)
    assert added == pytest.approx(in_plain_units, abs=1e-4)


def test_a_resume_takes_a_new_coeff(trainer):
    spreads = []

    class Watched(PPO):
        def columns(self, fragment):
            spreads.append(fragment.steps["reward"].std())
            return super().columns(fragment)

    run = trainer(Tour, algorithm=Watched, num_env_runners=0, **CURIOUS)
    run.train()
    saved = run.save()
    for coeff in (0.2, 0.6):
        trainer(Tour, checkpoint=saved, algorithm=Watched, curiosity={"coeff": coeff}).train()
    assert spreads[2] == pytest.approx(3 * spreads[1])
    assert spreads[1] > 0


def test_an_n_step_sum_that_an_ending_cuts_short_is_not_fined_for_it():
    rig = Rig(Tour, algorithm="DQN", num_envs_per_env_runner=1, gamma=0.5, n_step=3, **CURIOUS)
    batch = rig.buffer(60).draw(1, 1.0, np.random.default_rng(0))[1][0]
    batch["summed"]["curiosity_bonus"] = 0.4 * np.array([0, 1, 1.5, 1.75], np.float32)[batch["span"]]
    batch["next_inputs"] = batch["inputs"] = {"obs": {"obs": np.zeros_like(batch["span"])}}  # all equally rare
    assert set(batch["span"].ravel()) == {1, 2, 3}
    assert rig.learner._with_final_rewards(batch)["reward"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("env_config", "half_life", "share"),
    [
        ({}, 1, 1),
        ({"wage": -1.0}, 1, 0.5),  # only the first episode is unlike the one before
        ({"prizes": [0, 5, 0]}, 1, 0.25),
        ({"prizes": [1, -1, 1, -1]}, 1, 1 / 32),  # wins and losses of one size, and then the first with neither
        ({"prizes": [1, 2, 3, 4, 5]}, 2, 0.125),
        ({"prizes": [1, 2, 3, 4, 5]}, None, 1),
    ],
)
def test_the_weight_fades_only_with_episodes_that_teach_something(trainer, env_config, half_life, share):
    batches = {"num_env_runners": 0, "num_envs_per_env_runner": 1, "train_batch_size": 24, "minibatch_size": 24}
    run = trainer(Tour, env_config=env_config, curiosity={"half_life": half_life}, **batches)
    run.train()
    run = trainer(Tour, checkpoint=run.save(), env_config=env_config | {"prizes": env_config.get("prizes", [])[4:]})
    run.train()
    assert learner_of(run.train())["curiosity_share"] == pytest.approx(share)


def test_scores_and_the_models_inputs_have_the_envs_rewards_alone(trainer):
    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_reward": True}
    settings = {"env_config": {"wage": 2.0}, "curiosity": True, "model": model}
    result = trainer(Tour, **settings).train()
    assert result["env_runners"]["episode_return_mean"] == 12
    assert 0.5 < learner_of(result)["curiosity_bonus"] < 0.8
    steps = Rig(Tour, **settings).fragment(8).steps
    assert set(steps["reward"].ravel()) == {2}
    assert set(steps["inputs"]["prev_reward"].ravel()) == {0, 2}


def test_it_leaves_the_default_scaling_on_and_adds_nothing_when_it_is_off():
    rig = Rig(Counter, algorithm="DQN", curiosity=True)
    assert rig.module_spec.observation_filter == "RobustFilter"
    assert rig.plan.learner.policies["default_policy"].rewards.centred
    rig = Rig(Counter, algorithm="DQN", curiosity=False)
    assert "extra" not in rig.fragment(2).steps
    assert not any("curiosity" in name for name in rig.weights())


BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        *[(Tour, {"algorithm": name}) for name in ("APPO", "IMPALA", "A2C", "PQN", "APEX_DQN")],
        *[(taking(BOX), {"algorithm": name}) for name in ("PPO", "TD3", "SAC", "CrossQ")],
        (taking(spaces.MultiBinary(2)), {"algorithm": "PPO"}),
        (taking(spaces.MultiBinary(2)), {"algorithm": "DQN", "n_step": [1, 3], "prioritized_replay": True}),
        (taking(spaces.Dict(force=BOX, gear=spaces.Discrete(3))), {}),
        (Maze, {"env_config": {"image": True}}),
        (Maze, {"env_config": {"image": True}, "algorithm": "DQN"}),
        ("MiniGrid-Empty-5x5-v0", {}),
        (Tour, {"algorithm": "R2D2", "burn_in_len": 2}),
        (Tour, {"batch_mode": "complete_episodes"}),
        (Tour, {"constraints": {"cost": 3}}),
        (Judged, {"algorithm": "DQN", "hindsight": True}),
        ("CartPole-v1", {"gym_env_vectorize_mode": "vector_entry_point"}),
        (lambda: Comings(), {"model": {"critic_input": "all"}}),
        (lambda: Turns(), {"algorithm": "DQN"}),
        (lambda: Turns(), {"self_play": {"snapshot_interval": 1}}),
    ],
)
def test_it_learns_with(trainer, env, settings):
    run = trainer(env, **CURIOUS | {"num_env_runners": 0} | settings)
    run.train()
    for metrics in run.train()["learners"].values():
        assert 0 < metrics["curiosity_bonus"] < 1
        assert 0 < metrics["curiosity_loss"] < np.inf


@pytest.mark.parametrize("settings", [{}, {"algorithm": "DQN", "env_config": {"image": True}}])
def test_both_frameworks_learn_the_same(trainer, settings):
    losses = [learner_of(trainer(Maze, framework=name, **CURIOUS | settings).train()) for name in ("torch", "tf")]
    for name in ("curiosity_bonus", "curiosity_rarity", "curiosity_loss", "total_loss"):
        assert losses[0][name] == pytest.approx(losses[1][name], rel=1e-3)


def test_what_a_run_often_sees_stops_being_rare_and_a_resume_remembers_it(trainer):
    run = trainer(Tour, lr=0.01, num_env_runners=0, **CURIOUS)
    at_first, *_, at_last = (learner_of(run.train())["curiosity_rarity"] for _ in range(8))
    resumed = learner_of(trainer(Tour, checkpoint=run.save()).train())["curiosity_rarity"]
    assert max(at_last, resumed) < 0.2 * at_first


def test_a_checkpoint_goes_on_with_it_switched_on_or_off_and_acts_without_it(trainer):
    run = trainer(Tour, **TINY)
    run.train()
    for changes in ({"curiosity": {"coeff": 2}}, {}, {"curiosity": True}, {"curiosity": False}):
        run = trainer(Tour, checkpoint=run.save(), **changes)
        assert learner_of(run.train()).get("curiosity_share") == (None if changes == {"curiosity": False} else 1)
        assert ray_rl.load_policy(run.save()).act(0) in (0, 1)


def test_a_replay_that_has_no_bonuses_is_refused_and_one_that_has_may_drop_them(trainer):
    runs = [trainer(Tour, algorithm="DQN", curiosity=curious, **TINY) for curious in (False, True)]
    rows = [learner_of(run.train())["replay_size"] for run in runs]
    with pytest.raises(CheckpointError, match=r"lacks the extra column 'curiosity_.*checkpoint=PATH"):
        trainer(Tour, checkpoint=runs[0].save(), curiosity=True)
    for changes in ({}, {"curiosity": False}):
        assert learner_of(trainer(Tour, checkpoint=runs[1].save(), **changes).train())["replay_size"] > rows[1]


@pytest.mark.parametrize("algorithm", ["MARWIL", from_dataset(DQN)])
def test_a_dataset_is_refused(trainer, algorithm):
    with pytest.raises(ConfigError, match="curiosity would have no effect without exploring: training reads a dataset"):
        trainer(algorithm=algorithm, input=recorded(Counter(), episodes=6), curiosity=True)


@pytest.mark.parametrize(
    ("value", "problem"),
    [({"coef": 1}, r"curiosity\.coef.*Did you mean"), ({"coeff": -1}, r"curiosity\.coeff"), (0.5, "curiosity")],
)
def test_a_wrong_value_is_named(trainer, value, problem):
    with pytest.raises(ConfigError, match=problem):
        trainer(Tour, curiosity=value)


def test_a_users_own_setting_of_that_name_is_left_to_them(trainer):
    class OwnSettings(PPO.settings_type):
        curiosity: bool = False

    run = trainer(Tour, algorithm=type("Own", (PPO,), {"settings_type": OwnSettings}), **CURIOUS)
    assert run.config["curiosity"] is True
    assert "curiosity_bonus" not in learner_of(run.train())


def traces_in(folder, pool):
    return [json.loads(path.read_text())["steps"] for path in sorted(Path(folder).rglob(f"{pool}_*.json"))]


def test_a_trace_has_the_bonus_of_every_step_as_a_runner_pays_it(trainer, tmp_path):
    settings = {"num_envs_per_env_runner": 1, "lr": 1e-12, "seed": 0, **CURIOUS}
    run = trainer(Tour, record_env=True, evaluation_duration=1, run_dir=tmp_path / "run", **settings)
    paid = learner_of(run.train())["curiosity_bonus"]
    run.evaluate()
    (training, *_), (evaluation,) = (traces_in(tmp_path / "run", pool) for pool in ("training", "evaluation"))
    bonuses = [step["columns"]["curiosity_bonus"] for step in training]
    assert [step["columns"]["curiosity_bonus"] for step in evaluation] == pytest.approx(bonuses, abs=1e-5)
    assert [bonus > 0.6 for bonus in bonuses] == [True, True, False, False, True, False]
    assert np.mean(bonuses) == pytest.approx(paid, abs=0.03)

    evaluate_checkpoint(run.save(), {}, episodes=1, record=tmp_path / "later", trust_code=True)
    (later,) = traces_in(tmp_path / "later", "*")
    assert [step["reward"] for step in later] == [0] * 6


def test_each_agents_trace_has_its_own_bonuses(trainer, tmp_path):
    run = trainer(lambda: Comings(), record_env=True, evaluation_duration=1, run_dir=tmp_path / "run", **CURIOUS)
    run.evaluate()
    (steps,) = traces_in(tmp_path / "run", "evaluation")
    assert len(steps) == 4 + 10 + 4
    assert all(0 < step["columns"]["curiosity_bonus"] < 1 for step in steps)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_actors_and_two_learners_give_what_local_mode_does(trainer, ray_started, algorithm):
    settings = {"algorithm": algorithm, "env_config": {"prizes": [1, 2, 3]}, "num_env_runners": 1, **CURIOUS}
    runs = [trainer(Tour, **settings), trainer(Tour, local_mode=False, num_learners=2, **settings)]
    local, on_ray = ([learner_of(run.train()) for _ in range(2)][-1] for run in runs)
    assert on_ray["curiosity_share"] == local["curiosity_share"] < 1
    assert on_ray["curiosity_bonus"] == pytest.approx(local["curiosity_bonus"], rel=0.02)


@pytest.mark.slow
def test_a_tune_trial_takes_it_and_its_policy_exports_without_it(tmp_path):
    trial = ray_rl.trainable("PPO")(small({"env": "CartPole-v1", "run_dir": str(tmp_path), **CURIOUS}))
    trial.train()
    trial.save_checkpoint(str(tmp_path / "saved"))
    trial.load_checkpoint(str(tmp_path / "saved"))
    assert learner_of(trial.train())["curiosity_bonus"] > 0
    trial.stop()
    assert invoke("export", str(tmp_path / "saved"), str(tmp_path / "policy.onnx")).exit_code == 0
    assert b"curiosity" not in (tmp_path / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    obs = np.array([0, 1, 0.1, -1], np.float32)
    (action,) = session.run(None, {session.get_inputs()[0].name: obs[None]})[0]
    assert action == ray_rl.load_policy(tmp_path / "saved").act(obs)


@pytest.mark.slow
def test_ppo_finds_the_end_of_a_maze_past_a_screen_of_noise(tmp_path):
    stop = {"env_runners/episode_return_mean": 0.5, "num_env_steps_sampled_lifetime": 400_000}
    config = {"env": Maze, "env_config": {"screen": "near"}, "curiosity": True, "stop": stop, "confirm_best": False}
    with ray_rl.Trainer(config | {"local_mode": True, "seed": 0, "run_dir": tmp_path}) as run:
        assert run.fit()["env_runners"]["episode_return_mean"] >= 0.5
