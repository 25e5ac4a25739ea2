"""Marks and hooks under torch.compile."""

from textwrap import dedent

import marks
from conftest import Program
from test_hooks import ATTRIBUTE, HANDLERS, run


def test_torch_compile_sees_through_it(program):
    run = program.run("""
        import functools, torch, tickline

        def doubled(function):
            @functools.wraps(function)
            def wrapper(*args):
                return 2 * function(*args)
            return wrapper

        @doubled
        @tickline.profile_span
        def helper(x, scale=3):
            with tickline.span("inner", size=x.shape[0]) as span:
                span.record("tensor", x)
                tickline.event("moment")
                return x * scale

        class Model(torch.nn.Module):
            @tickline.profile_span
            def part(self, x):
                return helper(x) + 1

            @tickline.profile_span
            def forward(self, x):
                return self.part(x).sin()

        graphs = []
        def backend(graph, _):
            graphs.append(graph)
            return graph.forward

        x = torch.arange(4.0)
        for target in (Model(), torch.nn.Sequential(Model()), Model().forward, helper.__wrapped__):
            torch._dynamo.reset()
            compiled = torch.compile(target, backend=backend, fullgraph=True)
            for _ in range(3):
                with tickline.span("outside"):
                    assert torch.equal(compiled(x), target(x))
        print(len(graphs))
    """)
    assert run.stdout == "4\n"
    assert len(run.trace.all("outside")) == 12


@marks.each_mark
def test_torch_compile_traces_each_way_of_calling_a_function_with_defaults(program, mark):
    source = """
        import contextlib, functools, torch
        @mark
        def scaled(x, by=2, *, plus=0): return x * by + plus
        scaled.tag = 5
        @mark
        def items(x, count=2): yield from [x] * count
        @mark
        @contextlib.contextmanager
        def lease(slot=1): yield slot
        @mark
        @functools.lru_cache
        def cached(n=3): return n
        @mark
        @torch.compile(backend="eager")
        def compiled(x, by=2): return x * by
        class Base(torch.nn.Module):
            @mark
            def forward(self, x, by=2): return x * by
        class Model(Base):
            @classmethod
            @mark
            def of_class(cls, x, by=2): return x * by
            @property
            @mark
            def size(self, size=2): return size
            @mark
            def forward(self, x, plus=1):
                with lease() as slot:
                    x = sum(items(super().forward(x))) + slot + plus + scaled.tag
                return self.of_class(x) + self.size + cached() + compiled(x) + torch.vmap(scaled)(x)

        graphs, x = [], torch.arange(4.0)
        for model in Model(), torch.nn.Sequential(Model()):
            torch._dynamo.reset()
            fast = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
            print([torch.equal(fast(x), model(x)) for _ in range(2)], len(graphs))
    """
    assert marks.run(program, mark, source).stdout == "[True, True] 1\n[True, True] 2\n"


def test_torch_compile_sees_through_hooks(program: Program) -> None:
    program.write("mine.py", dedent(HANDLERS))
    options = ["", ATTRIBUTE, "device: true", "handler: 'mine:context'", "handler: 'mine:wrapper'"] * 3
    names = [f"f{index}" for index in range(len(options))]
    symbols = "".join(f"- {{symbol: 'engine:{name}', {option}}}\n" for name, option in zip(names, options, strict=True))
    symbols += f"- {{symbol: 'engine:Model.forward', {ATTRIBUTE}}}\n- symbol: engine:Model.forward"
    module = "import torch\n" + "".join(f"def {name}(x, one=1): return x + one\n" for name in names)
    module += f"class Model(torch.nn.Module):\n def forward(self, x): return {' + '.join(f'{it}(x)' for it in names)}"
    main = f"""
        import engine, torch
        for it in [torch.nn.Sequential(engine.Model()), *(getattr(engine, name) for name in {names})]:
            print(int(torch.compile(it, fullgraph=True, backend="eager")(torch.zeros(()))))
        engine.f1(0)
    """
    result = run(program, symbols, module, main)
    assert result.stdout.split() == [str(len(names))] + ["1"] * len(names)
    assert result.trace.all("f1")[-1]["args"]["marked"] is True
