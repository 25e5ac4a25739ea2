"""Marked code behaves as the bare code does, whether it is decorated or hooked."""

import pytest
from marks import each_mark, each_mark_and_wrapping, run, run_as_bare

SHOW = """
    import re
    def show(*attempts):
        for attempt in attempts:
            try: outcome = repr(attempt())
            except BaseException as error: outcome = f"{error!r} from {error.__context__!r}"
            print(re.sub("0x[0-9a-f]+", "", outcome))
"""


@each_mark_and_wrapping
def test_a_function_shows_what_frameworks_read(program, mark):
    source = """
    import copy, functools, inspect, typing
    class Prompt: pass
    def make(limit):
        @mark
        def plain(prompt: "Prompt", top_k: int = 4, *, seed=None) -> "int": "Text."; return top_k, seed, limit
        @mark
        async def coroutine(prompt: "Prompt", top_k=4): return limit
        @mark
        def generator(prompt: "Prompt", *, top_k=4): yield limit
        @mark
        async def stream(prompt: "Prompt", top_k=4): yield limit
        return plain, coroutine, generator, stream

    tests = inspect.isfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for f in make(7):
        show(lambda: f, lambda: f.__globals__ is globals(), lambda: (f.__defaults__, f.__kwdefaults__, f.__doc__, vars(f)))
        show(lambda: (f.__code__.co_varnames, inspect.getclosurevars(f).nonlocals, f.__annotations__, dir(f)))
        show(lambda: typing.get_type_hints(f), lambda: inspect.signature(f, follow_wrapped=False), lambda: inspect.getsource(f))
        show(lambda: [test(f) for test in tests], lambda: f is copy.copy(f) is copy.deepcopy(f), lambda: f.absent)
        show(lambda: vars(functools.wraps(f)(lambda: 0)).keys())

    plain = make(7)[0]
    plain.__defaults__, plain.__kwdefaults__["seed"], plain.tag = (5,), 6, "tag"
    show(lambda: plain(None), lambda: plain.__call__(None, seed=1), lambda: vars(plain), lambda: inspect.signature(plain))

    def counted(function):
        @functools.wraps(function)
        def wrapper(): wrapper.calls += 1
        wrapper.calls = 0
        return wrapper
    counter, cached = mark(counted(make)), mark(functools.lru_cache(lambda: []))
    show(counter, lambda: counter.calls, lambda: cached() is cached() is not cached.__wrapped__(), cached.cache_info)
    """
    run_as_bare(program, mark, SHOW + source)


@each_mark
def test_a_function_sees_its_real_caller(program, mark):
    source = """
    import asyncio, sys, traceback, warnings
    def caller(): return sys._getframe(2).f_code.co_name
    @mark
    def plain(): warnings.warn("old", stacklevel=2); return caller()
    @mark
    def generator(): yield caller()
    @mark
    async def coroutine(): return caller(), 1 / 0
    @mark
    async def stream(): yield print(caller()); await coroutine()
    async def main():
        print(plain(), next(generator()))
        async for _ in stream(): pass
    try: asyncio.run(main())
    except ZeroDivisionError: traceback.print_exc()
    """
    run_as_bare(program, mark, source)


@each_mark
def test_generators_and_coroutines_keep_their_protocols(program, mark):
    source = """
    import asyncio, collections.abc as abc, gc, inspect, types, warnings, weakref
    @types.coroutine
    def pause(): return (yield "paused")

    @mark
    def generator(result=(1, 2)):
        try: yield (yield 1)
        except KeyError: return "caught"
        finally: print("finally")
        return result
    @mark
    async def coroutine(result=(1, 2)):
        try: await pause(); await pause()
        except KeyError: return "caught"
        finally: print("finally")
        return result
    @mark
    async def stream():
        try: await pause(); yield (yield 1)
        except KeyError: yield "caught"
        finally: print("finally")

    kinds = abc.Awaitable, abc.Coroutine, abc.Generator, abc.Iterable, abc.Iterator, abc.AsyncGenerator, abc.AsyncIterable
    tests = inspect.isgenerator, inspect.iscoroutine, inspect.isasyncgen, inspect.isawaitable, asyncio.iscoroutine
    async def wait_for(it): return await it
    for function in generator, coroutine, stream:
        it = function()
        show(lambda: it, lambda: [isinstance(it, kind) for kind in kinds], lambda: [test(it) for test in tests])
        show(lambda: [hasattr(it, name) for name in ("__await__", "__iter__", "__next__", "__aiter__", "send", "asend")])
        show(lambda: weakref.ref(it)() is it, lambda: iter(it) is it if function is not stream else 0, lambda: function(1, 2))
        show(lambda: setattr(it, "__qualname__", "renamed"), lambda: it)

    for function, state in (generator, inspect.getgeneratorstate), (coroutine, inspect.getcoroutinestate):
        for end in "send", "throw", "close":
            it = function()
            show(lambda: it.send(1), it.send, lambda: state(it), lambda: it.send(None), lambda: state(it), lambda: it.throw(3))
            show(lambda: it.send(2), dict(send=lambda: it.send(3), throw=lambda: it.throw(KeyError), close=it.close)[end])
            show(lambda: state(it), lambda: it.send(None), it.close)
        it = function(StopIteration(5))
        show(*[lambda: it.send(None)] * 3, function().close, lambda: function().throw(ValueError))
        it = function(); it.send(None); del it; print("dropped")
        cycle = []; cycle.append(function(cycle)); cycle[0].send(None); del cycle; gc.collect(); print("collected")

    def delegate(it): return (yield from it)
    show(lambda: list(delegate(generator())), lambda: list(delegate(coroutine().__await__())))
    show(lambda: list(types.coroutine(delegate)(coroutine())))
    inner = coroutine(); first, second = wait_for(inner), wait_for(inner)
    show(lambda: first.send(None), lambda: second.send(None), lambda: first.cr_await.cr_await.gi_code.co_name, first.close)

    @mark
    def reentrant(): yield next(it)
    it = reentrant(); show(lambda: next(it))

    def finish(awaitable): return list(awaitable.__await__())
    for end in lambda: it.asend(3), lambda: it.athrow(KeyError), lambda: it.aclose():
        it = stream()
        show(lambda: finish(it.asend(1)), lambda: finish(anext(it)), lambda: finish(it.asend(2)), lambda: finish(end()))
        show(lambda: finish(anext(it, "default")), lambda: it.ag_frame)

    @types.coroutine
    @mark
    def above(): yield
    @mark
    @types.coroutine
    def below(): yield
    for it in above(), below(): show(lambda: inspect.isawaitable(it), lambda: asyncio.run(wait_for(it)))
    try: wait_for(generator()).send(None)
    except TypeError: print("not awaitable")
    """
    result = run_as_bare(program, mark, SHOW + source)
    assert "was never awaited" in result.stderr
    assert result.row("marked")["unfinished"] == 0


def test_what_is_not_a_function_keeps_its_binding_and_its_state(program):
    source = """
    import asyncio, copy, functools, inspect, pickle, warnings
    warnings.simplefilter("ignore", FutureWarning)
    class Handler:
        scale = 2
        async def __call__(self, x=1): return x * self.scale
        def method(self, *more): return self.scale, len(more)
    def count(*args): return len(args)
    class Holder:
        handler, bound, partial = mark(Handler()), mark(Handler().method), mark(functools.partial(count, 1))
    holder = Holder()
    holder.handler.scale = 3
    show(lambda: asyncio.run(holder.handler()), holder.bound, holder.partial, lambda: isinstance(holder.handler, Handler))
    show(lambda: inspect.iscoroutinefunction(holder.handler.__call__), lambda: inspect.isroutine(holder.handler))
    show(lambda: inspect.signature(holder.handler), lambda: inspect.signature(holder.partial))
    for other in copy.deepcopy(holder.handler), pickle.loads(pickle.dumps(holder.handler)):
        other.scale += 1
        show(lambda: asyncio.run(other.__call__()), lambda: holder.handler.scale)
    """
    assert run_as_bare(program, "decorator", SHOW + source).row("marked")["count"] == 5


@pytest.mark.parametrize("mark", ["decorator", "handler"])
def test_fastapi_finds_the_types_of_an_endpoint(program, mark):
    source = """
        import warnings; warnings.simplefilter("ignore")
        import fastapi, fastapi.testclient, pydantic
        class Prompt(pydantic.BaseModel): text: str
        app = fastapi.FastAPI()
        @mark
        def lease(slot: "int" = 3): yield slot
        @app.post("/plain")
        @mark
        def plain(prompt: "Prompt", slot=fastapi.Depends(lease)): return prompt.text, slot
        @app.post("/coroutine")
        @mark
        async def coroutine(prompt: "Prompt", top_k: "int" = 1): return prompt.text, top_k
        for path in "/plain", "/coroutine?top_k=2":
            print(fastapi.testclient.TestClient(app).post(path, json={"text": "a"}).text)
    """
    result = run(program, mark, source)
    assert (result.stdout, result.row("marked")["count"]) == ('["a",3]\n["a",2]\n', 3)


@each_mark
def test_cloudpickle_sends_a_function_with_its_mark(program, mark):
    program.write("registered.py", "from marking import mark\n@mark\ndef double(x): return 2 * x")
    program.write("importable.py", "from marking import mark\n@mark\ndef triple(x): return 3 * x")
    program.write(
        "worker.py",
        """
        import asyncio, inspect, os, pickle, sys
        os.rename("registered.py", "gone.py")
        factorial, scaled, coroutine, lease, Actor, double, triple = pickle.load(sys.stdin.buffer)
        os.rename("gone.py", "registered.py")
        with lease() as slot:
            print(factorial(3), scaled(), asyncio.run(coroutine()), slot, list(Actor().items()), double(1), triple(1))
        print(triple is sys.modules["importable"].triple, scaled.tag, inspect.signature(scaled), scaled.__qualname__)
        """,
    )
    source = """
        import cloudpickle, contextlib, importable, pickle, registered, subprocess, sys
        @mark
        def factorial(n): return n * factorial(n - 1) if n > 1 else 1
        def make(scale):
            @mark
            def scaled(x: int = 2, *, y=1): return x * scale + y
            scaled.tag = "tag"
            return scaled
        @mark
        async def coroutine(): return "awaited"
        @mark
        @contextlib.contextmanager
        def lease(): yield "slot"
        class Actor:
            @mark
            def items(self): yield __class__.__name__

        print(pickle.loads(pickle.dumps(factorial)) is factorial, flush=True)
        cloudpickle.register_pickle_by_value(registered)
        sent = factorial, make(5), coroutine, lease, Actor, registered.double, importable.triple
        # What has been received can be sent on.
        sent = pickle.loads(cloudpickle.dumps(sent))
        subprocess.run([sys.executable, "worker.py"], input=cloudpickle.dumps(sent), check=True)
    """
    assert run_as_bare(program, mark, source).row("marked")["count"] == 9


@each_mark_and_wrapping
def test_a_daemon_thread_may_be_inside_marked_code_at_exit(program, mark):
    source = """
        import sys, threading, time
        def spin():
            inside.release()
            while True: time.sleep(0.001)
        @mark
        def plain(): spin()
        @mark
        def recursive(depth): recursive(depth - 1) if depth else spin()
        @mark
        def generator(): yield spin()
        @mark
        def closing():
            try: yield
            finally: spin()
        class Slow:
            # It gives the threads time to ask for the GIL, once the interpreter has begun to end.
            def __del__(self, sleep=time.sleep): sleep(0.05)

        sys.slow, inside = Slow(), threading.Semaphore(0)
        threading.stack_size(256 << 10)
        for work in plain, lambda: recursive(100), lambda: next(generator()), lambda: next(closing()):
            threading.Thread(target=work, daemon=True).start()
            inside.acquire()
        print("done")
    """
    run_as_bare(program, mark, source)
