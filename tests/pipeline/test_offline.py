"""BC and MARWIL, on datasets that Minari wrote, and going on from them with PPO."""

import json
import math
import tracemalloc
from pathlib import Path

import controllers
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.learners.worker import LearnerWorker
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.algorithms.quick import untraced
from tests.cli.test_commands import invoke
from tests.conftest import small
from tests.datasets import recorded
from tests.helpers import arrays_of, assert_close, metrics_of, painted_steps
from tests.scripted import Counter, KnownValue, Recall, Sampler, Target

VECTOR = spaces.Box(-1, 1, (2,))
EAGER = {"lr": 1e-2, "min_sample_timesteps_per_iteration": 2048}


def score(run):
    return run.evaluate()["env_runners"]["episode_return_mean"]


def learned(run, iterations=1):
    return [run.train() for _ in range(iterations)][-1]["learners"][DEFAULT_POLICY]


def fragment_of(run, steps):
    weights = run._workers.learner.call(LearnerWorker.weights, 0, 0)[DEFAULT_POLICY]
    return run._workers.env_runners.ask(0, "read", 0, steps, weights).fragment


def test_bc_reaches_the_level_of_a_scripted_controller(trainer, framework):
    data = recorded(gym.make("CartPole-v1"), controllers.cartpole, 10)
    run = trainer("CartPole-v1", algorithm="BC", input=data, framework=framework, **EAGER)
    first = learned(run)["validation_loss"]
    assert any(learned(run)["validation_loss"] < 0.5 * first and score(run) == 500 for _ in range(15))


class Remembers:
    def __call__(self, observation):
        self.cue = self.cue if observation == 2 else observation
        return self.cue


@pytest.mark.parametrize("algorithm", ["BC", "MARWIL"])
def test_only_with_memory_does_it_clone_a_controller_that_remembers(trainer, algorithm, framework):
    settings = EAGER | {
        "algorithm": algorithm,
        "input": recorded(Recall(), Remembers(), 40),
        "evaluation_duration": 200,
    }
    model = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 4}
    recurrent = trainer(Recall, model=model, framework=framework, **settings)
    memoryless = trainer(Recall, **settings)
    assert learned(recurrent, 3)["validation_loss"] < 0.1 < 0.4 < learned(memoryless, 3)["validation_loss"]
    assert (score(recurrent), score(memoryless)) == (1, pytest.approx(0.5, abs=0.12))


def test_marwil_prefers_the_better_half_of_the_data_where_bc_averages(trainer):
    actions = iter(np.float32([[7], [3]] * 50))
    data = recorded(Target(), lambda _: next(actions), 100)
    bc, marwil = (trainer(Target, algorithm=name, input=data, **EAGER) for name in ("BC", "MARWIL"))
    learned(bc, 4), learned(marwil, 4)
    # The advantages are 1 and -1 times their root mean square, so the worse action has a weight of 1 / (1 + e²).
    assert (score(bc), score(marwil)) == pytest.approx((-2, -4 / (1 + math.e**2)), abs=0.3)


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3, start=5), 6),
        (spaces.MultiDiscrete([2, 3], start=[1, 1]), np.array([2, 1])),
        (spaces.MultiBinary(2), np.int8([1, 0])),
        (spaces.Box(10, 20, (2,)), np.float32([12, 19])),
        (spaces.Box(-np.inf, np.inf, (1,)), np.float32([0.5])),
        (
            spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Discrete(3)])),
            {"a": 1, "b": (np.float32([3]), 2)},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kind_of_action_is_cloned_without_an_env(trainer, space, action):
    data = recorded(Sampler(VECTOR, space), lambda _: action, 30)
    run = trainer(algorithm="BC", input=data, **EAGER | {"lr": [[0, 1e-2], [6000, 0]]})
    learned(run, 3)
    assert_close(ray_rl.load_policy(run.save()).act([0.0, 0.0]), action, 0.05)


class Gated(gym.Env):
    """Its info allows the two actions that its observation does not name."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[::4]

    def step(self, action):
        shown = int(self.np_random.integers(3))
        return shown, 0.0, self.np_random.random() < 0.2, False, {"action_mask": np.int8(np.arange(3) != shown)}


def test_masks_reach_the_loss_and_the_datasets_that_are_written_and_a_forbidden_action_is_named(trainer):
    legal = recorded(Gated(), lambda shown: (shown + 1) % 3)
    run = trainer(Gated, algorithm="BC", input=legal, lr=0)
    assert learned(run)["validation_loss"] == pytest.approx(math.log(2), abs=0.02)
    evaluate_checkpoint(run.save(), {"env": Gated}, dataset="kept")
    assert learned(trainer(Gated, algorithm="BC", input="kept", lr=0))["entropy"] == pytest.approx(
        math.log(2), abs=0.02
    )
    with pytest.raises(ray_rl.ConfigError, match="step 0: the action is one that its mask forbids"):
        trainer(Gated, algorithm="BC", input=recorded(Gated(), lambda shown: shown)).train()


def test_the_envs_masks_apply_to_a_clone_that_learned_without_them(trainer):
    class Strict(Gated):
        def step(self, action):
            allowed = action is None or self.last[4]["action_mask"][action]
            self.last = super().step(action)
            return self.last[0], -float(not allowed), *self.last[2:]

    run = trainer(algorithm="BC", input=recorded(Sampler(Gated.observation_space, Gated.action_space), int), **EAGER)
    learned(run, 2)
    assert [ray_rl.load_policy(run.save()).act(shown) for shown in range(3)] == [0, 1, 2]  # which the masks forbid
    assert evaluate_checkpoint(run.save(), {"env": Strict})["episode_reward_mean"] == 0


def test_actions_may_pass_their_bounds_but_not_be_in_other_units(trainer):
    env = gym.wrappers.TransformAction(Sampler(VECTOR, VECTOR), lambda action: action.clip(-1, 1), VECTOR)
    near, far = (recorded(env, lambda _, x=x: np.float32([0, x])) for x in (-11, 12))
    assert learned(trainer(algorithm="BC", input=near))["total_loss"] > 10
    with pytest.raises(ray_rl.ConfigError, match="step 0: the action is not in Box"):
        trainer(algorithm="BC", input=far).train()


@pytest.mark.parametrize(("end", "last"), [("terminated", 0), ("truncated", 12 + 1)])
def test_values_follow_the_episode_and_only_a_truncation_bootstraps(trainer, end, last):
    module = {"rl_module": KnownValue, "rl_module_config": {"memory": True}, "model": {"max_seq_len": 2}}
    data = recorded(Counter({"lengths": [3], "end": end}))
    fragment = fragment_of(trainer(Counter, algorithm="MARWIL", input=data, **module), 3)
    steps = {name: fragment.steps[name][:3, 0] for name in ("value", "next_value")}
    assert_close(steps, {"value": [-100, 11, 12], "next_value": [11, 12, last]})
    assert (fragment.steps["valid"][:, 0].tolist(), fragment.states["n"].tolist()) == ([1, 1, 1, 0], [0, 2])


def test_held_out_episodes_are_not_learned_from_and_choose_the_best_checkpoint(trainer):
    data = recorded(Sampler(spaces.Box(-1, 1, (20,)), spaces.Discrete(2)), episodes=20)  # noise, to be learned by heart
    run = trainer(algorithm="BC", input=data, validation_fraction=0.5, **EAGER)
    last = learned(run, 3)
    assert last["total_loss"] < 0.05 < 1 < last["validation_loss"]
    run.close()
    assert checkpoint.read(run.run_dir / "checkpoints" / "best").iteration == 1


def test_observation_statistics_are_the_datas(trainer):
    data = recorded(Counter({"offset": 1000}))
    run = trainer(Counter, algorithm="BC", input=data, observation_filter="MeanStdFilter")
    learned(run, 2)
    assert_close(arrays_of(run.save(), "statistics/count"), {"statistics/count": 1_000_000})
    assert arrays_of(run.save())["statistics/obs/mean"] == pytest.approx([1002])


def test_a_batch_of_other_observations_hardly_moves_the_statistics_of_a_small_dataset(trainer):
    """The dataset's 60 steps have a mean of 2, and PPO's 64 have one near 7."""
    clone = trainer(Counter, algorithm="BC", input=recorded(Counter()))
    clone.train()
    settings = {"env": Counter, "env_config": {"offset": 5}, "checkpoint": clone.save(), "value_warmup_timesteps": 0}
    with ray_rl.Trainer(small(settings)) as run:
        run.train()
        assert 2 < arrays_of(run.save())["statistics/obs/mean"].item() < 2.001


@pytest.mark.parametrize("algorithm", ["BC", "MARWIL"])
def test_a_resumed_run_goes_on_from_its_place_in_the_dataset(trainer, algorithm):
    data = recorded(Sampler(VECTOR, VECTOR), episodes=60)
    settings = {"algorithm": algorithm, "input": data, "observation_filter": "MeanStdFilter"}
    straight = trainer(model={"use_lstm": True, "max_seq_len": 4}, **settings)
    straight.train()
    resumed = trainer(checkpoint=straight.save())
    assert_close(learned(resumed, 2), learned(straight, 2), 0)
    assert_close(arrays_of(resumed.save()), arrays_of(straight.save()), 0)


def test_the_evaluation_pool_scores_and_films_a_clone(trainer, local_mode):
    settings = {
        "evaluation_interval": 1,
        "evaluation_config": {"record_env": True},
        "num_learners": 0 if local_mode else 2,
    }
    run = trainer(Counter, algorithm="MARWIL", input=recorded(Counter()), local_mode=local_mode, **settings)
    evaluation = run.train()["evaluation"]
    assert (evaluation["episode_reward_mean"], painted_steps(evaluation["videos"][0]["path"])) == (5, [*range(6)])


@pytest.mark.parametrize(("algorithm", "learns"), [("BC", False), ("MARWIL", True)])
def test_a_value_is_shown_only_if_it_was_learned(trainer, algorithm, learns):
    run = trainer(Counter, algorithm=algorithm, input=recorded(Counter()), evaluation_config={"record_env": True})
    run.train()
    step = json.loads(Path(run.evaluate()["videos"][0]["trace"]).read_text())["steps"][0]
    stored = ray_rl.load_policy(run.save()).inspect(Counter().reset()[0])
    assert [("probabilities" in each, "value" in each) for each in (step, stored)] == [(True, learns)] * 2


@pytest.mark.slow
def test_a_run_without_an_env_shows_its_loss_exports_and_plays_the_env_that_it_is_given():
    data = recorded(gym.make("Pendulum-v1"), controllers.pendulum, 3)
    trained = invoke("train", "algorithm=BC", f"input={data}", "stop.training_iteration=1", "run_dir=run", "--local")
    assert (
        f"held-out loss {metrics_of('run')[0]['learners'][DEFAULT_POLICY]['validation_loss']:.2f}"[:-1]
        in trained.output
    )
    assert invoke("export", "run", "policy.onnx").exit_code == 0
    observation = np.float32([0.6, 0.8, -1])
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": observation[None]})
    assert_close(action[0], ray_rl.load_policy("run").act(observation))
    with pytest.raises(ray_rl.ConfigError, match="had no env"):
        evaluate_checkpoint("run", {})
    assert evaluate_checkpoint("run", {"env": "Pendulum-v1"}, episodes=1)["episode_len_mean"] == 200


def test_ten_times_the_data_takes_no_more_memory(trainer):
    def peak(episodes):
        env = gym.wrappers.TransformObservation(Counter({"lengths": [50]}), lambda obs: obs.repeat(2000), wide)
        settings = {"shuffle_buffer_size": 500, "min_sample_timesteps_per_iteration": 5000, "validation_fraction": 0.5}
        settings |= {"observation_filter": "MeanStdFilter"}
        run = trainer(algorithm="MARWIL", input=recorded(env, episodes=episodes), **settings)
        tracemalloc.start()
        try:
            learned(run, 2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    wide = spaces.Box(0, 50, (2000,))  # 400 kB an episode
    peak(2)  # for the imports
    assert peak(200) < 1.05 * peak(20)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_env_runners": 2}, "num_env_runners would have no effect"),
        ({"env": None, "evaluation_interval": 1}, "evaluation_interval would have no effect without an env"),
        ({"stop": {"episode_reward_mean": 1}}, "training plays no episodes"),
        ({"shuffle_buffer_size": 8}, "is less than train_batch_size"),
        ({"input": None}, "input"),
        ({"algorithm": "PPO"}, "input"),
    ],
)
def test_what_cannot_apply_is_refused(trainer, settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(**{"env": Counter, "algorithm": "BC", "input": recorded(Counter())} | settings)


def test_ppos_default_rate_follows_the_kl_divergence_from_a_clone_too(trainer):
    clone = trainer(Target, algorithm="BC", input=recorded(Target()), model={"use_lstm": True})
    assert learned(clone, 2)["lr"] == 1e-3
    settings = {"env": Target, "checkpoint": clone.save(), "value_warmup_timesteps": 0, "lr_kl_target": 1e-9}
    with ray_rl.Trainer(small(settings)) as run:
        assert [learned(run)["lr"] for _ in range(2)] == pytest.approx([1e-3, 1e-3 / 2**0.3])


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 4}], ids=["apart", "shared"])
def test_ppo_holds_a_clone_still_until_its_value_function_has_learned(trainer, framework, model):
    data = recorded(gym.make("CartPole-v1"), episodes=4)
    clone = trainer("CartPole-v1", algorithm="BC", input=data, model=model, observation_filter="MeanStdFilter")
    clone.train()
    start = clone.save()

    def beliefs(path):
        return ray_rl.load_policy(path).inspect([0.0, 0.1, 0.0, 0.1])

    with ray_rl.Trainer(small({"env": "CartPole-v1", "checkpoint": start, "framework": framework})) as run:
        untrained = beliefs(run.save())["value"]
        learned(run, 2)
        held = run.save()
    assert checkpoint.read(held).settings["value_warmup_timesteps"] == 20_000
    assert beliefs(held)["probabilities"].tolist() == beliefs(start)["probabilities"].tolist()
    assert beliefs(held)["value"] != untrained
    with ray_rl.Trainer(small({"env": "CartPole-v1", "checkpoint": held, "framework": framework})) as anew:
        assert checkpoint.read(anew.save()).settings["value_warmup_timesteps"] == 20_000 - 128
    resumed = trainer(checkpoint=held, value_warmup_timesteps=192, **untraced(framework))
    resumed.train()
    assert beliefs(resumed.save())["probabilities"].tolist() == beliefs(start)["probabilities"].tolist()
    resumed.train()
    assert beliefs(resumed.save())["probabilities"].tolist() != beliefs(start)["probabilities"].tolist()
