"""What the handlers of all the presets use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import tickline

from ..._native import Call, finish_before_kill
from .._problems import report, warn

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


def cannot_follow(path: str, consequence: str, spoils_requests: bool) -> None:
    """Says in the log and in the report that the server runs code which the preset has no hooks in."""
    subject = f"the preset cannot follow {path}"
    report(subject, consequence)
    warn(subject, consequence, spoils_requests)


def finish_process_trees(pids: Iterable[int], with_roots: bool = True) -> None:
    """Ends the captures of processes that are about to be killed, and those of their descendants."""
    # vLLM and SGLang depend on it.
    import psutil

    doomed = []
    for pid in pids:
        with suppress(psutil.Error):
            doomed += [pid] * with_roots + [child.pid for child in psutil.Process(pid).children(recursive=True)]
    finish_before_kill(doomed)


def kill_process_tree(call: Call) -> Handling:
    """vLLM and SGLang each have a function of this name."""
    arguments = call.arguments
    pid = arguments["parent_pid" if "parent_pid" in arguments else "pid"]
    finish_process_trees([pid or os.getpid()], with_roots=bool(pid) and arguments.get("include_parent", True))
    yield
