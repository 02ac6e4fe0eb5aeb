"""A dataset fills a replay, for any algorithm whose settings begin with `DatasetSettings`."""

import numpy as np
import pytest

import ray_rl
from ray_rl.algorithms import DQN, IQL, TD3
from ray_rl.storage.datasets.split import split_episodes
from tests.datasets import recorded
from tests.engine.test_hooks import watching
from tests.engine.test_parts import TINY, extended, learner_of
from tests.scripted import Counter, Target


def from_dataset(parent):
    settings = type("Settings", (ray_rl.DatasetSettings, parent.settings_type), {})
    return type("Offline", (parent,), {"settings_type": settings})


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_each_recorded_step_is_drawn_with_its_own_successor(trainer, end):
    batches = []
    data = recorded(Counter({"end": end}), episodes=6)
    algorithm = from_dataset(extended(DQN, watching(batches)))
    result = trainer(algorithm=algorithm, input=data, gamma=0.5, n_step=1, **TINY).train()
    assert learner_of(result)["replay_size"] == (30 if end == "terminated" else 36)
    assert (result["num_env_steps_sampled_lifetime"], len(batches)) == (64, 8)
    t, after = (
        np.concatenate([each[key]["obs"]["obs"] for each in batches], None) for key in ("inputs", "next_inputs")
    )
    discount = np.concatenate([each["discount"] for each in batches], None)
    assert set(t) == {0, 1, 2, 3, 4}
    assert np.array_equal(discount == 0, (t == 4) & (end == "terminated"))
    assert np.array_equal(after[discount > 0], t[discount > 0] + 1)


def test_a_restore_has_the_dataset_once_and_another_dataset_replaces_it(trainer):
    algorithm = from_dataset(DQN)
    run = trainer(algorithm=algorithm, input=recorded(Counter(), episodes=6), **TINY)
    run.train()
    saved = run.save()
    same = learner_of(trainer(checkpoint=saved, algorithm=algorithm).train())
    other = trainer(checkpoint=saved, algorithm=algorithm, input=recorded(Counter(), episodes=3))
    assert (same["replay_size"], same["num_optimizer_steps_lifetime"]) == (30, 16)
    assert learner_of(other.train())["replay_size"] == 15


def test_td3_finds_the_best_action_from_random_ones_and_goes_on_in_the_env(trainer):
    settings = {"training_intensity": 64, "min_sample_timesteps_per_iteration": 400, "lr": 0.01}
    data = recorded(Target(), episodes=100)
    run = trainer(algorithm=from_dataset(TD3), input=data, model={"fcnet_hiddens": [32, 32]}, **settings)
    run.train()
    assert run.policy().act(np.ones(1, np.float32)) == pytest.approx([7], abs=0.5)
    online = ray_rl.Trainer({"algorithm": "TD3", "env": Target, "checkpoint": run.save(), "local_mode": True})
    with online:
        assert online.policy().act(np.ones(1, np.float32)) == pytest.approx([7], abs=0.5)


def test_a_recurrent_model_starts_each_sequence_afresh(trainer):
    settings = {"algorithm": from_dataset(DQN), "input": recorded(Counter({"end": "truncated"}))}
    settings["model"] = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
    with pytest.raises(ray_rl.ConfigError, match="a dataset has no recurrent states"):
        trainer(**settings)
    learner = learner_of(trainer(**settings, zero_init_states=True, burn_in_len=2).train())
    assert np.isfinite(learner["total_loss"])


@pytest.mark.parametrize("setting", ["buffer_size", "num_steps_sampled_before_learning_starts", "num_env_runners"])
def test_settings_of_sampling_are_refused(setting):
    with pytest.raises(ray_rl.ConfigError, match=f"{setting} would have no effect without sampling"):
        ray_rl.Trainer({"algorithm": from_dataset(DQN), "input": "data-v0", "local_mode": True, setting: 500})


def test_a_restore_that_clips_rewards_reads_the_dataset_again(trainer):
    batches = []
    algorithm = from_dataset(extended(TD3, watching(batches)))
    run = trainer(algorithm=algorithm, input=recorded(Target()), **TINY)
    run.train()
    assert batches[-1]["reward"].min() < -0.01
    trainer(checkpoint=run.save(), algorithm=algorithm, clip_rewards=0.01).train()
    assert batches[-1]["reward"].min() == pytest.approx(-0.01)


class Numbered(Counter):
    """Every observation of an episode is its seed."""

    def reset(self, *, seed=None, options=None):
        self.number = seed
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.number], np.float32)


def episodes_in(batches):
    return set(np.concatenate([each["inputs"]["obs"]["obs"] for each in batches], None).tolist())


def test_iql_never_draws_an_episode_that_is_held_out(trainer):
    batches = []
    algorithm = extended(IQL, watching(batches))
    data = recorded(Numbered(), episodes=10)
    run = trainer(algorithm=algorithm, input=data, validation_fraction=0.3, store_buffer_in_checkpoints=True, **TINY)
    learned = split_episodes(10, 0.3, 0).learned
    assert learner_of(run.train())["replay_size"] == 5 * len(learned) < 50
    assert episodes_in(batches) == set(learned)
    saved = run.save()
    assert learner_of(trainer(checkpoint=saved, algorithm=algorithm).train())["replay_size"] == 5 * len(learned)
    assert (
        learner_of(trainer(checkpoint=saved, algorithm=algorithm, validation_fraction=0).train())["replay_size"] == 50
    )
    with pytest.raises(ray_rl.ConfigError, match="would hold out episodes that it has learned from"):
        trainer(checkpoint=saved, algorithm=algorithm, validation_fraction=0.5)


def test_the_episodes_of_a_dataset_that_does_not_fit_take_turns_and_a_restore_goes_on_with_them(trainer, monkeypatch):
    monkeypatch.setattr("ray_rl.pipeline.stores.buffers.available_bytes", lambda: 8000)
    monkeypatch.setattr("ray_rl.config.run_defaults.shuffle_buffer_size", lambda *_: 50)
    batches = []
    algorithm = extended(IQL, watching(batches))
    run = trainer(algorithm=algorithm, input=recorded(Numbered(), episodes=40), validation_fraction=0, **TINY)
    assert 50 < learner_of(run.train())["replay_size"] < 100
    first = episodes_in(batches)
    batches.clear()
    restored = trainer(checkpoint=run.save(), algorithm=algorithm)
    restored.train()
    assert episodes_in(batches).isdisjoint(first)
    for _ in range(4):
        restored.train()
    assert episodes_in(batches) == set(range(40))
