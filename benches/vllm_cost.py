"""What the preset adds to vLLM's own time on the host, with a device that takes no time. `.ci/engines cost` runs it.

One process serves the same batch again and again, and takes the hooks out and puts them back in between. The figure is the
median of the ratios of the thread's CPU time, from adding the requests to their last output.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from statistics import median, quantiles
from typing import Any

import tickline
from tickline.hooks._setup import preset
from vllm import LLM, SamplingParams
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind
from vllm.v1 import utils
from vllm.v1.engine.output_processor import RequestOutputCollector

OUTPUT_TOKENS = 128
CHUNKS = 5000


@contextmanager
def without_hooks() -> Iterator[None]:
    hooked = {}
    for hook in preset("vllm").hooks:
        owner, _, name = hook.path.rpartition(".")
        if owner and hook.module in sys.modules and name in vars(kind := resolve_name(f"{hook.module}:{owner}")):
            hooked[kind, name] = vars(kind)[name]
    for (kind, name), function in hooked.items():
        while hasattr(function, "_tickline_original"):
            function = function._tickline_original
        setattr(kind, name, function)
    yield
    for (kind, name), function in hooked.items():
        setattr(kind, name, function)


@contextmanager
def without_phases() -> Iterator[None]:
    spans, utils._PROFILER_FUNC = utils._PROFILER_FUNC, nullcontext
    yield
    utils._PROFILER_FUNC = spans


def seconds(work: Callable[[], object]) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start


def compare(work: Callable[[], object], rounds: int) -> tuple[float, list[float], list[float]]:
    """Returns vLLM's own seconds, and the shares that are added by the hooks alone and with the phases as spans."""
    bare, hooks, whole = [], [], []
    for _ in range(rounds):
        with without_phases():
            with without_hooks():
                bare.append(seconds(work))
            hooks.append(seconds(work) / bare[-1] - 1)
        whole.append(seconds(work) / bare[-1] - 1)
    return median(bare), hooks, whole


def percent(shares: list[float]) -> str:
    """With the standard error of the median."""
    low, middle, high = quantiles(shares)
    return f"{100 * middle:+.2f}% ± {100 * 0.93 * (high - low) / len(shares) ** 0.5:.2f}"


def serve(engine: Any, batch: int) -> None:
    parameters = SamplingParams(max_tokens=OUTPUT_TOKENS, output_kind=RequestOutputKind.FINAL_ONLY)
    for number in range(batch):
        engine.add_request(f"cmpl-{number:016x}-0", {"prompt_token_ids": list(range(2000, 2016))}, parameters)
    while engine.has_unfinished_requests():
        engine.step()


async def stream() -> None:
    """What the API server does with each chunk of a streamed request, as far as it is hooked."""
    collector = RequestOutputCollector(RequestOutputKind.DELTA, "cmpl-streamed")
    output = RequestOutput("", None, None, None, [CompletionOutput(0, "", [0], None, None)], finished=False)
    for _ in range(CHUNKS):
        collector.get_nowait()
        collector.put(output)
        await collector.get()


def main() -> None:
    llm = LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        hf_overrides={"num_hidden_layers": 2},
        load_format="dummy",
        dtype="bfloat16",
        enforce_eager=True,
        max_model_len=1024,
        max_num_seqs=256,
        block_size=32,
        kv_cache_memory_bytes=200_000_000,
    )
    state, served = "recording" if tickline.is_recording() else "in standby", 0
    for batch, rounds in (8, 200), (256, 40):
        own, hooks, whole = compare(lambda: serve(llm.llm_engine, batch), rounds)  # noqa: B023
        served += 2 * rounds * batch * OUTPUT_TOKENS
        step = f"{1e6 * own / OUTPUT_TOKENS:.0f} µs a step"
        print(f"cost: {state}, batch of {batch}, {step}: hooks {percent(hooks)}; with the phases {percent(whole)}")
    own, hooks, _ = compare(lambda: asyncio.run(stream()), 21)
    print(f"cost: {state}, each streamed chunk: {1e6 * own * median(hooks) / CHUNKS:.2f} µs")

    if tickline.is_recording():
        tickline.flush()
        report = json.loads(subprocess.check_output([Path(sys.executable).with_name("tickline"), "report", "--json"]))
        recorded = report["serving"]["total_output_tokens"]
        if recorded != served or report["lost"]:
            raise SystemExit(f"{recorded} of {served} tokens were recorded; lost: {report['lost']}")


if __name__ == "__main__":
    main()
