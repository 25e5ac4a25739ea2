"""The expressions of `attributes`: parsed into closures that can read a call's values and do nothing else."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import islice
from numbers import Number
from operator import attrgetter
from pathlib import PurePath
from typing import Any

from ._calls import Call
from ._problems import HookError

Expression = Callable[[Call], Any]

_RETURN = "_tickline_return"
_NOT_PYTHON = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?<![.\w])return\b|\|\s*attr\s+(?P<name>[\w.]+)"""
)
_MOST_ITEMS = 64
_MOST_DEPTH = 2
_DESCRIPTIONS = {"torch.dtype", "torch.device", "numpy.bool", "numpy.bool_", "uuid.UUID"}


def parse(text: str) -> Expression:
    """Raises HookError for what is not an expression of ours."""

    def as_python(match: re.Match[str]) -> str:
        return match["text"] or (f"| attr({match['name']!r})" if match["name"] else _RETURN)

    try:
        return _compile(ast.parse(f"({_NOT_PYTHON.sub(as_python, text)}\n)", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise HookError(getattr(error, "msg", str(error))) from None


def as_field(value: object) -> object:
    """Gives shapes, dtypes and the like as text, where a span would record only their type."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | Number) or getattr(type(value), "__module__", "") == "numpy":
        return value
    return _text(value)


def _compile(node: ast.expr | None) -> Expression:
    match node:
        case None:
            return lambda call: None
        case ast.Constant(value=constant):
            return lambda call: constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return lambda call: -number
        case ast.Name(id=name):
            return _variable(_public(name))
        case ast.Attribute(value=owner, attr=name):
            return _then(owner, attrgetter(_public(name)))
        case ast.Subscript(value=container, slice=index):
            read_container, read_index = _compile(container), _compile(index)
            return lambda call: _item(read_container(call), read_index(call))
        case ast.Slice(lower=lower, upper=upper, step=step):
            bounds = [_compile(it) for it in (lower, upper, step)]
            return lambda call: slice(*(_on_host(bound(call)) for bound in bounds))
        case ast.Call(func=ast.Name(id=name), args=[subject, *rest], keywords=[]):
            return _then(subject, _function(name, rest))
        case ast.BinOp(left=subject, op=ast.BitOr(), right=ast.Name(id=name)):
            return _then(subject, _function(name, []))
        case ast.BinOp(left=subject, op=ast.BitOr(), right=ast.Call(func=ast.Name(id=name), args=rest, keywords=[])):
            return _then(subject, _function(name, rest))
    raise HookError(f"`{ast.unparse(node).replace(_RETURN, 'return')}` is not allowed; {_ALLOWED}")


def _public(name: str) -> str:
    if any(part.startswith("__") for part in name.split(".")):
        raise HookError(f"`{name}` is not allowed: a name may not begin with two underscores")
    return name


def _variable(name: str) -> Expression:
    if name == _RETURN:
        return attrgetter("return_value")
    fallback = {"this": "this", "self": "this", "args": "args", "kwargs": "kwargs"}.get(name)

    def read(call: Call) -> Any:
        if name in call.arguments:
            return call.arguments[name]
        if fallback:
            return getattr(call, fallback)
        if name in call.kwargs:
            return call.kwargs[name]
        raise HookError(f"the function has no parameter `{name}`")

    return read


def _then(subject: ast.expr, function: Callable[[Any], Any]) -> Expression:
    read = _compile(subject)
    return lambda call: None if (value := read(call)) is None else function(value)


def _function(name: str, arguments: list[ast.expr]) -> Callable[[Any], Any]:
    match name, arguments:
        case "attr", [ast.Constant(value=str(attribute))]:
            return attrgetter(_public(attribute))
        case _, [] if name in _FUNCTIONS:
            return _FUNCTIONS[name]
    raise HookError(f"`{name}` cannot be called like this; {_ALLOWED}")


def _item(container: Any, index: object) -> Any:
    if container is None:
        return None
    if not isinstance(index, slice):
        _on_host(index)
    # Looking a missing key up would add it to a defaultdict.
    if isinstance(container, Mapping) and index not in container:
        raise HookError("there is no such key")
    return container[index]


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


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "len": len,
    "str": _text,
    "int": lambda value: int(_on_host(value)),
    "float": lambda value: float(_on_host(value)),
    "bool": _truth,
}
_ALLOWED = f"there are names, `.name`, `[index]`, {', '.join(_FUNCTIONS)} and attr"
