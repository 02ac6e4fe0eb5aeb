"""Baselines, in every form of a contestant."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.multi_agent_envs import Opposites, Turns, Unlike
from tests.scripted import Target
from tests.training.evaluation.dice import Dice, highest, luck, vector_of_dice, with_action_0
from tests.training.test_self_play import HighCard

SEEDS = [1, 2, 3, 4, 5]
LUCK = sum(map(luck, SEEDS)) / len(SEEDS)
BY_AGENT = {"policies": ["A", "B", "C"]}


class Climber:
    """Plays 0, 1 and 2 in each episode."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return self.steps - 1


def baseline(run):
    (only,) = run.evaluate()["baselines"].values()
    return only


@pytest.mark.parametrize(
    ("contestant", "gain"),
    [
        (highest, 6),
        ("tests.training.evaluation.dice:highest", 6),
        (lambda obs, stake=1: stake, 3),
        (lambda obs, legal: legal.sum() - 1, 6),
        (lambda obs, mask=None: len(mask) - 1, 6),
        (Climber, 3),
        (Climber(), 3),
    ],
)
def test_a_heuristic_earns_what_its_actions_add_to_the_same_luck(trainer, contestant, gain):
    run = with_action_0(trainer(Dice, baselines={"rule": contestant}, evaluation_scenarios=SEEDS))
    scores = baseline(run)
    assert scores["episode_return_mean"] == pytest.approx(LUCK + gain)
    assert (scores["episode_len_mean"], scores["num_episodes"]) == (3, 5)
    assert scores["lead"] == scores["lead_low"] == scores["lead_high"] == -gain


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_random_honours_masks_and_plays_a_vector_env_as_it_does_single_ones(trainer, mode):
    options = {"legal": [0, 1, 1], "ragged": True}
    settings = {"baselines": {"chance": "random"}, "num_envs_per_env_runner": 3, "info_metrics": {"stake": "mean"}}
    single = baseline(trainer(Dice, env_config=options, **settings))
    assert baseline(trainer(vector_of_dice, env_config=options | {"mode": mode}, **settings)) == single
    assert 1 < single["stake_mean"] < 2


def test_random_does_not_draw_what_the_env_draws(trainer):
    class Secret(Dice):
        def reset(self, *, seed=None, options=None):
            self.secret = np.random.default_rng(seed).integers(3)
            return super().reset(seed=seed)

        def step(self, action):
            return self.roll("step"), float(action == self.secret), True, False, {}

    scores = baseline(trainer(Secret, baselines={"chance": "random"}, evaluation_duration=100))
    assert 0.2 < scores["episode_return_mean"] < 0.5


def test_a_heuristic_sees_observations_behind_the_wrappers_and_unscaled_and_cannot_spoil_them(trainer, caplog):
    seen = []

    def rule(observation):
        seen.append(observation.copy())
        observation[...] = 0
        return 0

    wrappers = [{"frame_stack": {"num_frames": 2}}]
    run = trainer(Dice, env_wrappers=wrappers, baselines={"rule": rule}, evaluation_scenarios=[1])
    run.train()
    assert baseline(run)["paired"]
    assert seen[-1].size == 2
    assert seen[-3].ravel()[-1] + seen[-1].sum() == luck(1)


@pytest.mark.parametrize(
    "other",
    [
        {"algorithm": "DQN", "model": {"fcnet_hiddens": [7]}},
        {"model": {"use_lstm": True}, "observation_filter": "NoFilter"},
    ],
)
def test_a_checkpoint_a_run_or_a_policy_of_another_kind_scores_what_it_does_itself(trainer, other):
    same = {"evaluation_scenarios": SEEDS, "evaluation_config": {"explore": True}}
    with trainer(Dice, **same, **other, confirm_best=False) as first:
        first.train()
        own = first.evaluate()["env_runners"]
        contestants = {"saved": first.save(), "run": first.run_dir, "policy": first.policy()}
    results = trainer(Dice, baselines=contestants, **same).evaluate()["baselines"]
    for name in contestants:
        for key in "episode_return_mean", "episode_return_min", "episode_return_max":
            assert results[name][key] == own[key]


@pytest.mark.parametrize(
    ("contestant", "error", "message"),
    [
        (lambda obs: 1 / 0, ConfigError, "(?s)the baseline 'rule' failed.*ZeroDivisionError"),
        (lambda obs: 0, ConfigError, r"the baseline 'rule' chose 0, but the legal actions are \[1, 2\]"),
        (lambda: 0, ConfigError, "(?s)the baseline 'rule' failed.*positional argument"),
        (dict, ConfigError, "baselines.rule should be random, a function"),
        (3, ConfigError, "baselines gives 'rule' 3"),
        ("tests.training.evaluation.dice:higest", ConfigError, "baselines.rule: .* Did you mean 'highest'"),
        ("randon", CheckpointError, "the baseline 'rule': there is no checkpoint.* random"),
    ],
)
def test_a_wrong_contestant_is_named_at_start_up(trainer, contestant, error, message):
    with pytest.raises(error, match=message):
        trainer(Dice, env_config={"legal": [0, 1, 1]}, baselines={"rule": contestant})


def test_an_illegal_action_later_in_an_episode_names_the_contestant(trainer):
    run = trainer(Dice, env_config={"ragged": True}, baselines={"climber": Climber})
    with pytest.raises(ConfigError, match="the baseline 'climber' chose 3, but the legal actions are"):
        run.evaluate()


def test_a_policy_of_other_spaces_or_wrappers_is_refused_by_name(trainer):
    with pytest.raises(ConfigError, match=r"the baseline 'old': Dice has the action space Discrete\(3\)"):
        trainer(Dice, baselines={"old": trainer(Target).save()})

    class Halved(gym.ObservationWrapper):
        def observation(self, observation):
            return observation / 2

    halved = trainer(Dice, env_wrappers=[Halved]).save()
    with pytest.raises(ConfigError, match=r"the baseline 'old': it learned behind the env_wrappers \[.*Halved"):
        trainer(Dice, baselines={"old": halved})
    assert baseline(trainer(Dice, baselines={"old": halved}, env_wrappers=[Halved]))["lead"] == 0
    assert baseline(trainer(Dice, baselines={"old": halved}, evaluation_config={"env_wrappers": []}))["paired"]


def test_baselines_play_once_and_again_when_evaluations_envs_are_changed(trainer):
    steps = []

    def rule(observation):
        steps.append(observation)
        return 2

    run = trainer(Dice, baselines={"rule": rule}, evaluation_scenarios=SEEDS, evaluation_interval=1)
    steps.clear()
    for _ in range(2):
        assert run.train()["evaluation"]["baselines"]["rule"]["episode_return_mean"] == pytest.approx(LUCK + 6)
        run.call_envs("set_wrapper_attr", "tax", 5)  # these are training's
    assert len(steps) == 15

    def raise_tax(runner):
        for env in runner.env.envs:
            env.unwrapped.tax = 10

    run.eval_env_runner_group.foreach_env_runner(raise_tax)
    assert run.train()["evaluation"]["baselines"]["rule"]["episode_return_mean"] == pytest.approx(LUCK + 6 - 30)


def test_a_run_can_stop_at_a_lead_and_its_results_are_written(trainer, local_mode):
    run = trainer(
        Dice,
        local_mode=local_mode,
        num_env_runners=0,
        evaluation_interval=1,
        evaluation_num_env_runners=2,
        evaluation_scenarios=SEEDS,
        evaluation_config={"record_env": True},
        baselines={"rule": lambda obs: 2, "chance": "random", "old": with_action_0(trainer(Dice)).policy()},
        stop={"evaluation/baselines/rule/lead_low": -100, "training_iteration": 5},
    )
    assert run.fit(verbose=False)["training_iteration"] == 1
    written = json.loads((run.run_dir / "metrics.jsonl").read_text())["evaluation"]
    assert written["baselines"]["rule"]["episode_return_mean"] == pytest.approx(LUCK + 6)
    assert written["baselines"]["old"]["episode_return_mean"] == pytest.approx(LUCK)
    assert len(list(run.run_dir.glob("videos/*.mp4"))) == 1


def test_a_restore_keeps_the_baselines_that_it_can_and_says_which_it_cannot(trainer, caplog):
    old = trainer(Dice).save()
    run = trainer(Dice, baselines={"chance": "random", "old": old, "rule": lambda obs: 2})
    before = run.evaluate()["baselines"]
    path = run.save()
    assert trainer(checkpoint=path, trust_code=True).evaluate()["baselines"] == {
        name: before[name] for name in ("chance", "old")
    }
    assert "goes on without its baseline 'rule'" in caplog.text
    again = trainer(Dice, checkpoint=path, baselines={"rule": highest, "old": None})
    assert again.evaluate()["baselines"] == {name: before[name] for name in ("chance", "rule")}
    with pytest.raises(ConfigError, match=r"name places to read.*baselines\.old"):
        trainer(Dice, checkpoint=path)


def test_code_that_a_stored_baseline_names_is_imported_only_with_consent(trainer, monkeypatch):
    Path("my_rules.py").write_text("def rule(observation):\n    return 1\n")
    monkeypatch.syspath_prepend(Path.cwd())
    path = trainer("CartPole-v1", baselines={"env_config": "my_rules:rule"}).save()
    del sys.modules["my_rules"]
    ray_rl.load_policy(path)
    evaluate_checkpoint(path, {}, episodes=1)
    with pytest.raises(ConfigError, match=r"baselines\.\w+ \(my_rules:rule\).*trust_code"):
        trainer(checkpoint=path)
    assert "my_rules" not in sys.modules
    assert baseline(trainer(checkpoint=path, trust_code=True))["episode_len_mean"] < 12
    del sys.modules["my_rules"]


@pytest.mark.parametrize("setting", ["baselines={chance: random}", "evaluation_scenarios=[1]"])
def test_the_command_line_refuses_what_only_evaluation_would_play(setting):
    refused = invoke("train", "env=CartPole-v1", setting, "--local")
    assert "would have no effect without an evaluation_interval" in refused.stderr


def test_a_script_is_told_that_only_evaluate_plays_them(trainer, caplog):
    trainer(Dice, baselines={"chance": "random"}, evaluation_interval=0)
    assert "played only by" not in caplog.text
    trainer(Dice, baselines={"chance": "random"})
    assert "baselines are played only by trainer.evaluate()" in caplog.text


def test_a_heuristic_plays_every_agent_that_learns(trainer):
    def rule(observation):
        return int(observation[0] == 1)  # B's action is 1

    scores = baseline(with_action_0(trainer(Opposites, baselines={"rule": rule})))
    assert scores["agent_episode_returns_mean"] == {"A": 4, "B": 10, "C": 4}
    assert scores["lead"] == -10
    for env in Unlike, Turns:
        assert baseline(trainer(env, baselines={"chance": "random"}))["lead"] == 0


def test_opponents_and_frozen_policies_stay_and_their_returns_do_not_count(trainer):
    policies = {"A": {}, "B": {"scripted": lambda obs, mask: 1}, "C": {}}
    multiagent = {"policies": policies, "policies_to_train": ["A"]}
    scores = baseline(with_action_0(trainer(Opposites, multiagent=multiagent, baselines={"rule": lambda obs: 1})))
    assert scores["module_episode_returns_mean"] == {"A": 0, "B": 10, "C": 4}
    assert scores["lead"] == 4


def test_a_checkpoint_may_divide_the_agents_among_its_policies_in_another_way(trainer):
    shared = trainer(Opposites)
    each = trainer(Opposites, multiagent=BY_AGENT, seed=3)
    for one, other in (shared, each), (each, shared), (each, each):
        settings = {"multiagent": BY_AGENT} if one is each else {}
        scores = baseline(trainer(Opposites, baselines={"other": other.save()}, **settings))
        assert scores["agent_episode_returns_mean"] == other.evaluate()["env_runners"]["agent_episode_returns_mean"]
    with pytest.raises(ConfigError, match=r"'other': it has the policies \['A', 'B', 'C'\], but must play for"):
        trainer(HighCard, baselines={"other": each.save()})


def test_in_self_play_a_baseline_takes_mains_seats_against_the_same_opponents(trainer):
    self_play = {"opponents": {"middle": lambda obs, mask: 1}}
    earlier = with_action_0(trainer(HighCard, self_play=True))
    earlier.train()
    contestants = {"high": highest, "earlier": with_action_0(earlier).save()}
    results = with_action_0(trainer(HighCard, self_play=self_play, baselines=contestants)).evaluate()["baselines"]
    assert (results["high"]["opponents"]["middle"]["win_rate"], results["high"]["lead"]) == (1, -2)
    assert (results["earlier"]["opponents"]["middle"]["loss_rate"], results["earlier"]["lead"]) == (1, 0)


def test_callbacks_measure_a_baselines_episodes_apart_from_the_policys(trainer):
    class Stakes(ray_rl.Callbacks):
        def on_episode_end(self, episode):
            return {"stake": episode.info["stake"]}

    def log_stake(*, episode, metrics_logger, **_):
        metrics_logger.log_value("highest_stake", episode.get_infos(-1)["stake"], reduce="max")

    run = trainer(Dice, baselines={"rule": highest}, callbacks=[Stakes, {"on_episode_end": log_stake}])
    result = with_action_0(run).evaluate()
    assert result["baselines"]["rule"]["custom_metrics"]["stake_mean"] == 2
    assert result["env_runners"]["custom_metrics"]["stake_mean"] == result["env_runners"]["highest_stake"] == 0


@pytest.mark.slow
@pytest.mark.usefixtures("ray_started")
def test_a_trial_of_tune_reports_its_baselines(trainer, tmp_path):
    from ray import tune

    with_action_0(trainer(Dice)).save("old")
    config = {"env": Dice, "num_env_runners": 0, "evaluation_num_env_runners": 0, "train_batch_size": 64}
    config |= {"evaluation_interval": 1, "evaluation_scenarios": SEEDS}
    config["baselines"] = {"rule": lambda obs: 2, "old": str(tmp_path / "old")}
    run_config = tune.RunConfig(storage_path=str(tmp_path / "tune"), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner(ray_rl.trainable("PPO"), param_space=config, run_config=run_config).fit()
    scores = result.metrics["evaluation"]["baselines"]
    assert scores["rule"]["episode_return_mean"] == pytest.approx(LUCK + 6)
    assert scores["old"]["episode_return_mean"] == pytest.approx(LUCK)


@pytest.mark.slow
@pytest.mark.usefixtures("ray_started")
def test_under_tune_a_baselines_relative_path_is_the_launching_scripts(trainer, tmp_path, monkeypatch):
    with_action_0(trainer(Dice)).save("old")
    monkeypatch.setenv("TUNE_ORIG_WORKING_DIR", str(tmp_path))
    config = {"env": Dice, "local_mode": True, "run_dir": "runs", "train_batch_size": 64}
    config |= {"evaluation_interval": 1, "evaluation_scenarios": SEEDS, "baselines": {"old": "old"}}
    trial = ray_rl.trainable("PPO")(config)
    monkeypatch.chdir(trial.logdir)
    scores = trial.train()["evaluation"]["baselines"]
    trial.stop()
    assert scores["old"]["episode_return_mean"] == pytest.approx(LUCK)
