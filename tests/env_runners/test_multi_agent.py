import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import parallel_to_aec

import ray_rl
from ray_rl.core import tree
from ray_rl.core.errors import EnvError
from ray_rl.core.fragment import join
from ray_rl.learners.sequences import cut
from tests.helpers import Rig, arrays_of, assert_close, assert_learner_sees_what_runner_saw
from tests.multi_agent_envs import Comings, Turns, TurnValue
from tests.scripted import CountingCore

ONE = {"num_envs_per_env_runner": 1}


def collect(rig, steps, length, *, new_weights=False):
    """The fragments and episodes of `steps` env steps, taken `length` at a time."""
    reports = [rig.report(min(length, steps - t), new_weights=new_weights or t == 0) for t in range(0, steps, length)]
    fragments = [report.fragments["default_policy"] for report in reports if report.fragments]
    return fragments, [episode for report in reports for episode in report.episodes]


def steps_of(fragment, agent):
    """One agent's valid steps, lane by lane."""
    steps = tree.apply(lambda x: x.swapaxes(0, 1), fragment.steps)
    return tree.select(steps, steps["valid"] & (steps["inputs"]["obs"]["obs"][..., 0] == agent))


def comings_for_rllib():
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Env(MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.game, self.possible_agents = Comings(), ["A", "B", "C"]
            self.observation_space, self.action_space = self.game.observation_space("A"), self.game.action_space("A")

        def reset(self, *, seed=None, options=None):
            return self.game.reset()

        def step(self, actions):
            obs, rewards, terminated, truncated, infos = self.game.step(actions)
            return obs, rewards, terminated | {"__all__": False}, {"__all__": truncated["B"]}, infos

    return Env()


def comings_in_rllibs_wrapper():
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    return ParallelPettingZooEnv(Comings())


@pytest.mark.parametrize(
    "env",
    [Comings, *(pytest.param(env, marks=pytest.mark.slow) for env in (comings_for_rllib, comings_in_rllibs_wrapper))],
)
@pytest.mark.parametrize("length", range(1, 12))
def test_agents_that_leave_and_join_give_exactly_their_own_transitions(env, length):
    fragments, episodes = collect(Rig(env, rl_module=TurnValue, **ONE), 20, length)
    fragment = join(fragments)
    for agent, count, truncated in [(0, 4, False), (1, 10, True), (2, 4, True)]:
        steps, last = steps_of(fragment, agent), [False] * (count - 1) + [True]
        assert steps["value"].tolist() == [101 * turn for turn in range(count)] * 2  # so the state began afresh
        assert steps["next_value"].tolist() == [*steps["value"][1:count], 101 * count * truncated] * 2
        assert steps["first"].tolist() == last[::-1] * 2
        assert steps["truncated" if truncated else "terminated"].tolist() == last * 2
        assert not steps["terminated" if truncated else "truncated"].any()
    assert fragment.steps["reward"].sum() == 2 * (4 + 100 + 400)
    assert [(e.total_return, e.length, e.policy_returns) for e in episodes] == [
        (504, 10, {"default_policy": [4, 100, 400]})
    ] * 2


class FirstFree(ray_rl.RLModule):
    """Prefers the squares 0, 3, 1, 4, 2 in that order, which with the mask is a win for the opener in five moves."""

    def init_weights(self, rng):
        return {"logits": 100 * np.array([5, 3, 1, 4, 2, 0, 0, 0, 0])}

    def forward_exploration(self, ops, weights, inputs, state):
        pieces = ops.sum(ops.reshape(inputs["obs"]["observation"], (-1, 18)), -1)
        return {"action_dist_inputs": 0 * pieces[:, None] + weights["logits"], "vf_preds": pieces}, state


def tictactoe_in_rllibs_wrapper(subclass):
    from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

    class Doubled(PettingZooEnv):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, {agent: 2 * reward for agent, reward in rewards.items()}, *rest

    return (Doubled if subclass else PettingZooEnv)(pettingzoo.make("aec", "classic/tictactoe-v3"))


@pytest.mark.parametrize(
    ("env", "prize"),
    [
        ("tictactoe_v3", 1),
        pytest.param(lambda: tictactoe_in_rllibs_wrapper(subclass=False), 1, marks=pytest.mark.slow),
        pytest.param(lambda: tictactoe_in_rllibs_wrapper(subclass=True), 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_tictactoe_win_pays_both_players_last_moves(env, prize, length):
    fragments, (episode,) = collect(Rig(env, rl_module=FirstFree, **ONE), 5, length)
    steps = join(fragments).steps
    winner, loser = (tree.select(steps, (steps["valid"][:, lane], lane)) for lane in (0, 1))
    assert (winner["action"].tolist(), loser["action"].tolist()) == ([0, 1, 2], [3, 4])
    assert (winner["reward"].tolist(), loser["reward"].tolist()) == ([0, 0, prize], [0, -prize])
    assert (winner["terminated"].tolist(), loser["terminated"].tolist()) == ([False, False, True], [False, True])
    assert (winner["next_value"].tolist(), loser["next_value"].tolist()) == ([2, 4, 0], [3, 0])
    assert (episode.length, episode.total_return) == (5, 0)


SITS_OUT = {"env_config": {"order": "ababaaaaaabab"}}


@pytest.mark.parametrize("joined", [False, True])
def test_each_agents_state_counts_its_own_turns(joined):
    rig = Rig(Turns, model={"core": CountingCore, "max_seq_len": 2}, num_envs_per_env_runner=2, **SITS_OUT)
    fragments, _ = collect(rig, 39, 3, new_weights=not joined)
    total = 0
    for fragment in [join(fragments)] if joined else fragments:
        batch = cut(fragment, {"obs": fragment.steps["inputs"]["obs"]["obs"]}, 2)
        going_on = ~batch["first"][0]
        np.testing.assert_array_equal(batch["state"]["policy"]["n"][:, 0], batch["obs"][0, :, 1] * going_on)
        total += batch["valid"].sum()
    assert total == 2 * 39


@pytest.mark.parametrize("length", [1, 3, 13])
def test_a_turn_collects_every_reward_until_the_next_and_a_truncation_bootstraps(length):
    rig = Rig(Turns, rl_module=TurnValue, model={"lstm_use_prev_reward": True}, **SITS_OUT, **ONE)
    fragments, (episode,) = collect(rig, 13, length)
    a, b = (steps_of(join(fragments), agent) for agent in (0, 1))
    assert a["reward"].tolist() == [2, 2, 1, 1, 1, 1, 1, 2, 2]
    assert b["reward"].tolist() == [1 + 2, 7, 2, 1]  # what came before its first move is paid with that move
    assert b["inputs"]["prev_reward"][:, 0].tolist() == [0, 3, 7, 2]
    assert (b["next_value"].tolist(), b["truncated"].tolist()) == ([101, 202, 303, 404], [False, False, False, True])
    assert a["reward"].sum() + b["reward"].sum() == episode.total_return == 26


def test_an_open_turn_keeps_the_weights_version_and_log_probability_it_was_taken_with():
    rig = Rig(Turns, lr=0.1, **SITS_OUT, **ONE)
    first = rig.fragment(5)
    assert len(steps_of(first, 1)["logp"]) == 1  # b's second move is waiting for its reward
    rig.learner.learn({0: first}, 0, np.random.default_rng(0))
    later = steps_of(rig.runner.sample(8, {"default_policy": rig.learner.weights(1)}).fragments["default_policy"], 1)
    assert later["weights_iteration"].tolist() == [0, 1, 1]
    assert abs(later["logp"][0] - np.log(0.5)) < 0.02 < abs(later["logp"][1] - np.log(0.5))


@pytest.mark.parametrize("core", ["lstm", CountingCore])
def test_before_any_update_the_learners_log_probabilities_are_the_runners(framework, core):
    model = {"core": core, "max_seq_len": 4, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    rig = Rig(Comings, framework=framework, model=model, observation_filter="MeanStdFilter", lr=0.03, num_epochs=3)
    rig.fragment(130)  # until the runner knows that no step need wait for a late reward, and so for newer weights
    assert_learner_sees_what_runner_saw(rig)


def test_the_aec_and_parallel_forms_of_an_env_give_the_same_transitions():
    def spread():
        return pettingzoo.make("parallel", "mpe/simple_spread-v4", max_cycles=4)

    import mpe2  # noqa: F401

    parallel, aec = Rig(spread, **ONE).fragment(8), Rig(lambda: parallel_to_aec(spread()), **ONE).fragment(24)
    for key in ("inputs", "action", "reward", "next_value", "truncated"):
        assert_close(aec.steps[key], parallel.steps[key], 1e-6)


def test_fragments_are_joined_so_their_length_changes_no_weight(trainer):
    runs = [
        trainer(Turns, model={"use_lstm": True}, rollout_fragment_length=n, normalize_rewards=False, **SITS_OUT)
        for n in (3, "auto")
    ]
    for run in runs:
        run.train()
    assert_close(arrays_of(runs[0].save()), arrays_of(runs[1].save()), 1e-5)


def test_agents_that_an_env_never_listed_reuse_lanes():
    class Crowd(Comings):
        def reset(self, seed=None, options=None):
            self.possible_agents = [f"{name[0]}{name[1:]}'" for name in self.possible_agents]
            return super().reset()

    assert Rig(Crowd, **ONE).fragment(200).steps["valid"].shape[1] == 2


@pytest.mark.parametrize(("field", "message"), [(0, "observation contains NaN"), (1, "reward is NaN")])
def test_nan_names_the_actor_env_step_agent_and_field(field, message):
    class Faulty(Comings):
        def step(self, actions):
            returned = super().step(actions)
            if self.t == 7:
                returned[field]["C"] = returned[field]["C"] * np.nan
            return returned

    with pytest.raises(EnvError, match=f"env runner 1, env 0, step 7 of its episode: for agent 'C', {message}"):
        Rig(Faulty).fragment(10)


@pytest.mark.slow
def test_an_rllib_episode_ends_with_its_last_agent_even_without_the_all_flag():
    def make():
        env = comings_for_rllib()
        env.step = env.game.step
        return env

    assert [episode.length for episode in Rig(make, **ONE).report(25).episodes] == [10, 10]


def test_an_aec_env_that_skips_its_clean_up_still_pays_and_truncates():
    class Abrupt(Turns):
        def step(self, action):
            super().step(action)
            self.agents = self.agents if self.t < len(self.order) else []

    report = Rig(Abrupt, **ONE).report(5)
    steps = report.fragments["default_policy"].steps
    assert (report.episodes[0].total_return, steps["reward"].sum(), steps["truncated"].sum()) == (10, 10, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda returned: ({}, *returned[1:]), "none of them has an observation"),
        (lambda returned: (*returned[:2], {"B": np.ones(2, bool)}, *returned[3:]), "for agent 'B', terminated is"),
        (lambda returned: returned[:4], "should return .observations, rewards, terminations, truncations, infos."),
    ],
)
def test_a_parallel_env_that_breaks_its_api_is_told_how(change, message):
    class Broken(Comings):
        def step(self, actions):
            return change(super().step(actions))

    with pytest.raises(EnvError, match=message):
        Rig(Broken).fragment(3)
