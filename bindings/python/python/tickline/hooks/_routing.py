"""Makes a hook's wrapper, and decides at each call whether the hook is meant."""

from __future__ import annotations

import sys
from pkgutil import resolve_name
from types import FrameType, ModuleType
from typing import Any

from .._imports import when_imported
from .._native import step_aside_for
from .._wrapping import Routed, wrap
from ._calls import Function
from ._file import Hook
from ._handlers import handled
from ._problems import describe, report, warn
from ._spans import on_device, with_span

MOST_FAILURES = 5


def hooked(function: Function, hook: Hook, classes: set[type] | None) -> Function:
    """`classes` limits the hook to their instances."""
    if hook.handler or hook.device:
        handler = _Handler(function, hook)
        wrapper = wrap(function, Routed(handler.route, hook.always, handler.settled))
    else:
        wrapper = with_span(function, hook)
    if hook.caller or classes:
        wrapper = wrap(function, Routed(_Filter(wrapper, hook.caller, classes).route, hook.always, []))
    return wrapper


class _Filter:
    def __init__(self, wrapper: Function, caller: str | None, classes: set[type] | None) -> None:
        self._wrapper = wrapper
        self._caller = caller
        self._classes = classes

    def route(self, args: tuple[Any, ...]) -> Function | None:
        if self._classes and args:
            kind = args[0] if isinstance(args[0], type) else type(args[0])
            if self._classes.isdisjoint(kind.__mro__):
                return None
        return self._wrapper if self._caller is None or self._caller == _caller_name() else None


def _caller_name() -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "tickline":
        frame = frame.f_back
    return frame.f_code.co_name if frame else None


class _Handler:
    """Imports its handler at the first call, since a handler's module often imports the one being hooked."""

    def __init__(self, function: Function, hook: Hook) -> None:
        self.settled: list[Function | None] = []
        self._function = function
        self._hook = hook
        self._failures = 0

    def route(self, _args: tuple[Any, ...]) -> Function | None:
        self.settled.append(self._load())
        return self.settled[0]

    def _load(self) -> Function:
        function, hook = self._function, self._hook
        if hook.handler:
            try:
                return handled(function, resolve_name(hook.handler), self._fail)
            except RecursionError:
                raise
            except Exception as error:  # noqa: BLE001
                report(f"{hook}: a plain span stands in for {hook.handler}", error)
                warn(f"{hook.symbol}: a plain span stands in for {hook.handler}", error, hook.requests)
        return handled(function, on_device(function, hook), self._fail) if hook.device else with_span(function, hook)

    def _fail(self, error: Exception) -> None:
        # The program has left the handler no room, which is not the handler's fault.
        if isinstance(error, RecursionError):
            return
        self._failures += 1
        hook, name = self._hook, self._hook.handler or "its span"
        if self._failures == 1:
            report(f"{hook}: {name} failed", f"{describe(error)} (it is dropped after {MOST_FAILURES} failures)")
            warn(f"{hook.symbol}: {name} failed", error, spoils_requests=False)
        elif self._failures == MOST_FAILURES:
            self.settled[0] = None
            warn(f"{hook.symbol}: {name} was dropped after {MOST_FAILURES} failures", error, hook.requests)


def _step_aside_for_torch_compile(torch: ModuleType) -> None:
    if dynamo := getattr(getattr(torch, "_C", None), "_dynamo", None):
        step_aside_for(dynamo.eval_frame.set_eval_frame)


when_imported("torch", _step_aside_for_torch_compile)
