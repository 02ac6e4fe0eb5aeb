"""Extensions work with the other features: actors, several learners, several agents and a user's module."""

import pytest

import ray_rl
from ray_rl import FromOutput
from ray_rl.algorithms import APEX_DQN, PPO
from tests.engine.test_hooks import Costly, Costs
from tests.engine.test_parts import TINY, Tally, extended, learner_of
from tests.scripted import Counter, KnownValue


class Doubled(ray_rl.Extension):
    reports = ("mean_reward",)

    def relabel(self, drawn, rng):
        return {"reward": 2 * drawn.steps["reward"]}

    def loss(self, update):
        return {"mean_reward": update.mean(update.batch["reward"])}


@pytest.mark.slow
def test_columns_parts_and_hooks_reach_runners_shards_and_two_learners(trainer, ray_started):
    algorithm = extended(APEX_DQN, Costs, Doubled, Tally)
    settings = {"local_mode": False, "num_env_runners": 1, "num_learners": 2, "n_step": 1}
    run = trainer(Costly, algorithm=algorithm, **TINY | settings)
    run.train()
    learner = learner_of(run.train())
    assert learner["mean_reward"] == pytest.approx(2)
    assert learner["cost_error"] == 0 and learner["feature_error"] < 1e-5
    assert learner["updates"] > 0 and learner["seen"] > 0


def test_a_network_fills_a_column_in_self_play_and_is_left_out_of_the_policy(trainer):
    class Features(Costs):
        reports = ("feature_error",)

        def extra_columns(self):
            return {"seen": FromOutput("features")}

        def loss(self, update):
            error = update.batch["extra"]["seen"] - update.parts["features"].now
            return {"feature_error": update.mean(update.ops.sum(update.ops.abs(error), -1))}

    self_play = {"snapshot_interval": 1}
    run = trainer("classic/tictactoe-v3", algorithm=extended(PPO, Features), self_play=self_play, **TINY)
    run.train()
    assert run.train()["learners"]["main"]["feature_error"] < 1e-5
    assert run.evaluate()["env_runners"]["num_episodes"] > 0


def test_a_further_output_of_a_users_module_reaches_a_column_and_the_loss(trainer):
    class Predicting(KnownValue):
        def forward_exploration(self, ops, weights, inputs, state):
            outputs, state = super().forward_exploration(ops, weights, inputs, state)
            return outputs | {"guess": inputs["obs"] + 1}, state

    class Guesses(ray_rl.Extension):
        reports = ("gap",)

        def extra_columns(self):
            return {"guess": FromOutput("guess")}

        def loss(self, update):
            return {"gap": update.mean((2 * update.batch["extra"]["guess"] - update.policy.now["guess"])[..., 0])}

    run = trainer(Counter, algorithm=extended(PPO, Guesses), rl_module=Predicting, env_config={"lengths": [4]})
    assert learner_of(run.train())["gap"] == pytest.approx(2.5)
    assert run.policy().act([0.0]) in (0, 1)
