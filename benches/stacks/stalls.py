"""An engine with no mark but its step, which stalls once: `stalls.py KIND MILLISECONDS STEP PLACE`."""

import json
import logging
import os
import queue
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import tickline

STEPS = 100
PLACES = ("start", "middle", "end")
KIND, SECONDS = sys.argv[1], float(sys.argv[2]) / 1000
cache_lock = threading.Lock()


def size_for(work: Callable[[int], object], size: int) -> int:
    """The size at which one call of native code takes as long as the stall, and a little more."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work(size)
        times.append(time.perf_counter() - began)
    return int(1.1 * size * SECONDS / min(times))


def after_stall(action: Callable[[], object]) -> None:
    threading.Timer(SECONDS, action).start()


def back_off() -> None:
    time.sleep(SECONDS)


def pad_batch() -> None:
    deadline = time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        [row + [0] * (64 - len(row)) for row in [[1, 2, 3]] * 50]


def parse_schema(text: str) -> None:
    json.loads(text)


def query_device() -> None:
    subprocess.run(["sleep", str(SECONDS)], capture_output=True, check=True)


def read_weights() -> None:
    reader, writer = os.pipe()
    after_stall(lambda: os.write(writer, b"x"))
    os.read(reader, 1)


class LogShipper(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        ours, collector = socket.socketpair()
        after_stall(lambda: collector.send(b"ok"))
        ours.sendall(record.getMessage().encode())
        ours.recv(2)


def refresh_cache(has_lock: threading.Event) -> None:
    with cache_lock:
        has_lock.set()
        time.sleep(SECONDS)


def take_cache_lock() -> None:
    has_lock = threading.Event()
    threading.Thread(target=refresh_cache, args=[has_lock], name="cache").start()
    has_lock.wait()
    with cache_lock:
        pass


def tokenize_document(answers: "queue.Queue[None]") -> None:
    deadline = time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        re.findall(r"\w+", "a long document " * 50)
    answers.put(None)


def ask_tokenizer() -> None:
    answers: queue.Queue[None] = queue.Queue()
    threading.Thread(target=tokenize_document, args=[answers], name="tokenizer").start()
    answers.get()


def match_stop_words(text: str) -> None:
    re.fullmatch("(?:a|b)*c", text)


def rebuild_index(count: int) -> None:
    sum(range(count))


def collect_metrics() -> None:
    deadline = time.perf_counter() + 2 * SECONDS
    while time.perf_counter() < deadline:
        sorted(str(number) for number in range(100))


def in_background(work: Callable[[], None]) -> Callable[[], None]:
    """It starts at a moment of its own, wherever the engine then is."""
    return lambda: threading.Timer(random.uniform(0, 0.01), work).start()


def prepare() -> Callable[[], None]:
    if KIND == "parse_schema":
        text = json.dumps([0.1] * size_for(lambda size: json.loads("[" + "0.1," * size + "0]"), 100_000))
        return lambda: parse_schema(text)
    if KIND == "match_stop_words":
        words = "ab" * size_for(lambda size: match_stop_words("ab" * size), 100_000)
        return lambda: match_stop_words(words)
    if KIND == "rebuild_index":
        count = size_for(rebuild_index, 300_000)
        return in_background(lambda: rebuild_index(count))
    logging.getLogger().addHandler(LogShipper())
    stalls: dict[str, Callable[[], None]] = {
        "back_off": back_off,
        "pad_batch": pad_batch,
        "query_device": query_device,
        "read_weights": read_weights,
        "emit": lambda: logging.getLogger().warning("a batch is full"),
        "refresh_cache": take_cache_lock,
        "tokenize_document": ask_tokenizer,
        "collect_metrics": in_background(collect_metrics),
    }
    return stalls[KIND]


def schedule() -> None:
    deadline = time.perf_counter() + 0.001
    while time.perf_counter() < deadline:
        sorted(range(50), key=str)


def forward() -> None:
    for _ in range(4):
        time.sleep(0.001)


def main() -> None:
    stall, stalled_step, stalled_place = prepare(), int(sys.argv[3]), sys.argv[4]
    for number in range(STEPS):
        with tickline.step("decode", number):
            for place, phase in zip(PLACES, (schedule, forward, None), strict=True):
                if (number, place) == (stalled_step, stalled_place):
                    stall()
                if phase:
                    phase()


main()
