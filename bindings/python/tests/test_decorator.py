def test_a_function_stays_what_it_was(program):
    run = program.run("""
        import asyncio, copy, functools, gc, inspect, pickle, typing, weakref, tickline

        @tickline.profile_span
        def add(a: int, *, b: int = 2) -> int:
            "Adds."
            return a + b

        class Engine:
            @tickline.profile_span(name="renamed", domain="Model")
            def method(self): return self
            @tickline.profile_span
            @classmethod
            def of_class(cls): return cls
            @staticmethod
            @tickline.profile_span
            def static(x): return x
            @property
            @tickline.profile_span("size")
            def size(self): return 3
            builtin = tickline.profile_span(len)

        @tickline.profile_span
        async def wait(): pass
        @tickline.profile_span
        def items(): yield
        @tickline.profile_span
        async def stream(): yield

        assert (add(1, b=5), add.__name__, add.__doc__, add.__module__) == (6, "add", "Adds.", "__main__")
        assert str(inspect.signature(add)) == "(a: int, *, b: int = 2) -> int" and typing.get_type_hints(add)["a"] is int
        assert inspect.isfunction(add) and inspect.ismethod(Engine().method) and "Adds." in inspect.getsource(add)
        assert inspect.iscoroutinefunction(wait) and inspect.isgeneratorfunction(items) and inspect.isasyncgenfunction(stream)
        for function in (add, wait, items, stream, Engine.method):
            assert pickle.loads(pickle.dumps(function)) is function is copy.deepcopy(function)
        engine = Engine()
        assert (engine.method(), engine.of_class(), engine.static(1), engine.size, engine.builtin("ab")) == (engine, Engine, 1, 3, 2)

        def make():
            @tickline.profile_span
            def recursive(): return recursive
            return weakref.ref(recursive)
        reference = make(); gc.collect()
        assert reference() is None
    """)
    assert run.trace.outline() == ["add renamed of_class static size len"]
    assert run.trace.one("add")["location"].endswith("main.py:3")
    assert run.trace.one("renamed")["cat"] == "Model"


def test_each_kind_records_the_type_of_its_exception(program):
    run = program.run("""
        import asyncio, tickline
        class Private(Exception): pass
        @tickline.profile_span
        def plain(): raise Private("secret")
        @tickline.profile_span
        def generator(): yield plain()
        @tickline.profile_span
        async def stream(): yield next(generator())
        @tickline.profile_span
        async def coroutine(): await anext(stream())
        try: asyncio.run(coroutine())
        except Private as error: print(error)
    """)
    assert run.stdout == "secret\n" and "secret" not in run.trace.path.read_text()
    assert run.trace.outline() == ["coroutine(stream(generator))", "plain"]
    assert [it["args"]["exception"] for it in run.trace.slices] == ["Private"] * 4


GENERATORS = """
    import asyncio, time, tickline

    @tickline.profile_span
    def echo():
        try:
            got = yield 1
            yield got
        except KeyError:
            yield "caught"
        finally:
            print("closed")
        return "result"

    @tickline.profile_span
    async def stream():
        try:
            got = yield 1
            await asyncio.sleep(0)
            yield got
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            print("closed")

    def delegate():
        print((yield from echo()))

    async def main():
        global abandoned
        items = stream()
        print(await anext(items), await items.asend(2), await items.athrow(KeyError()), [it async for it in items])
        items, abandoned = stream(), stream()
        await anext(items); await items.aclose(); await anext(abandoned)

    items = delegate()
    print(next(items), items.send(2), time.sleep(0.05), items.throw(KeyError()), list(items))
    items = echo(); next(items); items.close()
    asyncio.run(main())
"""


def test_generators_keep_their_protocol(program):
    plain = program.run(GENERATORS.replace("@tickline.profile_span", "")).stdout
    assert program.run(GENERATORS, TICKLINE="0").stdout == plain
    run = program.run(GENERATORS)
    assert run.stdout == plain and "Error" not in run.stderr
    whole, closed = run.trace.all("echo")
    assert whole["dur"] - whole["args"]["busy_us"] >= 50_000
    assert [it["args"].get("cancelled") for it in (whole, closed, *run.trace.all("stream"))] == [
        None,
        True,
        None,
        True,
        True,
    ]


def test_signatures_and_binding_stay_as_they_were(program):
    source = """
        import asyncio, inspect, tickline

        class Base:
            @tickline.profile_span
            def __init_subclass__(cls, tag="none"): cls.tag = tag
            @tickline.profile_span
            def __class_getitem__(cls, item): return item
            @tickline.profile_span
            def __new__(cls): return super().__new__(cls)
            async def fetch(self, *more): return more
            @tickline.profile_span
            def items(self, count=2): yield from range(count)

        class Child(Base, tag="child"):
            borrowed = tickline.profile_span(Base().fetch)

        print(Child.tag, Child[3], type(Child().__new__(Child)), asyncio.run(Child().borrowed()))
        print(inspect.getfullargspec(Base.items), Base().items().__qualname__, inspect.iscoroutinefunction(Child.borrowed))
    """
    assert program.run(source).stdout == program.run(source.replace("tickline.profile_span", "(lambda it: it)")).stdout
