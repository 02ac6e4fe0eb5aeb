"""A trained policy behind `POST /act`, on Ray Serve.

`model`, `actor`, `states` and `lineup` decide, and know of no server. `front`, `batcher` and `log` stand before them.
`replica` puts them on Serve, and `service` is `ray-rl serve`.
"""

from ray_rl.core.errors import ConfigError

try:
    from ray import serve  # noqa: F401
except ImportError:
    raise ConfigError("serving needs Ray Serve, which is not installed: pip install 'ray[serve]'") from None

from ray_rl.serving.replica import application

__all__ = ["application"]
