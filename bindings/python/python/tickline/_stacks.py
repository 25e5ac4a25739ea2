"""What the stack sampler has to be told, since it reads the interpreter from outside."""

from __future__ import annotations

import _thread
import os
from functools import wraps
from importlib import import_module

from . import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from threading import Thread
    from typing import Any


def _known_frame() -> Generator[None, None, None]:
    yield


_suspended = _known_frame()
next(_suspended)


def describe_interpreter() -> None:
    """The sampler checks what it knows of this Python against a frame that never moves."""
    frame = _suspended.gi_frame  # type: ignore[attr-defined]
    _native.describe_interpreter(frame, frame.f_code.co_name, frame.f_lineno)


def follow_thread_names() -> None:
    """Reports the names of the threads that there are, of those that start, and of those that are renamed."""
    threading: Any = import_module("threading")
    set_native_id, name = getattr(threading.Thread, "_set_native_id", None), threading.Thread.name
    if set_native_id is None:
        return

    @wraps(set_native_id)
    def set_native_id_and_report(thread: Thread) -> None:
        set_native_id(thread)
        _report(thread)

    def rename_and_report(thread: Thread, new_name: str) -> None:
        name.fset(thread, new_name)
        _report(thread)

    def report_main_thread() -> None:
        _native.name_own_thread(threading.main_thread().name)

    threading.Thread._set_native_id = set_native_id_and_report
    threading.Thread.name = name.setter(rename_and_report)
    os.register_at_fork(after_in_child=report_main_thread)
    for thread in threading.enumerate():
        _report(thread)
    if _has_green_threads():
        report_main_thread()


def _has_green_threads() -> bool:
    """Under gevent a `Thread` is a greenlet, which must not give its name to the thread that it runs on."""
    return not isinstance(_thread.get_ident, type(len))


def _report(thread: Thread) -> None:
    # A thread that is still being made lacks some of them.
    ident, native_id, name = (getattr(thread, key, None) for key in ("_ident", "_native_id", "_name"))
    if ident and native_id and name and not _has_green_threads():
        _native.name_thread(ident, native_id, name)
