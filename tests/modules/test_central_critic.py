"""`model.critic_input` and `model.critic_only_keys`."""

import math
import pickle

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.cluster.pool import WorkerId
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import join, with_central
from ray_rl.env_runners.env_runner import EnvRunner
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.clients.stored_replay import split_rows
from ray_rl.replay.buffer import ReplayBuffer
from ray_rl.resolver.reading import read_settings
from ray_rl.training.plan import make_plan
from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Scripted, Turns, Unlike

ONE = {"num_envs_per_env_runner": 1}
ALL, STATE = ({"critic_input": kind, "fcnet_hiddens": [16]} for kind in ("all", "state"))


class Lottery(Scripted, ParallelEnv):
    """One step, which pays a number that only `state()` shows. That has 500 entries, and declares no space."""

    def __init__(self, agents=2):
        self.possible_agents = [f"a{number}" for number in range(agents)]

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.prize = self.possible_agents[:], self.rng.normal()
        return self.each(np.zeros(2, np.float32)), self.each({})

    def state(self):
        return np.pad([self.prize], (0, 499))

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def step(self, actions):
        self.agents = []
        return (*map(self.each, (np.zeros(2, np.float32), self.prize, True, False, {})),)


class Copycat(Lottery):
    """Each of two agents is paid the other's action."""

    def action_space(self, agent):
        return spaces.Box(0, 10, (1,))

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, {"a0": actions["a1"][0] / 5, "a1": actions["a0"][0] / 5}, *rest


class Clocked(Turns):
    def state(self):
        return np.array([self.t], np.float32)


class Secret(gym.Env):
    """One step, which pays the secret. Without `shown`, the observation lacks it."""

    def __init__(self, shown=True, continuous=False):
        self.keys = ["seen", "secret"][: 1 + shown]
        self.observation_space = spaces.Dict({key: spaces.Box(-9, 9, (1,)) for key in self.keys})
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {key: self.np_random.uniform(-1, 1, 1).astype(np.float32) for key in self.keys}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.obs.get("secret", [0])[0]), True, False, {}


def report(run, iterations, policy="default_policy"):
    return [run.train() for _ in range(iterations)][-1]["learners"][policy]


def seen(fragment, part="steps"):
    return with_central(getattr(fragment, part)["inputs"], fragment.central)["obs"]


VALUE_LEARNING = {"lr": 0.01, "train_batch_size": 256, "num_epochs": 8, "min_sample_timesteps_per_iteration": 256}
CRITIC_LEARNING = {"critic_lr": 0.01, "exploration_stddev": 0.5, "train_batch_size": 64, "training_intensity": 64}


@pytest.mark.parametrize("algorithm", ["PPO", "APPO"])
def test_a_value_that_sees_the_state_explains_the_pay(trainer, framework, algorithm):
    run = trainer(Lottery, algorithm=algorithm, framework=framework, model=STATE, **VALUE_LEARNING)
    assert any(report(run, 1)["vf_explained_var"] > 0.9 for _ in range(8))


@pytest.mark.parametrize("algorithm", ["PPO", "APPO"])
def test_a_value_without_the_state_explains_none_of_the_pay(trainer, algorithm):
    run = trainer(Lottery, algorithm=algorithm, **VALUE_LEARNING)
    assert abs(report(run, 8)["vf_explained_var"]) < 0.05


def test_a_critic_that_sees_the_others_action_explains_the_pay(trainer, framework):
    run = trainer(Copycat, algorithm="DDPG", framework=framework, model=ALL, **CRITIC_LEARNING)
    assert any(report(run, 1)["mean_td_error"] < 0.05 for _ in range(6))


def test_a_critic_without_the_others_action_cannot_explain_the_pay(trainer):
    assert report(trainer(Copycat, algorithm="DDPG", **CRITIC_LEARNING), 6)["mean_td_error"] > 0.2


def test_a_critic_sees_the_others_actions_of_the_same_step_but_not_its_own():
    rig = Rig(Copycat, algorithm="DDPG", model=STATE)
    batch = rig.buffer(4).draw(1, 1.0, np.random.default_rng(0))[1][0]
    others = rig.module_spec.critic_inputs.others_actions(ray_rl.backends.NUMPY, obs := batch["inputs"]["obs"])
    np.testing.assert_allclose(others.sum(-1) + 1, batch["reward"], atol=1e-5)
    np.testing.assert_allclose((obs["central/actions"] - others).sum(-1), batch["action"][..., 0], atol=1e-5)


def test_all_shows_the_agents_that_are_in_play():
    rig = Rig(Comings, model=ALL, algorithm="APPO", **ONE)
    fragment = join([rig.fragment(3), rig.fragment(7, new_weights=False)])
    obs = seen(fragment)
    of_b = fragment.steps["valid"] & (obs["agent"] == 1)
    assert obs["central/present"][of_b].tolist() == [[1, 1, 0]] * 4 + [[0, 1, 0]] * 2 + [[0, 1, 1]] * 4
    assert obs["central/0"][of_b][:, 1].tolist() == [0, 1, 2, 3] + [0] * 6
    assert obs["central/2"][of_b][:, 1].tolist() == [0] * 7 + [1, 2, 3]
    assert seen(fragment, "successors")["central/1"][:, 1].tolist() == [3, 3, 10, 10]


def test_a_step_that_waits_for_its_turn_keeps_its_state_across_fragments():
    rig = Rig(Clocked, model=STATE, **ONE)
    fragment = join([rig.fragment(length, new_weights=False) if length > 2 else rig.fragment(2) for length in (2, 3)])
    assert sorted(seen(fragment)["central/0"][fragment.steps["valid"]].ravel()) == [0, 1, 2, 3, 4]


def test_the_state_is_sent_and_stored_once_for_each_env_step():
    settings = {"env_config": {"agents": 10}, "model": STATE, **ONE}
    policies = {"policies": ["x", "y"], "policy_mapping_fn": lambda agent: "xy"[agent > "a4"]}
    plan = make_plan(read_settings({"env": Lottery, "multiagent": policies, **settings}), lambda name: None)
    runner = EnvRunner(plan.training, "runner", WorkerId(0), 1, 0)
    rollout = runner.sample(100, LearnerWorker(plan.learner, 0).weights(0, 0))
    assert 100 * 2000 < len(pickle.dumps(rollout.fragments)) < 150 * 2000

    buffer = Rig(Lottery, algorithm="SAC", buffer_size=1000, **settings).buffer(*[10] * 25)
    assert 100 * 2000 < buffer.ring.bytes < 160 * 2000
    rows = buffer.export(0, 1000)
    assert len(rows["central/central/0"]) == 100
    for piece in (rows, *split_rows(rows, 2)):
        again = ReplayBuffer(buffer.spec)
        again.load(piece)
        again.loaded()
        assert again.ring.bytes < 160 * 2000
        batch = again.draw(1, 1.0, np.random.default_rng(0))[1][0]
        np.testing.assert_allclose(batch["inputs"]["obs"]["central/0"][..., 0], batch["reward"])


@pytest.mark.parametrize("core", [None, "gru"])
@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "SAC", "TD3", "APEX_DDPG"])
def test_it_trains_resumes_and_acts_without_the_critics_input(trainer, algorithm, core):
    env = Unlike if algorithm in ("PPO", "IMPALA", "SAC") else Copycat
    settings = {"algorithm": algorithm, "model": ALL | {"core": core}, "observation_filter": "MeanStdFilter"}
    settings |= {"min_sample_timesteps_per_iteration": 64}
    if algorithm not in ("PPO", "IMPALA"):
        settings |= {"compress_observations": True}
    run, policy = trainer(env, **settings), "A" if env is Unlike else "default_policy"
    learned = report(run, 3, policy)
    assert learned["num_optimizer_steps_lifetime"] and all(map(math.isfinite, learned.values()))
    again = trainer(env, checkpoint=run.save())
    assert again.evaluate() == run.evaluate()
    assert report(again, 2, policy)["num_optimizer_steps_lifetime"] > learned["num_optimizer_steps_lifetime"]
    loaded = ray_rl.load_policy(run.save(), policy_id=policy)
    assert "value" not in (inspected := loaded.inspect(np.zeros(2)))
    assert loaded.act(np.zeros(2)) == inspected["action"]


@pytest.mark.slow
def test_it_trains_on_ray_with_a_real_envs_state(trainer):
    run = trainer("mpe/simple_speaker_listener-v4", model=STATE, local_mode=False)
    assert math.isfinite(report(run, 2, "listener_0")["vf_explained_var"])


@pytest.mark.parametrize("settings", [{}, {"model": {"core": "lstm"}}, {"algorithm": "SAC"}])
def test_the_actor_cannot_depend_on_a_critics_key(trainer, settings):
    model = {"critic_only_keys": ["secret"], **settings.get("model", {})}
    evaluation = {"env_config": {"shown": False}}
    run = trainer(
        Secret, **settings | {"model": model}, observation_filter="MeanStdFilter", evaluation_config=evaluation
    )
    report(run, 2)
    assert run.evaluate()["episode_reward_mean"] == 0
    policy = ray_rl.load_policy(run.save())
    given = [{"seen": [0.5]} | secret for secret in ({}, {"secret": [-9]}, {"secret": [9]}, {"secret": [np.nan]})]
    assert len({tuple(policy.inspect(obs)["probabilities"]) for obs in given}) == 1
    assert policy.inspect({"seen": [-0.5]})["probabilities"][0] != policy.inspect(given[0])["probabilities"][0]


def test_the_value_learns_from_a_critics_key(trainer, framework):
    run = trainer(Secret, framework=framework, model={"critic_only_keys": ["secret"]}, lr=0.01, num_epochs=8)
    assert any(report(run, 1)["vf_explained_var"] > 0.9 for _ in range(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "model", "inputs"),
    [
        (Secret, {"critic_only_keys": ["secret"]}, ["obs/seen"]),
        (Lottery, STATE | {"core": "gru"}, ["obs", "state", "first"]),
    ],
)
def test_an_export_has_no_input_for_the_critic(trainer, env, model, inputs):
    saved = trainer(env, model=model, observation_filter="MeanStdFilter").save()
    assert CliRunner().invoke(app, ["export", saved, "policy.onnx"]).exit_code == 0
    assert [each.name for each in onnxruntime.InferenceSession("policy.onnx").get_inputs()] == inputs


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Comings, {"model": STATE}, "has no state.*critic_input: all"),
        (Secret, {"model": ALL}, "has one.*critic_only_keys"),
        (Lottery, {"model": STATE, "algorithm": "DQN"}, "DQN does not have"),
        (Lottery, {"model": STATE | {"vf_share_layers": True}}, "would show the actor"),
        (Secret, {"model": {"critic_only_keys": ["secrets"]}}, "Did you mean 'secret'"),
        (Secret, {"model": {"critic_only_keys": ["secret", "seen"]}}, "would see nothing"),
        (Lottery, {"model": {"critic_only_keys": ["secret"]}}, "no key of the observations"),
    ],
)
def test_what_cannot_be_done_is_refused(trainer, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(env, **settings)


def test_a_central_critic_learns_on_only_with_the_same_agents(trainer):
    saved = trainer(Lottery, model=ALL).save()
    with pytest.raises(ConfigError, match="can only be frozen"):
        trainer(Lottery, checkpoint=saved, env_config={"agents": 3})
    assert trainer(Lottery, checkpoint=saved, evaluation_config={"env_config": {"agents": 3}}).evaluate()


class Filmed(Lottery):
    state_space = spaces.Tuple([spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Discrete(3)])

    def state(self):
        return np.full((40, 40, 3), 9, np.uint8), 2


class Narrow(ray_rl.Tokenizer):
    output_size = 2

    def forward(self, ops, weights, obs):
        return obs


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
@pytest.mark.parametrize(
    "model", [{"max_image_size": 20}, {"tokenizer": Narrow}, {"fcnet_hiddens": []}, {"core": "gru"}]
)
def test_a_declared_state_may_hold_images_beside_any_tokenizer(trainer, algorithm, model):
    run = trainer(Filmed, algorithm=algorithm, model={"critic_input": "state", **model})
    assert report(run, 1)["num_optimizer_steps_lifetime"]
    side = model.get("max_image_size", 40)
    assert run._plan.policies["default_policy"].module_spec.stored_leaves["central/0/0"].shape == (side, side, 3)
