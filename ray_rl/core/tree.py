"""Nested dicts and tuples of arrays. These run on every env step, so they know only those two containers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Tree = Any
_BRANCHES = (dict, tuple)


def apply(fn: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`fn` on each leaf of `tree` and the matching leaves of `others`."""
    if not others:
        return _map(fn, tree)
    if isinstance(tree, dict):
        return {key: apply(fn, value, *[other[key] for other in others]) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple([apply(fn, *values) for values in zip(tree, *others, strict=True)])
    return fn(tree, *others)


def _map(fn: Callable[[Any], Any], tree: Tree) -> Tree:
    """`apply` for one tree. A comprehension, or a call of this for each leaf, would double its cost."""
    if isinstance(tree, dict):
        mapped = {}
        for key, value in tree.items():
            mapped[key] = _map(fn, value) if isinstance(value, _BRANCHES) else fn(value)
        return mapped
    if isinstance(tree, tuple):
        return tuple([_map(fn, value) for value in tree])
    return fn(tree)


def leaves(tree: Tree) -> list[Any]:
    if not isinstance(tree, _BRANCHES):
        return [tree]
    found = []
    branches = tree.values() if isinstance(tree, dict) else tree
    for branch in branches:
        if isinstance(branch, _BRANCHES):
            found += leaves(branch)
        else:
            found.append(branch)
    return found


def from_leaves(like: Tree, values: Iterable[Any]) -> Tree:
    """The inverse of `leaves`."""
    remaining = iter(values)
    return apply(lambda _: next(remaining), like)


def flatten(tree: Tree, prefix: str = "") -> dict[str, Any]:
    """The leaves by path: `{"a": {"b": x}}` becomes `{"a/b": x}`."""
    if not isinstance(tree, _BRANCHES):
        return {prefix: tree}
    flat: dict[str, Any] = {}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, value in branches:
        flat |= flatten(value, f"{prefix}/{key}" if prefix else str(key))
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`, for dicts with string keys."""
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree


def merge(base: Mapping[Any, Any], changes: Mapping[Any, Any]) -> dict[Any, Any]:
    """`base` with `changes` laid over it, dict within dict."""
    merged = dict(base)
    for key, value in changes.items():
        if _nests(value) and _nests(merged.get(key)):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged


def _nests(value: Any) -> bool:
    """Gymnasium's Dict space is a mapping too, but it is one value."""
    return isinstance(value, Mapping) and not hasattr(type(value), "sample")


def select(tree: Tree, index: Any) -> Tree:
    """`leaf[index]` for each leaf."""
    return apply(lambda leaf: leaf[index], tree)


def assign(tree: Tree, index: Any, values: Tree) -> None:
    """`leaf[index] = value` for each leaf."""
    if isinstance(tree, dict):
        for key, branch in tree.items():
            assign(branch, index, values[key])
    elif isinstance(tree, tuple):
        for branch, value in zip(tree, values, strict=True):
            assign(branch, index, value)
    else:
        tree[index] = values
