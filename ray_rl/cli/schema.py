"""`ray-rl schema`."""

import json
import re
from typing import Any

import typer
from pydantic.json_schema import GenerateJsonSchema

from ray_rl.config.settings import RunnerSettings
from ray_rl.config.sweeps import GRID
from ray_rl.rllib.settings.aliases import ALIASES, MOVED

_NUMBER = {"type": "number", "minimum": 0}
_SCHEDULE = {
    "anyOf": [_NUMBER, {"type": "array", "items": {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 2}}]
}
_A_GRID = {"type": "object", "properties": {GRID: {"type": "array"}}, "required": [GRID], "additionalProperties": False}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_ALSO = {  # spellings that a setting's own check takes before its type is looked at
    "framework": {"enum": ["tf2"]},
    "env_wrappers": {"type": ["string", "object"]},
    "policies": {"type": ["array", "object"]},
    "self_play": {"type": "boolean"},
    "curiosity": {"type": "boolean"},
    "hindsight": {"type": "boolean"},
    "external_env": {"type": "boolean"},
    "opponents": {"type": "object"},
    "baselines": {"type": "object"},
    "loggers": {"type": ["string", "array", "object", "boolean"]},
    "record_select": {"type": ["string", "array"]},
    "stop": {"type": "object"},
    "rollout_fragment_length": {"const": "auto"},
    "target_entropy": {"const": "auto"},
}


def command() -> None:
    """Print a JSON Schema of settings files, with which editors complete and check them."""
    typer.echo(json.dumps(settings_schema(), indent=2, ensure_ascii=False))


class _Generator(GenerateJsonSchema):
    def function_plain_schema(self, schema: Any) -> Any:
        return dict(_SCHEDULE) if schema["function"]["function"].__name__ == "_schedule" else {}


def settings_schema() -> dict[str, Any]:
    """`properties` has the settings of every algorithm, and each algorithm then rules out those of the others."""
    from ray_rl.algorithms import ALGORITHMS

    by_algorithm = {name: _properties(cls.settings_type) for name, cls in ALGORITHMS.items()}
    properties: dict[str, Any] = {}
    for own in by_algorithm.values():
        for name, schema in own.items():
            first = properties.setdefault(name, dict(schema))
            first["anyOf"] = first["anyOf"] + [each for each in schema["anyOf"] if each not in first["anyOf"]]
            first.setdefault("description", schema.get("description", ""))
    for name, schema in properties.items():
        if len({json.dumps(own[name].get("default")) for own in by_algorithm.values() if name in own}) > 1:
            schema.pop("default", None)
    properties["algorithm"]["anyOf"] = [{"enum": list(ALGORITHMS)}, {"type": "string"}, _A_GRID]
    pool = _with_aliases({name: properties[name] for name in RunnerSettings.names()})
    properties["evaluation_config"]["anyOf"] = [_section(pool), {"type": "null"}, _A_GRID]
    properties["num_samples"] = {
        "type": "integer",
        "minimum": 1,
        "description": "How many times to run, with other seeds.",
    }

    rules = [_only_its_own(name, own, properties) for name, own in by_algorithm.items()]
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "ray_rl settings"}
    return header | _section(_with_aliases(properties)) | {"allOf": rules}


def _only_its_own(algorithm: str, own: dict[str, Any], properties: dict[str, Any]) -> dict[str, Any]:
    """The rule that a file for this algorithm has none of the other algorithms' settings."""
    condition: dict[str, Any] = {"properties": {"algorithm": {"type": "string", "pattern": _any_case(algorithm)}}}
    if algorithm == "PPO":  # it is the default
        condition["not"] = {"required": ["run"]}
    else:
        condition["required"] = ["algorithm"]
    others = [name for name in properties if name not in own and name != "num_samples"]
    return {"if": condition, "then": {"properties": dict.fromkeys(others, False)}}


def _properties(settings: Any) -> dict[str, Any]:
    schema = settings.model_json_schema(schema_generator=_Generator)

    def converted(node: Any) -> Any:
        if isinstance(node, list):
            return [converted(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return _section(fields(schema["$defs"][node["$ref"].rpartition("/")[2]]))
        kept = {key: value for key, value in node.items() if key not in ("title", "default", "description")}
        return {_BOUNDS.get(key, key): converted(value) for key, value in kept.items()}

    def described(name: str, field: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if "description" in field:
            found["description"] = " ".join(field["description"].split())
        if "default" in field and "$ref" not in field:
            found["default"] = field["default"]
        forms = [converted(field)]
        if "$ref" in field or field.get("type") == "object":  # a heading may have nothing under it
            forms.append({"type": "null"})
        if name in _ALSO:
            forms.append(_ALSO[name])
        return found | {"anyOf": [*forms, _A_GRID]}

    def fields(section: dict[str, Any]) -> dict[str, Any]:
        return {name: described(name, field) for name, field in section["properties"].items()}

    return fields(schema)


def _with_aliases(properties: dict[str, Any]) -> dict[str, Any]:
    aliases = {}
    for old, new in (ALIASES | MOVED).items():
        if "." in old or new.partition(".")[0] not in properties:
            continue
        forms = {"anyOf": properties[new]["anyOf"]} if new in properties else {}
        aliases[old] = forms | {"description": f"RLlib's name for `{new}`."}
    return properties | aliases


def _section(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _any_case(name: str) -> str:
    return "^" + re.sub("[A-Z]", lambda letter: f"[{letter[0]}{letter[0].lower()}]", name) + "$"
