//! `export --with`, on files in the form that torch.profiler writes.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tickline_format::{SiteKind, fields};

use super::export_both;
use crate::support::script::{MS, Script};
use crate::support::{Trace, tickline};

const BEGAN_NS: i64 = super::BEGAN_NS as i64;
/// The start of a quarter of a year before that, as Kineto counts them.
const BASE_NS: i64 = 1_798_746_264_000_000_000;
const PID: &str = "77";
const US: i64 = 1000;

/// A process whose thread 1 has a step from 100 µs to 900 µs of each of its first milliseconds, with a `forward` from 200 µs
/// to 600 µs.
fn capture(steps: u64) -> TempDir {
    let (home, mut script) = (tempfile::tempdir().unwrap(), Script::new());
    script.host = "pod";
    let (step, forward) = (script.site(SiteKind::Step, "decode"), script.site(SiteKind::Span, "forward"));
    for number in 0..steps {
        let at = |us: u64| number * MS + us * 1000;
        script.span(step, at(100)..at(900), &[fields::Value::Unsigned(number), fields::Value::Bool(true)]);
        script.span(forward, at(200)..at(600), &[]);
    }
    script.save(home.path(), PID.parse().unwrap());
    home
}

struct Torch {
    base_ns: i64,
    events: Vec<String>,
}

impl Torch {
    fn new(base_ns: i64) -> Self {
        Self { base_ns, events: Vec::new() }
    }

    /// `ns` counts from the start of the capture. The pid and the tid are JSON.
    fn event(&mut self, phase: char, [category, name]: [&str; 2], [pid, tid]: [&str; 2], ns: i64, rest: &str) {
        let ns = BEGAN_NS + ns - self.base_ns;
        let place = format!(r#""pid": {pid}, "tid": {tid}, "ts": {}.{:03}"#, ns / US, ns % US);
        self.events.push(format!(r#"{{"ph": "{phase}", "cat": "{category}", "name": "{name}", {place}{rest}}}"#));
    }

    fn slice(&mut self, names: [&str; 2], row: [&str; 2], ns: std::ops::Range<i64>) {
        let (whole, rest) = ((ns.end - ns.start) / US, (ns.end - ns.start) % US);
        let args = r#""args": {"External id": 4, "Input Dims": [[8, 64], []]}"#;
        self.event('X', names, row, ns.start, &format!(r#", "dur": {whole}.{rest:03}, {args}"#));
    }

    fn operator(&mut self, name: &str, ns: std::ops::Range<i64>) {
        self.slice(["cpu_op", name], [PID, "1"], ns);
    }

    fn text(&self, before: &str, after: &str) -> String {
        format!("{{\"schemaVersion\": 1, {before}\"traceEvents\": [\n{}\n]{after}}}", self.events.join(",\n"))
    }

    fn save(&self, path: &Path, host: &str) {
        let header = format!(r#""host_name": "{host}", "baseTimeNanoseconds": {}, "#, self.base_ns);
        fs::write(path, self.text(&header, "")).unwrap();
    }
}

fn profile(base_ns: i64) -> Torch {
    let (mut torch, stream) = (Torch::new(base_ns), ["0", "7"]);
    torch.slice(["Trace", "PyTorch Profiler (0)"], [r#""Spans""#, r#""PyTorch Profiler""#], -5000 * US..1950 * US);
    torch.event('i', ["", "Record Window End"], [r#""""#, r#""""#], 1950 * US, r#", "s": "g""#);
    torch.slice(["user_annotation", "ProfilerStep#1"], [PID, "1"], 800 * US..1800 * US);
    for (id, at) in [(1, 0), (2, 1000 * US)] {
        // A child that ties with its parent, and comes before it.
        torch.operator("aten::t", at + 250 * US + 123..at + 260 * US);
        torch.operator("aten::linear", at + 250 * US + 123..at + 400 * US + 456);
        torch.event('f', ["ac2g", "ac2g"], stream, at + 500 * US, &format!(r#", "id": {id}, "bp": "e""#));
        torch.slice(["kernel", "gemm"], stream, at + 500 * US..at + 700 * US);
        torch.slice(["cuda_runtime", "cudaLaunchKernel"], [PID, r#""1""#], at + 300 * US..at + 400 * US + 456);
        torch.event('s', ["ac2g", "ac2g"], [PID, "1"], at + 300 * US, &format!(r#", "id": {id}"#));
        torch.event('f', ["ac2g", "ac2g"], [PID, "1"], at + 250 * US + 123, r#", "id": 9, "bp": "e""#);
    }
    // It has the very edges of our span.
    torch.event('B', ["python_function", "run"], [PID, "1"], 1200 * US, "");
    torch.event('E', ["python_function", "run"], [PID, "1"], 1600 * US, "");
    torch.event('C', ["", "memory"], [PID, "1"], 1500 * US, r#", "args": {"bytes": 12}"#);
    torch.event('M', ["", "process_labels"], ["0", "0"], 0, r#", "args": {"labels": "GPU 0"}"#);
    torch.event('M', ["", "process_name"], ["0", "0"], 0, r#", "args": {"name": "python"}"#);
    torch.event('M', ["", "thread_name"], stream, 0, r#", "args": {"name": "stream 7 "}"#);
    torch
}

const OUTLINE: &str = "\
GPU 0 stream 7:
  gemm
  gemm
Spans PyTorch Profiler:
  PyTorch Profiler (0)
main overlapping #1:
  ProfilerStep#1
main:
  decode
    forward
      aten::linear
        aten::t
        cudaLaunchKernel
  decode
    forward
      run
        aten::linear
          aten::t
          cudaLaunchKernel
profiler:
  Record Window End
";

fn merged(home: &Path, arguments: &[&str]) -> (Trace, String) {
    let run = tickline(home, &[&["export", "-o", "merged.json"], arguments].concat()).succeeded();
    (Trace::load(&home.join("merged.json")), run.complaints().join("\n"))
}

#[test]
fn operators_nest_under_our_spans_and_kernels_get_their_arrows() {
    let home = capture(2);
    profile(BASE_NS).save(&home.path().join("torch.json"), "pod");
    let trace = export_both(home.path(), &["--with", "torch.json"]);
    assert_eq!(trace.outline(), OUTLINE);
    assert!(trace.events.iter().all(|event| event.pid.to_string() == PID));
    let since_began = |ns| (trace.base_time_nanoseconds + ns) as i64 - BEGAN_NS;
    let (linear, profiler) = (trace.all("aten::linear")[0], trace.one("PyTorch Profiler (0)"));
    let forward = trace.all("forward")[0];
    assert_eq!(
        [linear.start_ns(), linear.end_ns(), profiler.start_ns(), forward.start_ns()].map(since_began),
        [250_123, 400_456, -5_000_000, 200_000]
    );
    assert_eq!(
        (&*linear.cat, linear.fields()),
        ("cpu_op", serde_json::json!({"External id": 4, "Input Dims": "[[8,64],[]]"}))
    );
    assert_eq!(trace.all("memory")[0].args["value"], 12.0);
    for (phase, name) in [('s', "cudaLaunchKernel"), ('f', "gemm")] {
        let ends = trace.events.iter().filter(|event| event.ph == phase);
        assert!(ends.map(|end| (end.tid, end.ts)).eq(trace.all(name).iter().map(|slice| (slice.tid, slice.ts))));
    }

    let cut = export_both(home.path(), &["--with", "torch.json", "--from", "1270us", "--to", "1450us"]);
    let names = cut.by_track().remove(&(77, 1)).unwrap().into_iter().map(|(_, slice)| slice.name.clone());
    assert!(
        names.eq(["decode", "forward", "ProfilerStep#1", "run", "aten::linear", "cudaLaunchKernel"]),
        "{}",
        cut.outline()
    );
    assert_eq!(cut.one("aten::linear").args["unclipped_us"], 150.333);
    assert!(cut.events.iter().all(|event| event.ph != 's' && event.name != "gemm"));
}

#[test]
fn the_base_may_stand_anywhere_or_nowhere_and_the_file_may_be_gzip() {
    let home = capture(2);
    let base_last = profile(BASE_NS).text("", &format!(r#", "baseTimeNanoseconds": {BASE_NS}"#));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(base_last.as_bytes()).unwrap();
    let of_viztracer =
        profile(BASE_NS).text("", &format!(r#", "viztracer_metadata": {{"baseTimeNanoseconds": {BASE_NS}}}"#));
    let bare_list = format!("[{}]", profile(0).events.join(","));
    for bytes in [
        base_last.into(),
        of_viztracer.into(),
        packed.finish().unwrap(),
        profile(0).text("", "").into(),
        bare_list.into(),
    ] {
        fs::write(home.path().join("torch"), bytes).unwrap();
        let (trace, complaints) = merged(home.path(), &["--with", "torch"]);
        assert_eq!((&*trace.outline(), &*complaints), (OUTLINE, ""));
        assert_eq!(trace.all("aten::linear")[0].start_ns() - trace.all("forward")[0].start_ns(), 50_123);
    }
}

#[test]
fn each_trace_goes_to_the_process_with_its_pid_and_host() {
    let home = capture(2);
    let mut other = Script::new();
    other.host = "other";
    let site = other.site(SiteKind::Span, "elsewhere");
    other.span(site, 0..2 * MS, &[]);
    other.save(&home.path().join("tickline-out/other"), PID.parse().unwrap());
    for (host, base_ns) in [("pod", BASE_NS), ("other", 0), ("unknown", BASE_NS)] {
        let mut torch = Torch::new(base_ns);
        torch.operator(host, 300 * US..400 * US);
        torch.save(&home.path().join(host), host);
    }
    let (trace, complaints) = merged(home.path(), &["--with=pod", "--with=other", "--with=unknown", "--with=pod"]);
    let expected = "main:\n  decode\n    forward\n      pod\n        pod\n  decode\n    forward\n\
                    main:\n  elsewhere\n    other\nthread:\n  unknown\n";
    assert_eq!(trace.outline(), expected);
    assert!(
        complaints.contains("unknown: its pid and host") && complaints.matches("warning").count() == 1,
        "{complaints}"
    );
}

#[test]
fn a_trace_too_long_to_sort_at_once_nests_all_the_same() {
    const STEPS: i64 = 1000;
    let (home, mut torch) = (capture(STEPS as u64), Torch::new(BASE_NS));
    // Kineto writes one kind of event after another. These are some 20 MiB of them.
    for (name, margin) in [("inner", 200), ("outer", 0)] {
        for at in (0..STEPS).flat_map(|step| (0..50).map(move |index| (step * 1000 + 300 + index) * US)) {
            torch.operator(&format!("{name}{:100}", ""), at + margin..at + 800 - margin);
        }
    }
    torch.save(&home.path().join("torch.json"), "pod");
    let (trace, _) = merged(home.path(), &["--with", "torch.json"]);
    let thread = trace.by_track().remove(&(77, 1)).unwrap();
    assert!(thread.iter().all(|(depth, slice)| ["decode", "forward", "outer", "inner"][*depth] == slice.name.trim()));
    assert_eq!(thread.len() as i64, STEPS * 102);
}

#[test]
fn a_bad_event_costs_only_itself() {
    let home = capture(2);
    let faults: [&[u8]; 9] = [
        br#""args": {"rate": inf}"#,
        br#""args": {"rate": -nan, "list": [{"a": 1}, {"b": 2}]}"#,
        b"\"args\": {\"text\": \"\xff\"}",
        b"\"args\": {\"text\": \"\x01\"}",
        br#""args": {"path": "C:\cuda"}"#,
        br#""args": {"call": "run({"a": 1})"}"#,
        br#""args": {"text": "no end}"#,
        br#""args": {"empty": }"#,
        br#""args": 7"#,
    ];
    // The first and the last are bad, and so are two in a row. The base comes after them, and the text is longer than a read.
    const COUNT: i64 = 3000;
    let is_bad = |index| [0, 1000, 1001, COUNT - 1].contains(&index);
    for (fault, separator) in faults.into_iter().zip([",\n", ", "].into_iter().cycle()) {
        let mut text = br#"{"traceName": "C:\traces", "traceEvents": ["#.to_vec();
        for index in 0..COUNT {
            let ts = (BEGAN_NS - BASE_NS) / US + 300 + index / 20;
            let before = if index == 0 { "" } else { separator };
            write!(text, r#"{before}{{"ph": "X", "dur": 0.5, "cat": "cpu_op", "name": "op", "pid": {PID}, "tid": 1, "ts": {ts}, "#)
                .unwrap();
            text.extend(if is_bad(index) { fault } else { br#""args": {"rate": 1}"# });
            text.push(b'}');
        }
        write!(text, r#"], "baseTimeNanoseconds": {BASE_NS}}}"#).unwrap();
        fs::write(home.path().join("torch.json"), text).unwrap();
        let (trace, complaints) = merged(home.path(), &["--with", "torch.json"]);
        assert_eq!(trace.all("op").len() as i64, COUNT - 4, "{}", fault.escape_ascii());
        assert!(complaints.lines().count() == 1 && complaints.contains(": 4 events are left out"), "{complaints}");
        assert!(complaints.ends_with("the first is at byte 43"), "{complaints}");
    }
}

#[test]
fn a_flow_keeps_all_its_ends_and_steps() {
    let (home, mut torch, stream) = (capture(2), Torch::new(BASE_NS), ["0", "7"]);
    let mut point = |phase, id, name, row, us: i64| {
        torch.slice([if row == stream { "kernel" } else { "cuda_runtime" }, name], row, us * US..(us + 5) * US);
        torch.event(phase, ["ac2g", "ac2g"], row, us * US, &format!(r#", "id": {id}, "bp": "e""#));
    };
    point('f', 1, "early", stream, 290);
    point('s', 1, "launch", [PID, "1"], 300);
    point('f', 1, "first", stream, 310);
    point('f', 1, "second", stream, 320);
    point('s', 1, "again", [PID, "1"], 400);
    point('t', 1, "middle", stream, 410);
    point('f', 1, "last", stream, 420);
    torch.save(&home.path().join("torch.json"), "pod");
    let (trace, _) = merged(home.path(), &["--with", "torch.json"]);
    let ends = |phase| {
        let slice_at = |ts| trace.slices().find(|slice| slice.ts == ts).unwrap().name.as_str();
        trace.events.iter().filter(|event| event.ph == phase).map(|end| slice_at(end.ts)).collect::<Vec<_>>()
    };
    assert_eq!(ends('s'), ["early", "launch", "launch", "again", "middle"]);
    assert_eq!(ends('f'), ["launch", "first", "second", "middle", "last"]);
}

#[test]
fn a_damaged_trace_is_merged_up_to_the_damage_and_a_useless_one_is_refused() {
    let (home, mut torch) = (capture(2), Torch::new(BASE_NS));
    let path = home.path().join("torch.json");
    torch.operator("kept", 300 * US..400 * US);
    torch.event('b', ["async", "not drawn"], [PID, "1"], 0, "");
    torch.operator("cut off", 1300 * US..1400 * US);
    torch.save(&path, "pod");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, &text[..text.len() - 30]).unwrap();
    let (trace, complaints) = merged(home.path(), &["--with", "torch.json"]);
    assert_eq!(trace.names(), "decode forward kept decode forward");
    assert!(complaints.contains("the rest of this file is left out") && complaints.contains(": 1 events are left out"));

    for (text, complaint) in [
        (torch.text("", ""), "none of its events lies in the time of the captures"),
        ("{}".into(), "it has no trace events"),
        ("PK".into(), "it has no trace events"),
    ] {
        fs::write(&path, text).unwrap();
        let run = tickline(home.path(), &["export", "--with", "torch.json"]);
        assert!(!run.status.success() && run.stderr.contains(&format!("torch.json: {complaint}")), "{}", run.stderr);
    }
}
