"""Runs programs in processes of their own, and reads what they recorded through the real command."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from functools import cached_property
from pathlib import Path

import pytest

pytest.register_assert_rewrite("marks", "every_engine", "servers")

REPOSITORY = Path(__file__).parents[3]
COMMAND = Path(sys.executable).with_name("tickline")


def need(what, is_there):
    """What is missing skips a test on a user's machine, and fails it in CI."""
    if not is_there:
        assert "CI" not in os.environ, f"CI lacks {what}"
        pytest.skip(f"it needs {what}")


class Trace:
    def __init__(self, path):
        self.path = path
        self.events = sorted(json.loads(path.read_text())["traceEvents"], key=lambda event: event.get("ts", 0))
        for event in self.events:
            event["location"] = event.get("args", {}).pop("location", None)
        # It is chance what the sampler finds.
        self.frames = [event for event in self.events if event["cat"] == "stack"]
        self.events = [event for event in self.events if event["cat"] != "stack"]
        self.slices = [event for event in self.events if event["ph"] in "XI" and event["name"] != "gc"]
        self.tracks = {
            (event["pid"], event["tid"]): event["args"]["name"]
            for event in self.events
            if event["name"] == "thread_name"
        }

    def all(self, name):
        return [event for event in self.events if event["name"] == name]

    def one(self, name):
        (event,) = self.all(name)
        return event

    def names(self):
        return [event["name"] for event in self.slices]

    def fields(self, name):
        return self.one(name)["args"]

    def outline(self):
        """Each track's slices as `outer(inner inner)`, in order of text. It fails where slices do not nest."""
        texts = []
        for track in self.tracks:
            text, ends = "", []
            for event in (event for event in self.slices if (event["pid"], event["tid"]) == track):
                start = round(event["ts"] * 1000)
                while ends and ends[-1] < start:
                    ends.pop()
                    text += ")"
                end = start + round(event.get("dur", 0) * 1000)
                assert not ends or end < ends[-1], f"{event} does not nest"
                ends.append(end)
                text += f" {event['name']}("
            texts.append((text + ")" * len(ends)).replace("()", "").replace("( ", "(").strip())
        return sorted(filter(None, texts))


class Run:
    def __init__(self, program, done):
        self.program, self.stdout, self.stderr = program, done.stdout, done.stderr

    @cached_property
    def trace(self):
        self.program.tickline("export", "--all", "-o", "exported.json")
        return Trace(self.program.home / "exported.json")

    @cached_property
    def report(self):
        return json.loads(self.program.tickline("report", "--all", "--json").stdout)

    def row(self, name):
        (row,) = (row for row in self.report["spans"] if row["name"] == name)
        return row


class Program:
    def __init__(self, home):
        self.home = home

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def call(self, *command, **variables):
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        environment = {**kept, "HOME": str(self.home), **variables}
        done = subprocess.run(
            command, cwd=self.home, env=environment, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def tickline(self, *arguments, **variables):
        return self.call(COMMAND, *arguments, **variables)

    def start(self, *command, **variables):
        shutil.rmtree(self.home / "tickline-out", ignore_errors=True)
        return Run(self, self.call(*command, **{"TICKLINE": "1", **variables}))

    def run(self, source, **variables):
        return self.start(sys.executable, self.write("main.py", source), **variables)


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def cuda(program):
    """The variables under which a program finds the simulated CUDA driver."""
    need("a C compiler", shutil.which("cc"))
    program.call(
        "cc", "-shared", "-fPIC", "-o", "libcuda.so.1", REPOSITORY / "crates/tickline-cli/tests/simulated/nvidia.c"
    )
    return {"LD_LIBRARY_PATH": str(program.home)}
