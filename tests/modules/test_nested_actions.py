"""Dict and Tuple actions."""

import math

import gymnasium as gym
import numpy as np
import pytest
from dict_actions import Workshop
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from ray_rl.core.errors import EnvError
from ray_rl.modules.spaces.action_spaces import actions_for
from tests.algorithms.quick import untraced
from tests.helpers import Rig, assert_close, assert_learner_sees_what_runner_saw
from tests.multi_agent_envs import Comings
from tests.scripted import Sampler

VECTOR = spaces.Box(0, 1, (2,))
DEEP = spaces.Dict(
    aim=spaces.MultiDiscrete([2, 3]),
    keys=spaces.MultiBinary(2),
    move=spaces.Tuple([spaces.Box(2, 10, (2,)), spaces.Dict(gear=spaces.Discrete(3, start=1))]),
    pace=spaces.Box(0, 5, (), np.int32),
)
MEMORY = {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_action": True}


def test_the_distribution_is_the_product_of_its_parts(ops):
    actions = actions_for(spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]))
    inputs, other = (ops.asarray(np.float32([[*np.log(p), mean, 0]])) for p, mean in (([0.2, 0.8], 1), ([0.5, 0.5], 0)))
    policy = actions.distribution(ops, inputs)
    found = (
        policy.logp(ops.asarray(np.float32([[0, 1, 3]]))),
        policy.entropy(),
        policy.kl(actions.distribution(ops, other)),
    )
    choice_entropy, gaussian = -(0.2 * math.log(0.2) + 0.8 * math.log(0.8)), 0.5 * math.log(2 * math.pi)
    expected = [math.log(0.8) - 2 - gaussian], [choice_entropy + gaussian + 0.5], [math.log(2) - choice_entropy + 0.5]
    assert_close(tree.apply(ops.to_numpy, found), expected)


def test_any_member_of_the_space_can_be_made_certain():
    actions, samples = actions_for(DEEP), [DEEP.sample() for _ in range(20)]
    noise = actions.noise(np.random.default_rng(0), 20)
    assert_close(tuple(actions.to_env(actions.choose(actions.certain(samples), noise))), tuple(samples))


@pytest.mark.parametrize("free_log_std", [True, False])
def test_the_learner_finds_the_probabilities_that_the_runner_had(framework, free_log_std):
    model = MEMORY | {"free_log_std": free_log_std, "log_std_init": -1}
    backend = untraced(framework) if free_log_std else {"framework": framework}  # the masks' test traces the default
    rig = Rig(lambda: Sampler(VECTOR, DEEP), model=model, num_epochs=1, **backend)
    assert ("log_std" in rig.weights()) == free_log_std
    log_stds = rig.fragment(1).steps["action_dist_inputs"][0, 0, [9, 10, 15]]
    assert_close(log_stds, [-1] * 3, 0.05)
    assert_learner_sees_what_runner_saw(rig)


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_they_train_restore_and_act_with_the_keys_in_any_order(trainer, algorithm):
    run = trainer(
        lambda: Sampler(VECTOR, DEEP), algorithm=algorithm, model=MEMORY, min_sample_timesteps_per_iteration=0
    )
    run.train()
    reordered = spaces.Dict(list(DEEP.items())[::-1])
    assert trainer(lambda: Sampler(VECTOR, reordered), checkpoint=run.save()).evaluate() == run.evaluate()
    assert DEEP.contains(ray_rl.load_policy(run.run_dir).act(VECTOR.sample(), explore=True))


def test_several_agents_and_a_vector_env_take_them(trainer):
    class Agents(Comings):
        def action_space(self, agent):
            return DEEP

        def step(self, actions):
            assert all(map(DEEP.contains, actions.values()))
            return super().step(actions)

    assert trainer(Agents, model=MEMORY).train()["episodes_total"]
    assert trainer(lambda: gym.vector.SyncVectorEnv([lambda: Sampler(VECTOR, DEEP)] * 2)).train()["episodes_total"]


def masked(mask):
    class Masked(Sampler):
        """Only the third gear, and the first choice of the second aim, are legal."""

        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": mask}

        def step(self, action):
            assert (action["move"][1]["gear"], action["aim"][1]) == (3, 0)
            return *super().step(action)[:-1], {"action_mask": mask}

    return lambda: Masked(VECTOR, DEEP)


@pytest.mark.parametrize(
    "mask",
    [{"move": (None, {"gear": np.array([0, 0, 1])}), "aim": ([1, 1], [1, 0, 0])}, np.array([1, 1, 1, 0, 0, 0, 0, 1])],
    ids=["nested", "flat"],
)
def test_masks_rule_out_choices_in_any_part(trainer, framework, mask):
    backend = {"framework": framework} if isinstance(mask, dict) else untraced(framework)
    run = trainer(masked(mask), **backend)
    assert math.isfinite(run.train()["learners"]["default_policy"]["total_loss"])
    seen = ray_rl.load_policy(run.save()).inspect(VECTOR.sample(), mask=mask)
    assert (seen["probabilities"]["move"][1]["gear"].tolist(), seen["probabilities"]["pace"]) == ([0, 0, 1], None)


@pytest.mark.parametrize(
    ("mask", "message"),
    [({"fire": [1]}, "has the key 'fire'"), ({"keys": [1, 0]}, r"mask\['keys'\] has 2 entries, but MultiBinary")],
)
def test_a_mask_that_does_not_fit_is_named(trainer, mask, message):
    with pytest.raises(EnvError, match=message):
        trainer(masked(mask))


def test_a_part_that_cannot_be_learned_is_named(trainer):
    with pytest.raises(ray_rl.ConfigError, match=r"the action space\[1\]\['say'\] is Text"):
        trainer(lambda: Sampler(VECTOR, spaces.Tuple([VECTOR, spaces.Dict(say=spaces.Text(3))])))


def test_ppo_learns_a_choice_and_a_box_together(trainer):
    settings = {"train_batch_size": 1024, "num_epochs": 10, "num_envs_per_env_runner": 16, "lr": 3e-3}
    run = trainer(Workshop, gamma=0, observation_filter="MeanStdFilter", **settings)
    assert any(run.train() and run.evaluate()["episode_reward_mean"] > 0.85 for _ in range(20))
