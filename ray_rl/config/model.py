"""The `model` settings."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PlainValidator, TypeAdapter, model_validator

from ray_rl.config.needs import ANY_IMAGES, CRITICS, GAUSSIAN_ACTIONS, IMAGES, Need, setting
from ray_rl.config.values import Code, Number, Section, Size, lower

Activation = Annotated[Literal["tanh", "relu", "silu", "swish", "elu", "linear"] | None, BeforeValidator(lower)]
Initializer = Literal["orthogonal", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"]
TOKENIZER_ONLY = (
    "fcnet_hiddens",
    "fcnet_activation",
    "fcnet_kernel_initializer",
    "conv_filters",
    "conv_activation",
    "max_image_size",
)
_SIZES = TypeAdapter(tuple[Size, Size])
SEQUENCE_LENGTH = 16


def _may_be_recurrent(settings: Any) -> bool:
    """An explicit `use_lstm: false` is a switch that is turned off on purpose."""
    return settings.rl_module is not None or settings.model.recurrent or settings.model.use_lstm is False


def _may_have_sequences(settings: Any) -> bool:
    return _may_be_recurrent(settings) or settings.model.max_seq_len == SEQUENCE_LENGTH


_BUILT_IN = Need("the built-in model", lambda settings: settings.rl_module is None, "rl_module replaces it")
_BUILT_IN_IF_ON = Need(
    _BUILT_IN.what, lambda settings: settings.rl_module is None or not settings.model.layer_norm, _BUILT_IN.hint
)
_RECURRENT = Need("a recurrent model (use_lstm or core)", _may_be_recurrent)
_SEQUENCES = Need(_RECURRENT.what, _may_have_sequences)
_A_DEVIATION = [  # 0 changes nothing, so any model takes it
    replace(_BUILT_IN, met=lambda settings: _BUILT_IN.met(settings) or settings.model.log_std_init == 0),
    replace(GAUSSIAN_ACTIONS, met=lambda policy: policy.gaussian_actions or policy.settings.model.log_std_init == 0),
]


def _conv_filter(value: Any) -> list[Any]:
    """One convolution in its full form: `[channels, [kernel h, w], [stride h, w], padding]`."""
    if not isinstance(value, list | tuple) or len(value) < 3 or list(value[3:]) not in ([], ["same"], ["valid"]):
        raise ValueError("should be [channels, kernel, stride], optionally followed by 'same' or 'valid'")
    channels, kernel, stride = (_height_and_width(size) for size in value[:3])
    padding = value[3] if len(value) > 3 else "same"
    return [channels[0], kernel, stride, padding]


def _height_and_width(size: Any) -> list[int]:
    pair = size if isinstance(size, list | tuple) else (size, size)
    return list(_SIZES.validate_python(pair))


class ModelSettings(Section):
    fcnet_hiddens: list[Size] | None = setting(None, needs=_BUILT_IN)
    """The widths of the dense layers that encode observations. If left out, `[64, 64]`, or `[512]` after convolutions,
    or for algorithms with a replay buffer `[128]` with `layer_norm` and `[256]` without."""

    head_fcnet_hiddens: list[Size] | None = setting(None, needs=_BUILT_IN)
    """The widths of the dense layers in each output head, after any recurrent core. If left out there are none, except
    that algorithms with a replay buffer get `[256]`, or `[128]` with `layer_norm`, if `fcnet_hiddens` is left out."""

    fcnet_activation: Activation = setting(None, needs=_BUILT_IN)
    """The activation of the dense layers: `tanh`, `relu`, `silu` (or `swish`), `elu` or `linear`. If left out, `tanh`,
    or `relu` with image observations or a replay buffer."""
    head_fcnet_activation: Activation = setting(None, needs=_BUILT_IN)
    """The activation in the heads. If left out, `fcnet_activation`."""
    fcnet_kernel_initializer: Annotated[Initializer, BeforeValidator(lower)] = setting("orthogonal", needs=_BUILT_IN)
    """How the weights of `fcnet_hiddens` start: `orthogonal`, `xavier_uniform`, `xavier_normal`, `kaiming_uniform` or
    `kaiming_normal`. Biases start at 0."""
    layer_norm: bool | None = setting(None, needs=_BUILT_IN_IF_ON)
    """Whether the output of each hidden layer is normalised before its activation, in the critics too. PQN's always
    are. If left out, [it depends on the algorithm](models.md#normalised-layers), and is off if any widths are given."""
    critic_hiddens: list[Size] | None = setting(None, needs=CRITICS)
    """The widths of the dense layers in each critic of DDPG, TD3, SAC, CrossQ and IQL. If left out, those of the
    actor, or `[256, 256]` if its own are left out too."""
    critic_activation: Activation = setting(None, needs=CRITICS)
    """The activation in the critics. If left out, `fcnet_activation`."""
    fusionnet_hiddens: list[Size] | None = setting(None, needs=CRITICS)
    """Gives each critic [two streams](algorithms.md#critics-with-two-streams), one for the observation and one for a
    Box action. These are the widths of the dense layers that join them. If left out, a critic has one stream."""
    fusionnet_activation: Activation = setting(None, needs=CRITICS)
    """The activation of `fusionnet_hiddens`. If left out, that of the streams."""

    critic_input: Annotated[Literal["own", "state", "all"], BeforeValidator(lower)] = setting("own", needs=_BUILT_IN)
    """What values and critics see of a multi-agent env, besides the agent's own observation: nothing (`own`), the env's
    `state()`, or every agent's observation (`all`). See [a central critic](multi-agent.md#cooperate)."""
    critic_only_keys: list[str] = setting([], needs=_BUILT_IN)
    """Keys of a Dict observation that only values and critics see. Acting does not need them."""

    conv_filters: list[Annotated[Any, PlainValidator(_conv_filter)]] | None = setting(None, needs=[_BUILT_IN, IMAGES])
    """The convolutions for images, each `[channels, kernel, stride]`, optionally with the padding `valid` or `same`
    (the default)."""

    conv_activation: Activation = setting(None, needs=[_BUILT_IN, IMAGES])
    """The activation of the convolutions. If left out, `relu`."""
    max_image_size: Size = setting(128, needs=[_BUILT_IN, ANY_IMAGES])
    """Images are shrunk by a whole factor along any side that is longer than this many pixels."""

    vf_share_layers: bool | None = setting(None, needs=_BUILT_IN)
    """Whether the policy and the value function share their tokenizer and core. If left out, they share only with image
    observations, and for DQN, and never if the value sees more than the policy."""

    log_std_init: Number | None = setting(None, needs=_A_DEVIATION)
    """The initial log standard deviation of the distribution over continuous (Box) actions. If left out, the
    noise has a length of 1: each of `n` entries has a standard deviation of `1 / √n`."""
    free_log_std: bool = setting(True, needs=_BUILT_IN)
    """Whether an on-policy algorithm learns one standard deviation for all states. With `false`, it is an output."""

    tokenizer: Code | None = setting(None, needs=_BUILT_IN)
    """Your own observation encoder class, to use instead of the dense and convolutional layers."""

    tokenizer_config: dict[str, Any] = setting({}, needs=_BUILT_IN)
    """Keyword arguments for the constructor of `tokenizer`."""

    use_lstm: bool | None = setting(None, needs=_BUILT_IN)
    """Whether to put an LSTM after the tokenizer. An explicit `false` disables `max_seq_len`, `core_config` and the
    `lstm_` settings."""

    core: Code | None = setting(None, needs=_BUILT_IN)
    """The recurrent core: `lstm`, `gru`, `lmu`, `mingru`, `attention` or your own class. Setting it makes the model
    recurrent."""

    core_config: dict[str, Any] = setting({}, needs=[_BUILT_IN, _RECURRENT])
    """[Keywords for the core](memory.md#the-cores), and `layers`, how many of it to stack."""

    lstm_cell_size: Size = setting(64, needs=[_BUILT_IN, _RECURRENT])
    """The width of the recurrent core."""

    max_seq_len: Size | None = setting(None, needs=_SEQUENCES)
    """The length of a recurrent model's training sequences: how many steps gradients flow back through. If left out,
    64 for `lmu`, `mingru` and `attention`, and otherwise 16."""

    lstm_use_prev_action: bool = setting(False, needs=_RECURRENT)
    """Whether the recurrent core also gets the previous action as input."""

    lstm_use_prev_reward: bool = setting(False, needs=_RECURRENT)
    """Whether the recurrent core also gets the previous reward as input."""

    @property
    def recurrent(self) -> bool:
        return bool(self.use_lstm) or self.core is not None

    @property
    def critic_settings(self) -> list[str]:
        """Those that show values and critics more than the actor."""
        return self.given("critic_input", "critic_only_keys")

    @property
    def layers(self) -> tuple[list[int], list[int], str]:
        """The tokenizer's widths, the heads' widths and the activation. The module spec must have filled them in."""
        assert self.fcnet_hiddens is not None and self.head_fcnet_hiddens is not None and self.fcnet_activation
        return self.fcnet_hiddens, self.head_fcnet_hiddens, self.fcnet_activation

    @property
    def head_layers(self) -> tuple[list[int], str]:
        """The widths and the activation, once the defaults are filled in."""
        assert self.head_fcnet_hiddens is not None and self.head_fcnet_activation
        return self.head_fcnet_hiddens, self.head_fcnet_activation

    @property
    def critic_layers(self) -> tuple[list[int], str]:
        """The widths and the activation, once the defaults are filled in."""
        assert self.critic_hiddens is not None and self.critic_activation
        return self.critic_hiddens, self.critic_activation

    @property
    def fusion_layers(self) -> tuple[list[int], str]:
        """The widths and the activation, for a critic with two streams, once the defaults are filled in."""
        assert self.fusionnet_hiddens is not None and self.fusionnet_activation
        return self.fusionnet_hiddens, self.fusionnet_activation

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.use_lstm is False and self.core is not None:
            raise ValueError("has use_lstm false but also a core, which makes it recurrent. Remove one of them")
        if self.vf_share_layers and self.critic_settings:
            raise ValueError(f"has vf_share_layers, which would show the actor what {self.critic_settings[0]} adds")
        if self.fusionnet_activation and self.fusionnet_hiddens is None:
            raise ValueError("has a fusionnet_activation but no fusionnet_hiddens")
        if self.tokenizer is None and self.tokenizer_config:
            raise ValueError("has a tokenizer_config but no tokenizer")
        replaced = self.given(*TOKENIZER_ONLY)
        if self.tokenizer is not None and replaced:
            raise ValueError(f"has a tokenizer, which replaces the layers that {replaced[0]} sets. Remove one of them")
        return self
