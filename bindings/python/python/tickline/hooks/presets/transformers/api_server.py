"""The API server, which records each request's arrival and end, and the chunks of those that are streamed."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tickline

from ...._native import Call, finish_before_kill
from .. import _http
from .._shared import Handling, name_process
from . import _ids


@dataclass
class _Generation:
    client: Any
    inputs: Any
    streamer: Any
    request: tickline.Request | None = None
    sent_tokens: int = 0


_generation: ContextVar[_Generation | None] = ContextVar("tickline_generation", default=None)
_GENERATION = "_tickline_generation"
"""An attribute of a stream's queue, which is all that the code that sends the chunks is given."""


def start(call: Call) -> Handling:
    name_process("api server")
    yield


def stop(call: Call) -> Handling:
    """The models' processes are ended with a signal that they do not handle."""
    finish_before_kill([it.managed_process.pid for it in call.this.engines.values() if it.managed_process])
    yield


def terminate(call: Call) -> Handling:
    finish_before_kill([call.this.pid])
    yield


def generate(call: Call) -> Handling:
    if call.arguments["method"] != "generate":
        _generation.set(None)
        return
    streamer = call.arguments["streamer"]
    generation = _Generation(call.this, call.arguments["args"][0], streamer)
    _generation.set(generation)
    if streamer:
        setattr(streamer._queue, _GENERATION, generation)
    try:
        yield
    except BaseException as error:
        if request := generation.request:
            (request.failed if isinstance(error, Exception) else request.cancelled)()
        raise
    if generation.request and not streamer:
        # Otherwise the engine has counted them as it made them.
        if not call.this.use_cb:
            generation.request.tokens(len(call.return_value))
        generation.request.finished()


def arrive(call: Call) -> Handling:
    """Here a request gets its number."""
    yield
    if (generation := _generation.get()) is None:
        return
    client, utils = generation.client, sys.modules["transformers.cli.serving.utils"]
    suffix = _ids.suffix(
        os.getppid() if client.externally_managed else os.getpid(), utils.canonical_model_id(client.model_id)
    )
    generation.request = tickline.Request(f"{call.return_value}{suffix}")
    _http.arrive(generation.request, utils.prompt_length(generation.inputs), _http.state("request_id"), client.model_id)


def take(call: Call) -> Handling:
    yield
    generation = getattr(call.this, _GENERATION, None)
    if generation and generation.request:
        tokens = generation.streamer.total_tokens
        generation.request.tokens(tokens - generation.sent_tokens)
        generation.sent_tokens = tokens
        if call.return_value[-1] is None:
            generation.request.finished()


def close(call: Call) -> Handling:
    """Every stream ends here. If its request has ended before, this says nothing."""
    generation = vars(call.this._queue).pop(_GENERATION, None)
    if generation and generation.request:
        generation.request.cancelled()
    yield
