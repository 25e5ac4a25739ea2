"""What holds for every preset. An engine's tests import these, and have its command in `SERVE`."""

from collections.abc import Iterator

import pytest
from servers import MODEL, Server, eventually, serving, usage_of

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
CHAT = [{"role": "user", "content": "Count from one to a hundred."}]


@pytest.fixture(scope="module")
def server(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """In standby, with nothing but a variable set. vLLM and SGLang overlap scheduling with the device, as on a GPU."""
    with serving(tmp_path_factory.mktemp("server"), *request.module.SERVE, TICKLINE="standby") as server:
        server.ask()
        yield server


def test_chats_and_answers_that_are_not_streamed_are_counted(server: Server) -> None:
    with server.capture() as recording:
        answers = [
            server.ask(6, messages=CHAT),
            server.ask(9, stream=False),
            server.ask(5, messages=CHAT, stream=False),
        ]
    assert recording.counts() == [*usage_of(answers), 0, 0, 0]
    # The tokens of an answer that is sent whole count as they are made.
    assert recording.report["serving"]["max_tokens_per_chunk"] < 5


def test_a_client_that_leaves_has_cancelled(server: Server) -> None:
    with server.capture() as recording:
        server.ask(200, leave_after=3)
        served = server.ask(20)
    assert recording.counts() == [*usage_of([served]), 1, 0, 0]


def test_a_request_is_found_by_its_clients_id_and_by_its_trace(server: Server) -> None:
    with server.capture() as recording:
        server.ask(3)
        answer = server.ask(5, headers={"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"})
    for name in (answer.id, TRACE_ID):
        cut = recording.export("--request", name)
        lanes = [it["args"] for it in cut.events if it["cat"] == "request" and it["ph"] == "X"]
        # One is in the API server, and one in the engine.
        assert sorted(it["output_tokens"] for it in lanes) == [0, 5]
        assert [(it["model"].removesuffix("@main"), it["trace_id"]) for it in lanes if "model" in it] == [
            (MODEL, TRACE_ID)
        ]
        assert len(cut.all("step")) in (5, 6) and cut.all("RUNNING")


def test_steps_have_their_spans_and_counters(server: Server) -> None:
    with server.capture() as recording:
        server.ask_at_once(3, 10)
    steps, trace = recording.steps(), recording.trace
    numbers = [it["step"] for it in steps]
    assert numbers == list(range(numbers[0], numbers[0] + len(steps)))
    assert (steps[0]["batch_type"], steps[-1]["batch_type"]) == ("prefill", "decode")
    assert max(it["batch_size"] for it in steps) == 3
    assert len(trace.all("forward")) == len(trace.all("sample")) == len(steps)
    assert trace.all("schedule") and trace.all("update")
    free, total = ([it["args"]["value"] for it in trace.all(name)] for name in ("kv_free_blocks", "kv_total_blocks"))
    assert min(free) < free[-1] == total[-1]
    assert not [name for name in trace.tracks.values() if name.startswith("overlapping")]
    assert (recording.report["warnings"], server.complaints()) == ([], [])


def test_a_limit_of_steps_stops_every_process(server: Server) -> None:
    with server.capture("--steps", 5) as recording:
        server.ask(10)
        eventually(lambda: not any(process["capture"] for process in server.status()))
    assert len(recording.steps()) == 5
