"""All that the handlers read of vLLM's objects. Each class's docstring says where the real one is.

mypy holds the handlers to these, and checks/vllm_symbols.py holds these to vLLM's source.
"""

from __future__ import annotations

from collections.abc import Sized
from enum import Enum
from typing import Protocol


class EngineCoreRequest(Protocol):
    """vllm.v1.engine"""

    request_id: str


class EngineCoreOutput(Protocol):
    """vllm.v1.engine"""

    request_id: str
    new_token_ids: Sized
    finish_reason: Enum | None
    error: object


class RequestState(Protocol):
    """vllm.v1.engine.output_processor"""

    prompt_len: int


class OutputProcessor(Protocol):
    """vllm.v1.engine.output_processor"""

    request_states: dict[str, RequestState]


class Request(Protocol):
    """vllm.v1.request"""

    request_id: str
    status: Enum
    num_prompt_tokens: int
    num_computed_tokens: int


class NewRequestData(Protocol):
    """vllm.v1.core.sched.output"""

    req_id: str


class SchedulerOutput(Protocol):
    """vllm.v1.core.sched.output"""

    scheduled_new_reqs: list[NewRequestData]
    num_scheduled_tokens: dict[str, int]
    total_num_scheduled_tokens: int


class BlockPool(Protocol):
    """vllm.v1.core.block_pool"""

    num_gpu_blocks: int

    def get_num_free_blocks(self) -> int: ...


class KVCacheManager(Protocol):
    """vllm.v1.core.kv_cache_manager"""

    block_pool: BlockPool


class ParallelConfig(Protocol):
    """vllm.config.parallel"""

    data_parallel_index: int
    data_parallel_size: int


class VllmConfig(Protocol):
    """vllm.config.vllm"""

    parallel_config: ParallelConfig


class Scheduler(Protocol):
    """vllm.v1.core.sched.scheduler"""

    requests: dict[str, Request]
    kv_cache_manager: KVCacheManager
    parallel_config: ParallelConfig

    def has_requests(self) -> bool: ...


class EngineCore(Protocol):
    """vllm.v1.engine.core"""

    scheduler: Scheduler
    batch_queue: Sized | None


class WorkerWrapperBase(Protocol):
    """vllm.v1.worker.worker_base"""

    global_rank: int
    vllm_config: VllmConfig
