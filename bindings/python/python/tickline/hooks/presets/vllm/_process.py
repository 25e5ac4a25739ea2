"""Which of vLLM's parts run in this process, and what they have in common."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import tickline

if TYPE_CHECKING:
    from ...._native import Level

front_end_pid = 0
"""Equal to this process's id if the output is processed here."""
has_scheduler = False


def has_front_end() -> bool:
    return front_end_pid == os.getpid()


def replica(parallel_config: Any) -> int | None:
    # The engines of a dense model each run with a size of 1, and keep only their index.
    index: int = parallel_config.data_parallel_index
    return index if index or parallel_config.data_parallel_size > 1 else None


def end(request: tickline.Request, reason: str) -> None:
    """`reason` is any of vLLM's names for it."""
    if "error" in reason.lower():
        request.failed()
    elif "abort" in reason.lower():
        request.cancelled()
    else:
        request.finished()


class _Phases(dict[str, tickline.Span]):
    def __missing__(self, name: str) -> tickline.Span:
        domain = "BatchSchedule" if name.startswith(("schedule", "llm_engine")) else "ModelExecute"
        # The first comes once for each request of a batch. The others hold the ends of steps, so they would not nest.
        level: Level = "detail" if name.startswith(("schedule: allocate_slots", "llm_engine")) else "normal"
        span = self[name] = tickline.span(name, domain=domain, level=level)
        return span


def take_phases() -> None:
    """Makes spans of what vLLM marks with `record_function_or_nullcontext`, unless the user sends that to another tool."""
    envs, utils = sys.modules["vllm.envs"], sys.modules["vllm.v1.utils"]
    if not (envs.VLLM_CUSTOM_SCOPES_FOR_PROFILING or envs.VLLM_NVTX_SCOPES_FOR_PROFILING):
        vars(utils)["_PROFILER_FUNC"] = _Phases().__getitem__
