"""What becomes of each of RLlib's settings, connectors and hooks."""

from collections import defaultdict

from ci.reference.markdown import Blocks, listed, shown, table
from ray_rl.rllib.callback_setting import UNCALLED_HOOKS
from ray_rl.rllib.settings.aliases import ALIASES, BUFFER_KEYS, MOVED
from ray_rl.rllib.settings.connectors import STOCK
from ray_rl.rllib.settings.exploration import TYPES
from ray_rl.rllib.settings.objects import HONOURED
from ray_rl.rllib.settings.unsupported import MACHINERY, MISSING


def page() -> Blocks:
    yield "# RLlib's names"
    yield "Search this page for a name from your config. [Coming from RLlib](../from-rllib.md) is the guide."
    yield from _aliases()
    yield "## Defaults that a config object keeps"
    yield listed(HONOURED)
    yield "## Types of `exploration_config`"
    yield "A key that is left out has RLlib's default, and without a `type` it is the algorithm's usual one."
    yield table(["`type`", "Keys"], [(f"`{name}`", listed(keys) or "None") for name, keys in TYPES.items()])
    yield "## Connectors"
    yield table(["Connector", "Becomes"], [(f"`{name}`", becomes) for name, becomes in STOCK.items()])
    yield from _refused()
    yield from _passed_over()


def _aliases() -> Blocks:
    in_buffer = {f"replay_buffer_config.{key}": ours for key, ours in BUFFER_KEYS.items()}
    by_our_name = defaultdict(list)
    for theirs, ours in (ALIASES | in_buffer | MOVED).items():
        by_our_name[ours].append(theirs)
    yield "## Aliases"
    yield (
        "Each of RLlib's names below means the same as ray_rl's. Giving both with different values is an error, and "
        "`monitor` also gives a warning. Any replay setting can be under `replay_buffer_config`, whose `type` sets "
        "`prioritized_replay`."
    )
    yield table(["In RLlib", "In ray_rl"], [(listed(theirs), f"`{ours}`") for ours, theirs in by_our_name.items()])
    yield (
        "`use_gae: false` is `lambda: 1`, `_fake_gpus: true` is `num_gpus: 0`, and `restart_failed_env_runners: false` "
        "is `num_consecutive_failures_tolerance: 0`."
    )


def _refused() -> Blocks:
    yield "## Refused settings"
    yield (
        "ray_rl does not implement these settings. Each is accepted only with a value that describes what ray_rl does "
        "anyway. A `*` stands for any text, and a leading underscore is left out."
    )
    rows = [(f"`{name}`", ", ".join(map(shown, accepted)), advice) for name, (advice, accepted) in MISSING.items()]
    yield table(["Setting", "Accepted as", "In ray_rl"], rows)
    yield "## Refused hooks"
    yield "These are refused at start-up, since they would never be called."
    yield table(["Hook", "Instead"], [(f"`{name}`", advice) for name, advice in UNCALLED_HOOKS.items()])


def _passed_over() -> Blocks:
    yield "## Settings that are passed over"
    yield (
        "These tune how RLlib does its work, and have nothing to apply to here. One notice names those that your "
        "config has."
    )
    yield table(["Kind", "Settings"], [(kind, listed(names.split())) for kind, names in MACHINERY.items()])
    yield (
        "So are RMSProp's settings and `compress_observations` under an on-policy algorithm, `normalize_actions` under "
        "a replay algorithm, `max_requests_in_flight_per_env_runner` under a synchronous one, and `lambda`, "
        "`vf_loss_coeff`, `gamma` and `clip_rewards` under BC."
    )
