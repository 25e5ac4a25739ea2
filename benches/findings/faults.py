"""Runs a real engine with one fault at a time, and counts how often the report, the watchdog and `diff` are right."""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

TICKLINE = Path(sys.executable).with_name("tickline")
ENGINE = [sys.executable, str(Path(__file__).with_name("engine.py"))]
PRODUCTION = {"TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16"}

# Each with what it is, the cause of its first finding, and words that the finding's text must have.
FAULTS = {
    "slow_step": ("one step sleeps", "off_cpu", "rank_logits"),
    "mildly_slow": ("a quarter of the steps are 30% slow", "off_cpu", "`sample`"),
    "sudden_slowdown": ("steps become 15% slower", "slowdown", "`sample`"),
    "gradual_slowdown": ("steps drift 50% slower", "slowdown", "slower and slower"),
    "gil": ("a thread holds the GIL", "gil", "rebuild_index"),
    "gap": ("a stall between steps", "between_steps", "write_checkpoint"),
    "blocked_loop": ("a blocked event loop", "event_loop", "write_checkpoint"),
    "hang": ("a hang, and then a kill", "hang", "`forward`"),
    "starved": ("a third of a core", "starved", ""),
    "failures": ("requests fail", "failures", ""),
    "batch_full": ("a queue behind a full batch", "queued", "the batch was full"),
    "kv_cache_full": ("a queue behind a full KV cache", "queued", "the KV cache was full"),
    "long_prefill": ("a long prefill", "prefill", ""),
}
STALLS = {
    "deadlock": "a deadlock in a step",
    "endless_loop": "an endless loop in a step",
    "stuck_scheduler": "a deadlock between steps",
    "dead_thread": "the engine's thread dies",
    "empty_steps": "empty steps while requests wait",
    "no_tokens": "full steps that give no token",
}
NO_STALLS = ("idle", "overload", "long_prefills")

# The main span computes or waits for a device, and takes the given share longer.
DIFFED = """
import random, sys, time, tickline
def compute(rounds):
    for _ in range(rounds): sum(range(1000))
def forward(size, factor):
    compute(int(factor * (200 + 20 * size))) if sys.argv[1] == "computes" else time.sleep(factor * (0.003 + 0.0003 * size))
size = 8
for number in range(300):
    size = min(16, max(1, size + random.choice((-1, 0, 1))))
    with tickline.step("decode", number, batch_size=size):
        with tickline.span("forward"): forward(size, float(sys.argv[2]))
        with tickline.span("sample"): compute(30)
"""


def variables(folder: str | Path, settings: dict[str, str]) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "TICKLINE": "1", "TICKLINE_JSON": "0", "TICKLINE_DIR": str(folder), **settings}


def findings(fault: str, seed: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        steps = "150" if fault == "starved" else "450"
        subprocess.run(
            [*ENGINE, fault, str(seed), steps], env=variables(folder, PRODUCTION), capture_output=True, check=False
        )
        report = subprocess.run([TICKLINE, "report", "--json", folder], capture_output=True, check=True)
    return list(json.loads(report.stdout)["findings"])


def is_right(fault: str, found: list[dict[str, Any]]) -> bool:
    if fault == "healthy":
        return not found
    _, cause, words = FAULTS[fault]
    return bool(found) and found[0]["cause"] == cause and words in found[0]["text"]


def first_findings(runs: int, seed: int) -> None:
    print("\n| Fault | Runs | Right first finding |\n|---|---|---|")
    for fault in ("healthy", *FAULTS):
        count = max(runs, 10) if fault == "healthy" else runs
        # The engines mostly sleep, so several fit on a core.
        with ThreadPoolExecutor(1 if fault == "starved" else 5) as pool:
            results = list(pool.map(findings, [fault] * count, range(seed, seed + count)))
        for found in results:
            if not is_right(fault, found):
                print(f"missed {fault}: {[it['text'] for it in found[:2]]}", file=sys.stderr)
        description = FAULTS[fault][0] if fault in FAULTS else "none, and there is no finding"
        print(f"| {description} | {count} | {sum(is_right(fault, found) for found in results)} |", flush=True)


def seconds_to_notice(stall: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, pipe = [*ENGINE, stall, str(seed), "300"], subprocess.PIPE
        with subprocess.Popen(command, env=variables(folder, {}), stdout=pipe, stderr=pipe, text=True) as engine:
            assert engine.stdout and engine.stderr
            began = float(engine.stdout.readline())
            is_noticed = any("incident: the engine" in line for line in engine.stderr)
            engine.kill()
    return time.time() - began if is_noticed else float("inf")


def stalls(runs: int, seed: int) -> None:
    print("\n| Stall | Runs | Slowest incident, s |\n|---|---|---|")
    for stall, description in STALLS.items():
        worst = max(seconds_to_notice(stall, seed + run) for run in range(runs))
        print(f"| {description} | {runs} | {worst:.2f} |", flush=True)


def false_stalls(minutes: float, seed: int) -> None:
    def count(case: str) -> int:
        with tempfile.TemporaryDirectory() as folder:
            command = ["timeout", str(60 * minutes), *ENGINE, case, str(seed), "10000000"]
            run = subprocess.run(command, env=variables(folder, {}), capture_output=True, check=False, text=True)
        assert run.returncode == 124, run.stderr
        return run.stderr.count("incident: the engine")

    print("\n| Engine | Minutes | Stalls raised |\n|---|---|---|")
    with ThreadPoolExecutor() as pool:
        for case, raised in zip(NO_STALLS, pool.map(count, NO_STALLS), strict=True):
            print(f"| {case.replace('_', ' ')} | {minutes:g} | {raised} |", flush=True)


def diffs(runs: int) -> None:
    print(
        "\n| Main span | Machine | Pairs | Regressions failed | Identical pairs | Identical failed |\n|---|---|---|---|---|---|"
    )
    for work, is_busy in itertools.product(("waits", "computes"), (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            for run, factor in itertools.product(range(runs), ("1", "1.25")):
                # How busy it is differs from run to run.
                count = random.randint(1, 2) * len(os.sched_getaffinity(0)) * is_busy
                hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
                env = variables(Path(folder, f"{factor}-{run}"), {})
                subprocess.run([sys.executable, "-c", DIFFED, work, factor], env=env, capture_output=True, check=False)
                for hog in hogs:
                    hog.kill()
                    hog.wait()

            def fails(before: str, after: str, folder: str = folder) -> bool:
                command: list[str | Path] = [TICKLINE, "diff", before, after, "--fail-over", "10%"]
                return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 1

            slower = [fails(f"1-{a}", f"1.25-{b}") for a, b in itertools.product(range(runs), repeat=2)]
            same = [fails(f"1-{a}", f"1-{b}") for a, b in itertools.permutations(range(runs), 2)]
        machine = "busy" if is_busy else "idle"
        print(f"| {work} | {machine} | {len(slower)} | {sum(slower)} | {len(same)} | {sum(same)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["findings", "stalls", "diff", "quiet"])
    parser.add_argument("--runs", type=int, default=5, help="of each kind")
    parser.add_argument("--minutes", type=float, default=30, help="for which no stall must be raised")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if "findings" in options.parts:
        first_findings(options.runs, options.seed)
    if "stalls" in options.parts:
        stalls(options.runs, options.seed)
    if "diff" in options.parts:
        diffs(options.runs)
    if "quiet" in options.parts:
        false_stalls(options.minutes, options.seed)


main()
