"""The workers. One with a process of its own has steps too, numbered as the engine's are."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import tickline

from ...._native import Call
from .._shared import Handling, name_process
from . import _process

_FORWARD = tickline.device_span("forward", domain="ModelExecute")
_SAMPLE = tickline.device_span("sample", domain="ModelExecute")

_replica: int | None = None
_batches = 0
"""Those that have tokens. Warm-up does not come through the hooked method, and so is not among them."""
_in_last_step: AbstractContextManager[None] = nullcontext()


def start(call: Call) -> Handling:
    global _replica
    worker = call.this
    _replica = _process.replica(worker.vllm_config.parallel_config)
    # If this is the engine's process, its scheduler is made after this.
    _process.has_scheduler = False
    name_process("worker", dp=_replica, rank=worker.global_rank)
    yield
    _process.take_phases()


def forward(call: Call) -> Handling:
    global _batches, _in_last_step
    batch = call.args[1]
    if not (tokens := batch.total_num_scheduled_tokens):
        return
    _batches += 1
    if _process.has_scheduler:
        with _FORWARD:
            yield
        return
    size = len(batch.num_scheduled_tokens)
    with tickline.step("worker_step", _batches - 1, batch_size=size, scheduled_tokens=tokens, replica=_replica) as step:
        _in_last_step = step.handle()
        with _FORWARD:
            yield


def sample(call: Call) -> Handling:
    if not _batches:
        return
    if _process.has_scheduler:
        with _SAMPLE:
            yield
        return
    # A worker is told to sample by a message of its own, and waits for it outside the step.
    with _in_last_step, _SAMPLE:
        yield
