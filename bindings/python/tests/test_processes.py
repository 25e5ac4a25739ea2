"""What the package does to its process, and how processes start and end."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
from conftest import COMMAND, Trace


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_lose_nothing(program, method):
    run = program.run(f"""
        import concurrent.futures, multiprocessing, os, subprocess, sys, tickline

        @tickline.profile_span
        def work(number):
            return number

        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with tickline.span("parent"):
                child = context.Process(target=work, args=[0])
                child.start(); child.join()
                with context.Pool(2) as pool:
                    pool.map(work, range(10))
                with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
                    list(pool.map(work, range(10)))
                subprocess.run([sys.executable, "-c", "import main; main.work(0)"])
                if os.fork() == 0:
                    work(0)
                    os._exit(0)
                os.wait()
    """)
    assert len(run.trace.all("work")) == 23
    assert run.trace.one("parent")["pid"] not in {it["pid"] for it in run.trace.all("work")}


def test_with_nothing_set_an_import_changes_nothing(program):
    source = """
        import gc, multiprocessing.pool, multiprocessing.popen_fork, os, signal, sys

        def state():
            classes = multiprocessing.pool.Pool, multiprocessing.popen_fork.Popen
            spaces = [dict(vars(it)) for it in (os, signal, *classes)]
            return spaces, [*gc.callbacks], [*sys.meta_path], dict(os.environ), os.listdir("/proc/self/task")

        before = state()
        import tickline
        with tickline.span("off"): pass
        assert state() == before
        tickline.start()
        if os.fork() == 0:
            with tickline.span("child"): gc.collect()
            os._exit(0)
        os.wait()
    """
    trace = program.run(source, TICKLINE="").trace
    assert trace.names() == ["child"] and trace.all("gc")


def test_variables_that_are_set_after_the_import_install_what_is_needed(program):
    source = """
        import os, tickline
        os.environ["TICKLINE"] = "1"
        with tickline.span("work"): pass
        for _ in range(2): pass
        os._exit(0)
    """
    assert "wrote" in program.run(source, TICKLINE="").stderr


def test_a_signal_does_not_make_exit_raise(program):
    run = program.run("""
        import os, signal, sys, tickline
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
        for _ in range(200_000): tickline.event("work")
        try: os._exit("no number")
        except TypeError: tickline.event("still recording")
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.001)
            os._exit(0)
        finally:
            os.write(1, b"it raised")
    """)
    assert run.stdout == "" and run.trace.all("still recording")


def test_only_a_pool_waits_before_it_terminates_and_only_once(program):
    run = program.run("""
        import multiprocessing, multiprocessing.pool, time, tickline
        sleep, slept = time.sleep, []
        time.sleep = lambda seconds: (slept.append(seconds), sleep(seconds))
        child = multiprocessing.get_context("fork").Process(target=sleep, args=[60])
        child.start()
        with multiprocessing.pool.ThreadPool(2): pass
        child.terminate(); child.join()
        with multiprocessing.get_context("fork").Pool(4): pass
        print([seconds for seconds in slept if seconds])
    """)
    (seconds,) = json.loads(run.stdout)
    assert seconds <= 0.05


def test_the_default_report_has_all_the_processes_of_a_program(program):
    source = """
        import multiprocessing, os, tickline

        @tickline.profile_span
        def job(_):
            os.chdir("/")

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    pool.map(job, range(10))
    """
    for _ in range(2):
        program.call(sys.executable, program.write("main.py", source), TICKLINE="1")
    rows = json.loads(program.tickline("report", "--json").stdout)["spans"]
    assert [row["count"] for row in rows if row["name"] == "job"] == [30]


def test_a_signal_that_the_program_survives_does_not_end_the_capture(program):
    run = program.run("""
        import os, signal, tickline
        tickline.event("before")
        signal.signal(signal.SIGTERM, lambda *_: tickline.event("handled"))
        signal.raise_signal(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGWINCH)
        tickline.event("after")
    """)
    assert run.trace.names() == ["before", "handled", "handled", "after"]


APP = """
    import os, tickline

    async def app(scope, receive, send):
        if scope["type"] == "http":
            with tickline.span("request"):
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body", "body": str(os.getpid()).encode()})

    def wsgi(environment, start):
        with tickline.span("request"):
            start("200 OK", [])
            return [str(os.getpid()).encode()]
"""
UVICORN, GUNICORN = "uvicorn --uds socket app:app", "gunicorn --bind unix:socket --workers 2"


def eventually(holds):
    deadline = time.monotonic() + 30
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def server(program, command, setting):
    """Gives a function that makes a request, and returns the pid that served it."""
    program.write("app.py", APP)
    variables = {"PATH": os.environ["PATH"], "HOME": str(program.home), "TICKLINE": setting}
    with open(program.home / "log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command.split()], cwd=program.home, env=variables, stderr=log
        )

    def request():
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(program.home / "socket"), retries=8)) as client:
            return int(client.get("http://server/").text)

    try:
        yield request
        process.send_signal(signal.SIGTERM)
        process.wait(30)
    finally:
        process.kill()


@pytest.mark.parametrize(
    "command",
    [
        UVICORN,
        f"{UVICORN} --workers 2",
        f"{GUNICORN} app:wsgi",
        f"{GUNICORN} --preload app:wsgi",
        f"{GUNICORN} --preload --worker-class uvicorn.workers.UvicornWorker app:app",
    ],
)
def test_a_graceful_stop_leaves_a_trace(program, command):
    with server(program, command, "1") as request:
        pids = [request() for _ in range(20)]
    traces = [Trace(path) for path in program.home.glob("tickline-out/*/chrome_tracing.json")]
    assert sorted(span["pid"] for trace in traces for span in trace.all("request")) == sorted(pids)


def test_forked_workers_in_standby_can_be_started_before_their_first_span(program):
    def listening():
        command = [COMMAND, "status", "tickline-out", "--json"]
        status = subprocess.run(command, cwd=program.home, capture_output=True, check=False)
        return json.loads(status.stdout or "[]")

    with server(program, f"{GUNICORN} --preload app:wsgi", "standby") as request:
        eventually(lambda: len(listening()) == 3)
        program.tickline("start")
        pid = request()
    program.tickline("export", "-o", "all.json")
    assert Trace(program.home / "all.json").one("request")["pid"] == pid
