"""Learning from a table, and using the policy in the table's own terms."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.cli import app
from ray_rl.config.column_names import with_columns
from ray_rl.config.inputs import InputColumns
from ray_rl.config.spaces import Words
from ray_rl.external.values import Misfit, from_json
from ray_rl.serving.model import Loader
from ray_rl.storage.datasets import open_dataset
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.conftest import small
from tests.external.callers import free_port, in_thread, send
from tests.helpers import arrays_of, assert_close
from tests.pipeline.test_offline import EAGER, learned, score
from tests.serving.test_lineup import ask, assert_refused, body, lineup_of
from tests.storage.test_logs_as_input import write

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


def test_a_policy_takes_rows_by_their_columns_names(trainer):
    table = shops()
    table["sizes"] = [[stock / 2, 1.0] for stock in table.stock]
    table["count"] = np.where(table.stock > 1000, 0, 2)
    table.to_parquet("shops.parquet")
    for observation in (["stock", "weather"], ["stock", "sizes", "gain"], ["weather"], ["sizes", "weather"]):
        columns = COLUMNS | {"observation": observation, "action": ["order", "count"], "reward": []}
        run = trainer(algorithm="BC", input="shops.parquet", input_columns=columns, **EAGER)
        run.train()
        policy = ray_rl.load_policy(run.save())
        assert "order, count" in repr(policy)
        rows = table[:20][table.columns[::-1]]
        by_place = {
            "stock weather": zip(rows.stock, rows.weather, strict=True),
            "stock sizes gain": [[stock, *sizes, 0.5] for stock, sizes in zip(rows.stock, rows.sizes, strict=True)],
            "weather": rows.weather,
            "sizes weather": zip(rows.sizes, rows.weather, strict=True),
        }
        expected = policy.act_batch(list(by_place[" ".join(observation)]))
        assert len(set(expected.logp)) > 1
        for given in (rows, rows.to_dict("records"), rows.to_dict("list")):
            assert policy.act_batch(given).logp.tolist() == expected.logp.tolist()
        assert policy.act(rows.iloc[3]) == (expected.actions[0][3], expected.actions[1][3])
    with pytest.raises(ray_rl.SpecError, match=r"lacks the column 'sizes'\. The policy reads 'sizes', 'weather'"):
        policy.act({"weather": "sun"})
    with pytest.raises(ray_rl.SpecError, match="For one observation, use act"):
        policy.act_batch({"weather": "sun", "sizes": [1, 2]})


def test_a_policy_is_served_and_logged_in_the_tables_terms_and_the_next_one_takes_over(trainer):
    shops().to_csv("shops.csv")
    run = trainer(algorithm="BC", input="shops.csv", input_columns=COLUMNS, **EAGER)
    learned(run, 2)
    lineup = lineup_of(str(run.save()))
    assert json.loads(lineup.messages.description())["observation_space"]["columns"] == ["stock", "weather"]
    assert_refused(ask(lineup, {"stock": 200}), 400, "observation lacks the column 'weather'")
    assert_refused(ask(lineup, {"stock": "200", "weather": "sun"}), 400, "which is not a number")
    assert_refused(ask(lineup, {"stock": 200, "weather": "hail"}), 400, "'hail', which is not one of")
    decisions = []
    state = None
    for observation in ({"weather": "snow", "stock": 200}, [200, "sun"], [1800, "sun"]):
        (outcome,), made = lineup.answer([body(observation, state=state)])
        state = json.loads(outcome)["state"]
        assert json.loads(outcome)["action"] == made[0].action
        decisions += made
    write("one", decisions, given=lineup.models[0].spaces)
    logged = pandas.read_parquet("log")
    assert logged["action"].tolist() == ["air", "road", "wait"]
    assert logged["observation.1"].tolist() == ["snow", "sun", "sun"]

    second = trainer(algorithm="BC", input="log", validation_fraction=0, **EAGER)
    learned(second)
    lineup = lineup.headed_by(Loader().load(str(second.save())))
    assert [ask(lineup, {"stock": 200, "weather": each})["action"] for each in ("snow", "sun")] == ["air", "road"]


def test_a_clone_goes_on_learning_from_simulators_that_call_in_with_the_same_words(trainer):
    shops().to_csv("shops.csv")
    clone = trainer(algorithm="BC", input="shops.csv", input_columns=COLUMNS, **EAGER)
    learned(clone, 2)
    port = free_port()

    def tuned(*weather):
        parts = [{"type": "Box", "shape": []}, {"type": "Discrete", "words": weather}]
        settings = {
            "checkpoint": clone.save(),
            "external_env": {"port": port},
            "observation_space": {"type": "Tuple", "spaces": parts},
            "action_space": {"type": "Discrete", "words": ["air", "road", "wait"]},
            "train_batch_size": 4,
            "num_envs_per_env_runner": 1,
        }
        return ray_rl.Trainer(small(settings))

    with pytest.raises(ray_rl.ConfigError, match="observation space"):
        tuned("sun", "snow")
    with tuned("snow", "sun") as run:
        training = in_thread(run.train)
        request = {"episode": "e", "observation": {"stock": 1900, "weather": "sun"}}
        for _ in range(4):
            _, answer = send(port, request)
            assert answer["action"] in ("air", "road", "wait")
            request["state"] = answer["state"]
        send(port, request | {"terminated": True})
        assert training.result(20)["env_runners"]["num_episodes"] == 1


def test_columns_in_another_order_are_never_taken_for_each_other(trainer):
    Path("t.csv").write_text("a,b,c,action\n" + "1,20,0,0\n2,10,0,1\n")

    def clone(*observation, **settings):
        return trainer(algorithm="BC", input="t.csv", input_columns={"observation": list(observation)}, **settings)

    first, swapped = (str(clone(*names, validation_fraction=0).save()) for names in ("ab", "ba"))
    with pytest.raises(ray_rl.ConfigError, match=r"have the columns \['b', 'a'\], not \['a', 'b'\]"):
        lineup_of(first).headed_by(Loader().load(swapped))
    with pytest.raises(ray_rl.ConfigError, match="policy's observation is 'a', 'b', but the table's is 'b', 'c'"):
        clone("b", "c", checkpoint=first, validation_fraction=0)
    given = ray_rl.load_policy(first).observation_space, None
    dataset = open_dataset("t.csv", InputColumns(observation=["b", "a"]), given, needs_outcomes=False)
    assert dataset.episode(0).observations[0].tolist() == [1, 20]


def test_an_exported_policy_says_which_columns_and_words_its_numbers_stand_for(trainer):
    onnxruntime = pytest.importorskip("onnxruntime")
    shops().to_csv("shops.csv")
    run = trainer(algorithm="BC", input="shops.csv", input_columns=COLUMNS, **EAGER)
    learned(run, 2)
    assert not app(["export", str(run.save()), "policy.onnx"], standalone_mode=False)
    session = onnxruntime.InferenceSession("policy.onnx")
    observations, actions = json.loads(session.get_modelmeta().custom_metadata_map["spaces"]).values()
    assert observations["columns"] == ["stock", "weather"]
    weather = list(map(observations["spaces"][1]["words"].index, ["snow", "sun", "sun"]))
    (chosen,) = session.run(["action"], {"obs/0": np.float32([200, 200, 1800]), "obs/1": np.int64(weather)})
    assert [actions["words"][each] for each in chosen] == ["air", "road", "wait"]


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


def test_words_that_are_numbers_mean_the_same_in_the_table_and_in_a_row_by_column():
    Path("sizes.csv").write_text("size,action\n" + "2,small\n1,large\n0,none\n" * 50)
    settings = {
        "algorithm": "BC",
        "input": "sizes.csv",
        "input_columns": {"observation": "size"},
        "observation_space": {"type": "Discrete", "words": ["2", "0", "1"]},
        "validation_fraction": 0,
    }
    with ray_rl.Trainer(settings, local_mode=True) as trainer:
        trainer.train()
        policy = trainer.policy()
    expected = ["small", "large", "none"]
    assert [policy.act(size) for size in ("2", "1", "0")] == expected
    assert [policy.act({"size": size}) for size in (2, 1, 0)] == expected
    assert policy.act_batch({"size": [2, 1, 0]}).actions.tolist() == expected
    assert from_json(policy.observation_space, {"size": 2}, "observation") == 0


def test_a_wrong_value_in_a_request_is_named_by_its_column():
    space = with_columns(spaces.Tuple([spaces.Box(0, 9, ()), Words(["sun"])]), ["stock", "weather"])
    with pytest.raises(Misfit, match=r"observation\['stock'\] holds null"):
        from_json(space, {"stock": None, "weather": "sun"}, "observation")
