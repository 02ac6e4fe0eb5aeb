from ray_rl.callbacks.spec import CallbackSpec  # noqa: F401
from ray_rl.rllib.callback_setting import RLLIB_HOOKS, UNCALLED_HOOKS, find_callbacks  # noqa: F401
