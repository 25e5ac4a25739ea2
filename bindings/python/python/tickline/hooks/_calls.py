"""A call of a hooked function, as handlers see it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

Function = Callable[..., Any]


@cache
def _binder(function: Function) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """`Signature.bind` takes over a microsecond, so it is kept for functions with `*args` or `**kwargs`."""
    signature = inspect.signature(function)
    parameters = signature.parameters.values()

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    if any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in parameters):
        return bind
    names = [one.name for one in parameters if one.kind != one.KEYWORD_ONLY]
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    return lambda args, kwargs: {**defaults, **dict(zip(names, args, strict=False)), **kwargs}


def arguments_of(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By their parameters' names, defaults included."""
    try:
        return _binder(function)(args, kwargs)
    except (TypeError, ValueError):
        return {}


class Call:
    """One call of a hooked function, as a handler sees it. The native wrapper makes it, and fills its slots."""

    __slots__ = ("__dict__", "args", "kwargs", "return_value", "this")

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    this: Any
    """The first argument: a method's object."""
    return_value: Any
    """None until the function has returned."""
    on_item: Callable[[Any], object] | None = None
    """A handler may set it, to be shown each item that a generator or an async generator gives."""

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments by their parameters' names, defaults included."""
        return arguments_of(self.function, self.args, self.kwargs)


def call_type(function: Function) -> type[Call]:
    return type("Call", (Call,), {"__slots__": (), "function": staticmethod(function)})
