"""A span lasts as long as the work that a call stands for. Events mark the work, so that no test depends on a duration."""

import pytest
from marks import each_mark, run, run_as_bare

PRELUDE = """
    import asyncio, contextlib, functools
    from tickline import event, span
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args): event("inside"); return function(*args)
        return wrapper
    async def work(error=None):
        await asyncio.sleep(0)
        event("inside")
        if error: raise error
        return "result"
"""


def covered(trace):
    """For each marked span, the names of the events that happened during it."""
    events = [it for it in trace.slices if it["ph"] == "I"]
    return [
        [it["name"] for it in events if span["ts"] <= it["ts"] <= span["ts"] + span["dur"]]
        for span in trace.all("marked")
    ]


@each_mark
def test_a_returned_coroutine_is_timed_from_the_call_to_its_end(program, mark):
    source = """
    @mark
    def undeclared(): event("inside"); return work()
    async def stream(): yield await work()
    @mark
    def next_item(items): event("inside"); return anext(items)
    async def main():
        for call in mark(logged(work)), undeclared, lambda: next_item(stream()):
            print(await call()); event("outside")
            print(await asyncio.create_task(call())); event("outside")
        print([item async for item in mark(logged(stream))()]); event("outside")
    asyncio.run(main())
    """
    trace = run_as_bare(program, mark, PRELUDE + source).trace
    assert covered(trace) == [["inside", "inside"]] * 7
    if mark != "decorator":
        assert [it["args"].get("returned") for it in trace.all("marked")] == ["result"] * 6 + [None]


def test_a_wrapped_coroutine_nests_under_what_awaits_it(program):
    source = """
    @mark
    @logged
    async def marked(): await mark(work)()
    async def main():
        with span("request"): await marked()
    asyncio.run(main())
    """
    assert run(program, "decorator", PRELUDE + source).trace.outline() == [
        "inside inside",
        "request(marked(marked))",
    ]


def test_only_a_generator_function_has_its_generator_timed(program):
    source = """
    def items(): yield event("inside")
    print(list(mark(logged(items))()), list(mark(lambda: (event("outside") for _ in "a"))()))
    """
    assert covered(run_as_bare(program, "decorator", PRELUDE + source).trace) == [["inside", "inside"], []]


@pytest.mark.parametrize("mark", ["decorator", "attribute"])
def test_a_returned_task_is_the_same_object_and_is_timed_until_done(program, mark):
    source = """
    import gc, logging
    logging.getLogger("asyncio").addFilter(lambda record: print(record.getMessage().splitlines()[0]))
    @mark
    def start(error=None):
        global task
        task = asyncio.ensure_future(work(error))
        return task
    async def main():
        global task
        print(start() is task, await task); event("outside")
        start(KeyError()); await asyncio.wait([task]); event("outside")
        start().cancel(); await asyncio.wait([task]); gc.collect()
        done = asyncio.Future(); done.set_result("done")
        print(await mark(lambda: done)())
    asyncio.run(main())
    """
    result = run_as_bare(program, mark, PRELUDE + source)
    assert "never retrieved" in result.stdout
    assert covered(result.trace) == [["inside"], ["inside"], [], []]
    spans = [it["args"] for it in result.trace.all("marked")]
    ends = [(None, None), ("KeyError", None), (None, True), (None, None)]
    assert [(it.get("exception"), it.get("cancelled")) for it in spans] == ends
    if mark == "attribute":
        assert [it.get("returned") for it in spans] == ["result", None, None, "done"]


def test_a_task_that_is_returned_without_end_gathers_few_callbacks(program):
    source = """
    async def main():
        future = asyncio.Future()
        get = mark(lambda: future)
        for _ in range(3000): get()
        print(len(future._callbacks))
        future.set_result(None); await asyncio.sleep(0)
    asyncio.run(main())
    """
    result = run(program, "decorator", PRELUDE + source)
    assert (result.stdout, result.row("marked")["cancelled"]) == ("1024\n", 3000 - 1024)


@each_mark
def test_what_has_an_identity_or_other_protocols_is_returned_as_it_is(program, mark):
    source = """
    class Request:
        def __await__(self): return work().__await__()
        async def __aenter__(self): return await self
        async def __aexit__(self, *error): pass
    async def main():
        held = work()
        print(mark(lambda: held)() is held, await held, type(mark(lambda: Request())()))
        async with mark(lambda: Request())() as response: print(response)
    asyncio.run(main())
    """
    assert covered(run_as_bare(program, mark, PRELUDE + source).trace) == [[], [], []]


@each_mark
def test_a_context_manager_is_timed_over_its_block(program, mark):
    source = """
    @contextlib.contextmanager
    def bare_lease(suppressed=()):
        event("enter")
        try: yield "slot"
        except suppressed: pass
        finally: event("exit")
    lease = mark(bare_lease)
    @mark
    @contextlib.asynccontextmanager
    async def async_lease():
        await asyncio.sleep(0); event("enter"); yield "slot"; await asyncio.sleep(0); event("exit")
    @lease()
    def decorated(): event("block")
    async def main():
        async with async_lease() as slot: await asyncio.sleep(0); event("block"); print(slot)

    early = mark(logged(bare_lease))(KeyError)
    with lease() as slot: event("block"); print(slot)
    with early: event("block"); raise KeyError
    with contextlib.suppress(ValueError), lease(): event("block"); raise ValueError
    decorated(); decorated(); asyncio.run(main())
    """
    trace = run_as_bare(program, mark, PRELUDE + source).trace
    assert trace.outline() == [" ".join(["inside"] + ["marked(enter block exit)"] * 6)]
    assert [it["args"].get("exception") for it in trace.all("marked")] == [None, None, "ValueError", None, None, None]


def test_a_refused_resumption_does_not_end_the_span(program):
    source = """
    @mark
    def items():
        with contextlib.suppress(ValueError): next(it)
        yield
        event("inside")
    it = items()
    for attempt in lambda: it.send(1), lambda: next(it), lambda: it.throw(3), lambda: list(it):
        with contextlib.suppress(TypeError): attempt()
    """
    trace = run(program, "decorator", PRELUDE + source).trace
    assert (covered(trace), set(trace.fields("marked"))) == ([["inside"]], {"busy_us"})
