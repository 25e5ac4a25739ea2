//! Slow steps, incidents, and what a step's thread used.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tickline::{Profiled, counter, event, span, step};

use crate::report::{report, rows};
use crate::support::{ON, Program, Running, Trace, bare_command, bytes_in, example, files, obey, sleep_ms};
use crate::viewers::assert_opens_everywhere;

const THINLY: (&str, &str) = ("TICKLINE_EVERY_STEPS", "1000000");

fn numbers(trace: &Trace, name: &str) -> Vec<u64> {
    trace.all(name).iter().map(|slice| slice.args["number"].as_u64().unwrap()).collect()
}

#[test]
fn a_slow_step_escapes_sampling_with_all_that_it_covers() {
    use tracing_subscriber::prelude::*;
    let program = Program::new(|_| {
        tracing_subscriber::registry().with(tickline::layer()).init();
        for number in 1..=5 {
            let step = step!("decode", number);
            counter!("always", number);
            let outer = span!("outer", number);
            tracing::info_span!("traced").in_scope(|| event!("event"));
            let (handle, handed) = (step.handle(), span!("handed").detach());
            let work = move || {
                (handle.enter(), drop(handed), span!("worker", number), sleep_ms(if number == 3 { 400 } else { 0 })).3
            };
            std::thread::Builder::new().name("worker".into()).spawn(work).unwrap().join().unwrap();
            outer.record("late", true);
        }
    });
    let run = program.run(&[THINLY, ("TICKLINE_SLOW", "decode>300ms")]);
    let trace = run.trace();
    let main = "main:\n  decode\n  decode\n  decode\n    outer\n      traced\n        event\n  decode\n  decode\n";
    assert_eq!(trace.outline(), format!("handed #1:\n  handed\n{main}tickline #1:\n  incident\nworker:\n  worker\n"));
    assert_eq!((numbers(&trace, "outer"), numbers(&trace, "worker"), trace.all("always").len()), (vec![3], vec![3], 6));
    assert_eq!([&trace.one("outer").args["late"], &trace.all("decode")[2].args["slow"]], [true, true]);

    let incidents = run.incidents();
    assert!(incidents.len() == 1 && incidents[0].outline() == trace.outline());
    assert!(incidents[0].one("incident").args["cause"].as_str().unwrap().starts_with("decode 3 took 4"));
    assert_eq!(rows(&report(program.home.path(), &[]))["outer"]["in_slow_steps"], true);
}

#[test]
fn a_slow_span_keeps_its_step_and_a_slow_future_does_too() {
    let program = Program::new(|_| {
        let pause = |number, slow| sleep_ms(if number == slow { 200 } else { 0 });
        for number in 1..=3 {
            let _step = step!("sync", number);
            drop(span!("before", number));
            (span!("sample", number), pause(number, 2)).1;
            drop(span!("after", number));
        }
        let task = |number| async move {
            (tokio::task::yield_now().in_span(span!("awaited", number)).await, pause(number, 3)).1
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        (1..=4).for_each(|number| runtime.block_on(task(number).in_span(step!("task", number))));
    });
    let run = program.run(&[THINLY, ("TICKLINE_SLOW", "SAMPLE > 150ms, task>0.15s, snyc>1s")]);
    let trace = run.trace();
    assert!(run.stderr.contains("TICKLINE_SLOW names snyc, which no recorded span had"));
    assert_eq!(["before", "sample", "after", "awaited"].map(|name| numbers(&trace, name)), [[2], [2], [2], [3]]);
    assert!(trace.outline().contains("  task\n    awaited\n"));
}

#[test]
fn auto_learns_what_is_usual_for_each_name() {
    let program = Program::new(|_| {
        for number in 1..=120 {
            let (name, ms) =
                if number % 2 == 0 { ("long", 20) } else { ("short", if number == 101 { 200 } else { 0 }) };
            (step!(name, number), span!(format!("in {name}"), number), sleep_ms(ms)).2;
        }
    });
    let trace = program.run(&[THINLY, ("TICKLINE_SLOW", "auto")]).trace();
    // A busy machine makes a few more steps slow.
    assert!(
        numbers(&trace, "in short").contains(&101) && trace.all("in short").len() + trace.all("in long").len() < 25
    );
}

#[test]
fn steps_that_auto_finds_a_little_slow_leave_the_burst_of_incidents_to_worse_ones() {
    let program = Program::new(|_| {
        for number in 1..=110 {
            (step!("decode", number), sleep_ms(if number > 20 && number % 8 == 0 { 85 } else { 50 })).1;
        }
    });
    let run = program.run(&[THINLY, ("TICKLINE_SLOW", "auto")]);
    let saved = program.saved_incidents();
    // The first, and the one that still waits at the end. A busy machine may add worse ones.
    let mild = saved.iter().filter(|(_, _, severity)| *severity < 2.0).count();
    assert!(!saved.is_empty() && mild <= 2, "{}", run.stderr);
}

#[test]
fn a_hang_is_written_and_saved_while_it_lasts() {
    let program = Program::new(|_| {
        let (_step, _outer) = (step!("decode", 7), span!("sample"));
        drop(span!("done"));
        obey(|_| {});
    });
    let running = program.start(&[THINLY, ("TICKLINE_SLOW", "decode>20ms")]);
    running.await_log("incident: decode 7 is still open after", 1);
    running.signal(libc::SIGKILL);
    let expected = "main:\n  decode…\n    sample…\n      done\ntickline #1:\n  incident\n";
    assert_eq!(
        (running.finish().incidents()[0].outline().as_str(), program.export(&[]).outline().as_str()),
        (expected, expected)
    );
}

#[test]
fn a_panic_keeps_the_step_that_it_happened_in() {
    let program = Program::new(|_| {
        let step = |number| (step!("decode", number), span!("sample", number), assert_ne!(number, 2)).2;
        (1..=3).for_each(|number| _ = std::panic::catch_unwind(|| step(number)));
    });
    let incident = program.run(&[THINLY, ("TICKLINE_SLOW", "decode>1h")]).incidents().remove(0);
    assert_eq!(numbers(&incident, "sample"), [2]);
}

#[test]
fn an_incident_is_saved_before_its_cause_rolls_away() {
    let program = Program::new(|_| {
        (step!("decode", 1), sleep_ms(100)).1;
        for _ in 0..40 {
            (0..100).for_each(|_| drop(span!("filler", text = "x".repeat(1000))));
            sleep_ms(20);
        }
    });
    let run = program.run(&[("TICKLINE_SLOW", "decode>50ms"), ("TICKLINE_MAX_DISK", "3MiB")]);
    assert_eq!((run.incidents()[0].all("decode").len(), program.export(&[]).all("decode").len()), (1, 0));
}

#[test]
fn incidents_are_limited_keep_the_worst_and_outlive_rolling() {
    let program = Program::new(|_| {
        for (number, ms) in [(0, 30), (1, 300), (2, 30)] {
            (step!("decode", number), sleep_ms(ms)).1;
        }
        sleep_ms(1500);
        for _ in 0..50 {
            (0..100).for_each(|_| drop(span!("filler", text = "x".repeat(1000))));
            tickline::flush();
        }
        for index in 0..50 {
            tickline::snapshot(&format!("number {index}"));
            tickline::flush();
        }
    });
    let run = program.run(&[("TICKLINE_SLOW", "decode>20ms"), ("TICKLINE_MAX_DISK", "4MiB"), ("TICKLINE_JSON", "0")]);
    let causes: Vec<_> = run
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("tickline: incident: ")?.split([';', '.']).next())
        .collect();
    assert!(causes[0].starts_with("decode 1 took 3"), "{causes:?}");
    assert_eq!(causes[1..], [0, 1, 2, 3, 4, 49].map(|index| format!("snapshot: number {index}")));
    assert!(program.export(&[]).all("decode").is_empty());
    // Its trace has made way for the recording, and is made again.
    let slow = run.stderr.lines().find_map(|line| line.split_once("; saved ")?.1.strip_suffix("chrome_tracing.json"));
    assert_eq!(program.export(&[slow.unwrap()]).all("decode").len(), 3);
}

#[test]
fn an_incident_in_a_dense_capture_stays_small_and_holds_its_cause() {
    let program = Program::new(|_| {
        let dense = || (0..20).for_each(|_| ((0..20_000).for_each(|_| drop(span!("dense"))), tickline::flush()).1);
        dense();
        {
            let _step = step!("decode", 1);
            let _culprit = span!("culprit");
            sleep_ms(100);
        }
        dense();
        tickline::stop();
        assert!(crate::support::eventually(tickline::try_flush));
    });
    let incident = program.run(&[("TICKLINE_SLOW", "decode>50ms"), ("TICKLINE_JSON", "0")]).incidents().remove(0);
    assert!(incident.path.metadata().unwrap().len() <= 8 << 20);
    let (dense, cause, culprit) = (incident.all("dense").len(), incident.one("incident"), incident.one("culprit"));
    assert!(dense > 1000, "only {dense} spans around the cause");
    assert!(cause.dur >= culprit.dur, "{cause:?} does not cover {culprit:?}");
}

#[test]
fn a_step_knows_whether_it_computed_slept_or_faulted() {
    let program = Program::new(|_| {
        let compute = || {
            let until = Instant::now() + Duration::from_millis(300);
            while Instant::now() < until {}
        };
        (step!("computes", 0), compute()).1;
        // So many short steps use up the readings that a thread may take.
        (0..20_000).for_each(|number| drop(step!("short", number)));
        (step!("sleeps", 0), (0..5).for_each(|_| sleep_ms(50))).1;
        (step!("faults", 0), drop(black_box(vec![1_u8; 64 << 20]))).1;
    });
    let trace = program.run(&[ON]).trace();
    let figure = |step, key: &str| trace.one(step).args[key].as_f64().unwrap();
    assert!(figure("computes", "cpu_us") > 10.0 * figure("sleeps", "cpu_us"));
    assert!(
        figure("sleeps", "voluntary_switches") >= 5.0
            && figure("faults", "minor_faults") >= 32.0 + figure("sleeps", "minor_faults")
    );
    let metered = trace.all("short").iter().filter(|step| step.args.contains_key("cpu_us")).count();
    assert!((1..10_000).contains(&metered), "{metered}");
    let has_wait = trace.events.iter().any(|event| event.name.starts_with("run-queue wait, ms: main"));
    assert_ne!(has_wait, trace.other_data["unavailable"].as_str().is_some_and(|names| names.contains("run-queue")));
}

#[test]
fn the_rare_spike_example_keeps_every_spike_in_a_fifth_of_the_room() {
    let program = example("rare_spike");
    let run = |every| {
        let home = tempfile::tempdir().unwrap();
        let mut command = bare_command(&program, home.path());
        command.env("TICKLINE_EVERY_STEPS", every).env("TICKLINE_JSON", if every == "1" { "0" } else { "1" });
        let run = Running::start(command).finish().succeeded();
        (files(home.path(), ".tickline").iter().map(|segment| bytes_in(segment)).sum::<u64>(), run, home)
    };
    let ((sampled_bytes, sampled, home), (whole_bytes, ..)) = (run("16"), run("1"));
    let trace = sampled.trace();
    assert_eq!((trace.all("decode").len(), sampled.stdout.lines().count()), (5000, 5));
    assert_eq!(trace.outline().matches("      mlp\n    compact_prefix_cache\n").count(), 5);
    // On a busy machine other steps are slow too, and are rightly kept.
    let kept = trace.all("decode").iter().filter(|step| step.args.contains_key("kept")).count() as u64;
    assert!(5 * (sampled_bytes - (kept - 5) * whole_bytes / 5000) <= whole_bytes, "{sampled_bytes} of {whole_bytes}");
    let report = report(home.path(), &[]);
    let forward = report["spans"].as_array().unwrap().iter().filter(|row| row["name"] == "forward");
    assert_eq!(
        forward
            .map(|row| (row["in_slow_steps"] == true, row["count"].as_u64().unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>(),
        [(false, 313), (true, kept)].into()
    );
    assert_opens_everywhere(&sampled.incidents()[0]);
}
