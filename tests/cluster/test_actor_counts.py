"""Too many actors for one machine are refused with the setting that asks for them."""

import pytest

from ray_rl import ConfigError
from ray_rl.cluster import placement
from tests.scripted import Counter


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "others"),
    [
        ("num_learners", {}),
        ("num_env_runners", {}),
        ("evaluation_num_env_runners", {"evaluation_interval": 1, "evaluation_duration": 1000}),
        ("num_replay_buffer_shards", {"algorithm": "APEX_DQN", "num_env_runners": 2}),
    ],
)
def test_the_refusal_names_the_count_that_is_too_high(trainer, monkeypatch, setting, others):
    monkeypatch.setattr(placement, "available_bytes", lambda: 1e9)
    with pytest.raises(ConfigError, match=f"{setting} is 1,?000") as caught:
        trainer(Counter, local_mode=False, **others, **{setting: 1000})
    assert caught.value.setting == setting


@pytest.mark.slow
def test_a_run_that_has_filled_the_memory_ends_with_its_best_unconfirmed(trainer, monkeypatch, caplog):
    run = trainer(Counter, local_mode=False, num_env_runners=1, confirm_best=True, train_batch_size=1024)
    monkeypatch.setattr(placement, "available_bytes", lambda: 1e6)
    assert run.fit(steps=1, verbose=False)["training_iteration"] == 1
    run.close()
    assert "not confirmed, since its episodes could not be played: this machine has 1.0 MB free" in caplog.text
