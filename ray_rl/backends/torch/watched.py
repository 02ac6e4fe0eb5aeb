"""Recorded gradient steps that run a user's core or tokenizer, for as long as that is safe.

A recording repeats torch's kernels and nothing else. So the code must not branch on its arrays, draw random numbers,
keep count of anything, or read a Python value that changes.
"""

from collections.abc import Callable, Hashable

import torch

from ray_rl.backends.base import Backend, Calls, PythonState, UpdateLoop, UpdateStep, signature_of
from ray_rl.backends.torch.loop import RecordedLoop, require_same_step
from ray_rl.backends.torch.recording import Unrepeatable
from ray_rl.core import Tree, tree
from ray_rl.core.errors import warn_once


class WatchedLoop(RecordedLoop):
    """Each program is checked on a second batch too, and the Python values before every run of steps."""

    def __init__(self, ops: Backend, step: UpdateStep, reads: PythonState, *, one_thread: bool) -> None:
        super().__init__(ops, step, one_thread=one_thread)
        self._reads, self._values, self._confirmed = reads, reads(), set[Hashable]()
        self.safe = True

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        self._watch()
        return super().__call__(carry, calls) if self.safe else UpdateLoop.__call__(self, carry, calls)

    def _advance(self, arrays: Tree, options: Hashable) -> Callable[[], Tree]:
        key = signature_of((arrays, options))
        if not self.safe:
            return self._keep(*self._unrecorded(arrays, options))
        if key in self._confirmed:
            return super()._advance(arrays, options)
        if program := self.programs.get(key):
            self._confirmed.add(key)
            before, expected = tree.apply(torch.clone, (self._carry, self._unrecorded(arrays, options)))
            try:
                require_same_step(before, expected, (self._carry, program.run(arrays).tensors))
            except Unrepeatable as problem:
                self._give_up(key, problem)
            outputs = self._keep(*expected)
        else:
            outputs = super()._advance(arrays, options)
        self._watch()
        return outputs

    def _watch(self) -> None:
        for name, value in self._reads().items() if self.safe else ():
            if self._values.setdefault(name, value) != value:
                self._give_up(None, Unrepeatable(f"{name.partition(' ')[2]!r} has changed"))

    def _give_up(self, key: Hashable, problem: Unrepeatable) -> None:
        if self.safe:
            warn_once(f"Your core or tokenizer cannot be recorded, so updates are slower: {problem}.")
        self.safe, self.programs[key] = False, None
