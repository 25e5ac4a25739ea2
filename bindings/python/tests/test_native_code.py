"""The C library as it is installed, by itself and in one process with Python and Rust."""

import shutil
import subprocess
from itertools import pairwise

import pytest
from conftest import REPOSITORY, need

PROGRAMS = REPOSITORY / "bindings/c/tests/programs"


def call(*command):
    subprocess.run(command, check=True, cwd=REPOSITORY)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("CMake and a C++ compiler", shutil.which("cmake") and shutil.which("c++"))
    folder = tmp_path_factory.mktemp("c")
    target = f"-DTICKLINE_TARGET_DIR={REPOSITORY / 'target'}"
    call(
        "cmake",
        "-S",
        "bindings/c",
        "-B",
        folder / "library",
        "-DTICKLINE_PROFILE=dev",
        target,
        "-DCMAKE_INSTALL_LIBDIR=lib",
    )
    call("cmake", "--build", folder / "library")
    call("cmake", "--install", folder / "library", "--prefix", folder / "prefix")
    call("cmake", "-S", PROGRAMS, "-B", folder, f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}")
    call("cmake", "--build", folder)
    return folder


@pytest.mark.parametrize("name", ["c_shared", "cpp_static"])
def test_c_and_cpp_record_under_the_same_gates(program, built, name):
    run = program.start(built / name, TICKLINE_EVERY_STEPS="2")
    steps = "decode(forward sample(token)) decode decode(forward(layer 3) sample(token)) decode"
    assert run.trace.outline() == ["cmpl-1(first token)", steps]
    sample = run.trace.all("sample")[0]
    assert sample["location"].rsplit("/")[-1].startswith("everything.c")
    assert (sample["cat"], sample["args"]) == ("Model", {"top_k": -40, "share": 0.5, "greedy": True})
    assert [it["args"]["value"] for it in run.trace.all("free")][:4] == [9, 8, 7, 6]
    assert run.trace.all("decode")[1]["args"]["batch_type"] == "decode"
    assert run.report["serving"]["total_output_tokens"] == 4
    assert run.trace.fields("cmpl-1")["tenant"] == "a"
    # The first use of a site is what finds it off.
    assert program.start(built / name, TICKLINE="0").stdout == "1\n"


def test_misuse_is_harmless(program, built):
    run = program.start(built / "c_shared", "misuse", TICKLINE_VERBOSE="1")
    assert run.trace.outline() == ["bad \ufffd after", "handed"] and "panic" not in run.stderr
    assert run.trace.fields("bad \ufffd") == {"\ufffd": "\ufffd", "batch_size": 1, "requests": ["\ufffd"]}
    assert run.trace.fields("handed") == {}


def test_pkg_config_gives_the_flags(program, built):
    need("pkg-config", shutil.which("pkg-config"))
    flags = program.call(
        "pkg-config", "--cflags", "--libs", "tickline", PKG_CONFIG_PATH=str(built / "prefix/lib/pkgconfig")
    )
    program.call("cc", PROGRAMS / "everything.c", "-pthread", *flags.stdout.split())
    assert len(program.start("./a.out", LD_LIBRARY_PATH=str(built / "prefix/lib")).trace.all("forward")) == 4


def test_python_c_and_rust_nest_on_one_thread(program, built):
    call("cargo", "build", "--locked", "--package", "tickline-test-extension")
    source = f"""
        import ctypes, time, tickline
        kernel, rust = ctypes.CDLL("{built}/libkernel.so").kernel, ctypes.CDLL("{REPOSITORY}/target/debug/libextension.so").work

        @ctypes.CFUNCTYPE(None)
        def callback():
            with tickline.span("callback"):
                rust()

        for number in range(3000):
            with tickline.step("decode", number), tickline.span("python"):
                kernel(callback)
                time.sleep(0.4 if number == 1001 else 0)
    """
    whole = "decode(python(c(callback(rust(rust.inner)))))"
    run = program.run(source)
    assert run.trace.outline() == [" ".join([whole] * 3000)]
    assert {it["args"]["name"] for it in run.trace.all("process_name")} == {"main.py"}
    rows = [run.row(name) for name in ("python", "c", "callback", "rust", "rust.inner")]
    collections = sum(row["total_ms"] for row in run.report["spans"] if row["name"] == "gc")
    for outer, inner in pairwise(rows):
        assert -collections - 1e-4 <= outer["self_ms"] - (outer["total_ms"] - inner["total_ms"]) <= 1e-4

    run = program.run(source, TICKLINE_EVERY_STEPS="4")
    assert run.trace.outline() == [" ".join([whole, "decode", "decode", "decode"] * 750)]
    assert run.row("rust")["share_of_steps"] == 0.25

    run = program.run(source, TICKLINE_EVERY_STEPS="3000", TICKLINE_SLOW="decode>300ms")
    assert run.trace.outline()[0].count(whole) == len(run.trace.all("rust")) == 2


def test_c_gives_device_times_and_transfers(program, built, cuda):
    run = program.start(built / "c_shared", "elsewhere", **cuda)
    assert run.trace.outline() == ["cuda", "own", "own cuda serialize send receive reply acknowledged"]
    assert (
        run.trace.all("own")[1]["dur"],
        run.trace.tracks[run.trace.all("own")[1]["pid"], run.trace.all("own")[1]["tid"]],
    ) == (7, "npu:0 stream 3 #1")
    assert (run.report["links"][0]["serialize_ratio"], run.report["links"][0]["wire_time"]) == (0.25, "round trip")


@pytest.mark.parametrize(("name", "stream"), [("c_shared", 0), ("c_per_thread", 2)])
def test_stream_0_is_the_default_stream_that_was_compiled_for(program, built, cuda, name, stream):
    trace = program.start(built / name, "elsewhere", **cuda).trace
    tracks = [trace.tracks[it["pid"], it["tid"]] for it in trace.all("cuda")]
    assert sum(f" stream {stream} " in track for track in tracks) == 1, tracks
