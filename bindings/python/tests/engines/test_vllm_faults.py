"""Faults that are planted in vLLM itself, each of which must be the report's first finding under the production settings."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import pytest
from conftest import COMMAND
from servers import PRODUCTION, Recording, Server, eventually, prompt_of, serving
from test_vllm import SERVE


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    options = ["--middleware", "pretend_middleware.BlockingLog"]
    with serving(tmp_path_factory.mktemp("vllm"), *SERVE, *options, TICKLINE="standby", **PRODUCTION) as server:
        server.ask()
        yield server


def findings(recording: Recording) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = recording.report["findings"]
    for finding in found:
        print(f"{finding['cause']}, {finding['total_ms']:.0f} ms: {finding['text']}")
    return found


def functions(stack: list[dict[str, Any]]) -> list[str]:
    return [frame["function"] for frame in stack]


def is_healthy(server: Server) -> bool:
    return subprocess.run([COMMAND, "health", server.directory], timeout=60, check=False).returncode == 0


def test_a_healthy_engine_has_no_finding_even_when_idle(server: Server) -> None:
    with server.capture() as recording:
        server.ask_at_once(4, 100)
        server.ask(200, leave_after=3)
        time.sleep(8)
        assert is_healthy(server)
        server.ask_at_once(4, 100)
    assert findings(recording) == []
    assert "incident: the engine" not in server.log


def test_a_long_prefill(server: Server) -> None:
    with server.capture() as recording, server.decoding(150):
        server.ask(2, prompt=prompt_of(500))
    first = findings(recording)[0]
    assert first["cause"] == "prefill" and "prefill of 500 tokens" in first["text"]


def test_a_storm_of_preemptions(server: Server) -> None:
    with server.capture() as recording:
        server.ask_at_once(16, 250)
    first = findings(recording)[0]
    assert first["cause"] == "preempted" and "the KV cache was full" in first["text"]


def test_a_thread_that_holds_the_gil_in_the_engine(server: Server) -> None:
    with server.capture() as recording, server.decoding(200):
        server.ask(2, headers={"X-Request-Id": "hold-the-gil"})
    first = findings(recording)[0]
    assert first["cause"] == "gil" and first["process"].startswith("engine core")
    assert functions(first["other_threads"][0]["stack"])[0] == "export_metrics"


def test_a_blocked_loop_in_the_api_server(server: Server) -> None:
    with server.capture() as recording, server.decoding(200):
        server.ask(2, headers={"X-Block-The-Loop": "1"})
    first = findings(recording)[0]
    assert first["cause"] == "event_loop" and first["process"].startswith("api server")
    assert "write_access_log" in functions(first["stack"])


def test_a_stopped_worker(tmp_path_factory: pytest.TempPathFactory) -> None:
    home = tmp_path_factory.mktemp("vllm")
    with serving(home, *SERVE, "--tensor-parallel-size", 2, TICKLINE="standby", **PRODUCTION) as server:
        server.ask()
        (worker,) = (it["pid"] for it in server.status() if it["label"] == "worker rank 1")
        with server.capture() as recording, server.decoding(200):
            os.kill(worker, signal.SIGSTOP)
            time.sleep(8)
            assert not is_healthy(server)
            os.kill(worker, signal.SIGCONT)
            eventually(lambda: is_healthy(server))
    first = findings(recording)[0]
    assert first["cause"] == "hang" and first["process"].startswith("worker rank 1")
    assert "the whole process stood still" in first["text"]
