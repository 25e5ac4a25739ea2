"""The calls that take a whole batch, and what a request can be told afterwards."""


def test_a_batch_names_its_members_with_their_phases(program):
    run = program.run("""
        import numpy, tickline
        batches = [({"a": 1, 7: 1}, 1), ([("a", 40), (tickline.Request("b"), numpy.int64(1))], 1), (zip("ab", [3, [0] * 3]), 3)]
        for number, (scheduled, decode_tokens) in enumerate(batches):
            with tickline.step("step", number) as step:
                step.batch(scheduled, decode_tokens)
    """)
    keys = ("requests", "batch_type", "scheduled_tokens")
    assert [[step["args"][key] for key in keys] for step in run.trace.all("step")] == [
        [["a", "7"], "decode", 2],
        [["a", "b"], "mixed", 41],
        [["a", "b"], "decode", 6],
    ]


def test_tokens_come_from_a_dict_from_pairs_or_from_objects(program):
    run = program.run("""
        import tickline
        from types import SimpleNamespace as Output
        a, b = map(tickline.Request, "ab")
        for request in a, b: request.arrived(1)
        tickline.tokens({"a": 1, "b": 0})
        tickline.tokens(iter([(a, [5, 6]), ("b", 4)]))
        outputs = [Output(id=name, new=[0] * 8) for name in ("0_a", "1_a", "gone")]
        tickline.tokens(outputs, ("id", "new"), {"0_a": a, "1_a": a})
        for request in a, b: request.finished()
        for wrong in [["a"]], [[(1.5, 1)]], [{"a": None}], [outputs, ("id", "absent")], [7]:
            try: tickline.tokens(*wrong)
            except (TypeError, AttributeError) as error: print(type(error).__name__)
    """)
    assert [run.trace.fields(name)["output_tokens"] for name in "ab"] == [19, 4]
    assert (run.report["serving"]["partly_seen"], run.report["serving"]["mean_tokens_per_chunk"]) == (0, 23 / 5)
    assert run.stdout.split() == ["TypeError"] * 3 + ["AttributeError", "TypeError"]


def test_a_request_takes_fields_and_an_earlier_arrival(program):
    run = program.run("""
        import time, tickline
        with tickline.span("run"):
            time.sleep(0.05)
            request = tickline.Request("a")
            request.arrived(3, ago=0.05)
            for key, value in ("tenant", "blue"), ("tenant", None), ("weights", [1]): request.record(key, value)
            request.tokens(1)
            request.finished()
    """)
    fields = run.trace.fields("a")
    assert (fields["tenant"], fields["weights"], fields["ttft_ms"] >= 50) == ("blue", "<list>", True)
