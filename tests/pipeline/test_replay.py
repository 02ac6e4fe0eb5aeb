"""What each of replay's settings does to a whole run."""

import math

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core.machine import available_bytes
from tests.helpers import arrays_of, assert_close
from tests.replay.test_buffer import Screen, transitions
from tests.scripted import Counter, Sampler

STEPS, MOVES = "num_optimizer_steps_lifetime", "num_target_updates_lifetime"
TINY = {"model": {"fcnet_hiddens": [8]}, "rollout_fragment_length": 4}


class Dial(Counter):
    """A Counter with a Box action, which it notes."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        self.config.get("actions", Noted()).taken.setdefault(self.name, []).append(float(action[0]))
        return super().step(action)


class Noted:
    """The actions that each Dial took."""

    def __init__(self):
        self.taken = {}

    def __deepcopy__(self, memo):
        return self


@pytest.fixture(params=["DDPG", "APEX_DDPG"])
def run(request, trainer):
    return lambda env=Dial, **settings: trainer(env, **{"algorithm": request.param} | TINY | settings)


def learned(trainer):
    return trainer.train()["learners"]["default_policy"]


def buffer_of(trainer):
    return trainer._workers.replay.pool.workers[0]._buffers["default_policy"]


def test_learning_starts_after_so_many_steps_and_then_keeps_to_its_intensity(run):
    trainer = run(learning_starts=96, training_intensity=16, train_batch_size=32)
    reports = [learned(trainer) for _ in range(3)]
    assert [report[STEPS] for report in reports] == [0, 16, 48]
    assert [math.isnan(report["critic_loss"]) for report in reports] == [True, False, False]


def test_a_new_run_acts_at_random_until_learning_starts(run):
    actions = Noted()
    trainer = run(
        env_config={"actions": actions}, learning_starts=320, timesteps_per_iteration=640, lr=0, exploration_stddev=0.01
    )
    trainer.train()
    taken = np.array(list(actions.taken.values()))
    assert (taken[:, :50].std(), taken[:, -20:].std()) == pytest.approx((3**-0.5, 0.01), abs=0.06)


def test_an_iteration_samples_at_least_its_steps_in_whole_fragments(run):
    result = run(timesteps_per_iteration=100, rollout_fragment_length=7, num_envs_per_worker=3).train()
    assert result["timesteps_total"] == 5 * 21


def test_the_buffer_holds_buffer_size_steps(run):
    trainer = run(buffer_size=100)
    assert [learned(trainer)["replay_size"] for _ in range(2)] == [64, 100]


def test_compress_observations_shrinks_the_replay_and_changes_nothing_learned(run):
    class Picture(Screen):
        action_space = Dial.action_space

    plain, packed = (learned(run(Picture, compress_observations=on)) for on in (False, True))
    assert packed.pop("replay_bytes") < plain.pop("replay_bytes") / 10
    assert packed == plain


def test_gamma_n_step_and_train_batch_size_shape_the_batches(run):
    trainer = run(gamma=0.5, n_step=3, train_batch_size=512, env_config={"lengths": [4]})
    trainer.train()
    assert transitions(buffer_of(trainer)) == [(0, 1.75, 0.125, 3), (1, 1.75, 0, 0), (2, 1.5, 0, 0), (3, 1, 0, 0)]
    assert buffer_of(trainer).draw(1, 1, np.random.default_rng(0))[1][0]["valid"].shape == (1, 512)


def test_lr_is_the_rate_of_the_actor_and_the_critic(run):
    trainer = run(lr=1e-4, learning_starts=56)
    before = arrays_of(trainer.save("before"), "weights")
    assert learned(trainer)[STEPS] == 1
    after = arrays_of(trainer.save(), "weights")
    for name in ("weights/actor/policy_head/bias", "weights/critic/q0/bias"):
        assert np.abs(after[name] - before[name]) == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize("alpha", [0.5, 1])
def test_errors_are_fed_back_as_priorities_to_the_power_alpha(run, alpha):
    priorities = {"prioritized_replay": True, "prioritized_replay_alpha": alpha}
    unscaled = {"normalize_rewards": False, "observation_filter": "NoFilter"}
    trainer = run(lr=0, gamma=0, n_step=1, env_config={"lengths": [1]}, **priorities, **unscaled)
    trainer.train()
    buffer, weights = buffer_of(trainer), arrays_of(trainer.save())
    ids, (batch,) = buffer.draw(1, 1, np.random.default_rng(0))
    hidden = np.maximum(
        np.concatenate([batch["inputs"]["obs"]["obs"], batch["action"]], 2)[0] @ weights["weights/critic/q0/0/kernel"],
        0,
    )
    errors, early = np.abs(hidden @ weights["weights/critic/q0/kernel"] - 1)[:, 0], ids[0] < 16
    assert np.ptp(errors[early]) > 0.1
    assert_close(buffer._chances.weights[ids[0]][early], errors[early] ** alpha)


def test_beta_rises_to_its_final_value_and_reaches_the_draws(run, monkeypatch):
    annealing = {"final_prioritized_replay_beta": 1.0, "prioritized_replay_beta_annealing_timesteps": 128}
    trainer, betas = run(prioritized_replay=True, training_intensity=64, **annealing), []
    draw = buffer_of(trainer).draw
    monkeypatch.setattr(
        buffer_of(trainer), "draw", lambda count, beta, rng: betas.append(beta) or draw(count, beta, rng)
    )
    assert [learned(trainer)["prioritized_replay_beta"] for _ in range(3)] == pytest.approx([0.7, 1, 1])
    assert (betas == sorted(betas), betas[0] < 0.7, betas[-1]) == (True, True, 1)


@pytest.mark.parametrize(("algorithm", "freq"), [("DDPG", 40), ("APEX_DDPG", 320)])
def test_the_target_moves_after_steps_sampled_or_under_ape_x_trained(trainer, algorithm, freq):
    run = trainer(Dial, algorithm=algorithm, target_network_update_freq=freq, **TINY)
    start = arrays_of(run.save("start"), "target")
    assert learned(run)[STEPS] == 4
    assert_close(arrays_of(run.save(), "target"), start, 0)
    report = learned(run)
    assert (report[STEPS], report[MOVES]) == (12, 2)
    learner = run._workers.learner.pool.workers[0].learners["default_policy"]
    assert learner.assembly.target_update == (5, pytest.approx(1 - 0.995**5))


def test_epsilon_follows_its_schedule_and_a_loaded_policy_explores_by_it_only_when_asked(trainer):
    run = trainer(Counter, algorithm="DQN", epsilon=[[0, 1], [128, 0]], **TINY)
    assert learned(run)["epsilon"] == 0.5
    policy = ray_rl.load_policy(run.save(), seed=0)
    (best,) = {policy.act([0]) for _ in range(20)}
    assert np.mean([policy.act([0], explore=True) != best for _ in range(1000)]) == pytest.approx(0.25, abs=0.05)


def test_two_runs_with_one_seed_agree_locally_and_on_ray(trainer, local_mode):
    runs = [trainer(Dial, algorithm="SAC", num_env_runners=2, local_mode=mode, **TINY) for mode in (True, local_mode)]
    assert learned(runs[0]) == learned(runs[1])
    assert_close(*(arrays_of(run.save()) for run in runs), 0)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size(run, tmp_path):
    with pytest.raises(ray_rl.ConfigError, match=r"would take 3,1\d\d\.\d GB on one node.*compress_observations"):
        run(lambda: Sampler(Screen.observation_space, Dial.action_space), buffer_size=10**9)
    assert not list(tmp_path.glob("*/run.json"))


def test_observations_that_do_not_compress_enough_are_refused_before_learning(run, monkeypatch):
    monkeypatch.setattr("ray_rl.replay.shard.available_bytes", lambda: 10**8)
    noise = lambda: Sampler(Screen.observation_space, Dial.action_space)  # noqa: E731
    trainer = run(
        noise, buffer_size=10**5, compress_observations=True, timesteps_per_iteration=300, learning_starts=300
    )
    with pytest.raises(ray_rl.ConfigError, match=r"would take 31\d\.\d MB"):
        trainer.train()


def test_a_containers_limit_counts_as_the_memory_there_is(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 500\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert available_bytes(tmp_path) == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert available_bytes(tmp_path) > 10**6


def test_without_its_buffer_a_resumed_run_says_so_and_warms_up_again(run, trainer, caplog):
    first = run(learning_starts=96, store_buffer_in_checkpoints=False)
    steps = [learned(first)[STEPS] for _ in range(2)][-1]
    again = trainer(Dial, checkpoint=first.save())
    assert "no replay, so learning waits for 96 new env steps" in caplog.text
    assert [learned(again)[STEPS] - steps for _ in range(2)] == [0, 4]


def test_a_stored_buffer_fits_itself_to_new_settings(trainer, local_mode):
    config = {
        "algorithm": "APEX_DDPG",
        "num_replay_buffer_shards": 2,
        "gamma": 0.5,
    }
    first = trainer(
        Dial, env_config={"lengths": [3]}, timesteps_per_iteration=400, local_mode=local_mode, **config, **TINY
    )
    assert learned(first)["replay_size"] == 400
    again = trainer(
        Dial, checkpoint=first.save(), local_mode=True, num_replay_buffer_shards=1, buffer_size=300, n_step=1
    )
    assert buffer_of(again).ring.size == 300
    assert transitions(buffer_of(again)) == [(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0, 0)]
    spread = trainer(Dial, checkpoint=again.save(), num_replay_buffer_shards=2)
    assert [shard.sizes()["default_policy"][0] for shard in spread._workers.replay.pool.workers] == [150, 150]
