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
