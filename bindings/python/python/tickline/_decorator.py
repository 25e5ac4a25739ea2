"""`profile_span`."""

from __future__ import annotations

from functools import partial
from typing import overload

from ._natures import name_of
from ._wrapping import timed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from ._native import Level

    Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def profile_span(
    function: Function, /, *, name: str | None = ..., domain: str = ..., level: Level = ...
) -> Function: ...
@overload
def profile_span(
    function: str | None = ..., /, *, name: str | None = ..., domain: str = ..., level: Level = ...
) -> Callable[[Function], Function]: ...
def profile_span(function: Any = None, /, *, name: str | None = None, domain: str = "", level: Level = "normal") -> Any:
    """Records each call of a function as a span, named after it. No argument is recorded; an exception's type is.

    The span of a coroutine or a generator runs from when it is first resumed until it ends. That of a function which
    returns a coroutine or a future runs until that completes, and that of a `@contextmanager` covers its block.
    """
    if function is None or isinstance(function, str):
        return partial(profile_span, name=function or name, domain=domain, level=level)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(profile_span(function.__func__, name=name, domain=domain, level=level))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"profile_span decorates a function, not a {type(function).__name__}; put it next to the `def`")
    return timed(function, name or name_of(function), domain, level)
