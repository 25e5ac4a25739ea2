"""Runs one program with its functions bare and with them marked. The program marks a function with `@mark`."""

from textwrap import dedent

import pytest

HOOKS = {
    "attribute": "attributes: [{name: returned, expr: return}]",
    "device": "device: true, attributes: [{name: returned, expr: return}]",
    "handler": "handler: 'handlers:around'",
    "wrapping handler": "handler: 'handlers:wrapping'",
}

MODULES = {
    "bare": "def mark(function): return function",
    "decorator": "from tickline import profile_span; mark = profile_span(name='marked')",
    # A hook attaches each time that its module is executed.
    "hook": """
        import importlib, sys, tickline.hooks
        tickline.hooks.install()
        waiting = []
        def mark(function):
            waiting.append(function)
            module = importlib.reload(sys.modules["hooked"]) if "hooked" in sys.modules else __import__("hooked")
            return vars(module).pop("function")
    """,
}

HANDLERS = """
    import tickline
    def around(call):
        with tickline.span("marked") as span:
            yield
            span.record("returned", call.return_value)
    def wrapping(original, *args, **kwargs):
        return original(*args, **kwargs)
"""

each_mark = pytest.mark.parametrize("mark", ["decorator", "attribute", "device", "handler"])
each_mark_and_wrapping = pytest.mark.parametrize("mark", ["decorator", *HOOKS])


def run(program, mark, source, **variables):
    program.write("marking.py", MODULES["hook" if mark in HOOKS else mark])
    if mark in HOOKS:
        program.write("hooked.py", "import marking; function = marking.waiting.pop()")
        program.write("handlers.py", HANDLERS)
        symbols = program.write("hooks.yaml", f"- {{symbol: 'hooked:function', name: marked, {HOOKS[mark]}}}")
        variables["PROFILING_SYMBOLS_PATH"] = str(symbols)
    return program.run("from marking import mark\n" + dedent(source), PYTHONDONTWRITEBYTECODE="1", **variables)


def complaints(result):
    """Standard error, without the lines that say where the recording is."""
    usual = ("tickline: recording to", "tickline: wrote")
    return [line for line in result.stderr.splitlines() if not line.startswith(usual)]


def run_as_bare(program, mark, source):
    """Fails unless the program prints the same bare, marked while off, and marked while recording. Returns the last run."""
    bare = run(program, "bare", source, TICKLINE="0")
    assert bare.stdout
    for setting in "01":
        marked = run(program, mark, source, TICKLINE=setting)
        assert (marked.stdout.splitlines(), complaints(marked)) == (bare.stdout.splitlines(), complaints(bare))
    return marked
