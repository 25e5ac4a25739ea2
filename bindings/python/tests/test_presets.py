"""How presets are loaded, and what happens where they do not fit. `engines/` holds them against the real servers."""

import json
from textwrap import dedent

import pytest
from conftest import Program, Run

# As much of vLLM as one hook of its preset needs.
WORKER = """
    class Worker:
        def sample_tokens(self, grammar): pass
        def execute_dummy_batch(self): pass
"""
WORK = """
from vllm.v1.worker.gpu_worker import Worker
import tickline
Worker().execute_dummy_batch()
tickline.event("end")
"""


def write_vllm(program: Program, version: str = "0.36.0", **modules: str) -> None:
    program.write("vllm/__init__.py", f"__version__ = '{version}'")
    for name, source in {"v1/worker/gpu_worker": WORKER, "engine/arg_utils": "", **modules}.items():
        program.write(f"vllm/{name}.py", source)


def lines(result: Run) -> list[str]:
    """Without those about modules that the stand-in lacks, and about where the recording is."""
    usual = ("there is no module", "recording to", "wrote ")
    return [line for line in result.stderr.splitlines() if not any(text in line for text in usual)]


@pytest.mark.parametrize("variable", [{"TICKLINE": "1"}, {"TICKLINE": "", "SERVICE_PROF_CONFIG_PATH": "config.json"}])
def test_one_variable_loads_the_preset(program: Program, variable: dict[str, str]) -> None:
    write_vllm(program)
    program.write("config.json", '{"enable": 1, "prof_dir": "tickline-out"}')
    assert program.run(WORK, **variable).trace.names() == ["dummy_forward", "end"]


@pytest.mark.parametrize(("setting", "imported"), [("1", "json"), ("standby", "json"), ("0", "vllm")])
def test_other_processes_are_left_alone(program: Program, setting: str, imported: str) -> None:
    write_vllm(program)
    result = program.run(f"import sys, {imported}; print('tickline' in sys.modules)", TICKLINE=setting)
    assert (result.stdout, result.stderr) == ("False\n", "")


@pytest.mark.parametrize(("preset", "spans"), [("", ["mine"]), ("- preset: vllm", ["dummy_forward", "mine"])])
def test_a_file_replaces_the_presets_unless_it_names_them(program: Program, preset: str, spans: list[str]) -> None:
    write_vllm(program)
    symbol = "vllm.v1.worker.gpu_worker:Worker.execute_dummy_batch"
    program.write("mine.yaml", f"- {{symbol: '{symbol}', name: mine}}\n{preset}")
    assert program.run(WORK, PROFILING_SYMBOLS_PATH="mine.yaml").trace.names() == [*spans, "end"]


def test_the_preset_stands_in_for_msserviceprofilers_vllm_handlers(program: Program) -> None:
    write_vllm(program, **{"v1/core/kv": "def free(): pass"})
    symbols = """
        - symbol: vllm.v1.worker.gpu_worker:Worker.execute_dummy_batch
          handler: ms_service_profiler.patcher.vllm.handlers.v1.model_handlers:execute_dummy_batch
        - symbol: vllm.v1.core.kv:free
          handler: msserviceprofiler.vllm_profiler.vllm_v1.kvcache_hookers:free
        - symbol: vllm_ascend.core.scheduler:AscendScheduler.schedule
    """
    program.write("theirs.yaml", dedent(symbols))
    result = program.run(WORK + "import vllm.v1.core.kv as kv; kv.free()", PROFILING_SYMBOLS_PATH="theirs.yaml")
    assert (result.trace.names(), lines(result)) == (["dummy_forward", "end", "free"], [])


def test_an_older_release_gets_one_line_and_no_hooks(program: Program) -> None:
    write_vllm(program, "0.11.2")
    assert lines(program.run(WORK)) == []
    result = program.run("import vllm.engine.arg_utils" + WORK)
    line = "vllm 0.11.2 is not profiled: the preset follows 0.16 and later"
    assert (result.trace.names(), lines(result), result.report["warnings"]) == (["end"], [f"tickline: {line}"], [line])


def test_a_release_without_a_symbol_that_requests_need_has_no_serving_figures(program: Program) -> None:
    write_vllm(program, "0.99.0", **{"v1/engine/output_processor": "class OutputProcessor: pass"})
    main = """
        import tickline, vllm.v1.engine.output_processor
        for capture in range(2):
            tickline.start()
            tickline.Request("a").arrived(1); tickline.Request("a").finished()
            tickline.stop(); tickline.flush()
    """
    program.run(dedent(main), TICKLINE="standby")
    for capture in program.home.glob("tickline-out/2*"):
        report = json.loads(program.tickline("report", "--json", capture).stdout)
        assert report["serving"] is None and "could not be followed" in report["serving_withheld"]
        assert any("OutputProcessor.add_request is not hooked" in warning for warning in report["warnings"])
    assert len(list(program.home.glob("tickline-out/2*"))) == 2


def test_a_process_that_is_about_to_be_killed_ends_its_capture(program: Program) -> None:
    program.write("child.py", "import tickline\nwith tickline.span('open'): print(flush=True); input()")
    main = """
        import glob, subprocess, sys, tickline
        start = lambda: subprocess.Popen([sys.executable, "child.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        told, untold = start(), start()
        for child in told, untold: child.stdout.readline()
        while len(glob.glob("tickline-out/2*/*.tickline")) < 2: pass
        tickline._native.finish_before_kill([told.pid])
        for child in told, untold: child.kill(); child.wait(); print(child.pid)
    """
    result = program.run(dedent(main))
    told, untold = result.stdout.split()
    [warning] = result.report["warnings"]
    assert f"-{untold}-" in warning and "no end" in warning
    assert [f"-{told}-" in str(it) for it in program.home.glob("tickline-out/*/chrome_tracing.json")] == [True]


def test_a_request_arrives_when_the_kernel_receives_it(program: Program) -> None:
    """All that runs before the application is in the TTFT, as is a wait for the loop."""
    write_vllm(program)
    main = """
        import threading, time, vllm, fastapi, socket, tickline, uvicorn
        from tickline.hooks.presets import _http
        api = fastapi.FastAPI()

        @api.get("/")
        async def complete():
            request = tickline.Request("a")
            _http.arrive(request, 1, None, None); request.tokens(1); request.finished()

        async def app(scope, receive, send):
            time.sleep(0.3)
            await api(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off"))
        tickline.start()
        client = socket.create_connection(listener.getsockname())
        client.sendall(b"GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        time.sleep(0.3)
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        client.recv(1)
    """
    assert program.run(dedent(main)).report["serving"]["mean_ttft_ms"] >= 590
