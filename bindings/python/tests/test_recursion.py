"""Recursion that works bare works marked."""

import pytest
from marks import each_mark, run

RECURSIONS = """
    import sys, threading, types
    @types.coroutine
    def pause(): yield

    @mark
    def plain(depth): return depth and 1 + plain(depth - 1)
    class Tree:
        @mark
        def method(self, depth): return depth and 1 + self.method(depth - 1)
    @mark
    def generator(depth): return 1 + (yield from generator(depth - 1)) if depth else (yield) or 0
    @mark
    async def coroutine(depth): return 1 + await coroutine(depth - 1) if depth else await pause() or 0
    @mark
    async def stream(depth):
        if not depth: yield 0
        else:
            async for item in stream(depth - 1): yield item + 1
    async def drain(depth): return [item async for item in stream(depth)]

    def finish(it, end):
        try: it.send(None); end(it)
        except (StopIteration, KeyError) as error: return repr(error)
    ENDS = lambda it: it.send(0), lambda it: it.throw(KeyError), lambda it: it.close(), lambda it: None

    def on_stack(kib, work):
        threading.stack_size(kib << 10)
        thread = threading.Thread(target=work)
        thread.start(); thread.join()
"""


@each_mark
def test_the_recursion_limit_is_met_at_the_same_depth(program, mark):
    source = """
    def deepest(work):
        low, high = 0, 300
        while low + 1 < high:
            middle = (low + high) // 2
            try: work(middle); low = middle
            except RecursionError: high = middle
        return low
    sys.setrecursionlimit(200)
    print(deepest(plain), deepest(Tree().method), deepest(lambda depth: finish(drain(depth), ENDS[0])))
    for function in generator, coroutine:
        print(*[deepest(lambda depth: finish(function(depth), end)) for end in ENDS])
    """
    bare, marked = (
        [int(depth) for depth in run(program, it, RECURSIONS + source).stdout.split()] for it in ("bare", mark)
    )
    # Whether CPython checks the limit as it resumes a generator depends on how it has optimised the caller.
    assert marked[:2] == bare[:2] and marked[2:] == pytest.approx(bare[2:], abs=1)


@each_mark
def test_a_small_stack_holds_the_default_limit(program, mark):
    source = """
    import tickline
    def work():
        print(plain(950), Tree().method(950))
        try: plain(-1)
        except RecursionError: print("endless")
        # While off these are the real objects, which overflow this stack on some versions of Python.
        if tickline.is_recording():
            print(finish(drain(700), ENDS[0]))
            for function in generator, coroutine:
                print([finish(function(950), end) for end in ENDS])
    on_stack(256, work)
    """
    functions = ["950 950", "endless"]
    resumables = ["StopIteration([700])", *["['StopIteration(950)', 'KeyError()', None, None]"] * 2]
    assert run(program, mark, RECURSIONS + source, TICKLINE="0").stdout.splitlines() == functions
    assert run(program, mark, RECURSIONS + source).stdout.splitlines() == functions + resumables


def test_a_raised_limit_outlasts_the_stack_and_leaves_room_for_native_code(program):
    source = """
    import json
    sys.setrecursionlimit(200_000)
    @mark
    def parse_at(depth): return parse_at(depth - 1) if depth else len(json.loads("[" * 900 + "]" * 900))
    print(plain(100_000), [parse_at(depth) for depth in range(0, 30_000, 2500)])
    for function in generator, coroutine:
        print([finish(function(30_000), end) for end in ENDS])
    """
    ends = "['StopIteration(30000)', 'KeyError()', None, None]"
    result = run(program, "decorator", RECURSIONS + source, TICKLINE_JSON="0")
    assert result.stdout.splitlines() == [f"100000 {[1] * 12}", ends, ends]


def test_under_greenlets_a_full_stack_raises(program):
    source = """
    import greenlet
    @mark
    def switching(depth): return switching(depth - 1) if depth else greenlet.greenlet(lambda: "switched").switch()
    def work():
        print(switching(100))
        try: switching(90_000)
        except RecursionError: print("raised")
    sys.setrecursionlimit(100_000)
    on_stack(256, work)
    """
    assert run(program, "decorator", RECURSIONS + source).stdout == "switched\nraised\n"
