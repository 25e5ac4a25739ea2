"""A profiler that an inference server links in and leaves on.

Mark the code, run it with `TICKLINE=1`, and open the `chrome_tracing.json` whose path it prints.
"""

import sys

# This comes before the native module, since loading that would switch the GIL on for the whole program.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(
        "Tickline needs the GIL, which is disabled in this interpreter; set PYTHON_GIL=1 or use another Python"
    )

from . import _event_loop, _process, _torch  # noqa: F401 (the native code calls them, and must not have to import them)
from ._calls import counter, device_span, event, span, step
from ._decorator import profile_span
from ._native import (
    Device,
    Member,
    Request,
    Span,
    StepHandle,
    Transfer,
    __version__,
    flush,
    is_recording,
    set_label,
    snapshot,
    start,
    stop,
    tokens,
)

__all__ = [
    "Device",
    "Member",
    "Request",
    "Span",
    "StepHandle",
    "Transfer",
    "__version__",
    "counter",
    "device_span",
    "event",
    "flush",
    "is_recording",
    "profile_span",
    "set_label",
    "snapshot",
    "span",
    "start",
    "step",
    "stop",
    "tokens",
]

_process.attach()
