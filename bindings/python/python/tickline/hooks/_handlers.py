"""Runs a hook's handler around a call. A handler only watches: nothing that it does or raises reaches the program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from .._native import Call
from .._wrapping import Handled, wrap
from ._calls import Function, arguments_of
from ._problems import HookError

if TYPE_CHECKING:
    from .._wrapping import Args, Kwargs

Fail = Callable[[Exception], None]


def handled(function: Function, handler: Any, fail: Fail) -> Function:
    """What to call in the function's place. It hands `fail` each exception of the handler's own."""
    if not callable(handler):
        raise HookError("it is not a function")
    if inspect.isasyncgenfunction(handler):
        raise HookError("a handler cannot be an async generator")
    if not inspect.isgeneratorfunction(handler) and (
        hasattr(handler, "__enter__") or inspect.isgeneratorfunction(inspect.unwrap(handler))
    ):
        handler = partial(_within, handler)
    if inspect.isgeneratorfunction(handler):
        return wrap(function, Handled(handler, partial(arguments_of, function), fail, partial(_interrupt, fail)))
    if inspect.iscoroutinefunction(function):
        return partial(_start_async_wrapper, function, handler, fail)
    if inspect.iscoroutinefunction(handler):
        raise HookError("it is async and the function is not")
    return partial(_run_wrapper, function, handler, fail)


def _within(make_manager: Function, call: Call) -> Iterator[None]:
    with make_manager(call):
        yield


def _interrupt(fail: Fail, handler: Generator[None, None, None], error: BaseException | None) -> None:
    """The handler sees the function's exception, and can neither swallow nor replace it."""
    traceback = None if error is None else error.__traceback__
    try:
        if error is not None:
            handler.throw(error)
        handler.close()
        raise HookError("it yields more than once")
    except BaseException as raised:
        # Python turns a StopIteration that leaves a generator into a RuntimeError.
        if raised is error or isinstance(raised, StopIteration) or (error is not None and raised.__cause__ is error):
            return
        if not isinstance(raised, Exception):
            raise
        fail(raised)
    finally:
        if error is not None:
            error.__traceback__ = traceback


class _Original:
    """What a wrapping handler gets for the function. It runs once, with the caller's arguments, whatever is asked."""

    def __init__(self, function: Function, args: Args, kwargs: Kwargs) -> None:
        self._function = function
        self._args = args
        self._kwargs = kwargs
        self._has_run = False
        self._value: Any = None
        self.error: BaseException | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    @property
    def __wrapped__(self) -> Function:
        return self._function

    def __call__(self, /, *_args: object, **_kwargs: object) -> Any:
        if not self._has_run:
            with self._running():
                self._value = self._function(*self._args, **self._kwargs)
        return self._outcome()

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._has_run = True
        try:
            yield
        except BaseException as error:  # noqa: BLE001
            self.error = error

    def _outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self._value


class _AsyncOriginal(_Original):
    async def __call__(self, /, *_args: object, **_kwargs: object) -> Any:
        if not self._has_run:
            with self._running():
                self._value = await self._function(*self._args, **self._kwargs)
        return self._outcome()


def _run_wrapper(function: Function, handler: Function, fail: Fail, /, *args: Any, **kwargs: Any) -> Any:
    original = _Original(function, args, kwargs)
    with _guarding(original, fail):
        handler(original, *args, **kwargs)
    return original()


def _start_async_wrapper(function: Function, handler: Function, fail: Fail, /, *args: Any, **kwargs: Any) -> Any:
    async def run() -> Any:
        original = _AsyncOriginal(function, args, kwargs)
        with _guarding(original, fail):
            if inspect.isawaitable(pending := handler(original, *args, **kwargs)):
                await pending
        return await original()

    # asyncio names a task by its coroutine.
    run.__qualname__ = getattr(function, "__qualname__", run.__qualname__)
    return run()


@contextmanager
def _guarding(original: _Original, fail: Fail) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        if error is not original.error:
            fail(error)
