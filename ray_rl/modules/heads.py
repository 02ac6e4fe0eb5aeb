"""The outputs that an algorithm needs from a network."""

from dataclasses import dataclass
from typing import Any, Literal

from ray_rl.config.model import ModelSettings


@dataclass(frozen=True)
class Heads:
    """A declaration of a network's outputs. `policy` says how `action_dist_inputs` becomes an action.

    sampled        they are a distribution's parameters
    greedy         they rank Discrete actions; exploring takes a random one now and then
    deterministic  their tanh is a Box action; exploring adds noise
    squashed       they are a Gaussian's parameters, and the tanh of a sample is a Box action
    """

    policy: Literal["sampled", "greedy", "deterministic", "squashed"] = "sampled"
    value: bool = True  # the module returns "vf_preds"
    critics: int = 0  # Q-functions beside the module
    atoms: int = 1  # above 1, a greedy policy learns each action's distribution of returns over this many values
    support: tuple[float, float] | None = None  # the lowest and the highest of those values
    weight_noise: float | None = None  # if given, the heads learn how much noise to put on their weights, from this
    batch_norm: bool = False  # the input of each layer of the policy's head and of the critics is normalised

    @property
    def on_policy(self) -> bool:
        return self == Heads()

    def settings(self) -> dict[str, Any]:
        """The built-in algorithms' settings that lead to these heads."""
        if self.policy != "greedy":
            return {"twin_q": self.critics > 1} if self.critics else {}
        support = dict(zip(("v_min", "v_max"), self.support or (), strict=False))
        noise = {"noisy": True, "sigma0": self.weight_noise} if self.weight_noise else {"noisy": False}
        return {"dueling": self.value, "num_atoms": self.atoms, **support, **noise}

    def sizes(self, model: ModelSettings, *, images: bool) -> dict[str, Any]:
        """Defaults for the layer settings that `model` leaves out."""
        wide = images or not self.on_policy
        hiddens = [512] if images else [256] if wide else [64, 64]
        defaults = {
            "fcnet_hiddens": hiddens,
            "fcnet_activation": "relu" if wide else "tanh",
            "head_fcnet_hiddens": [] if self.on_policy or model.fcnet_hiddens is not None else [256],
            "vf_share_layers": (images and not model.critic_settings) or not self.on_policy,
        }
        if self.batch_norm and not (images or model.recurrent or model.tokenizer) and model.fcnet_hiddens is None:
            defaults |= {"fcnet_hiddens": [], "head_fcnet_hiddens": [256, 256]}  # so that every layer is normalised
        return {name: value for name, value in defaults.items() if getattr(model, name) is None}
