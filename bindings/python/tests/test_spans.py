import pytest


def test_spans_steps_events_and_counters_reach_the_trace(program):
    run = program.run("""
        import tickline
        for number in range(2):
            with tickline.step("decode", number, size=3), tickline.span("sample", domain="Model", top_k=40) as span:
                span.record("tokens", number)
                tickline.event("preempt", blocks=3)
            tickline.counter("free", 9.5 - number)
    """)
    assert run.trace.outline() == ["decode(sample(preempt)) decode(sample(preempt))"]
    assert [(it["cat"], it["args"]) for it in run.trace.all("sample")][1] == ("Model", {"top_k": 40, "tokens": 1})
    assert [(it["args"]["step"], it["args"]["size"]) for it in run.trace.all("decode")] == [(0, 3), (1, 3)]
    assert [it["args"]["value"] for it in run.trace.all("free")][:2] == [9.5, 8.5]
    assert run.trace.one("process_name")["args"]["name"] == "main.py"


def test_with_nothing_set_it_starts_no_thread_and_touches_no_file(program):
    source = """
        import os, sys, tickline
        with tickline.step("decode", 0) as step, tickline.span("x") as span, step.handle():
            step.requests(1 / 0 for _ in "x")
            print(bool(span), tickline.is_recording(), len(os.listdir("/proc/self/task")), "asyncio" in sys.modules)
    """
    assert program.run(source, TICKLINE="").stdout == "False False 1 False\n"
    assert not (program.home / "tickline-out").exists()


def test_gates_and_sampling_apply(program):
    source = """
        import tickline
        for number in range(4):
            with tickline.step("decode", number):
                for domain, level in [("a", "normal"), ("b", "normal"), ("a", "detail")]:
                    with tickline.span("x", domain=domain, level=level, which=f"{domain} {level} {number}"):
                        pass
    """
    run = program.run(source, TICKLINE_DOMAIN_B="0", TICKLINE_EVERY_STEPS="2")
    assert [it["args"]["which"] for it in run.trace.all("x")] == ["a normal 0", "a normal 2"]
    assert len(run.trace.all("decode")) == 4


def test_fields_take_scalars_and_leave_other_objects_alone(program):
    run = program.run("""
        import enum, numpy, tickline
        class Tensor:
            def __getattribute__(self, name): raise SystemExit(name)
            def fail(self): raise SystemExit("it waited for the device")
            __repr__ = __str__ = __float__ = __int__ = __index__ = __bool__ = __len__ = fail
        class Kind(enum.IntEnum): BIG = 7
        tickline.event("x", yes=True, none=None, low=-2**63, high=2**64 - 1, huge=10**400, kind=Kind.BIG, text="é\\ud800",
            i8=numpy.int8(-3), u64=numpy.uint64(5), f32=numpy.float32(0.1), f64=numpy.float64(0.1), no=numpy.bool_(False),
            array=numpy.zeros(3), tensor=Tensor())
        for call in (lambda: tickline.step("x", Tensor()), lambda: tickline.Request("a").tokens(Tensor()), lambda: tickline.Request(Tensor())):
            try: call()
            except TypeError: print("refused")
    """)
    assert run.stdout == "refused\n" * 3
    fields = run.trace.fields("x")
    assert fields.pop("text").startswith("é\ufffd")
    assert fields == {
        "yes": True,
        "low": str(-(2**63)),
        "high": str(2**64 - 1),
        "huge": "inf",
        "kind": 7,
        "i8": -3,
        "u64": 5,
        "f32": 0.1,
        "f64": 0.1,
        "no": False,
        "array": "<numpy.ndarray>",
        "tensor": "<Tensor>",
    }


def test_names_and_keys_without_end_take_bounded_memory(program):
    run = program.run(
        """
        import resource, tickline
        def record(numbers):
            for number in numbers:
                with tickline.span(f"s{number}", domain=f"d{number}", **{f"k{number}": number}):
                    pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = record(range(40_000))
        tickline.stop()
        print(record(range(40_000, 400_000)) - before)
        """,
        TICKLINE_JSON="0",
    )
    assert int(run.stdout) < 10_000
    assert [run.trace.fields(f"s{number}") for number in (5, 39_999)] == [{"k5": 5}, {"k39999": 39_999}]


def test_a_span_can_be_used_again_stacked_or_left_on_another_thread(program):
    run = program.run("""
        import contextlib, threading, tickline
        span = tickline.span("again")
        with span, span, contextlib.ExitStack() as stack:
            stack.enter_context(tickline.span("stacked"))
        span.__exit__(None, None, None)
        tickline.span("dropped").__enter__()
        handed = tickline.span("handed").__enter__()
        thread = threading.Thread(target=handed.__exit__, args=[None] * 3)
        thread.start(); thread.join()
        tickline.flush()
        with contextlib.suppress(KeyError), tickline.span("fails"):
            raise KeyError("private")
    """)
    assert run.trace.outline() == ["again(again(stacked)) dropped fails", "handed"]
    assert run.trace.fields("handed") == {}
    assert run.trace.fields("fails") == {"exception": "KeyError"}


@pytest.mark.parametrize("call", ["span()", "span(3)", "span('x', level='loud')", "step('x')", "span('x')(print)"])
def test_a_wrong_call_raises_whether_on_or_off(program, call):
    source = f"import tickline\ntry: tickline.{call}\nexcept (TypeError, ValueError) as error: print(error)"
    assert program.run(source).stdout == program.run(source, TICKLINE="0").stdout != ""


def test_requests_give_the_serving_metrics(program):
    run = program.run("""
        import pickle, tickline
        a, b = tickline.Request("a"), tickline.Request(7)
        assert pickle.loads(pickle.dumps(a)) == a != b and len({a, tickline.Request("a")}) == 1
        a.arrived(5); b.arrived(6); a.state("WAITING")
        for number, members in enumerate([[a.in_prefill(5), b.in_decode(1)], (it for it in ["a", 7]), {a: 1}]):
            with tickline.step("batch", number) as step:
                step.requests(members)
                a.tokens(2)
        a.finished(); b.cancelled()
    """)
    batches = [it["args"] for it in run.trace.all("batch")]
    assert [it["requests"] for it in batches] == [["a", "7"], ["a", "7"], ["a"]]
    assert (batches[0]["batch_type"], batches[0]["scheduled_tokens"]) == ("mixed", 6)
    serving = run.report["serving"]
    assert [serving[key] for key in ("completed", "cancelled", "total_output_tokens")] == [1, 1, 6]


def test_a_worker_joins_a_step(program):
    source = """
        import concurrent.futures, tickline
        def work(handle):
            with handle, tickline.span("work"):
                pass
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            for number in range(4):
                with tickline.step("decode", number) as step:
                    pool.submit(work, step.handle()).result()
    """
    run = program.run(source, TICKLINE_EVERY_STEPS="2")
    assert [it["args"]["in_step"] for it in run.trace.all("work")] == [0, 2]


def test_garbage_collections_are_spans(program):
    run = program.run("""
        import gc, tickline
        gc.collect(); gc.disable()
        with tickline.span("outer"):
            cycle = []; cycle.append(cycle); del cycle
            gc.collect()
    """)
    outer, collection = run.trace.one("outer"), run.trace.all("gc")[0]
    assert collection["args"] == {"generation": 2, "collected": 1}
    assert outer["ts"] < collection["ts"] < outer["ts"] + outer["dur"]


@pytest.mark.parametrize("setting", ["0", "1"])
def test_the_interpreter_ends_cleanly_whatever_is_under_way(program, setting):
    source = """
        import asyncio, contextlib, threading, time, tickline

        @tickline.profile_span
        async def serve():
            while True: time.sleep(0.001)

        @tickline.profile_span
        def items():
            while True: time.sleep(0.001)
            yield

        def name_members():
            with tickline.span("naming") as span: span.requests(items.__wrapped__())

        class Late:
            @tickline.profile_span
            def __del__(self, event=tickline.event): event("late", thing=self, text="\\ud800")

        late, stack = Late(), contextlib.ExitStack()
        for work in (lambda: asyncio.run(serve()), lambda: next(items()), name_members):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        stack.enter_context(tickline.span("never left"))
    """
    assert "panic" not in program.run(source, TICKLINE=setting).stderr
    alone = source.replace("threading.Thread(target=work, daemon=True).start()", "pass")
    assert "panic" not in program.run(alone, TICKLINE=setting).stderr


def test_a_step_that_another_thread_leaves_lets_go_of_its_own(program):
    source = """
        import threading, tickline
        step = tickline.step("decode", 1).__enter__()
        thread = threading.Thread(target=step.__exit__, args=[None] * 3)
        thread.start(); thread.join()
        tickline.event("after")
    """
    run = program.run(source, TICKLINE_EVERY_STEPS="4")
    assert run.trace.fields("after") == {} and run.row("decode")["count"] == 1
