"""What scripts and callbacks that were written for RLlib ask of the algorithm, its results and its episodes."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core.errors import CallbackError
from tests.helpers import assert_close, metrics_of
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, Target

POLICY = "default_policy"
ONE_ENV = {"num_env_runners": 1, "num_envs_per_env_runner": 1}


class ReusedInfo(Counter):
    """Its info is one dict, with another inside, that it keeps writing to."""

    def reset(self, *, seed=None, options=None):
        self.info = {"t": 0, "inner": {"t": 0}}
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        *step, _ = super().step(action)
        self.info["t"] = self.info["inner"]["t"] = self.t
        return *step, self.info


class Ante:
    """Three parallel steps. "b" loses 2 before its first move, and then gains 1. Each agent's info is one dict."""

    possible_agents = ("a", "b")
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return Counter.observation_space

    def action_space(self, agent):
        return Counter.action_space

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.infos = 0, ["a"], {"a": {"t": 0}, "b": {"t": 0}}
        return {"a": np.zeros(1, np.float32)}, self.infos

    def step(self, actions):
        self.t += 1
        for info in self.infos.values():
            info["t"] = self.t
        over = dict.fromkeys("ab", self.t == 3)
        self.agents = [] if self.t == 3 else ["a", "b"]
        rewards = {"a": 0, "b": {1: -2, 2: 1, 3: 0}[self.t]}
        return dict.fromkeys("ab", np.zeros(1, np.float32)), rewards, over, dict.fromkeys("ab", False), self.infos

    def close(self):
        pass


def ante():
    from pettingzoo import ParallelEnv

    return type("Ante", (Ante, ParallelEnv), {})()


def first_episode(trainer, env, **settings):
    episodes = []
    trainer(env, callbacks={"on_episode_end": lambda episode: episodes.append(episode)}, **settings).train()
    return episodes[0]


def test_an_agents_return_has_what_it_was_paid_before_its_first_move(trainer):
    episode = first_episode(trainer, ante)
    assert (episode.agent_episodes["b"].get_return(), episode.agent_rewards["b", POLICY]) == (-1, -1)
    assert trainer(ante).train()["env_runners"]["agent_episode_returns_mean"] == {"a": 0, "b": -1}


def test_an_episode_has_each_steps_info_when_the_env_reuses_the_dict(trainer):
    assert [info["t"] for info in first_episode(trainer, ante).get_infos()["a"]] == [0, 1, 2, 3]
    infos = first_episode(trainer, ReusedInfo, env_config={"lengths": [3]}).get_infos()
    assert [info["inner"]["t"] for info in infos] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "change",
    [
        "episode.rewards[-1] = 5",
        "episode.rewards[-1] += 5",
        "episode.rewards = [5]",
        "episode.is_terminated = True",
        "episode.set_rewards(new_data=5, at_indices=-1)",
        "episode.get_observations(-1)[0] = 5",
        "env_runner.config.env_config['lengths'] = [2]",
        "env_runner.config.environment(env_config={})",
    ],
)
def test_a_change_that_would_reach_nothing_is_an_error(trainer, change):
    def hook(episode, env_runner):
        exec(change, {"episode": episode, "env_runner": env_runner})

    with pytest.raises(CallbackError, match=r"env_wrappers|read-only|call_envs"):
        trainer(Counter, callbacks={"on_episode_step": hook}).train()


@pytest.mark.parametrize(("env", "agent_steps"), [(Counter, 1), (ante, 5 / 3)])
def test_on_sample_end_gets_each_step_once(trainer, env, agent_steps):
    chunks = []
    hooks = {"on_sample_end": lambda samples: chunks.extend(samples)}
    trainer(env, callbacks=hooks, train_batch_size=60, rollout_fragment_length=4, **ONE_ENV).train()
    assert (sum(map(len, chunks)), sum(chunk.agent_steps() for chunk in chunks)) == (60, 60 * agent_steps)
    assert sum(chunk.get_return() for chunk in chunks) == (60 if env is Counter else -20)


def test_peek_in_the_driver_reads_runners_values_built_in_keys_and_branches(trainer):
    seen = []

    def on_episode_end(metrics_logger):
        metrics_logger.log_dict({"won": 1, "lost": 0}, key="games")

    def on_train_result(metrics_logger, algorithm):
        metrics_logger.log_value(("own", "level"), 7, window=1)
        keys = [
            ("env_runners", "games", "won"),
            ("env_runners", "episode_return_mean"),
            ("env_runners", "games"),
            "own",
        ]
        seen.extend(algorithm.metrics.peek(key, default=-1) for key in [*keys, "never"])
        seen.append(("learners", POLICY, "curr_entropy_coeff") in metrics_logger)

    trainer(Counter, callbacks={"on_episode_end": on_episode_end, "on_train_result": on_train_result}).train()
    assert seen == [1, 5, {"won": 1, "lost": 0}, {"level": 7}, -1, True]


def test_a_runner_cannot_peek_at_what_the_driver_counts(trainer):
    hooks = {"on_episode_end": lambda metrics_logger: metrics_logger.peek("num_env_steps_sampled_lifetime", default=0)}
    with pytest.raises(CallbackError, match="read it in on_train_result"):
        trainer(Counter, callbacks=hooks).train()


def test_rates_and_histories_reach_results(trainer):
    def hook(episode, metrics_logger):
        metrics_logger.log_value("n", 1, reduce="sum", with_throughput=True)
        episode.hist_data["lengths"] = [len(episode)]

    runners = trainer(Counter, callbacks={"on_episode_end": hook}, train_batch_size=10, **ONE_ENV).train()[
        "env_runners"
    ]
    assert (runners["n"], runners["n_throughput"] > 0, runners["hist_stats"]) == (2, True, {"lengths": [5, 5]})


def test_results_have_rllibs_keys_and_the_file_has_no_repeats(trainer):
    run = trainer(Counter, env_config={"lengths": [2, 4]}, use_kl_loss=True, kl_coeff=0.3, lr=0.01)
    run.train()
    result = run.train()
    runners, learner = result["env_runners"], result["learners"][POLICY]
    counts = [runners[key] for key in ("num_env_steps_sampled", "num_episodes", "episode_len_min", "episode_len_max")]
    assert counts == [64, 24, 2, 4]
    assert 0 < result["time_this_iter_s"] < result["time_total_s"]
    assert (result["config"]["lr"], learner["curr_kl_coeff"]) == (0.01, learner["kl_coeff"])
    assert result["info"]["learner"][POLICY]["learner_stats"]["cur_lr"] == 0.01
    assert runners["episode_reward_mean"] == runners["episode_return_mean"]
    assert run.evaluate()["env_runners"]["episode_reward_max"] == 4
    written = metrics_of(run.run_dir)[-1]
    assert written["env_runners"]["num_episodes"] == 24
    assert not {"config", "info", "hostname", "curr_kl_coeff"} & {*written, *written["learners"][POLICY]}


def test_a_results_config_has_no_secret(trainer):
    result = trainer(Counter, env_config={"api_key": "hunter2", "offset": 3}).train()
    assert result["config"]["env_config"]["offset"] == 3
    assert "hunter2" not in json.dumps(result)


def test_a_callback_sees_rllibs_keys_and_may_use_their_names(trainer):
    def hook(result):
        result["date"] = f"after {result['num_env_steps_sampled']}"
        result["info"]["mine"] = result.pop("config")["gamma"]

    run = trainer(Counter, callbacks={"on_train_result": hook}, stop={"env_runners/episode_reward_max": 5})
    result = run.train()
    assert (result["date"], result["info"]["num_env_steps_sampled"], result["done"]) == ("after 64", 64, True)
    assert metrics_of(run.run_dir)[0]["info"] == {"mine": 0.99}


def test_a_discount_and_rate_that_follow_the_task_are_numbers_by_name_and_left_out_as_settings(trainer):
    config = trainer(Counter).config
    assert (config.gamma, config["lr"], config.get("lr")) == (0.99, 0.001, 0.001)
    assert (config.to_dict()["gamma"], config.to_dict()["lr"]) == (None, None)


def test_runners_and_the_algorithm_have_the_settings(trainer):
    run = trainer(Counter, env_config={"offset": 3}, gamma=0.5)
    read = run.env_runner_group.foreach_env_runner(lambda runner: (runner.config.gamma, runner.config["env_config"]))
    assert read == [(0.5, {"offset": 3})] * 2
    assert (run.config.train_batch_size_per_learner, run.config["num_workers"], run.config.num_epochs) == (64, 2, 2)
    assert run.config.to_dict()["model"]["fcnet_hiddens"] == [64, 64]
    with pytest.raises(TypeError, match="cannot be changed"):
        run.config.lr = 0.1


def test_policy_has_a_copy_of_the_current_weights(trainer):
    run = trainer(Target, observation_filter="MeanStdFilter")
    run.train()
    policy, saved = run.policy(), ray_rl.load_policy(run.save("saved"))
    before = policy.inspect([1.0])
    assert_close(before, saved.inspect([1.0]), 0)
    run.train()
    run.close()
    assert policy.act([1.0]) == before["action"] != run.policy().act([1.0])


def test_policy_needs_an_id_among_several(trainer):
    run = trainer(Turns, policies=["a", "b"])
    assert run.policy("b").action_space == run.get_policy("b").action_space
    with pytest.raises(ray_rl.ConfigError, match=r"one of \['a', 'b'\]"):
        run.policy()
    run.get_policy("b").set_weights(run.get_policy("a").get_weights())
    assert_close(run.get_weights(["b"])["b"], run.get_weights()["a"], 0)


def test_compute_single_action_follows_the_weights_and_explores_unless_told(trainer):
    run = trainer(Target)  # its actions are from 2 to 10
    run.compute_single_action([1.0])
    run.set_weights({POLICY: {"weights/policy_head/kernel": np.zeros((64, 1)), "weights/policy_head/bias": [0.5]}})
    assert run.compute_single_action([1.0], explore=False) == 8
    assert run.compute_actions({"x": [1.0]}, explore=False) == {"x": 8}
    assert len({run.compute_single_action([1.0]).item() for _ in range(20)}) > 5
    action, state, details = run.get_policy().compute_single_action([1.0], explore=False)
    assert (action, state, list(details)) == (0.5, [], ["vf_preds"])
    assert run.get_module().forward_inference({"obs": np.ones((1, 1))})["action_dist_inputs"].tolist() == [[0.5, 0]]


def test_a_recurrent_state_is_passed_back_and_stays_as_it_was(trainer):
    run = trainer(Target, model={"use_lstm": True, "lstm_use_prev_reward": True})
    policy, state, states = run.policy(), [np.zeros(256)] * 2, []
    for obs in ([1.0], [-1.0], [1.0]):
        states.append(state)
        action, state, _ = run.compute_single_action(obs, state, prev_reward=0.5, explore=False)
        assert action == policy.act(obs, reward=0.5)
    assert run.compute_single_action([1.0], states[-1], prev_reward=0.5, explore=False)[0] == action
    with pytest.raises(ray_rl.SpecError, match="get_initial_state"):
        run.compute_single_action([1.0])
    with pytest.raises(ray_rl.RayRLError, match=r"policy\(\).act"):
        run.get_module()


def test_compute_single_action_takes_the_mask_from_the_info(trainer):
    run = trainer("Taxi-v3")
    obs, info = gym.make("Taxi-v3").reset(seed=0)
    assert all(info["action_mask"][run.compute_single_action(obs, info=info)] for _ in range(30))


def test_the_module_of_a_dqn_gives_actions(trainer):
    run = trainer("FrozenLake-v1", algorithm="DQN")
    one_hot = np.array([spaces.flatten(run.policy().observation_space, obs) for obs in range(16)])
    actions = run.get_module().forward_inference({"obs": one_hot})["actions"].tolist()
    assert actions == [run.policy().act(obs) for obs in range(16)]


@pytest.mark.slow
def test_the_distribution_of_a_sacs_module_reaches_the_bounds_as_its_policy_does(trainer):
    import torch

    module = trainer(Target, algorithm="SAC", action_overshoot=0.25).get_module()
    means = torch.atanh(torch.tensor([[0.4], [0.9], [-0.9]]))
    certain = module.get_inference_action_dist_cls().from_logits(torch.cat([means, torch.full((3, 1), -20.0)], 1))
    inside, *beyond = certain.sample().ravel().tolist()
    assert inside == pytest.approx(0.5, abs=0.05)  # RLlib's least standard deviation is 0.007
    assert beyond == [1, -1]


def test_a_saved_path_is_text_and_has_rllibs_attributes(trainer):
    saved = trainer(Counter).save(checkpoint_dir="here")
    assert isinstance(saved, str)
    assert saved == saved.checkpoint.path == pickle.loads(pickle.dumps(saved))
    assert Path(saved, "checkpoint.json").exists()


def test_restore_on_an_instance_loads_into_it(trainer):
    trained, fresh = trainer(Counter), trainer(Counter, seed=1, lr=0.02)
    trained.train()
    fresh.restore(trained.save())
    assert_close(fresh.get_weights(), trained.get_weights(), 0)
    result = fresh.train()
    assert (fresh.iteration, result["iterations_since_restore"], result["learners"][POLICY]["lr"]) == (2, 1, 0.02)


@pytest.mark.slow
def test_a_checkpoint_may_be_given_as_tunes_object(trainer):
    from ray.tune import Checkpoint

    (run := trainer("CartPole-v1")).train()
    with ray_rl.Trainer.from_checkpoint(Checkpoint(run.save())) as again:
        assert again.iteration == 1


def test_a_hook_cannot_end_its_own_run_by_stop(trainer):
    with pytest.raises(CallbackError, match=r"set result\['done'\]"):
        trainer(Counter, callbacks={"on_train_result": lambda algorithm: algorithm.stop()}).train()
