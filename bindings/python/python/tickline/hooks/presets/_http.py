"""When the HTTP server received a request. A preset learns the request's id and length later, in the same context."""

from __future__ import annotations

import re
import socket
import struct
from asyncio import BaseTransport
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Any

import tickline

from ..._native import Call
from ._shared import Handling

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-")
# Linux's `struct tcp_info`, up to `tcpi_last_data_recv`.
_LAST_DATA_RECV = struct.Struct("52xI")


@dataclass(slots=True)
class _Exchange:
    scope: Mapping[str, Any]
    received: float | None
    """None once a request of it has ended. One that follows, such as the turn after a tool call, arrives by itself."""


_exchange: ContextVar[_Exchange | None] = ContextVar("tickline_exchange", default=None)


def parse(call: Call) -> Handling:
    """uvicorn has read a request's headers. The application hears of it only after the loop's other work."""
    call.this._tickline_received = monotonic() - _seconds_in_kernel(call.arguments["transport"])
    yield from ()


def _seconds_in_kernel(transport: BaseTransport) -> float:
    """How long ago a connection last received data, to a tick of the kernel's clock. A busy loop reads it only later."""
    connection = transport.get_extra_info("socket")
    if connection is None:
        return 0
    try:
        (ms,) = _LAST_DATA_RECV.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECV.size))
    except (OSError, struct.error):
        return 0
    return float(ms) / 1000


def receive(call: Call) -> Handling:
    """For an ASGI application. It does not wait for the response."""
    _, scope, read_body, _ = call.args
    received = getattr(getattr(read_body, "__self__", None), "_tickline_received", None) or monotonic()
    _exchange.set(_Exchange(scope, received) if scope["type"] == "http" else None)
    yield from ()


def state(name: str) -> Any:
    """What the application has kept under this name in the state of the HTTP request."""
    exchange = _exchange.get()
    return exchange and exchange.scope.get("state", {}).get(name)


def arrive(request: tickline.Request, prompt_tokens: int, client_id: str | None, model: str | None) -> None:
    exchange = _exchange.get()
    received = exchange and exchange.received
    request.arrived(prompt_tokens, monotonic() - received if received else None)
    request.record("id", client_id)
    request.record("model", model)
    for name, value in exchange.scope["headers"] if exchange else ():
        if name == b"traceparent" and (match := _TRACEPARENT.match(value)):
            request.record("trace_id", match[1].decode())


def answered() -> None:
    if exchange := _exchange.get():
        exchange.received = None
