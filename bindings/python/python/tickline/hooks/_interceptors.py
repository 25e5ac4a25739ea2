"""What a hook does at a call: time it, hand it to a handler, or decide whether it is meant."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pkgutil import resolve_name
from types import FrameType, TracebackType
from typing import Any, cast

import tickline

from ._calls import Call, Function, Interceptor, intercept
from ._expressions import as_field
from ._file import Attribute, Hook
from ._problems import HookError, Reporting, describe, report

MOST_FAILURES = 5


def hooked(function: Function, hook: Hook, classes: set[type] | None) -> Function:
    """`classes` limits the hook to their instances."""
    if hook.handler:
        wrapper = intercept(function, _Handled(function, hook, hook.handler))
    elif hook.attributes or hook.device:
        wrapper = intercept(function, _Timer(hook))
    else:
        wrapper = tickline.profile_span(name=hook.name, domain=hook.domain, level=hook.level)(function)
    if hook.caller or classes:
        wrapper = intercept(function, _Filter(wrapper, hook.caller, classes))
    return wrapper


class _Filter(Interceptor):
    def __init__(self, wrapper: Function, caller: str | None, classes: set[type] | None) -> None:
        self._wrapper = wrapper
        self._caller = caller
        self._classes = classes

    def wants(self, args: tuple[Any, ...]) -> bool:
        if self._classes and args:
            kind = args[0] if isinstance(args[0], type) else type(args[0])
            if self._classes.isdisjoint(kind.__mro__):
                return False
        return self._caller is None or self._caller == _caller_name()

    def run(self, call: Call) -> Any:
        return self._wrapper(*call.args, **call.kwargs)


def _caller_name() -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "tickline":
        frame = frame.f_back
    return frame.f_code.co_name if frame else None


class _Timer(Interceptor):
    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    def wants(self, args: tuple[Any, ...]) -> bool:
        return tickline.is_recording()

    def around(self, call: Call) -> AbstractContextManager[object, None]:
        return cast("AbstractContextManager[object, None]", self._time(call))

    @contextmanager
    def _time(self, call: Call) -> Iterator[None]:
        hook = self._hook
        if hook.device:
            stream = hook.stream and self._read(hook.stream, call, lambda stream: stream)
            timed = tickline.device_span(hook.name, stream=stream, domain=hook.domain, level=hook.level)
        else:
            timed = tickline.span(hook.name, domain=hook.domain, level=hook.level)
        with timed as span:
            try:
                yield
            finally:
                for attribute in hook.attributes if span else ():
                    span.record(attribute.name, self._read(attribute, call, as_field))

    def _read(self, attribute: Attribute, call: Call, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(attribute.read(call))
        except Exception as error:  # noqa: BLE001
            report(f"{self._hook}: {attribute.name}: `{attribute.text}`", error)
            return None


class _Handled(Interceptor):
    """Imports its handler at the first call, since a handler's module often imports the one being hooked."""

    def __init__(self, function: Function, hook: Hook, handler: str) -> None:
        self._function = function
        self._hook = hook
        self._handler = handler
        self._chosen: Interceptor | None = None
        self._failures = 0

    def wants(self, args: tuple[Any, ...]) -> bool:
        return (self._hook.always or tickline.is_recording()) and self._failures < MOST_FAILURES

    def around(self, call: Call) -> AbstractContextManager[object, None]:
        return (self._chosen or self._choose()).around(call)

    def run(self, call: Call) -> Any:
        return (self._chosen or self._choose()).run(call)

    def _choose(self) -> Interceptor:
        chosen: Interceptor = _Timer(self._hook)
        with Reporting(f"{self._hook}: a plain span stands in for {self._handler}"):
            chosen = self._adapt(resolve_name(self._handler))
        self._chosen = chosen
        return chosen

    def _adapt(self, handler: Any) -> Interceptor:
        if not callable(handler):
            raise HookError("it is not a function")
        if inspect.isasyncgenfunction(handler):
            raise HookError("a handler cannot be an async generator")
        if inspect.isgeneratorfunction(handler):
            return _ContextHandler(contextmanager(handler), self._fail)
        if hasattr(handler, "__enter__") or inspect.isgeneratorfunction(inspect.unwrap(handler)):
            return _ContextHandler(handler, self._fail)
        if inspect.iscoroutinefunction(self._function):
            return _AsyncWrapperHandler(handler, self._fail)
        if inspect.iscoroutinefunction(handler):
            raise HookError("it is async and the function is not")
        return _WrapperHandler(handler, self._fail)

    def _fail(self, error: Exception) -> None:
        self._failures += 1
        report(
            f"{self._hook}: {self._handler} failed", f"{describe(error)} (it is dropped after {MOST_FAILURES} failures)"
        )


class _Handler(Interceptor):
    def __init__(self, handler: Function, fail: Callable[[Exception], None]) -> None:
        self._handler = handler
        self._fail = fail


class _ContextHandler(_Handler):
    def around(self, call: Call) -> AbstractContextManager[object, None]:
        try:
            manager = self._handler(call)
            manager.__enter__()
        except Exception as error:  # noqa: BLE001
            self._fail(error)
            return nullcontext()
        return _Entered(manager, self._fail)


class _Entered:
    """Leaves a handler's context, which sees the function's exception and can neither swallow nor replace it."""

    def __init__(self, manager: AbstractContextManager[object], fail: Callable[[Exception], None]) -> None:
        self._manager = manager
        self._fail = fail

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._manager.__exit__(kind, error, traceback)
        except Exception as raised:  # noqa: BLE001
            if raised is not error:
                self._fail(raised)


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


class _WrapperHandler(_Handler):
    def run(self, call: Call) -> Any:
        with self._guarding(original := _Original(call)):
            self._handler(original, *call.args, **call.kwargs)
        return original()

    @contextmanager
    def _guarding(self, original: _Original) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001
            if error is not original.error:
                self._fail(error)


class _AsyncWrapperHandler(_WrapperHandler):
    async def run(self, call: Call) -> Any:
        with self._guarding(original := _AsyncOriginal(call)):
            if inspect.isawaitable(pending := self._handler(original, *call.args, **call.kwargs)):
                await pending
        return await original()
