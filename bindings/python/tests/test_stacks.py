"""The stacks of Python's threads, as the findings, the traces and `status` show them."""

import json
import subprocess
import sys

import pytest
from conftest import COMMAND, REPOSITORY

PRODUCTION = {"TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16"}
ENGINE = """
import queue, subprocess, threading, time, tickline

def forward():
    time.sleep(0.004)

for number in range(300):
    with tickline.step("decode", number):
        forward()
        if number == 201:
            stall()
"""


def stalled(program, source):
    """The first finding, for an engine whose `stall` is in `source`. That is line 1 of the file."""
    program.write("faults.py", source)
    finding = program.run(f"from faults import stall\n{ENGINE}", **PRODUCTION).report["findings"][0]
    assert finding["step"] in (201, 202), finding
    return finding


def places(stack):
    return [(frame["function"].split(".")[-1], frame["file"].split("/")[-1], frame["line"]) for frame in stack]


def test_the_users_own_frame_leads(program):
    finding = stalled(
        program,
        """
        import logging, time

        class Slow:
            def write(self, text):
                time.sleep(0.3)

        def stall():
            logging.basicConfig(stream=Slow())
            logging.warning("full")
        """,
    )
    assert (finding["cause"], finding["wait"]) == ("off_cpu", "sleep")
    assert finding["text"].endswith("write` (faults.py:5).")
    stack = places(finding["stack"])
    assert stack[0] == ("write", "faults.py", 5)
    assert stack[1][:2] == ("emit", "__init__.py")
    assert stack[-2:] == [("stall", "faults.py", 9), ("<module>", "main.py", 12)]


def test_the_holder_of_the_gil_is_named_while_it_is_in_c(program):
    finding = stalled(
        program,
        """
        import threading

        def rebuild_index():
            threading.current_thread().name = "индекс"
            sum(range(30_000_000))

        def stall():
            threading.Thread(target=rebuild_index).start()
        """,
    )
    assert finding["cause"] == "gil"
    assert finding["text"].endswith("which thread `индекс` held in `rebuild_index` (faults.py:5).")
    (holder,) = finding["other_threads"]
    assert (holder["thread"], places(holder["stack"])[0]) == ("индекс", ("rebuild_index", "faults.py", 5))


@pytest.mark.parametrize(
    ("line", "wait"),
    [
        ("subprocess.run(['sleep', '0.3'], capture_output=True)", "child"),
        ("select.select([os.pipe()[0]], [], [], 0.3)", "io"),
        ("threading.Event().wait(0.3)", "lock"),
    ],
)
def test_waits_are_told_apart(program, line, wait):
    finding = stalled(program, f"import os, select, subprocess, threading\ndef stall():\n    {line}\n")
    assert finding["wait"] == wait
    assert finding["text"].endswith("in `stall` (faults.py:3).")


def test_compiling_is_recognised_by_its_frames(program):
    program.write("site-packages/triton/compiler/compiler.py", "def compile():\n    sum(range(20_000_000))\n")
    finding = stalled(
        program,
        """
        import sys
        sys.path.append("site-packages")
        from triton.compiler.compiler import compile
        def stall():
            compile()
        """,
    )
    assert finding["cause"] == "compiling"
    assert finding["text"].endswith("compiling with Triton, in `stall` (faults.py:5).")


def test_status_agrees_with_the_interpreter_while_c_holds_the_gil_for_ever(program):
    far = "\n" * 300
    main = program.write(
        "主.py",
        f"""
import asyncio, ctypes, json, sys, threading, time, traceback, tickline

class Layer:
    def __init__(self):
        self.total = sum(
            step
            for step in steps()
        )

def steps():
    yield 1{far}
    asyncio.run(größe())

async def größe():
    stack = traceback.extract_stack(); print(json.dumps([list(it)[:3] for it in stack]), flush=True); ctypes.PyDLL(None).pause()

threading.Thread(target=time.sleep, args=[100], name="𝔰leeper", daemon=True).start()
Layer()
""",
    )
    variables = {"TICKLINE": "standby"}
    with subprocess.Popen([sys.executable, main], cwd=program.home, env=variables, stdout=subprocess.PIPE) as child:
        try:
            expected = json.loads(child.stdout.readline())
            status = [COMMAND, "status", "--stacks", "--json"]
            for _ in range(20):
                done = subprocess.run(status, cwd=program.home, capture_output=True, check=False)
                if b"pause" in done.stdout or b"sigwait" in done.stdout:
                    break
        finally:
            child.kill()
    threads = {stack["thread_name"]: stack for stack in json.loads(done.stdout)[0]["stacks"]}
    assert (threads["MainThread"]["holds_gil"], threads["𝔰leeper"]["holds_gil"]) == (True, False)
    frames = [frame for frame in reversed(threads["MainThread"]["frames"]) if not frame["binary"]]
    assert [[it["file"], it["line"], it["function"].split(".")[-1]] for it in frames] == expected


def test_an_interpreter_that_is_not_understood_gets_one_line_and_no_python_stacks(program):
    run = program.run("""
        import importlib.machinery, importlib.util, sys, time

        # The package is left out, so that the sampler can be told something untrue.
        folder = importlib.util.find_spec("tickline").submodule_search_locations
        spec = importlib.machinery.PathFinder.find_spec("_native", folder)
        native = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(native)
        native.describe_interpreter(object(), "nothing", 1)
        sys.modules["tickline._native"] = native
        import tickline

        with tickline.step("decode", 0):
            time.sleep(0.3)
    """)
    assert run.stderr.count("does not know this build of Python") == 1
    assert run.trace.names() == ["decode"]
    assert not any(".py" in frame["args"].get("source", "") for frame in run.trace.frames)


def test_a_forked_child_is_sampled_under_its_own_name(program):
    run = program.run("""
        import multiprocessing, time, tickline

        def serve():
            with tickline.step("decode", 0):
                time.sleep(0.3)

        tickline.event("before")
        child = multiprocessing.get_context("fork").Process(target=serve)
        child.start(); child.join()
    """)
    (frame,) = (frame for frame in run.trace.frames if frame["args"].get("source", "").endswith("main.py:5"))
    assert (frame["name"], frame["pid"]) == ("serve", run.trace.one("decode")["pid"])
    assert run.trace.tracks[frame["pid"], frame["tid"]] == "MainThread stack"


def test_a_thread_has_its_python_name_on_both_its_tracks(program):
    run = program.run("""
        import threading, time, tickline

        def serve():
            with tickline.step("decode", 0):
                time.sleep(0.3)

        threading.Thread(target=serve, name="the engine's own thread").start()
    """)
    (frame,) = (frame for frame in run.trace.frames if frame["args"].get("source", "").endswith("main.py:5"))
    tracks = [run.trace.tracks[it["pid"], it["tid"]] for it in (run.trace.one("decode"), frame)]
    assert tracks == ["the engine's own thread", "the engine's own thread stack"]


def test_spans_and_steps_have_their_place(program):
    run = program.run("""
        import tickline
        with tickline.step("decode", 0):
            with tickline.span("sample", top_k=1):
                pass
    """)
    locations = [run.trace.one(name)["location"] for name in ("decode", "sample")]
    assert locations == [f"{program.home}/main.py:{line}" for line in (2, 3)]


def test_the_example_names_its_background_thread(program):
    run = program.start(sys.executable, REPOSITORY / "examples/gil_holder.py", **PRODUCTION)
    assert any("thread `metrics` held in `export_metrics`" in finding["text"] for finding in run.report["findings"])


def test_a_short_stress_does_no_harm(program):
    done = program.call(sys.executable, REPOSITORY / "bindings/python/checks/stack_stress.py", "--samples", "30000")
    assert "no harm" in done.stdout


def test_the_script_of_a_command_is_not_taken_for_the_users_code(program):
    program.write("site-packages/faults.py", "import time\ndef stall(): time.sleep(0.3)")
    command = program.write("bin/serve", f"from faults import stall\n{ENGINE}")
    result = program.start(sys.executable, command, PYTHONPATH=str(program.home / "site-packages"))
    assert "in `stall` (faults.py:2)" in result.report["findings"][0]["text"]


def test_of_two_workers_without_steps_the_one_that_was_stopped_is_named(program):
    worker = """
        import sys, tickline
        tickline.set_label(sys.argv[1])
        for line in sys.stdin:
            with tickline.step("worker_step", int(line)):
                print(flush=True)
    """
    engine = """
        import signal, subprocess, sys, time, tickline
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        workers = [subprocess.Popen([sys.executable, "worker.py", name], **pipes) for name in ("idle", "stopped")]
        for number in range(30):
            with tickline.step("step", number):
                for worker in workers:
                    worker.stdin.write(b"%d\\n" % number)
                    worker.stdout.readline()
                time.sleep(0.02)
                if number == 20:
                    workers[1].send_signal(signal.SIGSTOP)
                    time.sleep(4)
                    workers[1].send_signal(signal.SIGCONT)
        for worker in workers:
            worker.communicate()
    """
    program.write("worker.py", worker)
    first = program.run(engine).report["findings"][0]
    assert (first["cause"], first["process"]) == ("hang", "stopped") and "stood still" in first["text"]
