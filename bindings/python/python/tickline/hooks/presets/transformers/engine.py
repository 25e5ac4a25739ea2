"""Continuous batching, which records the steps and the states of requests, and the tokens that no API server streams."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import tickline

from ...._native import Call
from .._shared import Handling, count_blocks, name_process
from . import _ids


class _Thread(threading.local):
    is_submitting = False
    # The rest is the generation loop's.
    number: int | None = None
    step: tickline.Span | None = None
    changed_cache: Any = None
    lengths: Sequence[tuple[Any, int]] = ()


_thread = _Thread()
_suffix = ""
"""Set under `transformers serve`."""


def _request(state: Any) -> tickline.Request:
    name: str = state.request_id
    # An integer id is kept apart from those of other processes.
    return tickline.Request(int(name) if not _suffix and name.isdecimal() and len(name) < 19 else name + _suffix)


def serve(call: Call) -> Handling:
    global _suffix
    (model,) = call.arguments["load"].args
    _suffix = _ids.suffix(os.getppid(), model)
    name_process("engine")
    yield


def name_engine(call: Call) -> Handling:
    group = call.this.distributed_helper
    name_process("engine", rank=group.global_rank if group.world_size > 1 else None)
    yield


def turn(call: Call) -> Handling:
    """A turn of the loop may only wait for work, so its step begins with scheduling."""
    _thread.number = call.this.current_batch
    try:
        yield
    finally:
        _thread.number = None
        _end_step()


def end_step_if_idle(call: Call) -> Handling:
    yield
    if not call.return_value:
        _end_step()


def _end_step() -> None:
    step, cache = _thread.step, _thread.changed_cache
    _thread.step = _thread.changed_cache = None
    if step is not None:
        step.__exit__(None, None, None)
    if cache is not None:
        # Blocks that are kept only for prefix sharing can be taken, so they are free, as they are in vLLM.
        allocators = cache.cache_allocators.values()
        free = cache.compute_free_capacity(relative=False)
        free += sum(len(it.ledger.cached_blocks) * it.bytes_per_block for it in allocators)
        block = min(it.bytes_per_block for it in allocators)
        count_blocks(cache.num_sectors * cache.bytes_per_sector // block, free // block)


def schedule(call: Call) -> Handling:
    # A full cache has the scheduler called again within the step.
    if _thread.step is None and _thread.number is not None:
        _thread.step = tickline.step("step", _thread.number).__enter__()
    _thread.changed_cache = call.this.cache
    yield
    members = []
    for scheduled in call.return_value[0] or ():
        state = scheduled.state
        request = _request(state)
        is_prefill = state.position_offset < len(state.initial_tokens)
        if is_prefill or state.is_cpu_offloaded:
            request.state("RUNNING")
        members.append((request.in_prefill if is_prefill else request.in_decode)(scheduled.query_length))
    if members and _thread.step is not None:
        _thread.step.requests(members)


def submit(call: Call) -> Handling:
    _thread.is_submitting = True
    try:
        yield
    finally:
        _thread.is_submitting = False


def arrive(call: Call) -> Handling:
    """Here a request has its id and the loop cannot see it yet. Warm-up and preemption make states too."""
    if _thread.is_submitting:
        request = _request(call.this)
        request.arrived(len(call.this.initial_tokens))
        request.state("WAITING")
    yield


def wait(call: Call) -> Handling:
    state = call.arguments["state"]
    _request(state).state("PREEMPTED" if state.is_cpu_offloaded or state._true_initial_tokens else "WAITING")
    yield


def note_lengths(call: Call) -> Handling:
    yield
    _thread.lengths = [(it.state, len(it.state.generated_tokens)) for it in call.return_value[0]]


def output(call: Call) -> Handling:
    yield
    lengths, _thread.lengths = _thread.lengths, ()
    for state, before in lengths:
        if (count := len(state.generated_tokens) - before) > 0:
            request = _request(state)
            if not (_suffix and state.streaming):
                request.tokens(count)
            if state.status.name == "FINISHED":
                request.finished()


def cancel(call: Call) -> Handling:
    yield
    for state in call.return_value:
        _request(state).cancelled()
        _thread.changed_cache = call.this.cache


def fail(call: Call) -> Handling:
    _request(call.arguments["state"]).failed()
    yield
