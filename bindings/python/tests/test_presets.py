"""The presets, on stand-ins that have the servers' names, signatures and order of calls.

The programs in ../checks hold the presets against the real servers.
"""

from collections import Counter
from textwrap import dedent
from typing import Any

import pytest
from conftest import Program, Run

INSTALL = "import tickline.hooks; tickline.hooks.install()\n"


def write_modules(program: Program, modules: dict[str, str]) -> None:
    for name, source in modules.items():
        program.write(f"{name.replace('.', '/')}.py", dedent(source))


def batches(result: Run, name: str = "step") -> list[tuple[Any, ...]]:
    steps = sorted(result.trace.all(name), key=lambda it: it["ts"])
    return [tuple(it["args"].get(key) for key in ("step", "batch_size", "scheduled_tokens")) for it in steps]


def samples(result: Run, counter: str) -> list[int]:
    return [value for it in result.trace.all(counter) for value in it["args"].values()]


def labels(result: Run) -> list[str]:
    return sorted(it["args"]["name"] for it in result.trace.all("process_name"))


def totals(result: Run) -> list[int]:
    keys = ("completed", "total_input_tokens", "total_output_tokens", "cancelled", "failed", "partly_seen")
    return [result.report["serving"][key] for key in keys]


BATCHING = "transformers.generation.continuous_batching"
TRANSFORMERS = {
    "transformers.__init__": "__version__ = '5.27.1'",
    "transformers.cli.serve": "class Serve:\n def run(self, socket=None, engine_connection=None): pass",
    "transformers.cli.serving.utils": "class BaseHandler:\n def render_messages(self, engine, messages, body): pass",
    f"{BATCHING}.requests": """
        import dataclasses, enum
        RequestStatus = enum.IntEnum("RequestStatus", "PENDING DECODING FINISHED")
        @dataclasses.dataclass
        class RequestState:
            request_id: str
            initial_tokens: list
            max_new_tokens: int
            position_offset = _true_initial_tokens = 0
            is_cpu_offloaded, status = False, RequestStatus.PENDING
            def __post_init__(self): self.generated_tokens = []
    """,
    f"{BATCHING}.scheduler": """
        from types import SimpleNamespace as Object
        class Scheduler:
            def __init__(self):
                self.requests, self.cancelled = {}, []
                self.cache = Object(
                    num_sectors=5, bytes_per_sector=20,
                    cache_allocators={"full": Object(bytes_per_block=10, ledger=Object(cached_blocks={3: None}))},
                    compute_free_capacity=lambda relative: 90 - 10 * len(self.requests),
                )
            def add_waiting_request(self, state): self.requests[state.request_id] = state
            def clear_cancelled_requests(self):
                return [self.requests.pop(it) for it in self.cancelled if it in self.requests]
        class FIFOScheduler(Scheduler):
            def schedule_batch(self, token_budget, cache_budget):
                batch = [
                    Object(state=it, query_length=max(1, min(token_budget, len(it.initial_tokens) - it.position_offset)))
                    for it in self.requests.values()
                ]
                return batch, False, 0, 0
    """,
    f"{BATCHING}.input_outputs": """
        class ContinuousBatchingIOs:
            compute_stream = None
            def prepare_batch_tensors(self, requests_in_batch):
                self.batch = requests_in_batch
                for it in self.batch: it.state.position_offset += it.query_length
            def prepare_batch_update(self): return self.batch, [], None
    """,
    f"{BATCHING}.model_runner": """
        class ModelRunner:
            def compute_batch(self, model, batch_data): self._sample(None, None)
            def _sample(self, scores, output_ids): pass
    """,
    f"{BATCHING}.continuous_api": """
        import tickline
        from types import SimpleNamespace as Object
        from .input_outputs import ContinuousBatchingIOs
        from .model_runner import ModelRunner
        from .requests import RequestState, RequestStatus
        from .scheduler import FIFOScheduler
        class OutputRouter:
            def fail_and_deliver(self, state, error): pass
        class ContinuousBatchProcessor:
            def __init__(self):
                self.scheduler, self.runner = FIFOScheduler(), ModelRunner()
                self.io = self.runner.inputs_and_outputs = ContinuousBatchingIOs()
            def prepare_next_batch(self):
                self.scheduler.clear_cancelled_requests()
                if not self.scheduler.requests: return False
                self.io.prepare_batch_tensors(self.scheduler.schedule_batch(4, 99)[0])
                return True
            def update_batch(self):
                for state in (it.state for it in self.io.prepare_batch_update()[0]):
                    if state.position_offset >= len(state.initial_tokens): state.generated_tokens.append(0)
                    if len(state.generated_tokens) == state.max_new_tokens:
                        state.status = RequestStatus.FINISHED
                        del self.scheduler.requests[state.request_id]
        class ContinuousBatchingManager:
            current_batch, distributed_helper = 0, Object(global_rank=1, world_size=2)
            def __init__(self): self.processor = ContinuousBatchProcessor()
            def add_request(self, input_ids, request_id=None, max_new_tokens=None):
                self.processor.scheduler.add_waiting_request(RequestState(request_id, input_ids, max_new_tokens))
            def _generation_loop_body(self, batch_processor, bootstrapping):
                if not batch_processor.prepare_next_batch(): return tickline.event("idle")
                batch_processor.runner.compute_batch(None, {})
                self.current_batch += 1
                batch_processor.update_batch()
                return True
            def _run_generation_loop(self, use_inference_mode):
                while self._generation_loop_body(self.processor, bootstrapping=False): pass
    """,
}
SERVE_TRANSFORMERS = f"""
from {BATCHING}.continuous_api import *
RequestState("warm-up", [0], 1)
manager = ContinuousBatchingManager()
scheduler = manager.processor.scheduler
for name, prompt, output in ("0", 6, 2), ("req_1", 3, 4), ("left", 1, 9), ("broken", 1, 9):
    manager.add_request([0] * prompt, request_id=name, max_new_tokens=output)
OutputRouter().fail_and_deliver(scheduler.requests.pop("broken"), None)
manager._generation_loop_body(manager.processor, False)
scheduler.cancelled.append("left")
manager._run_generation_loop(True)
"""


def test_transformers(program: Program) -> None:
    write_modules(program, TRANSFORMERS)
    result = program.run(INSTALL + SERVE_TRANSFORMERS)
    assert ".yaml" not in result.stderr
    assert batches(result) == [(0, 3, 8), (1, 2, 3), (2, 2, 2), (3, 1, 1)]
    steps = result.trace.all("step")
    assert [it["args"]["batch_type"] for it in steps] == ["prefill", "mixed", "decode", "decode"]
    assert max(it["ts"] + it["dur"] for it in steps) <= result.trace.one("idle")["ts"]
    assert [len(result.trace.all(name)) for name in ("schedule", "forward", "sample", "RUNNING")] == [4, 4, 4, 3]
    assert totals(result) == [2, 9, 6, 1, 1, 0]
    assert (set(samples(result, "kv_total_blocks")), samples(result, "kv_free_blocks")[:4]) == ({10}, [7, 8, 9, 10])
    assert labels(result) == ["engine rank 1"]


@pytest.mark.parametrize(("preset", "steps"), [("", 0), ("- preset: transformers", 4)])
def test_a_file_replaces_the_presets_unless_it_names_them(program: Program, preset: str, steps: int) -> None:
    write_modules(program, TRANSFORMERS)
    program.write("mine.yaml", f"- symbol: {BATCHING}.continuous_api:*Manager.add_request\n{preset}")
    result = program.run(INSTALL + SERVE_TRANSFORMERS, PROFILING_SYMBOLS_PATH="mine.yaml")
    assert (len(result.trace.all("add_request")), len(result.trace.all("step"))) == (4, steps)


def test_an_older_transformers_is_left_alone(program: Program) -> None:
    write_modules(program, {"transformers.__init__": "__version__ = '4.57.0'"})
    assert ".yaml" not in program.run(INSTALL + "import transformers").stderr


VLLM = {
    "vllm.__init__": "",
    "vllm.v1.engine.async_llm": """
        class AsyncLLM:
            def __init__(self, vllm_config, client_count=1, client_index=0): pass
    """,
    "vllm.v1.engine.output_processor": """
        from types import SimpleNamespace as Object
        class OutputProcessor:
            def __init__(self): self.request_states = {}
            def add_request(self, request, prompt, parent_req=None, request_index=0, queue=None):
                self.request_states[request.request_id] = Object(prompt_len=request.num_prompt_tokens)
            def process_outputs(self, engine_core_outputs, engine_core_timestamp=None, iteration_stats=None):
                for it in engine_core_outputs:
                    if it.finish_reason is not None: self.request_states.pop(it.request_id, None)
            def abort_requests(self, request_ids, internal):
                return [it for it in request_ids if self.request_states.pop(it)]
            def propagate_error(self, e): pass
    """,
    "vllm.v1.core.sched.scheduler": """
        import enum
        from types import SimpleNamespace as Object
        FinishReason = enum.IntEnum("FinishReason", "STOP LENGTH ABORT ERROR", start=0)
        RequestStatus = enum.IntEnum("RequestStatus", "FINISHED_STOPPED FINISHED_ABORTED")
        class Scheduler:
            def __init__(self, vllm_config):
                self.requests, self.parallel_config = {}, vllm_config.parallel_config
                pool = Object(num_gpu_blocks=11, get_num_free_blocks=lambda: 10 - len(self.requests))
                self.kv_cache_manager = Object(block_pool=pool)
            def has_requests(self): return bool(self.requests)
            def add_request(self, request): self.requests[request.request_id] = request
            def schedule(self, throttle_prefills=False):
                new = [Object(req_id=key) for key, it in self.requests.items() if not it.num_computed_tokens]
                tokens = {key: max(1, it.num_prompt_tokens - it.num_computed_tokens) for key, it in self.requests.items()}
                for key, count in tokens.items(): self.requests[key].num_computed_tokens += count
                total = sum(tokens.values())
                return Object(scheduled_new_reqs=new, num_scheduled_tokens=tokens, total_num_scheduled_tokens=total)
            def update_from_output(self, scheduler_output, model_runner_output):
                outputs = []
                for it in list(self.requests.values()):
                    it.left -= 1
                    reason = None if it.left else FinishReason.STOP
                    outputs.append(Object(request_id=it.request_id, new_token_ids=[0], finish_reason=reason, error=None))
                    if not it.left: self.finish(it.request_id, "FINISHED_STOPPED")
                return outputs
            def finish(self, request_id, status):
                self.requests[request_id].status = RequestStatus[status]
                self._free_request(self.requests[request_id])
            def preempt(self, request_id): self._preempt_request(self.requests[request_id], 0.0)
            def _preempt_request(self, request, timestamp): request.num_computed_tokens = 0
            def _free_request(self, request, delay_free_blocks=False): del self.requests[request.request_id]
    """,
    "vllm.v1.engine.core": """
        from vllm.v1.core.sched.scheduler import Scheduler
        class EngineCore:
            batch_queue = None
            def __init__(self, vllm_config, worker): self.worker, self.scheduler = worker, Scheduler(vllm_config)
            def step(self):
                if not self.scheduler.has_requests(): return []
                batch = self.scheduler.schedule()
                self.worker("execute_model", batch)
                return self.scheduler.update_from_output(batch, self._wait_for_output(None))
            def step_with_batch_queue(self): pass
            def _wait_for_output(self, future): return self.worker("worker.sample_tokens", None)
    """,
    "vllm.v1.worker.gpu_worker": """
        class Worker:
            def execute_model(self, scheduler_output): pass
            def sample_tokens(self, grammar_output): pass
    """,
    "vllm.v1.worker.worker_base": """
        from .gpu_worker import Worker
        class WorkerWrapperBase:
            global_rank = 3
            def __init__(self, vllm_config): self.vllm_config, self.worker = vllm_config, Worker()
            def init_device(self): pass
            def execute_model(self, scheduler_output): return self.worker.execute_model(scheduler_output)
    """,
}
# The hooks are installed after the imports, as they are by vLLM's plugin entry point.
SERVE_VLLM = f"""
import multiprocessing, operator, os
from types import SimpleNamespace as Object
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.worker.worker_base import WorkerWrapperBase
{INSTALL}
config = Object(parallel_config=Object(data_parallel_index=1, data_parallel_size=2))

def start(make):
    def calling(target): return lambda name, *args: operator.attrgetter(name)(target)(*args)
    if os.environ["PROCESSES"] == "1": return calling(make())
    near, far = multiprocessing.Pipe()
    def serve():
        call = calling(make())
        while True:
            name, *args = far.recv()
            if name == "exit": return call("worker", "exit") if make is make_engine else None
            far.send(call(name, *args))
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    return lambda *message: near.send(message) or (child.join() if message == ("exit",) else near.recv())

def make_worker():
    worker = WorkerWrapperBase(config)
    worker.init_device()
    return worker

def make_engine(): return EngineCore(config, start(make_worker))

AsyncLLM(config)
processor, engine = OutputProcessor(), start(make_engine)
for name, prompt, output in ("a", 5, 4), ("b", 3, 2), ("left", 2, 9):
    request = Object(request_id=name, num_prompt_tokens=prompt, num_computed_tokens=0, left=output)
    processor.add_request(request, "a private prompt")
    engine("scheduler.add_request", request)
for turn in range(6):
    processor.process_outputs(engine("step"))
    if turn == 0: engine("scheduler.finish", *processor.abort_requests(["left"], True), "FINISHED_ABORTED")
    if turn == 1: engine("scheduler.preempt", "a")
processor.add_request(Object(request_id="broken", num_prompt_tokens=1), None)
processor.propagate_error(None)
if os.environ["PROCESSES"] != "1": engine("exit")
"""
VLLM_BATCHES = [(0, 3, 10), (1, 2, 2), (2, 1, 5), (3, 1, 1)]


@pytest.mark.parametrize(
    ("processes", "names"),
    [("1", ["engine core dp 1"]), ("3", ["api server", "engine core dp 1", "worker dp 1 rank 3"])],
)
def test_vllm(program: Program, processes: str, names: list[str]) -> None:
    write_modules(program, VLLM)
    result = program.run(SERVE_VLLM, PROCESSES=processes)
    assert ".yaml" not in result.stderr
    assert batches(result) == VLLM_BATCHES
    assert [it["args"]["batch_type"] for it in result.trace.all("step")] == ["prefill", "decode", "prefill", "decode"]
    assert batches(result, "worker_step") == (VLLM_BATCHES if processes == "3" else [])
    spans = ("schedule", "forward", "sample", "WAITING", "RUNNING", "PREEMPTED")
    assert [len(result.trace.all(name)) for name in spans] == [4, 4, 4, 3, 4, 1]
    assert totals(result) == [2, 8, 6, 1, 1, 0]
    assert (set(samples(result, "kv_total_blocks")), samples(result, "kv_free_blocks")[:4]) == ({10}, [7, 9, 9, 10])
    assert labels(result) == names


def test_vllm_processes_sample_the_same_steps_and_keep_the_users_label(program: Program) -> None:
    write_modules(program, VLLM)
    result = program.run(SERVE_VLLM, PROCESSES="3", TICKLINE_EVERY_STEPS="2", TICKLINE_LABEL="prefill")
    assert [len(result.trace.all(name)) for name in ("step", "schedule", "forward", "sample")] == [4, 2, 2, 2]
    assert Counter(label.split()[0] for label in labels(result)) == {"prefill": 3}


def test_the_preset_stands_in_for_msserviceprofilers_vllm_handlers(program: Program) -> None:
    write_modules(program, VLLM)
    symbols = """
        - symbol: vllm.v1.core.sched.scheduler:Scheduler.schedule
          handler: ms_service_profiler.patcher.vllm.handlers.v1.batch_handlers:schedule
        - symbol: vllm.v1.core.sched.scheduler:Scheduler.preempt
          handler: msserviceprofiler.vllm_profiler.vllm_v1.kvcache_hookers:free
        - symbol: vllm_ascend.core.scheduler:AscendScheduler.schedule
    """
    program.write("theirs.yaml", dedent(symbols))
    result = program.run(SERVE_VLLM, PROCESSES="1", PROFILING_SYMBOLS_PATH="theirs.yaml")
    assert ".yaml" not in result.stderr
    assert (batches(result), len(result.trace.all("schedule")), len(result.trace.all("preempt"))) == (
        VLLM_BATCHES,
        4,
        1,
    )
