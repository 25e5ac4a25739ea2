//! What the environment and the API switch on.

use tickline::{counter, event, span, step};

use crate::support::{ON, Program, answer, files, obey, own_threads, repository, sleep_ms};

pub(crate) fn one_of_each() {
    let _step = step!(domain: "BatchSchedule", "step", 0);
    drop(span!("plain"));
    drop(span!(domain: "KVCache", "swap"));
    drop(span!(domain: "KVCache", level: Detail, "copy-block"));
    drop(span!(domain: "tower_http::trace", level: Core, "route"));
    event!(level: Verbose, "noise");
    drop(span!(std::hint::black_box("run time")));
}

#[test]
fn the_most_specific_gate_wins() {
    let program = Program::new(|_| one_of_each());
    for (settings, expected) in [
        ("TICKLINE=Yes", "step plain swap route run time"),
        ("TICKLINE=1 TICKLINE_LEVEL=L0", "step route"),
        ("TICKLINE=1 TICKLINE_LEVEL=detail", "step plain swap copy-block route run time"),
        ("TICKLINE=1 TICKLINE_VERBOSE=1", "step plain swap copy-block route noise run time"),
        ("TICKLINE_DOMAIN_KVCACHE=1", "step swap"),
        ("TICKLINE=0 TICKLINE_DOMAIN_kvcache=on", "step swap"),
        ("TICKLINE=1 TICKLINE_DOMAIN_KVCACHE=0 TICKLINE_DOMAIN_BATCHSCHEDULE=0", "step plain route run time"),
        ("TICKLINE=1 TICKLINE_DOMAIN_KVCACHE=0 TICKLINE_SPAN_COPY_BLOCK=1", "step plain copy-block route run time"),
        ("TICKLINE_DOMAIN_TOWER_HTTP=1 TICKLINE_DOMAIN_KV=1", "step route"),
        ("TICKLINE_DOMAIN_TOWER_HTTP=1 TICKLINE_DOMAIN_TOWER_HTTP__TRACE=0", "step"),
        ("TICKLINE_SPAN_RUN_TIME=1", "step run time"),
        ("TICKLINE=1 TICKLINE_SPAN_RUN_TIME=0 TICKLINE_SPAN_PLAIN=no", "step swap route"),
    ] {
        let settings: Vec<_> = settings.split(' ').map(|pair| pair.split_once('=').unwrap()).collect();
        let run = program.run(&settings);
        assert_eq!((run.trace().names().as_str(), run.complaints()), (expected, vec![]), "{settings:?}");
    }
}

#[test]
fn with_nothing_set_there_is_no_thread_and_no_file() {
    let program = Program::new(|_| {
        one_of_each();
        tickline::flush();
        answer(own_threads().len());
    });
    for (settings, threads) in [(&[][..], "0"), (&[("TICKLINE", "off")], "0"), (&[("TICKLINE_SPAN_PLAIN", "0")], "0")] {
        let run = program.run(settings);
        assert_eq!((run.answers(), run.stderr.as_str()), (vec![threads], ""));
        assert_eq!(program.home.path().read_dir().unwrap().count(), 0);
    }
    let run = program.run(&[("TICKLINE", "standby")]);
    assert_eq!((run.answers(), run.stderr.as_str()), (vec!["2"], ""));
}

#[test]
fn nonsense_gets_one_line_that_says_what_is_accepted() {
    let program = Program::new(|_| one_of_each());
    for (name, value, expected) in [
        ("TICKLINE_LEVEL", "loud", "TICKLINE_LEVEL: ignoring \"loud\"; expected L0, L1"),
        ("TICKLINE_EVERY_STEPS", "0", "expected a whole number from 1"),
        ("TICKLINE_MAX_MEMORY", "64", "expected a size from 1MiB"),
        ("TICKLINE_DOMAIN_KVCACHE", "\u{1b}[2J", "TICKLINE_DOMAIN_KVCACHE: ignoring \"\\u{1b}[2J\"; expected 1, true"),
        ("TICKLINE_DIR", "${UNSET}/out", "expected a path whose variables are all set"),
        ("TICKLINE_EVERY_STEP", "4", "the nearest is TICKLINE_EVERY_STEPS"),
    ] {
        let run = program.run(&[ON, (name, value)]);
        assert!(matches!(run.complaints()[..], [line] if line.contains(expected)), "{}", run.stderr);
        assert_eq!(run.trace().names(), "step plain swap route run time");
    }
    let run = program.run(&[("TICKLINE", "maybe")]);
    assert!(matches!(run.stderr.lines().collect::<Vec<_>>()[..], [line] if line.ends_with("off or standby")));
}

#[test]
fn sampling_thins_only_the_inside_of_steps() {
    let program = Program::new(|_| {
        for number in 1..=8 {
            let step = step!("step", number);
            event!("inside");
            counter!("counter", number);
            let handle = step.handle();
            let work = move || {
                let inside = handle.enter();
                drop(span!("joined"));
                drop(inside);
                drop(span!("apart"));
            };
            std::thread::spawn(work).join().unwrap();
        }
        drop(span!("outside"));
    });
    let trace = program.run(&[ON, ("TICKLINE_EVERY_STEPS", "4")]).trace();
    let count = |name| trace.all(name).len();
    assert_eq!(["step", "inside", "joined", "apart", "outside", "counter"].map(count), [8, 2, 2, 8, 1, 9]);
    assert_eq!(trace.all("joined").iter().map(|span| span.args["in_step"].clone()).collect::<Vec<_>>(), [4, 8]);
    let verbose = program.run(&[ON, ("TICKLINE_EVERY_STEPS", "4"), ("TICKLINE_VERBOSE", "1")]).trace();
    assert_eq!(verbose.all("joined").len(), 8);
}

#[test]
fn start_and_stop_cut_exactly_where_they_are_called() {
    let program = Program::new(|_| {
        let before = span!("before");
        tickline::start();
        drop((before, span!("first")));
        let (across, detached) = (span!("across"), span!("detached").detach());
        tickline::stop();
        drop(span!("between"));
        tickline::start();
        drop((across, detached));
        drop(span!("second"));
        tickline::stop();
        tickline::flush();
        answer(files(".".as_ref(), "chrome_tracing.json").len());
    });
    let run = program.run(&[]);
    let outlines: Vec<_> = run.traces().iter().map(|trace| trace.outline()).collect();
    assert_eq!(outlines, ["detached #1:\n  detached…\nmain:\n  first\n  across…\n", "main:\n  second\n"]);
    assert_eq!(run.answers(), ["2"], "flush waits for the traces");
}

#[test]
fn a_step_limit_is_exact() {
    let program = Program::new(|_| {
        for number in 0..10_000 {
            let (_step, _span) = (step!("step", number), span!("inside"));
        }
    });
    let trace = program.run(&[ON, ("TICKLINE_STEPS", "3")]).trace();
    assert_eq!(trace.names(), "step inside step inside step inside");
}

#[test]
fn a_time_limit_ends_the_capture_while_the_program_runs() {
    let program = Program::new(|_| {
        drop(span!("early"));
        obey(|name| drop(span!(name)));
        sleep_ms(50);
    });
    let mut running = program.start(&[ON, ("TICKLINE_TIMELIMIT", "0.3")]);
    running.await_log("wrote", 1);
    running.tell("late");
    assert_eq!(running.finish().trace().names(), "early");
}

#[test]
fn the_manual_has_the_table_of_settings() {
    let (manual, table) = (repository().join("docs/settings.md"), tickline::__private::command::settings_table());
    assert!(std::fs::read_to_string(manual).unwrap().contains(&table), "docs/settings.md should hold:\n{table}");
}
