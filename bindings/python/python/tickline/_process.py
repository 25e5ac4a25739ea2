"""What the package does for the whole process: its name, its garbage collections and its end."""

from __future__ import annotations

import gc
import os
import sys
import time
from functools import wraps

from . import _native, _stacks
from ._imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# A pool's worker hands its records to the kernel every 10 ms.
_SETTLING_SECONDS = 0.045

_is_installed = False


def attach() -> None:
    """Changes nothing in the process until the settings, or the program, ask for a capture or for standby."""
    _native.name_program(program())
    _stacks.describe_interpreter()
    _native.when_started(_started)
    if _native.is_wanted():
        _install()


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


def _started() -> None:
    _install()
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and "PoolWorker" in multiprocessing.current_process().name:
        _native.drain_often()


def _install() -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    gc.callbacks.append(_native.on_collection)
    os.register_at_fork(after_in_child=_native.listen_if_in_standby)
    if variable := _native.program_variable():
        os.environ[variable[0]] = variable[1]
    _finish_before_leaving()
    _stacks.follow_thread_names()
    when_imported("multiprocessing.pool", _settle_before_terminating)


def _finish_before_leaving() -> None:
    """The children of `multiprocessing` leave by `os._exit`, and uvicorn by a signal. Neither runs an exit handler."""
    import signal

    _native.stand_in_for(os._exit, os.kill, signal.raise_signal)
    os._exit, os.kill, signal.raise_signal = _native._exit, _native.kill, _native.raise_signal


def _settle_before_terminating(module: ModuleType) -> None:
    """`with Pool()` ends by killing its workers, before they can write what they did last."""
    terminate = module.Pool._terminate_pool.__func__

    @wraps(terminate)
    def settle_and_terminate(cls: type, *arguments: Any) -> None:
        from multiprocessing import active_children

        if not issubclass(cls, module.ThreadPool) and _native.would_record() and active_children():
            time.sleep(_SETTLING_SECONDS)
        terminate(cls, *arguments)

    module.Pool._terminate_pool = classmethod(settle_and_terminate)
