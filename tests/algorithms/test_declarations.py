"""What a user's algorithm declares is followed, or refused with the reason."""

import numpy as np
import pytest

import ray_rl
from ray_rl import Actor, Coefficient, Critics, FromInfo, FromOutput, ObservationNetwork, Variables
from ray_rl.algorithms import ALGORITHMS, DQN, TD3
from tests.scripted import Counter


class Imitation(ray_rl.Algorithm):
    settings_type = ray_rl.OnPolicySettings

    def columns(self, fragment):
        return {"action": fragment.steps["action"]}

    def loss(self, update):
        policy = update.actions.distribution(update.ops, update.policy.now["action_dist_inputs"])
        return {"total_loss": -update.mean(policy.logp(update.batch["action"]))}


def extending(*bases):
    return {"settings_type": type("Mixed", bases, {})}


def with_parts(**parts):
    return {"parts": lambda *_: parts}


def test_a_row_in_the_table_is_all_that_a_new_algorithm_needs(trainer, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "Imitation", Imitation)
    run = trainer(Counter, algorithm="imitation")
    assert run.train()["learners"]["default_policy"]["num_optimizer_steps_lifetime"] == 2
    assert trainer(checkpoint=run.save(), env=Counter).train()["training_iteration"] == 2


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("replays", [False, True])
def test_the_bases_of_the_settings_choose_the_store_and_the_schedule(trainer, replays, asynchronous):
    store = ray_rl.ReplaySettings if replays else ray_rl.OnPolicySettings
    bases = (ray_rl.AsynchronousSettings, store) if asynchronous else (store,)
    result = trainer(Counter, algorithm=type("Mine", (Imitation,), extending(*bases))).train()
    learner = result["learners"]["default_policy"]
    assert learner["num_optimizer_steps_lifetime"] > 0
    assert ("replay_size" in learner) == replays
    assert ("weight_lag_max" in result["env_runners"]) == asynchronous


def test_a_sampled_actor_needs_no_value_head_and_values_each_state_at_zero(trainer):
    class Reinforce(Imitation):
        def parts(self, action_space):
            return {"actor": Actor()}

        def columns(self, fragment):
            assert not fragment.steps["value"].any() and not fragment.steps["next_value"].any()
            return super().columns(fragment)

    run = trainer(Counter, algorithm=Reinforce)
    run.train()
    assert not any("value" in name for name in run.get_weights()["default_policy"])


@pytest.mark.parametrize(
    ("parent", "declared", "message"),
    [
        (Imitation, {"settings_type": dict}, "should be, or extend, OnPolicySettings, ReplaySettings or Offline"),
        (TD3, extending(TD3.settings_type, ray_rl.OfflineSettings), "extends both ReplaySettings and OfflineSettings"),
        (TD3, extending(TD3.settings_type, ray_rl.DatasetSettings), "DatasetSettings should come first"),
        (TD3, {"settings_type": ray_rl.OfflineSettings}, "its settings must extend TD3Settings"),
        (Imitation, extending(ray_rl.DatasetSettings, ray_rl.OnPolicySettings), "a dataset is not on-policy"),
        (Imitation, extending(ray_rl.AsynchronousSettings, ray_rl.OfflineSettings), "a dataset is read between"),
        (Imitation, extending(ray_rl.ApexSettings, ray_rl.OnPolicySettings), "must extend ReplaySettings too"),
        (Imitation, {"loop": "asynchronous"}, "Odd.loop would not be read. Say it with settings_type"),
        (DQN, {"heads": lambda *_: None}, "Odd.heads would not be read. Say it with parts"),
        (TD3, {"initial_settings": ("alpha",)}, "initial_settings has 'alpha'"),
        (Imitation, {"scheduled": ("epsilom",)}, "Odd schedules 'epsilom', which is not among its settings"),
        (Imitation, {"exploration": "lr"}, "Odd.exploration is 'lr', which is not among its scheduled"),
        (Imitation, {"scheduled": ("lr",), "exploration": "lr"}, "this one samples its actions"),
        (Imitation, {"columns": ray_rl.Algorithm.columns}, "so it needs a columns method"),
        (Imitation, {"relabel": lambda *_: {}}, "Odd has no replay"),
        (Imitation, with_parts(policy=Actor()), "should have an Actor named 'actor'"),
        (Imitation, with_parts(actor=Actor(), q=Critics()), "should be named 'critic'"),
        (Imitation, with_parts(actor=Actor(), critic=ObservationNetwork(1)), "'critic' is kept for Critics"),
        (Imitation, with_parts(actor=Actor(), v=np.zeros(1)), "should be a part"),
        (Imitation, with_parts(actor=Actor(lr=None)), "every part of Odd is frozen"),
        (Imitation, with_parts(actor=Actor(lr=0.1)), "lr should be the name of a setting"),
        (Imitation, with_parts(actor=Actor(lr="actor_lr")), "schedules 'actor_lr', which is not among its settings"),
        (Imitation, with_parts(actor=Actor(), lr=Coefficient(1)), "a coefficient named 'lr'"),
        (Imitation, with_parts(actor=Actor(), nothing=Variables({})), "should have at least one array"),
        (Imitation, with_parts(actor=Actor(target=True)), "needs a target_update method"),
        (Imitation, with_parts(actor=Actor("squashed")), "needs Box actions with bounds"),
        (Imitation, with_parts(actor=Actor("greedy", weight_noise=0.5)), "which weight_noise and batch_norm need"),
        (Imitation, {"extra_columns": lambda _: {"cost": "cost"}}, "should map identifiers to FromInfo, FromOutput"),
        (Imitation, {"extra_columns": lambda _: {"x": FromOutput("valu")}}, "'valu', but there are only"),
        (DQN, {"extensions": lambda self: [DQN(self.settings)]}, "have the part 'actor' twice"),
    ],
)
def test_a_declaration_that_cannot_be_followed_is_refused(parent, declared, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        ray_rl.Trainer({"algorithm": type("Odd", (parent,), declared), "env": Counter, "local_mode": True})


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"loss": lambda _, update: update.target_policy}, "reads 'actor', which is not among the parts with target"),
        ({"loss": lambda _, update: update.critic}, "reads 'critic', which is not among the parts"),
        ({"loss": lambda _, update: update.policy.next}, "only a batch from replay has successors"),
        ({"loss": lambda _, update: update.mean(update.valid[..., None])}, r"\[1, 64\], but got \[1, 64, 1\]"),
        ({"annotate": lambda *_: None}, "Odd.annotate should return a dict, not None"),
        ({"extensions": lambda _: [ray_rl.Extension]}, "Odd.extensions should give instances"),
        ({"after_update": lambda *_: {"actor": 1}}, "can set only a Coefficient or Variables"),
        ({"resting_parts": lambda *_: ["critic"]}, "resting_parts has 'critic', which is no part"),
        ({"resting_parts": lambda *_: "actor"}, "leaves no part to learn in step 1"),
        ({"extra_columns": lambda _: {"cost": FromInfo("cost")}}, "cost"),
    ],
)
def test_asking_for_what_was_not_declared_names_it(trainer, declared, message):
    with pytest.raises(ray_rl.RayRLError, match=message):
        trainer(Counter, algorithm=type("Odd", (Imitation,), declared)).train()
