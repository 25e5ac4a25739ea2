"""Puts a native wrapper in a function's place. A mark says what the wrapper does at each call.

The wrapper has no state but a few attributes of its own. All others are read from the function, and written to it.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from . import _native, _pickling
from ._natures import binds, code_of, nature_of
from ._relay import relay_to

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypeVar

    from ._native import Call, Level, Nature

    Function = Callable[..., Any]
    Outline = TypeVar("Outline", bound=Function)
    Args = tuple[Any, ...]
    Kwargs = dict[str, Any]


class Expression(NamedTuple):
    """Takes a value from a call, and passes it through stages. `None` skips them."""

    position: int | None
    keyword: str | None
    otherwise: Callable[[Args, Kwargs], Any] | None
    """Gives the value if the call has no such argument. Without it, the value is what the work returned."""
    stages: tuple[tuple[Any, ...], ...] = ()
    """Each is a function, and then the expressions for its further arguments."""


class Field(NamedTuple):
    key: str
    expression: Expression
    convert: Callable[[Any], Any]
    """For a value that is not a plain number, text or `None`."""
    fail: Callable[[Exception], None]


class Timed(NamedTuple):
    """Records a span. If that is being recorded, its fields are read at its end."""

    name: str
    domain: str
    level: Level
    file: str
    line: int
    fields: tuple[Field, ...] | None


class Handled(NamedTuple):
    """Runs a generator up to its `yield` when the work begins, and to its end when the work ends."""

    start: Callable[[Call], Iterator[None]]
    by_name: Callable[[Args, Kwargs], Kwargs]
    """Gives the call's `arguments`."""
    fail: Callable[[Exception], None]
    interrupt: Callable[[Any, BaseException | None], None]
    """Ends the generator if the work has raised this exception, or else if the generator has yielded again."""


class Routed(NamedTuple):
    """Calls what `route` returns, if anything, in the function's place. Unless `always`, only while recording."""

    route: Callable[[Args], Function | None]
    always: bool
    settled: list[Function | None]
    """Once it has an item, that is the answer, and `route` is not asked."""


def timed(function: Function, name: str, domain: str, level: Level, fields: tuple[Field, ...] = ()) -> Function:
    code = code_of(function)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    return wrap(function, Timed(name, domain, level, file, line, fields or None))


def wrap(function: Function, mark: Timed | Handled | Routed) -> Function:
    return _make(function, mark, nature_of(function))


def _make(function: Function, mark: Timed | Handled | Routed, nature: Nature) -> Function:
    """Unpickling calls it too, perhaps before the function has the attributes that its nature was found from."""
    wrapper = _native.wrap(function, mark, nature, binds(function))
    _complete(wrapper, function, (_make, (function, mark, nature)))
    # Starlette and others look at an object's `__call__` to see whether they are to await it.
    if nature != "plain" and code_of(type(function).__call__):
        own_attributes(wrapper)["__call__"] = _make(function.__call__, mark, nature)  # type: ignore[operator]
    return wrapper


def implement(outline: Outline) -> Outline:
    """The native function of the same name, which passes for `outline`."""
    wrapper = _native.implement(outline)
    _complete(wrapper, outline, (implement, (outline,)))
    return wrapper


def own_attributes(wrapper: Function) -> dict[str, Any]:
    """They hide the function's, and `functools.wraps` does not copy them."""
    attributes: dict[str, Any] = wrapper._tickline_attributes  # type: ignore[attr-defined]
    return attributes


def _complete(wrapper: Function, function: Function, recipe: _pickling.Recipe) -> None:
    own_attributes(wrapper).update(
        __wrapped__=getattr(function, "__wrapped__", function),
        _tickline_original=function,
        # The native code asks for the rest.
        _tickline_relay=relay_to(function),
        _tickline_reduce=partial(_pickling.reduce, recipe),
        _tickline_set_name=_set_name,
    )


def _set_name(wrapper: Function, arguments: tuple[type, str]) -> None:
    owner, name = arguments
    # Python binds these to the class unasked, but only if they are real functions.
    if name in ("__init_subclass__", "__class_getitem__"):
        type.__setattr__(owner, name, classmethod(wrapper))
    elif name == "__new__":
        type.__setattr__(owner, name, staticmethod(wrapper))
    function = own_attributes(wrapper)["_tickline_original"]
    if set_name := getattr(function, "__set_name__", None):
        set_name(owner, name)
