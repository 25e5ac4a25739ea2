"""A plugin that sends SGLang's forward passes to the pretend device. Sampling and all the rest are SGLang's own."""

from typing import Any

import torch
from pretend_device import Device, token_at, wait_until


def install() -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    device, done = Device(), [0.0]

    def forward(runner: Any, batch: Any, *_args: object, **_kwargs: object) -> Any:
        from sglang.srt.layers.logits_processor import LogitsProcessorOutput
        from sglang.srt.model_executor.model_runner import ModelRunnerOutput
        from sglang.srt.runtime_context import get_schedule

        done[0] = device.enqueue(len(batch.input_ids))
        if not get_schedule().launches_before_result:
            wait_until(done[0])
        logits = torch.zeros(batch.batch_size, 1200)
        logits[range(batch.batch_size), [token_at(length) for length in batch.seq_lens.tolist()]] = 100.0
        return ModelRunnerOutput(LogitsProcessorOutput(next_token_logits=logits), can_run_graph=False)

    class Completion(torch._C._CudaEventBase):
        """It completes with the batch that was enqueued last before it."""

        def synchronize(self) -> None:
            wait_until(self.done)

    class Event(torch.cuda.Event, Completion):
        """A wait passes through the method of CUDA's event, as it does on a GPU."""

        def record(self, _stream: object = None) -> None:
            self.done = done[0]

    HookRegistry.register("sglang.srt.model_executor.model_runner.ModelRunner._forward_raw", forward, HookType.REPLACE)
    torch.cpu.Event = Event
