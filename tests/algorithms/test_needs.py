"""The engine follows what an algorithm declares."""

import pytest

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config.algorithm import AsynchronousSettings
from ray_rl.modules.heads import Heads
from tests.scripted import Counter


class Imitation(ray_rl.Algorithm):
    settings_type = ray_rl.OnPolicySettings

    def columns(self, fragment):
        return {"action": fragment.steps["action"]}

    def loss(self, update):
        policy = update.actions.distribution(update.ops, update.policy.now["action_dist_inputs"])
        return {"total_loss": -update.mean(policy.logp(update.batch["action"]))}


def test_a_row_in_the_table_is_all_that_a_new_algorithm_needs(trainer, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "Imitation", Imitation)
    run = trainer(Counter, algorithm="imitation")
    assert run.train()["learners"]["default_policy"]["num_optimizer_steps_lifetime"] == 2
    assert trainer(checkpoint=run.save(), env=Counter).train()["training_iteration"] == 2


@pytest.mark.parametrize("declared", ["synchronous", "asynchronous"])
def test_the_declared_loop_is_used_whatever_the_class_of_the_settings(trainer, declared):
    class Either(AsynchronousSettings, ray_rl.OnPolicySettings):
        pass

    class Declared(Imitation):
        settings_type, loop = Either, declared

    result = trainer(Counter, algorithm=Declared).train()
    assert ("weight_lag_max" in result["env_runners"]) == (declared == "asynchronous")


def test_a_subclass_with_other_settings_and_no_declaration_gets_their_kind_of_batch():
    class Replayed(Imitation):
        settings_type = ray_rl.ReplaySettings

    assert (Imitation.batch_kind, Replayed.batch_kind) == ("on_policy", "replay")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"loop": "asynchronous"}, "Odd.loop is 'asynchronous', so its settings must extend AsynchronousSettings"),
        ({"batch_kind": "replay"}, "Odd.batch_kind is 'replay', so its settings must extend ReplaySettings"),
        ({"loop": "on_policy"}, "Odd.loop should be 'synchronous' or 'asynchronous', not 'on_policy'"),
        ({"distributed_replay": True}, "Odd.distributed_replay should be False"),
        ({"scheduled": ("epsilom",)}, "Odd schedules 'epsilom', which is not among its settings"),
        ({"exploration": "lr"}, "Odd.exploration is 'lr', which is not among its scheduled"),
        ({"heads": lambda *_: Heads(value=False)}, "Odd is on-policy, so it needs a value head"),
        ({"settings_type": dict}, "should be, or extend, OnPolicySettings or ReplaySettings"),
    ],
)
def test_a_need_that_cannot_be_met_is_refused(trainer, declared, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(Counter, algorithm=type("Odd", (Imitation,), declared))
