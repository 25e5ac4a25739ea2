"""The API server or the `LLM` object, which records each request's arrival, its tokens and its end.

The chunks of a streamed request count when its HTTP handler takes them to send. Other tokens count when they are detokenized.
"""

from __future__ import annotations

import os
from typing import Any

import tickline

from ...._native import Call
from .. import _http
from .._shared import Handling, cannot_follow, finish_process_trees, name_process
from . import _process

_model: str | None = None
_unstreamed: dict[str, tickline.Request] = {}
"""By the id of each sequence. The sequences of `n>1` share a request."""
_ended: list[tuple[Any, Any]] = []
"""The states of unstreamed sequences whose last tokens are still to be counted, each with its reason."""


def start(call: Call) -> Handling:
    global _model
    _model = call.arguments["vllm_config"].model_config.served_model_name
    _process.front_end_pid = os.getpid()
    if "client_count" in call.arguments:
        name_process(
            "api server", number=call.arguments["client_index"] if call.arguments["client_count"] > 1 else None
        )
    yield


def start_in_rust(call: Call) -> Handling:
    name_process("launcher")
    cannot_follow("vLLM's Rust front end", "no tokens are recorded", spoils_requests=True)
    yield


def stop(call: Call) -> Handling:
    """Unless its processes get time to finish their requests, vLLM leaves them none to end their captures."""
    if not call.arguments.get("timeout"):
        finish_process_trees(process.pid for process in call.arguments["procs"] if process.is_alive())
    yield


def arrive(call: Call) -> Handling:
    processor, added = call.this, call.args[1] if call.args[1:] else call.kwargs["request"]
    # Streamed input adds the same request again.
    if added.request_id in processor.request_states:
        return
    yield
    state = processor.request_states[added.request_id]
    request = tickline.Request((state.parent_req or state).request_id)
    if state.queue is None or not state.queue.aggregate:
        _unstreamed[state.request_id] = request
    if state.request_index == 0 and tickline.is_recording():
        metadata = _http.state("request_metadata")
        client_id = metadata.request_id if metadata else state.external_req_id
        _http.arrive(request, state.prompt_len, client_id, state.lora_name or _model)


def detokenize(call: Call) -> Handling:
    if not _unstreamed:
        return
    yield
    # Only now has a stop string cut off the tokens after it.
    tickline.tokens(call.args[1], ("request_id", "new_token_ids"), _unstreamed)
    while _ended:
        state, reason = _ended.pop()
        request = _unstreamed.pop(state.request_id, None)
        if request and state.queue is None and not (state.parent_req and state.parent_req.child_requests):
            _process.end(request, reason.name)


def finish(call: Call) -> Handling:
    _, state, reason, _ = call.args
    if not tickline.is_recording():
        _unstreamed.pop(state.request_id, None)
    elif state.request_id in _unstreamed:
        _ended.append((state, reason))
    yield


def take(call: Call) -> Handling:
    """For the methods by which a request's task gets its next output."""
    try:
        yield
    except Exception:
        tickline.Request(call.this.request_id).failed()
        raise
    if (output := call.return_value) is None:
        return
    collector = call.this
    request = tickline.Request(collector.request_id)
    if collector.aggregate:
        # Each choice is sent as a chunk of its own.
        for choice in output.outputs:
            request.tokens(len(choice.token_ids))
    if output.finished:
        choices = output.outputs if isinstance(output.outputs, list) else ()
        _process.end(request, " ".join(str(choice.finish_reason) for choice in choices))
        _http.answered()


def abort(call: Call) -> Handling:
    processor, arguments = call.this, call.arguments
    # A client may leave while its last output waits for it, when the processor has already forgotten the request.
    for request_id in arguments["request_ids"] if arguments["internal"] else ():
        state = processor.request_states.get(request_id)
        if state is None or state.parent_req is None:
            _unstreamed.pop(request_id, None)
            tickline.Request(request_id).cancelled()
    yield
    for request_id in call.return_value:
        if request := _unstreamed.pop(request_id, None):
            request.cancelled()
