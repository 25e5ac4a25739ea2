"""What the report and `diff` say about Python code that nobody marked."""

import json
import sys

import pytest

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
