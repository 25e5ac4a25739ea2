"""The arguments of a hooked call, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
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
