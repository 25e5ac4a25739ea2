"""The Python cases. Each prints one line of JSON, as those in Rust do. The arguments are the floor's library and the case."""

import atexit
import ctypes
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from statistics import median
from types import ModuleType
from typing import Any, cast

import tickline
import tickline.hooks

PASSES = 61
COUNT = 20_000

# Runs so many operations.
Loop = Callable[[int], None]


def timed(loop: Loop, count: int) -> float:
    start = time.thread_time_ns()
    loop(count)
    return (time.thread_time_ns() - start) / count


def floor() -> float:
    library = ctypes.CDLL(sys.argv[1])
    library.floor_ns.restype = ctypes.c_double
    return float(library.floor_ns())


def compare(reference: Callable[[], float], case: Callable[[], float], emitted: int, passes: int = PASSES) -> None:
    pairs = [(reference(), case()) for _ in range(passes)]
    references, cases = zip(*pairs, strict=True)
    ratio = median(ns / reference_ns for reference_ns, ns in pairs)
    figures = {"ns": median(cases), "reference_ns": median(references), "ratio": ratio}
    print(json.dumps({**figures, "emitted": emitted * passes, "recorded": None, "note": ""}))


def with_lock(count: int) -> None:
    lock = threading.Lock()
    for _ in range(count):
        with lock:
            pass


def with_span(span: Callable[[str], Any]) -> Loop:
    def loop(count: int) -> None:
        for _ in range(count):
            with span("x"):
                pass

    return loop


def with_fields(count: int) -> None:
    span = tickline.span
    for index in range(count):
        with span("x", index=index, share=0.5, kind="decode"):
            pass


def with_new_names(count: int) -> None:
    span = tickline.span
    for index in range(count):
        with span(f"layer {index % 100}"):
            pass


def in_task(count: int) -> None:
    import asyncio

    async def task() -> None:
        with_span(tickline.span)(count)

    asyncio.run(task())


def beside_lock(loop: Loop, count: int = COUNT) -> None:
    compare(lambda: timed(with_lock, COUNT), lambda: timed(loop, count), count)


def added_by(decorator: Callable[[Any], Any], count: int = COUNT, is_recorded: bool = True) -> None:
    def plain(x: int) -> int:
        return x

    def calls(function: Callable[[int], int]) -> Loop:
        # Each needs code of its own, which the interpreter specialises to the one function.
        scope: dict[str, Any] = {"function": function}
        exec("def loop(count):\n for index in range(count): function(index)", scope)  # noqa: S102
        loop: Loop = scope["loop"]
        return loop

    bare, decorated = calls(plain), calls(decorator(plain))
    compare(floor, lambda: timed(decorated, count) - timed(bare, count), count * is_recorded)


def hook(**entry: object) -> Callable[[Any], Any]:
    def attach(function: Any) -> Any:
        module = sys.modules["hooked"] = ModuleType("hooked")
        vars(module).update(plain=function, only_yield=only_yield)
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            json.dump([{"symbol": "hooked:plain", **entry}], file)
            file.flush()
            os.environ["PROFILING_SYMBOLS_PATH"] = file.name
            tickline.hooks.install()
        assert module.plain is not function
        return module.plain

    return attach


def only_yield(_call: object) -> Iterator[None]:
    yield


def members(make: Callable[[str], Any]) -> None:
    batch = [make(f"cmpl-{number:032x}") for number in range(64)]

    def loop(count: int) -> None:
        with tickline.step("decode", 0) as step:
            for _ in range(count):
                step.requests(batch)

    compare(floor, lambda: timed(loop, 500), 1)


def peer(name: str) -> Callable[[str], Any]:
    if name == "viztracer":
        tracer = __import__("viztracer").VizTracer(verbose=0, log_sparse=True)
        tracer.start()
        span = tracer.log_event
    elif name == "OpenTelemetry":
        from importlib import import_module

        span = import_module("opentelemetry.sdk.trace").TracerProvider().get_tracer("bench").start_as_current_span
    else:
        profiler = __import__("torch").profiler
        profile = profiler.profile(activities=[profiler.ProfilerActivity.CPU])
        profile.start()
        # It crashes a process that exits while it is on.
        atexit.register(profile.stop)
        span = profiler.record_function
    return cast("Callable[[str], Any]", span)


def main() -> None:
    who, _, case = sys.argv[2].rpartition(" ")
    if who and case == "python_span":
        beside_lock(with_span(peer(who)), 300)
    elif who:
        span = peer(who)
        added_by(__import__("viztracer").log_sparse if who == "viztracer" else span("x"), 300)
    else:
        cases: dict[str, Callable[[], None]] = {
            "python_span": lambda: beside_lock(with_span(tickline.span)),
            "python_in_task": lambda: beside_lock(in_task),
            "python_fields": lambda: beside_lock(with_fields),
            "python_new_names": lambda: beside_lock(with_new_names),
            "python_decorator": lambda: added_by(tickline.profile_span),
            "python_decorator_off": lambda: added_by(tickline.profile_span, is_recorded=False),
            "python_hook": lambda: added_by(hook()),
            "python_hook_attribute": lambda: added_by(hook(attributes=[{"name": "x", "expr": "x"}]), 2000),
            "python_hook_handler": lambda: added_by(hook(handler="hooked:only_yield"), 2000, is_recorded=False),
            "python_members": lambda: members(tickline.Request),
            "python_member_ids": lambda: members(str),
        }
        cases[case]()


if __name__ == "__main__":
    main()
