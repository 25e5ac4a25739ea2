"""Lets `torch.compile` trace through a wrapper.

It reads a function's defaults and closure through the C API, which accepts only real functions. So to it alone, a wrapper
shows the code of a relay that has neither, and it reads them from the function that the relay calls.
"""

from __future__ import annotations

import builtins
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

_GENERATOR = 0x20

_function: Callable[..., Any]
"""Each relay has globals of its own that hold it."""


def _relay(*args: Any, **kwargs: Any) -> Any:
    return _function(*args, **kwargs)  # noqa: F821


def _relay_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    return (yield from _function(*args, **kwargs))  # noqa: F821


def relay_to(function: Callable[..., Any]) -> Callable[..., Any]:
    if type(function) is not FunctionType:
        return function
    real = function.__code__
    relay = _relay_generator if real.co_flags & _GENERATOR else _relay
    # torch decides by a function's file whether to trace it.
    code = relay.__code__.replace(
        co_name=real.co_name, co_filename=real.co_filename, co_firstlineno=real.co_firstlineno
    )
    return FunctionType(code, {"_function": function, "__builtins__": vars(builtins)})
