"""A device that computes nothing and takes time for it. It runs beside the host, one batch after another, as a GPU does."""

import os
import threading
import time

BATCH_SECONDS, TOKEN_SECONDS = map(float, os.environ.get("PRETEND_SECONDS", "0.02 0.0005").split())


def vllm_platform() -> str:
    return "pretend_vllm_platform.PretendPlatform"


def token_at(position: int) -> int:
    """The output is the same for every prompt. Each of these tokens is a piece of a word, so each makes a chunk."""
    return 1000 + position % 100


class Device:
    def __init__(self) -> None:
        self._busy_until = 0.0

    def enqueue(self, tokens: int) -> float:
        """Returns when the batch will be done."""
        self._busy_until = max(self._busy_until, time.monotonic()) + BATCH_SECONDS + TOKEN_SECONDS * tokens
        return self._busy_until


def wait_until(done: float) -> None:
    if (left := done - time.monotonic()) > 0:
        time.sleep(left)


def export_metrics() -> None:
    """One call into native code, which keeps the GIL for about half a second. At two seconds it would be a hang."""
    sum(range(30_000_000))


def plant_fault(request_id: str) -> None:
    """A client asks for a fault in the engine by the id that it gives its request."""
    if "hold-the-gil" in request_id:
        threading.Timer(0.5, export_metrics).start()
