"""The span of a hook that has no handler, with its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .._calls import device_span
from .._native import Call, evaluate
from .._wrapping import Field, timed
from ._calls import Function
from ._expressions import as_field, parse
from ._file import Attribute, Hook
from ._problems import report


def with_span(function: Function, hook: Hook) -> Function:
    return timed(function, hook.name, hook.domain, hook.level, _fields(function, hook))


def on_device(function: Function, hook: Hook) -> Callable[[Call], Iterator[None]]:
    """The handler for a hook with `device`."""
    fields = _fields(function, hook)
    stream = hook.stream and _field(function, hook, hook.stream)._replace(convert=lambda stream: stream)

    def handle(call: Call) -> Iterator[None]:
        with device_span(
            hook.name, stream=stream and _read(stream, call), domain=hook.domain, level=hook.level
        ) as span:
            try:
                yield
            finally:
                for field in fields if span else ():
                    span.record(field.key, _read(field, call))

    return handle


def _fields(function: Function, hook: Hook) -> tuple[Field, ...]:
    return tuple(_field(function, hook, attribute) for attribute in hook.attributes)


def _field(function: Function, hook: Hook, attribute: Attribute) -> Field:
    fail = partial(report, f"{hook}: {attribute.name}: `{attribute.text}`")
    return Field(attribute.name, parse(attribute.text, function), as_field, fail)


def _read(field: Field, call: Call) -> Any:
    try:
        return field.convert(evaluate(field.expression, call.args, call.kwargs, call.return_value))
    except Exception as error:  # noqa: BLE001
        field.fail(error)
        return None
