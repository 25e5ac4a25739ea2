//! Device time: OpenCL for real, CUDA against a simulated driver, and the program's own timestamps.

use std::ffi::c_void;

use serde_json::{Value, json};
use tickline::{span, step, then};
use tickline_device::{ClockPair, Device, DeviceSpan};

use crate::support::trace::Event;
use crate::support::*;
use crate::viewers::assert_opens_everywhere;

const MS: i64 = 1_000_000;
const HOUR: i64 = 3_600_000 * MS;

/// In a program: calls a function of the simulated driver or clocks.
fn call(name: &str, a: i64, b: i64) -> i64 {
    let library = if name == "skip_ahead" { "./clocks.so" } else { "libcuda.so.1" };
    // SAFETY: each takes up to two integers, and what is returned is used only where there is something.
    unsafe {
        Box::leak(Box::new(libloading::Library::new(library).unwrap()))
            .get::<extern "C" fn(i64, i64) -> i64>(name)
            .unwrap()(a, b)
    }
}

fn on_cuda(span: tickline::Span, stream: usize) -> DeviceSpan {
    // SAFETY: the simulated driver takes small numbers for streams.
    unsafe { tickline_device::cuda::time(span, stream as *mut c_void) }
}

fn run_on_cuda(program: &Program, flags: &[&str], settings: &[(&str, &str)]) -> Option<Run> {
    simulated("nvidia.c", &program.path("libcuda.so.1"), flags)?;
    let run = program.run(&[&[ON, ("LD_LIBRARY_PATH", program.home.path().to_str()?)], settings].concat());
    assert!(!run.stderr.contains("violation"), "{}", run.stderr);
    Some(run)
}

fn on_device<'a>(trace: &'a Trace, name: &str) -> Vec<&'a Event> {
    trace.all(name).into_iter().filter(|event| event.cat == "device").collect()
}

fn lost(report: &Value, cause: &str) -> u64 {
    let rows = report["lost"].as_array().unwrap().iter().filter(|row| row["cause"].as_str().unwrap().contains(cause));
    rows.map(|row| row["details"].as_u64().unwrap()).sum()
}

#[test]
fn opencl_kernels_land_within_the_stated_error_and_explain_the_sampler() {
    if !has("PoCL", std::path::Path::new("/etc/OpenCL/vendors/pocl.icd").exists()) {
        return;
    }
    let (home, example) = (tempfile::tempdir().unwrap(), example("sampler_wait"));
    // PoCL's clock is CLOCK_MONOTONIC_RAW.
    let before = lead_ns(libc::CLOCK_MONOTONIC_RAW);
    let mut command = bare_command(example, home.path());
    command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/pocl.icd");
    let trace = Running::start(command).finish().succeeded().trace();
    let (after, report) = (lead_ns(libc::CLOCK_MONOTONIC_RAW), report(home.path(), &[]));
    let (offset, bound) =
        (report["devices"][0]["offset_ns"].as_i64().unwrap(), report["devices"][0]["error_us"].as_f64().unwrap());
    println!("the bound is {bound} µs");
    assert!(
        (offset - offset.clamp(before.min(after), before.max(after))).abs() as f64 <= 1000.0 * bound,
        "{offset} {before}"
    );

    let lanes = trace.outline();
    assert_eq!(lanes.matches("\n  forward\n    layer\n    layer\n    layer\n    layer").count(), 50, "{lanes}");
    for (number, (forward, sample)) in on_device(&trace, "forward").iter().zip(trace.all("sample")).enumerate() {
        assert!(trace.track_of(forward).starts_with("opencl:0 stream") && forward.args["in_step"] == number);
        assert!(forward.ts + forward.dur <= sample.ts + sample.dur + bound);
    }
    assert_eq!(trace.all("launched").len(), 2 * 250);
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings.iter().any(|it| it["text"].as_str().unwrap().starts_with("Most of `sample` is waiting for `forward`")),
        "{findings:?}"
    );
    assert_opens_everywhere(&trace);
}

#[test]
fn cuda_stays_within_its_bound_for_hours_on_drivers_12_and_13() {
    let program = Program::new(|_| {
        answer(lead_ns(libc::CLOCK_REALTIME));
        for round in 0..6 {
            for _ in 0..20 {
                let span = on_cuda(span!("forward"), 1);
                let start = call("last_event_ns", 1, 0);
                call("kernel", 1, MS / 2);
                drop(span);
                answer(format_args!("{start} {}", call("last_event_ns", 1, 0)));
            }
            sleep_ms(30);
            tickline::flush();
            call("skip_ahead", round * HOUR, 0);
        }
    });
    let Some(clocks) = simulated("clocks.c", &program.path("clocks.so"), &[]) else { return };
    for flags in [&["-DELAPSED=cuEventElapsedTime"][..], &[]] {
        let run = run_on_cuda(&program, flags, &[("LD_PRELOAD", &clocks), ("TICKLINE_CPU_COUNTER", "0")]).unwrap();
        let (trace, answers) = (run.trace(), run.answers());
        let base = trace.base_time_nanoseconds as i64 - answers[0].parse::<i64>().unwrap();
        let spans = on_device(&trace, "forward");
        assert_eq!((spans.len(), trace.track_of(spans[0])), (120, "cuda:2 stream 1 #1"));
        let mut bounds = Vec::new();
        for (span, truth) in spans.iter().zip(&answers[1..]) {
            let bound = (1000.0 * span.args["error_us"].as_f64().unwrap()) as i64;
            for (drawn, truth) in [span.start_ns(), span.end_ns()].into_iter().zip(truth.split(' ')) {
                assert!(
                    (base + drawn as i64 - truth.parse::<i64>().unwrap()).abs() <= bound,
                    "{span:?} {truth} {base}"
                );
            }
            bounds.push(bound);
        }
        // An f32 of milliseconds steps by 250 µs after an hour.
        assert!(bounds[100..].iter().min().unwrap() < &50_000, "{bounds:?}");
        let device = &report(program.home.path(), &[])["devices"][0];
        assert!((device["drift_ppm"].as_f64().unwrap() - 100.0).abs() < 0.5, "{device}");
    }
}

#[test]
fn captures_errors_and_forks_cost_counted_spans_and_nothing_else() {
    let program = Program::new(|_| {
        let timed = |name: &str, stream| drop(on_cuda(span!(name), stream));
        call("kernel", 2, 60 * MS);
        timed("before", 2);
        let straddling = on_cuda(span!("straddling"), 1);
        call("capture", 1, 1);
        timed("captured", 1);
        timed("legacy", 0);
        timed("beside", 2);
        drop(straddling);
        sleep_ms(100);
        tickline::flush();
        call("capture", 1, 0);
        call("fail", 1, 0);
        timed("failed", 1);
        call("fail", 0, 0);
        timed("no such stream", 99);
        let mut inherited = Some(on_cuda(span!("after"), 1));
        in_fork(|| drop((inherited.take(), timed("in the child", 1))));
    });
    if run_on_cuda(&program, &[], &[]).is_none() {
        return;
    }
    let (trace, report) = (program.export(&["--all"]), report(program.home.path(), &["--all"]));
    let timed: Vec<_> =
        trace.slices().filter(|it| it.cat == "device" && !it.is_unfinished()).map(|it| &*it.name).collect();
    assert_eq!(timed, ["before", "beside", "after"]);
    assert_eq!([lost(&report, "captured"), lost(&report, "error"), trace.all("in the child").len() as u64], [3, 3, 1]);
}

#[test]
fn spans_keep_their_bound_while_the_timers_stream_waits_behind_the_programs() {
    let program = Program::new(|_| {
        answer(lead_ns(libc::CLOCK_REALTIME));
        call("share_one_queue", 0, 0);
        // The host stays a kernel ahead, so the queue is never empty.
        call("kernel", 3, 150 * MS);
        for _ in 0..12 {
            let span = on_cuda(span!("forward"), 3);
            call("kernel", 3, 150 * MS);
            drop(span);
            answer(call("last_event_ns", 3, 0));
            sleep_ms(150);
        }
        sleep_ms(300);
    });
    let Some(run) = run_on_cuda(&program, &[], &[]) else { return };
    let (trace, answers) = (run.trace(), run.answers());
    let base = trace.base_time_nanoseconds as i64 - answers[0].parse::<i64>().unwrap();
    let spans = on_device(&trace, "forward");
    assert_eq!((spans.len(), &report(program.home.path(), &[])["lost"]), (12, &json!([])));
    for (span, truth) in spans.iter().zip(&answers[1..]) {
        let bound = (1000.0 * span.args["error_us"].as_f64().unwrap()) as i64;
        let error = base + span.end_ns() as i64 - truth.parse::<i64>().unwrap();
        assert!(error.abs() <= bound && bound < 50 * MS, "{span:?} is off by {error}");
    }
}

#[test]
fn a_thread_without_a_context_is_timed_on_the_first_device_once_the_program_uses_that() {
    let program = Program::new(|_| {
        let on_new_thread = |name: &'static str| std::thread::spawn(move || drop(on_cuda(span!(name), 0))).join();
        call("fail", 0, 0);
        on_new_thread("too early").unwrap();
        call("use_device", 0, 0);
        on_new_thread("first").unwrap();
    });
    let Some(run) = run_on_cuda(&program, &[], &[]) else { return };
    let trace = run.trace();
    assert!(on_device(&trace, "too early").is_empty());
    assert_eq!(trace.track_of(on_device(&trace, "first")[0]), "cuda:0 stream 0 #1");
}

#[test]
fn a_process_that_uses_a_gpu_draws_the_usage_of_that_one_only() {
    let program = Program::new(|_| {
        call("use_device", 2, 0);
        tickline::start();
        sleep_ms(500);
    });
    simulated("nvidia.c", &program.path("libnvidia-ml.so.1"), &[]);
    let Some(run) = run_on_cuda(&program, &[], &[("TICKLINE", "0"), ("TICKLINE_DEVICE_USAGE_HZ", "20")]) else {
        return;
    };
    let has_track = |name| !run.trace().all(name).is_empty();
    assert_eq!(["GPU 0 memory, MiB", "GPU 1 memory, MiB"].map(has_track), [false, true]);
}

#[test]
fn a_stuck_device_costs_drops_and_shows_as_unfinished() {
    let program = Program::new(|_| {
        call("kernel", 1, HOUR);
        (0..3000).for_each(|_| drop(on_cuda(span!("forward"), 1)));
        answer(call("event_count", 0, 0));
    });
    let Some(run) = run_on_cuda(&program, &[], &[]) else { return };
    let (trace, report) = (run.trace(), report(program.home.path(), &[]));
    assert!(run.answers()[0].parse::<u32>().unwrap() <= 2 * 2048 + 5);
    assert_eq!((lost(&report, "behind"), &report["devices"][0]["unfinished"]), (3000 - 2048, &json!(2048)));
    assert!(on_device(&trace, "forward").iter().all(|span| span.is_unfinished()));
    assert_eq!(trace.by_track().len(), 3, "the thread, the stream and the losses");
}

#[test]
fn what_is_off_or_sampled_out_calls_no_driver() {
    let program = Program::new(|_| {
        for number in 0..8 {
            let _step = step!("decode", number);
            drop(on_cuda(span!("forward"), 1));
            drop(on_cuda(span!(level: Detail, "operator"), 1));
        }
        answer(call("call_count", 0, 0));
    });
    let Some(run) = run_on_cuda(&program, &[], &[("TICKLINE_EVERY_STEPS", "4")]) else { return };
    assert_eq!((run.answers(), on_device(&run.trace(), "forward").len()), (vec!["2"], 2));
    assert_eq!(run_on_cuda(&program, &[], &[("TICKLINE", "0")]).unwrap().answers(), ["0"]);
}

#[test]
fn without_drivers_or_tools_it_says_so_once_and_records_the_host() {
    let program = Program::new(|_| {
        (0..3).for_each(|_| drop(on_cuda(span!("forward"), 0)));
        sleep_ms(300);
    });
    std::fs::write(program.path("libcuda.so.1"), "").unwrap();
    std::fs::write(program.path("libnvidia-ml.so.1"), "").unwrap();
    let run = program.run(&[ON, ("LD_LIBRARY_PATH", "."), ("TICKLINE_NVTX", "1"), ("TICKLINE_DEVICE_USAGE_HZ", "10")]);
    let count = |word| run.complaints().iter().filter(|line| line.contains(word)).count();
    assert_eq!(
        [count("libcuda"), count("NVTX"), count("accelerator usage"), run.trace().all("forward").len()],
        [1, 1, 1, 3]
    );
}

#[test]
fn own_timestamps_give_waits_gaps_and_flags() {
    let program = Program::new(|_| {
        let (device, now) = (Device::new("npu:0"), || clock_ns(libc::CLOCK_MONOTONIC));
        let ticks = |ns: i64| (ns + 1000 * HOUR) as u64;
        let pair =
            |at: i64| ClockPair { before_ns: at as u64 - 1000, device_ns: ticks(at), after_ns: at as u64 + 1000 };
        let launch = |name: &str| device.launch(&span!(name), 0).unwrap();
        let step = step!("decode", 0);
        let (forward, copy, at) = (launch("forward"), launch("copy"), now());
        let sample = span!("sample");
        sleep_ms(30);
        drop((sample, step));
        device.clock(pair(at));
        device.ran(forward, ticks(at + 2 * MS), ticks(at + 12 * MS));
        device.ran(copy, ticks(at + 15 * MS), ticks(at + 16 * MS));
        device.clock(ClockPair { device_ns: u64::MAX / 2, ..pair(now()) });
        device.clock(pair(now()));
        for (start, end) in
            [(0, ticks(now())), (ticks(now()), ticks(at)), (ticks(at - HOUR), ticks(at)), (ticks(at), u64::MAX)]
        {
            device.ran(launch("wrong"), start, end);
        }
    });
    let trace = program.run(&[ON]).trace();
    let (forward, copy, sample) = (on_device(&trace, "forward")[0], on_device(&trace, "copy")[0], trace.one("sample"));
    assert!((forward.dur - 10_000.0).abs() < 0.01 && (1.0..2.0).contains(&forward.args["error_us"].as_f64().unwrap()));
    let waited = copy.ts + copy.dur - sample.ts;
    assert!((sample.args["device_wait_us"].as_f64().unwrap() - waited).abs() < 0.01);
    assert!(trace.slices().all(|slice| slice.ts + slice.dur < 60e6), "a wrong timestamp stretched the timeline");

    let report = report(program.home.path(), &[]);
    assert_eq!(
        report["devices"][0]["flagged"],
        json!({"far-off timestamps": 2, "reversed timestamps": 1, "zero timestamp": 1})
    );
    let row = report["spans"].as_array().unwrap().iter().find(|row| row["name"] == "sample").unwrap();
    let step = &report["steps"][0]["device"];
    let idle_ms = (forward.ts - trace.one("decode").ts) / 1000.0 + 3.0;
    assert_eq!(row["waits_for"], "forward");
    assert!(
        (step["busy_ms"].as_f64().unwrap() - 11.0).abs() < 1e-4
            && (step["idle_ms"].as_f64().unwrap() - idle_ms).abs() < 1e-4
    );
    assert!(step["launch_delay_ms"].as_f64().unwrap() >= 8.5);
}

#[test]
fn nvtx_gets_nested_ranges_and_nvml_gives_tracks() {
    let program = Program::new(|_| {
        let _step = step!("decode", 0);
        let phase = then!(span!("first"), String::from("second"));
        drop((span!("queued").detach(), span!(level: Detail, "off")));
        let inner = span!("inner");
        drop((phase, inner));
        sleep_ms(500);
    });
    let Some(library) = simulated("nvidia.c", &program.path("libnvidia-ml.so.1"), &[]) else { return };
    let ranges = |run: &Run| run.stderr.lines().filter_map(|line| line.strip_prefix("nvtx: ")).collect::<String>();
    let tool = [ON, ("NVTX_INJECTION64_PATH", &library), ("LD_LIBRARY_PATH", ".")];
    assert_eq!(ranges(&program.run(&tool)), "");
    let run = program.run(&[&tool[..], &[("TICKLINE_NVTX", "1"), ("TICKLINE_DEVICE_USAGE_HZ", "20")]].concat());
    assert_eq!(ranges(&run), "decode(first()second(queued()inner()))");
    let value = |name| run.trace().all(name).first().map(|sample| sample.args["value"].as_f64().unwrap());
    let tracks = ["GPU 0 memory, MiB", "GPU 1 memory, MiB", "GPU 0 utilisation, %", "GPU 1 utilisation, %"];
    assert_eq!(tracks.map(value), [Some(1024.0), Some(2048.0), Some(87.0), None]);
}
