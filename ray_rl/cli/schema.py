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
    "opponents": {"type": "object"},
    "loggers": {"type": ["string", "array", "object", "boolean"]},
    "record_select": {"type": ["string", "array"]},
    "stop": {"type": "object"},
    **{name: {"const": "auto"} for name in ("rollout_fragment_length", "target_entropy")},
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

    rules = []
    for name, own in by_algorithm.items():
        named = {"properties": {"algorithm": {"type": "string", "pattern": _any_case(name)}}}
        condition = named | ({"not": {"required": ["run"]}} if name == "PPO" else {"required": ["algorithm"]})
        rules.append(
            {
                "if": condition,
                "then": {"properties": {key: False for key in properties if key not in (*own, "num_samples")}},
            }
        )
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "ray_rl settings"}
    return header | _section(_with_aliases(properties)) | {"allOf": rules}


def _properties(settings: Any) -> dict[str, Any]:
    schema = settings.model_json_schema(schema_generator=_Generator)

    def converted(node: Any) -> Any:
        if not isinstance(node, dict):
            return [converted(item) for item in node] if isinstance(node, list) else node
        if "$ref" in node:
            return _section(fields(schema["$defs"][node["$ref"].rpartition("/")[2]]))
        return {
            _BOUNDS.get(key, key): converted(value)
            for key, value in node.items()
            if key not in ("title", "default", "description")
        }

    def fields(section: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for name, field in section["properties"].items():
            about = {"description": " ".join(field["description"].split())} if "description" in field else {}
            about |= {"default": field["default"]} if "default" in field and "$ref" not in field else {}
            empty = [{"type": "null"}] * ("$ref" in field or field.get("type") == "object")
            found[name] = about | {"anyOf": [converted(field), *empty, *[_ALSO.get(name)] * (name in _ALSO), _A_GRID]}
        return found

    return fields(schema)


def _with_aliases(properties: dict[str, Any]) -> dict[str, Any]:
    older = {
        old: new for old, new in (ALIASES | MOVED).items() if "." not in old and new.partition(".")[0] in properties
    }
    kinds = {old: {"anyOf": properties[new]["anyOf"]} if new in properties else {} for old, new in older.items()}
    return properties | {old: kinds[old] | {"description": f"RLlib's name for `{new}`."} for old, new in older.items()}


def _section(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _any_case(name: str) -> str:
    return "^" + re.sub("[A-Z]", lambda letter: f"[{letter[0]}{letter[0].lower()}]", name) + "$"
