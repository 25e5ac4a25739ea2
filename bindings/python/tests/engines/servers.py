"""Starts a real engine, asks it for completions, and holds what was recorded against what the client saw."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from conftest import COMMAND, REPOSITORY, Trace

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Two layers load quickly, and these heads can be split between two ranks.
SHAPE = {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
PROGRAMS = Path(sys.executable).parent
PRETEND = Path(__file__).with_name("pretend")
COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
PRODUCTION = {"TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16"}
# Nothing is reported to the engines' makers, and nothing listens beyond loopback.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TICKLINE")} | {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(PRETEND),
    "SGLANG_CPU_OMP_THREADS_BIND": "0|1",
    "SGLANG_HOST_IP": "127.0.0.1",
    # Without this library, ranks talk through Gloo.
    "SGLANG_NCCL_SO_PATH": "absent",
    "SGLANG_USE_CPU_ENGINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def tickline(*arguments: object) -> str:
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(holds: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@dataclass
class Recording:
    home: Path
    folders: list[Path] = field(default_factory=list)

    @cached_property
    def report(self) -> dict[str, Any]:
        return json.loads(tickline("report", "--all", "--json", *self.folders))

    @cached_property
    def trace(self) -> Trace:
        return self.export()

    def export(self, *options: object) -> Trace:
        tickline("export", "--all", "-o", self.home / "exported.json", *self.folders, *options)
        return Trace(self.home / "exported.json")

    def counts(self, *keys: str) -> list[int]:
        return [self.report["serving"][key] for key in keys or (*COUNTS, "cancelled", "failed", "partly_seen")]

    def labels(self) -> list[str]:
        return sorted(it["args"]["name"] for it in self.trace.all("process_name"))

    def steps(self, name: str = "step") -> list[dict[str, Any]]:
        """Each with its fields, its process and its milliseconds."""
        return [{**it["args"], "pid": it["pid"], "ms": it["dur"] / 1000} for it in self.trace.all(name)]

    def assert_agrees_with(self, client: dict[str, float]) -> None:
        """Latencies agree only on a machine that is otherwise idle."""
        report = self.report["serving"]
        for key in (*COUNTS, "mean_ttft_ms", "mean_tpot_ms", "mean_itl_ms"):
            print(f"{key:20} client {client[key]:9.6g}  report {report[key]:9.6g}")
        assert self.counts() == [*(client[key] for key in COUNTS), 0, 0, 0]
        assert report["mean_ttft_ms"] == pytest.approx(client["mean_ttft_ms"], abs=5, rel=0.05)
        for key in ("mean_tpot_ms", "mean_itl_ms"):
            assert report[key] == pytest.approx(client[key], rel=0.02)


@dataclass
class Answer:
    id: str
    chunks: int
    text: str
    usage: dict[str, int]


class Server:
    def __init__(self, home: Path, process: subprocess.Popen[bytes], port: int) -> None:
        self.home, self.process, self.port = home, process, port
        self.directory = home / "tickline-out"

    @property
    def log(self) -> str:
        return (self.home / "log").read_text()

    def complaints(self) -> list[str]:
        """Tickline's lines in the log, other than those about where it writes."""
        usual = ("recording to", "the capture ended", "wrote ", "saved ")
        lines = (line.partition("tickline: ")[2] for line in self.log.splitlines())
        return [line for line in lines if line and not line.startswith(usual)]

    def is_up(self) -> bool:
        assert self.process.poll() is None, self.log[-8000:]
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with suppress(OSError):
            connection.request("GET", "/health")
            return connection.getresponse().status == http.HTTPStatus.OK
        return False

    def status(self) -> list[dict[str, Any]]:
        return json.loads(tickline("status", "--json", self.directory))

    def _captures(self) -> set[Path]:
        return {it.parent for it in self.directory.glob("2*/*.tickline")}

    @contextmanager
    def capture(self, *options: object) -> Iterator[Recording]:
        """For a server in standby."""
        recording, earlier = Recording(self.home), self._captures()
        tickline("start", self.directory, *options)
        try:
            yield recording
            # The engine may have a batch left for a request that has ended.
            time.sleep(0.3)
        finally:
            tickline("stop", self.directory)
        recording.folders = sorted(self._captures() - earlier)

    def stop(self, like_ctrl_c: bool = False) -> Recording:
        if like_ctrl_c:
            os.killpg(self.process.pid, signal.SIGINT)
        else:
            self.process.terminate()
        self.process.wait(120)
        return Recording(self.home, sorted(self._captures()))

    def ask(
        self, tokens: int = 8, *, leave_after: int | None = None, headers: dict[str, str] | None = None, **body: object
    ) -> Answer:
        """A completion, or with `messages` a chat. The client leaves after so many chunks."""
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        usual = {"model": MODEL, "max_tokens": tokens, "temperature": 0, "stream": True}
        body = usual | ({} if "messages" in body else {"prompt": "Count from one to a hundred: 1, 2,"}) | body
        body |= {"stream_options": {"include_usage": True}} if body["stream"] else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **(headers or {})})
        with connection.getresponse() as response:
            assert response.status == http.HTTPStatus.OK, response.read()
            answer = Answer("", 0, "", {})
            for line in response:
                if line.startswith((b"data: {", b"{")):
                    event = json.loads(line.removeprefix(b"data: "))
                    answer.id, answer.usage = event["id"], event.get("usage") or answer.usage
                    answer.chunks += bool(event["choices"])
                    answer.text += "".join(choice.get("text", "") for choice in event["choices"])
                if answer.chunks == leave_after:
                    break
        connection.close()
        return answer

    def ask_at_once(self, count: int, tokens: int, **body: object) -> list[Answer]:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda _: self.ask(tokens, **body), range(count)))

    @contextmanager
    def decoding(self, tokens: int) -> Iterator[None]:
        """Two other clients are being served meanwhile, and have been for a while."""
        with ThreadPoolExecutor() as pool:
            others = pool.submit(self.ask_at_once, 2, tokens)
            time.sleep(1.5)
            yield
            others.result()

    def measure(self, *options: str) -> dict[str, float]:
        client = [
            sys.executable,
            REPOSITORY / "examples/server/client.py",
            f"http://127.0.0.1:{self.port}/v1/completions",
        ]
        return json.loads(
            subprocess.check_output([*client, "--requests=24", "--max-tokens=24", "--text-only", *options], timeout=600)
        )


def usage_of(answers: list[Answer]) -> list[int]:
    """As `COUNTS`."""
    return [len(answers), *(sum(it.usage[key] for it in answers) for key in ("prompt_tokens", "completion_tokens"))]


def prompt_of(length: int, first: int = 2000) -> list[int]:
    return list(range(first, first + length))


@contextmanager
def serving(home: Path, *command: object, **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            words, cwd=home, env=ENVIRONMENT | variables, stdout=log, stderr=log, start_new_session=True
        )
    try:
        server = Server(home, process, port)
        eventually(server.is_up, 900)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
