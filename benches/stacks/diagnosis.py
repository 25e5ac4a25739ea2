"""Plants one unmarked stall in each of many real processes, and counts how often the first finding names its function."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TICKLINE = Path(sys.executable).with_name("tickline")
PRODUCTION = {"TICKLINE_SLOW": "auto", "TICKLINE_EVERY_STEPS": "16", "TICKLINE_JSON": "0"}
PLACES = ("start", "middle", "end")
TARGET = 0.95

# Each kind is named by the function that is to blame.
PYTHON = {
    "back_off": "a sleep",
    "pad_batch": "a loop in Python",
    "parse_schema": "`json.loads` on a large text",
    "match_stop_words": "a regular expression",
    "query_device": "a child process",
    "read_weights": "a read from a pipe",
    "emit": "a log handler that waits for a socket",
    "refresh_cache": "a lock that another thread holds",
    "tokenize_document": "a queue that another thread fills",
    "rebuild_index": "another thread holds the GIL in C",
    "collect_metrics": "another thread competes for the GIL",
}
RUST = {
    "back_off": "a sleep",
    "look_up_prefix": "a mutex that another thread holds",
    "await_tokenizer": "a channel",
    "ship_log": "a socket",
    "query_device": "a child process",
}
RUNNING_RUST = {"compact_cache": "sorting, with `all`", "grow_buffer": "page faults, with `all`"}


def first_finding(command: list[str], settings: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PATH": os.environ["PATH"], "TICKLINE_DIR": folder, **PRODUCTION, **settings}
        subprocess.run(command, env=variables, check=True, capture_output=True)
        findings = json.loads(subprocess.check_output([TICKLINE, "report", "--json", folder]))["findings"]
    return str(findings[0]["text"]) if findings else "nothing"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rust_engine")
    parser.add_argument("--runs", type=int, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    engines = [
        ("Python", [sys.executable, str(Path(__file__).with_name("stalls.py"))], PYTHON, {}),
        ("Rust", [options.rust_engine], RUST, {}),
        ("Rust", [options.rust_engine], RUNNING_RUST, {"TICKLINE_STACKS": "all"}),
    ]
    print("\n| Engine | Stall | Runs | Named first |\n|---|---|---|---|")
    all_runs = all_named = 0
    for language, engine, kinds, settings in engines:
        for function, description in kinds.items():
            named = 0
            for run in range(options.runs):
                ms = 30 if run < len(PLACES) else chance.randint(30, 80)
                stall = [function, str(ms), str(chance.randint(40, 80)), PLACES[run % len(PLACES)]]
                text = first_finding([*engine, *stall], settings)
                if f"{function}`" in text or f"{function}." in text:
                    named += 1
                else:
                    print(f"missed {' '.join(stall)}: {text}", file=sys.stderr)
            print(f"| {language} | {description} | {options.runs} | {named} |", flush=True)
            all_runs, all_named = all_runs + options.runs, all_named + named
    verdict = "met" if all_named >= TARGET * all_runs else "MISSED"
    print(f"| All | target {TARGET:.0%}: {verdict} | {all_runs} | {all_named} |")


main()
