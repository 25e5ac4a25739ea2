"""What the handlers of all the presets use."""

from __future__ import annotations

import os
from collections.abc import Iterator

import tickline

Handling = Iterator[None]


def name_process(role: str, **ranks: int | None) -> None:
    """A label that the user gave comes first. `set_label` itself adds `RANK` where that is set."""
    if "RANK" in os.environ:
        ranks.pop("rank", None)
    numbers = (f"{name} {number}" for name, number in ranks.items() if number is not None)
    tickline.set_label(" ".join((os.environ.get("TICKLINE_LABEL", ""), role, *numbers)).strip())


def count_blocks(total: int, free: int) -> None:
    tickline.counter("kv_total_blocks", total, domain="KVCache")
    tickline.counter("kv_free_blocks", free, domain="KVCache")
