"""The `model` settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from ray_rl.config.values import Code, Number, Section, Size, lower

_SIZES = TypeAdapter(tuple[Size, Size])
_RECURRENT_ONLY = ("lstm_cell_size", "max_seq_len", "lstm_use_prev_action", "lstm_use_prev_reward")


def _conv_filter(value: Any) -> list[Any]:
    """One layer in full: `[channels, [kernel h, w], [stride h, w], padding]`."""
    if not isinstance(value, list | tuple) or len(value) < 3 or list(value[3:]) not in ([], ["same"], ["valid"]):
        raise ValueError("should be [channels, kernel, stride], optionally followed by 'same' or 'valid'")
    channels, kernel, stride = (_SIZES.validate_python(v if isinstance(v, list | tuple) else (v, v)) for v in value[:3])
    return [channels[0], list(kernel), list(stride), value[3] if len(value) > 3 else "same"]


class ModelSettings(Section):
    fcnet_hiddens: list[Size] | None = None
    """Widths of the dense layers. Left out: `[64, 64]` (with replay `[256]`), or `[512]` after images."""

    head_fcnet_hiddens: list[Size] | None = None
    """Widths of the dense layers in each head, after any core. Left out: none, or with replay and no `fcnet_hiddens`,
    `[256]`."""

    fcnet_activation: Annotated[
        Literal["tanh", "relu", "silu", "swish", "elu", "linear"] | None, BeforeValidator(lower)
    ] = None
    """`tanh`, `relu`, `silu` (`swish`), `elu` or `linear`. Left out: `tanh`, or `relu` with images or replay."""

    conv_filters: list[Annotated[Any, PlainValidator(_conv_filter)]] | None = None
    """Layers for images, each `[channels, kernel, stride]` and optionally `valid` or `same` (the default)."""

    max_image_size: Size = 128
    """An image side longer than this is divided by a whole number until it fits."""

    vf_share_layers: bool | None = None
    """The policy and the value share their tokenizer and core. Left out: only with images, and for DQN."""

    log_std_init: Number = 0.0
    """The starting log standard deviation of Box actions."""

    tokenizer: Code | None = None
    """Your own encoder, in place of the dense and image layers."""

    tokenizer_config: dict[str, Any] = Field(default_factory=dict)
    """Keywords for the tokenizer's constructor."""

    use_lstm: bool | None = None
    """Put an LSTM after the tokenizer. An explicit `false` switches off the `lstm_` settings and `max_seq_len`."""

    core: Code | None = None
    """`lstm`, `gru` or your own class. Giving it makes the model recurrent."""

    lstm_cell_size: Size = 64
    """The core's width."""

    max_seq_len: Size = 16
    """Steps that gradients flow back through."""

    lstm_use_prev_action: bool = False
    """Give the core the previous action."""

    lstm_use_prev_reward: bool = False
    """Give the core the previous reward."""

    @property
    def recurrent(self) -> bool:
        return bool(self.use_lstm) or self.core is not None

    @property
    def layers(self) -> tuple[list[int], list[int], str]:
        """The tokenizer's widths, the heads' and the activation, once a blueprint has filled in those left out."""
        assert self.fcnet_hiddens is not None and self.head_fcnet_hiddens is not None and self.fcnet_activation
        return self.fcnet_hiddens, self.head_fcnet_hiddens, self.fcnet_activation

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.use_lstm is False and self.core is not None:
            raise ValueError("has use_lstm false but also a core, which makes it recurrent. Remove one of them")
        if self.tokenizer is None and self.tokenizer_config:
            raise ValueError("has a tokenizer_config but no tokenizer")
        replaced = self.given("fcnet_hiddens", "fcnet_activation", "conv_filters", "max_image_size")
        if self.tokenizer is not None and replaced:
            raise ValueError(f"has a tokenizer, which replaces the layers that {replaced[0]} sets. Remove one of them")
        return self

    def without_effect(self, *, own_module: bool) -> list[str]:
        """The settings that were given but that nothing would read."""
        if own_module:
            return self.given(*(name for name in type(self).model_fields if name not in _RECURRENT_ONLY[1:]))
        return [] if self.recurrent or self.use_lstm is False else self.given(*_RECURRENT_ONLY)
