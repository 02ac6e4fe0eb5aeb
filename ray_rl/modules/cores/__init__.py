"""Recurrent cores: their base class, `RecurrentCore`, and `CORES`, the built-in cores that `model.core` can name."""

from ray_rl.modules.cores.attention import Attention
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.gated import GRU, LSTM
from ray_rl.modules.cores.lmu import LMU
from ray_rl.modules.cores.mingru import MinGRU

CORES: dict[str, type[RecurrentCore]] = {
    "lstm": LSTM,
    "gru": GRU,
    "lmu": LMU,
    "mingru": MinGRU,
    "attention": Attention,
}
