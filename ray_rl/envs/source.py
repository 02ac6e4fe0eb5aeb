"""Resolving the `env` setting into an `EnvSource`, which can make that env in any process."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ray_rl.config import code
from ray_rl.config.env_object import EnvObject
from ray_rl.config.options import options_for, parameters_of
from ray_rl.config.settings import RunnerSettings
from ray_rl.core.errors import ConfigError, EnvError, suggestion, summary, user_traceback
from ray_rl.envs import pettingzoo_ids, providers
from ray_rl.envs.protocol import close_all
from ray_rl.envs.rendering import mode_for, quiet_without_display, switch_on_rendering
from ray_rl.envs.sharing import already_in_use
from ray_rl.envs.sole import SoleEnv, leave_open, sole_env, sole_of, take_kept
from ray_rl.envs.wrappers import SETTING, Wrapper, find_wrappers
from ray_rl.envs.wrappers.endings import with_endings

Registry = Callable[[str], Any]  # a name to a creator or an EnvSpec, or None


class EnvContext(dict[Any, Any]):
    """`env_config`, plus where the env is: runners count from 1 (0 is the driver), and their envs from 0."""

    # RLlib's envs may ask for these.
    remote = False
    recreated_worker = False

    def __init__(self, config: Any = (), worker_index: int = 0, vector_index: int = 0, num_workers: int = 0) -> None:
        super().__init__(config)
        self.worker_index = worker_index
        self.vector_index = vector_index
        self.num_workers = num_workers


@dataclass(frozen=True)
class EnvSource:
    """A factory for one env. It holds the creator or spec itself, so ids registered on the driver work in actors."""

    name: str
    creator: Any
    config: dict[Any, Any]
    wrappers: Sequence[Wrapper] = ()
    num_workers: int = 0  # the env runners in its pool
    once: bool = False  # there is only one, which `make` gives every time
    shared_render_modes: Sequence[str] = ()  # for an env that is made before it is known which runner gets it
    assumed_spaces: tuple[Any, Any] | None = None  # from the settings, if the plan has seen no env

    @property
    def sole(self) -> SoleEnv | None:
        """Asking for it makes it, if need be."""
        if not self.once:
            return None
        if isinstance(self.creator, EnvObject):
            return sole_env((self.creator,), self._object, ours=False)
        return sole_env((self.creator, self.config), partial(self._new, 0, 0, self.shared_render_modes), ours=True)

    def make(
        self,
        worker_index: int,
        vector_index: int,
        render_modes: Sequence[str] = (),
        look: Callable[[Any], None] = lambda env: None,
    ) -> Any:
        """Make the env, in the first of `render_modes` that it has, unless the user has chosen one.

        `look` is shown the plain env, and then the env after each of `env_wrappers`.
        """
        if sole := self.sole:
            wrappers = [(each.wrap, dict(each.keywords)) for each in self.wrappers]
            stages = sole.stages(wrappers, self._stages)
            if render_modes:
                switch_on_rendering(stages[0], render_modes)
        elif vector_index == 0 and (kept := take_kept(self, worker_index)) is not None:
            return kept
        else:
            plain = self._new(worker_index, vector_index, render_modes)
            if sole_of(plain):
                raise already_in_use(self.name, plain)
            stages = self._stages(plain)
        for env in stages[:-1]:
            look(env)
        return stages[-1]

    def uses(self, preset: str) -> bool:
        return any(wrapper.name == preset for wrapper in self.wrappers)

    def _object(self) -> Any:
        if self.creator.env is None:
            raise ConfigError(f"env is {self.creator}, which cannot leave the process that it was given in.", "env")
        return self.creator.env

    def _new(self, worker_index: int, vector_index: int, render_modes: Sequence[str]) -> Any:
        quiet_without_display()
        try:
            env = self._create(worker_index, vector_index, render_modes)
        except (ImportError, gym.error.DependencyNotInstalled) as error:
            raise ConfigError(f"{self.name} needs a package that is missing. {summary(error)}", "env") from error
        except Exception as error:
            stray = [f"env_config.{key}" for key in self.config if f"argument {key!r}" in str(error)]
            if isinstance(error, TypeError) and stray:
                raise ConfigError(f"{self.name} does not take {stray[0]}.", stray[0]) from None
            raise EnvError(f"{self.name} could not be made.\n{user_traceback(error)}") from error
        if render_modes:
            switch_on_rendering(env, render_modes)
        return env

    def _stages(self, plain: Any) -> list[Any]:
        """The env before `env_wrappers` and after each of them, and last as it is used."""
        env = plain
        stages = [env]
        try:
            for wrapper in self.wrappers:
                env = wrapper(env)
                if wrapper.setting == SETTING:
                    stages.append(env)
        except BaseException:
            if self.once:
                leave_open(env, plain)
            else:
                close_all([env])
            raise
        return [*stages, env]

    def _create(self, worker_index: int, vector_index: int, render_modes: Sequence[str]) -> Any:
        spec = self.creator if isinstance(self.creator, EnvSpec) else None
        target = self.creator if spec is None else spec.entry_point
        if isinstance(target, str):
            target = load_env_creator(target)
        parameters = parameters_of(target)
        keywords = options_for(target, self.config)
        if spec is None and _takes_whole_config(parameters):
            (sole,) = parameters.values()
            if isinstance(target, type) and list(keywords) == [sole.name] and isinstance(keywords[sole.name], dict):
                keywords = keywords[sole.name]  # RLlib makes such a class through Gymnasium, with keywords
            context = EnvContext(keywords, worker_index, vector_index, self.num_workers)
            if sole.kind is sole.KEYWORD_ONLY:
                return self.creator(**{sole.name: context})
            return self.creator(context)
        if render_modes and "render_mode" in parameters and keywords.get("render_mode") is None:
            keywords["render_mode"] = mode_for(target, render_modes)
        if spec is None:
            return self.creator(**keywords)
        # Gymnasium's checker refuses to render an env whose metadata does not list the mode, and warns of list rewards.
        if render_modes or self.uses("agents_from_tuple"):
            keywords.setdefault("disable_env_checker", True)
        return gym.make(spec, **keywords)


def env_source(pool: RunnerSettings, registry: Registry, num_workers: int = 0) -> EnvSource:
    """The env that a pool's settings describe, with its wrappers."""
    source = find_env(pool.env, pool.env_config, registry)
    wrappers = find_wrappers(pool.env_wrappers)
    if given := pool.given("horizon", "no_done_at_end"):
        keywords = {"horizon": pool.horizon, "no_done_at_end": pool.no_done_at_end}
        wrappers.append(Wrapper(given[0], with_endings, keywords, given[0]))
    return replace(source, wrappers=wrappers, num_workers=num_workers, once=source.once or pool.make_env_once)


def find_env(env: Any, config: dict[Any, Any], registry: Registry) -> EnvSource:
    """Resolve the `env` setting. `registry` has the names registered outside Gymnasium, and is asked first."""
    if not isinstance(env, str):
        return EnvSource(code.label(env), env, config, once=isinstance(env, EnvObject))
    creator = registry(env)
    if creator is None:
        module_name, colon, name = env.rpartition(":")
        if colon:  # `module:name` is an attribute, or else an id that importing the module registers
            code.load_module(module_name, "env")
            if provider := providers.provider_of(name):
                providers.register_ids(provider, gym.registry)
            creator = gym.registry.get(name) if "-" in name or "/" in name else None
            creator = creator or code.resolve(env, "env")
        else:
            creator = _by_id(env)
    if not (callable(creator) or isinstance(creator, EnvSpec)):
        raise ConfigError(f"env {env!r} should be a class or a function, not {creator!r:.60}.", "env")
    return EnvSource(env, creator, config)


def _by_id(name: str) -> Any:
    provider = providers.provider_of(name)
    installed = name in gym.registry or providers.register_ids(provider or providers.ALE, gym.registry)
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    if versions:  # as in Gymnasium, an id without a version means the newest
        return max(versions, key=lambda spec: spec.version or 0)
    if creator := pettingzoo_ids.find_creator(name):
        return creator
    hint = suggestion(name, [*gym.registry, *pettingzoo_ids.known_ids()])
    hint = hint or " Give a registered id, or 'package.module:name' for an env of your own."
    if provider and not installed:
        hint = f" It needs {provider.module.partition('.')[0]}, which is not installed: pip install {provider.package}"
    raise ConfigError(f"unknown env {name!r}.{hint}", "env")


def _takes_whole_config(parameters: Mapping[str, inspect.Parameter]) -> bool:
    if len(parameters) != 1:
        return False
    (sole,) = parameters.values()
    if sole.kind in (sole.VAR_POSITIONAL, sole.VAR_KEYWORD):
        return False
    return sole.name in ("config", "env_config") or sole.default is sole.empty
