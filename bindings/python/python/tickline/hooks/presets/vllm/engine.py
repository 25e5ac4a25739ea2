"""The engine core, which records the steps and the states of requests."""

from __future__ import annotations

from collections import Counter
from typing import Any

import tickline

from ...._native import Call, Steps
from .._shared import Handling, cannot_follow, count_blocks, name_process
from . import _process

_steps = Steps()
_decode_tokens = 1
_parents: dict[str, str] = {}
"""For each sequence of `n>1`, which the scheduler takes for a request, the id of the client's request."""
_sequences: Counter[str] = Counter()
"""How many of its sequences such a request has left."""
_preempted: set[str] = set()


def _request(request_id: str) -> tickline.Request:
    return tickline.Request(_parents.get(request_id, request_id))


def start(call: Call) -> Handling:
    global _steps, _decode_tokens
    yield
    scheduler = call.this
    replica = _process.replica(scheduler.parallel_config)
    _steps, _decode_tokens = Steps(replica), 1 + scheduler.num_spec_tokens
    _process.has_scheduler = True
    _process.take_phases()
    name_process("engine core", dp=replica)


def start_compiled_graph(call: Call) -> Handling:
    cannot_follow("Ray's compiled graph", "the workers have no steps and no `forward` spans", spoils_requests=False)
    yield


def schedule(call: Call) -> Handling:
    # Without running requests the batch may be empty, and a step cannot be taken back.
    if call.this.running:
        _steps.begin()
    yield
    batch = call.return_value
    if not (scheduled := batch.num_scheduled_tokens):
        _steps.skip()
        return
    if batch.scheduled_new_reqs or _preempted:
        _admit(batch)
    if _parents:
        scheduled = zip(map(_parents.get, scheduled, scheduled), scheduled.values(), strict=True)
    _steps.launch(scheduled, _decode_tokens)


def _admit(batch: Any) -> None:
    resumed = _preempted & batch.num_scheduled_tokens.keys()
    _preempted.difference_update(resumed)
    for request_id in resumed.union(it.req_id for it in batch.scheduled_new_reqs):
        _request(request_id).state("RUNNING")


def update(call: Call) -> Handling:
    if not call.args[1].num_scheduled_tokens:
        return
    yield
    scheduler = call.this
    if _steps:
        pool = scheduler.kv_cache_manager.block_pool
        # One block is a placeholder that no request can have.
        count_blocks(pool.num_gpu_blocks - 1, pool.get_num_free_blocks())
    # If all the requests of the next batch have ended, an `LLM` leaves it uncollected until there is more work.
    _steps.collect(bool(scheduler.running))


def receive(call: Call) -> Handling:
    """Only here does a request still have the id that the front end was given, which tells a sequence of `n>1` from it."""
    added = call.args[1]
    index, _, parent = added.request_id.partition("_")
    if index.isdecimal() and parent and parent.startswith(added.external_req_id or ""):
        _parents[added.request_id] = parent
        _sequences[parent] += 1
    yield


def wait(call: Call) -> Handling:
    scheduler, added = call.args
    request_id = added.request_id
    if request_id not in scheduler.requests and (request_id not in _parents or request_id.startswith("0_")):
        request = _request(request_id)
        if not _process.has_front_end():
            request.arrived(added.num_prompt_tokens)
        request.state("WAITING")
    yield


def preempt(call: Call) -> Handling:
    request_id = call.args[1].request_id
    _preempted.add(request_id)
    _request(request_id).state("PREEMPTED")
    yield


def leave(call: Call) -> Handling:
    ended = call.args[1]
    request_id = ended.request_id
    _preempted.discard(request_id)
    if parent := _parents.pop(request_id, None):
        _sequences[parent] -= 1
        if _sequences[parent] > 0:
            return
        del _sequences[parent]
    # Where the output is processed in this process, the request's last tokens are still to come.
    if not _process.has_front_end():
        reason = ended.status.name
        # The front end finds stop strings, and then aborts the request as it would for a client that has left.
        may_have_stopped = "ABORT" in reason and ended.num_output_tokens and ended.sampling_params.stop
        _process.end(tickline.Request(parent or request_id), "stop" if may_have_stopped else reason)
    yield
