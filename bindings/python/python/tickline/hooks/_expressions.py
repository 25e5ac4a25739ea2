"""The expressions of `attributes`: compiled to stages that can read a call's values and do nothing else."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import islice
from numbers import Number
from operator import attrgetter
from pathlib import PurePath
from typing import Any

from .._wrapping import Expression
from ._calls import Function, arguments_of
from ._problems import HookError

_RETURN = "_tickline_return"
_NOT_PYTHON = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?<![.\w])return\b|\|\s*attr\s+(?P<name>[\w.]+)"""
)
_MOST_ITEMS = 64
_MOST_DEPTH = 2
_DESCRIPTIONS = {"torch.dtype", "torch.device", "numpy.bool", "numpy.bool_", "uuid.UUID"}


def parse(text: str, function: Function) -> Expression:
    """For calls of `function`. Raises HookError for what is not an expression of ours."""

    def as_python(match: re.Match[str]) -> str:
        return match["text"] or (f"| attr({match['name']!r})" if match["name"] else _RETURN)

    try:
        return _compile(ast.parse(f"({_NOT_PYTHON.sub(as_python, text)}\n)", mode="eval").body, function)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise HookError(getattr(error, "msg", str(error))) from None


def as_field(value: object) -> object:
    """Gives shapes, dtypes and the like as text, where a span would record only their type."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | Number) or getattr(type(value), "__module__", "") == "numpy":
        return value
    return _text(value)


def _compile(node: ast.expr | None, function: Function) -> Expression:
    def then(subject: ast.expr, stage: Callable[..., Any], *operands: ast.expr | None) -> Expression:
        first = _compile(subject, function)
        return first._replace(stages=(*first.stages, (stage, *(_compile(it, function) for it in operands))))

    match node:
        case None:
            return _constant(None)
        case ast.Constant(value=constant):
            return _constant(constant)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return _constant(-number)
        case ast.Name(id=name):
            return _variable(_public(name), function)
        case ast.Attribute(value=owner, attr=name):
            return then(owner, attrgetter(_public(name)))
        case ast.Subscript(value=ast.Name(id="args"), slice=ast.Constant(value=int(position))) if (
            "args" not in _parameters(function)
        ):
            return Expression(position, None, lambda args, _: args[position])
        case ast.Subscript(value=container, slice=ast.Slice(lower=lower, upper=upper, step=step)):
            return then(container, _part, lower, upper, step)
        case ast.Subscript(value=container, slice=index):
            return then(container, _item, index)
        case ast.Call(func=ast.Name(id=name), args=[subject, *rest], keywords=[]):
            return then(subject, _function(name, rest))
        case ast.BinOp(left=subject, op=ast.BitOr(), right=ast.Name(id=name)):
            return then(subject, _function(name, []))
        case ast.BinOp(left=subject, op=ast.BitOr(), right=ast.Call(func=ast.Name(id=name), args=rest, keywords=[])):
            return then(subject, _function(name, rest))
    raise HookError(f"`{ast.unparse(node).replace(_RETURN, 'return')}` is not allowed; {_ALLOWED}")


def _public(name: str) -> str:
    if any(part.startswith("__") for part in name.split(".")):
        raise HookError(f"`{name}` is not allowed: a name may not begin with two underscores")
    return name


def _constant(value: object) -> Expression:
    return Expression(None, None, lambda _args, _kwargs: value)


def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _variable(name: str, function: Function) -> Expression:
    def missing(_args: object, _kwargs: object) -> Any:
        raise HookError(f"the function has no parameter `{name}`")

    parameters = _parameters(function)
    if name == _RETURN:
        return Expression(None, None, None)
    if (parameter := parameters.get(name)) is None:
        return _BUILT_IN.get(name) or Expression(None, name, missing)
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return Expression(None, None, lambda args, kwargs: arguments_of(function, args, kwargs).get(name))
    position = None if parameter.kind == parameter.KEYWORD_ONLY else list(parameters).index(name)
    default = None if parameter.default is parameter.empty else parameter.default
    return _constant(default)._replace(position=position, keyword=name)


def _function(name: str, arguments: list[ast.expr]) -> Callable[[Any], Any]:
    match name, arguments:
        case "attr", [ast.Constant(value=str(attribute))]:
            return attrgetter(_public(attribute))
        case _, [] if name in _FUNCTIONS:
            return _FUNCTIONS[name]
    raise HookError(f"`{name}` cannot be called like this; {_ALLOWED}")


def _item(container: Any, index: Any) -> Any:
    if type(container) in (list, tuple) and type(index) is int:
        return container[index]
    _on_host(index)
    # Looking a missing key up would add it to a defaultdict.
    if isinstance(container, Mapping) and index not in container:
        raise HookError("there is no such key")
    return container[index]


def _part(container: Any, *bounds: object) -> Any:
    if isinstance(container, Mapping):
        raise HookError("a mapping has no slices")
    return container[slice(*map(_on_host, bounds))]


def _is_on_host(value: object) -> bool:
    """Whether converting it is known not to touch a tensor."""
    if value is None or isinstance(value, str | bytes | Number | Enum | PurePath):
        return True
    kind = type(value)
    return f"{kind.__module__}.{kind.__name__}" in _DESCRIPTIONS or kind.__module__ == "numpy.dtypes"


def _on_host(value: Any) -> Any:
    if not _is_on_host(value):
        raise HookError(f"a {type(value).__name__} is not converted, since that may wait for the device")
    return value


def _truth(value: object) -> bool:
    return bool(_on_host(value) if hasattr(type(value), "__bool__") else value)


def _text(value: object, depth: int = 0) -> str:
    """As `str` gives it, except that what is not known to be on the host shows as its type's name."""
    if _is_on_host(value):
        return str(value)
    if depth == _MOST_DEPTH:
        return type(value).__name__
    if isinstance(value, list | tuple):
        return f"[{_listed((_text(item, depth + 1) for item in value[:_MOST_ITEMS]), len(value))}]"
    if isinstance(value, dict):
        pairs = list(islice(value.items(), _MOST_ITEMS))
        texts = (f"{_quoted(key, depth + 1)}: {_quoted(item, depth + 1)}" for key, item in pairs)
        return f"{{{_listed(texts, len(value))}}}"
    if isinstance(value, set | frozenset):
        items = list(islice(value, _MOST_ITEMS))
        return f"{{{_listed((_quoted(item, depth + 1) for item in items), len(value))}}}" if items else "set()"
    return type(value).__name__


def _quoted(value: object, depth: int) -> str:
    return repr(value) if type(value) is str else _text(value, depth)


def _listed(texts: Iterable[str], count: int) -> str:
    return ", ".join(texts) + (", …" if count > _MOST_ITEMS else "")


_BUILT_IN = {
    "this": _constant(None)._replace(position=0),
    "self": _constant(None)._replace(position=0),
    "args": Expression(None, None, lambda args, _: args),
    "kwargs": Expression(None, None, lambda _, kwargs: kwargs),
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "len": len,
    "str": _text,
    "int": lambda value: int(_on_host(value)),
    "float": lambda value: float(_on_host(value)),
    "bool": _truth,
}
_ALLOWED = f"there are names, `.name`, `[index]`, {', '.join(_FUNCTIONS)} and attr"
