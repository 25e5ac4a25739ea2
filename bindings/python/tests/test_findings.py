"""What the report and `diff` say about Python code that nobody marked."""

import json
import re
import subprocess
import sys
import time

import pytest
from conftest import COMMAND

SERVER = """
    import asyncio, time, tickline, {module}

    def parse_in_the_loop():
        time.sleep({seconds})

    async def main():
        for number in range(20):
            with tickline.span("handle"):
                await asyncio.sleep(0.01)
            if number == 10:
                parse_in_the_loop()

    {module}.run(main())
"""


def blocked_loops(run):
    return [finding for finding in run.report["findings"] if finding["cause"] == "event_loop"]


@pytest.mark.parametrize("module", ["asyncio", "uvloop"])
def test_a_blocked_event_loop_names_the_function_that_blocked_it(program, module):
    finding = blocked_loops(program.run(SERVER.format(module=module, seconds=0.8)))[0]
    assert "parse_in_the_loop" in finding["text"] and "main.py:4" in finding["text"]


def test_a_loop_that_is_stopped_between_two_runs_is_not_blocked(program):
    run = program.run("""
        import asyncio, time, tickline

        def between_runs():
            time.sleep(0.5)

        async def handle():
            with tickline.span("handle"):
                await asyncio.sleep(0.03)

        loop = asyncio.new_event_loop()
        loop.run_until_complete(handle())
        between_runs()
        loop.run_until_complete(handle())
    """)
    assert run.row("handle")["count"] == 2
    assert "between_runs" not in json.dumps(blocked_loops(run))


def test_diff_names_the_function_that_grew(program):
    source = """
        import sys, time, tickline

        def attend():
            time.sleep(0.005)

        def swap():
            time.sleep(float(sys.argv[1]))

        for number in range(100):
            with tickline.step("decode", number):
                attend()
                swap()
    """
    for name, seconds in (("before", "0.001"), ("after", "0.015")):
        program.start(sys.executable, program.write("main.py", source), seconds, TICKLINE_DIR=name)
    grown = json.loads(program.tickline("diff", "before", "after", "--json").stdout)["functions"][0]
    assert "swap" in grown["function"] and grown["after_ms"] > 2 * grown["before_ms"]


@pytest.mark.parametrize("other_waiters", [0, 40])
def test_watch_blames_the_step_that_holds_the_gil_and_not_the_loop_that_waits_for_it(program, other_waiters):
    source = f"""
        import asyncio, re, threading, time, tickline

        def poll():
            while True:
                time.sleep(0.05)

        def engine():
            for number in range(300):
                with tickline.step("decode", number):
                    time.sleep(0.01)
                    if number == 60:
                        re.match("(a+)+$", "a" * 24 + "b")

        async def main():
            for _ in range({other_waiters}):
                threading.Thread(target=poll, daemon=True).start()
            thread = threading.Thread(target=engine)
            thread.start()
            while thread.is_alive():
                with tickline.span("handle"):
                    await asyncio.sleep(0.02)

        asyncio.run(main())
    """
    slowest = max(step["dur"] for step in program.run(source).trace.all("decode")) / 1e6
    metrics = program.home / "metrics.prom"

    def excess(cause):
        text = metrics.read_text() if metrics.exists() else ""
        return sum(map(float, re.findall(rf'excess_seconds_total{{cause="{cause}"}} (\S+)', text)))

    with subprocess.Popen([COMMAND, "watch", program.home / "tickline-out", "--textfile", metrics]) as watch:
        deadline = time.monotonic() + 30
        while excess("gil") < slowest / 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        watch.terminate()
    # On a busy machine the step mostly waits for a core.
    assert excess("computing") + excess("off_cpu") + excess("starved") > slowest / 2
    assert excess("gil") > slowest / 2 > excess("event_loop")


def test_the_report_of_an_incident_begins_with_its_own_step(program):
    source = """
        import time, tickline

        def earlier(): time.sleep(0.6)
        def later(): time.sleep(0.25)

        for number in range(240):
            with tickline.step("decode", number):
                {40: earlier, 180: later}.get(number, lambda: time.sleep(0.01))()
    """
    program.run(source, TICKLINE_SLOW="decode>200ms")
    reports = [program.tickline("report", it).stdout for it in program.home.glob("tickline-out/incident-*")]
    (first,) = (report.splitlines()[2] for report in reports if report.startswith("Incident: decode 180 took"))
    assert "step `decode` 180 took" in first and "`later`" in first
