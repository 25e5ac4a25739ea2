"""An engine with continuous batching under a load that comes and goes, with one fault: `engine.py FAULT SEED STEPS`.

A sleep stands in for the device. A step takes about 20 ms.
"""

import asyncio
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass

import tickline

FAULT, STEPS = sys.argv[1], int(sys.argv[3])
chance = random.Random(int(sys.argv[2]))
ONSET = chance.randint(STEPS // 3, STEPS // 2)


@dataclass
class Job:
    request: tickline.Request
    prompt: int
    output: int


def compute(seconds: float) -> None:
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        pass


def rank_logits(seconds: float) -> None:
    time.sleep(seconds)


def rebuild_index() -> None:
    sum(range(8_000_000))


def write_checkpoint(seconds: float) -> None:
    time.sleep(seconds)


async def front_end(must_block: threading.Event) -> None:
    while True:
        with tickline.span("accept"):
            await asyncio.sleep(0.05)
        if must_block.is_set():
            must_block.clear()
            write_checkpoint(0.3)


def stall() -> None:
    print(time.time(), flush=True)


class Engine:
    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.arrivals = 0
        self.began = self.next_arrival = time.monotonic()
        self.must_block = threading.Event()
        self.blocks = 4 if FAULT == "kv_cache_full" else 64
        self.max_batch = 4 if FAULT in ("batch_full", "overload") else 32
        threading.Thread(target=asyncio.run, args=[front_end(self.must_block)], name="api", daemon=True).start()

    def arrive(self, prompt: int) -> None:
        self.arrivals += 1
        request = tickline.Request(f"r{self.arrivals}")
        request.arrived(prompt)
        self.waiting.append(Job(request, prompt, chance.randint(10, 50)))

    def receive(self, number: int) -> None:
        if not self.running and not self.waiting:
            time.sleep(max(0, self.next_arrival - time.monotonic()))
        while self.next_arrival <= time.monotonic():
            self.arrive(int(chance.lognormvariate(4.8, 0.6)))
            rate = 0.1 if FAULT == "idle" else 14 * (1 + 0.7 * math.sin(self.next_arrival - self.began))
            self.next_arrival += chance.expovariate(rate)
        if FAULT == "long_prefill" and number == ONSET:
            self.arrive(8000)
        if FAULT == "long_prefills" and number % 200 == 199:
            self.arrive(chance.randint(20_000, 200_000))
        while len(self.waiting) > 500:
            self.waiting.popleft().request.cancelled()

    def schedule(self) -> None:
        while self.waiting and len(self.running) < min(self.max_batch, self.blocks):
            self.running.append(self.waiting.popleft())
        tickline.counter("kv_total_blocks", self.blocks)
        tickline.counter("kv_free_blocks", self.blocks - len(self.running))
        compute(0.0003)

    def excess(self, number: int) -> float:
        """As a share of the step."""
        if number < ONSET:
            return 0
        shares = {
            "slow_step": 3 * (number == ONSET),
            "mildly_slow": 0.3 * (number % 4 == 0),
            "sudden_slowdown": 0.15,
            "gradual_slowdown": 0.5 * (number - ONSET) / (STEPS - ONSET),
        }
        return shares.get(FAULT, 0)

    def step(self, number: int) -> None:
        with tickline.step("decode", number) as step:
            with tickline.span("schedule"):
                self.schedule()
            step.requests(
                [it.request.in_prefill(it.prompt) if it.prompt else it.request.in_decode(1) for it in self.running]
            )
            seconds = 0.015 + 0.0003 * len(self.running) + 0.00003 * sum(it.prompt for it in self.running)
            with tickline.span("forward"):
                (compute if FAULT == "starved" else time.sleep)(seconds)
                if number == ONSET and FAULT in ("deadlock", "endless_loop", "hang"):
                    stall()
                    compute(1e6) if FAULT == "endless_loop" else threading.Event().wait()
            with tickline.span("sample"):
                if excess := self.excess(number):
                    rank_logits(excess * seconds)
            if FAULT != "no_tokens" or number < ONSET:
                self.deliver(number)

    def deliver(self, number: int) -> None:
        for job in list(self.running):
            job.request.tokens(1)
            job.prompt, job.output = 0, job.output - 1
            if not job.output:
                self.running.remove(job)
                fails = FAULT == "failures" and number > ONSET and chance.random() < 0.8
                job.request.failed() if fails else job.request.finished()

    def between_steps(self) -> None:
        self.arrive(100)
        if FAULT in ("stuck_scheduler", "dead_thread", "empty_steps", "no_tokens"):
            stall()
        if FAULT == "gap":
            write_checkpoint(0.3)
        elif FAULT == "blocked_loop":
            self.must_block.set()
        elif FAULT == "gil":
            threading.Timer(0.03, rebuild_index).start()
        elif FAULT == "stuck_scheduler":
            threading.Event().wait()
        elif FAULT == "dead_thread":
            raise RuntimeError("the engine's thread dies")
        elif FAULT == "empty_steps":
            for number in range(ONSET, 10**6):
                with tickline.step("decode", number):
                    time.sleep(0.02)
        elif FAULT == "hang":
            threading.Timer(4, os.kill, [os.getpid(), signal.SIGKILL]).start()

    def run(self) -> None:
        for number in range(STEPS):
            self.receive(number)
            if number == ONSET:
                self.between_steps()
            self.step(number)


def main() -> None:
    hogs = []
    if FAULT == "starved":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(2)]
    thread = threading.Thread(target=Engine().run, name="engine")
    thread.start()
    thread.join()
    if FAULT == "dead_thread":
        threading.Event().wait()
    for hog in hogs:
        hog.kill()


main()
