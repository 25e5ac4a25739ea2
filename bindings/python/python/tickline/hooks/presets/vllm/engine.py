"""Handlers for vLLM V1. The API server, the engine core and the workers may share a process or have one each."""

from __future__ import annotations

import os
import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING

import tickline

from .._calls import Call
from ._shared import Handling, count_blocks, name_process

if TYPE_CHECKING:
    from . import vllm_types as vllm


class _Thread(threading.local):
    # The engine and each worker count the batches that have tokens, recording or not, so that their steps' numbers agree.
    scheduled_batches = 0
    executed_batches = 0
    engine_step: tickline.Span | None = None
    worker_step: tickline.StepHandle | None = None


_thread = _Thread()
_pid_with_output = 0


def _data_parallel_rank(config: vllm.ParallelConfig) -> int | None:
    # The engines of a dense model each run with a size of 1, and keep only their index.
    return config.data_parallel_index if config.data_parallel_index or config.data_parallel_size > 1 else None


def _end(request_id: str, reason: str) -> None:
    request = tickline.Request(request_id)
    if "ERROR" in reason:
        request.failed()
    elif "ABORT" in reason:
        request.cancelled()
    else:
        request.finished()


def name_api_server(call: Call) -> Handling:
    name_process("api server", number=call.arguments["client_index"] if call.arguments["client_count"] > 1 else None)
    yield


def arrive(call: Call) -> Handling:
    global _pid_with_output
    _pid_with_output = os.getpid()
    processor: vllm.OutputProcessor = call.this
    added: vllm.EngineCoreRequest = call.arguments["request"]
    # Streamed input adds the same request again.
    is_new = added.request_id not in processor.request_states
    yield
    if is_new:
        tickline.Request(added.request_id).arrived(processor.request_states[added.request_id].prompt_len)


def output(call: Call) -> Handling:
    processor: vllm.OutputProcessor = call.this
    outputs: list[vllm.EngineCoreOutput] = call.arguments["engine_core_outputs"]
    outputs = [it for it in outputs if it.request_id in processor.request_states]
    yield
    # Only now has a stop string ended its request, and cut off the tokens after it.
    for it in outputs:
        tickline.Request(it.request_id).tokens(len(it.new_token_ids))
    for it in reversed(outputs):
        if it.request_id not in processor.request_states:
            reason = "" if it.finish_reason is None else it.finish_reason.name
            _end(it.request_id, reason if it.error is None else "ERROR")


def abort(call: Call) -> Handling:
    yield
    aborted: list[str] = call.return_value
    for request_id in aborted:
        tickline.Request(request_id).cancelled()


def fail_all(call: Call) -> Handling:
    processor: vllm.OutputProcessor = call.this
    for request_id in processor.request_states:
        tickline.Request(request_id).failed()
    yield


def name_engine(call: Call) -> Handling:
    yield
    scheduler: vllm.Scheduler = call.this
    name_process("engine core", dp=_data_parallel_rank(scheduler.parallel_config))


def engine_step(call: Call) -> Handling:
    engine: vllm.EngineCore = call.this
    if not (engine.scheduler.has_requests() or engine.batch_queue):
        yield
        return
    try:
        with tickline.step("step", _thread.scheduled_batches) as _thread.engine_step:
            yield
    finally:
        _thread.engine_step = None
    pool = engine.scheduler.kv_cache_manager.block_pool
    # One block is a placeholder that no request can have.
    count_blocks(pool.num_gpu_blocks - 1, pool.get_num_free_blocks())


def schedule(call: Call) -> Handling:
    yield
    scheduler: vllm.Scheduler = call.this
    batch: vllm.SchedulerOutput = call.return_value
    _thread.scheduled_batches += batch.total_num_scheduled_tokens > 0
    if _thread.engine_step is None or not batch.num_scheduled_tokens:
        return
    for admitted in batch.scheduled_new_reqs:
        tickline.Request(admitted.req_id).state("RUNNING")
    members = []
    for request_id, tokens in batch.num_scheduled_tokens.items():
        request, progress = tickline.Request(request_id), scheduler.requests[request_id]
        # The scheduler has already counted this batch as computed.
        is_prefill = progress.num_computed_tokens - tokens < progress.num_prompt_tokens
        members.append((request.in_prefill if is_prefill else request.in_decode)(tokens))
    _thread.engine_step.requests(members)


def wait(call: Call) -> Handling:
    scheduler: vllm.Scheduler = call.this
    added: vllm.Request = call.arguments["request"]
    if added.request_id not in scheduler.requests:
        request = tickline.Request(added.request_id)
        request.arrived(added.num_prompt_tokens)
        request.state("WAITING")
    yield


def preempt(call: Call) -> Handling:
    preempted: vllm.Request = call.arguments["request"]
    tickline.Request(preempted.request_id).state("PREEMPTED")
    yield


def leave(call: Call) -> Handling:
    # Where the output is processed in this process, the request's last tokens are still to come.
    if _pid_with_output != os.getpid():
        ended: vllm.Request = call.arguments["request"]
        _end(ended.request_id, ended.status.name)
    yield


def name_worker(call: Call) -> Handling:
    worker: vllm.WorkerWrapperBase = call.this
    name_process("worker", dp=_data_parallel_rank(worker.vllm_config.parallel_config), rank=worker.global_rank)
    yield


def worker_step(call: Call) -> Handling:
    batch: vllm.SchedulerOutput = call.arguments["scheduler_output"]
    number, tokens = _thread.executed_batches, batch.total_num_scheduled_tokens
    _thread.executed_batches += tokens > 0
    _thread.worker_step = None
    if not tokens or _thread.engine_step is not None:
        yield
        return
    with tickline.step(
        "worker_step", number, batch_size=len(batch.num_scheduled_tokens), scheduled_tokens=tokens
    ) as step:
        _thread.worker_step = step.handle()
        yield


def rejoin_step(call: Call) -> Handling:
    """A worker is told to sample by a message of its own, and waits for it outside the step."""
    with _thread.worker_step or nullcontext():
        yield
