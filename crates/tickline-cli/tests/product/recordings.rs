//! Recordings that are cut, damaged, rolled, old or no recordings at all.

use std::fs;

use tickline::span;
use tickline_format::*;
use tickline_timeline::{Capture, Outcome, Sink, Slice, Timeline};

use crate::support::{ON, Program, Trace, bytes_in, clock_ns, files, tickline};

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

/// About six segments' worth.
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

/// What the walk gives of `work` spans and of tokens, with what it reports as lost.
#[derive(Default, Debug)]
struct Tally {
    work: Vec<u64>,
    tokens: u64,
    lost: u64,
}

impl Sink for Tally {
    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.name() == "work" && slice.outcome == Outcome::Ended {
            let (step, index) = (slice.step.unwrap().number, slice.fields().next().unwrap().1.as_f64().unwrap());
            assert_eq!((step, slice.batch.size), (index as u64, 8));
            self.work.push(step);
        }
    }

    fn tokens(&mut self, tokens: &tickline_timeline::Tokens<'_>) {
        let id = (0..8).find(|id| RequestKey::new(&format!("r{id}"), true) == tokens.key).unwrap();
        assert_eq!(tokens.count, id + 1, "a token went to the wrong request");
        self.tokens += 1;
    }
}

#[test]
fn damage_to_any_byte_costs_one_chunk_and_misleads_nothing() {
    const ROUNDS: u64 = 8;
    let program = Program::new(|_| {
        let requests: Vec<_> = (0..8).map(|id| tickline::Request::new(format!("r{id}"))).collect();
        for index in 0..ROUNDS {
            let step = tickline::step!("decode", index);
            span!("work", index).requests(&requests);
            for (request, count) in requests.iter().zip(1..) {
                request.tokens(count);
            }
            drop(step);
            tickline::flush();
        }
    });
    program.run(&[ON]);
    let segment = &files(program.home.path(), ".tickline")[0];
    let whole = fs::read(segment).unwrap();
    let mut costly = 0;
    // The first twelve say what kind of file it is.
    for place in 12..whole.len() {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x55;
        fs::write(segment, bytes).unwrap();
        let mut tally = Tally::default();
        let summary = Timeline::new(vec![Capture::open(segment).unwrap()]).walk(&mut tally, drop).unwrap();
        tally.lost = summary.lost.iter().map(|lost| lost.events).sum();
        let missing = ROUNDS - tally.work.len() as u64;
        assert!(missing <= 1 && tally.tokens >= 8 * (ROUNDS - 1), "{place}: {tally:?}");
        if missing == 1 {
            assert!(tally.lost >= 1 && summary.warnings[0].contains("damaged after byte"), "{place}: {summary:?}");
            costly += 1;
        }
    }
    assert!(costly > 100);
}

#[test]
fn a_hole_in_a_long_recording_is_counted_exactly() {
    let program = Program::new(|_| long_run());
    program.run(&[ON]);
    let middle = &files(program.home.path(), ".tickline")[1];
    let mut bytes = fs::read(middle).unwrap();
    bytes[1 << 19..][..4096].fill(0);
    fs::write(middle, bytes).unwrap();

    let run = program.tickline(&["export"]).succeeded();
    assert!(run.stderr.contains("000001.tickline: damaged after byte"), "{}", run.stderr);
    let trace = run.trace();
    assert_accounted_for(&trace, "damaged");
    assert!(trace.lost() <= 200 && trace.one("outer").is_unfinished());
}

#[test]
fn a_kind_of_record_from_a_later_release_is_passed_over() {
    let home = tempfile::tempdir().unwrap();
    let reading = Reading { ticks: 100, monotonic_ns: 100, wall_ns: 100 };
    let mut encoder = Encoder::new(ChunkHead { reading, ..ChunkHead::default() });
    let (name, domain, file) = (Some("work".into()), String::new(), String::new());
    encoder
        .push(0, &Record::Site(1, Box::new(Site { kind: SiteKind::Span, name, domain, file, line: 0, keys: vec![] })));
    encoder.push(0, &Record::Thread { number: 1, tid: 1, name: "main" });
    encoder.push(0, &Record::Begin { site: 1, fields: &[] });
    // After 5 ticks, four bytes of the kind 100. After 2 more, the span's end. Then the capture's, with a further field.
    let payload = [&encoder.finish()[12..], &[11, 0, 4, 100, 1, 2, 3], &[4], &[1, 0, 2, 13, 9]].concat();
    let bytes = [&segment_start(&Header::default())[..], &frame(&payload), &payload].concat();
    fs::write(home.path().join(segment_name(0)), bytes).unwrap();
    let report = crate::support::report(home.path(), &["."]);
    assert_eq!((&report["spans"][0]["total_ms"], &report["warnings"]), (&7e-6.into(), &serde_json::json!([])));
}

#[test]
fn a_token_in_a_batch_of_256_takes_at_most_four_bytes() {
    const STEPS: u64 = 1000;
    let program = Program::new(|_| {
        let mut ids = 0..;
        let mut arrive = || {
            let request = tickline::Request::new(format!("cmpl-{:032x}", ids.next().unwrap()));
            request.arrived(100);
            request.state("WAITING");
            request.state("RUNNING");
            request
        };
        // A new request takes the place of the one that ended, so the batch is in no order.
        let mut random = fastrand::Rng::with_seed(1);
        let mut batch: Vec<_> = (0..256).map(|_| arrive()).collect();
        for number in 0..STEPS {
            let step = tickline::step!("decode", number);
            step.requests(batch.iter().map(|request| request.in_decode(1)));
            for request in &mut batch {
                request.tokens(1);
                if random.u32(..200) == 0 {
                    std::mem::replace(request, arrive()).finished();
                }
            }
            // As many chunks as steps of 20 ms make.
            if number % 2 == 0 {
                tickline::flush();
            }
        }
    });
    program.run(&[ON, ("TICKLINE_JSON", "0")]);
    assert!(bytes_in(program.home.path()) <= 4 * 256 * STEPS, "{}", bytes_in(program.home.path()));
    let mut tokens = 0;
    for segment in files(program.home.path(), ".tickline") {
        let (mut segment, _) = Segment::open(fs::File::open(segment).unwrap()).unwrap();
        while let Some(chunk) = segment.next_chunk().unwrap() {
            let count = |_, record: Record<'_>| {
                tokens += u64::from(matches!(record, Record::Request(_, RequestEvent::Tokens(1))));
                Some(())
            };
            chunk.for_each(count).unwrap();
        }
    }
    assert_eq!(tokens, 256 * STEPS);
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

/// Makes every kind of record but a loss and a pause. `tests/recordings` keeps what each format version made of it;
/// `KEEP_RECORDING` names a file to which the test copies a new one.
#[inline(never)]
fn every_record() {
    use tickline::__private::bindings::enter_coroutine;
    use tickline::{Profiled, Request, Transfer, counter, event, profile_span, step};
    use tickline_device::{ClockPair, Device};
    use tracing::Instrument;
    use tracing_subscriber::prelude::*;
    #[profile_span]
    async fn polled() {}

    tracing_subscriber::registry().with(tickline::layer()).init();
    tickline::set_label("fixture");
    let (request, _whole) =
        (Request::new("cmpl-1"), span!("whole", signed = -1, real = 0.5, single = 0.5_f32, truth = true));
    request.arrived_ago(3, std::time::Duration::ZERO);
    request.record("tenant", "a");
    tickline::__private::bindings::warn("a hook is missing", false);
    request.state("RUNNING");
    for number in 1..=3 {
        let step = step!("decode", number);
        step.requests([request.in_decode(1)]);
        let (first, second) = (span!(domain: "KVCache", "first"), span!(format!("second {number}")));
        second.record("text", "é");
        drop((first, second));
        crate::support::sleep_ms(if number == 3 { 400 } else { 0 });
        request.tokens(2);
    }
    request.finished();
    counter!("free", 5);
    std::thread::Builder::new().name("worker".into()).spawn(|| event!("event")).unwrap().join().unwrap();
    drop(span!("detached").detach());
    let futures = polled().in_span(span!("wrapped")).instrument(tracing::info_span!("traced"));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(futures);

    enter_coroutine(2);
    let suspended = span!("suspended");
    enter_coroutine(0);
    drop(suspended);

    let (device, launching) = (Device::new("npu"), span!("launching"));
    let (launch, now) = (device.launch(&launching, 0).unwrap(), clock_ns(libc::CLOCK_MONOTONIC) as u64);
    drop(launching);
    device.clock(ClockPair { before_ns: now, device_ns: 0, after_ns: now });
    crate::support::sleep_ms(5);
    let later = clock_ns(libc::CLOCK_MONOTONIC) as u64;
    device.clock(ClockPair { before_ns: later, device_ns: later - now, after_ns: later });
    device.ran(launch, 1_000_000, 3_000_000);

    let transfer = Transfer::new();
    drop(transfer.send(2048, 512));
    drop(transfer.receive());
}

#[test]
fn recordings_of_every_format_version_open_whole() {
    let program = Program::new(|_| every_record());
    program.run(&[ON, ("TICKLINE_EVERY_STEPS", "2"), ("TICKLINE_SLOW", "decode>300ms")]);
    if let Ok(copy) = std::env::var("KEEP_RECORDING") {
        fs::copy(&files(program.home.path(), ".tickline")[0], copy).unwrap();
    }
    let fixture = |version| format!("{}/tests/recordings/v{version}", env!("CARGO_MANIFEST_DIR"));
    for folder in ["tickline-out".to_owned()].into_iter().chain((1..=tickline_format::VERSION).map(fixture)) {
        let trace = program.export(&[&folder]);
        let expected = [
            "detached #1:\n  detached\n",
            "main:\n  whole\n    decode\n    decode\n      second 2\n    decode\n      second 3\n",
            "    launching\n    send\n    receive\n",
            "npu stream 0 #1:\n  launching\n",
            "overlapping #1:\n  first\n  first\n",
            "requests #1:\n  cmpl-1\n    RUNNING\n      first token\n",
            "suspended #1:\n  suspended\n",
            "tickline #1:\n  incident\n",
            "traced #1:\n  traced\n    wrapped\n      polled\n",
            "worker:\n  event\n",
        ];
        assert_eq!(trace.outline(), expected.concat(), "{folder}");
        let mut fields = trace.one("whole").fields();
        assert!(fields.as_object_mut().unwrap().remove("device_wait_us").is_some());
        assert_eq!(fields, serde_json::json!({"signed": -1, "real": 0.5, "single": 0.5, "truth": true}));
        assert_eq!([&trace.one("second 3").args["text"], &trace.one("process_name").args["name"]], ["é", "fixture"]);
        let slow = trace.all("decode")[2];
        assert!(
            slow.dur >= 400e3
                && slow.args["kept"] == true
                && slow.args["requests"][0] == "cmpl-1"
                && slow.args["cpu_us"].is_number()
        );
        assert!(!folder.ends_with("v2") || trace.stacks().names().contains("recordings::every_record"));
        assert_eq!(crate::report::report(program.home.path(), &[&folder])["serving"]["total_output_tokens"], 6);
    }
}

/// `figures.json` holds what the release that made each recording reported of it.
#[test]
fn recordings_of_every_format_version_give_the_figures_that_they_gave() {
    for version in 1..=tickline_format::VERSION {
        let folder = crate::support::repository().join(format!("crates/tickline-cli/tests/recordings/v{version}"));
        let then: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("figures.json")).unwrap()).unwrap();
        let now = crate::support::report(&folder, &["."]);
        let rows = |report: &serde_json::Value| {
            let spans = report["spans"].as_array().unwrap();
            spans.iter().chain([&report["serving"]]).cloned().collect::<Vec<_>>()
        };
        assert_eq!(rows(&now).len(), rows(&then).len());
        for (now, then) in rows(&now).iter().zip(rows(&then)) {
            for (key, value) in then.as_object().unwrap() {
                assert_eq!(&now[key], value, "{key} of {then}");
            }
        }
    }
}
