"""`call_envs`, `get_weights`, `set_weights` and `Policy.inspect`."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from curriculum import LONGEST, Grow, GrowingCorridor
from gymnasium import spaces

import ray_rl
from ray_rl.core.errors import EnvError
from ray_rl.policy import Policy
from ray_rl.storage import checkpoint
from tests.cluster.test_faults import kill, train_until
from tests.helpers import Rig, arrays_of, assert_close
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, Sampler, Target

POLICY = "default_policy"


class Levels(Counter):
    def lengthen(self, by, times=1):
        self.length += by * times
        return self.name


def test_call_envs_reaches_every_training_env_through_its_wrappers(trainer):
    run = trainer(Levels, env_wrappers=[gym.Wrapper], horizon=99)
    assert run.call_envs("lengthen", 1, times=2) == ["1.0", "1.1", "2.0", "2.1"]
    assert (run.call_envs("length"), run.train()["episode_len_mean"], run.evaluate()["episode_len_mean"]) == (
        [7] * 4,
        7,
        5,
    )
    assert trainer(Levels, checkpoint=run.save(), env_wrappers=[]).call_envs("length") == [7] * 4


def test_call_envs_reaches_the_members_of_vector_and_multi_agent_envs(trainer):
    assert trainer(lambda: gym.vector.SyncVectorEnv([Levels] * 2), num_env_runners=1).call_envs("length") == [5, 5]
    assert trainer(Turns, horizon=3, num_env_runners=1).call_envs("order") == ["ababa"] * 2


def test_remembered_calls_are_repeated_in_order_after_each_resume(trainer):
    run = trainer(Levels)
    for by in (1, np.int64(2)):
        run.call_envs("lengthen", by, remember=True)
    run.close()
    with ray_rl.Trainer({"run_dir": run.run_dir, "env": Levels}, resume=True) as again:
        again.call_envs("lengthen", 2, remember=True)
        assert again.train()["episode_len_mean"] == 10
    assert trainer(Levels, checkpoint=run.run_dir).call_envs("length") == [10] * 4


@pytest.mark.slow
def test_a_replaced_runners_envs_get_the_remembered_calls_once(trainer):
    run = trainer(Levels, local_mode=False)
    run.call_envs("lengthen", 1, remember=True)
    kill(run, "env runner")
    run.call_envs("lengthen", 10, remember=True)  # it finds the runner dead
    train_until(run, lambda result: result["env_runners"]["num_healthy"] == 2)
    kill(run, "env runner", 1)
    train_until(run, lambda result: result["env_runners"]["num_healthy"] == result["restarts"]["env_runners"] == 2)
    assert run.call_envs("length") == [16] * 4


@pytest.mark.slow
def test_calls_on_ray_take_lambdas_outlive_their_runners_and_name_what_cannot_travel(trainer):
    class Simulator(Levels):
        def apply(self, function):
            return function(self)

    run = trainer(Simulator, local_mode=False, num_env_runners=1)
    with pytest.raises(ray_rl.RayRLError, match="cannot send its answer to call_envs"):
        run.call_envs("apply", lambda env: threading.Lock())
    with pytest.raises(ray_rl.RayRLError, match="arguments of call_envs cannot be sent"):
        run.call_envs("apply", threading.Lock())
    assert run.train()["restarts"]["env_runners"] == 0
    kill(run, "env runner")
    assert run.call_envs("apply", lambda env: env.length) == [5, 5]


def test_a_call_that_fails_is_named_and_not_remembered(trainer):
    run = trainer(Levels)
    with pytest.raises(EnvError, match=r"Levels has no 'lenghten'. Did you mean 'lengthen'"):
        run.call_envs("lenghten", 1, remember=True)
    with pytest.raises(EnvError, match=r"(?s)lengthen\(\) raised.*TypeError"):
        run.call_envs("lengthen", None, remember=True)
    with pytest.raises(ray_rl.ConfigError, match="cannot remember this call of lengthen"):
        run.call_envs("lengthen", lambda: 1, remember=True)
    assert trainer(Levels, checkpoint=run.save()).train()["episode_len_mean"] == 5


def test_the_curriculum_example_solves_its_longest_corridor(trainer):
    run = trainer(
        GrowingCorridor,
        callbacks=Grow,
        train_batch_size=1024,
        num_epochs=10,
        num_envs_per_env_runner=8,
        stop={"training_iteration": 99},
    )
    result = run.fit(verbose=False)
    assert (result["length"], result["training_iteration"] < 99) == (LONGEST, True)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_set_weights_makes_one_trainers_policy_anothers(trainer, algorithm, framework):
    settings = {"algorithm": algorithm, "observation_filter": "MeanStdFilter", "evaluation_config": {"seed": 5}}
    source, copy = trainer("CartPole-v1", seed=1, **settings), trainer("CartPole-v1", framework=framework, **settings)
    source.train()
    copy.set_weights(weights := source.get_weights())
    assert_close(copy.get_weights(), weights, 0)
    copy.close()
    stored = arrays_of(copy.run_dir)
    assert_close({name: stored[name] for name in weights[POLICY]}, weights[POLICY], 0)
    for name, array in arrays_of(copy.run_dir, "target/").items():
        assert (array == stored[name.replace("target", "weights", 1)]).all()


def test_weights_are_copies_and_a_part_of_them_can_be_set(trainer, local_mode):
    run = trainer(Target, local_mode=local_mode, num_learners=int(not local_mode), num_env_runners=0, lr=0)
    run.get_weights()[POLICY]["weights/log_std"][:] = 9
    assert run.get_weights()[POLICY]["weights/log_std"] == 0
    run.set_weights(
        {
            POLICY: {
                "weights/policy_head/kernel": np.zeros((64, 1)),
                "weights/policy_head/bias": [0.25],
                "weights/log_std": [-20],
            }
        }
    )
    if not local_mode:
        kill(run, "learner")
    assert run.train()["episode_reward_min"] == pytest.approx(0)


def test_a_callback_can_copy_the_learner_into_a_frozen_opponent(trainer):
    class Copy(ray_rl.Callbacks):
        def on_train_result(self, result):
            self.trainer.set_weights({"b": self.trainer.get_weights()["a"]})

    run = trainer(Turns, policies=["a", "b"], policies_to_train=["a"], callbacks=Copy, checkpoint_freq=1)
    run.train()
    assert_close(*(arrays_of(run.run_dir, "weights", policy) for policy in "ab"), 0)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"other": {}}, "there is no policy 'other'"),
        ({POLICY: {"weights/logstd": [0]}}, "Did you mean 'weights/log_std'"),
        ({POLICY: {"weights/log_std": [0, 0]}}, r"should be \[1\] but is \[2\]"),
        ({POLICY: {"weights/policy_head/bias": [5], "weights/log_std": [np.nan]}}, "has NaN"),
        ({"weights/log_std": np.zeros(1)}, "takes {policy id: {name: array}}"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(trainer, wrong, message):
    before = (run := trainer(Target)).get_weights()
    with pytest.raises(ray_rl.SpecError, match=message):
        run.set_weights(wrong)
    assert_close(run.get_weights(), before, 0)


def policy_with(run, **biases):
    """The run's policy, with every weight zero but these."""
    weights = {name: 0 * array for name, array in run.get_weights()[POLICY].items()}
    run.set_weights({POLICY: weights | {f"weights/{name.replace('__', '/')}": value for name, value in biases.items()}})
    return ray_rl.load_policy(run.save())


def test_inspect_gives_a_gaussian_and_a_value_in_the_envs_units(trainer):
    run = trainer(Target)
    run.train()
    rewards = checkpoint.read(run.save()).policies[POLICY].learner["reward_scale"]
    scale, baseline = rewards["mean_square"] ** 0.5, rewards["baseline"]
    seen = policy_with(run, policy_head__bias=[0.5], log_std=[np.log(0.25)], value_head__bias=[-2]).inspect([1.0])
    assert_close(seen, {"action": [8], "mean": [8], "stddev": [1], "value": baseline - 2 * scale})
    assert scale > 1.1 and baseline < -1


@pytest.mark.parametrize("squashed", [False, True])
def test_inspect_gives_duelling_q_values_with_illegal_actions_at_minus_infinity(trainer, squashed):
    settings = {"algorithm": "DQN", "use_h_function": squashed, "model": {"layer_norm": False}}
    run = trainer(lambda: Sampler(spaces.Box(0, 1, (1,)), spaces.Discrete(3)), **settings)
    seen = policy_with(run, policy_head__bias=[0, 9, 2], value_head__bias=[2]).inspect([0.0], mask=[1, 0, 1])
    q = [3, -np.inf, 15] if squashed else [1, -np.inf, 3]
    assert_close(seen, {"action": 2, "q_values": q, "value": q[2]}, 0.01)


def test_inspect_gives_the_lowest_critics_value(trainer):
    biases = {"critic__q0__bias": [5], "critic__q1__bias": [3]}
    assert_close(
        policy_with(trainer(Target, algorithm="TD3"), **biases).inspect([1.0]), {"action": [6], "mean": [6], "value": 3}
    )
    seen = policy_with(trainer(Target, algorithm="SAC"), **biases).inspect([1.0])
    actions = (1.35 * np.tanh(np.random.default_rng(0).normal(size=10**5))).clip(-1, 1)
    assert seen["stddev"] == pytest.approx(4 * actions.std(), rel=0.01)
    biases = {"critic__q0__bias": [4, 0], "critic__q1__bias": [9, 9], "actor__policy_head__bias": np.log([0.75, 0.25])}
    seen = policy_with(trainer(Counter, algorithm="SAC"), **biases).inspect([0.0])
    assert_close(seen, {"action": 0, "probabilities": [0.75, 0.25], "q_values": [4, 0], "value": 3})


def test_inspect_follows_a_recurrent_policy_without_moving_it():
    model = {"use_lstm": True, "lstm_use_prev_reward": True}
    steps = (rig := Rig(Counter, model=model, num_envs_per_env_runner=1)).fragment(5).steps
    policy = Policy(rig.module_spec, rig.learner.weights(0), 0)
    for t, obs in enumerate(steps["inputs"]["obs"]["obs"][:, 0]):
        policy.inspect([99.0], reward=5)
        seen = policy.inspect(obs, reward=float(t > 0))
        assert seen["value"] == pytest.approx(steps["value"][t, 0], abs=1e-5)
        assert seen["action"] == policy.act(obs, reward=float(t > 0))
