"""Learning from a table, and using the policy in the table's own terms."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.helpers import arrays_of, assert_close
from tests.pipeline.test_offline import EAGER, learned, score

COLUMNS = {"episode": "shop", "step": "day", "observation": ["stock", "weather"], "action": "order", "reward": "gain"}


def shops(episodes=60):
    """It orders when the stock is low, and by air if it snows."""
    rng = np.random.default_rng(0)
    rows = []
    for shop in range(episodes):
        for day in range(10):
            stock, weather = rng.integers(2000), rng.choice(["sun", "snow"])
            order = "wait" if stock > 1000 else {"sun": "road", "snow": "air"}[weather]
            rows.append((f"shop {shop}", day, stock, weather, order, 0.5, day == 9))
    return pandas.DataFrame(rows, columns=["shop", "day", "stock", "weather", "order", "gain", "terminated"])


@pytest.mark.parametrize("algorithm", ["BC", "MARWIL"])
def test_a_policy_takes_and_gives_the_tables_words(trainer, algorithm, framework, caplog):
    shops().to_csv("shops.csv", sep=";", decimal=",")
    run = trainer(algorithm=algorithm, input="shops.csv", input_columns=COLUMNS, framework=framework, **EAGER)
    assert "action_space is Discrete(words=['air', 'road', 'wait']), from 'order'" in caplog.text
    learned(run, 2)
    path = run.save()
    Path("shops.csv").unlink()
    policy = pickle.loads(pickle.dumps(ray_rl.load_policy(path)))
    observations = [[200, "snow"], [200, "Sun"], [1800, "snow"]]
    assert [policy.act(each) for each in observations] == ["air", "road", "wait"]
    assert policy.act_batch(observations).actions.tolist() == ["air", "road", "wait"]
    assert policy.inspect([200, "sun"])["action"] == "road"
    with pytest.raises(ray_rl.SpecError, match=r"observation\[1\] is 'hail', which does not fit .*'snow', 'sun'"):
        policy.act([200, "hail"])


def test_the_order_of_the_rows_and_the_format_do_not_change_what_is_learned(trainer):
    shops().to_csv("shops.csv")
    shops().sample(frac=1, random_state=0).to_parquet("shops.parquet")
    settings = {"algorithm": "MARWIL", "input_columns": COLUMNS, "model": {"use_lstm": True, "max_seq_len": 4}}
    runs = [trainer(input=name, **settings) for name in ("shops.csv", "shops.parquet")]
    assert_close(*map(learned, runs), 0)
    resumed = trainer(checkpoint=runs[0].save())
    assert_close(learned(resumed), learned(runs[1]), 0)
    assert_close(arrays_of(resumed.save()), arrays_of(runs[1].save()), 0)


def test_a_run_keeps_its_spaces_when_the_table_grows(trainer):
    Path("t.csv").write_text("episode,obs,action\n0,1,0.5\n0,2,1.5\n")
    run = trainer(algorithm="BC", input="t.csv")
    run.train()
    with open("t.csv", "a") as file:
        file.write("1,3,2.5\n")
    for later in (
        trainer(checkpoint=run.save()),
        ray_rl.Trainer(run.config | {"checkpoint": run.save(), "run_dir": "b"}),
    ):
        with later:
            later.train()
            assert later.policy().action_space == spaces.Box(0.5, 1.5, (1,))


class Lights(gym.Env):
    """Action 0 is to stop, and pays at light 0."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.light = int(self.np_random.integers(2))
        return self.light, {}

    def step(self, action):
        return 0, float(action == self.light), True, False, {}


def test_words_reach_an_env_only_in_an_order_that_the_user_has_given(trainer):
    Path("t.csv").write_text("episode,obs,action\n" + "".join(f"{n},0,stop\n{n},1,go\n" for n in range(20)))
    settings = {"algorithm": "BC", "input": "t.csv", **EAGER}
    with pytest.raises(ray_rl.ConfigError, match="list them in action_space"):
        trainer(Lights, **settings)
    run = trainer(Lights, action_space={"type": "Discrete", "words": ["stop", "go"]}, **settings)
    run.train()
    assert score(run) == 1
    guessed = trainer(observation_space={"type": "Discrete", "n": 2}, **settings)
    with pytest.raises(ray_rl.ConfigError, match="Words stand for an env's numbers only if"):
        evaluate_checkpoint(guessed.save(), {"env": Lights})


def test_an_action_in_other_units_is_named_with_its_row(trainer):
    Path("t.csv").write_text("obs,action\n0,0.5\n0,80\n")
    with pytest.raises(ray_rl.ConfigError, match=r"t\.csv, row 3: the action is not in Box"):
        trainer(algorithm="BC", input="t.csv", action_space=spaces.Box(-1, 1, (1,)), validation_fraction=0).train()
