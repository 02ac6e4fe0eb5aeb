"""Finds the name that a misspelt one stands for.

Names that merely look alike often mean different things, as `learning_rate` and `learning_starts` do. So names are
compared word by word, and each word must be the same but for one slip of a finger.
"""

import re
from collections.abc import Collection, Iterable

_SHORT_FORMS = {"evaluation": "eval", "frequency": "freq", "length": "len", "coefficient": "coeff", "reward": "return"}
_OFTEN_LEFT_OUT = ("num", "use")  # as a name's first word
_VERSION = re.compile(r"v\d+")


def intended(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is a misspelling of. It may lack sections, as `Pong-v5` lacks `ALE/`."""
    typed = _parts(name)
    candidates = {candidate: _parts(candidate) for candidate in known}
    vocabulary = set()
    for parts in candidates.values():
        for words in parts:
            vocabulary.update(words)
    costs = {}
    for candidate, parts in candidates.items():
        slips = _slips_in_path(typed, parts, vocabulary)
        if slips is not None:
            costs[candidate] = slips, len(parts), candidate.lower() != name.lower()
    return min(costs, key=costs.__getitem__, default=None)


def _parts(name: str) -> list[list[str]]:
    """The words of each part of a path."""
    return [re.findall(r"[^\W_]+", part) for part in name.lower().split("/")]


def _slips_in_path(typed: list[list[str]], parts: list[list[str]], vocabulary: Collection[str]) -> int | None:
    """Each typed section must be among the candidate's, in order."""
    sections = iter(parts[:-1])
    for section in typed[:-1]:
        if not any(_slips(section, each, vocabulary) is not None for each in sections):
            return None
    return _slips(typed[-1], parts[-1], vocabulary)


def _slips(typed: list[str], words: list[str], vocabulary: Collection[str]) -> int | None:
    """How many mistakes turn `words` into `typed`, or None if that is another name."""
    if "".join(typed) == "".join(words):
        return 0
    if sorted(typed) == sorted(words):
        return 1
    if words[1:] == typed and words[0] in _OFTEN_LEFT_OUT:
        return 1
    if len(typed) == 1 and len(words) > 1:
        words = ["".join(words)]
    if len(typed) != len(words):
        return None
    different = [(given, word) for given, word in zip(typed, words, strict=True) if given != word]
    return len(different) if all(_is_slip(given, word, vocabulary) for given, word in different) else None


def _is_slip(typed: str, word: str, vocabulary: Collection[str]) -> bool:
    if _SHORT_FORMS.get(typed, typed) == _SHORT_FORMS.get(word, word) or typed.rstrip("s") == word.rstrip("s"):
        return True
    if _VERSION.fullmatch(typed) and _VERSION.fullmatch(word):
        return True
    if typed in vocabulary:  # it is spelt correctly, and so means something of its own
        return False
    start = _shared_start(typed, word)
    end = _shared_start(typed[start:][::-1], word[start:][::-1])
    extra = typed[start : len(typed) - end]
    lost = word[start : len(word) - end]
    if len(extra) == 2 and extra == lost[::-1]:
        return True
    if start == 0 or len(word) < 3 or not (extra + lost).isalpha():  # cpus is not gpus, nor is beta2 beta1
        return False
    if len(extra + lost) == 1:  # a letter too many or too few
        return True
    return len(extra) == 1 and len(lost) == 1 and len(word) > 3


def _shared_start(one: str, other: str) -> int:
    """How many letters both begin with."""
    shortest = min(len(one), len(other))
    return next((at for at in range(shortest) if one[at] != other[at]), shortest)
