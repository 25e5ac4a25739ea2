import pytest

INTERLEAVED = """
    import asyncio, contextlib, gc, tickline

    # A collection would be a child of the span that it falls in.
    gc.disable()

    @contextlib.contextmanager
    def helper(name):
        with tickline.span(name):
            yield

    @tickline.profile_span
    async def decorated(name):
        with tickline.span(f"{name}.deep"):
            await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def serve(name):
        with tickline.span(name) as outer:
            await asyncio.sleep(0)
            with helper(f"{name}.first"):
                await asyncio.sleep(0)
                with tickline.span(f"{name}.sync"):
                    pass
            with tickline.span(f"{name}.second"):
                await decorated(name)
            outer.record("late", name)
            outer.requests([name])

    async def main():
        with tickline.span("main"):
            await asyncio.gather(serve("a"), serve("b"))

    with tickline.span("program"):
        RUN(main())
"""


@pytest.mark.parametrize("run_loop", ["asyncio.run", "__import__('uvloop').run"])
def test_interleaved_tasks_each_get_their_own_nesting(program, run_loop):
    run = program.run(INTERLEAVED.replace("RUN", run_loop))
    lanes = [f"{name}({name}.first {name}.second(decorated({name}.deep)))" for name in "ab"]
    assert run.trace.outline() == [*lanes, "main", "program(a.sync b.sync)"]
    assert [(run.trace.fields(name)["late"], run.trace.fields(name)["requests"]) for name in "ab"] == [
        ("a", ["a"]),
        ("b", ["b"]),
    ]
    outer, first, second = (run.row(name) for name in ("a", "a.first", "a.second"))
    assert outer["self_ms"] == pytest.approx(outer["total_ms"] - first["total_ms"] - second["total_ms"], abs=1e-5)
    assert first["self_ms"] == pytest.approx(first["total_ms"] - run.row("a.sync")["total_ms"], abs=1e-5)


def test_a_step_covers_its_task_and_no_other(program):
    source = """
        import asyncio, tickline

        async def engine():
            for number in range(4):
                with tickline.step("decode", number):
                    await asyncio.sleep(0)
                    tickline.event("inside", number=number)

        async def bystander():
            for _ in range(4):
                tickline.event("outside")
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(engine(), bystander())
            tickline.event("outside")

        asyncio.run(main())
    """
    run = program.run(source, TICKLINE_EVERY_STEPS="2")
    assert [it["args"]["number"] for it in run.trace.all("inside")] == [0, 2]
    assert [it["args"] for it in run.trace.all("outside")] == [{}] * 5
    assert (run.row("decode")["count"], run.row("decode")["unfinished"]) == (4, 0)


def test_a_slow_step_that_awaits_escapes_sampling(program):
    source = """
        import asyncio, tickline

        async def engine():
            for number in range(1, 4):
                with tickline.step("decode", number), tickline.span("wait", number=number):
                    await asyncio.sleep(0.4 if number == 2 else 0)

        async def bystander():
            for _ in range(4):
                tickline.event("outside")
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(engine(), bystander())

        asyncio.run(main())
    """
    run = program.run(source, TICKLINE_EVERY_STEPS="16", TICKLINE_SLOW="decode>300ms")
    assert run.trace.fields("wait")["number"] == 2 and run.trace.one("wait")["dur"] >= 400_000


def test_thousands_of_tasks_on_two_loops_and_cancellation(program):
    run = program.run("""
        import asyncio, threading, tickline

        @tickline.profile_span
        async def forever():
            with tickline.span("waiting"):
                await asyncio.Event().wait()

        async def serve():
            with tickline.span("request"):
                for _ in range(3):
                    with tickline.span("part"):
                        await asyncio.sleep(0)

        async def main():
            stuck = asyncio.create_task(forever())
            await asyncio.gather(*(serve() for _ in range(2000)))
            stuck.cancel()

        threads = [threading.Thread(target=asyncio.run, args=[main()]) for _ in range(2)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """)
    assert (run.row("request")["count"], run.row("part")["count"], run.row("forever")["cancelled"]) == (4000, 12000, 2)
    assert "".join(run.trace.outline()).count("request(part part part)") == 4000
    assert [it["args"]["exception"] for it in run.trace.all("waiting")] == ["CancelledError"] * 2


def test_one_span_object_in_two_tasks_keeps_their_ends_apart(program):
    run = program.run("""
        import asyncio, tickline
        shared = tickline.span("shared")
        async def stay(name, turns):
            with shared:
                for _ in range(turns): await asyncio.sleep(0)
                shared.record("name", name)
        async def main(): await asyncio.gather(stay("first", 1), stay("second", 5))
        asyncio.run(main())
    """)
    first, second = run.trace.all("shared")
    assert (first["args"]["name"], second["args"]["name"]) == ("first", "second")
    assert first["ts"] + first["dur"] < second["ts"] + second["dur"]


def test_a_loop_that_is_blocked_while_the_program_starts_is_no_finding(program):
    source = """
        import asyncio, gc, os, time, tickline

        async def main():
            tickline.start()
            gc.collect()
            time.sleep(0.3)
            await asyncio.sleep(0.1)
            if os.environ["SERVES"]:
                with tickline.span("handle"):
                    time.sleep(0.3)
                await asyncio.sleep(0.1)

        asyncio.run(main())
    """
    for serves, blocked in ("", []), ("1", [("event_loop", 1)]):
        result = program.run(source, SERVES=serves)
        assert result.trace.all("event loop blocked")
        assert [(it["cause"], it["count"]) for it in result.report["findings"]] == blocked
