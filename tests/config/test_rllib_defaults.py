"""No default of ray_rl's own reaches an RLlib config object, whatever defaults are added or changed.

Each file in `released/rllib` has the settings that a config stood for under version 0.2.0, and the weights that it
reached. `tests/rllib_parity` holds those settings to RLlib itself.
"""

from pathlib import Path

import pytest

import ray_rl
from ray_rl.config.inputs import InputColumns
from ray_rl.core import tree
from ray_rl.storage import runs
from tests.former import RELEASED, assert_same_weights, recorded, rllib_config, use_released_datasets, weights_after
from tests.helpers import assert_close

pytestmark = pytest.mark.slow

# Each setting that 0.2.0 lacked, with the value at which it does as RLlib does. A new setting belongs here, and in
# `rllib/settings/` too unless that value is its default.
AS_IN_RLLIB = {
    "normalize_rewards": False,
    "center_rewards": False,
    "clip_reward_outliers": False,
    "model/layer_norm": False,
    "action_overshoot": 0,
    "policy_delay": 1,
    "entropy_per_entry": -1,
    "advantage_learning": 0,
    "lr_kl_target": None,
    "noise_correlation": 0,
    "log_std_lr_scale": 1,
    "confirm_best": False,
    "evaluation_scenarios": None,
    "hindsight": None,
    "curiosity": None,
    "make_env_once": False,
    "external_env": None,
    "observation_space": None,
    "action_space": None,
    "overlap_sampling": False,
    **{f"input_columns/{role}": None for role in InputColumns.model_fields},
}


@pytest.mark.parametrize("file", sorted(RELEASED.glob("rllib/*.json")), ids=lambda file: file.stem)
def test_a_config_object_has_the_settings_and_reaches_the_weights_that_it_did(file, monkeypatch):
    use_released_datasets(monkeypatch)
    before = recorded(file)
    given = before["given"]
    config = rllib_config(given["algorithm"], given["stack"], given["env"])
    weights = weights_after(ray_rl.Trainer(config, run_dir="run", **given["keywords"]), 2)

    run = runs.run_file(Path("run"))
    expected = AS_IN_RLLIB | tree.flatten(before["settings"])
    for name, value in tree.flatten(run["settings"]).items():
        if name not in ("run_dir", "input"):
            assert (name, value) in expected.items()
    used = before["used"] if given["env"] else before["used"] | {"record_fps": None}  # no env, so no frame rate
    assert {name: run["used"].get(name) for name in used} == used
    assert_same_weights(weights, before["weights"])


def test_a_config_object_that_starts_from_a_checkpoint_keeps_its_units(trainer):
    first = trainer("CartPole-v1", algorithm="DQN", normalize_rewards=True, model={"fcnet_hiddens": [256, 256]})
    first.train()
    config = rllib_config("DQN", "new", "CartPole-v1").rl_module(model_config={"fcnet_activation": "relu"})
    with ray_rl.Trainer(config, local_mode=True, checkpoint=first.save("first")) as second:
        obs = [0.1, 0.2, 0.0, -0.1]
        assert_close(second.policy().inspect(obs), first.policy().inspect(obs))
