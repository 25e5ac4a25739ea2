"""Measures what sampling stacks costs and how true it is, beside py-spy and pprof-rs."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

TICKLINE, PY_SPY = (Path(sys.executable).with_name(name) for name in ("tickline", "py-spy"))
PYTHON = [sys.executable, str(Path(__file__).with_name("workloads.py"))]
RUST = [sys.argv[1]]
PRODUCTION = {"TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16", "TICKLINE_JSON": "0"}
SECONDS, PASSES, SHARES_SECONDS = 2, 9, 30


def cpu_ns(pid: int, prefix: str) -> int:
    threads = [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text().startswith(prefix)]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads)


def run(command: list[str], variables: dict[str, str], prefix: str = "tickline") -> tuple[float, Any]:
    """Returns the percentage of a core that the threads with such names took, and what the workload printed."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"TICKLINE_DIR": folder, **variables}
        with subprocess.Popen([*command, str(SECONDS)], env=variables, stdout=-1, stderr=subprocess.DEVNULL) as child:
            assert child.stdout
            child.stdout.readline()
            time.sleep(0.3)
            before, began = cpu_ns(child.pid, prefix), time.monotonic_ns()
            time.sleep(SECONDS - 0.5)
            percent = 100 * (cpu_ns(child.pid, prefix) - before) / (time.monotonic_ns() - began)
            return percent, json.loads(next(line for line in child.stdout if line.startswith(b"{")))


def py_spy(output: str) -> list[str]:
    return [str(PY_SPY), "record", "--nonblocking", "--idle", "--rate=100", "--format=raw", "-o", output, "--"]


def stacks(setting: str) -> dict[str, str]:
    return {**PRODUCTION, "TICKLINE_STACKS": setting}


def row(case: str, who: str, percent: float, target: float | None = None) -> None:
    verdict = "" if target is None else f"≤ {target}%: {'met' if percent <= target else 'MISSED'}"
    print(f"| {case} | {who} | {percent:.2f}% | {verdict} |", flush=True)


def passes(variants: dict[str, tuple[list[str], dict[str, str]]]) -> dict[str, tuple[float, float]]:
    """By variant, the medians of the CPU of Tickline's threads and of the time lost to the workload, in percent."""
    measured: dict[str, list[tuple[float, float]]] = {name: [] for name in variants}
    for number in range(PASSES):
        for name in random.Random(number).sample(list(variants), len(variants)):
            cpu, figures = run(*variants[name])
            measured[name].append((cpu, 100 * figures.get("lost", 0)))
    return {name: (median(cpu for cpu, _ in each), median(lost for _, lost in each)) for name, each in measured.items()}


def added(command: list[str], settings: list[str], **others: list[str]) -> dict[str, tuple[float, float]]:
    """What each setting, and each other command, adds to `command` without stacks."""
    variants = {setting: (command, stacks(setting)) for setting in ["off", *settings]}
    figures = passes({**variants, **{name: (other, stacks("off")) for name, other in others.items()}})
    return {name: (cpu - figures["off"][0], lost - figures["off"][1]) for name, (cpu, lost) in figures.items()}


def print_costs() -> None:
    print("\n| Case | Who | Measured | Target |\n|---|---|---|---|")
    case, command = "Six Python threads, of a core", [*PYTHON, "six_threads"]
    row(case, "Tickline", added(command, ["on"])["on"][0], 1)
    with tempfile.NamedTemporaryFile() as output:
        row(case, "py-spy", run([*py_spy(output.name), *command], {}, "")[0])

    blocked = added([*RUST, "blocked"], ["on"], floor=[*RUST, "blocked_with_sleeper"])
    row("One blocked native thread, of a core", "Tickline", blocked["on"][0], 0.5)
    row("One blocked native thread, of a core", "a thread that only wakes as often", blocked["floor"][0])
    running = added([*RUST, "running"], ["on", "all"], pprof=[*RUST, "running_with_pprof"])
    row("One running native thread, of a core", "Tickline, `all`", sum(running["all"]), 0.5)
    row("One running native thread, of a core", "pprof-rs", running["pprof"][1])

    case = "Taken from the serving thread"
    row(case, "Tickline, Python", added([*PYTHON, "interruptions"], ["on"])["on"][1], 0.2)
    row(case, "Tickline, Rust", running["on"][1], 0.2)
    row(case, "Tickline, Rust, `all`", running["all"][1], 0.2)
    row(case, "pprof-rs", running["pprof"][1])


def percentages(weights: dict[str, float]) -> dict[str, float]:
    return {name: 100 * weight / sum(weights.values()) for name, weight in weights.items()}


def sampled(folded: str, names: list[str]) -> dict[str, float]:
    counts = Counter[str]()
    for line in folded.splitlines():
        if found := re.search(rf";({'|'.join(names)}) \(", line):
            counts[found[1]] += int(line.rsplit(" ", 1)[1])
    return percentages({name: counts[name] for name in names})


def print_shares() -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs = os.path.join(folder, "py-spy.folded")
        command = [*py_spy(theirs), *PYTHON, "shares", str(SHARES_SECONDS)]
        # py-spy's exit status is 1 when its child has ended first.
        done = subprocess.run(command, env={**stacks("on"), "TICKLINE_DIR": folder}, capture_output=True, check=False)
        truth = percentages(json.loads(next(line for line in done.stdout.splitlines() if line.startswith(b"{"))))
        ours = subprocess.check_output([TICKLINE, "export", folder, "--format=folded", "-o", "-"], text=True)
        tickline, peer = sampled(ours, list(truth)), sampled(Path(theirs).read_text(), list(truth))
    print("\n| Function | Its time, % | Tickline's samples | py-spy's | Within 3 points |\n|---|---|---|---|---|")
    for name, share in truth.items():
        verdict = "met" if abs(tickline[name] - share) <= 3 else "MISSED"
        print(f"| `{name}` | {share:.1f} | {tickline[name]:.1f} | {peer[name]:.1f} | {verdict} |")


print_costs()
print_shares()
