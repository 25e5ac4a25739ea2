"""vLLM's own worker, with a model runner that sends its batches to the pretend device."""

import os
import time
from typing import Any

from pretend_device import Device, plant_fault, token_at, wait_until
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput, ModelRunnerOutput
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu_worker import Worker

_HAS_INDEX = "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__


class _Pending(AsyncModelRunnerOutput):
    def __init__(self, output: ModelRunnerOutput, done: float) -> None:
        self._output = output
        self._done = done

    def get_output(self) -> ModelRunnerOutput:
        wait_until(self._done)
        return self._output

    def get_kv_connector_output(self) -> None:
        return None


class _Runner:
    """Takes the place of the two methods that would run the model."""

    def __init__(self, is_async: bool, is_slow: bool) -> None:
        self._device = Device()
        self._is_async = is_async
        self._is_slow = is_slow
        self._prompts: dict[str, int] = {}

    def execute_model(self, batch: Any, *_: object) -> ModelRunnerOutput | None:
        for request_id in batch.finished_req_ids:
            self._prompts.pop(request_id, None)
        if not batch.total_num_scheduled_tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        if self._is_slow:
            time.sleep(0.01)
        old = batch.scheduled_cached_reqs
        progress = list(zip(old.req_ids, old.num_computed_tokens, old.num_output_tokens, strict=True))
        for new in batch.scheduled_new_reqs:
            plant_fault(new.req_id)
            prompt = self._prompts[new.req_id] = len(new.prompt_token_ids)
            # Some releases send a preempted request anew, with its output so far.
            known = len(getattr(new, "prefill_token_ids", None) or new.prompt_token_ids)
            progress.append((new.req_id, new.num_computed_tokens, known - prompt))
        ids, scheduled = [it[0] for it in progress], batch.num_scheduled_tokens
        tokens = [
            [token_at(produced)] if computed + scheduled[key] >= self._prompts[key] + produced else []
            for key, computed, produced in progress
        ]
        index = {"req_id_to_index": {key: place for place, key in enumerate(ids)}} if _HAS_INDEX else {}
        output = ModelRunnerOutput(req_ids=ids, sampled_token_ids=tokens, **index)
        self._pending = _Pending(output, self._device.enqueue(batch.total_num_scheduled_tokens))
        return None

    def sample_tokens(self, _grammar: object) -> Any:
        return self._pending if self._is_async else self._pending.get_output()


class PretendWorker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The CPU's worker would bind its memory through a kernel.
        Worker.__init__(self, *args, **kwargs)

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        place = f"{self.parallel_config.data_parallel_index} {self.rank}"
        runner = _Runner(self.scheduler_config.async_scheduling, os.environ.get("PRETEND_SLOW_RANK") == place)
        self.model_runner.execute_model = runner.execute_model
        self.model_runner.sample_tokens = runner.sample_tokens
        self.model_runner.warming_up_model = lambda: None
        self.model_runner._dummy_run = lambda *_, **__: None

    def determine_available_memory(self) -> int:
        return self.cache_config.kv_cache_memory_bytes
