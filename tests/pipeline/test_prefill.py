"""`input` fills a replay before envs do. Recorded observations begin at 100 here, and the env's at 0."""

import shutil
import time

import numpy as np
import pandas
import pytest
import ray
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms import DQN
from ray_rl.resolver.unscheduled import refuse_unscheduled_evaluation
from ray_rl.rllib.settings.experiments import experiments_in
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.algorithms.test_matrix import env_for
from tests.datasets import recorded
from tests.engine.test_hooks import watching
from tests.engine.test_parts import TINY, extended, learner_of
from tests.external.callers import free_port
from tests.helpers import arrays_of
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, Target


def logged(episodes=8, **config):
    return recorded(Counter({"offset": 100} | config), episodes=episodes)


def joined(batches, *path):
    columns = []
    for column in batches:
        for key in path:
            column = column[key]
        columns.append(column)
    return np.concatenate(columns, None)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_recorded_and_fresh_steps_each_have_their_own_n_step_returns(trainer, end, prioritized):
    batches = []
    algorithm = extended(DQN, watching(batches))
    settings = {"gamma": 0.5, "n_step": 3, "prioritized_replay": prioritized}
    trainer(Counter, algorithm=algorithm, input=logged(end=end), **settings, **TINY).train()
    seen = joined(batches, "inputs", "obs", "obs")
    assert set(seen) == {*range(5), *range(100, 105)}
    steps = np.minimum(5 - seen % 100, 3)
    ends = (seen % 100 + steps == 5) & ((seen < 100) | (end == "terminated"))
    assert np.allclose(joined(batches, "reward"), 2 - 2 * 0.5**steps)
    assert np.allclose(joined(batches, "discount"), np.where(ends, 0, 0.5**steps))
    assert np.array_equal(joined(batches, "next_inputs", "obs", "obs")[~ends], (seen + steps)[~ends])


def test_an_extension_that_asks_for_final_observations_gets_the_recorded_ones(trainer):
    batches = []
    watcher = type("Finals", (watching(batches),), {"final_observations": True})
    result = trainer(Counter, algorithm=extended(DQN, watcher), input=logged(), n_step=1, **TINY).train()
    seen = joined(batches, "inputs", "obs", "obs")
    assert 104 in seen
    assert np.array_equal(joined(batches, "next_inputs", "obs", "obs"), seen + 1)
    assert learner_of(result)["replay_size"] == 48 + 64 + 12


@pytest.mark.parametrize(("episodes", "updates"), [(0, 4), (4, 6), (8, 8)])
def test_recorded_steps_count_towards_the_warm_up_and_not_as_env_steps(trainer, episodes, updates):
    data = {"input": logged(episodes)} if episodes else {}
    result = trainer(Counter, algorithm="DQN", epsilon=[[0, 1.0], [128, 0.0]], **data, **TINY).train()
    learner = learner_of(result)
    assert (result["num_env_steps_sampled_lifetime"], result["env_runners"]["num_episodes_lifetime"]) == (64, 12)
    assert (learner["num_optimizer_steps_lifetime"], learner["replay_size"]) == (updates, 64 + 5 * episodes)
    assert learner["epsilon"] == 0.5


def test_the_replay_has_room_for_the_dataset_besides_buffer_size(trainer):
    run = trainer(Counter, algorithm="DQN", input=logged(20, end="truncated"), buffer_size=64, **TINY)
    assert [learner_of(run.train())["replay_size"] for _ in range(2)] == [120 + 64] * 2


def test_recorded_steps_are_counted_in_the_statistics_once(trainer):
    settings = {"input": logged(lengths=[100]), "store_buffer_in_checkpoints": False}
    saved = trainer(Counter, algorithm="DQN", **settings, **TINY).save()
    for each in (saved, trainer(Counter, checkpoint=saved).save()):
        statistics = arrays_of(each, "statistics")
        assert statistics["statistics/count"] == 800
        assert statistics["statistics/obs/mean"] == pytest.approx([149.5])
        assert checkpoint.read(each).policies["default_policy"].learner["reward_scale"]["count"] == 800


@pytest.mark.parametrize(("stored", "rows"), [(True, 40 + 128), (False, 40 + 64)])
def test_a_restored_replay_has_the_dataset_once(trainer, stored, rows):
    run = trainer(Counter, algorithm="DQN", input=logged(), store_buffer_in_checkpoints=stored, **TINY)
    run.train()
    learner = learner_of(trainer(Counter, checkpoint=run.save()).train())
    assert (learner["replay_size"], learner["num_optimizer_steps_lifetime"]) == (rows, 16)


def test_another_input_needs_a_new_run_and_a_run_can_go_on_without_its_own(trainer):
    data = logged()
    run = trainer(Counter, algorithm="DQN", input=data, **TINY)
    run.train()
    saved = run.save()
    other = logged(3)
    with pytest.raises(ray_rl.ConfigError, match="input fills a new replay, but this run goes on with"):
        trainer(Counter, checkpoint=saved, input=other)
    shutil.rmtree(data)
    assert evaluate_checkpoint(saved, {}, episodes=1, trust_code=True)["env_runners"]["episode_return_mean"] == 5
    assert learner_of(trainer(Counter, checkpoint=saved, input=None).train())["replay_size"] == 40 + 128
    with ray_rl.Trainer(run.config.to_dict() | {"checkpoint": saved, "input": other, "run_dir": "new"}) as new:
        assert learner_of(new.train())["replay_size"] == 15 + 64


@pytest.mark.parametrize("algorithm", ["R2D2", "DDPG", "SAC", "CrossQ", "APEX_DDPG"])
def test_the_other_replay_algorithms_take_it(trainer, algorithm):
    env = env_for(algorithm)
    settings = {"zero_init_states": True, "model": {"lstm_cell_size": 4, "max_seq_len": 4}}
    run = trainer(env, algorithm=algorithm, input=recorded(env()), **(settings if algorithm == "R2D2" else TINY))
    result = run.train()
    assert learner_of(result)["replay_size"] > result["num_env_steps_sampled_lifetime"]
    assert np.isfinite(learner_of(result)["total_loss"])


def test_a_table_fills_the_replay_of_a_model_with_memory(trainer, framework):
    episode, step = np.divmod(np.arange(40), 5)
    columns = {"episode": episode, "obs": 100 + step, "action": step % 2, "reward": 1, "terminated": step == 4}
    pandas.DataFrame(columns).to_csv("log.csv", index=False)
    model = {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
    run = trainer(Counter, algorithm="DQN", input="log.csv", model=model, zero_init_states=True, framework=framework)
    learner = learner_of(run.train())
    assert learner["replay_size"] == 40 + 64
    assert np.isfinite(learner["total_loss"])


def test_td3_learns_the_best_action_from_the_recorded_steps_after_few_of_its_own(trainer):
    settings = {"training_intensity": 64 * 50, "min_sample_timesteps_per_iteration": 8, "lr": 0.01}
    data = recorded(Target(), episodes=100)
    run = trainer(Target, algorithm="TD3", input=data, model={"fcnet_hiddens": [32, 32]}, **settings)
    assert run.train()["num_env_steps_sampled_lifetime"] == 8
    assert run.policy().act(np.ones(1, np.float32)) == pytest.approx([7], abs=0.5)


def test_shards_divide_the_dataset_and_one_that_is_lost_gets_its_share_again(trainer, local_mode):
    settings = {"num_env_runners": 2, "num_replay_buffer_shards": 2, "store_buffer_in_checkpoints": False}
    settings |= {"num_cpus_per_replay_shard": 0, "local_mode": local_mode}
    run = trainer(Counter, algorithm="APEX_DQN", input=logged(3, lengths=[1000]), **settings, **TINY)
    replay = run._workers.replay

    def recorded_thousands():
        replay.sizes()
        return [replay.pool.ask(index, "sizes")["default_policy"][0] // 1000 for index in range(2)]

    assert recorded_thousands() == [1, 2]
    if not local_mode:
        ray.kill(replay.pool.actors[1]._handle)
        deadline = time.monotonic() + 120
        add = replay.add
        replay.add = lambda runner, rollout: add(0, rollout)  # as if the lost shard's own runner were very slow
        while not replay.pool.restarts[1] or len(replay.pool.available()) < 2:
            assert time.monotonic() < deadline
            run.train()
    run.train()
    assert np.greater_equal(recorded_thousands(), [1, 2]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curiosity": True}, "curiosity cannot be used with input"),
        ({"algorithm": "SAC", "constraints": {"cost": 1}}, "constraints cannot be used with input"),
        ({"hindsight": True}, "which a dataset's replay does not keep"),
        ({"model": {"use_lstm": True}}, "a dataset has no recurrent states"),
        ({"env": Turns}, "has several agents, but a dataset has one"),
        ({"env": Target, "algorithm": "SAC"}, "the dataset .* has the action space"),
        ({"input": None, "input_columns": {"reward": "pay"}}, "input_columns would have no effect without input"),
        ({"algorithm": "PPO"}, "input is a setting of DQN, .*not of PPO"),
    ],
)
def test_what_cannot_go_with_it_is_refused(trainer, settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(**{"env": Counter, "algorithm": "DQN", "input": logged(2)} | settings)


def test_a_replay_that_would_not_fit_names_the_dataset(trainer, monkeypatch):
    monkeypatch.setattr("ray_rl.replay.shard.available_bytes", lambda: 1000)
    with pytest.raises(ray_rl.ConfigError, match="also holds all the 40 steps of input"):
        trainer(Counter, algorithm="DQN", input=logged())


def test_an_experiment_of_rllibs_that_would_learn_offline_is_not_given_envs():
    (experiment,) = experiments_in({"offline": {"run": "DQN", "env": "CartPole-v1", "config": {"input": "data"}}})
    with pytest.raises(ray_rl.ConfigError, match="RLlib learns from it alone"):
        ray_rl.Trainer(experiment, local_mode=True)


def test_its_envs_can_be_recorded_without_evaluation():
    config = {"env": "CartPole-v1", "input": "data", "record_env": True}
    refuse_unscheduled_evaluation(config | {"algorithm": "DQN"})
    with pytest.raises(ray_rl.ConfigError, match="only evaluation plays"):
        refuse_unscheduled_evaluation(config | {"algorithm": "IQL"})


def test_simulators_that_call_in_go_on_from_a_filled_replay():
    given = {"observation_space": Counter.observation_space, "action_space": spaces.Discrete(2)}
    with ray_rl.Trainer(
        {"algorithm": "DQN", "input": logged(), "external_env": {"port": free_port()}, "local_mode": True} | given
    ) as run:
        assert run._workers.replay.sizes()["default_policy"][0] == 40
