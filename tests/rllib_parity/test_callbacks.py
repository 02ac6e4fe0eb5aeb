"""The same callbacks, run by the installed RLlib and by ray_rl: what they see and log, and the keys of results."""

import math
import re
from collections import defaultdict

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from tests.rllib_parity.test_settings import built, config_of, rllib
from tests.scripted import Counter

pytestmark = pytest.mark.slow

STEPS, ITERATIONS = 32, 3
# RLlib's keys that ray_rl lacks. Each kind is in the table of differences.
ABSENT = re.compile(
    r".*(timer|connector|throughput|weights_seq_no|_perf|async_reqs|dropped_lifetime|_trained|trainable_parameters).*"
    r"|(timers|perf|counters|replay_buffer|learners/__all_modules__)/.*"
    r"|(.*/)?(sample|time_between_sampling|env_to_module_\w+|episode_duration_sec_mean|hist_stats/.*)"
    r"|evaluation/(num_\w+|.*_lifetime.*)|node_ip|trial_id|num_training_step_calls_per_iteration"
    r"|.*/(policy_reward_(min|max)/.*|episodes_timesteps_total|num_faulty_episodes)"
    r"|.*/(vf_loss_unclipped|module_train_batch_size_mean|\w*num_grad_updates\w*|allreduce_latency)"
    r"|.*/(qf_(min|max|twin_\w+)|logps|log_alpha_value|target_entropy|last_target_update_ts)"
)


class Steps(Counter):
    """Pays its step number, which its info has too."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"t": 0}

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, float(self.t), terminated, truncated, {"t": self.t}


def hooks(seen):
    def on_episode_start(episode):
        seen["starts"].append((len(episode), float(episode.get_observations(-1)[0]), episode.get_infos(-1)["t"]))

    def on_episode_step(episode, metrics_logger):
        reward = episode.get_rewards(-1)
        seen["steps"].append((episode.t, reward, episode.get_infos(-1)["t"], bool(episode.is_done)))
        episode.custom_data["steps"] = episode.custom_data.get("steps", 0) + 1
        number = len(seen["steps"])
        for reduce in ("mean", "min", "max", "sum"):
            metrics_logger.log_value(("logged", reduce), number, reduce=reduce)
            metrics_logger.log_value(("logged", f"last_5_{reduce}"), number, reduce=reduce, window=5)
            metrics_logger.log_value(("logged", f"last_100_{reduce}"), number, reduce=reduce, window=100)
        metrics_logger.log_value(("logged", "ema"), number)
        metrics_logger.log_value(("logged", "lifetime"), 1, reduce="lifetime_sum")
        metrics_logger.log_dict({"from_a_dict": number}, key="logged")

    def on_episode_end(episode, prev_episode_chunks, env_runner, env_index):
        whole = [*prev_episode_chunks, episode]
        totals = episode.t, sum(chunk.get_return() for chunk in whole), episode.custom_data["steps"]
        seen["ends"].append((*totals, env_runner.config.gamma, env_runner.worker_index, env_index))

    def on_sample_end(samples):
        seen["samples"].append([(each.t_started, len(each), each.get_return(), each.is_done) for each in samples])

    def on_train_result(algorithm, metrics_logger, result):
        steps = metrics_logger.peek(("env_runners", "num_env_steps_sampled_lifetime"), default=0)
        logged = metrics_logger.peek(("env_runners", "logged", "lifetime"), default=0)
        lengths = algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.config.env_config["lengths"])
        seen["results"].append((algorithm.iteration, steps, logged, lengths, result["config"]["gamma"]))

    def with_any_keywords(hook):
        names = hook.__code__.co_varnames[: hook.__code__.co_argcount]
        return lambda **given: hook(*(given[name] for name in names))

    every = on_episode_start, on_episode_step, on_episode_end, on_sample_end, on_train_result
    return {hook.__name__: with_any_keywords(hook) for hook in every}


def ppo():
    config = config_of("PPO", Steps).environment(env_config={"lengths": [5]})
    return config.training(train_batch_size_per_learner=STEPS, minibatch_size=16, num_epochs=1, gamma=0.9)


def with_hooks(seen):
    functions = hooks(seen)
    methods = {name: staticmethod(function) for name, function in functions.items()}
    return ppo().callbacks(type("Noting", (rllib("callbacks.callbacks.RLlibCallback"),), methods))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For RLlib and then for ray_rl: what the hooks saw, and the results."""
    theirs, ours = defaultdict(list), defaultdict(list)
    with built(with_hooks(theirs)) as algorithm:
        their_results = [algorithm.train() for _ in range(ITERATIONS)]
    with ray_rl.Trainer(with_hooks(ours), local_mode=True, run_dir=tmp_path_factory.mktemp("run")) as trainer:
        our_results = [trainer.train() for _ in range(ITERATIONS)]
    return (theirs, their_results), (ours, our_results)


@pytest.mark.parametrize("kind", ["starts", "steps", "ends", "samples", "results"])
def test_hooks_see_the_same(runs, kind):
    (theirs, _), (ours, _) = runs
    assert ours[kind] == theirs[kind] != []


def test_logged_values_and_counts_are_the_same(runs):
    (_, their_results), (_, our_results) = runs
    # Not the longest length: RLlib's learner adds a step to the chunks of a runner that shares its process.
    counts = "num_env_steps_sampled", "num_episodes", "episode_len_min", "episode_return_mean"
    for theirs, ours in zip(their_results, our_results, strict=True):
        assert ours["env_runners"]["logged"] == pytest.approx(theirs["env_runners"]["logged"])
        assert [ours["env_runners"][key] for key in counts] == [theirs["env_runners"][key] for key in counts]


def older_ppo():
    config = ppo().api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    return config.rl_module(model_config={}).training(train_batch_size=STEPS)


def replaying(algorithm, env):
    config = config_of(algorithm, env).reporting(min_sample_timesteps_per_iteration=STEPS)
    return config.training(num_steps_sampled_before_learning_starts=16, train_batch_size_per_learner=8)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: ppo().evaluation(evaluation_interval=1, evaluation_duration=1), id="PPO"),
        pytest.param(older_ppo, id="older PPO"),
        pytest.param(lambda: replaying("DQN", Steps), id="DQN"),
        pytest.param(lambda: replaying("SAC", "Pendulum-v1"), id="SAC"),
    ],
)
def test_results_have_rllibs_keys_except_those_listed(make):
    with built(make()) as algorithm:
        theirs = algorithm.train()
    with ray_rl.Trainer(make(), local_mode=True) as trainer:
        ours = trainer.train()
    assert theirs.pop("config")["gamma"] == ours["config"]["gamma"]
    missing = tree.flatten(theirs).keys() - tree.flatten(ours).keys()
    assert sorted(key for key in missing if not ABSENT.fullmatch(key)) == []


def test_every_member_of_rllibs_algorithm_works_or_names_its_replacement(trainer):
    with built(ppo()) as algorithm:
        names = [name for name in dir(algorithm) if name[0].islower()]
    run, unexplained = trainer(Counter), []
    for name in names:
        try:
            getattr(run, name)
        except AttributeError as error:
            if not re.search(rf"no '{name}'\. (?!Did you mean)\w", str(error)):
                unexplained.append(name)
    assert (len(names) > 50, unexplained) == (True, [])


def test_a_connector_reads_the_info_as_in_rllib():
    class StepFromInfo(rllib("connectors.env_to_module.observation_preprocessor.SingleAgentObservationPreprocessor")):
        def recompute_output_observation_space(self, input_observation_space, input_action_space):
            return spaces.Box(-math.inf, math.inf, (1,))

        def preprocess(self, observation, episode):
            return np.array([10 * episode.get_infos(-1)["t"]], np.float32)

    shown = []

    def on_episode_end(episode, **_):
        shown.append(np.ravel(episode.get_observations()).tolist())

    config = ppo().env_runners(env_to_module_connector=lambda env, spaces, device: StepFromInfo())
    config.callbacks(on_episode_end=on_episode_end)
    with built(config) as algorithm:
        algorithm.train()
    theirs, shown[:] = shown[0], []
    with ray_rl.Trainer(config, local_mode=True) as run:
        run.train()
    assert shown[0] == theirs == [0, 10, 20, 30, 40, 50]


def test_the_modules_outputs_are_for_rllibs_distributions():
    with ray_rl.Trainer(config_of("PPO", "Pendulum-v1"), local_mode=True) as trainer:
        module, obs = trainer.get_module(), np.array([[1.0, 0.0, 0.5]], np.float32)
        inputs = module.forward_inference({"obs": obs})["action_dist_inputs"]
        action = module.get_inference_action_dist_cls().from_logits(inputs).to_deterministic().sample()[0].numpy()
        scaled = rllib("utils.spaces.space_utils.unsquash_action")(action, trainer.get_policy().action_space_struct)
        assert scaled == pytest.approx(trainer.compute_single_action(obs[0], explore=False), abs=1e-6)
