//! Recordings that are cut, damaged, rolled, old or no recordings at all.

use std::fs;

use tickline::span;
use tickline_timeline::{Capture, Outcome, Sink, Slice, Timeline};

use crate::support::{ON, Program, Trace, bytes_in, files, tickline};

#[test]
fn a_recording_cut_at_any_byte_gives_its_whole_chunks_and_a_warning() {
    struct Count(usize);
    impl Sink for Count {
        fn slice(&mut self, slice: &Slice<'_>) {
            self.0 += usize::from(slice.outcome == Outcome::Moment);
        }
    }
    let program = Program::new(|_| {
        let _open = span!("open");
        for index in 0..5 {
            tickline::event!("chunk", index);
            tickline::flush();
            crate::support::answer(files(".".as_ref(), ".tickline")[0].metadata().unwrap().len());
        }
    });
    let run = program.run(&[ON]);
    let chunk_ends: Vec<usize> = run.answers().iter().map(|length| length.parse().unwrap()).collect();
    let segment = &files(program.home.path(), ".tickline")[0];
    let whole = fs::read(segment).unwrap();

    let mut counts = Vec::new();
    for length in 0..=whole.len() {
        fs::write(segment, &whole[..length]).unwrap();
        let mut count = Count(0);
        match Capture::open(segment) {
            Ok(capture) => {
                let warnings = Timeline::new(vec![capture]).walk(&mut count, drop).unwrap().warnings;
                assert_eq!(warnings.len(), usize::from(length < whole.len()), "{length}: {warnings:?}");
            }
            Err(error) => assert!(error.to_string().contains("cut short") && length < chunk_ends[0], "{error}"),
        }
        counts.push(count.0);
    }
    assert!(counts.is_sorted());
    assert_eq!(chunk_ends.iter().map(|&end| counts[end]).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);

    fs::write(segment, &whole[..chunk_ends[2] + 9]).unwrap();
    let run = program.tickline(&["export"]).succeeded();
    assert!(run.stderr.contains("warning") && run.stderr.contains("cut short"));
    assert_eq!(run.trace().names(), "open chunk chunk chunk");
}

const SPANS: u64 = 6000;

/// About three segments' worth.
fn long_run() {
    let (outer, task, text) = (span!("outer", kept = 1), span!("task").detach(), "x".repeat(1000));
    outer.record("later", 2);
    for index in 0..SPANS {
        drop(span!("work", index, text));
        if index % 100 == 0 {
            tickline::flush();
        }
    }
    drop((task, outer));
}

fn assert_accounted_for(trace: &Trace, cause: &str) {
    assert_eq!(trace.all("work").len() as u64 + trace.lost(), SPANS);
    assert!(trace.one("lost").args["cause"].as_str().unwrap().contains(cause));
    assert_eq!(trace.all("work").last().unwrap().args["index"], SPANS - 1);
}

#[test]
fn a_capture_that_outgrows_the_disk_budget_keeps_its_newest_part_and_its_open_spans() {
    let program = Program::new(|_| long_run());
    let run = program.run(&[ON, ("TICKLINE_MAX_DISK", "2MiB"), ("TICKLINE_JSON", "0")]);
    assert!(run.stderr.contains("TICKLINE_MAX_DISK"));
    assert!(bytes_in(program.home.path()) <= 2 << 20);
    let trace = program.export(&[]);
    assert_accounted_for(&trace, "deleted");
    assert_eq!(trace.one("outer").fields(), serde_json::json!({"kept": 1, "later": 2}));
    assert_eq!(trace.one("task").fields(), serde_json::json!({}));
}

#[test]
fn damage_costs_only_the_rest_of_its_segment() {
    let program = Program::new(|_| long_run());
    program.run(&[ON]);
    let middle = &files(program.home.path(), ".tickline")[1];
    let mut bytes = fs::read(middle).unwrap();
    bytes[1 << 20] ^= 1;
    fs::write(middle, bytes).unwrap();

    let run = program.tickline(&["export"]).succeeded();
    assert!(run.stderr.contains("000001.tickline: damaged after byte"), "{}", run.stderr);
    let trace = run.trace();
    assert_accounted_for(&trace, "damaged");
    assert!(trace.lost() < 1300);
    assert_eq!(trace.all("outer").iter().map(|part| part.is_unfinished()).collect::<Vec<_>>(), [true, true]);
}

#[test]
fn what_is_no_recording_gets_a_clear_error() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("empty")).unwrap();
    fs::write(home.path().join("trace.json"), r#"{"traceEvents": []}"#).unwrap();
    fs::write(home.path().join("future"), b"TICKLINE\x63\0\0\0").unwrap();
    for (path, expected) in [
        ("trace.json", "trace.json: not a Tickline recording"),
        ("future", "format version 99"),
        ("empty", "no recording under empty"),
        ("missing", "cannot read missing"),
    ] {
        let run = tickline(home.path(), &["export", path]);
        assert!(run.status.code() == Some(1) && run.stderr.contains(expected), "{run:?}");
    }
}
