"""Profiles an unmodified `transformers serve` under concurrent streaming clients, and holds the report against them.

Run it with the Python that has transformers[serving] and tickline. It fails if a count differs or TTFT is far off.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

CLIENT = Path(__file__).parents[3] / "examples/server/client.py"
TICKLINE = [sys.executable, "-m", "tickline"]
SERVE = """serve HuggingFaceTB/SmolLM2-135M-Instruct --continuous-batching --device cpu --dtype float32
    --attn-implementation sdpa --cb-block-size 32 --cb-num-blocks 128 --cb-max-batch-tokens 128 --max-model-len 512
    --host 127.0.0.1"""
QUIET = {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
TIMES = ("mean_ttft_ms", "median_ttft_ms", "mean_tpot_ms", "mean_e2el_ms")
TTFT_TOLERANCE = 0.15
STARTING_SECONDS = 600


@contextmanager
def serving(directory: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    transformers = str(Path(sys.executable).with_name("transformers"))
    command = [*TICKLINE, "run", "--", transformers, *SERVE.split(), "--port", str(port)]
    with subprocess.Popen(command, env={**QUIET, **os.environ, "TICKLINE_DIR": str(directory)}) as server:
        try:
            wait_until_healthy(server, url)
            yield url
        finally:
            server.send_signal(signal.SIGINT)


def wait_until_healthy(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + STARTING_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/health", timeout=5):
            return
        time.sleep(0.5)
    raise SystemExit("the server did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", default="24")
    parser.add_argument("--concurrency", default="4")
    parser.add_argument("--max-tokens", default="24")
    options = parser.parse_args()
    load = [f"--{name.replace('_', '-')}={value}" for name, value in vars(options).items()]

    directory = Path(tempfile.mkdtemp(prefix="tickline-transformers-"))
    with serving(directory) as url:
        client = json.loads(subprocess.check_output([sys.executable, CLIENT, f"{url}/v1/completions", *load]))
    report = json.loads(subprocess.check_output([*TICKLINE, "report", directory, "--json"]))["serving"]
    if report is None:
        raise SystemExit("no request was recorded")

    print(f"\n{'':20}{'client':>12}{'report':>12}")
    for key in (*COUNTS, *TIMES):
        print(f"{key:20}{client[key]:12.5g}{report[key]:12.5g}")
    wrong = [key for key in COUNTS if client[key] != report[key]]
    if not 1 - TTFT_TOLERANCE <= report["mean_ttft_ms"] / client["mean_ttft_ms"] <= 1:
        wrong.append("mean_ttft_ms")
    if wrong:
        raise SystemExit(f"the report disagrees with the clients: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
