"""Wraps a function in another of the same nature, which hands each call to an interceptor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, update_wrapper
from types import ModuleType
from typing import Any

from .._forwarding import forwarding
from .._imports import when_imported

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


class Interceptor:
    def wants(self, args: tuple[Any, ...]) -> bool:
        """If not, the function is called directly."""
        return True

    def around(self, call: Call) -> AbstractContextManager[object, None]:
        """Covers the whole call: of a coroutine or a generator, all its life."""
        return nullcontext()

    def run(self, call: Call) -> Any:
        return call.function(*call.args, **call.kwargs)


def intercept(function: Function, interceptor: Interceptor) -> Function:
    wants, around, run = interceptor.wants, interceptor.around, interceptor.run

    def plain(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or not wants(args):
            return function(*args, **kwargs)
        with around(call := Call(function, args, kwargs)):
            result = call.return_value = run(call)
        return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if not wants(args):
            return await function(*args, **kwargs)
        with around(call := Call(function, args, kwargs)):
            result = call.return_value = await run(call)
        return result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if _is_compiling() or not wants(args):
            return (yield from function(*args, **kwargs))
        with around(call := Call(function, args, kwargs)):
            result = call.return_value = yield from run(call)
        return result

    @contextmanager
    def begin_async_generator(*args: Any, **kwargs: Any) -> Generator[tuple[Any, Any], None, None]:
        call = Call(function, args, kwargs) if wants(args) else None
        with around(call) if call else nullcontext():
            yield run(call) if call else function(*args, **kwargs), lambda resumption: resumption

    wrapper: Function = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = forwarding(begin_async_generator)
    # torch.compile keeps its results by code object, and gives up on one that has too many.
    wrapper.__code__ = wrapper.__code__.replace()
    return update_wrapper(wrapper, function)


_is_compiling: Callable[[], bool] = bool


def _step_aside_for_torch_compile(torch: ModuleType) -> None:
    global _is_compiling
    _is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", _is_compiling)


when_imported("torch", _step_aside_for_torch_compile)
