"""What the package does for the whole process: its name, its garbage collections and its end."""

from __future__ import annotations

import gc
import os
import sys
import time
from functools import wraps

from . import _native
from ._imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn

# Twice the longest that a record takes to reach the kernel.
_SETTLING_SECONDS = 0.1


def attach() -> None:
    _native.name_program(program())
    gc.callbacks.append(_native.on_collection)
    _finish_before_exit()
    when_imported("multiprocessing.popen_fork", _settle_before_terminate)


def program() -> str:
    """The script or module. `sys.argv` does not know a module until it has been found."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif word == "-c":
            break
        elif not word.startswith("-"):
            return os.path.basename(word.rstrip("/"))
    return "python"


def _finish_before_exit() -> None:
    """The children of `multiprocessing` leave by `os._exit`, which runs no exit handler."""
    leave = os._exit

    @wraps(leave)
    def _exit(status: int) -> NoReturn:
        _native.finish()
        leave(status)

    _exit.__module__ = "os"
    os._exit = _exit


def _settle_before_terminate(module: ModuleType) -> None:
    """`with Pool()` kills its workers, and exit the daemonic children, before they can write what they did last."""
    terminate = module.Popen.terminate
    settled_at = float("-inf")
    settled: set[int | None] = set()

    @wraps(terminate)
    def settle_and_terminate(process: Any) -> None:
        from multiprocessing import active_children

        nonlocal settled, settled_at
        is_settled = process.pid in settled and time.monotonic() - settled_at < _SETTLING_SECONDS / 10
        if not is_settled and _native.would_record():
            settled = {child.pid for child in active_children()}
            time.sleep(_SETTLING_SECONDS)
        terminate(process)
        settled_at = time.monotonic()

    module.Popen.terminate = settle_and_terminate
