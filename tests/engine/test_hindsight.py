"""Hindsight replay gives the goals, rewards and endings that can be worked out on paper, or says why it cannot."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TransformObservation, TransformReward

import ray_rl
from examples.reach import Reach
from ray_rl import ConfigError
from ray_rl.algorithms import DQN
from ray_rl.cli.check_env import checks
from ray_rl.cli.check_env.run import check_env
from ray_rl.replay.buffer import ReplayBuffer
from ray_rl.resolver.reading import read_settings
from tests.cli.test_commands import invoke
from tests.conftest import small
from tests.datasets import recorded
from tests.engine.test_dataset_replay import from_dataset
from tests.engine.test_parts import TINY, learner_of
from tests.helpers import Rig, arrays_of
from tests.multi_agent_envs import Turns
from tests.scripted import Counter

PLACE = spaces.Box(-np.inf, np.inf, (1,))
PLACES = ("achieved_goal", "desired_goal")
BOX = spaces.Box(-1, 1, (1,))
ONE = {"algorithm": "DQN", "hindsight": True, "num_envs_per_env_runner": 1, "gamma": 0.5, "n_step": 1}
ONE |= {"train_batch_size": 3000, "buffer_size": 3000}


class Walk(gym.Env):
    """Walks from 0 to 3 whatever it is told. A step costs 1 unless it arrives at the goal, where the episode ends.

    With `crash`, the episode terminates at 3 as well, and that costs so much more.
    """

    observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Discrete(2)
    open = 0

    def __init__(self, goals=(9,), crash=None):
        self.goals = goals
        self.crash = crash
        self.episodes = 0
        Walk.open += 1

    def reset(self, *, seed=None, options=None):
        self.goal = self.goals[self.episodes % len(self.goals)]
        self.episodes += 1
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        obs, info = self.observe(), self.info()
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        if self.place == 3 != self.goal and self.crash is not None:
            return obs, reward - self.crash, True, False, info
        return obs, reward, self.place == self.goal, self.place == 3, info

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def info(self):
        return {"words": "unread"}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def close(self):
        Walk.open -= 1


class Judged(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())  # for a batch, this is one wrong answer


def batch_of(buffer):
    return buffer.draw(1, 1.0, np.random.default_rng(0))[1][0]


def lessons_in(batch):
    """Each distinct (place, goal, return, discount, next place) that would be learned from."""
    obs, following = batch["inputs"]["obs"], batch["next_inputs"]["obs"]
    goes_on = batch["discount"] > 0
    assert batch["valid"].all()
    assert np.array_equal(obs["obs/desired_goal"][goes_on], following["obs/desired_goal"][goes_on])
    next_place = following["obs/achieved_goal"].ravel() * goes_on.ravel()
    columns = obs["obs/achieved_goal"], obs["obs/desired_goal"], batch["reward"], batch["discount"], next_place
    return set(zip(*(column.ravel().tolist() for column in columns), strict=True))


def lessons(env, steps=6, **settings):
    return lessons_in(batch_of(Rig(env, **ONE | settings).buffer(*[2] * (steps // 2))))


MISSED = {(0, 9, -1, 0.5, 1), (1, 9, -1, 0.5, 2), (2, 9, -1, 0.5, 3)}
FINAL = {(0, 3, -1, 0.5, 1), (1, 3, -1, 0.5, 2), (2, 3, 0, 0, 0)}
FUTURE = FINAL | {(0, 1, 0, 0, 0), (0, 2, -1, 0.5, 1), (1, 2, 0, 0, 0)}
PAST = {(1, 1, -1, 0.5, 2), (2, 1, -1, 0.5, 3), (2, 2, -1, 0.5, 3)}


@pytest.mark.parametrize(("strategy", "expected"), [("final", FINAL), ("future", FUTURE), ("episode", FUTURE | PAST)])
def test_each_strategy_gives_its_goals_with_their_rewards_and_endings(strategy, expected):
    assert lessons(Judged, hindsight={"strategy": strategy}) == MISSED | expected


@pytest.mark.parametrize(("goals", "share"), [(1, 1 / 2), (4, 4 / 5)])
def test_so_many_steps_get_an_achieved_goal_for_each_that_keeps_its_own(goals, share):
    batch = batch_of(Rig(Judged, **ONE | {"hindsight": {"goals": goals}}).buffer(6))
    assert np.mean(batch["inputs"]["obs"]["obs/desired_goal"] != 9) == pytest.approx(share, abs=0.03)


def test_an_n_step_return_stops_at_the_new_goal():
    missed = {(0, 9, -1.75, 0.125, 3), (1, 9, -1.5, 0.25, 3), (2, 9, -1, 0.5, 3)}
    reached = {(0, 1, 0), (0, 2, -1), (0, 3, -1.5), (1, 2, 0), (1, 3, -1), (2, 3, 0)}
    assert lessons(Judged, n_step=3) == missed | {(*each, 0, 0) for each in reached}


@pytest.mark.parametrize("env", [Judged, Walk])
def test_a_step_that_reached_its_own_goal_goes_on_to_its_final_observation_under_another(env):
    assert lessons(env, env_config={"goals": [3]}, hindsight={"strategy": "episode"}) == FUTURE | PAST
    two_steps = lessons(env, env_config={"goals": [3]}, hindsight={"strategy": "episode"}, n_step=2)
    assert {each for each in two_steps if each[0] == 2} == {(2, 1, -1, 0.5, 3), (2, 2, -1, 0.5, 3), (2, 3, 0, 0, 0)}


@pytest.mark.parametrize("env", [Judged, Walk])
def test_a_crash_ends_the_episode_and_costs_the_same_under_every_goal(env):
    found = lessons(env, steps=4 * 4, env_config={"goals": [9, 1], "crash": 5}, hindsight={"strategy": "episode"})
    crashes = {(2, 1, -6, 0, 0), (2, 2, -6, 0, 0), (2, 3, -5, 0, 0), (2, 9, -6, 0, 0)}
    assert {each for each in found if each[0] == 2} == crashes
    assert (1, 2, 0, 0, 0) in found


def test_without_compute_terminated_a_goal_is_no_end_if_the_env_goes_on_from_it():
    class Staying(Walk):
        def step(self, action):
            obs, reward, _, truncated, info = super().step(action)
            return obs, reward, self.place == 3, truncated, info

    found = lessons(Staying, env_config={"goals": [1, 3]})
    assert {each for each in found if each[2] == 0} == {(0, 1, 0, 0.5, 1), (1, 2, 0, 0.5, 2), (2, 3, 0, 0, 0)}


def test_the_reward_gets_each_steps_own_info_of_which_replay_keeps_what_it_reads():
    class Tolls(Judged):
        def info(self):
            return super().info() | {"tolls": [self.place, 0.25]} | ({"storm": True} if self.place == 2 else {})

        def compute_reward(self, achieved_goal, desired_goal, info):
            return (
                super().compute_reward(achieved_goal, desired_goal, info) - sum(info["tolls"]) - 10 * ("storm" in info)
            )

    extra = {0: 1.25, 1: 12.25, 2: 3.25}
    assert lessons(Tolls) == {(t, goal, reward - extra[t], *rest) for t, goal, reward, *rest in MISSED | FUTURE}
    assert len(Rig(Tolls, **ONE).learner.blank_extra) == 2
    assert not Rig(Judged, **ONE).learner.blank_extra


def test_a_function_for_one_goal_is_not_given_batches_though_a_term_from_the_info_has_their_shape():
    class Tired(Judged):
        def info(self):
            return {"effort": float(self.place)}

        def compute_reward(self, achieved_goal, desired_goal, info):
            return float(np.linalg.norm(achieved_goal - desired_goal) < 0.5) - 1 - info["effort"]

    expected = {(place, goal, reward - (place + 1), *rest) for place, goal, reward, *rest in MISSED | FUTURE}
    assert lessons(Tired) == expected


def test_a_function_may_be_written_only_for_batches_with_a_list_of_infos():
    class Batched(Judged):
        def info(self):
            return super().info() | {"cost": 1}

        def compute_reward(self, achieved_goal, desired_goal, info):
            return (achieved_goal == desired_goal).all(axis=1) - np.array([each["cost"] for each in info])

        def step(self, action):
            self.place += 1
            return self.observe(), -1.0, False, self.place == 3, self.info()

    assert lessons(Batched) == MISSED | FUTURE


def test_an_entry_of_info_that_is_first_read_after_start_up_is_named():
    class Late(Judged):
        def compute_reward(self, achieved_goal, desired_goal, info):
            is_new = np.any((achieved_goal == 1) & (desired_goal == 2))
            return super().compute_reward(achieved_goal, desired_goal, info) + (info.get("late", 0) if is_new else 0)

    with pytest.raises(ConfigError, match="which 'late' was not among"):
        lessons(Late)


def test_a_reward_wrapper_applies_to_the_new_rewards_too():
    scaled = {(t, goal, 10 * reward + 1, *rest) for t, goal, reward, *rest in MISSED | FUTURE}
    assert lessons(lambda: TransformReward(Judged(), lambda reward: 10 * reward + 1)) == scaled


def test_choices_reach_the_envs_functions_as_the_env_gave_them():
    class Cells(Judged):
        observation_space = spaces.Dict(dict.fromkeys(PLACES, spaces.Discrete(10, start=5)))

        def observe(self):
            return {"achieved_goal": np.int64(self.place + 5), "desired_goal": np.int64(self.goal + 5)}

        def compute_reward(self, achieved_goal, desired_goal, info):
            return {cell: -1.0 * (cell != desired_goal) for cell in range(6, 15)}[achieved_goal]

    assert lessons(Cells) == MISSED | FUTURE


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_env_gives_the_same_lessons(mode):
    def make():
        return gym.vector.SyncVectorEnv([partial(Judged, goals=[3])] * 2, autoreset_mode=mode)

    settings = {name: value for name, value in ONE.items() if name != "num_envs_per_env_runner"}
    rig = Rig(make, **settings | {"hindsight": {"strategy": "episode"}})
    assert lessons_in(batch_of(rig.buffer(12))) == FUTURE | PAST
    rig.runner.close()  # or it would close when it is collected, while another test counts open envs


def test_an_env_may_move_its_goal_and_a_rounded_goal_may_fall_on_either_side_of_the_threshold():
    class Moving(Walk):
        def observe(self):
            return {"achieved_goal": np.float64([self.place / 10]), "desired_goal": np.float64([self.goal / 10])}

        def step(self, action):
            obs, reward, _, truncated, info = super().step(action)
            self.goal = 9
            return obs | {"desired_goal": np.float64([0.9])}, reward, False, truncated, info

        def compute_reward(self, achieved_goal, desired_goal, info):
            return (np.abs(achieved_goal - desired_goal)[..., 0] <= 0.1) - 1.0

    assert np.float32(0.2) - np.float64(np.float32(0.1)) > 0.1
    Moving.observation_space = spaces.Dict(dict.fromkeys(PLACES, spaces.Box(0, 1, (1,), np.float64)))
    batch = batch_of(Rig(Moving, env_config={"goals": [2]}, **ONE).buffer(6))
    assert set(batch["reward"].flat) == {0, -1}


def test_in_a_sequence_each_episode_has_one_goal_of_its_own():
    class Far(Judged):
        """Each episode's places begin 10 further on."""

        def observe(self):
            return {name: place + 10 * self.episodes for name, place in super().observe().items()}

    model = {"use_lstm": True, "lstm_cell_size": 2, "max_seq_len": 7}
    batch = batch_of(Rig(Far, **ONE | {"model": model, "burn_in_len": 2}).buffer(30))
    place, goal = (batch["inputs"]["obs"][f"obs/{name}"][..., 0] for name in PLACES)
    assert np.array_equal(place // 10, goal // 10)
    assert np.array_equal(np.diff(goal, axis=0) == 0, np.diff(place // 10, axis=0) == 0)
    valid = batch["valid"]
    arrives = (place[3:] == goal[2:-1])[valid]
    assert np.array_equal(batch["reward"][valid], arrives - 1.0)
    assert np.array_equal(batch["discount"][valid], 0.5 * ~arrives)
    assert np.mean(goal[-3] % 10 != 9) == pytest.approx(0.8, abs=0.1)
    assert (goal[2] > place[2]).any() and not (goal[2] < place[2]).any()


def test_steps_that_were_stored_without_hindsight_get_no_goal_that_needs_a_final_observation():
    stored = Rig(Judged, env_config={"goals": [3]}, **ONE | {"hindsight": False}).buffer(6)
    buffer = ReplayBuffer(Rig(Judged, **ONE | {"hindsight": {"strategy": "episode"}}).buffer().spec)
    buffer.load(stored.export(0, 6))
    buffer.loaded()
    assert lessons_in(batch_of(buffer)) == FUTURE | {(1, 1, -1, 0.5, 2)}
    assert stored.ring.size == 6


def test_both_goals_are_scaled_alike_though_the_desired_one_never_varies(trainer):
    run = trainer(Judged, algorithm="DQN", hindsight=True, **TINY)
    run.train()
    statistics = arrays_of(run.save(), "statistics/obs/")
    achieved, desired = ({key.split("/")[-1]: x for key, x in statistics.items() if name in key} for name in PLACES)
    assert achieved["mean"] == pytest.approx(5, abs=0.2)
    assert all(np.array_equal(achieved[moment], desired[moment]) for moment in achieved)


class OwnGoal(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal[..., 0] == self.goal) - 1.0


class OwnPlace(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(self.place - desired_goal[..., 0])


class Effort(Walk):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 0.5, *rest


class Wordy(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) * len(info["words"])


class Unending(gym.Wrapper):
    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, False, truncated, info


def in_other_units():
    return TransformObservation(Walk(), lambda obs: {key: 2 * x for key, x in obs.items()}, Walk.observation_space)


def without_compute_reward():
    env = Walk()
    env.compute_reward = None
    return env


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("CartPole-v1", {}, "a Dict with 'achieved_goal' and 'desired_goal'"),
        (lambda: FlattenObservation(Walk()), {}, "If a wrapper flattens them"),
        (without_compute_reward, {}, "Walk and its wrappers have no such method"),
        (OwnGoal, {}, "same reward whatever its desired_goal is"),
        (OwnPlace, {}, "gives -9 for a step that paid -8"),
        (Effort, {}, "gives -1 for a step that paid -1.5.*in the step's info"),
        (Wordy, {}, "only numbers and arrays of info.*'words'"),
        (in_other_units, {}, "a wrapper changes the achieved_goal"),
        (lambda: Unending(Judged(goals=[2])), {}, "compute_terminated is true of a step that did not terminate"),
        (Walk, {"clip_rewards": 0.5}, "clip_rewards"),
        (Walk, {"model": {"use_lstm": True, "lstm_use_prev_reward": True}}, "lstm_use_prev_reward"),
        (Walk, {"algorithm": "PPO"}, "hindsight is a setting of DQN"),
        (Turns, {}, "for a single agent"),
    ],
)
def test_what_would_be_learned_wrongly_is_refused_at_start_up(trainer, env, settings, reason):
    before = Walk.open
    with pytest.raises(ConfigError, match=reason):
        trainer(env, **{"algorithm": "DQN", "hindsight": True} | settings)
    assert Walk.open == before


def test_a_dataset_is_refused(trainer):
    with pytest.raises(ConfigError, match="a dataset's replay does not keep"):
        trainer(algorithm=from_dataset(DQN), input=recorded(Counter(), episodes=6), hindsight=True)


def test_an_env_of_which_there_is_only_one_lends_its_functions_and_is_left_in_its_episode():
    only = Judged()
    assert lessons(lambda: only, steps=8) == MISSED | FUTURE
    assert only.place == 2


def test_a_bonus_that_compute_reward_lacks_is_refused_when_it_is_first_paid():
    class Bonus(Judged):
        def step(self, action):
            obs, reward, terminated, *rest = super().step(action)
            return obs, reward + 100 * terminated, terminated, *rest

    buffer = Rig(Bonus, env_config={"goals": [9] * 6 + [2]}, **ONE).buffer(30)
    with pytest.raises(ConfigError, match=r"gives 0 for a step that paid 100.*have the method add it"):
        batch_of(buffer)


@pytest.mark.parametrize("algorithm", ["DQN", "R2D2", "APEX_DQN", "DDPG", "TD3", "SAC", "CrossQ", "APEX_DDPG"])
def test_every_replay_algorithm_learns_with_it_and_closes_the_one_env_that_it_adds(trainer, algorithm):
    before = Walk.open
    env = Judged if "DQN" in algorithm or algorithm == "R2D2" else type("Steered", (Judged,), {"action_space": BOX})
    run = trainer(env, algorithm=algorithm, hindsight=True, num_env_runners=0, num_envs_per_env_runner=2, **TINY)
    assert np.isfinite(learner_of(run.train())["mean_q"])
    assert Walk.open == before + 3
    run.close()
    assert Walk.open == before


def test_a_checkpoint_goes_on_with_it_switched_on_or_off_and_acts_without_it(trainer):
    run = trainer(Judged, algorithm="DQN", env_config={"goals": [3, 9]}, hindsight=False, **TINY)
    rows = learner_of(run.train())["replay_size"]
    for changes in ({"hindsight": {"goals": 2}}, {}, {"hindsight": True}, {"hindsight": False}):
        run = trainer(Judged, checkpoint=run.save(), **changes)
        assert run.config["hindsight"] in (None, {"strategy": "future", "goals": 2})
        assert bool(run.config["hindsight"]) == (changes != {"hindsight": False})
        assert rows < (rows := learner_of(run.train())["replay_size"])
        assert ray_rl.load_policy(run.save()).act(Walk().reset()[0]) in (0, 1)


def test_a_cost_is_summed_only_as_far_as_the_new_goal(trainer):
    class Tiring(Judged):
        action_space = BOX

        def info(self):
            return {"cost": 1.0}

    settings = {"algorithm": "SAC", "constraints": {"cost": 1}, "n_step": 3}
    batch = batch_of(Rig(Tiring, **ONE | settings).buffer(6))
    (cost,) = batch["summed"].values()
    place, goal = (batch["inputs"]["obs"][f"obs/{name}"][..., 0] for name in PLACES)
    assert np.array_equal(cost, 2 - 0.5 ** (np.minimum(goal, 3) - place - 1))
    assert np.isfinite(learner_of(trainer(Tiring, hindsight=True, **settings | TINY).train())["total_loss"])


def test_curiositys_bonus_is_not_taken_for_a_reward_that_compute_reward_lacks(trainer):
    assert lessons(Judged, curiosity=True) == MISSED | FUTURE
    run = trainer(Judged, algorithm="DQN", hindsight=True, curiosity=True, **TINY)
    assert np.isfinite(learner_of(run.train())["total_loss"])


@pytest.mark.parametrize(("given", "n_step"), [({}, 1), ({"n_step": 3}, 3), ({"hindsight": False}, 3)])
def test_returns_are_of_one_step_unless_more_are_asked_for(given, n_step):
    assert read_settings({"env": Walk, "algorithm": "SAC", "hindsight": True} | given).n_step == n_step


def test_a_users_own_setting_of_that_name_is_left_to_them(trainer):
    class OwnSettings(DQN.settings_type):
        hindsight: bool = False

    own = type("Own", (DQN,), {"settings_type": OwnSettings})
    run = trainer("CartPole-v1", algorithm=own, hindsight=True, **TINY)
    assert (run.config["hindsight"], run.config["n_step"]) == (True, 3)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"algorithm": "DQN"}, "set hindsight: false"),
        ({}, "an algorithm with a replay"),
        ({"algorithm": "DQN", "hindsight": False}, None),
        ({"algorithm": "DQN", "hindsight": True}, None),
    ],
)
def test_a_goal_env_without_it_gets_a_hint(trainer, caplog, settings, hint):
    trainer(Judged, **settings)
    assert ("has goals" in caplog.text) == bool(hint)
    assert (hint or "") in caplog.text


def test_check_env_gives_the_hint_too(monkeypatch):
    for name in ("sending", "rendering"):
        monkeypatch.setattr(checks, name, lambda *_, **__: checks.Finding(checks.Status.OK, []))
    assert "hindsight: true" in "".join(dict(check_env({"env": Judged}, 20))["Module"].lines)


@pytest.mark.slow
def test_it_works_in_shards_with_two_learners(trainer, ray_started):
    """Every real reward is -1, so only relabelled steps can pay more."""

    class Rewards(DQN):
        reports = (*DQN.reports, "mean_reward")
        settings_type = ray_rl.algorithms.APEX_DQN.settings_type

        def loss(self, update):
            return super().loss(update) | {"mean_reward": update.mean(update.batch["reward"])}

    on_ray = {"local_mode": False, "num_env_runners": 1, "num_learners": 2}
    run = trainer(Judged, algorithm=Rewards, hindsight=True, n_step=1, prioritized_replay_alpha=0, **TINY | on_ray)
    run.train()
    assert learner_of(run.train())["mean_reward"] == pytest.approx(-1 + 0.8 * (1 / 3 + 1 / 2 + 1) / 3, abs=0.15)


@pytest.mark.slow
def test_a_tune_trial_takes_it_and_its_policy_exports_with_the_goals_statistics(tmp_path):
    config = small({"algorithm": "SAC", "env": Reach, "hindsight": {"goals": 2}, "run_dir": str(tmp_path), **TINY})
    trial = ray_rl.trainable("SAC")(config)
    trial.train()
    trial.save_checkpoint(str(tmp_path / "saved"))
    trial.load_checkpoint(str(tmp_path / "saved"))
    assert np.isfinite(learner_of(trial.train())["mean_q"])
    trial.stop()
    assert invoke("export", str(tmp_path / "saved"), str(tmp_path / "policy.onnx")).exit_code == 0
    obs, _ = Reach().reset(seed=0)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {each.name: obs[each.name.split("/")[-1]][None] for each in session.get_inputs()}
    assert session.run(None, inputs)[0][0] == pytest.approx(ray_rl.load_policy(tmp_path / "saved").act(obs), abs=1e-5)


@pytest.mark.slow
def test_sac_learns_to_reach_goals_that_it_never_meets_by_chance(tmp_path):
    config = {"algorithm": "SAC", "env": Reach, "hindsight": True, "local_mode": True, "seed": 0, "run_dir": tmp_path}
    with ray_rl.Trainer(config) as trainer:
        trainer.fit(steps=4000)
        assert trainer.evaluate(episodes=20)["env_runners"]["success_rate"] >= 0.9
