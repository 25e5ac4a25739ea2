"""An engine with no mark but its step. Now and then a background thread holds the GIL, and a step has to wait for it."""

import json
import threading
import time

import tickline

HISTORY = [{"request": number, "ttft_ms": number / 7} for number in range(60_000)]


def export_metrics() -> None:
    while True:
        time.sleep(1)
        json.dumps(HISTORY)


def schedule() -> list[int]:
    return sorted(range(5000), key=lambda request: -request)[:32]


def forward(batch: list[int]) -> None:
    time.sleep(len(batch) / 4000)  # the device


threading.Thread(target=export_metrics, name="metrics", daemon=True).start()
for number in range(400):
    with tickline.step("decode", number):
        forward(schedule())
