"""Checking `model.critic_input` and `model.critic_only_keys` against the env, and finding the spaces that they add."""

from dataclasses import replace

from gymnasium import spaces

from ray_rl.algorithms import assemble
from ray_rl.config.settings import Settings
from ray_rl.config.spaces import open_ended
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.envs.factory import EnvInfo, state_space
from ray_rl.modules.heads import Heads
from ray_rl.modules.module_spec import ModuleSpec, space_mismatch
from ray_rl.modules.spaces.critic_inputs import CentralSpaces
from ray_rl.modules.spaces.masks import MASK

# The groups of observations that a deployed policy has, and those that only a simulator knows: Isaac Lab's names, and
# MuJoCo Playground's.
_PRIVILEGED = {"policy": "critic", "state": "privileged_state"}


def with_privileged_keys(settings: Settings, env: EnvInfo) -> Settings:
    """A new model on a vector env keeps such a group from its actor, unless `model.critic_only_keys` is given."""
    model = settings.model
    if not env.vector_size or settings.checkpoint or settings.rl_module or "critic_only_keys" in model.model_fields_set:
        return settings
    observations, actions = env.spaces[None]
    groups = observations.spaces if isinstance(observations, spaces.Dict) else {}
    keys = [hidden for shown, hidden in _PRIVILEGED.items() if shown in groups and hidden in groups]
    if not (keys and _has_a_critic(assemble(settings, open_ended(actions)).heads)):
        return settings
    return settings.model_copy(update={"model": model.model_copy(update={"critic_only_keys": keys})})


def _has_a_critic(heads: Heads) -> bool:
    return bool(heads.on_policy or heads.critics)


def with_central_spaces(module_spec: ModuleSpec, env: EnvInfo, *, trained: bool) -> ModuleSpec:
    """A stored policy keeps the spaces that it has. If it is to learn, the env's must be the same."""
    model = module_spec.model
    heads = module_spec.heads
    stored = module_spec.central
    if model.critic_settings and not _has_a_critic(heads):
        setting = f"model.{model.critic_settings[0]}"
        problem = "needs a value or a critic apart from the policy, which DQN does not have. SAC takes Discrete actions"
        raise ConfigError(f"{setting} {problem}.", setting)
    _check_keys(module_spec)
    if model.critic_input == "own":
        return replace(module_spec, central=None)
    if stored and not trained:
        return module_spec
    if not env.multi_agent:
        raise ConfigError(
            f"model.critic_input is for several agents, but {env.source.name} has one. Put what only the critic should "
            "see in a Dict observation, and name it in model.critic_only_keys.",
            "model.critic_input",
        )
    if model.critic_input == "all":
        observations = [space for space, _ in env.spaces.values()]
    else:
        observations = [state_space(env.source)]
    actions = [space for _, space in env.spaces.values()] if heads.critics else []
    central = CentralSpaces([str(agent) for agent in env.spaces], observations, actions)
    if any(space is None for space in (*central.observations, *central.actions)):
        raise ConfigError(f"model.critic_input needs {env.source.name} to declare every agent's spaces.", "env")
    if stored and not _fits(stored, central):
        raise ConfigError(
            f"the checkpoint's critic saw the agents {stored.agents} and the spaces {stored.observations}, but "
            f"{env.source.name} has {central.agents} and {central.observations}. Such a policy can only be frozen.",
            "model.critic_input",
        )
    return replace(module_spec, central=stored or central)


def _fits(stored: CentralSpaces, found: CentralSpaces) -> bool:
    one = (spaces.Tuple(stored.observations), spaces.Tuple(stored.actions))
    other = (spaces.Tuple(found.observations), spaces.Tuple(found.actions))
    return stored.agents == found.agents and not space_mismatch(one, other)


def _check_keys(module_spec: ModuleSpec) -> None:
    space = module_spec.observation_space
    keys = module_spec.model.critic_only_keys
    setting = "model.critic_only_keys"
    known = [*space.spaces] if isinstance(space, spaces.Dict) else []
    for key in keys:
        if key not in known:
            hint = suggestion(key, [*map(str, known)])
            raise ConfigError(f"{setting} has {key!r}, which is no key of the observations, {space}.{hint}", setting)
        if key == MASK:
            raise ConfigError(f"{setting} cannot have {MASK!r}, which acting needs.", setting)
    if keys and set(keys) == set(known):
        raise ConfigError(f"{setting} has every key of the observations, so the actor would see nothing.", setting)
