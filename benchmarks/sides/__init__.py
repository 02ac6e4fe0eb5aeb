"""One module for each library. Its `start` yields a function that runs an iteration and gives the `Totals` so far."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple


class Totals(NamedTuple):
    env_steps: int
    optimizer_steps: int  # of whichever optimiser took the most
    samples: int  # agent steps that went through the loss, without padding
    result: dict[str, Any] | None = None  # ray_rl's, of the last iteration


Iterate = Callable[[], Totals]


class Work:
    """Counts what a library really does, from inside it."""

    def __init__(self) -> None:
        self.steps: Counter[int] = Counter()
        self.samples = 0

    def watch_torch_optimizers(self) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(lambda optimizer, *_: self.steps.update([id(optimizer)]))

    def watch(self, owner: Any, method: str, samples: Callable[..., int]) -> None:
        """`samples` gets what the method returned, and then its arguments."""
        original = getattr(owner, method)

        @wraps(original)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            returned = original(*arguments, **keywords)
            self.samples += int(samples(returned, *arguments, **keywords))
            return returned

        setattr(owner, method, watched)

    def totals(self, env_steps: float) -> Totals:
        return Totals(int(env_steps), max(self.steps.values(), default=0), self.samples)
