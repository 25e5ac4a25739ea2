"""The installed wheel, as a new user meets it."""

import re
import sys
from pathlib import Path

from conftest import REPOSITORY, Trace


def test_the_readme_example_runs_under_the_installed_command(program):
    (source,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    command = Path(sys.executable).with_name("tickline")
    program.call(command, "run", "-o", "trace.json", "--", sys.executable, program.write("server.py", source))
    assert Trace(program.home / "trace.json").outline() == [
        "cmpl-1(first token)",
        " ".join(["decode(forward send)"] * 8),
    ]
    assert "TTFT" in program.call(command, "report").stdout
