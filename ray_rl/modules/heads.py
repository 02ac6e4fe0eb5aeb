"""What is stored of an algorithm's actor and critics with a policy, so that it loads without the algorithm."""

from dataclasses import dataclass
from typing import Any, Literal

PolicyKind = Literal["sampled", "greedy", "deterministic", "squashed"]


@dataclass(frozen=True)
class Heads:
    """`Actor` and `Critics`, which an algorithm declares, explain the fields."""

    policy: PolicyKind = "sampled"
    value: bool = True
    critics: int = 0
    atoms: int = 1
    support: tuple[float, float] | None = None
    weight_noise: float | None = None
    batch_norm: bool = False
    layer_norm: bool = False
    overshoot: float = 0.0

    @property
    def on_policy(self) -> bool:
        return self == Heads()

    def settings(self) -> dict[str, Any]:
        """The built-in algorithms' settings that lead to these heads."""
        if self.policy != "greedy":
            return {"twin_q": self.critics > 1, "action_overshoot": self.overshoot} if self.critics else {}
        support = dict(zip(("v_min", "v_max"), self.support or (), strict=False))
        noise = {"noisy": True, "sigma0": self.weight_noise} if self.weight_noise else {"noisy": False}
        return {"dueling": self.value, "num_atoms": self.atoms, **support, **noise}
