"""Hooks from a symbols file, in real processes."""

from collections import Counter
from pathlib import Path
from textwrap import dedent

import pytest
from conftest import Program, Run

INSTALL = "import tickline.hooks; tickline.hooks.install()\n"
ATTRIBUTE = "attributes: [{name: marked, expr: 'True'}]"
HANDLERS = """
    def context(call):
        yield

    def wrapper(original, *args, **kwargs):
        return original(*args, **kwargs)
"""


def run(program: Program, symbols: str, module: str, main: str, *, before: str = "", **env: str) -> Run:
    program.write("symbols.yaml", dedent(symbols))
    program.write("engine.py", dedent(module))
    return program.run(before + INSTALL + dedent(main), PROFILING_SYMBOLS_PATH="symbols.yaml", **env)


def problems(result: Run) -> list[str]:
    return [line for line in result.stderr.splitlines() if ".yaml" in line]


def counts(result: Run, *names: str) -> list[int]:
    return [len(result.trace.all(name)) for name in names]


def expressions(symbol: str, texts: list[str]) -> str:
    items = "".join(f"    - name: a{index}\n      expr: >-\n        {text}\n" for index, text in enumerate(texts))
    return f"- symbol: {symbol}\n  attributes:\n{items}"


def test_every_form_of_expression(program: Program) -> None:
    expected = {
        "args[0] | attr waiting | len": 2,
        "return | len": 3,
        "len(input_ids)": 4,
        "len(return) | str": "3",
        "return[0]": 7,
        "return[-1]": 9,
        "len(return[1:])": 2,
        "input_ids | bool": True,
        "kwargs['a|return']": 1.5,
        "int(kwargs['a|return'])": 1,
        "float(top_k)": 5.0,
        "this.name": "llama",
        "str(self.name)": "llama",
        "attr(this, 'name')": "llama",
        "this | attr mode.value": 1,
        "this.mode": "FAST",
        "this.shape": "[2, 3]",
        "this | attr tokens | str": "{'r1': 3, 2: [4, 5], 'deep': {'er': dict}}",
        "str(this.finished)": "{'r1'}",
        "str(this.none_finished)": "set()",
        "str(this.many)": f"{{{', '.join(map(str, range(64)))}, …}}",
        "this.absent | attr size | len": None,
    }
    module = """
        import enum
        class Engine:
            waiting, name, shape, absent = [1, 2], "llama", (2, 3), None
            tokens = {"r1": 3, 2: [4, 5], "deep": {"er": {}}}
            finished, none_finished, many = {"r1"}, frozenset(), set(range(65))
            mode = enum.Enum("Mode", "FAST").FAST
            def step(self, input_ids, top_k=5, **kwargs): return [7, 8, 9]
    """
    main = "import engine; engine.Engine().step([1, 2, 3, 4], **{'a|return': 1.5})"
    result = run(program, expressions("engine:Engine.step", list(expected)), module, main)
    args = result.trace.one("step")["args"]
    assert {text: args.get(f"a{index}") for index, text in enumerate(expected)} == expected
    assert problems(result) == []


def test_expressions_cannot_call_or_reach_dunders(program: Program) -> None:
    refused = ["x.__class__", "x | attr __class__", "attr(x, 'a.__class__')", "attr(x, y)", "__import__('os')"]
    refused += ["x.pop()", "print(x)", "x | print", "[it for it in x]", "len(x) + 1", "len(x"]
    main = "import engine; items = [1]; engine.f(items, '__class__'); print(items)"
    result = run(program, expressions("engine:f", [*refused, "len(x)"]), "def f(x, y): pass", main)
    assert result.stdout == "[1]\n"
    assert [text in line for text, line in zip(refused, problems(result), strict=True)] == [True] * len(refused)
    assert result.trace.one("f")["args"][f"a{len(refused)}"] == 1


def test_expressions_leave_tensors_and_tables_alone(program: Program) -> None:
    module = """
        class Tensor:
            shape = (4, 2)
            def __len__(self): return 4
            def wait(self): print("waited"); return 0
            __repr__ = __str__ = __float__ = __int__ = __bool__ = __index__ = item = wait
        def f(x, table): table["held"] = {x}; return [x]
    """
    texts = ["x", "str(x)", "return | str", "x.shape[0]", "len(x)", "str(table)"]
    failing = ["int(x)", "float(x)", "x | bool", "return[x]", "return[:x]", "table['new']", "unknown"]
    main = """
        import collections, engine
        table = collections.defaultdict(int)
        for _ in range(3): engine.f(engine.Tensor(), table)
        print(len(table))
    """
    result = run(program, expressions("engine:f", texts + failing), module, main)
    assert result.stdout == "1\n"
    args = result.trace.all("f")[0]["args"]
    assert [args[f"a{index}"] for index in range(6)] == ["Tensor", "Tensor", "[Tensor]", 4, 4, "{'held': {Tensor}}"]
    assert len(problems(result)) == len(failing)


def test_expressions_are_read_only_for_recorded_spans(program: Program) -> None:
    module = """
        class Engine:
            @property
            def size(self): print("read")
            def step(self): pass
    """
    main = """
        import engine
        for number in range(4):
            with tickline.step("turn", number): engine.Engine().step()
    """
    result = run(program, expressions("engine:Engine.step", ["this.size"]), module, main, TICKLINE_EVERY_STEPS="4")
    assert (result.stdout, counts(result, "step")) == ("read\n", [1])


NATURES = '''
    import functools
    def plain(a, /, b: int = 2, *, c=3):
        """Text."""
        return a, b, c
    def fails(error): raise error
    async def coroutine(a): return a
    def generator():
        try: got = yield 1
        except KeyError: got = "thrown"
        return got
    async def stream():
        try: yield (yield 1)
        except KeyError: yield "thrown"
        finally: print("closed")
    @functools.lru_cache
    def cached(a): return a
    registry = {"plain": plain}
    class Engine:
        def method(self): return type(self).__name__
        @staticmethod
        def static(a): return a
        @classmethod
        def of_class(cls): return cls.__name__
        @property
        def size(self): return 4
    class Child(Engine): pass
'''
USE_NATURES = """
    import asyncio, engine, inspect, pickle
    assert engine.plain(1, c=4) == (1, 2, 4) and engine.plain.__doc__ == "Text."
    assert str(inspect.signature(engine.plain)) == "(a, /, b: int = 2, *, c=3)"
    try: engine.plain()
    except TypeError as error: assert str(error).startswith("plain() missing"), error
    for thrown in KeyError(), StopIteration(), KeyboardInterrupt():
        try: engine.fails(thrown)
        except BaseException as error: assert error is thrown and error.__context__ is None, repr(error)
        else: assert False
    assert inspect.iscoroutinefunction(engine.coroutine) and asyncio.run(engine.coroutine(5)) == 5
    assert inspect.isgeneratorfunction(engine.generator) and inspect.isasyncgenfunction(engine.stream)
    for resume, returned in (lambda it: it.send(6), 6), (lambda it: it.throw(KeyError()), "thrown"):
        next(items := engine.generator())
        try: resume(items)
        except StopIteration as end: assert end.value == returned
        else: assert False
    async def use_streams():
        first, second = engine.stream(), engine.stream()
        assert [await anext(first), await first.asend(2)] == [1, 2]
        assert [await anext(second), await second.athrow(KeyError())] == [1, "thrown"]
        await first.aclose()
        return second
    asyncio.run(use_streams())
    assert engine.cached(1) == 1 and engine.cached.cache_info().misses == 1
    child = engine.Child()
    assert (child.method(), child.static(1), child.of_class(), child.size) == ("Child", 1, "Child", 4)
    for it in engine.plain, engine.registry["plain"], engine.coroutine, engine.Engine.method, engine.Engine.static:
        assert pickle.loads(pickle.dumps(it)) is it
    print("done")
"""


@pytest.mark.parametrize(
    "option", ["", ATTRIBUTE, "device: true", "handler: 'mine:context'", "handler: 'mine:wrapper'"]
)
def test_a_hook_keeps_a_functions_nature(program: Program, option: str) -> None:
    program.write("mine.py", dedent(HANDLERS))
    calls = {"plain": 2, "fails": 3, "coroutine": 1, "generator": 2, "stream": 2, "cached": 1}
    calls |= {f"Engine.{name}": 1 for name in ("method", "static", "of_class", "size")}
    symbols = "".join(f"- {{symbol: 'engine:{name}', name: {name}, {option}}}\n" for name in calls)
    result = run(program, symbols, NATURES, dedent(USE_NATURES) + "tickline.event('end')")
    assert (result.stdout, problems(result)) == ("closed\nclosed\ndone\n", [])
    assert "Traceback" not in result.stderr
    if "handler" not in option:
        assert counts(result, *calls) == list(calls.values())
        assert result.trace.all("fails")[0]["args"]["exception"] == "KeyError"


def test_hooks_stack_on_each_other_and_on_a_decorator(program: Program) -> None:
    module = "import tickline\n@tickline.profile_span\ndef f(a=1): return a\nkept = [f]"
    symbols = "".join(f"- {{symbol: 'engine:f', name: {it}}}\n" for it in ("a", "b", f"c, {ATTRIBUTE}", "d"))
    main = """
        import engine, inspect, pickle
        print(engine.f(), inspect.signature(engine.f), [pickle.loads(pickle.dumps(it)) is it for it in (engine.f, *engine.kept)])
    """
    result = run(program, symbols, module, main)
    assert (result.stdout, counts(result, *"abcdf")) == ("1 (a=1) [True, True]\n", [1] * 5)


def test_a_plain_hook_adds_no_python_frame(program: Program) -> None:
    module = "import sys\ndef caller(): return sys._getframe(1).f_code.co_name"
    result = run(program, "- {symbol: 'engine:caller', domain: Mine}", module, "import engine; print(engine.caller())")
    assert (result.stdout, result.trace.one("caller")["cat"]) == ("<module>\n", "Mine")


def test_handlers_of_each_kind_see_the_call(program: Program) -> None:
    handlers = """
        import contextlib, engine
        def wrapper(original_func, this, *args, **kwargs): print("wrapper", original_func(this, *args, **kwargs))
        async def waiting(original_func, this): print("waiting", await original_func(this))
        def generator(ctx):
            yield
            print("generator", ctx.return_value)
        decorated = contextlib.contextmanager(generator)
        class Manager:
            def __init__(self, ctx): self.ctx = ctx
            def __enter__(self): pass
            def __exit__(self, *error): print("class", self.ctx.return_value)
    """
    program.write("mine.py", dedent(handlers))
    symbols = "".join(f"- {{symbol: 'engine:f', handler: 'mine:{it}'}}\n" for it in ("wrapper", "generator", "Manager"))
    symbols += "".join(f"- {{symbol: 'engine:g', handler: 'mine:{it}'}}\n" for it in ("waiting", "decorated"))
    module = "def f(a, b): return a + b\nasync def g(a): return a"
    main = "import asyncio, mine, engine; print(engine.f(1, b=2), asyncio.run(engine.g(4))); tickline.event('end')"
    result = run(program, symbols, module, main)
    assert result.stdout.splitlines() == ["wrapper 3", "generator 3", "class 3", "waiting 4", "generator 4", "3 4"]


def test_a_call_has_its_arguments_in_each_form_and_is_freed_from_a_cycle(program: Program) -> None:
    handlers = """
        def handler(call):
            print(call.this is call.args[0], call.args[1:], call.kwargs, list(call.arguments), call.return_value)
            assert call.kwargs is call.kwargs and call.arguments is call.arguments
            call.on_item = call.kwargs["cycle"] = call.arguments["cycle"] = call
            yield
    """
    program.write("mine.py", dedent(handlers))
    main = """
        import engine, gc, weakref
        class Held: pass
        held = Held(); alive = weakref.ref(held)
        engine.f(held, 1); engine.f(held, b=2)
        del held; gc.collect(); print(alive())
    """
    result = run(program, "- {symbol: 'engine:f', handler: 'mine:handler'}", "def f(a, b=0): pass", main)
    assert result.stdout.splitlines() == ["True (1,) {} ['b', 'a'] None", "True () {'b': 2} ['b', 'a'] None", "None"]
    assert problems(result) == []


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    ("body", "reports"),
    [
        ("1 / 0", 1),
        ("WAIT original(*args); 1 / 0", 1),
        ("return 'other'", 0),
        ("WAIT original('other'); WAIT original(*args)", 0),
        ("try: WAIT original(*args)\n  except KeyError: pass", 0),
        ("1 / 0; yield", 1),
        ("yield; 1 / 0", 1),
        ("try: yield\n  except KeyError: pass", 0),
        ("try: yield\n  finally: 1 / 0", 1),
    ],
)
def test_the_function_runs_once_whatever_its_handler_does(
    program: Program, prefix: str, body: str, reports: int
) -> None:
    header = "def handler(call)" if "yield" in body else f"{prefix}def handler(original, *args)"
    program.write("mine.py", f"{header}:\n  {body.replace('WAIT ', 'await ' if prefix else '')}")
    module = f"calls = []\n{prefix}def f(key): calls.append(key); return {{1: 'one'}}[key]"
    main = f"""
        import asyncio, engine
        for key in [1, 2] * 4:
            try: print({"asyncio.run" if prefix else ""}(engine.f(key)))
            except KeyError as error: print(error, error.__context__)
        assert engine.calls == [1, 2] * 4
        tickline.event("end")
    """
    result = run(program, "- {symbol: 'engine:f', handler: 'mine:handler'}", module, main)
    assert (result.stdout, counts(result, "end")) == ("one\n2 None\n" * 4, [1])
    assert ["ZeroDivisionError" in line for line in problems(result)] == [True] * reports


def test_a_handler_rests_while_off_and_is_dropped_after_five_failures(program: Program) -> None:
    program.write("mine.py", "def handler(original, when): print(when); 1 / 0")
    main = """
        import engine
        tickline.stop(); engine.f("off"); tickline.start()
        for _ in range(9): engine.f("on")
    """
    assert run(program, "- {symbol: 'engine:f', handler: 'mine:handler'}", "def f(a): pass", main).stdout == "on\n" * 5


@pytest.mark.parametrize(("calls", "requests", "is_withheld"), [(4, True, False), (5, False, False), (5, True, True)])
def test_a_failing_handler_is_a_warning_in_the_report(
    program: Program, calls: int, requests: bool, is_withheld: bool
) -> None:
    program.write("mine.py", "def handler(call): raise KeyError('a private prompt'); yield")
    main = f"""
        import engine
        tickline.Request(1).arrived(1); tickline.Request(1).finished()
        for _ in range({calls}): engine.f()
    """
    symbols = f"- {{symbol: 'engine:f', handler: 'mine:handler', requests: {requests}}}"
    report = run(program, symbols, "def f(): pass", main).report
    expected = [
        "engine:f: mine:handler failed: KeyError",
        "engine:f: mine:handler was dropped after 5 failures: KeyError",
    ]
    assert report["warnings"] == expected[: calls - 3]
    assert (report["serving"] is None, report["serving_withheld"] is not None) == (is_withheld, is_withheld)


def test_a_handler_may_return_early_and_must_not_yield_twice(program: Program) -> None:
    program.write("mine.py", "def handler(call):\n for _ in range(call.args[0]): yield\n print('left', call.args)")
    main = "import engine; print([engine.f(count) for count in range(3)]); tickline.event('end')"
    result = run(program, "- {symbol: 'engine:f', handler: 'mine:handler'}", "def f(a): return a", main)
    assert result.stdout == "left (0,)\nleft (1,)\n[0, 1, 2]\n"
    assert ["yields more than once" in line for line in problems(result)] == [True]


def test_a_handler_sees_the_items_of_generators(program: Program) -> None:
    program.write("mine.py", "def handler(call):\n call.on_item = lambda item: print('saw', 6 // item)\n yield")
    module = """
        import asyncio
        def plain(): yield from (1, 0, 2)
        async def stream():
            for item in 3, 6: await asyncio.sleep(0); yield item
        async def coroutine(): await asyncio.sleep(0); return 1
    """
    main = """
        import asyncio, engine
        async def main(): return [item async for item in engine.stream()], await engine.coroutine()
        print(list(engine.plain()), asyncio.run(main())); tickline.event("end")
    """
    symbols = "".join(
        f"- {{symbol: 'engine:{it}', handler: 'mine:handler'}}\n" for it in ("plain", "stream", "coroutine")
    )
    result = run(program, symbols, module, main)
    assert result.stdout.splitlines() == ["saw 6", "saw 3", "saw 2", "saw 1", "[1, 0, 2] ([3, 6], 1)"]
    assert ["ZeroDivisionError" in line for line in problems(result)] == [True]


@pytest.mark.parametrize(
    ("handler", "reports"),
    [("timer", 0), ("ms_service_profiler.patcher.sglang.handlers.x:f", 0), ("absent:f", 1), ("no.colon", 1)],
)
def test_a_plain_span_stands_in_for_a_handler(program: Program, handler: str, reports: int) -> None:
    symbols = f"- {{symbol: 'engine:f', handler: '{handler}', name: timed}}"
    result = run(program, symbols, "def f(): pass", "import engine; engine.f(); engine.f()")
    assert (counts(result, "timed"), len(problems(result))) == ([2], reports)


def test_wildcards_and_inheritance_wrap_once(program: Program) -> None:
    module = """
        from json import JSONDecoder
        class Base:
            def decode(self): pass
            def load(self): pass
        class A(Base): pass
        class B(Base): pass
        class Mixin(Base):
            def load(self): print("mixin")
        class Diamond(A, Mixin): pass
        Alias = Base
    """
    symbols = """
        - symbol: engine:A.decode
        - symbol: eng*:*.decode
        - symbol: engine:Base.decode
        - {symbol: 'engine:A.load', name: load_a}
    """
    main = """
        from engine import *
        for kind in Base, A, B: kind().decode(); kind().load()
        Diamond().load(); JSONDecoder().decode("1")
    """
    result = run(program, symbols, module, main)
    assert (counts(result, "decode", "load_a"), result.stdout, problems(result)) == ([3, 1], "mixin\n", [])


def test_earlier_imports_and_children_are_hooked(program: Program) -> None:
    main = """
        import multiprocessing, os
        if __name__ == "__main__":
            os.mkdir("elsewhere"); os.chdir("elsewhere")
            renamed()
            for method in "fork", "spawn":
                child = multiprocessing.get_context(method).Process(target=renamed)
                child.start(); child.join()
    """
    symbols = "- {symbol: 'engine:f', nmae: x}"
    result = run(
        program,
        symbols,
        "def f(): pass",
        main,
        before="from engine import f as renamed\n",
        TICKLINE_DIR=str(program.home / "tickline-out"),
    )
    assert list(Counter(it["pid"] for it in result.trace.all("f")).values()) == [1, 1, 1]
    assert len(problems(result)) == 1


def test_a_module_that_installs_the_hooks_is_hooked_and_keeps_its_loader(program: Program) -> None:
    program.write("symbols.yaml", "- symbol: engine:f\n- symbol: other:f")
    program.write("engine.py", INSTALL + "def f(): pass")
    program.write("other.py", "def f(): pass")
    main = """
        import engine, importlib, other
        engine.f(); importlib.reload(other).f()
        print({type(it).__name__ for m in (engine, other) for it in (m.__loader__, m.__spec__.loader)})
    """
    result = program.run(dedent(main), PROFILING_SYMBOLS_PATH="symbols.yaml")
    assert (counts(result, "f"), result.stdout) == ([2], "{'SourceFileLoader'}\n")


def test_caller_filter_and_versions(program: Program) -> None:
    symbols = """
        - {symbol: 'engine:f', name: from_outer, caller_filter: outer}
        - {symbol: 'engine:f', name: inclusive, min_version: 0.10, max_version: 0.10}
        - {symbol: 'engine:f', name: too_old, max_version: 0.9.1}
        - {symbol: 'engine:gone', min_version: 0.11.0rc1}
    """
    module = "__version__ = '0.10.0+cpu'\ndef f(): pass\ndef outer(): f()"
    result = run(program, symbols, module, "import engine; engine.f(); engine.outer()")
    assert (counts(result, "from_outer", "inclusive", "too_old"), problems(result)) == ([1, 2, 0], [])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("symbol: engine:gone", "the module has no gone"),
        ("symbol: engine:Gone.f", "the module has no Gone.f"),
        ("symbol: engine:Engine", "not a function"),
        ("symbol: json.gone:f", "there is no module json.gone"),
        ("symbol: gone:f", "found no module gone"),
        ("symbol: eng*:*.gone", "no module that this process imported has *.gone"),
        ("symbol: __main__:f", "run as the program"),
        ("symbol: engine.f", "is not module:function"),
        ("symbol: engine:Engine.*", "no `*` in the last name"),
        ("symbol:engine:f", "a space after the first colon"),
        ("{symbol: 'engine:g', domian: X}", "`domian` is not a key (is it `domain`?)"),
        ("{symbol: 'engine:g', symbol: 'engine:h'}", "`symbol` is given twice"),
        ("{symbol: 'engine:g', min_version: new}", "not a version"),
        ("{symbol: 'engine:g', device: maybe}", "must be one of true"),
        ("{symbol: 'engine:g', attributes: [x]}", "needs `name` and `expr`"),
        ("preset: other", "must be one of sglang, transformers, vllm"),
    ],
)
def test_a_faulty_entry_is_reported_once_and_the_others_work(program: Program, entry: str, message: str) -> None:
    module = "def f(): pass\ndef g(): pass\nclass Engine: pass"
    main = "import engine, importlib, json; importlib.reload(engine).f()"
    result = run(program, f"- symbol: engine:f\n- {entry}", module, main)
    [problem] = problems(result)
    assert message in problem
    assert counts(result, "f") == [1]


def run_saved(program: Program, tmp_path: Path, content: bytes | None) -> Run:
    path = tmp_path / "saved.yaml"
    if content is not None:
        path.write_bytes(content)
    program.write("engine.py", "def f(): pass")
    return program.run(INSTALL + "import engine; engine.f(); tickline.event('end')", PROFILING_SYMBOLS_PATH=str(path))


SAVED = "- symbol: engine:f\n  name: étape\n"


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.encode("utf-16"),
        SAVED.replace("\n", "\r\n").encode(),
        f"---\n{SAVED}---".encode(),
    ],
)
def test_files_as_editors_save_them(program: Program, tmp_path: Path, content: bytes) -> None:
    result = run_saved(program, tmp_path, content)
    assert (counts(result, "étape"), problems(result)) == ([1], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"# nothing\n", "has no entries"),
        (SAVED.replace("  ", "\t").encode(), "spaces, not tabs"),
        (SAVED.replace("symbol: ", "symbol:\xa0").encode(), "symbol:\\xa0engine"),
        (SAVED.encode("cp1252"), "save the file as UTF-8"),
        (b"- symbol: 'engine:f\n", "saved.yaml:2: while scanning a quoted scalar"),
    ],
)
def test_an_unreadable_file_names_the_cause(
    program: Program, tmp_path: Path, content: bytes | None, message: str
) -> None:
    result = run_saved(program, tmp_path, content)
    [problem] = problems(result)
    assert message in problem
    assert counts(result, "end") == [1]


def test_installing_without_a_file_loads_no_yaml(program: Program) -> None:
    assert program.run(INSTALL + "import sys; print('yaml' in sys.modules)").stdout == "False\n"
