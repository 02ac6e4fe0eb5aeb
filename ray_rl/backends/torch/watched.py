"""Compiled gradient steps that run a user's algorithm, core or tokenizer, for as long as that is safe.

A program repeats torch's kernels and nothing else. So the code must not branch on its arrays, draw random numbers,
keep count of anything, or read a Python value that changes.
"""

from collections.abc import Callable, Hashable

import torch

from ray_rl.backends.base import Backend, Calls, PythonState, UpdateLoop, UpdateStep, signature_of
from ray_rl.backends.torch.compiler import NotCompilable
from ray_rl.backends.torch.loop import CompiledLoop
from ray_rl.backends.torch.program import require_same_step
from ray_rl.core import Tree, tree
from ray_rl.core.errors import warn_once


class WatchedLoop(CompiledLoop):
    """Each program is checked on a second batch too, and the Python values before every run of steps."""

    def __init__(self, ops: Backend, step: UpdateStep, reads: PythonState, *, one_thread: bool) -> None:
        super().__init__(ops, step, one_thread=one_thread)
        self._reads = reads
        self._values = reads()
        self._confirmed = set[Hashable]()
        self.safe = True

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        self._watch()
        if not self.safe:
            return UpdateLoop.__call__(self, carry, calls)
        return super().__call__(carry, calls)

    def _advance(self, arrays: Tree, options: Hashable) -> Callable[[], Tree]:
        key = signature_of((arrays, options))
        if not self.safe:
            return self._keep(*self._uncompiled(arrays, options))
        if key in self._confirmed:
            return super()._advance(arrays, options)
        if program := self.programs.get(key):
            self._confirmed.add(key)
            expected = tree.apply(torch.clone, self._uncompiled(arrays, options))
            before = tree.apply(torch.clone, self._carry)
            compiled_outputs = program.run(arrays).tensors
            try:
                require_same_step(before, expected, (self._carry, compiled_outputs))
            except NotCompilable as problem:
                self._give_up(key, problem)
            outputs = self._keep(*expected)
        else:
            outputs = super()._advance(arrays, options)
        self._watch()
        return outputs

    def _watch(self) -> None:
        if not self.safe:
            return
        for key, value in self._reads().items():
            if self._values.setdefault(key, value) != value:
                _, _, name = key.partition(" ")
                self._give_up(None, NotCompilable(f"{name!r} has changed"))

    def _give_up(self, key: Hashable, problem: NotCompilable) -> None:
        if self.safe:
            warn_once(f"Your algorithm, core or tokenizer cannot be compiled, so updates are slower: {problem}.")
        self.safe = False
        self.programs[key] = None
