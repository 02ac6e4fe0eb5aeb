"""The value of each `model` setting that is left out. Networks are built from these, and a run lists them as used."""

import math
from collections.abc import Sequence
from typing import Any

from ray_rl.config.model import ModelSettings

CONV_ACTIVATION = "relu"
_LEAST_SIDE_FOR_ATARI_FILTERS = 36
_SIDE_AFTER_CONVOLUTIONS = 8
_WIDTHS = ("fcnet_hiddens", "head_fcnet_hiddens", "critic_hiddens", "fusionnet_hiddens")

Filter = tuple[int, Sequence[int], Sequence[int], str]  # channels, kernel, stride and padding


def with_defaults(
    model: ModelSettings,
    *,
    images: bool,
    on_policy: bool,
    batch_norm: bool,
    sequence_length: int,
    gaussian_size: int,
    critics: bool,
    greedy: bool,
) -> ModelSettings:
    """`on_policy` is for a sampled policy with a value head, and `greedy` for DQN's. `sequence_length` is the core's.

    Only `conv_filters` stays left out, since each image has its own: see `conv_filters`.
    """
    layer_norm = model.layer_norm
    if layer_norm is None:
        all_left_out = not (model.recurrent or model.tokenizer or model.given(*_WIDTHS))
        layer_norm = (critics or greedy) and all_left_out and not (images or batch_norm)

    hiddens = model.fcnet_hiddens
    head_hiddens: list[int] = []
    narrow_actor = hiddens is None and layer_norm and not (on_policy or images or batch_norm)
    if narrow_actor:
        hiddens, head_hiddens = [128], [128]
    if hiddens is None:
        hiddens, head_hiddens = _widths(model, images=images, on_policy=on_policy, batch_norm=batch_norm)
    if model.head_fcnet_hiddens is not None:
        head_hiddens = model.head_fcnet_hiddens

    activation = model.fcnet_activation or ("tanh" if on_policy and not images else "relu")
    critic_activation = model.critic_activation or activation
    critic_hiddens = [256, 256] if narrow_actor else hiddens + head_hiddens
    if model.fusionnet_hiddens is not None:
        critic_hiddens = hiddens

    defaults: dict[str, Any] = {
        "fcnet_hiddens": hiddens,
        "fcnet_activation": activation,
        "head_fcnet_hiddens": head_hiddens,
        "head_fcnet_activation": activation,
        "conv_activation": CONV_ACTIVATION,
        "critic_hiddens": critic_hiddens,
        "critic_activation": activation,
        "fusionnet_activation": critic_activation,
        "vf_share_layers": not on_policy or (images and not model.critic_settings),
        "layer_norm": layer_norm,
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
