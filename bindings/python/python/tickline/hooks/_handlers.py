"""Runs a hook's handler around a call. A handler only watches: nothing that it does or raises reaches the program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from .._wrapping import Handled, wrap
from ._calls import Call, Function
from ._problems import HookError

if TYPE_CHECKING:
    from .._wrapping import Args, End, Kwargs

Fail = Callable[[Exception], None]


def handled(function: Function, handler: Any, fail: Fail) -> Function:
    """What to call in the function's place. It hands `fail` each exception of the handler's own."""
    if not callable(handler):
        raise HookError("it is not a function")
    if inspect.isasyncgenfunction(handler):
        raise HookError("a handler cannot be an async generator")
    if inspect.isgeneratorfunction(handler):
        handler = contextmanager(handler)
    if hasattr(handler, "__enter__") or inspect.isgeneratorfunction(inspect.unwrap(handler)):
        return wrap(function, Handled(partial(_enter, function, handler, fail), always=True))
    if inspect.iscoroutinefunction(function):
        return partial(_start_async_wrapper, function, handler, fail)
    if inspect.iscoroutinefunction(handler):
        raise HookError("it is async and the function is not")
    return partial(_run_wrapper, function, handler, fail)


def _enter(function: Function, handler: Function, fail: Fail, args: Args, kwargs: Kwargs) -> End | None:
    call = Call(function, args, kwargs)
    try:
        manager = handler(call)
        manager.__enter__()
    except Exception as error:  # noqa: BLE001
        fail(error)
        return None

    def leave(returned: object, error: BaseException | None) -> None:
        """The handler sees the function's exception, and can neither swallow nor replace it."""
        call.return_value = returned
        try:
            if error is None:
                manager.__exit__(None, None, None)
            else:
                manager.__exit__(type(error), error, error.__traceback__)
        except Exception as raised:  # noqa: BLE001
            if raised is not error:
                fail(raised)

    return leave


class _Original:
    """What a wrapping handler gets for the function. It runs once, with the caller's arguments, whatever is asked."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._has_run = False
        self._value: Any = None
        self.error: BaseException | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call.function, name)

    @property
    def __wrapped__(self) -> Function:
        return self._call.function

    def __call__(self, /, *_args: object, **_kwargs: object) -> Any:
        if not self._has_run:
            with self._running():
                self._value = self._call.function(*self._call.args, **self._call.kwargs)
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
                self._value = await self._call.function(*self._call.args, **self._call.kwargs)
        return self._outcome()


def _run_wrapper(function: Function, handler: Function, fail: Fail, /, *args: Any, **kwargs: Any) -> Any:
    original = _Original(Call(function, args, kwargs))
    with _guarding(original, fail):
        handler(original, *args, **kwargs)
    return original()


def _start_async_wrapper(function: Function, handler: Function, fail: Fail, /, *args: Any, **kwargs: Any) -> Any:
    async def run() -> Any:
        original = _AsyncOriginal(Call(function, args, kwargs))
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
