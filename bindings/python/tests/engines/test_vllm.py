"""The preset on vLLM itself, of whichever release is installed. Only the model's forward pass is pretended."""

import json
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import COMMAND
from every_engine import *
from servers import ENVIRONMENT, MODEL, PROGRAMS, SHAPE, Recording, Server, prompt_of, serving, usage_of

OPTIONS = """--dtype bfloat16 --load-format dummy --enforce-eager --max-model-len 1024 --max-num-batched-tokens 512
    --block-size 32 --kv-cache-memory-bytes 100000000 --num-gpu-blocks-override 64"""
SERVE = [
    PROGRAMS / "vllm",
    "serve",
    MODEL,
    "--served-model-name",
    MODEL,
    "--hf-overrides",
    json.dumps(SHAPE),
    *OPTIONS.split(),
]
RUST_FRONT_END = Path(find_spec("vllm").origin).with_name("vllm-rs")


def bench(server: Server) -> dict[str, float]:
    options = """--dataset-name random --random-input-len 64 --random-output-len 48 --ignore-eos --num-prompts 32
        --request-rate 6 --ready-check-timeout-sec 0 --save-result --result-filename bench.json --host 127.0.0.1"""
    command = [PROGRAMS / "vllm", "bench", "serve", "--model", MODEL, "--port", str(server.port), *options.split()]
    subprocess.run(command, cwd=server.home, env=ENVIRONMENT, check=True, capture_output=True, timeout=600)
    return json.loads((server.home / "bench.json").read_text())


def assert_prefill_is_charged_to_its_own_step(recording: Recording, length: int) -> None:
    slowest = max(recording.steps(), key=lambda step: step["ms"])
    assert slowest["batch_type"] == "mixed" and slowest["scheduled_tokens"] > length


def test_the_report_agrees_with_vllms_benchmark(server: Server) -> None:
    with server.capture() as recording:
        client = bench(server)
    recording.assert_agrees_with(client)
    assert recording.labels() == ["api server", "engine core"]
    assert len(recording.trace.all("schedule: update_after_schedule")) >= len(recording.steps())


def test_a_prefill_is_charged_to_its_own_step(server: Server) -> None:
    with server.capture() as recording, server.decoding(120):
        server.ask(2, prompt=prompt_of(400))
    assert_prefill_is_charged_to_its_own_step(recording, 400)


def test_preempted_requests_resume_with_a_prefill(server: Server) -> None:
    with server.capture() as recording:
        answers = server.ask_at_once(24, 100)
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    preempted = recording.trace.all("PREEMPTED")
    assert preempted and len(recording.trace.all("RUNNING")) == 24 + len(preempted)
    assert all(it["scheduled_tokens"] == it["batch_size"] for it in recording.steps() if it["batch_type"] == "decode")


@pytest.mark.parametrize("stream", [True, False])
def test_several_samples_are_one_request(server: Server, stream: bool) -> None:
    with server.capture() as recording:
        answers = server.ask_at_once(4, 10, n=3, temperature=1, stream=stream)
        server.ask(200, n=3, temperature=1, leave_after=6)
    assert recording.counts() == [*usage_of(answers), 1, 0, 0]
    assert max(it["batch_size"] for it in recording.steps()) == 12


@pytest.mark.parametrize("stream", [True, False])
def test_a_stop_string_finishes_a_request_in_both_processes(server: Server, stream: bool) -> None:
    stop = server.ask(12).text[-8:]
    with server.capture() as recording:
        answer = server.ask(50, stop=[stop], stream=stream)
    assert answer.usage["completion_tokens"] <= 12 and recording.counts() == [*usage_of([answer]), 0, 0, 0]
    assert [it["args"]["ending"] for it in recording.trace.slices if it["cat"] == "request"] == ["finished"] * 2


def test_a_normal_stop_ends_every_capture_with_its_trace(server: Server) -> None:
    with pytest.raises(AssertionError, match="no running process"), server.capture():
        server.ask()
        recording = server.stop()
    assert recording.report["warnings"] == []
    assert all((folder / "chrome_tracing.json").exists() for folder in recording.folders)


def test_without_asynchronous_scheduling_and_with_larger_chunks(tmp_path: Path) -> None:
    with serving(tmp_path, COMMAND, "run", "--", *SERVE, "--no-async-scheduling", "--stream-interval", 4) as server:
        client = bench(server)
        recording = server.stop(like_ctrl_c=True)
    recording.assert_agrees_with(client)
    assert recording.report["serving"]["median_tokens_per_chunk"] == 4
    assert {it["batch_type"] for it in recording.steps() if it["ms"] > 50} <= {"prefill", "mixed"}
    assert (recording.report["warnings"], server.complaints()) == ([], [])


def test_data_and_tensor_parallelism_switched_on_by_a_file(tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text('{"enable": 1, "prof_dir": "tickline-out"}')
    parallel = ["--data-parallel-size", 2, "--tensor-parallel-size", 2, "--api-server-count", 1]
    with serving(
        tmp_path, *SERVE, *parallel, SERVICE_PROF_CONFIG_PATH="config.json", PRETEND_SLOW_RANK="1 1"
    ) as server:
        answers = [server.ask(40, headers={"X-data-parallel-rank": str(rank)}) for rank in (0, 1)]
        answers += server.ask_at_once(8, 40)
        recording = server.stop()
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    assert (recording.report["warnings"], server.complaints()) == ([], [])
    engine, workers = (
        Counter((it.get("replica"), it["step"], it["batch_size"]) for it in recording.steps(name))
        for name in ("step", "worker_step")
    )
    assert workers == engine + engine
    stragglers = recording.report["stragglers"]
    assert {it["step"] for it in stragglers} == {"worker_step"}
    steady = [it for it in stragglers if 2 * it["straggled"] > it["steps"]]
    assert [it["process"] for it in steady if it["median_lead_ms"] > 5] == ["worker dp 1 rank 1"]


@pytest.mark.skipif(not RUST_FRONT_END.exists(), reason="this release has no front end in Rust")
def test_the_rust_front_end_has_steps_and_no_serving_figures(tmp_path: Path) -> None:
    # In older releases it refuses `--hf-overrides`.
    command = [PROGRAMS / "vllm", "serve", MODEL, "--served-model-name", MODEL, *OPTIONS.split()]
    with serving(tmp_path, *command, TICKLINE="1", VLLM_USE_RUST_FRONTEND="1") as server:
        server.ask(10)
        recording = server.stop()
    assert len(recording.steps()) >= 10 and recording.report["serving"] is None
    assert any("cannot follow vLLM's Rust front end" in warning for warning in recording.report["warnings"])


OFFLINE = f"""
from vllm import LLM, SamplingParams
llm = LLM("{MODEL}", hf_overrides={SHAPE}, load_format="dummy", dtype="bfloat16", enforce_eager=True,
          max_model_len=1024, block_size=32, kv_cache_memory_bytes=100_000_000)
outputs = llm.generate(["One, two,"] * 3, [SamplingParams(n=n, max_tokens=10) for n in (1, 1, 2)])
tokens = sum(len(it.token_ids) for output in outputs for it in output.outputs)
print([len(outputs), sum(len(it.prompt_token_ids) for it in outputs), tokens, 0, 0, 0], file=open("counts", "w"))
"""


def test_an_llm_object_in_one_process(tmp_path: Path) -> None:
    variables = ENVIRONMENT | {"TICKLINE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    subprocess.run([sys.executable, "-c", OFFLINE], cwd=tmp_path, env=variables, check=True, timeout=900)
    recording = Recording(tmp_path, [tmp_path / "tickline-out"])
    assert recording.counts() == json.loads((tmp_path / "counts").read_text())
    assert [it["batch_size"] for it in recording.steps()] == [4] * 10
    assert recording.report["warnings"] == []
