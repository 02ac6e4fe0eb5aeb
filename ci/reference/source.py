"""What the source says of a class or a function."""

import ast
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ci.reference.markdown import from_docstring


def docstring(thing: Any) -> str:
    """Its own docstring, and never one that it inherits or that `dataclass` makes up."""
    text = ast.get_docstring(_definition(thing)) if isinstance(thing, type) else thing.__doc__
    return from_docstring(inspect.cleandoc(text or ""))


def attribute_docstrings(cls: type) -> dict[str, str]:
    """The strings that follow an assignment in the class's body, or one to `self` in its constructor."""
    body = _definition(cls).body
    statements = list(body)
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            statements += node.body
    found = {}
    for statement, following in pairwise(statements):
        name = _assigned_name(statement)
        if name and isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
            found[name] = from_docstring(inspect.cleandoc(following.value.value))
    return found


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that a caller gives, without their annotations."""
    declared = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in declared if each.name not in ("self", "cls")]


def call(name: str, function: Callable[..., Any]) -> str:
    return f"{name}{inspect.Signature(parameters(function))}".replace("'", '"')


def _definition(cls: type) -> ast.ClassDef:
    return ast.parse(inspect.getsource(cls)).body[0]


def _assigned_name(statement: ast.AST) -> str | None:
    if isinstance(statement, ast.AnnAssign):
        return ast.unparse(statement.target).removeprefix("self.")
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0]).removeprefix("self.")
    return None
