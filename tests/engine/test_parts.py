"""An algorithm's own parts learn, rest, follow as targets and are checkpointed, as it declares."""

import numpy as np
import pytest

import ray_rl
from ray_rl import Coefficient, DenseNetwork, ObservationNetwork, Variables
from ray_rl.algorithms import DQN, PPO, TD3
from ray_rl.core.errors import LearningError
from ray_rl.storage import checkpoint
from tests.helpers import arrays_of, assert_close
from tests.scripted import Counter

TINY = {"model": {"fcnet_hiddens": [4]}}


def extended(parent, *extensions):
    return type("Extended", (parent,), {"extensions": lambda self: [each(self.settings) for each in extensions]})


def learner_of(result):
    return result["learners"]["default_policy"]


class Offset(ray_rl.Extension):
    def parts(self, action_space):
        return {"own": Variables({"offset": np.zeros(1)})}

    def loss(self, update):
        error = update.parts["own"]["offset"][0] - 500.0
        return {"total_loss": error * error}


class RestingOffset(Offset):
    def resting_parts(self, step):
        return ("own",) if step % 2 else ()


class Distillation(ray_rl.Extension):
    """Random network distillation: one network learns to give what a frozen one does."""

    reports = ("surprise",)

    def parts(self, action_space):
        return {
            "fixed": ObservationNetwork(2, hiddens=[4], lr=None),
            "guess": ObservationNetwork(3, hiddens=[4], target=True),
            "last": DenseNetwork(3, 2, hiddens=[]),
        }

    def loss(self, update):
        error = update.parts["last"](update.parts["guess"].now) - update.parts["fixed"].now
        lag = update.targets["guess"].next - update.parts["guess"].next
        surprise = update.mean(update.ops.sum(error * error, -1))
        return {"total_loss": surprise + 0.0 * update.mean(lag[..., 0]), "surprise": surprise}


class Tally(ray_rl.Extension):
    """Counts its updates twice over, and the loss reports both counts."""

    reports = ("seen",)
    step = 1.0

    def parts(self, action_space):
        return {"updates": Coefficient(0), "tally": Variables({"count": np.zeros(2)}, lr=None)}

    def loss(self, update):
        return {"seen": 10 * update.coefficients["updates"] + update.parts["tally"]["count"][1]}

    def after_update(self, metrics, values):
        return {"updates": values["updates"] + 1, "tally": {"count": values["tally"]["count"] + self.step}}


@pytest.mark.parametrize(("extension", "share"), [(Offset, 1), (RestingOffset, 0.5)])
def test_variables_learn_at_their_rate_in_the_steps_that_they_do_not_rest(trainer, extension, share):
    run = trainer("Pendulum-v1", algorithm=extended(TD3, extension), lr=0.01, training_intensity=32, **TINY)
    steps = learner_of(run.train())["num_optimizer_steps_lifetime"]
    # Adam moves a weight by its rate while the gradient keeps its sign.
    assert steps == 16
    assert arrays_of(run.save())["weights/@own/offset"] == pytest.approx([0.01 * share * steps], rel=0.01)


@pytest.mark.parametrize(("framework", "memory"), [("torch", False), ("torch", True), ("tf", False)])
def test_own_networks_learn_or_stay_frozen_and_a_stored_policy_acts_without_them(trainer, framework, memory):
    algorithm = extended(DQN, Distillation)
    settings = {"lr": 0.02, "target_network_update_freq": 0, "training_intensity": 32, "framework": framework}
    if memory:
        settings |= {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}, "burn_in_len": 2}
    run = trainer(Counter, algorithm=algorithm, **TINY | settings)
    before = arrays_of(run.save("before"))
    first, last = (learner_of(run.train())["surprise"] for _ in range(2))
    after = arrays_of(run.save("after"))
    assert last < first / 2
    kernel = "head/0/kernel"
    assert np.array_equal(after[f"weights/@fixed/{kernel}"], before[f"weights/@fixed/{kernel}"])
    assert not np.array_equal(after[f"weights/@guess/{kernel}"], before[f"weights/@guess/{kernel}"])
    assert np.array_equal(after[f"target/@guess/{kernel}"], after[f"weights/@guess/{kernel}"])  # DQN's tau is 1
    assert not any(name.startswith(("target/@fixed", "target/@last", "adam_m/@fixed")) for name in after)

    restored = trainer(Counter, checkpoint="after", algorithm=algorithm)
    assert_close(arrays_of(restored.save("again")), after, 0)
    assert ray_rl.load_policy("after").act(np.zeros(1, np.float32)) in (0, 1)


def test_an_extension_leaves_the_policy_as_it_would_be_without_it(trainer):
    settings = TINY | {"observation_filter": "RobustFilter", "center_rewards": True}  # a user's loss must ask for these
    plain, other = (trainer(Counter, algorithm=each, **settings) for each in (PPO, extended(PPO, Offset, Tally)))
    for run in (plain, other):
        run.train()
    own = {name: array for name, array in arrays_of(other.save(), "weights/").items() if "@" not in name}
    assert_close(own, arrays_of(plain.save(), "weights/"), 1e-6)


def test_what_after_update_sets_reaches_the_next_loss_and_survives_a_restore(trainer):
    algorithm = extended(PPO, Tally)
    run = trainer(Counter, algorithm=algorithm, **TINY)
    assert [learner_of(run.train())["seen"] for _ in range(2)] == [0, 11]
    result = learner_of(trainer(Counter, checkpoint=run.save(), algorithm=algorithm).train())
    assert (result["seen"], result["updates"]) == (22, 2)


def test_an_update_whose_hook_gives_nan_is_dropped_whole(trainer):
    run = trainer(Counter, algorithm=extended(PPO, type("Broken", (Tally,), {"step": np.nan})), **TINY)
    before = run.get_weights()
    with pytest.raises(LearningError, match="after_update made tally NaN"):
        run.train()
    assert_close(run.get_weights(), before, 0)


def test_a_checkpoint_goes_on_with_more_parts_or_with_fewer(trainer):
    plain = trainer(Counter, **TINY)
    plain.train()
    more = trainer(Counter, checkpoint=plain.save("plain"), algorithm=extended(PPO, Offset))
    assert arrays_of(more.save("more"))["weights/@own/offset"] == [0]
    fewer = trainer(Counter, checkpoint="more", algorithm="PPO")
    assert_close(arrays_of(fewer.save("fewer")), arrays_of("plain"), 0)


def test_a_checkpoint_goes_on_under_an_algorithm_that_explores_otherwise(trainer):
    silent = type("Silent", (TD3,), {"exploration": None})
    first = trainer("Pendulum-v1", algorithm=silent, **TINY)
    second = trainer(checkpoint=first.save("first"), algorithm="TD3")
    third = trainer(checkpoint=second.save("second"), algorithm=silent)
    assert_close(arrays_of(third.save("third")), arrays_of("first"), 0)


def test_after_update_is_told_how_many_gradient_steps_it_follows(trainer):
    class Steps(Tally):
        def after_update(self, metrics, values):
            return {"updates": values["updates"] + metrics["gradient_steps"]}

    run = trainer(Counter, algorithm=extended(DQN, Steps), **TINY)
    steps = learner_of(run.train())["num_optimizer_steps_lifetime"]
    assert checkpoint.read(run.save()).policies["default_policy"].learner["adapted"] == {"updates": steps}
