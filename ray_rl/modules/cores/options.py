"""`model.core_config`: a core's keywords, and `layers`."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model

from ray_rl.config.code import label
from ray_rl.config.options import options_for, parameters_of
from ray_rl.config.parse import validate
from ray_rl.config.values import Section, Size
from ray_rl.core.errors import ConfigError
from ray_rl.modules.cores import CORES
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.stack import Stack

SETTING = "model.core_config"


class _Layers(Section):
    layers: Annotated[Size, Field(le=64)] = 1


def completed(cls: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in core's keywords, checked and with their defaults. Those of any other are returned as they are."""
    if cls not in CORES.values():
        return dict(given)
    return validate(dict(given), _section_of(cls), f"{SETTING}.").as_dict()


@cache
def _section_of(cls: type[RecurrentCore]) -> type[Section]:
    """The keywords of a built-in core, as settings."""
    keywords = [each for each in parameters_of(cls).values() if each.kind is each.KEYWORD_ONLY]
    fields: Any = {each.name: (each.annotation, each.default) for each in keywords}
    return create_model(cls.__name__, __base__=_Layers, **fields)


def build_core(cls: type[RecurrentCore], input_size: int, size: int, given: Mapping[str, Any]) -> RecurrentCore:
    """`layers` of them, unless the class takes a keyword of that name."""
    keywords = completed(cls, given)
    count = 1
    if "layers" in keywords and "layers" not in parameters_of(cls):
        count = validate({"layers": keywords.pop("layers")}, _Layers, f"{SETTING}.").layers
    layers = [cls(input_size, size, **keywords_for(cls, keywords))]
    while len(layers) < count:
        layers.append(cls(layers[-1].size, size, **keywords_for(cls, keywords)))
    return Stack(layers) if len(layers) > 1 else layers[0]


def keywords_for(cls: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    parameters = parameters_of(cls)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if parameters and not takes_any:
        for name in keywords:
            if name not in parameters:
                raise ConfigError(f"{SETTING} has {name!r}, which {label(cls)} does not take.", f"{SETTING}.{name}")
    return options_for(cls, keywords)
