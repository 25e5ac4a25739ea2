"""Samples processes that do all that has crashed other samplers, and fails if one is harmed.

They start and end threads, fork, load and unload libraries, free code that is being read, dump tracebacks with
`faulthandler`, switch greenlets under gevent, and exit with daemon threads running. Run it with the Python that has tickline
and gevent.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import tickline

SETTINGS = {"TICKLINE": "1", "TICKLINE_STACKS": "force", "TICKLINE_STACKS_HZ": "1000", "TICKLINE_JSON": "0"}
# A long life shows a leak, and the short ones add exits.
LIVES = [("threads", 0.3), ("gevent", 0.3), ("threads", 0.2), ("gevent", 2.0), ("threads", 15.0)]
MAX_GROWTH_MIB = 16
LIBRARY = "libresolv.so.2"
LIBC = ctypes.CDLL(None, use_errno=True)


def recurse(depth: int) -> int:
    return sum(recurse(depth - 1) for _ in range(1)) if depth % 7 == 0 < depth else depth and recurse(depth - 1)


def serve() -> None:
    with tickline.step("decode", 0):
        recurse(300)
        # Python would try again after EINTR, and hide it.
        assert LIBC.poll(None, 0, 1) == 0, os.strerror(ctypes.get_errno())


def churn_threads() -> None:
    threads = [threading.Thread(target=serve) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def churn_code() -> None:
    exec(compile(f"def made():\n    return sum(range({time.monotonic_ns() % 5000}))\nmade()", "made.py", "exec"), {})  # noqa: S102
    time.sleep(0.001)


def churn_libraries() -> None:
    LIBC.dlopen.restype, LIBC.dlsym.restype = ctypes.c_void_p, ctypes.c_void_p
    handle = ctypes.c_void_p(LIBC.dlopen(LIBRARY.encode(), os.RTLD_NOW))
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
    with tickline.step("encode", 0):
        function(LIBC.dlsym(handle, b"__b64_ntop"))(
            bytes(300_000), 300_000, ctypes.create_string_buffer(500_000), 500_000
        )
    assert LIBC.dlclose(handle) == 0
    time.sleep(0.002)


def fork() -> None:
    if (child := os.fork()) == 0:
        serve()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.5)


def dump_tracebacks() -> None:
    import faulthandler

    with open(os.devnull, "w") as nowhere:
        faulthandler.dump_traceback(nowhere)
    time.sleep(0.02)


def resources() -> tuple[float, int]:
    """The resident MiB, and the descriptors and timers."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    descriptors = max(len(os.listdir(task / "fd")) for task in Path("/proc/self/task").iterdir() if is_own(task))
    return pages * os.sysconf("SC_PAGESIZE") / 2**20, descriptors + Path("/proc/self/timers").read_text().count("ID:")


def is_own(task: Path) -> bool:
    try:
        return (task / "comm").read_text().startswith("tickline-stacks")
    except OSError:
        return False


def live(kind: str, seconds: float) -> None:
    import faulthandler

    faulthandler.enable()
    threading.excepthook = lambda failure: (threading.__excepthook__(failure), os._exit(1))
    hazards = [serve] * 6 + [churn_threads, churn_code, churn_libraries, dump_tracebacks]
    if kind == "gevent":
        from gevent import monkey

        monkey.patch_all()
    else:
        hazards.append(fork)

    def repeat(hazard: Callable[[], None]) -> None:
        while True:
            hazard()
            time.sleep(0.0001)

    for hazard in hazards:
        threading.Thread(target=repeat, args=[hazard], daemon=True).start()
    time.sleep(seconds / 2)
    if seconds >= 10:
        before = resources()
        time.sleep(seconds / 2)
        mib, handles = resources()
        assert mib - before[0] < MAX_GROWTH_MIB and handles < 128, f"from {before} to {mib, handles}"
    else:
        time.sleep(seconds / 2)


def samples_of_life(kind: str, seconds: float) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-W", "ignore", __file__, "--live", kind, str(seconds)]
        variables = {**SETTINGS, "TICKLINE_DIR": folder}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=seconds + 60, check=False)
        if done.returncode != 0 or "failed" in done.stderr or "no stacks" in done.stderr:
            raise SystemExit(f"{kind} ended with {done.returncode}:\n{done.stderr}")
        reader = str(Path(sys.executable).with_name("tickline"))
        export = [reader, "export", "--all", folder, "--format=folded", "-o", "-"]
        folded = subprocess.run(export, capture_output=True, text=True, check=True).stdout
        return sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000, help="one is the stack of one thread")
    parser.add_argument("--live", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.live:
        return live(options.live[0], float(options.live[1]))
    samples = lives = 0
    while samples < options.samples:
        samples += samples_of_life(*LIVES[lives % len(LIVES)])
        lives += 1
    print(f"Python {sys.version.split()[0]}, user {os.getuid()}: no harm in {samples} samples of {lives} processes")
    return None


if __name__ == "__main__":
    main()
