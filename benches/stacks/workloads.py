"""What `cost.py` samples: `workloads.py NAME SECONDS`. Each prints a line as it starts, and its figures as JSON."""

import json
import random
import sys
import threading
import time
from collections.abc import Callable

import tickline

SECONDS = float(sys.argv[2])
DOCUMENT = json.dumps([0.5] * 2000)


def at_depth(depth: int, work: Callable[[], object]) -> object:
    return work() if depth <= 1 else at_depth(depth - 1, work)


def six_threads() -> object:
    """All of them are busy, so each has a new stack in each sample."""
    deadline = time.perf_counter() + SECONDS

    def work() -> None:
        while time.perf_counter() < deadline:
            at_depth(2, lambda: sum(range(200)))

    threads = [threading.Thread(target=at_depth, args=[4, work]) for _ in range(5)]
    for thread in threads:
        thread.start()
    with tickline.step("work", 0):
        at_depth(35, work)
    return {}


def interruptions() -> object:
    """The share of its time in which a thread that only reads the clock did not get to."""

    def work() -> float:
        lost, began = 0, time.perf_counter_ns()
        last, deadline = began, began + SECONDS * 1e9
        while last < deadline:
            now = time.perf_counter_ns()
            lost += now - last if 1000 < now - last < 1_000_000 else 0
            last = now
        return lost / (last - began)

    with tickline.step("work", 0):
        return {"lost": at_depth(38, work)}


def interpret() -> None:
    for _ in range(25_000):
        pass


def parse() -> None:
    json.loads(DOCUMENT)


def wait() -> None:
    time.sleep(0.0005)


def call_often() -> None:
    for _ in range(500):
        at_depth(3, int)


def shares() -> object:
    """How long each function really took."""
    functions, chance = [interpret, parse, wait, call_often], random.Random(1)
    seconds = dict.fromkeys((function.__name__ for function in functions), 0.0)
    deadline = time.perf_counter() + SECONDS
    with tickline.step("work", 0):
        while (began := time.perf_counter()) < deadline:
            (function,) = chance.choices(functions, [6, 5, 2, 1])
            function()
            seconds[function.__name__] += time.perf_counter() - began
    return seconds


print(flush=True)
print(json.dumps({"six_threads": six_threads, "interruptions": interruptions, "shares": shares}[sys.argv[1]]()))
