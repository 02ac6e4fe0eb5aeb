"""Estimating returns from a log. The small logs' true values can be worked out on paper."""

import math
from itertools import product

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl import ConfigError
from ray_rl.storage.datasets import open_dataset
from tests.cli.test_commands import invoke
from tests.datasets import recorded
from tests.storage.test_logs_as_input import episode, write

COLUMNS = {"episode": "shop", "observation": ["weather"], "action": "choice", "reward": "gain"}
TINY = {"algorithm": "BC", "model": {"fcnet_hiddens": [8]}}


def orchard(repeats=20, choices=("pick", "wait"), path="orchard.csv"):
    """Two days, with each pair of choices equally often. Picking pays 1 for green fruit and 5 for ripe fruit, and
    leaves green fruit. Waiting pays 0, and ripens it. So the pairs earn 2, 1, 5 and 0, and the log 2.
    """
    rows = []
    for number, both in enumerate(list(product(choices, repeat=2)) * repeats):
        fruit = "green"
        for day, choice in enumerate(both):
            reward = {"green": 1, "ripe": 5}[fruit] * (choice == "pick")
            after = "green" if choice == "pick" else "ripe"
            rows.append((number, day, fruit, choice, reward, after, day == 1))
            fruit = after
    names = ["episode", "step", "observation", "action", "reward", "next_observation", "truncated"]
    pd.DataFrame(rows, columns=names).to_csv(path, index=False)
    return path


def greedy(fruit):
    return "pick"


def patient(fruit):
    return "pick" if fruit == "ripe" else "wait"


def shops(episodes=200, path="shops.csv"):
    """One day each. Opening pays 3 in the sun and -1 in the snow, and closing 0. The choices are at random."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": range(episodes), "weather": np.resize(["sun", "snow"], episodes), "terminated": True})
    table["choice"] = rng.choice(["open", "close"], episodes)
    table["gain"] = np.where(table["weather"] == "sun", 3, -1) * (table["choice"] == "open")
    table.to_csv(path, index=False)
    return table


class Slope(gym.Env):
    """Five steps from a place between -1 and 1. An action moves it, and each step pays the place that it reaches.
    So a constant action `a` earns `15 a` on average.
    """

    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        self.steps = 0
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        self.steps += 1
        return self.place, float(self.place[0]), False, self.steps == 5, {}


def table_of(env, controller, episodes, path="log.parquet"):
    rows = []
    for number in range(episodes):
        observation, _ = env.reset(seed=number)
        ended = False
        while not ended:
            action = controller(observation)
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((number, observation, action, reward, after, terminated, truncated))
            observation = after
            ended = terminated or truncated
    names = ["episode", "observation", "action", "reward", "next_observation", "terminated", "truncated"]
    pd.DataFrame(rows, columns=names).to_parquet(path)
    return {"input": path, "observation_space": env.observation_space, "action_space": env.action_space}


def constant(action):
    return lambda observation: np.float32([action])


def test_the_estimates_are_the_true_returns_of_policies_that_the_log_has_only_in_part():
    report = ray_rl.compare({"greedy": greedy, "patient": patient}, input=orchard())
    assert report.horizon == 2
    assert report.mean("greedy") == pytest.approx((2, 2, 2))
    assert report.mean("patient") == pytest.approx((5, 5, 5))
    assert report.difference("patient", "greedy") == pytest.approx((3, 3, 3))
    mean, low, high = report.mean("logged")
    assert mean == pytest.approx(2)
    assert (high - low) / 2 == pytest.approx(1.99 * math.sqrt(3.5 / 79), rel=0.05)
    assert report.verdict("greedy", "patient").startswith("patient is estimated to beat greedy by 3")


def test_a_time_limit_that_is_marked_as_a_termination_needs_no_final_observation():
    table = pd.read_csv(orchard()).drop(columns="next_observation").rename(columns={"truncated": "terminated"})
    table.to_csv("orchard.csv", index=False)
    assert ray_rl.compare({"patient": patient}, input="orchard.csv").mean("patient") == pytest.approx((5, 5, 5))


def test_a_goal_that_the_longest_episodes_reach_together_is_no_time_limit():
    """From 0, action 1 goes straight to 3, and action 0 goes by 1 and 2. A step from 3 pays 1, and is the last."""
    rows = []
    for number, route in enumerate([[0, 3], [0, 1, 2, 3]] * 20):
        rows += [(number, place, int(len(route) == 2 and place == 0), int(place == 3), place == 3) for place in route]
    pd.DataFrame(rows, columns=["episode", "observation", "action", "reward", "terminated"]).to_csv("log.csv")
    report = ray_rl.compare({"short": lambda place: int(place[0] == 0)}, input="log.csv")
    assert report.mean("short").mean == pytest.approx(1)


def test_box_observations_need_no_final_one_at_a_time_limit():
    rng = np.random.default_rng(0)
    log = table_of(Slope(), lambda _: rng.uniform(-0.4, 0.4, 1).astype(np.float32), 400)
    table = pd.read_parquet(log["input"]).drop(columns=["next_observation", "terminated"])
    table.rename(columns={"truncated": "terminated"}).to_parquet(log["input"])
    report = ray_rl.compare({"up": constant(0.1), "down": constant(-0.1)}, **log)
    assert report.difference("up", "down").mean == pytest.approx(3, abs=0.1)


def test_a_rounding_error_is_no_difference():
    def by_the_fruit(fruit):
        return "pick" if fruit == "green" else "wait"

    assert ray_rl.compare({"a": greedy, "b": by_the_fruit}, input=orchard()).difference("a", "b") == (0, 0, 0)


def test_the_horizon_says_how_many_steps_count():
    report = ray_rl.compare({"greedy": greedy, "patient": patient}, input=orchard(), horizon=1)
    assert [report.mean(name).mean for name in ("greedy", "patient", "logged")] == pytest.approx([1, 0, 0.5])


def test_with_one_step_the_interval_is_that_of_the_mean_of_the_matching_rows():
    rewards = np.resize([0.0, 7, 2, 7], 200)  # action 0 earns 0 or 2, and so 1 with a deviation of 1
    table = {"episode": range(200), "observation": 0, "action": np.arange(200) % 2, "reward": rewards, "terminated": 1}
    pd.DataFrame(table).to_csv("log.csv", index=False)
    report = ray_rl.compare({"first": lambda _: 0, "same": lambda _: 0}, input="log.csv")
    assert report.mean("first") == pytest.approx((1, 1 - 0.2, 1 + 0.2), abs=0.005)
    assert "nothing in the log tells them apart" in report.verdict("first", "same")


def test_an_episode_that_was_cut_off_does_not_lower_the_returns():
    lengths = np.resize([4, 2], 40)
    table = pd.DataFrame({"episode": np.repeat(range(40), lengths), "action": 0, "reward": 1})
    table.assign(observation=0, next_observation=0).to_csv("log.csv", index=False)
    report = ray_rl.compare({"rule": lambda _: 0}, input="log.csv")
    assert [report.mean(name).mean for name in ("rule", "logged")] == pytest.approx([4, 4])
    assert "20 of them were cut off early" in str(report)


def test_no_reward_follows_a_termination():
    """Action 1 pays 2 and ends the episode. Action 0 pays 1, and three steps are the limit."""
    rows = []
    for number, actions in enumerate([[1], [0, 1], [0, 0, 0]] * 20):
        rows += [(number, 0, action, 1 + action, 0, action == 1) for action in actions]
    names = ["episode", "observation", "action", "reward", "next_observation", "terminated"]
    pd.DataFrame(rows, columns=names).to_csv("log.csv", index=False)
    report = ray_rl.compare({"stay": lambda _: 0, "quit": lambda _: 1}, input="log.csv")
    assert [report.mean(name).mean for name in ("stay", "quit", "logged")] == pytest.approx([3, 2, 8 / 3])


def test_a_policy_that_does_what_the_log_never_did_gets_no_number():
    words = {"type": "Discrete", "words": ["pick", "wait"]}
    fruit = {"type": "Discrete", "words": ["green", "ripe"]}
    log = orchard(40, choices=["pick"])
    report = ray_rl.compare(
        {"greedy": greedy, "patient": patient}, input=log, action_space=words, observation_space=fruit, page="page"
    )
    assert report.mean("greedy").mean == pytest.approx(2)
    assert list(report.strays) == ["patient"]
    assert math.isnan(report.mean("patient").mean)
    assert report.difference("greedy", "patient")[1:] == (-math.inf, math.inf)
    assert "no verdict" in report.verdict("greedy", "patient")
    assert "patient strays too far from the log" in report.page.read_text()
    row = pd.read_csv(report.to_csv("table.csv"), index_col="policy").loc["patient"]
    assert row[["estimated_return", "low", "high"]].isna().all()
    assert row["untried_episodes"] == 1


def test_box_actions_are_estimated_between_the_logged_ones_and_refused_beyond_them():
    rng = np.random.default_rng(0)
    log = table_of(Slope(), lambda _: rng.uniform(-0.4, 0.4, 1).astype(np.float32), 400)
    report = ray_rl.compare({"up": constant(0.1), "down": constant(-0.1), "far": constant(1)}, **log)
    for name, truth in {"up": 1.5, "down": -1.5}.items():
        _, low, high = report.mean(name)
        reach = 1 + 0.15  # for the luck of the starts, and a tenth of the lead over the log
        assert truth - reach < low < truth < high < truth + reach
    mean, low, _ = report.difference("up", "down")
    assert mean == pytest.approx(3, abs=0.1)
    assert mean / 2 < low < 0.9 * mean
    assert list(report.strays) == ["far"]


def test_a_policy_that_slowly_drifts_out_of_a_log_without_failures_is_not_called_perfect():
    """The pole falls within 60 steps under `lean`, and hardly ever in the log."""
    rng = np.random.default_rng(0)

    def balance(observation):
        return int(observation @ [0.1, 0.5, 5, 1] > 0)

    env = gym.make("CartPole-v1", max_episode_steps=100)
    log = table_of(env, lambda each: int(rng.integers(2)) if rng.random() < 0.3 else balance(each), 50)
    report = ray_rl.compare({"balance": balance, "lean": lambda observation: int(observation[2] > 0)}, **log)
    assert report.mean("balance").low > 90
    assert list(report.strays) == ["lean"]


def test_every_form_says_which_returns_are_estimated_and_which_is_measured():
    rules = [f"--baseline={name}=tests.comparison.test_estimates:{name}" for name in ("greedy", "patient")]
    shown = invoke("evaluate", f"input={orchard()}", *rules, "--table", "table.csv").stdout
    assert "Estimated from 80 episodes (160 steps) of orchard.csv. No episode was played." in shown
    heading, first, _, logged = shown.splitlines()[3:7]
    assert first.index("2") == heading.index("estimated return")
    assert logged.index("2") == heading.index("measured return")
    assert "is real" not in shown
    table = pd.read_csv("table.csv", index_col="policy")
    assert table["estimated_return"].dropna().to_dict() == pytest.approx({"greedy": 2, "patient": 5})
    assert table["measured_return"].dropna().to_dict() == pytest.approx({"logged": 2})


def test_a_served_log_is_read_as_it_is():
    """The reward of a step is the time of the next request."""
    write("one", [each for name in range(30) for each in episode(str(name), [1, 3, 5], "terminated")])
    report = ray_rl.compare({"served": lambda observation: int(observation[0]) % 3}, input="log")
    assert [report.mean(name).mean for name in ("served", "logged")] == pytest.approx([8, 8])


class Doors(gym.Env):
    """One step. Door `n` pays `n`, and the last of the three is locked."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        return 0, float(action), True, False, {"action_mask": np.int8([1, 1, 0])}


def test_contestants_keep_to_the_masks_of_a_minari_dataset(trainer):
    doors = iter([0, 1] * 30)
    log = recorded(Doors(), lambda _: next(doors), episodes=60)
    contestants = {"last": lambda _, mask: np.flatnonzero(mask)[-1], "random": "random", "new": trainer(Doors).policy()}
    report = ray_rl.compare(contestants, input=log, explore=True)
    assert not report.strays
    assert report.mean("last").mean == pytest.approx(1)
    for name in ("random", "new"):
        assert report.mean(name).low < 0.5 < report.mean(name).high


def test_a_run_is_judged_on_the_episodes_that_it_held_out_with_the_columns_that_it_named(trainer, framework):
    table = shops()
    run = trainer(input="shops.csv", input_columns=COLUMNS, validation_fraction=0.5, framework=framework, **TINY)
    run.train()
    policy = run.policy()
    report = ray_rl.compare({"new": run.save("new")}, trust_code=True)
    assert 80 < len(report.episodes) < 120
    assert f"The other {200 - len(report.episodes)} episodes are left out, since new learned from them" in str(report)
    as_a_rule = {"new": "new", "rule": lambda weather: policy.act(weather)}
    assert ray_rl.compare(as_a_rule, input="shops.csv").difference("new", "rule") == (0, 0, 0)

    table.sample(frac=1, random_state=0).to_parquet("copy.parquet")
    for contestant, log in [(policy, "shops.csv"), (ray_rl.load_policy("new"), "copy.parquet")]:
        pd.testing.assert_frame_equal(ray_rl.compare({"new": contestant}, input=log).estimates, report.estimates)

    later = table.assign(shop=table["shop"] + 200)
    later.to_csv("later.csv", index=False)
    later.set_axis(["episode", "observation", "terminated", "action", "reward"], axis=1).to_parquet("usual.parquet")
    for log in ("later.csv", "usual.parquet"):
        assert len(ray_rl.compare({"new": "new"}, input=log).episodes) == 200


def test_the_held_out_episodes_are_those_that_training_never_read(trainer):
    """Each episode's return is its own number."""
    numbers = np.arange(60)
    table = {"episode": numbers, "observation": numbers, "action": numbers % 2, "reward": numbers, "terminated": True}
    pd.DataFrame(table).to_csv("log.csv", index=False)
    run = trainer(input="log.csv", validation_fraction=0.3, **TINY)
    run.train()
    held_out = ray_rl.compare({"new": run.policy()}, input="log.csv").episodes["return"]
    dataset = open_dataset("log.csv")
    learned = [dataset.episode(number).rewards[0] for number in dataset.split(0.3).learned]
    assert sorted([*held_out, *learned]) == numbers.tolist()


def test_a_copy_of_a_table_that_was_cloned_is_known(trainer):
    """Cloning reads the last rows of unfinished episodes, and an estimate does not."""
    table = pd.read_csv(orchard()).drop(columns="next_observation")
    table.to_csv("orchard.csv", index=False)
    table.to_parquet("copy.parquet")
    path = trainer(input="orchard.csv", validation_fraction=0.5, **TINY).save()
    assert "held-out episodes" in str(ray_rl.compare({"new": path}, input="copy.parquet"))


def test_runs_that_cannot_be_judged_are_refused_with_the_reason(trainer):
    shops()
    settings = {"input": "shops.csv", "input_columns": COLUMNS, "algorithm": "BC"}
    with pytest.raises(ConfigError, match="leaves 0 of its 200 episodes held out"):
        ray_rl.compare({"new": trainer(validation_fraction=0, **settings).save()})
    with pytest.raises(ConfigError, match="'new' has memory"):
        ray_rl.compare({"new": trainer(model={"use_lstm": True, "max_seq_len": 4}, **settings).save()})
    with pytest.raises(ConfigError, match="held-out episodes would not be known"):
        ray_rl.compare({"new": trainer(**settings).save()}, input_columns={"episode": ["shop", "weather"]})
    with pytest.raises(ConfigError, match="Box"):
        ray_rl.compare({"new": trainer("CartPole-v1").save()}, input=recorded(Slope()))


class Counting:
    def reset(self):
        self.day = 0

    def act(self, fruit):
        self.day += 1
        return "pick" if self.day == 2 else "wait"


@pytest.mark.parametrize(
    ("contestants", "settings", "message"),
    [
        ({"rule": Counting}, {}, "'rule' has memory"),
        ({"rule": lambda _: "prune"}, {}, "'rule' chose 'prune', but an action must be in"),
        ({"logged": greedy}, {}, "names the log's own return"),
        ({"rule": greedy}, {"env": "CartPole-v1"}, "but not both"),
        ({"rule": greedy}, {"episodes": 10}, "episodes would have no effect"),
        ({"rule": greedy}, {"info_metrics": {"a": "sum"}}, "no effect on an estimate"),
        ({"rule": greedy}, {"explore": True}, "no contestant is a checkpoint"),
        ({"rule": greedy}, {"horizon": 3}, "follows no episode beyond step 2"),
    ],
)
def test_what_a_log_cannot_answer_is_refused(contestants, settings, message):
    with pytest.raises(ConfigError, match=message):
        ray_rl.compare(contestants, input=orchard(), **settings)


def test_a_log_of_a_few_episodes_is_refused():
    with pytest.raises(ConfigError, match="at least 5 episodes"):
        ray_rl.compare({"rule": greedy}, input=orchard(1))
