"""A call of a hooked function, as handlers and expressions see it."""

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


class Call:
    """One call of a hooked function, as a handler sees it."""

    return_value: Any = None
    """None until the function has returned."""
    _arguments: dict[str, Any] | None = None

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs

    @property
    def this(self) -> Any:
        """The first argument: a method's object."""
        return self.args[0] if self.args else None

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by their parameters' names, defaults included."""
        if self._arguments is None:
            try:
                self._arguments = _binder(self.function)(self.args, self.kwargs)
            except (TypeError, ValueError):
                self._arguments = {}
        return self._arguments
