"""Recurrent cores: their base class, `RecurrentCore`, and `CORES`, the built-in cores that `model.core` can name."""

from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.gated import GRU, LSTM

CORES: dict[str, type[RecurrentCore]] = {"lstm": LSTM, "gru": GRU}
