"""Finds out what kind of callable is being marked, and so when the work of a call is done."""

from __future__ import annotations

import sys
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from types import CodeType, FunctionType, MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._native import Nature

# The flags of a generator, a coroutine and an async generator. `inspect` takes longer to import than all of this package.
_RESUMABLE = 0x20 | 0x80 | 0x200

# All the functions that one of these decorators makes share their code.
_MANAGERS = (contextmanager(iter).__code__, asynccontextmanager(aiter).__code__)

# A chain of `__wrapped__` may be a circle.
_MOST_LAYERS = 64


def nature_of(function: Callable[..., Any]) -> Nature:
    """One of these:

    - `resumable`: a call only makes a generator, a coroutine or an async generator.
    - `delegating`: it wraps such a function, and probably returns what that makes, after some work of its own.
    - `manager`: it is, or wraps, a function from `contextmanager` or `asynccontextmanager`.
    - `plain`: a call does its work, unless it turns out to return an awaitable.
    """
    layer: Any = function
    is_outermost = True
    for _ in range(_MOST_LAYERS):
        layer = _called(layer)
        runs = _called(layer.__call__) if code_of(type(layer).__call__) else layer
        code = code_of(runs)
        if code in _MANAGERS:
            return "manager"
        if code and code.co_flags & _RESUMABLE:
            return "resumable" if is_outermost and type(runs) is FunctionType else "delegating"
        layer = getattr(runs, "__wrapped__", None) or getattr(layer, "__wrapped__", None)
        if not callable(layer):
            break
        is_outermost = False
    return "plain"


def code_of(function: object) -> CodeType | None:
    code = getattr(_called(function), "__code__", None)
    return code if type(code) is CodeType else None


def name_of(function: object) -> str:
    called = _called(function)
    name = getattr(called, "__name__", None)
    return name if isinstance(name, str) else type(called).__name__


def binds(function: object) -> bool:
    """Whether it becomes a method in a class."""
    kind = type(function)
    if kind is MethodType or (issubclass(kind, partial) and sys.version_info < (3, 14)):
        return False
    return hasattr(kind, "__get__")


def is_wrapper(function: object) -> bool:
    """`isinstance` would get the answer for the function inside."""
    return type(function).__module__ == "tickline" and hasattr(function, "_tickline_original")


def _called(function: Any) -> Any:
    """Looks through what only passes a call on."""
    while True:
        if type(function) is partial:
            function = function.func
        elif type(function) is MethodType:
            function = function.__func__
        elif is_wrapper(function):
            function = function._tickline_original
        else:
            return function
