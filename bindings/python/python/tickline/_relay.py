"""Lets `torch.compile` trace a native wrapper whose function has defaults or a closure.

Its guards read those from the wrapper through the C API, which accepts only real functions. So the wrapper shows the
code of a relay that has neither, and torch reads them from the function behind it.
"""

from __future__ import annotations

import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

_function: Callable[..., Any]
"""Each wrapper has globals of its own that hold it."""

_GUARDED = ("__closure__", "__defaults__", "__kwdefaults__")


def _relay(*args: Any, **kwargs: Any) -> Any:
    return _function(*args, **kwargs)  # noqa: F821


def _relay_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    return (yield from _function(*args, **kwargs))  # noqa: F821


def shown_as_relay(wrapper: Function, function: Callable[..., Any], is_generator: bool = False) -> Function:
    if any(getattr(function, name, None) for name in _GUARDED):
        relay, real = _relay_generator if is_generator else _relay, function.__code__
        code = relay.__code__.replace(
            co_name=real.co_name, co_filename=real.co_filename, co_firstlineno=real.co_firstlineno
        )
        namespace = {"_function": function, "__builtins__": vars(builtins)}
        vars(wrapper).update(dict.fromkeys(_GUARDED), __code__=code, __globals__=namespace)
    return wrapper
