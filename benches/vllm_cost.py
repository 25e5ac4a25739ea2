"""What the preset adds to vLLM's own time on the host, with a device that takes no time. `.ci/engines cost` runs it.

Two engines in one process serve equal batches, one with the hooks and one without. They take turns every few steps, since
the machine's speed varies, and change roles after each batch. The figure is the median of the ratios of the thread's CPU
time, from adding the requests to their last output.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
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
# The batch, the steps of a turn, and how many batches are served.
CASES = (8, 64, 100), (256, 8, 16)

# It does one turn at each `next`.
Work = Callable[[], Iterator[None]]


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


def turn(work: Iterator[None]) -> float | None:
    """Its seconds, or None if the work is done."""
    start = time.thread_time()
    for _ in work:
        return time.thread_time() - start
    return None


def compare(first: Work, second: Work, rounds: int) -> tuple[float, list[float]]:
    """Returns vLLM's own seconds, and the share that the preset added in each round."""
    own, shares = [], []
    for _ in range(rounds):
        first, second = second, first
        bare, hooked, bare_seconds, hooked_seconds = first(), second(), 0.0, 0.0
        while True:
            with without_phases(), without_hooks():
                bare_turn = turn(bare)
            hooked_turn = turn(hooked)
            if bare_turn is None and hooked_turn is None:
                break
            bare_seconds += bare_turn or 0
            hooked_seconds += hooked_turn or 0
        own.append(bare_seconds)
        shares.append(hooked_seconds / bare_seconds - 1)
    # Whatever one engine is slower by cancels out in two rounds.
    return median(own), [(a + b) / 2 for a, b in zip(shares[::2], shares[1::2], strict=True)]


def percent(shares: list[float]) -> str:
    """With the standard error of the median."""
    low, middle, high = quantiles(shares)
    return f"{100 * middle:+.2f}% ± {100 * 0.93 * (high - low) / len(shares) ** 0.5:.2f}"


def serve(engine: Any, batch: int, steps: int) -> Iterator[None]:
    parameters = SamplingParams(max_tokens=OUTPUT_TOKENS, output_kind=RequestOutputKind.FINAL_ONLY)
    for number in range(batch):
        engine.add_request(f"cmpl-{number:016x}-0", {"prompt_token_ids": list(range(2000, 2016))}, parameters)
    while engine.has_unfinished_requests():
        for _ in range(steps):
            if engine.has_unfinished_requests():
                engine.step()
        yield


def stream() -> Iterator[None]:
    """What the API server does with each chunk of a streamed request, as far as it is hooked."""

    async def send() -> None:
        collector = RequestOutputCollector(RequestOutputKind.DELTA, "cmpl-streamed")
        output = RequestOutput("", None, None, None, [CompletionOutput(0, "", [0], None, None)], finished=False)
        for _ in range(CHUNKS):
            collector.get_nowait()
            collector.put(output)
            await collector.get()

    asyncio.run(send())
    yield


def measure(engines: list[Any], state: str) -> int:
    """Returns how many tokens were served with the hooks in place."""
    for batch, steps, rounds in CASES:
        first, second = (partial(serve, engine, batch, steps) for engine in engines)
        own, whole = compare(first, second, rounds)
        # A span costs less than the `nullcontext` that it replaces, which would hide some of what the hooks cost.
        with without_phases():
            _, hooks = compare(first, second, rounds)
        step = f"{1e6 * own / OUTPUT_TOKENS:.0f} µs a step"
        print(f"{state}, batch of {batch}, {step}: {percent(whole)}; the hooks alone {percent(hooks)}", flush=True)
    own, shares = compare(stream, stream, 20)
    print(f"{state}, each streamed chunk: {1e6 * own * median(shares) / CHUNKS:.2f} µs", flush=True)
    return sum(2 * rounds * batch * OUTPUT_TOKENS for batch, _, rounds in CASES)


def make_engine() -> Any:
    return LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        hf_overrides={"num_hidden_layers": 2},
        load_format="dummy",
        dtype="bfloat16",
        enforce_eager=True,
        max_model_len=1024,
        max_num_seqs=256,
        block_size=32,
        kv_cache_memory_bytes=200_000_000,
    ).llm_engine


def main() -> None:
    engines = [make_engine(), make_engine()]
    measure(engines, "in standby")
    tickline.start()
    served = measure(engines, "recording")
    tickline.flush()
    report = json.loads(subprocess.check_output([Path(sys.executable).with_name("tickline"), "report", "--json"]))
    recorded = report["serving"]["total_output_tokens"]
    if recorded != served or report["lost"]:
        raise SystemExit(f"{recorded} of {served} tokens were recorded; lost: {report['lost']}")
    print(f"all {served} tokens reached the recording")


if __name__ == "__main__":
    main()
