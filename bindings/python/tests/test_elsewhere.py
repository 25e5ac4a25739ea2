"""Devices and other processes."""

import pytest

TORCH = """
    from types import SimpleNamespace as Has
    uses_cuda = False
    cuda = Has(is_initialized=lambda: uses_cuda)
    version = Has(hip=None)
    _C = Has(_cuda_getDevice=lambda: 2, _cuda_getCurrentRawStream={2: 5}.get)
"""


def device_lanes(trace):
    return {it["name"]: trace.tracks[it["pid"], it["tid"]] for it in trace.slices if it["cat"] == "device"}


def test_a_device_span_finds_its_stream(program, cuda):
    program.write("torch.py", TORCH)
    program.write("model.py", "def forward(): pass")
    program.write("hooks.yaml", "- {symbol: 'model:forward', device: true}")
    source = """
        import tickline, tickline.hooks
        tickline.hooks.install()
        with tickline.device_span("without torch"): pass
        import model, torch
        with tickline.device_span("on the CPU"): pass
        torch.uses_cuda = True
        with tickline.device_span("current", size=3): pass
        with tickline.device_span("object", stream=torch.Has(cuda_stream=1)), tickline.device_span("handle", stream=2): pass
        __import__("ctypes").CDLL("libcuda.so.1").use_device(1)
        with tickline.device_span("other", stream=torch.Has(cuda_stream=0, device_index=1)): pass
        model.forward()
    """
    trace = program.run(source, PROFILING_SYMBOLS_PATH="hooks.yaml", **cuda).trace
    streams = {"current": 5, "object": 1, "handle": 2, "forward": 5}
    lanes = {name: f"cuda:2 stream {stream} #1" for name, stream in streams.items()}
    assert device_lanes(trace) == {**lanes, "other": "cuda:1 stream 0 #1"}
    assert trace.all("current")[0]["args"] == {"size": 3} and trace.all("on the CPU") and not trace.all("lost")


def test_own_timestamps(program):
    run = program.run("""
        import time, tickline
        device = tickline.Device("npu:0")
        with tickline.span("forward") as span, tickline.span("off", level="verbose") as off:
            launches = device.launch(span, 7), device.launch(off)
        now = time.monotonic_ns()
        time.sleep(0.003)
        device.clock(now, 10**15, now)
        for launch in launches:
            device.ran(launch, 10**15, 10**15 + 2_000_000)
    """)
    assert device_lanes(run.trace) == {"forward": "npu:0 stream 7 #1"}
    assert run.trace.all("forward")[1]["dur"] == 2000


def test_a_transfer_links_two_processes(program):
    run = program.run("""
        import multiprocessing, tickline

        def serve(pipe):
            transfer = pipe.recv()
            with transfer.receive(), transfer.stage("deserialize"):
                transfer.reply()
                pipe.send(transfer.token)

        if __name__ == "__main__":
            here, there = multiprocessing.Pipe()
            child = multiprocessing.Process(target=serve, args=[there])
            child.start()
            transfer = tickline.Transfer()
            with transfer.send(4096, 1024) as sending:
                sending.requests(["cmpl-1"])
                here.send(transfer)
            tickline.Transfer(here.recv()).acknowledged()
            child.join()
    """)
    (link,) = run.report["links"]
    assert (link["transfers"], link["CommunicationVolume_KB"], link["wire_time"]) == (1, 1, "round trip")
    assert [it["pid"] for it in run.trace.all("sent")] == [run.trace.one(name)["pid"] for name in ("send", "receive")]
    program.tickline("export", "--request", "cmpl-1", "-o", "cut.json")
    assert '"deserialize"' in (program.home / "cut.json").read_text()


@pytest.mark.parametrize("where", ["inside", "thread", "between"])
def test_a_garbage_collection_is_the_first_finding(program, where):
    run = program.run(f"""
        import gc, threading, time, tickline
        gc.disable()
        junk, request = [[] for _ in range(5_000_000)], tickline.Request("a")
        request.arrived(1)
        for number in range(40):
            with tickline.step("decode", number), tickline.span("sample"):
                time.sleep(0.002)
                if (number, "{where}") == (20, "inside"): gc.collect()
                if (number, "{where}") == (20, "thread"): (thread := threading.Thread(target=gc.collect)).start(); thread.join()
            if (number, "{where}") == (20, "between"): gc.collect()
            request.tokens(1)
        request.finished()
    """)
    first = run.report["findings"][0]
    assert first["cause"] == "garbage_collection"
    assert abs(first["causes_ms"]["garbage_collection"] * 1000 / run.trace.all("gc")[0]["dur"] - 1) < 0.2
