"""The same config objects, run by the installed RLlib and by ray_rl: steps, updates, batches, networks and noise."""

from contextlib import contextmanager
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from ray_rl.envs.wrappers import find_wrappers
from ray_rl.resolver.reading import read_settings
from ray_rl.training.check import checked
from tests.helpers import Rig
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Sampler

pytestmark = pytest.mark.slow

POLICY = "default_policy"
SMALL_MODEL = {"fcnet_hiddens": [8, 6], "head_fcnet_hiddens": [5]}


def rllib(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"ray.rllib.{module}"), name)


def config_of(algorithm, env="CartPole-v1", **model):
    config = rllib(f"algorithms.{algorithm.lower()}.{algorithm}Config")().environment(env)
    config.env_runners(num_env_runners=0).learners(num_learners=0).reporting(min_time_s_per_iteration=0)
    return config.rl_module(model_config=SMALL_MODEL | model)


def settings_of(config):
    return checked(config, {}).accepted()


def rig_of(config):
    settings = settings_of(config)
    return Rig(settings.pop("env"), **settings | {"seed": 0})


@contextmanager
def built(config):
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def our_result(config, iterations=1):
    with ray_rl.Trainer(config, local_mode=True) as trainer:
        return [trainer.train() for _ in range(iterations)][-1]


def their_updates(result, learners=1):
    """The gradient steps so far, and the steps that each took over all the learners."""
    learned = result["learners"][POLICY]
    size = learned["module_train_batch_size_mean"] * learners
    return round(learned["num_module_steps_trained_lifetime"] / size), round(size)


@pytest.mark.parametrize("learners", [0, 2])
def test_ppo_takes_as_many_steps_and_minibatches(learners, ray_started):
    config = config_of("PPO", Counter).environment(env_config={"lengths": [10_000]})
    config.learners(num_learners=learners, num_cpus_per_learner=0)
    config.training(train_batch_size_per_learner=200, minibatch_size=50, num_epochs=3)
    with built(config) as algorithm:
        theirs = algorithm.train()
    ours, (updates, size) = our_result(config), their_updates(theirs, max(learners, 1))
    assert ours["num_env_steps_sampled_lifetime"] == theirs["num_env_steps_sampled_lifetime"]
    assert settings_of(config)["minibatch_size"] == size
    # RLlib adds a row to each piece of an episode for its last value, and those spill into one more minibatch.
    assert ours["learners"][POLICY]["num_optimizer_steps_lifetime"] == updates - 1 == 12


@pytest.mark.parametrize(
    ("name", "envs", "training"),
    [
        ("DQN", 1, {}),
        ("DQN", 2, {"n_step": 2, "training_intensity": 5}),
        ("DQN", 1, {"training_intensity": 80}),
        ("SAC", 4, {}),
    ],
)
def test_a_replay_algorithm_makes_as_many_updates_of_the_same_size(name, envs, training, ray_started):
    config = config_of(name, "Pendulum-v1" if name == "SAC" else Counter).env_runners(num_envs_per_env_runner=envs)
    if name == "DQN":  # with no episode's end, every round has the same steps
        config.environment(env_config={"lengths": [1000]})
    config.training(num_steps_sampled_before_learning_starts=48, train_batch_size_per_learner=32, **training)
    config.training(target_network_update_freq=24).reporting(min_sample_timesteps_per_iteration=144)
    with built(config) as algorithm:
        theirs = algorithm.train()
    ours, (updates, size) = our_result(config), their_updates(theirs)
    assert ours["num_env_steps_sampled_lifetime"] == theirs["num_env_steps_sampled_lifetime"] == 144
    assert settings_of(config)["train_batch_size"] == size
    # RLlib also updates after the round that ends the warm-up.
    first_round = rllib("algorithms.dqn.dqn.calculate_rr_weights")(config)[1]
    assert ours["learners"][POLICY]["num_optimizer_steps_lifetime"] == updates - first_round
    assert (
        ours["learners"][POLICY]["num_target_updates_lifetime"] == theirs["learners"][POLICY]["num_target_updates"] - 1
    )


@pytest.mark.parametrize("name", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_several_learners_have_rllibs_total_batch(name):
    config = config_of(name).learners(num_learners=4)
    assert settings_of(config)["train_batch_size"] == config.total_train_batch_size


def test_dqn_explores_at_rllibs_rate_from_the_first_step():
    """The greedy action is the same throughout, so a random choice of two shows half of the time."""
    actions = []

    class Noting(Counter):
        def step(self, action):
            actions.append(int(action))
            return super().step(action)

    config = config_of("DQN", Noting).environment(env_config={"lengths": [1]})
    config.training(epsilon=[[0, 0.2], [4000, 0.0]], num_steps_sampled_before_learning_starts=10_000)
    schedule = rllib("utils.schedules.scheduler.Scheduler")(fixed_value_or_schedule=config.epsilon, framework="torch")
    ours = our_result(config, 2)["learners"][POLICY]["epsilon"]
    assert ours == pytest.approx(float(schedule.update(1000)))
    assert min(np.mean(actions), 1 - np.mean(actions)) == pytest.approx(0.15 / 2, abs=0.025)


def exploration(kind, space, **keywords):
    cls = rllib(f"utils.exploration.{kind}")
    return cls(space, framework="torch", model=None, policy_config={}, **keywords)


@pytest.mark.parametrize("runners", [2, 8])
@pytest.mark.parametrize("kind", ["PerWorkerEpsilonGreedy", "PerWorkerOrnsteinUhlenbeckNoise"])
def test_each_of_ape_xs_runners_explores_as_much_as_rllibs(kind, runners):
    greedy = "Epsilon" in kind
    keys = {"final_epsilon": 0.01, "epsilon_timesteps": 10} if greedy else {"ou_sigma": 0.5, "random_timesteps": 0}
    space, theirs = spaces.Discrete(2) if greedy else spaces.Box(-1, 1, (1,)), []
    for index in range(1, runners + 1):
        own = exploration(kind, space, num_workers=runners, worker_index=index, **keys)
        if greedy:
            theirs.append(own.epsilon_schedule(500))
        else:
            theirs.append(own.scale_schedule(500) * own.ou_base_scale * own.ou_sigma * (space.high - space.low).item())
    config = {"num_workers": runners, "exploration_config": {"type": kind, **keys}, "rollout_fragment_length": 4}
    config |= {"learning_starts": 1000, "timesteps_per_iteration": 100}
    experiment = {"run": "APEX" if greedy else "APEX_DDPG", "env": "CartPole-v1" if greedy else "Pendulum-v1"}
    ours = our_result(experiment | {"config": config})["env_runners"]["exploration_levels"][POLICY]
    assert list(ours.values()) == pytest.approx(theirs)


def test_gaussian_noise_decays_as_rllibs_does():
    theirs = exploration("GaussianNoise", spaces.Box(-1, 1, (1,)), num_workers=0, worker_index=0)
    experiment = {"run": "DDPG", "env": "Pendulum-v1", "config": {"exploration_config": {"type": "GaussianNoise"}}}
    settings, steps = settings_of(experiment), [1000, 6000, 50_000]
    ours = np.interp(steps, *np.transpose(settings["exploration_stddev"]))
    assert ours == pytest.approx([theirs.scale_schedule(step) * theirs.stddev for step in steps])
    assert settings["random_timesteps"] == theirs.random_timesteps


def their_module(config):
    env = gym.make(config.env)
    return config.get_rl_module_spec(env=env).build()


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *((name, "CartPole-v1") for name in ("PPO", "APPO", "IMPALA", "DQN", "SAC")),
        *((name, "Pendulum-v1") for name in ("PPO", "SAC")),
    ],
)
def test_the_network_has_rllibs_layers(name, env):
    config = config_of(name, env)
    theirs = [tuple(weight.shape[::-1]) for weight in their_module(config).parameters() if weight.ndim == 2]
    assert sorted(weight.shape for weight in rig_of(config).weights().values() if weight.ndim == 2) == sorted(theirs)


@pytest.mark.parametrize(("name", "model"), [("PPO", {}), ("PPO", {"use_lstm": True}), ("IMPALA", {})])
def test_the_older_stacks_value_shares_layers_where_rllibs_does(name, model):
    config = rllib(f"algorithms.{name.lower()}.{name}Config")().environment("CartPole-v1")
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config.training(model={"fcnet_hiddens": [7], **model})
    env = gym.make(config.env)
    catalog = rllib("models.ModelCatalog")
    network = catalog.get_model_v2(env.observation_space, env.action_space, 2, config.model, framework="torch")
    first_layers = [weight for weight in rig_of(config).weights().values() if weight.shape == (4, 7)]
    network({"obs": torch.zeros(1, 4)}, [state[None] for state in network.get_initial_state()], torch.ones(1))
    network.value_function().sum().backward()
    of_the_policy = next(weight for weight in network.parameters() if weight.shape == (7, 4))
    assert len(first_layers) == (2 if of_the_policy.grad is None else 1)


def test_a_free_standard_deviation_is_refused_where_rllibs_sac_would_have_one():
    with pytest.raises(ray_rl.ConfigError, match="free_log_std"):
        settings_of(config_of("SAC", "Pendulum-v1", free_log_std=True))


def test_sacs_critic_computes_what_rllibs_does_with_the_same_weights():
    config = config_of("SAC", "Pendulum-v1", fusionnet_hiddens=[7, 4])
    module, rig = their_module(config), rig_of(config)
    encoder = module.qf_encoder
    parts = {"observation": encoder.base_encoders["obs"], "action": encoder.base_encoders["actions"], "head": module.qf}
    parts |= {f"fusion{n}": layer for n, layer in enumerate([*encoder.fusion_layers, encoder.output_layer])}
    weights, streams = rig.weights(), 6
    for name, part in parts.items():
        layers = [layer for layer in part.modules() if isinstance(layer, torch.nn.Linear)]
        for number, layer in enumerate(layers):
            path = f"critic/q0/{name}" + ("" if name == "head" and layer is layers[-1] else f"/{number}")
            kernel = layer.weight.detach().numpy().T.copy()
            if name.startswith("fusion"):  # RLlib puts the action's stream before the observation's
                kernel[-2 * streams :] = np.roll(kernel[-2 * streams :], streams, 0)
            weights |= {f"{path}/kernel": kernel, f"{path}/bias": layer.bias.detach().numpy()}
    obs, action = torch.randn(5, 3), torch.rand(5, 1)
    theirs = module.qf(encoder({"obs": obs, "actions": action})["encoder_out"])[:, 0]
    nested = tree.apply(rig.ops.asarray, tree.unflatten(weights))
    ours = rig.learner.network.critic.values(nested, obs[None], action[None])[0][0]
    assert rig.ops.to_numpy(ours) == pytest.approx(theirs.detach().numpy(), abs=1e-5)


def test_sacs_critics_learn_from_the_huber_loss():
    rig = rig_of(config_of("SAC", "Pendulum-v1").training(twin_q=False))
    batch = rig.batch(300)
    terms = rig.loss_and_gradient(batch | {"reward": batch["reward"] - 100})[0]
    errors = torch.as_tensor(terms["td_error"])
    assert terms["critic_loss"] == pytest.approx(torch.nn.HuberLoss()(errors, 0 * errors).item(), rel=1e-4)


def test_appos_loss_is_rllibs_on_steps_from_an_older_policy():
    config = config_of("APPO", Counter).environment(env_config={"lengths": [1000]}).training(lambda_=0.5)
    rig, rng = rig_of(config), np.random.default_rng(0)
    fragment = rig.fragment(20)
    moved = [{name: w + rng.normal(0, 0.3, w.shape) for name, w in rig.weights().items()} for _ in range(3)]
    logps = []
    for weights in (moved[0], moved[1]):  # the second is the target
        rig.set_weights(moved[0], weights)
        current = rig.learner.with_current_values(fragment)
        logps.append(torch.as_tensor(current.steps["current_logp"]))
    rig.fragment = lambda length: fragment
    terms = rig.loss_and_gradient(rig.learner._prepared(rig.batch(20), rng))[0]

    steps = {key: torch.as_tensor(current.steps[key]) for key in ("logp", "reward", "value", "next_value")}
    targets, advantages = rllib("algorithms.impala.torch.vtrace_torch_v2.vtrace_torch")(
        target_action_log_probs=logps[1],
        behaviour_action_log_probs=steps["logp"],
        discounts=torch.full_like(steps["reward"], config.gamma),
        rewards=steps["reward"],
        values=steps["value"],
        bootstrap_values=steps["next_value"][-1],
    )
    ratio = torch.exp(logps[0] - torch.maximum(logps[1], steps["logp"] - np.log(2)))
    policy_loss = -torch.minimum(advantages * ratio, advantages * ratio.clip(0.6, 1.4)).mean()
    assert (logps[1] < steps["logp"] - 0.05).any()
    assert terms["policy_loss"] == pytest.approx(policy_loss.item(), rel=1e-3)
    assert terms["vf_loss"] == pytest.approx(0.5 * (targets - steps["value"]).square().mean().item(), rel=1e-3)


@pytest.mark.parametrize("circular", [True, False])
def test_appos_target_moves_after_as_many_gradient_steps(circular):
    config = config_of("APPO").training(use_circular_buffer=circular, train_batch_size_per_learner=50)
    learner = config.build_learner(env=gym.make(config.env))
    try:
        moves = []
        for step in range(1, 65):
            learner.after_gradient_based_update(timesteps={"num_env_steps_trained_lifetime": 50 * step})
            moves.append(learner.metrics.peek((POLICY, "num_target_updates"), default=0))
    finally:
        learner.shutdown()
    ours = our_result(config.reporting(min_sample_timesteps_per_iteration=1600))["learners"][POLICY]
    steps = ours["num_optimizer_steps_lifetime"]
    assert (steps, ours["num_target_updates_lifetime"]) == (64 if circular else 32, moves[steps - 1])


def test_impala_takes_one_gradient_step_on_a_batch_however_many_agents_it_has():
    config = config_of("IMPALA", Comings).training(train_batch_size_per_learner=70)
    result = our_result(config)
    (learned,) = result["learners"].values()
    assert (result["num_env_steps_sampled_lifetime"], learned["num_optimizer_steps_lifetime"]) == (100, 1)


def test_the_kl_coefficient_follows_rllibs_rule():
    config = config_of("PPO")
    algorithm = rig_of(config).algorithm
    for kl in (0.001, 0.006, 0.018, 0.03):
        theirs = rllib("policy.torch_mixins.KLCoeffMixin")(config).update_kl(kl)
        ours = algorithm.after_update({"mean_kl_loss": kl}, {"kl_coeff": config.kl_coeff})
        assert ours == {"kl_coeff": pytest.approx(theirs)}


@pytest.mark.parametrize(
    "names", [["FlattenObservations"], ["PrevActionsPrevRewards"], ["PrevActionsPrevRewards", "FlattenObservations"]]
)
def test_stock_connectors_show_a_module_what_they_show_it_in_rllib(names):
    def connectors(*_):
        return [rllib(f"connectors.env_to_module.{name}")() for name in names]

    space = spaces.Dict([("z", spaces.Box(0, 1, (2,))), ("a", spaces.Discrete(3))])
    config = rllib("algorithms.ppo.PPOConfig")().environment(Counter).env_runners(env_to_module_connector=connectors)
    translation = checked(config, {"rl_module": "tests.scripted:KnownValue"})
    plain, wrapped = Sampler(space, spaces.Discrete(2)), Sampler(space, spaces.Discrete(2))
    for wrapper in find_wrappers(read_settings(translation.accepted()).env_wrappers):
        wrapped = wrapper(wrapped)
    wrapped.reset(seed=0)
    episode = rllib("env.single_agent_episode.SingleAgentEpisode")(action_space=plain.action_space)
    episode.add_env_reset(plain.reset(seed=0)[0])
    obs, reward, *_ = plain.step(1)
    episode.add_env_step(obs, 1, reward)
    for connector in connectors():
        connector.input_action_space, connector.input_observation_space = plain.action_space, space
        connector(rl_module=None, batch={}, episodes=[episode])
        space = connector.observation_space
    ours, theirs = (tree.flatten({"obs": shown}) for shown in (wrapped.step(1)[0], episode.get_observations(-1)))
    assert ours.keys() == theirs.keys()
    for key in theirs:
        np.testing.assert_allclose(np.ravel(ours[key]), np.ravel(theirs[key]), rtol=1e-6)


def test_a_resumed_run_keeps_the_names_that_its_policy_learned_with():
    config = config_of("PPO").env_runners(
        env_to_module_connector=lambda env: rllib("connectors.env_to_module.PrevActionsPrevRewards")()
    )
    translation, stored = checked(config, {}, partial=True), [{"previous_steps": {"actions": 1, "rewards": 1}}]
    assert translation.over_stored({"env_wrappers": stored})["env_wrappers"] == stored
    assert (
        translation.over_stored(translation.settings)["env_wrappers"] == translation.settings["env_wrappers"] != stored
    )


def test_a_registered_atari_game_gets_the_older_stacks_preprocessing(ray_started):
    from ray.tune import register_env

    register_env("my_pong", lambda config: gym.make("ale_py:ALE/Pong-v5"))
    config = rllib("algorithms.ppo.PPOConfig")().environment("my_pong")
    assert "env_wrappers" not in settings_of(config)
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    with ray_rl.Trainer(config, local_mode=True, num_env_runners=0) as trainer:
        policy = ray_rl.load_policy(trainer.save())
    theirs = rllib("env.wrappers.atari_wrappers.wrap_deepmind")(gym.make("ale_py:ALE/Pong-v5"))
    assert sorted(policy.observation_space.shape) == sorted(theirs.observation_space.shape) == [4, 84, 84]
