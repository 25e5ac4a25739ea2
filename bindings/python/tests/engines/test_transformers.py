"""The preset on `transformers serve` itself, which runs the real model on the CPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import COMMAND
from every_engine import *
from servers import ENVIRONMENT, MODEL, PRODUCTION, PROGRAMS, Recording, Server, serving, usage_of

OPTIONS = """--continuous-batching --device cpu --dtype float32 --attn-implementation sdpa --cb-block-size 32
    --cb-num-blocks 14 --cb-max-batch-tokens 128 --max-model-len 256"""
SERVE = [PROGRAMS / "transformers", "serve", MODEL, *OPTIONS.split()]


def test_the_report_agrees_with_a_client(server: Server) -> None:
    with server.capture() as recording:
        client = server.measure()
    recording.assert_agrees_with(client)
    assert {"api server", "engine"} <= set(recording.labels())


def test_preempted_requests_keep_their_counts(server: Server) -> None:
    # Equal prompts would share their blocks, and leave the cache enough room.
    prompts = [", ".join(map(str, range(first, first + 11))) for first in range(100, 700, 100)]
    with server.capture() as recording, ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda prompt: server.ask(60, prompt=prompt), prompts))
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    assert recording.trace.all("PREEMPTED")


def test_a_normal_stop_ends_every_capture_with_its_trace(server: Server) -> None:
    with pytest.raises(AssertionError, match="no running process"), server.capture():
        server.ask()
        recording = server.stop()
    assert recording.report["warnings"] == []
    assert all((folder / "chrome_tracing.json").exists() for folder in recording.folders)


def test_two_api_servers_under_the_command(tmp_path: Path) -> None:
    with serving(tmp_path, COMMAND, "run", "--", *SERVE, "--api-server-count", 2) as server:
        answers = server.ask_at_once(8, 6)
        recording = server.stop(like_ctrl_c=True)
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    assert (recording.report["warnings"], server.complaints()) == ([], [])


def test_time_that_the_api_server_loses_is_in_the_ttft(tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text(SLOW_ACCESS_LOG)
    with serving(tmp_path, *SERVE, "--log-level", "info", TICKLINE="1", PYTHONPATH=str(tmp_path)) as server:
        client = server.measure("--requests=4", "--concurrency=1")
        recording = server.stop()
    assert client["mean_ttft_ms"] > 700
    recording.assert_agrees_with(client)


SLOW_ACCESS_LOG = """
import logging, time
logging.getLogger("uvicorn.access").addFilter(lambda record: time.sleep(0.7))
"""

IN_A_PROGRAM = f"""
import json, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("{MODEL}", attn_implementation="sdpa", dtype="float32")
sizes = transformers.ContinuousBatchingConfig(block_size=32, num_blocks=14, max_batch_tokens=128)
prompts = [[2000, 2001, 2002], [3000, 3001]]
outputs = model.generate_batch(prompts, transformers.GenerationConfig(max_new_tokens=5), continuous_batching_config=sizes)
json.dump([2, 5, sum(len(it.generated_tokens) for it in outputs.values()), 0, 0, 0], open("counts", "w"))
"""


def test_continuous_batching_in_a_program(tmp_path: Path) -> None:
    variables = ENVIRONMENT | {"TICKLINE": "1"}
    subprocess.run([sys.executable, "-c", IN_A_PROGRAM], cwd=tmp_path, env=variables, check=True, timeout=900)
    assert Recording(tmp_path, [tmp_path / "tickline-out"]).counts() == json.loads((tmp_path / "counts").read_text())


STALLS = ["wait_for_disk", "check_for_nan", "export_metrics", "compile_kernel"]
# Python runs this as it starts. Each stall comes once, in the forward pass with its number.
PLANT_STALLS = """
import itertools, sys, threading, time

def wait_for_disk():
    time.sleep(1)

def check_for_nan():
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        [value != value for value in range(1000)]

def export_metrics():
    sum(range(55_000_000))

def compile_kernel():
    import torch
    torch.compile(lambda tensor: tensor.sin() + 1, backend="aot_eager")(torch.ones(2))

STALLS = {45: wait_for_disk, 60: check_for_nan, 75: threading.Thread(target=export_metrics).start, 90: compile_kernel}
passes = itertools.count()

def before_forward(module, arguments):
    if type(module).__name__ == "LlamaModel":
        STALLS.get(next(passes), int)()

def plant():
    while "transformers.models.llama.modeling_llama" not in sys.modules:
        time.sleep(0.1)
    sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(before_forward)

threading.Thread(target=plant, daemon=True).start()
"""


def test_unmarked_stalls_are_the_first_findings(tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text(PLANT_STALLS)
    with serving(tmp_path, *SERVE, TICKLINE="1", PYTHONPATH=str(tmp_path), **PRODUCTION) as server:
        server.ask_at_once(2, 120)
        recording = server.stop()
    # The model runs on the CPU, so a busy machine adds lasting slowdowns of its own.
    findings = [it for it in recording.report["findings"] if it["cause"] not in ("slowdown", "starved")]
    texts = "\n".join(finding["text"] for finding in findings[: len(STALLS)])
    assert [name for name in STALLS if f"`{name}`" in texts] == STALLS, texts
    assert "compiling with torch.compile" in texts
