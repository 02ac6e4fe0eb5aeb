"""The value of each `model` setting that is left out. Networks are built from these, and a run lists them as used."""

import math
from collections.abc import Sequence
from typing import Any

from ray_rl.config.model import ModelSettings

CONV_ACTIVATION = "relu"
_LEAST_SIDE_FOR_ATARI_FILTERS = 36
_SIDE_AFTER_CONVOLUTIONS = 8

Filter = tuple[int, Sequence[int], Sequence[int], str]  # channels, kernel, stride and padding


def with_defaults(
    model: ModelSettings,
    *,
    images: bool,
    on_policy: bool,
    batch_norm: bool,
    sequence_length: int,
    gaussian_size: int,
    critics: bool = False,
    greedy: bool = False,
) -> ModelSettings:
    """`on_policy` is for a sampled policy with a value head, and `sequence_length` is the core's own.

    Only `conv_filters` stays left out, since each image has its own: see `conv_filters`.
    """
    hiddens = model.fcnet_hiddens
    head_hiddens: list[int] = []
    if hiddens is None:
        hiddens, head_hiddens = _widths(model, images=images, on_policy=on_policy, batch_norm=batch_norm)
    if model.head_fcnet_hiddens is not None:
        head_hiddens = model.head_fcnet_hiddens

    activation = model.fcnet_activation or ("tanh" if on_policy and not images else "relu")
    critic_activation = model.critic_activation or activation
    has_two_streams = model.fusionnet_hiddens is not None

    defaults: dict[str, Any] = {
        "fcnet_hiddens": hiddens,
        "fcnet_activation": activation,
        "head_fcnet_hiddens": head_hiddens,
        "head_fcnet_activation": activation,
        "conv_activation": CONV_ACTIVATION,
        "critic_hiddens": hiddens if has_two_streams else hiddens + head_hiddens,
        "critic_activation": activation,
        "fusionnet_activation": critic_activation,
        "vf_share_layers": not on_policy or (images and not model.critic_settings),
        "layer_norm": False,
        "log_std_init": 0.5 * math.log(1 / max(gaussian_size, 1)),
        "use_lstm": False,
        "max_seq_len": sequence_length,
    }
    left_out = {name: value for name, value in defaults.items() if getattr(model, name) is None}
    return model.model_copy(update=left_out)


def _widths(model: ModelSettings, *, images: bool, on_policy: bool, batch_norm: bool) -> tuple[list[int], list[int]]:
    """Those of the tokenizer's dense layers, and of each head's."""
    if on_policy:
        return ([512] if images else [64, 64]), []
    if images:
        return [512], [256]
    if batch_norm and not (model.recurrent or model.tokenizer):
        return [], [256, 256]  # only heads are normalised, so they get every layer
    return [256], [256]


def conv_filters(model: ModelSettings, size: Sequence[int]) -> Sequence[Filter]:
    """The convolutions for an image of this height and width.

    Left out, they are those of Mnih et al. (2015) where these fit, and otherwise small kernels, strided until 8x8 or
    less is left.
    """
    if model.conv_filters is not None:
        return model.conv_filters
    if min(size) >= _LEAST_SIDE_FOR_ATARI_FILTERS:
        return [(32, (8, 8), (4, 4), "valid"), (64, (4, 4), (2, 2), "valid"), (64, (3, 3), (1, 1), "valid")]
    filters: list[Filter] = []
    while len(filters) < 2 or max(size) > _SIDE_AFTER_CONVOLUTIONS:
        channels = 32 if filters else 16
        stride = [2 if side > _SIDE_AFTER_CONVOLUTIONS else 1 for side in size]
        filters.append((channels, (3, 3), stride, "same"))
        size = [math.ceil(side / step) for side, step in zip(size, stride, strict=True)]
    return filters
