"""What the steps of an upgrade share. They read plain JSON, since the settings classes have the current defaults."""

from collections.abc import Callable, Iterator
from typing import Any

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)  # what upgrading a damaged document may raise

Document = dict[str, Any]
ReadBeside = Callable[[str], Document]  # another file of the same run, as it is stored, by its relative path


def with_own_rates(settings: Document, rates: Document, manifest: Document) -> Document:
    """The settings with an `lr` for some of the checkpoint's policies, unless they have one of their own."""
    if settings["self_play"]:  # the others are opponents, which do not learn
        if "main" in rates:
            return settings | {"lr": rates["main"]}
        return settings
    multiagent = dict(settings["multiagent"])
    if not multiagent["policies"]:
        multiagent["policies"] = {entry["id"]: {} for entry in manifest["policies"]}
        multiagent["policy_mapping_fn"] = multiagent["policy_mapping_fn"] or manifest["agents"]
    policies = dict(multiagent["policies"])
    for name in rates.keys() & policies.keys():
        if policies[name].get("lr") is None:
            policies[name] = policies[name] | {"lr": rates[name]}
    multiagent["policies"] = policies
    return settings | {"multiagent": multiagent}


def has_falling_default(blueprint: Document) -> bool:
    """Whether PPO lowered this policy's rate over time if it was given none."""
    model = blueprint["settings"]["model"]
    recurrent = model["use_lstm"] or model["core"] is not None
    return recurrent and any(_boxes(blueprint["action_space"])) and not sees_images(blueprint)


def sees_images(blueprint: Document) -> bool:
    convolves = blueprint["settings"]["model"]["conv_filters"] is not None
    return any(_is_image(box, convolves) for box in _boxes(blueprint["observation_space"]))


def _boxes(space: Document) -> Iterator[Document]:
    if space["type"] == "Box":
        yield space
    for part in space.get("spaces", ()):
        yield from _boxes(part[1] if space["type"] == "Dict" else part)


def _is_image(box: Document, convolves: bool) -> bool:
    shape = box["shape"]
    if len(shape) == 2:
        if convolves:
            return min(shape) >= 8
        return min(shape) >= 16 and box["dtype"] == "uint8"
    if len(shape) == 3:
        first, middle, last = shape
        width = last if _has_channels_first(first, middle, last) else first
        return convolves or min(middle, width) >= 8
    return len(shape) == 4 and (convolves or min(shape[1:3]) >= 8)


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    """Two equal sizes side by side are the height and the width. Failing that, the channels are the smaller end."""
    if (first == middle) != (middle == last):
        return middle == last
    return first < last
