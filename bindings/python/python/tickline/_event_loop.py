"""Watches asyncio's loops with a timer. When that fires late, something has kept the loop from its other tasks."""

from __future__ import annotations

import sys
from contextvars import Context
from time import monotonic

from . import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_PERIOD_SECONDS = 0.025

# The ids of the loops that have a timer. The native code looks here first.
watched: set[int] = set()


class _Timer:
    """Only its loop refers to it, so it goes when that is closed."""

    __slots__ = ("_context", "_due", "_loop", "_run")

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._context = Context()
        watched.add(id(loop))
        self._set()

    def __del__(self, watched: set[int] = watched) -> None:
        watched.discard(id(self._loop))

    def _set(self) -> None:
        # A loop sets this hook to a new object each time that it is run. Between two runs it is stopped, and not blocked.
        self._run = sys.get_asyncgen_hooks().firstiter
        self._due = monotonic() + _PERIOD_SECONDS
        self._loop.call_later(_PERIOD_SECONDS, self._fire, context=self._context)

    def _fire(self) -> None:
        if sys.get_asyncgen_hooks().firstiter is self._run:
            _native.timer_was_late(monotonic() - self._due)
        if _native.is_recording():
            self._set()


def watch(loop: AbstractEventLoop) -> None:
    """Other kinds of loop may have a clock of their own, as those for tests do."""
    if type(loop).__module__.partition(".")[0] in ("asyncio", "uvloop"):
        _Timer(loop)
