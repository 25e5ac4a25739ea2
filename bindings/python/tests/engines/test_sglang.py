"""The preset on SGLang itself. Only the model's forward pass is pretended."""

import json
from collections import Counter
from pathlib import Path

import pytest
from conftest import COMMAND
from every_engine import *
from servers import MODEL, PROGRAMS, SHAPE, Server, prompt_of, serving, usage_of

# The warm-up is a request that the server sends to itself, so no client would count it.
OPTIONS = f"""--model-path {MODEL} --device cpu --attention-backend torch_native --sampling-backend pytorch
    --grammar-backend none --load-format dummy --context-length 1024 --max-total-tokens 2048 --max-running-requests 32
    --schedule-conservativeness 0.1 --skip-server-warmup"""
SERVE = [PROGRAMS / "sglang", "serve", "--json-model-override-args", json.dumps(SHAPE), *OPTIONS.split()]
ONE_AT_A_TIME = ("--concurrency=1", "--requests=10")


@pytest.mark.parametrize("options", [ONE_AT_A_TIME, ()], ids=["one at a time", "four at once"])
def test_the_report_agrees_with_a_client(server: Server, options: tuple[str, ...]) -> None:
    with server.capture() as recording:
        client = server.measure(*options)
        assert server.is_up()
    recording.assert_agrees_with(client)
    assert recording.labels()[:3] == ["api server", "detokenizer", "scheduler rank 0"]


def test_a_prefill_is_charged_to_its_own_step(server: Server) -> None:
    with server.capture() as recording, server.decoding(120):
        server.ask(2, prompt=prompt_of(400))
    slowest = max(recording.steps(), key=lambda step: step["ms"])
    assert (slowest["batch_type"], slowest["scheduled_tokens"]) == ("prefill", 400)
    assert max(it["dur"] for it in recording.trace.all("wait_for_model")) > 900 * slowest["ms"]


def test_retracted_requests_are_preempted(server: Server) -> None:
    with server.capture() as recording:
        answers = server.ask_at_once(24, 150)
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    preempted = recording.trace.all("PREEMPTED")
    assert preempted and len(recording.trace.all("RUNNING")) == 24 + len(preempted)


@pytest.mark.parametrize("stream", [True, False])
def test_several_samples_are_one_request(server: Server, stream: bool) -> None:
    with server.capture() as recording:
        answers = server.ask_at_once(4, 10, n=3, stream=stream)
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]


def test_a_normal_stop_ends_every_capture_with_its_trace(server: Server) -> None:
    with pytest.raises(AssertionError, match="no running process"), server.capture():
        server.ask()
        recording = server.stop()
    assert recording.report["warnings"] == []
    assert all((folder / "chrome_tracing.json").exists() for folder in recording.folders)


def test_without_overlap_and_with_larger_chunks(tmp_path: Path) -> None:
    with serving(
        tmp_path, COMMAND, "run", "--", *SERVE, "--disable-overlap-schedule", "--stream-interval", 4
    ) as server:
        client = server.measure(*ONE_AT_A_TIME)
        recording = server.stop(like_ctrl_c=True)
    recording.assert_agrees_with(client)
    assert recording.report["serving"]["median_tokens_per_chunk"] == 4
    assert (recording.report["warnings"], server.complaints()) == ([], [])


def test_tensor_parallelism_switched_on_by_a_file(tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text('{"enable": 1, "prof_dir": "tickline-out"}')
    with serving(tmp_path, *SERVE, "--tp-size", 2, SERVICE_PROF_CONFIG_PATH="config.json") as server:
        answers = server.ask_at_once(4, 20) + server.ask_at_once(4, 20, stream=False)
        recording = server.stop()
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    assert set(Counter((it["step"], it["batch_size"]) for it in recording.steps()).values()) == {2}
    assert (recording.report["warnings"], server.complaints()) == ([], [])
