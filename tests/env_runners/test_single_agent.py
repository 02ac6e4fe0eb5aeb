import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from ray_rl.core import tree
from ray_rl.core.errors import EnvError
from ray_rl.core.fragment import join
from ray_rl.learners.sequences import cut
from tests.helpers import Rig, arrays_of, assert_close, assert_learner_sees_what_runner_saw
from tests.scripted import Counter, CountingCore, KnownValue, Target, events


def targets(rig, length):
    return rig.algorithm.columns(rig.fragment(length))["value_target"][:, 0].tolist()


@pytest.mark.parametrize(("end", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
@pytest.mark.parametrize("length", [1, 3], ids=["at the fragment's end", "inside it"])
def test_only_a_truncation_bootstraps_and_from_the_final_observation(end, target, length):
    rig = Rig(Counter, env_config={"lengths": [1], "end": end}, rl_module=KnownValue, gamma=0.9)
    assert targets(rig, length) == pytest.approx([target] * length, abs=1e-4)


def test_a_recurrent_bootstrap_uses_the_state_from_before_the_reset():
    config = {"env_config": {"lengths": [3], "end": "truncated"}, "rl_module_config": {"memory": True}}
    steps = Rig(Counter, rl_module=KnownValue, **config).fragment(5).steps
    assert steps["value"][:, 0].tolist() == [-100, 11, 12, -100, 11]
    assert steps["next_value"][:, 0].tolist() == [11, 12, 13, 11, 12]


def test_an_env_that_reuses_its_observation_array_loses_no_final_observation():
    class Reuses(Counter):
        def observe(self):
            self.buffer = getattr(self, "buffer", np.zeros(1, np.float32))
            self.buffer[0] = self.t
            return self.buffer

    steps = Rig(Reuses, env_config={"lengths": [2], "end": "truncated"}, rl_module=KnownValue).fragment(4).steps
    assert steps["inputs"]["obs"]["obs"][:, 0, 0].tolist() == [0, 1, 0, 1]
    assert steps["next_value"][:, 0].tolist() == [10] * 4


def vector(mode, end="truncated"):
    makers = [lambda n=n: Counter({"lengths": [n], "end": end}) for n in (3, 5)]
    return lambda: gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("end", ["terminated", "truncated"])
@pytest.mark.parametrize("length", [1, 3, 4, 24])
def test_a_vector_env_gives_the_transitions_of_a_plain_loop(mode, end, length):
    module = {"rl_module": KnownValue, "rl_module_config": {"memory": True}}
    rig = Rig(vector(mode, end), **module)
    reports = [rig.report(length, new_weights=i == 0) for i in range(24 // length)]
    steps = join([report.fragments["default_policy"] for report in reports]).steps
    plain = Rig(Counter, env_config={"lengths": [3, 5], "end": end}, num_envs_per_env_runner=2, **module).fragment(24)
    compared = ("inputs", "reward", "value", "next_value", "first", "terminated", "truncated")
    for lane in range(2):
        real = np.flatnonzero(steps["valid"][:, lane])
        assert len(real) >= 18
        for key in compared:
            assert_close(
                tree.select(steps[key], (real, lane)), tree.select(plain.steps[key], np.s_[: len(real), lane]), 0
            )
    episodes = [episode for report in reports for episode in report.episodes]
    assert {(episode.length, episode.total_return) for episode in episodes} == {(3, 3), (5, 5)}
    assert sum(report.env_steps for report in reports) == steps["valid"].sum()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_trains_and_is_evaluated_evenly(trainer, mode):
    run = trainer(vector(mode), model={"use_lstm": True}, evaluation_duration=5)
    assert 3 < run.train()["env_runners"]["episode_len_mean"] < 5
    assert run.evaluate()["env_runners"]["episode_return_mean"] == pytest.approx((3 + 5 + 3 + 5 + 3) / 5)


def test_gymnasiums_native_vector_cartpole_has_one_reward_for_each_step(trainer):
    result = trainer(lambda: gym.make_vec("CartPole-v1", 2, "vector_entry_point"), train_batch_size=256).train()
    assert result["env_runners"]["episode_return_mean"] == result["env_runners"]["episode_len_mean"] > 8


COUNTING = {
    "env_config": {"lengths": [7, 3], "offset": 1000},
    "num_envs_per_env_runner": 2,
    "model": {"core": CountingCore, "max_seq_len": 4, "lstm_use_prev_action": True, "lstm_use_prev_reward": True},
}


@pytest.mark.parametrize("joined", [1, 3])
def test_the_stored_state_is_the_steps_index_in_its_episode(joined):
    rig = Rig(Counter, **COUNTING)
    for _ in range(3):
        fragment = join([rig.fragment(5, new_weights=i == 0) for i in range(joined)])
        batch = cut(fragment, {"obs": fragment.steps["inputs"]["obs"]["obs"]}, 4)
        assert batch["valid"].sum() == 10 * joined
        assert batch["valid"].shape == (4, 2 * -(-5 * joined // 4))
        np.testing.assert_array_equal(batch["state"]["policy"]["n"], batch["obs"][0] - 1000)


def test_the_previous_action_and_reward_are_zero_at_an_episodes_start():
    steps = Rig(Counter, **COUNTING).fragment(12).steps
    going_on = ~steps["first"][1:, :, None]
    np.testing.assert_array_equal(steps["inputs"]["prev_action"][1:], np.eye(2)[steps["action"][:-1]] * going_on)
    np.testing.assert_array_equal(steps["inputs"]["prev_reward"][1:], steps["reward"][:-1, :, None] * going_on)


@pytest.mark.parametrize("core", [CountingCore, "lstm", "gru"])
def test_before_any_update_the_learners_log_probabilities_are_the_runners(framework, core):
    settings = tree.merge(COUNTING, {"model": {"core": core}})
    rig = Rig(Counter, framework=framework, observation_filter="MeanStdFilter", lr=0.03, num_epochs=3, **settings)
    assert_learner_sees_what_runner_saw(rig)


def test_actions_are_stored_unclipped():
    assert np.abs(Rig(Target).fragment(20).steps["action"]).max() > 1


def test_fragments_are_joined_so_their_length_changes_no_weight(trainer):
    runs = [trainer("CartPole-v1", model={"use_lstm": True}, rollout_fragment_length=n) for n in (3, "auto")]
    for run in runs * 2:
        assert run.train()["num_env_steps_sampled_lifetime"] % 64 == 0
    assert_close(arrays_of(runs[0].save()), arrays_of(runs[1].save()), 1e-6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "observation contains NaN"),
        ("reward", "reward is NaN"),
        ("shape", r"observation has shape \(3,\), but its space has shape \(1,\)"),
        ("raise", r"(?s:step\(\) raised.*scripted.py.*RuntimeError: the gearbox broke)"),
    ],
)
def test_an_envs_fault_names_the_actor_env_step_and_field(trainer, local_mode, fault, message):
    def make(config):
        faulty = (config.worker_index, config.vector_index) == (2, 1)
        return Counter({"lengths": [30], "fail_at": 17 if faulty else None, "fault": fault})

    run = trainer(make, local_mode=local_mode, num_consecutive_failures_tolerance=0)
    run.train()
    with pytest.raises(EnvError, match=f"^env runner 2, env 1, step 17 of its episode: {message}"):
        run.train()
    run.close()
    assert all(np.isfinite(array).all() for array in arrays_of(run.run_dir).values())


def test_every_env_has_its_own_seed_whatever_the_layout(trainer, tmp_path):
    def seeds(runners, envs, seed=0):
        log = tmp_path / f"{runners}x{envs}x{seed}"
        trainer(Counter, env_config={"log": str(log)}, num_env_runners=runners, num_envs_per_env_runner=envs, seed=seed)
        assert len(events(log, "seed")) == 7  # one is the driver's look at the env
        return [line.split()[0] for line in log.read_text().splitlines() if line.startswith("seed")][1:]

    assert len(set(seeds(2, 3)) | set(seeds(2, 3, seed=1))) == 12
    assert seeds(3, 2) == seeds(1, 6)
