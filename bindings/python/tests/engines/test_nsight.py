"""NVTX under Nsight Systems itself, which needs no GPU for that."""

import csv
import sys

import pytest
from conftest import Program

SERVER = """
    import threading, time, tickline

    @tickline.profile_span
    def forward():
        time.sleep(0.005)

    def serve(name, steps):
        for number in range(steps):
            with tickline.step(name, number):
                forward()
                for _ in range(3):
                    with tickline.span("sample", top_k=40):
                        time.sleep(0.001)

    other = threading.Thread(target=serve, args=("prefill", 7))
    other.start()
    serve("decode", 40)
    other.join()
"""
PROFILE = "nsys profile --trace nvtx --sample none --cpuctxsw none --output profile"
SUMMARY = "nsys stats --report nvtx_sum --format csv --output summary profile.nsys-rep"


def test_nsight_systems_has_the_spans_and_steps_of_the_report(program: Program) -> None:
    server = program.write("main.py", SERVER)
    result = program.start(*PROFILE.split(), sys.executable, server, TICKLINE_NVTX="1", TICKLINE_SPAN_GC="0")
    program.call(*SUMMARY.split())
    with (program.home / "summary_nvtx_sum.csv").open() as file:
        ranges = {row["Range"].rpartition(":")[2]: row for row in csv.DictReader(file)}
    counts = {name: int(row["Instances"]) for name, row in ranges.items()}
    assert counts == {row["name"]: row["count"] for row in result.report["spans"]}
    assert counts == {"decode": 40, "prefill": 7, "forward": 47, "sample": 141}
    # Only a range that ends with its own span has that span's length.
    for name, row in ranges.items():
        print(
            f"{name:8} median in Nsight {float(row['Med (ns)']) / 1e6:.4f} ms, in the report {result.row(name)['p50_ms']} ms"
        )
        assert float(row["Med (ns)"]) / 1e6 == pytest.approx(result.row(name)["p50_ms"], rel=0.1)
