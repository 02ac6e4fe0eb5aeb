"""Policies: who shares one, each one's own settings, frozen ones, and ones from checkpoints."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl import ConfigError
from ray_rl.core.errors import CheckpointError
from ray_rl.env_runners.sampling.mapping import PolicyMapping
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.helpers import arrays_of, assert_close
from tests.multi_agent_envs import SPACE, Comings, Opposites, Turns, Unlike

TWO = {"policies": {"b", "rest"}, "policy_mapping_fn": lambda agent: "b" if agent == "B" else "rest"}
TABLE = {"policies": ["b", "rest"], "policy_mapping_fn": {"A": "rest", "B": "b", "C": "rest"}}
WHOLE_EPISODES = {"train_batch_size": 80}


def returns(result):
    return result["env_runners"]["module_episode_returns_mean"]


def test_agents_with_equal_spaces_share_the_default_policy(trainer, local_mode):
    result = trainer(Comings, local_mode=local_mode, evaluation_interval=1, **WHOLE_EPISODES).train()
    assert (result["timesteps_total"], result["episodes_total"], result["episode_reward_mean"]) == (80, 8, 504)
    assert returns(result) == returns(result["evaluation"]) == result["policy_reward_mean"] == {"default_policy": 168}


def test_agents_with_different_spaces_get_policies_named_after_the_first_with_no_padding(trainer, framework):
    run = trainer(Unlike, framework=framework, observation_filter="MeanStdFilter", **WHOLE_EPISODES)
    result = run.train()
    assert (returns(result), list(result["learners"])) == ({"A": 202, "B": 100}, ["A", "B"])
    kernels = [arrays_of(run.save(), policy=name)["weights/policy/tokenizer/0/kernel"] for name in "AB"]
    assert [len(kernel) for kernel in kernels] == [2, 11]
    assert ray_rl.load_policy(run.save(), policy_id="B").act(3).shape == (3,)
    assert returns(evaluate_checkpoint(run.run_dir, {}, trust_code=True)) == {"A": 202, "B": 100}
    with pytest.raises(ConfigError, match=r"policy_id should be one of \['A', 'B'\]"):
        ray_rl.load_policy(run.save())


def test_separate_policies_learn_opposite_things_with_their_own_settings(trainer, framework):
    policies = {"b": {"model": {"use_lstm": True, "lstm_cell_size": 8}, "lr": 0.02, "num_sgd_iter": 5}, "rest": None}
    run = trainer(Opposites, framework=framework, multiagent=TABLE | {"policies": policies}, lr=0.01, gamma=0.0)
    for _ in range(6):
        learners = run.train()["learners"]
    assert [(each["lr"], each["num_optimizer_steps_lifetime"]) for each in learners.values()] == [
        (0.02, 30),
        (0.01, 12),
    ]
    assert returns(run.evaluate()) == {"b": 10, "rest": 4}
    assert [bool(arrays_of(run.save(), "weights/policy/core", name)) for name in ("b", "rest")] == [True, False]


@pytest.mark.parametrize(
    "mapping",
    [
        lambda agent_id: agent_id,
        lambda agent_id, episode: agent_id if episode.id_ >= 0 else None,
        lambda agent_id, episode, worker, **kwargs: agent_id if worker.worker_index == 1 else None,
        lambda agent_id, *args, **kwargs: agent_id,
        lambda agent_id, episode=None, worker=None: agent_id if episode.episode_id >= 0 else None,
        lambda agent_id, bound="": agent_id + bound,
        "builtins:str",
        None,
    ],
)
def test_a_mapping_function_may_take_the_agent_id_alone_or_more(trainer, mapping):
    run = trainer(Comings, num_env_runners=1, policies={"A", "B", "C"}, policy_mapping_fn=mapping)
    assert returns(run.train()) == {"A": 4, "B": 100, "C": 400}


@pytest.mark.parametrize("mapping", [lambda agent, episode: "ab"[episode.id_ % 2], lambda agent: random.choice("ab")])
def test_a_mapping_may_change_between_episodes_but_holds_within_one(trainer, mapping):
    result = trainer(
        Turns, multiagent={"policies": ["a", "b"], "policy_mapping_fn": mapping}, train_batch_size=400
    ).train()
    assert returns(result) == {"a": 5, "b": 5}


def test_evaluation_may_have_its_own_mapping(trainer):
    alone = {"multiagent": {"policy_mapping_fn": lambda agent: "b"}}
    evaluation = trainer(Comings, multiagent=TWO, evaluation_config=alone).evaluate()
    assert (returns(evaluation)["b"], np.isnan(returns(evaluation)["rest"])) == (168, True)


def test_policies_may_be_rllibs_tuples_also_with_spaces_that_are_dicts_over_agents(trainer):
    env = Unlike()
    over_agents = [
        spaces.Dict({agent: get(agent) for agent in "ABC"}) for get in (env.observation_space, env.action_space)
    ]
    policies = {
        "b": (None, *over_agents, {"gamma": 0.5}),
        "rest": (None, SPACE, spaces.Discrete(2), {}),
        "idle": (None, SPACE, spaces.Discrete(5), None),
    }
    run = trainer(Unlike, multiagent=TABLE | {"policies": policies})
    learners = run.train()["learners"]
    assert [each["num_optimizer_steps_lifetime"] for each in learners.values()] == [2, 2, 0]
    assert trainer(checkpoint=run.save(), env=Unlike).train()["training_iteration"] == 2


@pytest.mark.parametrize(
    ("multiagent", "message"),
    [
        (
            {"policies": ["one"]},
            r"agent 'B' has the observation space Discrete\(11\), but agent 'A' has Box\(0.0, 1000.0",
        ),
        ({"policies": ["x", "y"]}, "policy_mapping_fn must say which agent uses which"),
        (
            TWO | {"policies": ["b", "reste"]},
            "gives agent 'A' 'rest', which is not among the policies. Did you mean 'reste'",
        ),
        ({"policy_mapping_fn": {"A": "a"}}, "has no policy for agent 'B'"),
        ({"policy_mapping_fn": lambda agent: 1 / 0}, "(?s)failed for agent 'A'.*ZeroDivisionError"),
        (TWO | {"policies_to_train": ["c"]}, "has 'c', which is not among"),
        (TWO | {"policies_to_train": []}, "nothing would learn"),
        (TWO | {"policies": ["b", "rest", "idle"]}, "no agent uses the policy 'idle'"),
        (TWO | {"policies": {"b": (dict, None, None, {}), "rest": None}}, "gives 'b' a policy class"),
        (
            TWO | {"policies": {"b": (None, SPACE, None, {}), "rest": None}},
            "agent 'B' of Unlike has the observation space",
        ),
        (TWO | {"policies": {"b": {"num_env_runners": 1}, "rest": None}}, "cannot have its own 'num_env_runners'"),
        (TWO | {"policies": {"b": {"gamma": 2}, "rest": None}}, "multiagent.policies.b: gamma should be"),
        (TWO | {"policies": {"b": {"lr": 1}, "rest": None}, "policies_to_train": ["rest"]}, "the policy is frozen"),
        ({"policy_mapping_fn": lambda agent: None}, "gives agent 'A' None"),
        ({"polices": ["a"]}, "unknown setting 'multiagent.polices'. Did you mean 'policies'"),
    ],
)
def test_a_casting_that_cannot_work_is_refused_at_start_up(trainer, tmp_path, multiagent, message):
    with pytest.raises(ConfigError, match=message):
        trainer(Unlike, multiagent=multiagent)
    assert not list(tmp_path.iterdir())


def test_a_frozen_opponent_from_a_checkpoint_stays_bit_identical(trainer, framework):
    earlier = trainer(Comings, model={"core": "gru"}, observation_filter="MeanStdFilter")
    earlier.train()
    past = {"checkpoint": earlier.save("past")}
    multiagent = TABLE | {"policies": {"b": past, "rest": past}, "policies_to_train": ["rest"]}
    run = trainer(Comings, framework=framework, multiagent=multiagent)
    assert_close(arrays_of(run.save(), policy="rest"), arrays_of("past"), 0)
    assert [list(run.train()["learners"]) for _ in range(2)] == [["rest"]] * 2
    assert_close(arrays_of(run.save(), policy="b"), arrays_of("past"), 0)
    live = arrays_of(run.save(), policy="rest")
    assert (live["weights/value_head/bias"] != arrays_of("past")["weights/value_head/bias"]).all()

    frozen = arrays_of("past")
    shutil.rmtree("past")  # the run's own checkpoint is whole without it
    restored = trainer(checkpoint=run.save(), env=Comings).save()
    assert_close((arrays_of(restored, policy="b"), arrays_of(restored, policy="rest")), (frozen, live), 0)
    newer = {"policies": {"b": {"checkpoint": run.save(), "policy_id": "rest"}}}
    assert_close(arrays_of(trainer(checkpoint=run.save(), env=Comings, multiagent=newer).save(), policy="b"), live, 0)


def test_a_restore_must_have_the_checkpoints_policies(trainer):
    with pytest.raises(CheckpointError, match="the checkpoint has the policy 'default_policy', but this run has only"):
        trainer(checkpoint=trainer(Comings).save(), env=Comings, multiagent=TWO)


def test_a_lambda_and_integer_agent_ids_save_act_and_evaluate_and_a_restore_asks_for_the_lambda(trainer):
    multiagent = {"policies": {"p0", "p1"}, "policy_mapping_fn": lambda agent: f"p{agent % 2}"}
    run = trainer("tests.multi_agent_envs:Comings", env_config={"agents": (0, 1, 2)}, multiagent=multiagent)
    run.train()
    path = run.save()
    assert ray_rl.load_policy(path, policy_id="p1").act([1, 0]) in (0, 1)
    assert returns(evaluate_checkpoint(run.run_dir, {}, trust_code=True)) == {"p0": 202, "p1": 100}
    with pytest.raises(ConfigError, match=r"multiagent.policy_mapping_fn \(<lambda>\)"):
        trainer(checkpoint=path, trust_code=True)
    again = {"policy_mapping_fn": multiagent["policy_mapping_fn"]}
    assert trainer(checkpoint=path, trust_code=True, multiagent=again).train()["training_iteration"] == 2


@pytest.mark.slow
def test_one_seed_gives_equal_weights_locally_and_on_ray(trainer):
    multiagent = {
        "policies": ["a", "b"],
        "policy_mapping_fn": lambda agent, episode: "ab"[(episode.id_ + len(agent)) % 2],
    }
    runs = [
        trainer("tictactoe_v3", multiagent=multiagent, model={"use_lstm": True}, local_mode=m) for m in (True, False)
    ]
    for run in runs * 3:
        run.train()
    for policy in "ab":
        assert_close(arrays_of(runs[0].save(), policy=policy), arrays_of(runs[1].save(), policy=policy), 0)


def test_an_endless_game_ends_at_the_cap(trainer):
    run = trainer(Turns, env_config={"order": "ab" * 500}, evaluation_max_episode_steps=6, evaluation_duration=3)
    scores = run.evaluate()["env_runners"]
    assert (scores["episode_len_mean"], scores["num_episodes_capped"], scores["episode_return_mean"]) == (6, 3, 12)


def test_the_best_checkpoint_is_the_trained_policys_best(trainer):
    with trainer(Comings, multiagent=TABLE | {"policies_to_train": ["b"]}, evaluation_interval=1) as run:
        run.train()
    metric = "evaluation/env_runners/module_episode_returns_mean/b"
    assert checkpoint.read(run.run_dir / "checkpoints/best").score == {"metric": metric, "value": 100}


@pytest.mark.parametrize(
    "mapping",
    [
        lambda agent, episode: "usual" if episode.id_ % 100 < 80 else "rare",
        lambda agent, episode, worker: "rare" if worker.worker_index == 2 else "usual",
    ],
)
def test_a_mapping_by_episode_or_worker_has_all_its_policies_found_and_no_stored_table(trainer, mapping):
    run = trainer(Turns, policy_mapping_fn=mapping, train_batch_size=400)
    assert returns(run.train()) == {"rare": 5, "usual": 5}
    with pytest.raises(ConfigError, match=r"policy_mapping_fn \(<lambda>\)"):
        evaluate_checkpoint(Path(run.save()), {}, trust_code=True)


def test_evaluating_keeps_a_general_rule_and_merges_changes_into_a_table(trainer):
    shared = Path(trainer(Turns, policies=["shared"]).save())
    assert returns(evaluate_checkpoint(shared, {"env_config": {"order": "abc"}}, trust_code=True)) == {"shared": 3}
    changes = {"multiagent": {"policy_mapping_fn": {"C": "b"}}}
    assert returns(evaluate_checkpoint(Path(trainer(Comings, multiagent=TWO).save()), changes, trust_code=True)) == {
        "b": 250,
        "rest": 4,
    }


def test_a_restore_can_freeze_a_policy_that_has_its_own_rate(trainer):
    path = trainer(Comings, multiagent=TABLE | {"policies": {"b": {"lr": 0.1}, "rest": {"checkpoint": None}}}).save()
    assert list(trainer(checkpoint=path, env=Comings, policies_to_train=["rest"]).train()["learners"]) == ["rest"]


def test_settings_that_reach_no_policy_or_agent_are_not_passed_over(trainer, caplog):
    loaded = {"one": {"checkpoint": trainer(Comings).save()}}
    with pytest.raises(ConfigError, match="model would have no effect: every policy keeps its checkpoint's"):
        trainer(Comings, policies=loaded, model={"use_lstm": True})
    with pytest.raises(ConfigError, match="no agent that Comings lists uses a policy that is trained"):
        trainer(Comings, policies=["x", "y"], policy_mapping_fn=dict.fromkeys("ABCD", "x"), policies_to_train=["y"])
    assert "names the agent 'D'" in caplog.text


def test_a_mapping_that_hashes_the_episode_varies_with_it(trainer):
    mapping = {"policies": ["a", "b"], "policy_mapping_fn": lambda agent, episode: "ab"[hash(episode) % 2]}
    learners = trainer(Comings, multiagent=mapping, train_batch_size=256).train()["learners"]
    assert all(metrics["num_optimizer_steps_lifetime"] for metrics in learners.values())
    assert {PolicyMapping(mapping["policy_mapping_fn"], [])("A", episode, 1) for episode in (4, 5)} == {"a", "b"}


def test_agents_whose_choices_start_at_different_numbers_cannot_share_a_policy(trainer):
    class Shifted(Comings):
        def observation_space(self, agent):
            return spaces.Discrete(3, start=int(agent == "B"))

    with pytest.raises(ConfigError, match=r"cannot share the policy 'all'.*Discrete\(3, start=1\)"):
        trainer(Shifted, multiagent={"policies": ["all"]})
