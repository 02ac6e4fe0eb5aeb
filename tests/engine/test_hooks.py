"""Extra columns reach the loss through either store, and `relabel` and `annotate` change what it reads."""

import numpy as np
import pytest

import ray_rl
from ray_rl import FromInfo, FromOutput, ObservationNetwork
from ray_rl.algorithms import APEX_DQN, APPO, DQN, PPO, R2D2
from tests.engine.test_parts import TINY, extended, learner_of
from tests.scripted import Counter


class Costly(Counter):
    """A step from the observation `t` costs `10 t`."""

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": 10.0 * (self.t - 1)}


class Costs(ray_rl.Extension):
    reports = ("mean_cost", "cost_error", "feature_error")

    def parts(self, action_space):
        return {"features": ObservationNetwork(2, hiddens=[3], lr=None)}

    def extra_columns(self):
        return {"cost": FromInfo("cost"), "seen": FromOutput("features")}

    def loss(self, update):
        ops, extra = update.ops, update.batch["extra"]
        t = update.batch["inputs"]["obs"]["obs"][..., 0]
        return {
            "mean_cost": update.mean(extra["cost"]),
            "cost_error": update.mean(ops.abs(extra["cost"] - 10 * t)),
            "feature_error": update.mean(ops.sum(ops.abs(extra["seen"] - update.parts["features"].now), -1)),
        }


def watching(batches, **methods):
    """An extension that notes each batch as the loss will get it."""

    def prepare(self, batch, actions, rng):
        batches.append(batch)
        return {}

    return type("Watching", (ray_rl.Extension,), {"prepare": prepare, **methods})


@pytest.mark.parametrize("parent", [PPO, APPO, DQN, APEX_DQN])
def test_extra_columns_stay_with_their_steps_and_survive_a_restore(trainer, parent):
    algorithm = extended(parent, Costs)
    run = trainer(Costly, algorithm=algorithm, env_config={"end": "truncated"}, **TINY)
    results = [run.train()]
    results.append(trainer(Costly, checkpoint=run.save(), algorithm=algorithm).train())
    for learner in map(learner_of, results):
        assert learner["mean_cost"] == pytest.approx(20, abs=5)
        assert learner["cost_error"] == 0 and learner["feature_error"] < 1e-5


def test_a_stored_replay_that_lacks_a_column_is_refused_by_its_name(trainer):
    run = trainer(Costly, algorithm="DQN", **TINY)
    run.train()
    with pytest.raises(ray_rl.RayRLError, match="lacks the extra column 'cost'"):
        trainer(Costly, checkpoint=run.save(), algorithm=extended(DQN, Costs)).train()


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_relabel_sees_the_rest_of_the_episode_and_its_changes_enter_the_n_step_target(trainer, end):
    batches, lasts = [], []

    def relabel(self, drawn, rng):
        t = drawn.steps["obs"]["obs"]
        last = drawn.later(np.full(t.shape[1], 99))["obs"]["obs"][:, 0]
        assert np.array_equal(last, t[0, :, 0] + drawn.rows_left) and t.max() <= 5
        lasts.extend(last)
        return {"obs": {"obs": t + 100}, "reward": t[..., 0], "terminated": t[..., 0] == 1}

    algorithm = extended(DQN, watching(batches, relabel=relabel))
    trainer(Counter, algorithm=algorithm, env_config={"end": end}, n_step=2, gamma=0.5, **TINY).train()
    assert max(lasts) == (4 if end == "terminated" else 5)
    assert batches
    for batch in batches:
        t = batch["inputs"]["obs"]["obs"][0, :, 0].astype(int) - 100
        assert np.array_equal(batch["reward"][0], np.array([0.5, 1, 3.5, 5, 4])[t])
        discounts = [0, 0, 0.25, 0, 0] if end == "terminated" else [0, 0, 0.25, 0.25, 0.5]
        assert np.array_equal(batch["discount"][0], np.array(discounts)[t])
        assert (batch["next_inputs"]["obs"]["obs"][0, t == 2] == 104).all()


def test_relabel_may_not_change_a_shape(trainer):
    extension = watching([], relabel=lambda self, drawn, rng: {"reward": np.zeros(3)})
    with pytest.raises(ray_rl.RayRLError, match="relabel should give 'reward' the shape"):
        trainer(Counter, algorithm=extended(DQN, extension), **TINY).train()


@pytest.mark.parametrize("parent", [PPO, DQN])
def test_annotate_adds_a_networks_bonus_before_targets_and_scores_stay_the_envs(trainer, parent):
    batches = []

    def parts(self, action_space):
        return {"bonus": ObservationNetwork(1, hiddens=[], lr=None)}

    def annotate(self, steps, networks):
        assert networks.outputs("actor", steps["inputs"])["action_dist_inputs"].shape == (*steps["reward"].shape, 2)
        return {"reward": steps["reward"] + networks.outputs("bonus", steps["inputs"])[..., 0]}

    algorithm = extended(parent, watching(batches, parts=parts, annotate=annotate))
    settings = {"normalize_rewards": False} if parent is PPO else {}
    run = trainer(Counter, algorithm=algorithm, gamma=0, **TINY | settings)
    assert run.train()["env_runners"]["episode_return_mean"] == 5
    batch = batches[0]
    target = batch["value_target" if parent is PPO else "reward"]
    # An orthogonal layer of one input and one output multiplies by 1 or -1.
    assert np.abs(target - 1) == pytest.approx(batch["inputs"]["obs"]["obs"][..., 0], abs=1e-5)


@pytest.mark.parametrize("parent", [PPO, DQN, R2D2])
def test_annotate_gets_each_steps_inputs_and_the_envs_reward_and_its_columns_reach_the_loss(trainer, parent):
    class Shaping(ray_rl.Extension):
        reports = ("mean_mark",)

        def annotate(self, steps, networks):
            t, valid = steps["inputs"]["obs"]["obs"][..., 0], steps["valid"]
            assert (steps["reward"][valid] == 1).all()
            if parent is not PPO:
                assert (steps["next_inputs"]["obs"]["obs"][..., 0] == t + 1)[valid].all()
            return {"mark": 0 * t + 7}

        def loss(self, update):
            return {"mean_mark": update.mean(update.batch["mark"])}

    settings = {"model": {"lstm_cell_size": 4, "max_seq_len": 4}, "burn_in_len": 2} if parent is R2D2 else TINY
    if parent is not PPO:
        settings = settings | {"n_step": 1}
    run = trainer(Counter, algorithm=extended(parent, Shaping), env_config={"end": "truncated"}, **settings)
    assert learner_of(run.train())["mean_mark"] == pytest.approx(7)
