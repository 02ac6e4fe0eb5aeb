import time

import numpy as np
import pytest

from ray_rl.storage import checkpoint
from tests.helpers import arrays_of, assert_close, events_closed, eventually, running
from tests.pipeline.test_replay import STEPS, TINY, Dial, Noted, learned
from tests.scripted import Counter, events

ONE_ENV = {"num_envs_per_env_runner": 1, "rollout_fragment_length": 8}


class Uneven(Counter):
    """The first runner's steps are slow."""

    def step(self, action):
        self.note("step")
        if self.name.startswith("1."):
            time.sleep(self.config["slow"])
        return super().step(action)


def steps_by_env(log):
    names = [name for name, _ in events(log, "step")]
    return {name: names.count(name) for name in sorted(set(names))}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["APPO", "APEX_DQN"])
def test_no_runner_waits_for_one_that_is_stuck_and_closing_ends_its_queue(trainer, tmp_path, algorithm):
    config = {"slow": 600, "log": str(tmp_path / "log")}
    with trainer(Uneven, env_config=config, algorithm=algorithm, local_mode=False, **ONE_ENV) as run:
        assert [run.train()["timesteps_total"] for _ in range(3)] == [64, 128, 192]
    assert steps_by_env(config["log"])["1.0"] == 1
    assert events_closed(config["log"]) == 3
    eventually(lambda: not any(running(pid) for _, pid in events(config["log"], "made")[1:]))


@pytest.mark.parametrize(
    ("algorithm", "bound", "local_mode"),
    [
        ("APPO", 1, True),
        ("APEX_DQN", 3, True),
        pytest.param("APPO", 3, False, marks=pytest.mark.slow),
        pytest.param("APEX_DQN", 1, False, marks=pytest.mark.slow),
    ],
)
def test_while_the_learner_pauses_runners_go_on_up_to_their_bound(trainer, tmp_path, algorithm, bound, local_mode):
    config = {"slow": 0, "log": str(tmp_path / "log")}
    queue = {"max_requests_in_flight_per_env_runner": bound, "local_mode": local_mode}
    sampled = trainer(Uneven, env_config=config, algorithm=algorithm, **ONE_ENV, **queue).train()["timesteps_total"]
    eventually(lambda: sum(steps_by_env(config["log"]).values()) >= sampled + 2 * bound * 8)
    if not local_mode:
        time.sleep(0.3)  # in which a runner would pass its bound, if it could
    assert sum(steps_by_env(config["log"]).values()) == sampled + 2 * bound * 8


def test_the_weight_lag_is_reported_in_updates(trainer):
    # Four fragments are in flight, and each is one training batch of three updates.
    run = trainer(Counter, algorithm="APPO", train_batch_size=8, num_epochs=3, **ONE_ENV)
    assert [run.train()["env_runners"]["weight_lag_max"] for _ in range(7)] == [0, 3, 6, 9, 12, 12, 12]


@pytest.mark.parametrize(("algorithm", "limit"), [("APPO", 0), ("APPO", 4), ("APEX_DQN", 0), ("APEX_DQN", 8)])
def test_a_fragment_beyond_max_weight_lag_is_dropped_and_counted(trainer, caplog, algorithm, limit):
    config = {"algorithm": algorithm, "train_batch_size": 8, "timesteps_per_iteration": 400, "max_weight_lag": limit}
    runners = trainer(Counter, **config, **ONE_ENV).train()["env_runners"]
    assert runners["weight_lag_max"] == limit
    assert 0 < runners["num_env_steps_dropped"] < 400
    assert caplog.text.count("so it was dropped") == 1


@pytest.mark.parametrize("algorithm", ["APPO", "APEX_DQN"])
def test_runners_of_equal_speed_have_nothing_dropped(trainer, algorithm):
    run = trainer(Counter, algorithm=algorithm, num_env_runners=16, timesteps_per_iteration=1500, **ONE_ENV)
    assert run.train()["env_runners"]["num_env_steps_dropped"] == 0


def test_appos_epochs_and_minibatches_set_its_ratio_of_updates(trainer):
    run = trainer(Counter, algorithm="APPO", num_epochs=3, minibatch_size=32, timesteps_per_iteration=640, **ONE_ENV)
    assert learned(run)[STEPS] == 10 * 3 * 2


def test_four_ape_x_runners_keep_four_levels_of_exploration_across_a_restore(trainer):
    actions, levels = Noted(), [0.4 ** (1 + 2 * i / 3) for i in range(4)]
    config = {"num_workers": 4, "learning_starts": 0, "lr": 0, "timesteps_per_iteration": 1600, "training_intensity": 1}
    run = trainer(Dial, env_config={"actions": actions}, algorithm="APEX_DDPG", **config, **TINY)
    for each in (run, trainer(Dial, checkpoint=run.save(), env_config={"actions": actions})):
        actions.taken.clear()
        reported = each.train()["env_runners"]["exploration_levels"]["default_policy"]
        assert list(reported.values()) == pytest.approx(levels)
        assert [np.std(actions.taken[f"{i}.0"] + actions.taken[f"{i}.1"]) for i in range(1, 5)] == pytest.approx(
            levels, rel=0.15
        )


def test_ape_x_dqns_epsilons_are_the_papers(trainer):
    result = trainer(Counter, algorithm="APEX_DQN", num_workers=4, learning_starts=0).train()
    levels = result["env_runners"]["exploration_levels"]["default_policy"]
    assert list(levels.values()) == pytest.approx([0.4 ** (1 + 7 * i / 3) for i in range(4)])


@pytest.mark.parametrize("algorithm", ["APPO", "APEX_DDPG"])
def test_local_runs_repeat(trainer, algorithm):
    runs = [trainer(Dial, algorithm=algorithm, timesteps_per_iteration=200, **TINY) for _ in range(2)]
    assert learned(runs[0]) == learned(runs[1])
    assert_close(*(arrays_of(run.save()) for run in runs), 0)


@pytest.mark.slow
def test_replay_shards_are_actors_that_share_the_steps_and_get_priorities_back(trainer):
    import ray

    config = {"num_replay_buffer_shards": 2, "timesteps_per_iteration": 800, "local_mode": False, "max_weight_lag": 999}
    run = trainer(Dial, algorithm="APEX_DDPG", **config, **TINY)
    assert learned(run)["replay_size"] == 800
    pool = run._workers.replay.pool
    assert pool.node_ids == [ray.get_runtime_context().get_node_id()] * 2
    chunks = checkpoint.read(run.save()).replay
    assert [chunk.shard for chunk in chunks] == [0, 1]
    for chunk in chunks:
        assert len(set(chunk.read()["error"].tolist())) > 50  # with none fed back, they would all be 1
