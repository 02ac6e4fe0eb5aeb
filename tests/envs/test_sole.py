"""An env that exists only once: given as an object, or made once."""

import gc
from functools import wraps
from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import ray_rl
from examples.batched_sim import Hover
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.stores.queue import QueueStep
from tests.engine.test_hindsight import Walk
from tests.helpers import painted_steps
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter

IN_THE_DRIVER = {"num_env_runners": 0, "evaluation_num_env_runners": 0, "num_envs_per_env_runner": None}
EACH_ITERATION = {"evaluation_interval": 1, "evaluation_duration": 2}


class Robot(Counter):
    """Its episodes have one of `lengths`, by chance. It objects to being copied, and to a step outside an episode."""

    made: list["Robot"] = []  # noqa: RUF012

    def __init__(self, lengths=(5,), render_mode=None):
        super().__init__()
        self.lengths = lengths
        self.render_mode = render_mode
        self.length = 0
        self.closes = 0
        self.level = 0
        self.made.append(self)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.length = int(self.np_random.choice(self.lengths))
        return super().reset()

    def step(self, action):
        assert self.t < self.length
        assert not self.closes
        return super().step(action)

    def raise_level(self):
        self.level += 1

    def close(self):
        self.closes += 1

    def __reduce_ex__(self, protocol):
        raise AssertionError("it was copied or pickled")


@pytest.fixture(autouse=True)
def no_robots_yet():
    Robot.made.clear()


@pytest.fixture
def sole(trainer):
    return lambda env, **settings: trainer(env, **IN_THE_DRIVER | {"seed": 0} | settings)


@pytest.fixture
def sampled(monkeypatch):
    """The rollouts that an on-policy run learns from."""
    rollouts = []
    add = QueueStep.add

    def noting(self, runner, rollout):
        rollouts.append(rollout)
        add(self, runner, rollout)

    monkeypatch.setattr(QueueStep, "add", noting)
    return rollouts


def extremes(section):
    return section["env_runners"]["episode_return_min"], section["env_runners"]["episode_return_max"]


def members(mode, count=4, lengths=(7,)):
    return SyncVectorEnv([lambda: Robot(lengths)] * count, autoreset_mode=mode)


def test_an_object_needs_no_other_setting_and_is_left_open():
    robot = Robot()
    with ray_rl.Trainer({"env": robot, "evaluation_interval": 1, "train_batch_size": 1024, "num_epochs": 1}) as run:
        result = run.fit(steps=2048, verbose=False)
    assert extremes(result) == extremes(result["evaluation"]) == (5, 5)
    assert Robot.made == [robot]
    assert robot.closes == 0
    assert ray_rl.load_policy(run.run_dir).act(robot.reset()[0]) in (0, 1)


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "DQN", "PQN"])
@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 4}], ids=["plain", "memory"])
def test_no_return_is_of_part_of_an_episode(sole, algorithm, model):
    run = sole(Robot([7]), algorithm=algorithm, model=model, baselines={"chance": "random"}, **EACH_ITERATION)
    for _ in range(3):
        result = run.train()
        assert extremes(result) == extremes(result["evaluation"]) == extremes(run.evaluate()) == (7, 7)
    assert result["evaluation"]["baselines"]["chance"]["episode_return_mean"] == 7


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_env_takes_turns_and_is_left_open(sole, mode):
    env = members(mode)
    run = sole(env, env_wrappers=[gym.wrappers.vector.RecordEpisodeStatistics], **EACH_ITERATION)
    for _ in range(3):
        result = run.train()
        assert extremes(result) == extremes(result["evaluation"]) == (7, 7)
    run.close()
    vars(run).pop("_plan")
    gc.collect()
    assert [robot.closes for robot in Robot.made] == [0] * 4


@pytest.mark.parametrize(("make", "total"), [(Comings, 4 + 100 + 400), (lambda: Turns("abababa"), 14)])
def test_a_pettingzoo_env_takes_turns(sole, make, total):
    run = sole(make(), **EACH_ITERATION)
    for _ in range(3):
        result = run.train()
        assert extremes(result) == extremes(result["evaluation"]) == (total, total)


def test_turns_do_not_favour_short_episodes(sole, sampled):
    """No long episode fits in a turn, so those that ended in one would all be short."""
    env = members(AutoresetMode.SAME_STEP, 64, lengths=(2, 30))
    run = sole(env, train_batch_size=64 * 8, num_epochs=1, evaluation_interval=1, evaluation_duration=200)
    for _ in range(5):
        result = run.train()
    returns = [episode.total_return for rollout in sampled for episode in rollout.episodes]
    assert set(returns) == {2, 30}
    assert fmean(returns) == pytest.approx(16, abs=2)
    assert result["evaluation"]["env_runners"]["episode_return_mean"] == pytest.approx(16, abs=3)
    assert result["num_env_steps_sampled_lifetime"] == 5 * 64 * 8


def test_turns_that_are_shorter_than_an_episode_learn_from_all_of_it(sole, sampled):
    run = sole(Robot([96]), train_batch_size=32, minibatch_size=32, **EACH_ITERATION)
    for _ in range(4):
        run.train()
    fragments = [rollout.fragments[DEFAULT_POLICY].steps for rollout in sampled]
    seen = np.concatenate([steps["inputs"]["obs"]["obs"].ravel() for steps in fragments])
    assert seen.tolist() == [*range(96), *range(32)]
    assert not fragments[0]["terminated"].any()
    assert fragments[0]["next_value"][-1, 0] != 0


def test_no_return_runs_on_into_the_next_turn_in_an_asynchronous_batch(sole, monkeypatch):
    batches = []
    learn = LearnerWorker.learn

    @wraps(learn)
    def noting(self, fragments, env_steps):
        batches.append(fragments[DEFAULT_POLICY][0].steps)
        return learn(self, fragments, env_steps)

    monkeypatch.setattr(LearnerWorker, "learn", noting)
    sizes = {"train_batch_size": 48, "rollout_fragment_length": 8, "minibatch_size": 48}
    run = sole(Robot([90, 200, 310]), algorithm="APPO", min_sample_timesteps_per_iteration=1, **sizes, **EACH_ITERATION)
    for _ in range(8):
        run.train()
    cuts = 0
    for steps in batches:
        jumps = np.diff(steps["inputs"]["obs"]["obs"].ravel()) != 1
        assert (steps["terminated"] | steps["truncated"])[:-1, 0][jumps].all()
        cuts += steps["truncated"].sum()
    assert cuts


def test_an_endless_env_is_played_on_only_once(sole):
    steps = []
    robot = gym.wrappers.TransformReward(Robot([10**9]), lambda reward: steps.append(reward) or reward)
    run = sole(robot, train_batch_size=32, minibatch_size=32, evaluation_max_episode_steps=100, **EACH_ITERATION)
    for _ in range(3):
        result = run.train()
    assert result["env_runners"]["num_episodes_lifetime"] == 0
    assert len(steps) <= 3 * 32 + (100 - 32) + 3 * 2 * 100 + 2 * 100  # the last checks that it follows its seed


def test_training_does_not_replay_evaluations_seeds(sole, sampled):
    run = sole(Robot(range(2, 9)), **EACH_ITERATION)
    for _ in range(4):
        run.train()
    assert len({tuple(episode.length for episode in rollout.episodes[1:6]) for rollout in sampled}) == 4


def test_both_pools_film_whole_episodes(sole):
    run = sole(Robot([7]), record_env=True, record_interval_s=0, record_select=["first", "worst"], **EACH_ITERATION)
    results = [run.train() for _ in range(3)]
    training = [video for result in results for video in result["env_runners"]["videos"]]
    assert training
    for video in training + results[-1]["evaluation"]["videos"]:
        assert painted_steps(video["path"]) == list(range(8))


def test_compare_and_the_caller_may_play_while_the_trainer_is_open(sole):
    robot = Robot([7])
    run = sole(robot)
    run.train()
    report = ray_rl.compare({"now": run.policy(), "chance": "random"}, 4, env=gym.Wrapper(robot))
    assert set(report.episodes["return"]) == {7}
    run.fit(steps=1, verbose=False)
    robot.reset()
    robot.step(0)
    assert extremes(run.fit(steps=1, verbose=False)) == (7, 7)
    assert robot.closes == 0


def test_the_best_is_confirmed_on_it_and_a_call_is_not_made_twice(sole, capsys):
    robot = Robot()
    run = sole(robot, confirm_best=True, stop={"num_env_steps_sampled_lifetime": 2000}, train_batch_size=1000)
    run.call_envs("raise_level")
    run.fit()
    assert "confirmed on" in capsys.readouterr().out
    assert robot.level == 1


def test_resuming_asks_for_the_object_again(sole):
    run = sole(Robot())
    run.train()
    run.close()
    with pytest.raises(ConfigError, match=r"env \(a Robot object\)\. Give them again"):
        ray_rl.Trainer({"run_dir": run.run_dir}, resume=True)
    with ray_rl.Trainer({"run_dir": run.run_dir, "env": Robot()}, resume=True) as again:
        assert again.train()["training_iteration"] == 2
    assert set(ray_rl.compare({"run": run.run_dir}, 3, env=Robot()).episodes["return"]) == {5}


def test_a_run_with_runners_is_compared_on_an_object(trainer):
    run = trainer(Counter, num_env_runners=2)
    run.train()
    assert set(ray_rl.compare({"run": run.save()}, 3, env=Robot([7])).episodes["return"]) == {7}


def test_only_evaluation_may_have_an_object():
    config = {"env": Counter, "local_mode": True, "num_epochs": 1, "evaluation_config": {"env": Robot([7])}}
    with ray_rl.Trainer(config | EACH_ITERATION) as run:
        result = run.train()
    assert (extremes(result), extremes(result["evaluation"])) == ((5, 5), (7, 7))


def test_make_env_once_makes_one_and_closes_it_once(sole):
    filmed = {"record_env": True, "horizon": 3}
    run = sole(Robot, make_env_once=True, evaluation_config=filmed, confirm_best=True, **EACH_ITERATION)
    result = run.fit(steps=1000, verbose=False)
    assert (extremes(result), extremes(result["evaluation"])) == ((5, 5), (3, 3))
    ray_rl.compare({"run": run.save()}, 2, env=Robot)
    assert [robot.closes for robot in Robot.made] == [0]
    run.close()
    assert [robot.closes for robot in Robot.made] == [1]
    ray_rl.compare({"run": run.run_dir}, 2, env=Robot)
    assert [robot.closes for robot in Robot.made] == [1, 1]


def test_a_run_that_is_refused_closes_the_env_that_it_made(sole):
    with pytest.raises(ConfigError, match="gamma"):
        sole(Robot, make_env_once=True, gamma=2)
    with pytest.raises(ConfigError, match="only one Robot"):
        sole(Robot, make_env_once=True, num_envs_per_env_runner=2)
    assert {robot.closes for robot in Robot.made} == {1}


@pytest.mark.parametrize("vector", [False, True])
def test_hindsight_asks_the_env_itself(sole, vector):
    before = Walk.open
    env = SyncVectorEnv([Walk, Walk]) if vector else Walk()
    run = sole(env, algorithm="DQN", hindsight=True, **EACH_ITERATION)
    for _ in range(3):
        result = run.train()
    run.close()
    assert result["learners"][DEFAULT_POLICY]["num_optimizer_steps_lifetime"]
    assert extremes(result) == (-3, -3)
    assert Walk.open - before == 1 + vector
    env.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_env_runners": 2}, "num_env_runners must be 0: there is only one Robot"),
        ({"evaluation_num_env_runners": 1}, "evaluation_num_env_runners must be 0"),
        ({"evaluation_interval": 1, "evaluation_parallel_to_training": True}, "evaluation_parallel_to_training"),
        ({"num_envs_per_env_runner": 8}, "is 8, but there is only one Robot"),
        ({"gym_env_vectorize_mode": "async"}, "cannot be async"),
        ({"env_config": {"lengths": [3]}}, "env_config would have no effect: env is a Robot object"),
        ({"env": Robot, "make_env_once": True, "evaluation_config": {"env_config": {"lengths": [3]}}}, "a second env"),
    ],
)
def test_what_needs_another_env_or_process_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        ray_rl.Trainer({"env": Robot()} | settings)


def test_a_creator_cannot_give_the_object_that_is_in_use(sole):
    robot = Robot()
    run = sole(robot)
    run.train()
    with pytest.raises(ConfigError, match="already in use"):
        ray_rl.compare({"chance": "random"}, 1, env=lambda: robot)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"env": Counter()}, {"env": Counter, "make_env_once": True}])
def test_tune_is_refused(settings):
    with pytest.raises(ConfigError, match="exists only once"):
        ray_rl.trainable("PPO").default_resource_request(settings)


@pytest.mark.slow
def test_it_stays_in_the_driver_when_the_learner_is_an_actor(sole):
    run = sole(Robot([7]), local_mode=False, num_learners=1, **EACH_ITERATION)
    result = [run.train() for _ in range(2)][-1]
    assert extremes(result) == extremes(result["evaluation"]) == (7, 7)
    assert set(ray_rl.compare({"chance": "random"}, 64, env=Robot([7])).episodes["return"]) == {7}


@pytest.mark.slow
def test_a_torch_simulator_of_1024_envs_learns_on_the_defaults():
    """At random a drone earns about 10, and one that hovers at its target about 75."""
    score = "evaluation/env_runners/episode_return_mean"
    stop = {score: 45, "num_env_steps_sampled_lifetime": 1_500_000}
    with ray_rl.Trainer({"env": Hover(1024), "evaluation_interval": 2, "stop": stop, "seed": 0}) as run:
        result = run.fit()
    assert result["evaluation"]["env_runners"]["episode_return_mean"] >= 45
