"""Checks the CUDA timer on a real GPU against torch's own events and profiler, with a CUDA graph too.

It needs torch with CUDA, and exits with 1 if a figure disagrees. With `--record` it is the program that is measured.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tickline
import torch

CALLS = 20
# What two more event records may add to a span, and how well torch's profiler places kernels.
EVENT_SLACK_US = 50
PROFILER_SLACK_US = 100


def record() -> None:
    matrix = torch.randn(4096, 4096, device="cuda")
    product = matrix @ matrix
    graph = torch.cuda.CUDAGraph()
    # The span before the capture is still being read while that runs, and the one in it must be skipped.
    with tickline.device_span("before capture"):
        torch.matmul(matrix, matrix, out=product)
    with torch.cuda.graph(graph), tickline.device_span("in capture"):
        torch.matmul(matrix, matrix, out=product)

    work: dict[str, Callable[[], object]] = {
        "eager": lambda: torch.matmul(matrix, matrix, out=product),
        "graph": graph.replay,
    }
    events: dict[str, list[Any]] = {name: [] for name in work}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for name, launch in work.items():
            for _ in range(CALLS):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                with tickline.device_span(name):
                    start.record()
                    launch()
                    end.record()
                events[name].append((start, end))
        torch.cuda.synchronize()
    profile.export_chrome_trace("torch.json")
    print(
        json.dumps({name: [1000 * start.elapsed_time(end) for start, end in pairs] for name, pairs in events.items()})
    )


def slices(path: Path, category: str, base_ns: int) -> list[dict[str, Any]]:
    trace = json.loads(path.read_text())
    shift_us = (trace.get("baseTimeNanoseconds", 0) - base_ns) / 1000
    found = [
        {**it, "ts": it["ts"] + shift_us}
        for it in trace["traceEvents"]
        if it.get("cat") == category and it["ph"] == "X"
    ]
    return sorted(found, key=lambda it: it["ts"])


def check(folder: Path) -> bool:
    command = [
        sys.executable,
        "-m",
        "tickline",
        "run",
        "-o",
        "ours.json",
        "--",
        sys.executable,
        os.path.abspath(__file__),
        "--record",
    ]
    lengths = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    base_ns = json.loads((folder / "ours.json").read_text())["baseTimeNanoseconds"]
    ours, kernels = slices(folder / "ours.json", "device", base_ns), slices(folder / "torch.json", "kernel", base_ns)
    verdicts = {
        "the span in the capture is skipped": [it["name"] for it in ours if "capture" in it["name"]]
        == ["before capture"]
    }
    for name, theirs in lengths.items():
        spans = [it for it in ours if it["name"] == name]
        worst = max(abs(span["dur"] - length) for span, length in zip(spans, theirs, strict=True))
        verdicts[f"{name}: lengths differ from torch's events by {worst:.1f} µs at most"] = worst <= EVENT_SLACK_US

    def outside_us(kernel: dict[str, Any]) -> float:
        return float(
            min(max(it["ts"] - kernel["ts"], kernel["ts"] + kernel["dur"] - it["ts"] - it["dur"]) for it in ours)
        )

    worst, bound = max(map(outside_us, kernels)), max(it["args"]["error_us"] for it in ours)
    line = (
        f"{len(kernels)} kernels lie outside our spans by {max(worst, 0):.1f} µs at most; our bound is {bound:.1f} µs"
    )
    verdicts[line] = worst <= bound + PROFILER_SLACK_US
    for line, holds in verdicts.items():
        print("ok  " if holds else "FAIL", line)
    return all(verdicts.values())


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    if "--record" in sys.argv:
        record()
    else:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["TICKLINE_DIR"] = temporary
            sys.exit(not check(Path(temporary)))
