"""A scheduler, which records the steps, the states of requests, and the tokens of those that are not streamed.

Each rank has one, with its worker in the same process.
"""

from __future__ import annotations

from itertools import repeat
from operator import attrgetter, sub
from typing import Any

import tickline

from ...._native import Call, Steps
from .._shared import Handling, cannot_follow, count_blocks, name_process
from ._requests import end, is_health_check

_SCHEDULE = tickline.span("schedule", domain="BatchSchedule")
_ID, _OUTPUT = attrgetter("rid"), attrgetter("output_ids")

_steps = Steps()
_unstreamed: dict[str, tickline.Request] = {}
_ended: list[Any] | None = None
"""While a batch's output is being processed: the requests that have ended, and whose last tokens are still to be counted."""


def _has_lane(request: Any) -> bool:
    """Nothing here tells which request a sequence of `n>1` belongs to."""
    return request.sampling_params.n == 1 and not is_health_check(request.rid)


def _is_first_rank() -> bool:
    """Of those that run the same requests. If all counted the tokens, one that lagged would pass for another request."""
    from sglang.srt.runtime_context import get_parallel

    ranks = get_parallel()
    return not (ranks.attn_tp_rank or ranks.attn_cp_rank or ranks.pp_rank)


def start(call: Call) -> Handling:
    global _steps
    arguments = call.arguments
    _steps = Steps(replica=arguments["dp_rank"])
    name_process("scheduler", dp=arguments["dp_rank"], pp=arguments["pp_rank"] or None, rank=arguments["tp_rank"])
    yield


def start_in_rust(call: Call) -> Handling:
    yield
    if call.this.rust_server is not None:
        cannot_follow("SGLang's Rust server", "no streamed tokens are recorded", spoils_requests=True)


def schedule(call: Call) -> Handling:
    # An idle scheduler comes here in a tight loop.
    if not (_steps.is_open or call.this.running_reqs):
        return
    _steps.begin()
    with _SCHEDULE:
        yield
    if not call.return_value.batch_to_run:
        _steps.skip()


def launch(call: Call) -> Handling:
    batch = call.args[1]
    mode = batch.forward_mode
    if mode.is_idle():
        return
    if not mode.is_decode():
        for request in filter(_has_lane, batch.reqs):
            tickline.Request(request.rid).state("RUNNING")
    tokens = batch.extend_lens if mode.is_extend() else repeat(1)
    # A prompt that is in the cache has a prefill of one token.
    decode_tokens = 0 if mode.is_extend() and not mode.is_mixed() else 1
    _steps.launch(zip(map(_ID, batch.reqs.copy()), tokens, strict=False), decode_tokens)
    yield


def update(call: Call) -> Handling:
    global _ended
    scheduler, batch = call.this, call.args[1]
    if batch.forward_mode.is_idle():
        return
    requests = batch.reqs.copy() if _unstreamed and tickline.is_recording() else []
    before = list(map(len, map(_OUTPUT, requests)))
    ended: list[Any] = []
    _ended = ended
    try:
        yield
    finally:
        _ended = None
    added = map(sub, map(len, map(_OUTPUT, requests)), before)
    tickline.tokens(zip(map(_ID, requests), added, strict=True), requests=_unstreamed)
    for request in ended:
        _end(request)
    if _steps:
        pool = scheduler.pool_stats_observer.get_pool_stats()
        count_blocks(
            pool.full_capacity // scheduler.page_size, (pool.full_capacity - pool.full_num_used) // scheduler.page_size
        )
    _steps.collect(goes_on=True)


def wait(call: Call) -> Handling:
    added = call.arguments["req"]
    if not _has_lane(added):
        return
    request = tickline.Request(added.rid)
    if call.arguments["is_retracted"]:
        request.state("PREEMPTED")
    else:
        request.arrived(len(added.origin_input_ids))
        request.state("WAITING")
        if not added.stream and _is_first_rank():
            _unstreamed[added.rid] = request
    yield


def leave(call: Call) -> Handling:
    request = call.args[1]
    if not _has_lane(request):
        return
    if _ended is None:
        _end(request, call.kwargs.get("reason"))
    else:
        _ended.append(request)
    yield


def _end(request: Any, reason: Any = None) -> None:
    _unstreamed.pop(request.rid, None)
    reason = reason or request.finished_reason
    end(tickline.Request(request.rid), reason and reason.to_json())
