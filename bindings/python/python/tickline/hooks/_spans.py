"""The span of a hook that has no handler, with its attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .._calls import device_span
from .._wrapping import Handled, timed, wrap
from ._calls import Call, Function
from ._expressions import as_field
from ._file import Attribute, Hook
from ._problems import report

if TYPE_CHECKING:
    from .._wrapping import Args, End, Kwargs


def with_span(function: Function, hook: Hook) -> Function:
    if hook.device:
        return wrap(function, Handled(partial(_begin_on_device, function, hook), always=False))
    fields = partial(_fields, function, hook) if hook.attributes else None
    return timed(function, hook.name, hook.domain, hook.level, fields)


def _begin_on_device(function: Function, hook: Hook, args: Args, kwargs: Kwargs) -> End:
    stream = hook.stream and _read(hook, hook.stream, Call(function, args, kwargs), lambda stream: stream)
    span = device_span(hook.name, stream=stream, domain=hook.domain, level=hook.level).__enter__()

    def end(returned: object, error: BaseException | None) -> None:
        try:
            if span:
                for name, value in _fields(function, hook, args, kwargs, returned):
                    span.record(name, value)
        finally:
            span.__exit__(None if error is None else type(error), error, None)

    return end


def _fields(
    function: Function, hook: Hook, args: Args, kwargs: Kwargs, returned: object
) -> tuple[tuple[str, object], ...]:
    call = Call(function, args, kwargs)
    call.return_value = returned
    return tuple([(attribute.name, _read(hook, attribute, call, as_field)) for attribute in hook.attributes])


def _read(hook: Hook, attribute: Attribute, call: Call, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(attribute.read(call))
    except Exception as error:  # noqa: BLE001
        report(f"{hook}: {attribute.name}: `{attribute.text}`", error)
        return None
