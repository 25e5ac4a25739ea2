//! Traces in the real viewers.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tickline::{counter, event, span, then};

use crate::support::{ON, Program, Running, Trace, bare_command, example, has, repository, works};

pub(crate) fn viewer_check(trace: &Trace, command: &str, extra: &[&str]) -> Value {
    check_file(&trace.path, command, extra)
}

pub(crate) fn has_browser() -> bool {
    has("Node.js", works(&["node", "--version"]))
        && has("Chromium", std::env::var_os("CHROMIUM").is_some() || works(&["chromium", "--version"]))
}

pub(crate) fn check_file(path: &Path, command: &str, extra: &[&str]) -> Value {
    let output =
        Command::new(repository().join(".ci/viewer-check")).arg(command).arg(path).args(extra).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_str(&said).unwrap()
}

/// Each viewer opens the trace without a complaint, and keeps as many slices as it has.
pub(crate) fn assert_opens_everywhere(trace: &Trace) {
    if !has("Node.js", works(&["node", "--version"])) {
        return;
    }
    let count = |phase| trace.events.iter().filter(|event| event.ph == phase).count();
    let frames = trace.stacks().slices().count();
    let (spans, slices) = (count('X') + frames, trace.slices().count() + frames);
    let perfetto = viewer_check(trace, "stats", &["--strict"]);
    assert_eq!([&perfetto["slices"], &perfetto["counters"], &perfetto["flows"]], [slices, count('C'), count('s')]);
    if has_browser() {
        let others = viewer_check(trace, "others", &[]);
        assert_eq!([&others["chrome_tracing"]["slices"], &others["chrome_tracing"]["flows"]], [slices, count('s')]);
        assert_eq!([&others["devtools"]["drawn"]["X"], &others["speedscope"]["slices"]], [spans, spans]);
    }
}

#[test]
fn the_example_server_gives_a_whole_trace() {
    let home = tempfile::tempdir().unwrap();
    let mut server = bare_command(example("server"), home.path());
    server.args(["--requests", "12", "--kv-blocks", "24"]);
    let run = Running::start(server).finish().succeeded();
    let trace = run.trace();
    let tokens: usize = run.stdout.split(' ').nth(4).unwrap().parse().unwrap();
    let steps = [trace.all("prefill"), trace.all("decode")].concat();
    assert_eq!(steps.iter().map(|step| step.args["batch_size"].as_u64().unwrap() as usize).sum::<usize>(), tokens);
    assert_eq!(
        [trace.all("completions").len(), trace.all("detokenize").len(), trace.all("forward").len()],
        [12, tokens, steps.len()]
    );
    assert!(!trace.all("preempt").is_empty() && trace.lost() == 0);
    assert_opens_everywhere(&trace);
}

const AWKWARD: [&str; 16] = [
    "",
    "ph",
    "say \"ph",
    "ends in \\",
    "\\\\",
    "\"}]}",
    "{{{",
    "line\nbreak\t\0\u{1b}[0m",
    "🦀 蟹 \u{2028}",
    "\\ud83e",
    "</script><img src=x>",
    "profilingType",
    "data",
    "name",
    "__proto__",
    "frame",
];

#[test]
fn awkward_text_numbers_and_overlaps_open_everywhere() {
    let reserved = include_str!("../../../tickline-timeline/src/chrome/devtools_names.txt");
    let program = Program::new(|_| {
        tickline::set_label("\"odd\" \\");
        for text in AWKWARD {
            let span = span!(text, text, nan = f64::NAN, huge = f64::MAX, tiny = f64::MIN_POSITIVE, big = u64::MAX);
            AWKWARD.into_iter().for_each(|key| span.record(key, text));
            event!(text, data = 1, infinite = f32::NEG_INFINITY);
            counter!(text, -1e300);
            drop(span!("detached", text).detach());
        }
        reserved.lines().for_each(|name| (span!(name, size = 1), event!(name)).1);
        counter!("not finite", f64::INFINITY);
        // Phases share their edges, and these overlap in every way.
        drop((0..1000).fold(span!("phase"), |phase, _| then!(phase, "phase")));
        let mut crossing: Vec<_> = (0..50).map(|index| span!("crossing", index)).collect();
        (0..50).for_each(|index| drop(crossing.remove(index * 7 % crossing.len())));
        crate::support::nest(1200);
        std::mem::forget(span!("unfinished"));
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.slices().count(), 3 * AWKWARD.len() + 2 * reserved.lines().count() + 1 + 1001 + 50 + 1200 + 1);
    for text in &AWKWARD[1..] {
        assert_eq!(trace.slices().find(|slice| slice.name == *text).unwrap().args["text"], *text);
    }
    assert_opens_everywhere(&trace);
}

#[test]
fn a_capture_without_spans_still_opens() {
    let program = Program::new(|_| counter!("alone", 1));
    assert_opens_everywhere(&program.run(&[ON]).trace());
}
