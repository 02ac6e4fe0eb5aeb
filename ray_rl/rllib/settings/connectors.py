"""RLlib's connectors, as `observation_filter` and `env_wrappers`."""

from itertools import takewhile
from typing import Any

from ray_rl.config.options import parameters_of
from ray_rl.config.values import as_list
from ray_rl.core.errors import summary
from ray_rl.rllib.settings.record import LAYOUT_KEYWORDS, Translation

STOCK = {  # and what each becomes
    "FlattenObservations": "The `flatten` wrapper with sorted keys, if a module or a connector of your own needs it",
    "MeanStdFilter": "`observation_filter: MeanStdFilter`",
    "PrevActionsPrevRewards": "The `previous_steps` wrapper, with RLlib's names for its keys",
    "FrameStacking": "The `frame_stack` wrapper",
}
_AS_WRAPPER = "write it as a Gymnasium or SuperSuit wrapper, and give that in env_wrappers"
_USUAL_FILTER = {"de_mean_to_zero": True, "de_std_to_one": True, "clip_by_value": 10.0, "_update_stats": True}


def convert(result: Translation, make: Any, written: str) -> None:
    """`make` is the function that RLlib would call for the connectors between an env and its module."""
    filtered = False
    for connector in _connectors(result, make, written):
        name = _stock_name(connector)
        wrapper: Any = None
        if name == "MeanStdFilter":
            filtered = True
            result.settings["observation_filter"] = "MeanStdFilter"
            if any(getattr(connector, key) != value for key, value in _USUAL_FILTER.items()):
                _refuse(result, connector, written, "observation_filter always centres, scales, and clips at 10")
        elif name == "FlattenObservations" and connector._keys_to_remove:
            _refuse(
                result, connector, written, "to drop keys, put gymnasium.wrappers:FilterObservation in env_wrappers"
            )
        elif name == "FlattenObservations":
            agents = {"agents": sorted(connector._agent_ids)} if connector._agent_ids else {}
            wrapper = {"flatten": agents | LAYOUT_KEYWORDS["flatten"]}
        elif name == "PrevActionsPrevRewards":
            counts = {"actions": connector.n_prev_actions, "rewards": connector.n_prev_rewards}
            wrapper = {"previous_steps": counts | LAYOUT_KEYWORDS["previous_steps"]}
        elif name == "FrameStacking":
            wrapper = {"frame_stack": {"num_frames": connector.num_frames}}
        elif not _only_rewrites_observations(connector):
            _refuse(result, connector, written, _AS_WRAPPER)
        elif filtered:
            _refuse(
                result, connector, written, "observation_filter comes after every wrapper, so put MeanStdFilter last"
            )
        else:
            wrapper = {"rllib_connector": {"connector": connector}}
        if wrapper:
            result.add("env_wrappers", wrapper, written)


def convert_learners(result: Translation, make: Any, written: str) -> None:
    """Fragments hold what the wrappers showed, so the learner has no need to stack or flatten it again."""
    for connector in _connectors(result, make, written):
        if _stock_name(connector) not in ("FrameStacking", "FlattenObservations"):
            advice = "change rewards in a wrapper in env_wrappers, or a batch in a subclass of ray_rl.Algorithm"
            _refuse(result, connector, written, advice)


def without_needless_flattening(settings: dict[str, Any]) -> dict[str, Any]:
    """The built-in tokenizer flattens for itself, and a policy that needs no wrapper is easier to deploy."""
    wrappers = settings.get("env_wrappers")
    owners = [settings]
    entries = (settings.get("multiagent") or {}).get("policies")
    if isinstance(entries, dict):
        owners += entries.values()
    has_own_module = any(owner.get("rl_module") for owner in owners)
    if has_own_module or not (wrappers and isinstance(wrappers, list) and _is_flatten(wrappers[-1])):
        return settings
    return settings | {"env_wrappers": wrappers[:-1]}


def _is_flatten(item: Any) -> bool:
    return item == "flatten" or (isinstance(item, dict) and "flatten" in item)


def _connectors(result: Translation, make: Any, written: str) -> list[Any]:
    """RLlib gives the function an env, spaces and a device, any of which may be None. Here all are."""
    if make is None:
        return []
    try:
        wanted = [each for each in parameters_of(make).values() if each.default is each.empty]
        made = make(*[None for each in wanted if each.kind is not each.VAR_KEYWORD])
    except Exception as error:
        result.refuse(written, f" should make its connectors without an env or spaces, but raised {summary(error)}")
        return []
    if made is None:
        return []
    return [connector for each in as_list(made) for connector in getattr(each, "connectors", [each])]


def _stock_name(connector: Any) -> str | None:
    return type(connector).__name__ if type(connector).__module__.startswith("ray.rllib.connectors.") else None


def _only_rewrites_observations(connector: Any) -> bool:
    """Whether it is a preprocessor, or says how it changes the observation space, and keeps no state."""
    bases = takewhile(lambda base: base.__name__ != "ConnectorV2", type(connector).__mro__)
    own = {name for base in bases for name in vars(base)}
    stateful = "get_state" in own or "recompute_output_action_space" in own
    return "recompute_output_observation_space" in own and not stateful


def _refuse(result: Translation, connector: Any, written: str, advice: str) -> None:
    result.refuse(written, f" has the connector {type(connector).__name__}, which ray_rl cannot apply: {advice}")
