"""Places in which a user's own module may keep a number that a loss reads."""

from collections import deque

import torch

_KEPT = [0.0]


def kept():
    return _KEPT[0]


class Private:
    def get(self):
        return self._value

    def put(self, value):
        self._value = value


class InSlot:
    __slots__ = ("value",)

    def get(self):
        return self.value

    def put(self, value):
        self.value = value


class InClass:
    value = 0.0

    def get(self):
        return self.value

    def put(self, value):
        InClass.value = value


class InGlobal:
    def get(self):
        return _KEPT[0]

    def put(self, value):
        _KEPT[0] = value


class InDeque:
    def __init__(self):
        self.values = deque(maxlen=1)

    def get(self):
        return self.values[-1]

    def put(self, value):
        self.values.append(value)


class InTensor:
    def __init__(self):
        self.value = torch.zeros(())

    def get(self):
        return 2 * self.value - self.value

    def put(self, value):
        self.value.fill_(value)
