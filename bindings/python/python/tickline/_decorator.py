"""`profile_span`."""

from __future__ import annotations

from contextlib import contextmanager
from functools import cache, partial, update_wrapper
from types import MethodType
from typing import overload

from ._forwarding import forwarding
from ._native import Site
from ._relay import shown_as_relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any, TypeVar

    from ._native import Level

    Function = TypeVar("Function", bound=Callable[..., Any])


# The flags of `inspect`, which takes longer to import than all of this package.
_GENERATOR, _COROUTINE, _ITERABLE_COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200

# Python makes these class or static methods, but only if they are real functions.
_IMPLICITLY_BOUND = ("__init_subclass__", "__class_getitem__", "__new__")

# A site is never freed, and a function inside another is decorated anew at each call of that.
_site = cache(Site)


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

    The span of a coroutine or a generator runs from when it is first resumed until it ends.
    """
    if function is None or isinstance(function, str):
        return partial(profile_span, name=function or name, domain=domain, level=level)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(profile_span(function.__func__, name=name, domain=domain, level=level))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"profile_span decorates a function, not a {type(function).__name__}; put it next to the `def`")

    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    code = getattr(inner, "__code__", None)
    file, line, flags = (code.co_filename, code.co_firstlineno, code.co_flags) if code else ("", 0, 0)
    site = _site(name or getattr(inner, "__name__", type(inner).__name__), domain, level, file, line)
    wrapper = _wrap(site, function, flags)
    if isinstance(function, partial | MethodType) or not hasattr(type(function), "__get__"):
        # What is not a function does not bind to an instance, and must not begin to.
        return update_wrapper(_Unbound(wrapper), function)
    if getattr(function, "__name__", None) in _IMPLICITLY_BOUND:
        return update_wrapper(lambda *args, **kwargs: wrapper(*args, **kwargs), function)
    return wrapper


class _Unbound(partial):  # type: ignore[type-arg]
    """A `partial` binds from Python 3.14 on."""

    def __get__(self, instance: object, owner: type | None = None) -> _Unbound:
        return self


def _wrap(site: Site, function: Callable[..., Any], flags: int) -> Callable[..., Any]:
    if flags & _COROUTINE:
        return update_wrapper(_coroutine(site, function), function)
    if flags & _ASYNC_GENERATOR:
        return update_wrapper(_async_generator(site, function), function)
    driver = update_wrapper(_generator(site, function, flags), function) if flags & _GENERATOR else None
    return shown_as_relay(update_wrapper(site.wrap(function, driver), function), function, driver is not None)


def _coroutine(site: Site, function: Callable[..., Any]) -> Callable[..., Any]:
    async def run(*args: Any, **kwargs: Any) -> Any:
        with site.lane() as lane:
            return await lane.drive(function(*args, **kwargs))

    return run


def _generator(site: Site, function: Callable[..., Any], flags: int) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with site.lane() as lane:
            return (yield from lane.drive(function(*args, **kwargs)))

    run.__code__ = run.__code__.replace(co_flags=run.__code__.co_flags | flags & _ITERABLE_COROUTINE)
    return run


def _async_generator(site: Site, function: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    def begin(*args: Any, **kwargs: Any) -> Generator[tuple[Any, Any], None, None]:
        with site.lane() as lane:
            yield function(*args, **kwargs), lane.drive

    return forwarding(begin)
