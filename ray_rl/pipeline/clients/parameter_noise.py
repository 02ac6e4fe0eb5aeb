"""The scales that env runners have adapted their parameter noise to, which outlive the runners."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

from ray_rl.env_runners.runner_spec import EnvRunnerSpec


class ParameterNoise:
    """`stored` is what `to_json` gave. A policy whose `parameter_noise` has been changed since starts from that."""

    def __init__(self, spec: EnvRunnerSpec, stored: Mapping[str, Any]) -> None:
        self._first = {name: each.parameter_noise for name, each in spec.explorations.items() if each.parameter_noise}
        self._scales: dict[str, dict[str, float]] = {name: {} for name in self._first}  # by policy, then by runner
        for name, entry in stored.items():
            if entry["first"] == self._first.get(name):
                self._scales[name] |= entry["scales"]

    def note(self, runner: int, scales: Mapping[str, float]) -> None:
        for name, scale in scales.items():
            self._scales[name][str(runner)] = scale

    def given_to(self, spec: EnvRunnerSpec, runner: int) -> EnvRunnerSpec:
        """The spec for a new runner, with its predecessor's scales. Without one, it gets the mean of the others'."""
        explorations = dict(spec.explorations)
        for name, scales in self._scales.items():
            if scales and name in explorations:
                scale = scales.get(str(runner)) or geometric_mean(scales.values())
                explorations[name] = replace(explorations[name], parameter_noise=scale)
        return replace(spec, explorations=explorations)

    def to_json(self) -> dict[str, Any]:
        return {name: {"first": self._first[name], "scales": dict(scales)} for name, scales in self._scales.items()}
