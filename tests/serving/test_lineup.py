"""What is answered to a batch of requests. No server or Ray takes part."""

import json
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.config.spaces import Words
from ray_rl.core.errors import ConfigError
from ray_rl.external.protocol import Refusal
from ray_rl.external.values import to_json
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.widening import widened
from ray_rl.serving.lineup import EARLIER_MODELS, Lineup
from ray_rl.serving.model import Loader
from ray_rl.serving.states import NO_MEMORY, State
from tests.multi_agent_envs import Unlike
from tests.scripted import Counter, CountingCore
from tests.serving.servers import BOX, MEMORY, VECTOR, checkpoint
from tests.test_act_batch import CASES

CHOICES = spaces.Discrete(4)


def lineup_of(path, **options):
    return Lineup([Loader(**options).load(path)], logs=True)


def body(observation=(0.1, 0.2, 0.3), episode="e", **fields):
    return json.dumps({"episode": episode, "observation": observation, **fields}).encode()


def ask(lineup, *arguments, **fields):
    (outcome,), _ = lineup.answer([body(*arguments, **fields)])
    return outcome if isinstance(outcome, Refusal) else json.loads(outcome)


def assert_refused(outcome, status, cause):
    assert isinstance(outcome, Refusal), outcome
    assert outcome.status == status
    assert cause in str(outcome)


@pytest.mark.parametrize("case", CASES)
def test_any_replica_gives_load_policys_action(case):
    observations, actions, settings = CASES[case]
    path = checkpoint("saved", observations, actions, **settings)
    policy = ray_rl.load_policy(path)
    replicas = [lineup_of(path), pickle.loads(pickle.dumps(lineup_of(path)))]
    observations.seed(0)
    state = None
    for step in range(6):
        seen = observations.sample()
        answer = ask(replicas[step % 2], to_json(seen), reward=step / 2, state=state)
        assert answer["action"] == to_json(policy.act(seen, reward=step / 2))
        state = answer["state"]
    last = ask(replicas[0], to_json(seen), truncated=True, state=state)
    assert last == {"action": None, "logp": None, "state": None}


def test_a_policy_that_learned_in_tensorflow_is_served(framework):
    path = checkpoint("saved", framework=framework, model=MEMORY)
    assert ask(lineup_of(path))["action"] == ray_rl.load_policy(path).act([0.1, 0.2, 0.3]).tolist()


def test_an_episodes_decisions_name_each_other():
    lineup = lineup_of(checkpoint("saved"))
    (answer,), (first,) = lineup.answer([body()])
    answer = json.loads(answer)
    _, (last,) = lineup.answer([body(reward=2, terminated=True, state=answer["state"])])
    assert (first.step, first.previous_id, first.logp, first.explored) == (0, None, answer["logp"], False)
    assert (last.step, last.previous_id, last.episode_id) == (1, first.answer_id, first.episode_id)
    assert (last.previous_reward, last.terminated, last.action) == (2, True, None)
    assert "saved (iteration 0, model " in first.checkpoint


def test_a_bad_request_fails_no_other_in_its_batch(caplog):
    class Picky(CountingCore):
        def step(self, ops, weights, x, state):
            if isinstance(x, np.ndarray) and (state["n"] == 1).any() and picky:
                raise RuntimeError("the gearbox broke")
            return super().step(ops, weights, x, state)

    picky = False
    lineup = lineup_of(checkpoint("saved", model={"core": Picky}), settings={"model": {"core": Picky}})
    state = ask(lineup)["state"]
    picky = True
    outcomes, decisions = lineup.answer([body(), b"{", body(state=state), body(), body(state="x")])
    assert [getattr(each, "status", 200) for each in outcomes] == [200, 400, 500, 200, 409]
    assert len(decisions) == 2
    assert "gearbox" in caplog.text
    assert "gearbox" not in str(outcomes[2])


def test_an_observation_that_overflows_the_model_is_refused():
    unbounded = spaces.Box(-np.inf, np.inf, (3,))
    model = {"fcnet_activation": "relu", "fcnet_hiddens": [64] * 4}
    lineup = lineup_of(checkpoint("saved", unbounded, observation_filter="NoFilter", model=model))
    for name, array in lineup.models[0].weights.arrays.items():
        lineup.models[0].weights.arrays[name] = array * 100
    assert_refused(ask(pickle.loads(pickle.dumps(lineup)), [3e38, -3e38, 3e38]), 400, "not finite")


def test_state_of_another_model_or_episode_is_refused():
    ours, theirs = (lineup_of(checkpoint(f"saved{seed}", model=MEMORY, seed=seed)) for seed in range(2))
    plain = lineup_of(checkpoint("plain"))
    state = ask(ours)["state"]
    assert_refused(ask(theirs, state=state), 409, "another model")
    assert_refused(ask(plain, state=state), 409, "another model")
    assert_refused(ask(ours, state=ask(plain)["state"]), 409, "another model")
    assert_refused(ask(ours, episode="other", state=state), 409, "another episode's")
    altered = state[:60] + ("A" if state[60] != "A" else "B") + state[61:]
    assert_refused(ask(ours, state=altered), 409, "altered")
    assert_refused(ask(ours, state="é"), 409, "not one that this server gave")
    assert_refused(ask(ours, reward=1), 400, "state is missing")
    endless = NO_MEMORY.text(State(NO_MEMORY.model_id, 1, 2**63 - 1, 1, b""), "e")
    assert_refused(ask(plain, state=endless), 409, "altered")


def test_without_memory_an_episode_moves_to_the_new_model_even_on_another_server():
    old, new = (lineup_of(checkpoint(f"saved{seed}", seed=seed)) for seed in range(2))
    begun = ask(old)
    for server in (new, old.headed_by(new.models[0])):
        assert ask(server, state=begun["state"])["action"] == ask(new)["action"] != begun["action"]


def test_earlier_models_finish_their_episodes_until_too_many_have_followed():
    lineup = lineup_of(checkpoint("plain"))
    begun = ask(lineup)
    for seed in range(EARLIER_MODELS + 1):
        assert ask(lineup, state=begun["state"])["action"] == begun["action"]
        lineup = lineup.headed_by(Loader().load(checkpoint(f"saved{seed}", model=MEMORY, seed=seed)))
    assert_refused(ask(lineup, state=begun["state"]), 409, "another model")


class Masked(Counter):
    action_space = CHOICES

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.ones(4, np.int8)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.ones(4, np.int8)}


def test_a_mask_is_obeyed_and_is_required_of_a_policy_that_learned_with_one():
    masked = lineup_of(checkpoint("masked", env=Masked), explore=True)
    plain = lineup_of(checkpoint("plain", Masked.observation_space, CHOICES), explore=True)
    for lineup in (masked, plain):
        assert {ask(lineup, [0], mask=[0, 1, 0, 1])["action"] for _ in range(60)} == {1, 3}
        assert_refused(ask(lineup, [0], mask=[0, 0, 0, 0]), 400, "allows no action")
    assert_refused(ask(masked, [0]), 400, "mask is missing")
    assert ask(masked, [0], terminated=True)["action"] is None
    with pytest.raises(ConfigError, match="needs a mask in every request"):
        plain.headed_by(masked.models[0])


def test_what_only_the_critic_saw_may_be_sent_or_left_out():
    observations = spaces.Dict(seen=VECTOR, hidden=VECTOR)
    lineup = lineup_of(checkpoint("saved", observations, model={"critic_only_keys": ["hidden"]}))
    assert ask(lineup, {"seen": [0, 1, 0]})["action"] == ask(lineup, {"seen": [0, 1, 0], "hidden": [1, 1, 1]})["action"]


@pytest.mark.parametrize(("settings", "level"), [({}, None), ({"algorithm": "DQN"}, 0.4)])
def test_exploring_draws_each_action_as_often_as_its_logged_logp_says(settings, level):
    lineup = lineup_of(checkpoint("saved", actions=CHOICES, **settings), explore=True, explore_level=level)
    _, decisions = lineup.answer([body()] * 4000)
    actions = [each.action for each in decisions]
    chances = {each.action: math.exp(each.logp) for each in decisions}
    assert {action: actions.count(action) / 4000 for action in range(4)} == pytest.approx(chances, abs=0.04)
    assert all(each.explored for each in decisions)
    if level:
        assert sorted(chances.values()) == pytest.approx([0.1, 0.1, 0.1, 0.7])
        assert "an epsilon of 0.4" in str(lineup.models[0])


def test_replicas_do_not_explore_alike():
    sent = pickle.dumps(lineup_of(checkpoint("saved", model={"log_std_init": -3}), explore=True))
    assert ask(pickle.loads(sent))["action"] != ask(pickle.loads(sent))["action"]


def test_a_way_to_explore_that_would_have_no_effect_is_refused():
    greedy = checkpoint("greedy", actions=CHOICES, algorithm="DQN", epsilon=0)
    with pytest.raises(ConfigError, match=r"an epsilon of 0\. Give one with --explore-level"):
        lineup_of(greedy, explore=True)
    with pytest.raises(ConfigError, match="no effect without --explore"):
        lineup_of(greedy, explore_level=0.1)
    with pytest.raises(ConfigError, match="above 0 and at most 1, not nan"):
        lineup_of(greedy, explore=True, explore_level=math.nan)


def test_an_explore_level_mixes_legal_choices_into_a_learned_distribution_and_logp_says_so():
    path = checkpoint("saved", actions=CHOICES)
    mask = [1, 1, 0, 1]
    learned = ray_rl.load_policy(path).inspect([30, -20, 10], mask=mask)["probabilities"]
    expected = {action: 0.3 / 3 + 0.7 * learned[action] for action in (0, 1, 3)}
    lineup = lineup_of(checkpoint("greedy", actions=CHOICES, algorithm="DQN"), explore=True, explore_level=0.3)
    lineup = lineup.headed_by(Loader(explore=True, explore_level=0.3).load(path))
    _, decisions = pickle.loads(pickle.dumps(lineup)).answer([body([30, -20, 10], mask=mask)] * 4000)
    actions = [each.action for each in decisions]
    assert {each.action: math.exp(each.logp) for each in decisions} == pytest.approx(expected, abs=1e-4)
    assert {action: actions.count(action) / 4000 for action in set(actions)} == pytest.approx(expected, abs=0.04)


def test_an_explore_level_widens_every_part_of_an_action():
    actions = spaces.Tuple([spaces.Box(-100, 100, (1,)), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
    path = checkpoint("saved", actions=actions, model={"log_std_init": -6})
    _, decisions = lineup_of(path, explore=True, explore_level=1).answer([body()] * 2000)
    middle = ray_rl.load_policy(path).act([0.1, 0.2, 0.3])[0][0]
    inside = [each for each in decisions if abs(each.action[0][0]) < 100]
    assert 0.4 < len(inside) / 2000 < 0.75
    for each in inside:
        density = math.exp(-(((each.action[0][0] - middle) / 100) ** 2) / 2) / (100 * math.sqrt(2 * math.pi))
        assert math.exp(each.logp) == pytest.approx(density / 24, rel=1e-3)
    assert len({(*each.action[1], *each.action[2]) for each in decisions}) == 24


def test_an_explore_level_is_the_least_deviation_of_a_squashed_policy():
    inputs = widened(actions_for(spaces.Box(-1, 1, (1,)), "squashed"), np.float32([[0.5, -6], [0.5, 0]]), 0.2)
    np.testing.assert_allclose(inputs, [[0.5, math.log(0.2)], [0.5, 0]], 1e-6)


def test_one_of_several_policies_must_be_named():
    path = checkpoint("saved", env=Unlike)
    with pytest.raises(ConfigError, match="--policy-id") as refusal:
        lineup_of(path)
    policy_id = str(refusal.value).split("'")[3]
    policy = ray_rl.load_policy(path, policy_id=policy_id)
    seen = policy.observation_space.sample()
    assert ask(lineup_of(path, policy_id=policy_id), to_json(seen))["action"] == to_json(policy.act(seen))


def test_wrappers_that_it_could_not_notice_must_be_acknowledged():
    path = checkpoint("saved", env_wrappers=[lambda env: gym.wrappers.RescaleAction(env, -1, 1)])
    with pytest.raises(ConfigError, match="add --wrapped"):
        lineup_of(path)
    expected = ray_rl.load_policy(path, wrapped=True).act([0.1, 0.2, 0.3])
    assert ask(lineup_of(path, wrapped=True))["action"] == expected.tolist()


def test_code_that_a_checkpoint_names_is_imported_only_on_trust():
    path = checkpoint("saved", model={"core": CountingCore})
    with pytest.raises(ConfigError, match="trust"):
        lineup_of(path)
    assert BOX.contains(np.float32(ask(lineup_of(path, trust_code=True))["action"]))


def test_a_policy_that_answers_in_words_cannot_take_over_from_one_that_answers_in_numbers():
    numbered = lineup_of(checkpoint("numbered", actions=spaces.Discrete(2)))
    worded = lineup_of(checkpoint("worded", actions=Words(["left", "right"])))
    assert (ask(numbered)["action"] in (0, 1), ask(worded)["action"] in ("left", "right")) == (True, True)
    for old, new in ((numbered, worded), (worded, numbered)):
        with pytest.raises(ConfigError, match=r"cannot take over .* its actions are in"):
            old.headed_by(new.models[0])
