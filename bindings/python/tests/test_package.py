"""The installed wheel, as a new user meets it."""

import re
import sys

from conftest import REPOSITORY, Trace


def test_the_readme_example_runs_under_the_installed_command(program):
    (source,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    program.tickline("run", "-o", "trace.json", "--", sys.executable, program.write("server.py", source))
    assert Trace(program.home / "trace.json").outline() == [
        "cmpl-1(first token)",
        " ".join(["decode(forward send)"] * 8),
    ]
    assert "TTFT" in program.call(sys.executable, "-m", "tickline", "report").stdout


def test_without_the_gil_it_refuses_in_one_line_and_the_program_goes_on(program):
    # `site` is run by hand, once the interpreter looks like a free-threaded one.
    source = """
        import site, sys
        sys._is_gil_enabled = lambda: False
        site.main()
        try: import tickline
        except ImportError as error: print(error)
        print("tickline._native" in sys.modules)
    """
    done = program.call(sys.executable, "-S", program.write("main.py", source), TICKLINE_RUN="1")
    refusal, is_loaded = done.stdout.splitlines()
    assert "needs the GIL" in refusal and is_loaded == "False"
    assert done.stderr == f"tickline: hooks are off: {refusal}\n"
