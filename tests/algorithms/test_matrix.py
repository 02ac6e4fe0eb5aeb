"""Every algorithm, in every form that it is promised in."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from memory_envs import CueRecall

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.learners.worker import LearnerWorker
from ray_rl.storage import checkpoint
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.algorithms.quick import reaches, untraced
from tests.conftest import kind_of
from tests.helpers import arrays_of, assert_close, painted_steps
from tests.multi_agent_envs import Comings, Turns, Unlike
from tests.scripted import Counter, KnownValue, Sampler, Target

CONTINUOUS = ("DDPG", "TD3", "SAC", "CrossQ", "APEX_DDPG")
OFFLINE = [name for name in ALGORITHMS if kind_of(name) == "offline"]  # pipeline/test_offline.py has their forms
DISTINCT = [name for name in ALGORITHMS if name not in ("R2D2", *OFFLINE)]  # R2D2 is the recurrent case of DQN
BOX = spaces.Box(0, 4, (2,))


def action_space(algorithm):
    return BOX if algorithm in CONTINUOUS else spaces.Discrete(2)


def env_for(algorithm, *, agents=False):
    class Agents(Comings):
        def action_space(self, agent):
            return action_space(algorithm)

    return (lambda: Agents()) if agents else lambda: Sampler(spaces.Box(0, 9, (2,)), action_space(algorithm))


# Under each algorithm, any two of framework, memory and agents meet in all four ways.
@pytest.mark.parametrize(
    ("framework", "recurrent", "agents"),
    [
        pytest.param("torch", False, False, id="torch"),
        pytest.param("torch", True, True, id="torch-recurrent-agents"),
        pytest.param("tf", True, False, id="tf-recurrent"),
        pytest.param("tf", False, True, id="tf-agents"),
    ],
)
@pytest.mark.parametrize("algorithm", DISTINCT)
def test_it_trains_saves_restores_and_acts(trainer, algorithm, framework, recurrent, agents):
    # The tests that learn trace each algorithm's memoryless update.
    backend = {"framework": framework} if recurrent else untraced(framework)
    model = {"fcnet_hiddens": [8]} | ({"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4} if recurrent else {})
    env, name = env_for(algorithm, agents=agents), "B" if agents else "default_policy"
    mapping = {"policy_mapping_fn": {"A": "B", "B": "B", "C": "C"}} if agents else {}
    settings = {"model": model, "multiagent": mapping, "min_sample_timesteps_per_iteration": 64}
    run = trainer(env, algorithm=algorithm, **backend, **settings)
    start = arrays_of(run.save("start"), "weights", name)
    before = [run.train() for _ in range(2)][-1]["learners"]
    assert len(before) == 1 + agents
    assert all(math.isfinite(value) for report in before.values() for value in report.values())
    path = run.save()
    assert all(
        (array != start[key]).any() for key, array in arrays_of(path, "weights", name).items() if "kernel" in key
    )

    restored = trainer(env, checkpoint=path, framework="torch")
    assert_close(arrays_of(restored.save(), policy=name), arrays_of(path, policy=name), 0)
    assert restored.evaluate() == run.evaluate()
    steps = "num_optimizer_steps_lifetime"
    assert restored.train()["learners"][name][steps] > before[name][steps]

    policy = ray_rl.load_policy(path, policy_id=name, seed=0)
    actions = [policy.act(np.ones(2), explore=explore) for explore in (False, False, True)]
    assert all(action_space(algorithm).contains(action) for action in actions)
    if algorithm in CONTINUOUS:
        assert (actions[0] != actions[1]).any() == recurrent
        assert (actions[2] != actions[1]).any()


def quick(algorithm):
    common = {"algorithm": algorithm, "num_envs_per_env_runner": 8, "lr": 5e-3, "evaluation_duration": 40}
    if kind_of(algorithm) == "on_policy":
        return common | {"train_batch_size": 256, "num_epochs": 5}
    if algorithm in CONTINUOUS:  # an actor that outruns its critic drives its tanh to one end
        common |= {"actor_lr": 1e-3}
    if algorithm != "CrossQ":
        common |= {"tau": 0.05, "target_network_update_freq": 0}
    return common | {
        "training_intensity": 16,
        "min_sample_timesteps_per_iteration": 256,
        "gamma": 0.8,
        "learning_starts": 256,
    }


@pytest.mark.parametrize("algorithm", [name for name in DISTINCT if name != "PPO"])
def test_it_learns_a_trivial_env(trainer, algorithm, framework):
    env, score = (Target, -0.3) if algorithm in CONTINUOUS else (lambda: CueRecall(delay=0), 1)
    assert reaches(trainer(env, framework=framework, model={"fcnet_hiddens": [32, 32]}, **quick(algorithm)), score)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "continuous"), [(name, name in CONTINUOUS) for name in DISTINCT] + [("SAC", False)]
)
def test_with_memory_it_learns_to_recall(trainer, algorithm, continuous):
    model = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 4, "fcnet_hiddens": [16]}
    assert reaches(
        trainer(CueRecall, env_config={"delay": 2, "continuous": continuous}, model=model, **quick(algorithm)), 1
    )


@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "PQN"])
@pytest.mark.parametrize("recurrent", [False, True])
def test_images_nested_with_the_rest_and_a_filter(trainer, algorithm, recurrent):
    parts = {"image": spaces.Box(0, 255, (12, 12, 3), np.uint8), "vector": spaces.Box(999, 1001, (2,))}
    space = spaces.Dict(parts | {"choices": spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 2])])})
    config = {"observation_filter": "MeanStdFilter", "model": {"use_lstm": recurrent, "fcnet_hiddens": [8]}}
    run = trainer(lambda: Sampler(space, action_space(algorithm)), algorithm=algorithm, **config)
    assert abs(run.train()["learners"]["default_policy"]["mean_q"]) < 10
    assert arrays_of(run.save())["statistics/obs/vector/mean"] == pytest.approx([1000, 1000], abs=0.5)
    assert action_space(algorithm).contains(ray_rl.load_policy(run.run_dir).act(space.sample()))


@pytest.mark.parametrize("algorithm", ["DQN", "DDPG", "SAC"])
@pytest.mark.parametrize(
    "parts",
    [
        {"rl_module": KnownValue, "rl_module_config": {"memory": True}},
        {"rl_module": KnownValue},
        {
            "model": {
                "tokenizer": torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4)),
                "core": torch.nn.GRUCell,
            }
        },
    ],
    ids=["module with memory", "module", "torch parts"],
)
def test_a_users_own_parts_serve_for_replay_too(trainer, algorithm, parts):
    burn_in = {"burn_in_len": 2} if len(parts) > 1 or "model" in parts else {}
    run = trainer(
        lambda: Sampler(spaces.Box(0, 1, (1,)), action_space(algorithm)), algorithm=algorithm, **parts, **burn_in
    )
    assert run.train()["learners"]["default_policy"]["grad_norm"] > 0
    assert action_space(algorithm).contains(ray_rl.load_policy(run.save(), **parts).act([0.5]))


@pytest.mark.parametrize(
    ("algorithm", "actions", "needs"),
    [
        ("DQN", BOX, "discrete actions"),
        ("PQN", BOX, "discrete actions"),
        ("APEX_DQN", spaces.Dict(aim=spaces.MultiDiscrete([2, 2]), pace=BOX), "discrete actions"),
        ("TD3", spaces.Discrete(2), "Box actions with bounds"),
        ("APEX_DDPG", spaces.Box(0, np.inf, (1,)), "Box actions with bounds"),
        ("DDPG", spaces.Tuple([BOX, BOX]), "Box actions with bounds"),
        ("SAC", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, np.inf, (1,))]), "discrete actions, or Box"),
    ],
)
def test_actions_that_an_algorithm_cannot_learn_are_refused_at_start_up(trainer, tmp_path, algorithm, actions, needs):
    with pytest.raises(ray_rl.ConfigError, match=f"{algorithm} needs {needs}.*the action space is"):
        trainer(lambda: Sampler(BOX, actions), algorithm=algorithm)
    assert list(tmp_path.iterdir()) == []


def test_the_policy_that_cannot_be_learned_is_named(trainer):
    with pytest.raises(ray_rl.ConfigError, match="policy 'B': DQN needs discrete"):
        trainer(Unlike, algorithm="DQN")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "DQN", "num_epochs": 2}, "num_epochs is a setting of PPO, APPO, .*not of DQN"),
        ({"algorithm": "DQN", "epsilon": 2}, "epsilon should be from 0 to 1"),
        ({"algorithm": "DQN", "burn_in_len": 2}, "the model is not recurrent"),
        ({"algorithm": "DQN", "buffer_size": 10}, "less than train_batch_size"),
        ({"algorithm": "DQN", "model": {"use_lstm": True, "max_seq_len": 65}}, "less than model.max_seq_len"),
        ({"algorithm": "DQN", "replay_buffer_config": {"type": "Reservoir"}}, "plain or a prioritised buffer"),
        ({"algorithm": "SAC", "prioritized_replay_alpha": 0.5}, "no effect without prioritized_replay"),
        ({"algorithm": "SAC", "model": {"vf_share_layers": True}}, "critics have layers of their own"),
        ({"algorithm": "SAC", "lr": 1, "actor_lr": 1, "critic_lr": 1, "alpha_lr": 1}, "lr would have no effect"),
        ({"algorithm": "APEX_DQN", "num_replay_buffer_shards": 3}, "each needs one of the 2 env runners"),
        ({"algorithm": "DQN", "num_envs_per_env_runner": 20, "n_step": 3, "buffer_size": 64}, "4 consecutive steps"),
        ({"algorithm": "DQN", "v_max": 5}, "v_max would have no effect without num_atoms"),
        ({"algorithm": "DQN", "sigma0": 0.1}, "sigma0 would have no effect without noisy"),
        ({"algorithm": "DQN", "noisy": True, "rl_module": KnownValue}, "noisy changes the built-in heads"),
        ({"algorithm": "DQN", "zero_init_states": True}, "zero_init_states would have no effect"),
        ({"algorithm": "DQN", "model": {"critic_hiddens": [4]}}, "is for DDPG, TD3, SAC, CrossQ and IQL"),
        ({"algorithm": "SAC", "huber_threshold": 2}, "huber_threshold would have no effect without use_huber"),
        ({"algorithm": "APPO", "tau": 0.5}, "tau would have no effect without target_network_update_freq"),
        ({"algorithm": "IMPALA", "vtrace": False}, "IMPALA always uses V-trace"),
        ({"algorithm": "DQN", "replay_buffer_config": {"lr": 1}}, "unknown setting 'replay_buffer_config.lr'"),
        ({"algorithm": "APEX_DDPG", "exploration_stddev": 2}, "should be from 0 to 1"),
        ({"algorithm": "A3C"}, "IMPALA is its successor"),
    ],
)
def test_settings_that_cannot_be_applied_are_refused(trainer, settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(Counter, **settings)


def test_r2d2_is_dqn_with_memory_and_apex_is_apex_dqn(trainer):
    replay = {"prioritized_replay": True, "target_network_update_freq": 500}
    recurrent = trainer(Counter, algorithm="DQN", model={"use_lstm": True}, **replay)
    runs = [trainer(Counter, algorithm="r2d2"), recurrent]
    assert_close(*(run.train() and arrays_of(run.save()) for run in runs), 0)
    assert checkpoint.read(trainer(Counter, algorithm="APEX").save()).settings["algorithm"] == "APEX_DQN"


@pytest.mark.parametrize("recurrent", [False, True])
def test_rainbow_learns_restores_in_the_other_framework_and_acts_without_its_noise(trainer, framework, recurrent):
    rainbow = {"num_atoms": 11, "v_min": 0, "v_max": 1, "noisy": True, "epsilon": 0, "n_step": 2}
    model = {"fcnet_hiddens": [16], "use_lstm": recurrent, "lstm_cell_size": 16, "max_seq_len": 4}
    run = trainer(
        CueRecall, env_config={"delay": 2 * recurrent}, framework=framework, model=model, **quick("DQN"), **rainbow
    )
    start = arrays_of(run.save("start"))["weights/policy_head/kernel_sigma"]
    assert reaches(run, 1)
    assert (arrays_of(run.save())["weights/policy_head/kernel_sigma"] != start).mean() > 0.3  # some units are dead
    assert trainer(CueRecall, checkpoint=run.save(), framework="torch").evaluate() == run.evaluate()
    with pytest.raises(ray_rl.ConfigError, match="other heads"):
        trainer(CueRecall, checkpoint=run.save(), v_max=2)


def test_a_users_algorithm_keeps_settings_that_share_a_name_with_rllibs(trainer):
    class Settings(ray_rl.OnPolicySettings):
        hiddens: int = 0
        verbose: int = 0

    run = trainer(Counter, algorithm=type("Mine", (Reinforce,), {"settings_type": Settings}), hiddens=3, verbose=2)
    assert (run._plan.settings.hiddens, run._plan.settings.verbose) == (3, 2)


def test_rllibs_replay_buffer_config_is_read(trainer):
    buffer = {"type": "MultiAgentPrioritizedReplayBuffer", "alpha": 0.3, "prioritized_replay_beta": 0.7}
    run = trainer(Counter, algorithm="SAC", replay_buffer_config=buffer)
    assert run.train()["learners"]["default_policy"]["prioritized_replay_beta"] == 0.7
    assert checkpoint.read(run.save()).settings["prioritized_replay_alpha"] == 0.3


def test_a_checkpoint_goes_on_under_an_algorithm_with_the_same_network_only(trainer):
    run = trainer(Counter, algorithm="APEX_DQN")
    run.train()
    same = trainer(Counter, checkpoint=run.save(), algorithm="DQN")
    assert_close(arrays_of(same.save(), "weights"), arrays_of(run.save(), "weights"), 0)
    settings = checkpoint.read(same.run_dir).settings
    names = ("prioritized_replay", "num_env_runners", "train_batch_size")
    assert [settings[name] for name in names] == [False, 0, 64]
    with pytest.raises(ray_rl.ConfigError, match="use_h_function is True, but the checkpoint was trained with False"):
        trainer(Counter, checkpoint=run.save(), use_h_function=True)
    for change, said in (({"algorithm": "PPO"}, "of another algorithm"), ({"dueling": False}, "set dueling: true")):
        with pytest.raises(ray_rl.ConfigError, match=said):
            trainer(Counter, checkpoint=run.save(), **change)


def test_a_frozen_opponent_may_come_from_another_algorithm(trainer):
    past = trainer(Turns, model={"use_lstm": True}).save()
    run = trainer(
        Turns, algorithm="DQN", policies={"a": {"n_step": 2}, "b": {"checkpoint": past}}, policies_to_train=["a"]
    )
    assert list(run.train()["learners"]) == ["a"]
    again = trainer(Turns, checkpoint=run.save())
    again.train()
    assert_close(arrays_of(again.save(), policy="b"), arrays_of(past), 0)


def test_a_frozen_dqn_policy_does_not_explore(trainer):
    run = trainer(
        Turns, policies={"a": {}, "b": {"checkpoint": trainer(Turns, algorithm="DQN").save()}}, policies_to_train=["a"]
    )
    assert run._workers.learner.call(LearnerWorker.weights, 0, 0)["b"].exploration == 0


def test_a_restore_refuses_a_new_setting_that_its_stored_ones_leave_idle(trainer):
    env = env_for("DDPG")
    with pytest.raises(ray_rl.ConfigError, match="target_noise would have no effect without smooth_target_policy"):
        trainer(env, checkpoint=trainer(env, algorithm="DDPG").save(), target_noise=0.9)


def test_a_replay_too_small_for_the_agents_in_play_is_an_error(trainer):
    config = {"n_step": 8, "buffer_size": 18, "train_batch_size": 8, "rollout_fragment_length": 1}
    run = trainer("simple_spread_v4", env_config={"max_cycles": 999}, algorithm="DQN", **config)
    with pytest.raises(ray_rl.ConfigError, match="from each of the agents in play"):
        [run.train() for _ in range(5)]


@pytest.mark.parametrize(
    ("key", "wrong"), [("total_loss", lambda x: x), ("td_error", lambda x: x[0, 0]), ("total_loss", lambda x: 1.0)]
)
def test_a_loss_of_the_wrong_shape_is_named(trainer, key, wrong):
    class Careless(ray_rl.Algorithm):
        settings_type = ray_rl.ReplaySettings

        def loss(self, update):
            q = update.policy.now["action_dist_inputs"][..., 0]
            return {"total_loss": update.mean(q), "td_error": q} | {key: wrong(q)}

    with pytest.raises(ray_rl.SpecError, match=f"Careless loss '{key}' should be float32"):
        trainer(Counter, algorithm=Careless).train()


class Reinforce(ray_rl.Algorithm):
    settings_type = ray_rl.OnPolicySettings

    def columns(self, fragment):
        return {key: fragment.steps[key] for key in ("action", "reward")}

    def loss(self, update):
        policy = update.actions.distribution(update.ops, update.policy.now["action_dist_inputs"])
        return {"total_loss": -update.mean(policy.logp(update.batch["action"]) * update.batch["reward"])}


def test_a_users_algorithm_learns_and_its_checkpoint_plays_without_it(trainer, framework):
    env = {"env": "memory_envs:CueRecall", "env_config": {"delay": 0}}
    run = trainer(framework=framework, **env, **quick("PPO") | {"algorithm": Reinforce})
    assert reaches(run, 1)
    assert evaluate_checkpoint(run.save(), {"env": env["env"]})["env_runners"]["episode_return_mean"] == 1
    with pytest.raises(ray_rl.ConfigError, match=r"algorithm \(tests.algorithms.test_matrix:Reinforce\)"):
        trainer(checkpoint=run.save(), **env)


@pytest.mark.parametrize(
    ("algorithm", "local_mode"),
    [("DQN", True), ("APPO", True), ("APEX_DQN", True), pytest.param("APEX_DQN", False, marks=pytest.mark.slow)],
)
def test_training_and_evaluation_record_videos(trainer, algorithm, local_mode):
    config = {"record_env": True, "evaluation_interval": 1, "num_env_runners": 1, "local_mode": local_mode}
    result = trainer(Counter, algorithm=algorithm, **config).train()
    videos = result["env_runners"]["videos"] + result["evaluation"]["videos"]
    assert [painted_steps(video["path"]) for video in videos] == [list(range(6))] * 2
