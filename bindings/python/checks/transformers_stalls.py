"""Plants unmarked stalls in an unmodified `transformers serve`, and fails unless the report's first findings name them all.

Run it with the Python that has transformers[serving] and tickline.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from transformers_serve import CLIENT, TICKLINE, serving

PLANTED = ["wait_for_disk", "check_for_nan", "export_metrics", "compile_kernel"]
# Python runs this as it starts. Each stall comes once, in the forward pass with its number.
SITECUSTOMIZE = """
import itertools, sys, threading, time

def wait_for_disk():
    time.sleep(1)

def check_for_nan():
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        [value != value for value in range(1000)]

def export_metrics():
    sum(range(80_000_000))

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


def main() -> None:
    directory = Path(tempfile.mkdtemp(prefix="tickline-transformers-"))
    (directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
    os.environ.update(PYTHONPATH=str(directory), TICKLINE_SLOW="auto", TICKLINE_EVERY_STEPS="16")
    with serving(directory) as url:
        load = ["--requests=2", "--concurrency=2", "--max-tokens=120"]
        subprocess.run([sys.executable, CLIENT, f"{url}/v1/completions", *load], check=True, capture_output=True)
    findings = json.loads(subprocess.check_output([*TICKLINE, "report", directory, "--json"]))["findings"]
    texts = "\n".join(finding["text"] for finding in findings[: len(PLANTED)])
    print(f"\n{texts}")
    if missed := [function for function in PLANTED if f"`{function}`" not in texts]:
        raise SystemExit(f"the report does not name {', '.join(missed)}")
    if "compiling with torch.compile" not in texts:
        raise SystemExit("the report does not recognise the compiler")


if __name__ == "__main__":
    main()
