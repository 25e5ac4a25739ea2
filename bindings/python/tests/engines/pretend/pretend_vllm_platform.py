"""A platform plugin by which vLLM's wheel for CUDA runs without a GPU, and schedules as it would for one."""

from typing import Any

from vllm.platforms import CpuArchEnum
from vllm.platforms.cpu import CpuPlatform


class PretendPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        """The wheel has none for a CPU."""

    @classmethod
    def get_cpu_architecture(cls) -> CpuArchEnum:
        """On those that it knows, vLLM asks for their kernels."""
        return CpuArchEnum.OTHER

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        """The CPU's own would switch asynchronous scheduling off, and move the worker to another process."""
        vllm_config.parallel_config.worker_cls = "pretend_vllm_worker.PretendWorker"
        vllm_config.parallel_config.disable_custom_all_reduce = True
        vllm_config.compilation_config.custom_ops = ["none"]
