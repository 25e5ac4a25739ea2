"""Measures a completions server from outside, to hold `tickline report` against.

It shares no code with the server, and prints its figures under the same names as `tickline report --json`.
"""

import argparse
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median
from urllib.parse import urlsplit

QUESTIONS = ["What is the capital of France?", "Why is the sky blue?", "Write a short poem about a slow clock."]


@dataclass
class Answer:
    chunks_ms: list[float]
    """Counted from the sending of the request."""
    prompt_tokens: int
    tokens: int


def ask(url: str, number: int, max_tokens: int, text_only: bool) -> Answer:
    prompt = f"<|im_start|>user\n{QUESTIONS[number % len(QUESTIONS)]}<|im_end|>\n<|im_start|>assistant\n"
    body = {"prompt": prompt, "max_tokens": max_tokens, "stream": True, "stream_options": {"include_usage": True}}
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc)
    connection.connect()
    sent = time.perf_counter()
    connection.request("POST", address.path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    if response.status != http.HTTPStatus.OK:
        raise SystemExit(f"the server answered {response.status}: {response.read().decode()}")

    answer = Answer([], 0, 0)
    for line in response:
        now = time.perf_counter()
        if line.startswith(b"data: {"):
            event = json.loads(line.removeprefix(b"data: "))
            if event["choices"] and (event["choices"][0]["text"] or not text_only):
                answer.chunks_ms.append(1000 * (now - sent))
            if usage := event.get("usage"):
                answer.prompt_tokens, answer.tokens = usage["prompt_tokens"], usage["completion_tokens"]
    connection.close()
    return answer


def figures(answers: list[Answer]) -> dict[str, float]:
    latencies = {
        "ttft": [answer.chunks_ms[0] for answer in answers],
        "tpot": [(it.chunks_ms[-1] - it.chunks_ms[0]) / (it.tokens - 1) for it in answers if it.tokens > 1],
        "itl": [later - earlier for answer in answers for earlier, later in pairwise(answer.chunks_ms)],
        "e2el": [answer.chunks_ms[-1] for answer in answers],
    }
    result: dict[str, float] = {
        "completed": len(answers),
        "total_input_tokens": sum(answer.prompt_tokens for answer in answers),
        "total_output_tokens": sum(answer.tokens for answer in answers),
    }
    for name, values in latencies.items():
        result[f"mean_{name}_ms"] = fmean(values or [0])
        result[f"median_{name}_ms"] = median(values or [0])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000/v1/completions")
    parser.add_argument("--requests", type=int, default=48)
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--text-only", action="store_true", help="leave out chunks without text, such as a closing one")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.concurrency) as pool:
        answers = pool.map(
            lambda number: ask(options.url, number, options.max_tokens, options.text_only), range(options.requests)
        )
        print(json.dumps(figures(list(answers)), indent=2))


if __name__ == "__main__":
    main()
