"""A span is inside the spans and the step of its own greenlet, and of no other."""

PRELUDE = """
    from greenlet import getcurrent, greenlet
    from tickline import event, profile_span, span, step
    main = getcurrent()
"""


def test_each_greenlet_has_its_own_nesting(program):
    source = """
    @profile_span
    def wait(): main.switch()
    def serve(name):
        with span(name):
            wait()
            with span(f"{name}.second"): main.switch()
    servers = [greenlet(lambda name=name: serve(name)) for name in "ab"]
    with span("main"):
        for _ in range(3):
            for server in servers: server.switch()
    """
    run = program.run(PRELUDE + source)
    assert run.trace.outline() == ["a(wait a.second)", "b(wait b.second)", "main"]
    assert run.row("main")["self_ms"] == run.row("main")["total_ms"]


def test_a_step_covers_its_greenlet_and_no_other(program):
    source = """
    def engine():
        for number in range(4):
            with step("decode", number):
                main.switch()
                event("inside", number=number)
    def bystander():
        while True:
            event("other")
            main.switch()
    engine, bystander = greenlet(engine), greenlet(bystander)
    for _ in range(5):
        engine.switch()
        event("outside")
        with step("own", 1): bystander.switch()
    """
    run = program.run(PRELUDE + source, TICKLINE_EVERY_STEPS="2")
    assert [it["args"]["number"] for it in run.trace.all("inside")] == [0, 2]
    assert [it["args"] for it in run.trace.all("outside") + run.trace.all("other")] == [{}] * 10


def test_a_generator_that_switches_keeps_its_lane_to_itself(program):
    source = """
    @profile_span
    def items():
        main.switch()
        with span("own"): pass
        yield
    def other():
        with span("other"): pass
    consumer = greenlet(lambda: list(items()))
    consumer.switch()
    greenlet(other).switch()
    with span("main"): pass
    consumer.switch()
    """
    run = program.run(PRELUDE + source)
    items, own = run.row("items"), run.row("own")
    assert abs(items["total_ms"] - items["self_ms"] - own["total_ms"]) < 1e-5


def test_tasks_are_told_apart_inside_a_greenlet(program):
    source = """
    import asyncio
    async def serve(name):
        with span(name):
            await asyncio.sleep(0)
            with span(f"{name}.inner"): await asyncio.sleep(0)
    async def both(): await asyncio.gather(serve("a"), serve("b"))
    greenlet(lambda: asyncio.run(both())).switch()
    """
    assert program.run(PRELUDE + source).trace.outline() == ["a(a.inner)", "b(b.inner)"]
