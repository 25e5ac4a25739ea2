"""Measures `tickline watch` and `report --last` beside real processes."""

import itertools
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

TICKLINE = Path(sys.executable).with_name("tickline")
RANKS = 8
BATCH = 256
SECONDS = 70


def rank(output_tokens: int, period: float, filler_mib: int, has_requests: bool) -> None:
    """Writes the filler, which stands for hours of history, and then serves until it is killed.

    The ranks of one engine share their batch, and only the first records its requests, as under vLLM's preset.
    """
    import tickline

    for number in range(filler_mib * 1024):
        with tickline.span("filler", text=os.urandom(500).hex()):
            if number % 1024 == 0:
                tickline.flush()
    print(flush=True)
    ids = itertools.count()

    def arrive() -> tickline.Request:
        request = tickline.Request(f"request-{next(ids)}")
        request.arrived(300)
        return request

    batch, began = [arrive() for _ in range(BATCH * has_requests)], time.monotonic()
    for number in itertools.count():
        with tickline.step("decode", number, batch_size=BATCH) as step:
            step.requests(batch)
            with tickline.span("forward"):
                time.sleep(max(0, began + (number + 1) * period - time.monotonic()))
            with tickline.span("sample"):
                tickline.tokens([(request, 1) for request in batch])
        for slot in range(number % output_tokens, len(batch), output_tokens):
            batch[slot].finished()
            batch[slot] = arrive()


@contextmanager
def running(*command: object, folder: str) -> Iterator[subprocess.Popen[bytes]]:
    settings = {"TICKLINE": "1", "TICKLINE_JSON": "0", "TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16"}
    # Sampling applies inside steps alone, so it keeps the filler.
    env = {**settings, "TICKLINE_DIR": folder, "PATH": os.environ["PATH"]}
    with subprocess.Popen(
        list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def number_after(name: str, file: Path) -> int:
    found = re.search(rf"^{re.escape(name)}\s+(\d+)", file.read_text() if file.exists() else "", re.MULTILINE)
    return int(found[1]) if found else 0


def peak_mib(pid: int) -> float:
    return number_after("VmHWM:", Path(f"/proc/{pid}/status")) / 1024


def finished(folder: str) -> int:
    return number_after('tickline_requests_total{outcome="finished"}', Path(folder, "metrics.prom"))


def watch(folder: str, *more: str) -> list[object]:
    return [TICKLINE, "watch", folder, "--textfile", Path(folder, "metrics.prom"), *more]


def full_directory(engines: int, folder: str) -> None:
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(running(sys.executable, __file__, 256, 0.01, 240, number < engines, folder=folder))
            for number in range(RANKS)
        ]
        for process in ranks:
            assert process.stdout and process.stdout.readline()
        watcher = stack.enter_context(running(*watch(folder), folder=folder))
        time.sleep(10)
        before = cpu_seconds(watcher.pid)
        time.sleep(SECONDS - 10)
        share = (cpu_seconds(watcher.pid) - before) / (SECONDS - 10)
        print(
            f"| `watch` on eight ranks in {engines} engines, {finished(folder):,} requests | {share:.2%} of a core | 1% |"
        )
        print(f"| Its memory | {peak_mib(watcher.pid):.0f} MiB | 64 |")
    gib = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 2**30
    print(f"| `report --last 1m` on their {gib:.2f} GiB | {last_minute_seconds(Path(folder)):.2f} s of CPU | 1 |")


def last_minute_seconds(folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([TICKLINE, "report", "--last", "1m", folder], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def many_requests(folder: str) -> None:
    with (
        running(*watch(folder), folder=folder) as watcher,
        running(sys.executable, __file__, 2, 0.001, 0, True, folder=folder),
    ):
        for count in (1_000_000, 10_000_000):
            while finished(folder) < count:
                time.sleep(0.5)
            print(f"| Memory of `watch` after {count:,} requests | {peak_mib(watcher.pid):.1f} MiB | flat |")


def kill(folder: str) -> None:
    delivered = Path(folder, "delivered")
    command = f'if grep -q "it died" "$TICKLINE_INCIDENT/summary.txt"; then touch {delivered}; fi'
    with running(*watch(folder, "--on-incident", command), folder=folder):
        with running(sys.executable, __file__, 256, 0.01, 0, True, folder=folder):
            time.sleep(10)
        killed = time.monotonic()
        while not delivered.exists() and time.monotonic() < killed + 60:
            time.sleep(0.01)
        print(f"| From SIGKILL to the command of `--on-incident` | {time.monotonic() - killed:.2f} s | 5 |")


def main() -> None:
    if len(sys.argv) > 1:
        return rank(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "True")
    print("\n| Case | Measured | Target |\n|---|---|---|")
    for case in (kill, partial(full_directory, 1), partial(full_directory, RANKS), many_requests):
        with tempfile.TemporaryDirectory() as folder:
            case(folder)


main()
