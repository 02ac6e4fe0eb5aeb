"""The parts that an algorithm can declare. Those beside the actor and the critics are built in `modules.own_parts`."""

from dataclasses import KW_ONLY, dataclass

from ray_rl.modules.heads import Heads, PolicyKind
from ray_rl.modules.own_parts import DenseNetwork, ObservationNetwork, Part, Variables

__all__ = [
    "Actor",
    "Coefficient",
    "ColumnValue",
    "Critics",
    "DenseNetwork",
    "ObservationNetwork",
    "Part",
    "StateValue",
    "Variables",
]

ACTOR = "actor"
CRITIC = "critic"


@dataclass(frozen=True)
class Actor(Part):
    """The network that acts: the part named "actor". The `model` settings or `rl_module` give its layers.

    `policy` says how its output `action_dist_inputs` becomes an action:

    - "sampled": they are a distribution's parameters. This works for every action space.
    - "greedy": they rank the choices of discrete actions, and exploring takes a random one now and then.
    - "deterministic": their tanh is a Box action, and exploring adds noise.
    - "squashed": they are a Gaussian's parameters, and the tanh of a sample is a Box action. Any discrete parts of a
      Dict or a Tuple are sampled.
    """

    policy: PolicyKind = "sampled"
    _: KW_ONLY

    value: bool = False
    """Whether it has a value head, whose output is `vf_preds`."""

    layer_norm: bool = False
    """Normalise the output of each built-in hidden layer, before its activation (Ba et al. 2016). A `model.tokenizer`
    keeps its own layers, and `rl_module` is refused."""

    atoms: int = 1
    """Above 1, a greedy actor gives each action's distribution of returns over this many values, as `atom_logp`."""

    support: tuple[float, float] | None = None
    """The lowest and the highest of those values."""

    weight_noise: float | None = None
    """The starting size of learned noise on the heads' weights (Fortunato et al. 2018)."""

    overshoot: float = 0.0
    """Lets a deterministic or squashed action reach its bounds: it is `clip((1 + overshoot) tanh(x), -1, 1)`."""


@dataclass(frozen=True)
class Critics(Part):
    """`count` Q-functions on one encoder: the part named "critic". They have memory if the actor has."""

    count: int = 1
    _: KW_ONLY

    batch_norm: bool = False
    """Normalise the input of each of their layers, and of the actor's head, by the batch (Ioffe 2017)."""


@dataclass(frozen=True)
class StateValue(Part):
    """A value `V(s)` beside `Critics`: one more head on their encoder, with their layers, which takes no action.

    So it sees and remembers what they do, and its loss trains that encoder too.
    """


@dataclass(frozen=True)
class ColumnValue(Part):
    """The value that an extra column would have if it were the reward, such as a cost's. It is scaled as rewards are.

    Beside `Critics` it is one more Q-function on their encoder. Otherwise it is one more head on the layers of the
    actor's value. So it sees and remembers what they do, and its loss trains those layers too. With an `rl_module`,
    whose layers are its own, it reads the observation.

    A batch has the column's scaled "reward" under `["valued"][column]`, or without replay the "advantage" and
    "value_target" that `columns` gives it. `["units"]` has what each such column and the "reward" were divided by.
    """

    column: str


@dataclass(frozen=True)
class Coefficient:
    """A number that `after_update` tunes. The loss finds it in `update.coefficients`, and results show it."""

    initial: float


Parts = dict[str, Part | Coefficient]


def heads_for(actor: Actor, critics: Critics | None) -> Heads:
    """What is stored of the two with a policy, so that it loads without its algorithm."""
    return Heads(
        policy=actor.policy,
        value=actor.value,
        critics=critics.count if critics else 0,
        atoms=actor.atoms,
        support=actor.support,
        weight_noise=actor.weight_noise,
        batch_norm=critics.batch_norm if critics else False,
        layer_norm=actor.layer_norm,
        overshoot=actor.overshoot,
    )
