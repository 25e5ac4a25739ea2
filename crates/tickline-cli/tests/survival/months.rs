//! An output directory that has been in use for long: restarts, incidents, old folders and other nodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tickline::{span, step};

use crate::faults::LOCKS_ARE_LOCAL;
use crate::support::{
    ON, Program, Run, Running, Trace, answer, bytes_in, eventually, files, has, obey, own_threads, sleep_ms, works,
};

const SMALL: (&str, &str) = ("TICKLINE_MAX_DISK", "16MiB");
const BUDGET: u64 = 16 << 20;
const RECLAIM: (&str, &str) = ("TICKLINE_RECLAIM", "1");
const SLOW: (&str, &str) = ("TICKLINE_SLOW", "stalled>5ms");
const STEPS: u64 = 100;

/// Its argument is the milliseconds of one slow step, or `kill`, `panic` or `wait`. Its recording takes some 50 KB.
fn engine(how: &str) {
    for number in 0..STEPS {
        let stall_ms = how.parse().ok().filter(|_| number == STEPS / 2);
        let _step = step!(if stall_ms.is_some() { "stalled" } else { "decode" }, number);
        (0..20).for_each(|layer| drop(span!("layer", layer, note = "some twenty letters")));
        sleep_ms(stall_ms.unwrap_or(0));
    }
    tickline::flush();
    match how {
        "kill" => rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap(),
        "panic" => drop(std::panic::catch_unwind(|| panic!())),
        "wait" => obey(|_| {}),
        _ => {}
    }
}

fn run_ranks(program: &Program, ranks: &[&str], settings: &[(&str, &str)]) -> Vec<Run> {
    let running: Vec<_> = ranks.iter().map(|how| Running::start(program.command(&[], how, settings))).collect();
    running.into_iter().map(Running::finish).collect()
}

fn capture_of(run: &Run) -> PathBuf {
    let line = run.stderr.lines().find_map(|line| line.strip_prefix("tickline: recording to "));
    line.unwrap_or_else(|| panic!("{run:?}")).split(';').next().unwrap().into()
}

#[track_caller]
fn assert_whole(program: &Program, folder: &Path) -> Trace {
    let trace = program.export(&[folder.to_str().unwrap()]);
    assert_eq!((trace.all("layer").len() as u64, trace.lost()), (20 * STEPS, 0));
    trace
}

/// Returns the most that the output directory held while `work` ran.
fn peak_bytes(program: &Program, work: impl FnOnce() + Send) -> u64 {
    let (directory, is_over) = (program.path("tickline-out"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut peak = 0;
        while !is_over.swap(worker.is_finished(), Relaxed) {
            // A look at the directory is not one moment, so only what is there twice in a row counts.
            peak = peak.max(bytes_in(&directory).min(bytes_in(&directory)));
            sleep_ms(5);
        }
        peak
    })
}

/// Four ranks. Now and then one is killed or has a slow step, and once one panics.
fn day(number: usize) -> [&'static str; 4] {
    let first = if number == 3 { "panic" } else { "" };
    [first, if number.is_multiple_of(3) { "kill" } else { "" }, ["", "6", "8", "12"][number % 4], ""]
}

#[test]
fn a_month_of_restarts_keeps_the_budget_and_records_its_last_run_whole() {
    let program = Program::new(engine);
    let settings = [SMALL, SLOW, RECLAIM];
    let peak = peak_bytes(&program, || {
        for number in 0..200 {
            for run in run_ranks(&program, &day(number), &settings) {
                assert!(!run.stderr.contains("lost") && !run.stderr.contains("cannot"), "{number}: {run:?}");
            }
        }
    });
    assert!((BUDGET / 2..=BUDGET).contains(&peak), "{peak}");
    let mut last = [(); 4].map(|()| Running::start(program.command(&[], "wait", &settings)));
    last.iter_mut().for_each(|rank| drop(rank.tell("")));
    for run in last.map(Running::finish) {
        assert_whole(&program, &capture_of(&run));
        assert_eq!(run.trace().all("decode").len() as u64, STEPS);
    }
    let saved = program.saved_incidents();
    assert!(saved.iter().map(|(_, folder, _)| bytes_in(folder)).sum::<u64>() <= BUDGET / 4);
    let (_, panic, _) = saved.iter().find(|(kind, ..)| kind == "panic").expect("slow steps do not push a panic out");
    assert!(assert_whole(&program, panic).one("incident").args["cause"].as_str().unwrap().starts_with("panic at"));
}

#[test]
fn without_reclaim_recording_stops_only_when_recordings_fill_the_directory() {
    let program = Program::new(engine);
    let (settings, mut whole) = ([SMALL, SLOW], Vec::new());
    let peak = peak_bytes(&program, || {
        for number in 0.. {
            let runs = run_ranks(&program, &day(number), &settings);
            if runs.iter().any(|run| run.stderr.contains("lost")) {
                break;
            }
            whole.extend(runs.iter().map(capture_of));
        }
    });
    let directory = program.path("tickline-out");
    let recorded: u64 = files(&directory, ".tickline").iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(peak <= BUDGET && recorded > BUDGET / 100 * 95, "{peak} and {recorded}");
    for folder in whole.iter().step_by(50) {
        assert_whole(&program, folder);
    }

    let is_refused = || run_ranks(&program, &[""], &settings)[0].stderr.contains("with nothing written");
    assert!(eventually(is_refused));
    let _running = Running::start(program.command(&[], "wait", &settings));
    assert!(eventually(|| program.tickline(&["status"]).stdout.contains("the disk budget is used up by recordings")));
}

#[test]
fn a_capture_that_has_rolled_goes_on_when_a_full_directory_has_room_again() {
    let program = Program::new(|_| obey(|_| engine("")));
    let mut running = program.start(&[ON, ("TICKLINE_MAX_DISK", "1MiB"), ("TICKLINE_JSON", "0")]);
    for _ in 0..30 {
        running.tell("");
    }
    let mut is_refused = || {
        running.tell("");
        program.tickline(&["status"]).stdout.contains("the disk budget is used up")
    };
    let filler = program.path("tickline-out/20200101T000000Z-host-1-abcdef");
    fs::create_dir(&filler).unwrap();
    fs::write(filler.join("000000.tickline"), vec![0; 1 << 20]).unwrap();
    // A start scans a small directory, and so tells the others what it holds.
    Running::start(program.command(&[], "", &[ON, ("TICKLINE_MAX_DISK", "1MiB")])).tell("");
    assert!(eventually(&mut is_refused));
    fs::remove_dir_all(filler).unwrap();
    assert!(eventually(|| !is_refused()));
}

#[test]
fn a_new_worst_case_is_saved_after_any_number_of_lesser_ones() {
    let program = Program::new(engine);
    let settings = [("TICKLINE_MAX_DISK", "32MiB"), ("TICKLINE_SLOW", "stalled>20ms"), ("TICKLINE_JSON", "0")];
    let runs: Vec<_> = (0..40).flat_map(|_| run_ranks(&program, &["25"; 4], &settings)).collect();
    let counted = runs.iter().filter(|run| run.stderr.contains("1 more incidents were counted and not saved")).count();
    assert!(counted > 50 && counted + program.saved_incidents().len() == 160, "{counted}");

    let worst = run_ranks(&program, &["450"], &settings)[0].incidents().remove(0);
    let (steps, stalled) = (worst.all("decode"), worst.one("stalled"));
    let before = steps.iter().filter(|step| step.ts < stalled.ts).count();
    assert!(stalled.dur >= 450e3 && before >= 3 && steps.len() >= before + 3);
    let report = crate::support::report(program.home.path(), &[worst.path.parent().unwrap().to_str().unwrap()]);
    assert_eq!(report["spans"][0]["name"], "stalled");
}

#[test]
fn a_much_worse_step_does_not_wait_for_its_turn() {
    let program = Program::new(|_| {
        for (number, ms) in (0..).zip([25, 25, 25, 25, 25, 25, 25, 400]) {
            let stalled = step!("stalled", number);
            sleep_ms(ms);
            drop(stalled);
            (0..5).for_each(|number| drop(step!("decode", number)));
            sleep_ms(1200);
        }
        engine("kill");
    });
    let run = run_ranks(&program, &[""], &[("TICKLINE_SLOW", "stalled>20ms")]).remove(0);
    assert!(run.stderr.contains("incident: stalled 7 took 4") && run.incidents().len() < 8, "{run:?}");
}

#[test]
fn the_drain_does_not_look_into_old_folders_before_it_records() {
    let program = Program::new(|_| {
        drop(span!("work"));
        assert!(tickline::try_flush());
        let (_, drain) = own_threads().into_iter().find(|(name, _)| name == "tickline-drain").unwrap();
        answer(drain);
    });
    let first = run_ranks(&program, &[""], &[ON]).remove(0);
    for pid in 0..5000 {
        let folder = program.path(&format!("tickline-out/20200101T000000Z-host-{pid}-abcdef"));
        fs::create_dir(&folder).unwrap();
        fs::hard_link(capture_of(&first).join("000000.tickline"), folder.join("000000.tickline")).unwrap();
    }
    if !has("strace", works(&["strace", "true"])) {
        return;
    }
    let strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=openat,getdents64", "-o", "calls"];
    let run = Running::start(program.command(&strace, "", &[ON])).finish().succeeded();
    let calls = fs::read_to_string(program.path("calls")).unwrap();
    let of_drain = calls.lines().filter(|line| line.split(' ').next() == Some(run.answers()[0])).count();
    assert!((10..200).contains(&of_drain), "{of_drain}");
    assert_eq!(program.export(&[capture_of(&run).to_str().unwrap()]).names(), "work");
}

#[test]
fn a_recording_on_another_node_is_not_deleted_where_locks_are_local() {
    let program = Program::new(|how| {
        LOCKS_ARE_LOCAL.store(true, Relaxed);
        engine(how);
        drop(span!("last"));
    });
    let settings = [ON, ("TICKLINE_MAX_DISK", "1MiB"), RECLAIM];
    let mut live = Running::start(program.command(&[], "wait", &settings));
    live.tell("");
    let later: Vec<_> = (0..30).map(|_| capture_of(&run_ranks(&program, &[""], &settings)[0])).collect();
    assert!(!later[0].exists(), "the budget has been reached");
    assert_eq!(assert_whole(&program, &capture_of(&live.finish())).all("last").len(), 1);
}

#[test]
fn children_write_to_their_parents_directory_and_are_read_with_it() {
    let program = Program::new(|role| {
        if role == "child" {
            return drop(span!("child"));
        }
        fs::create_dir_all("elsewhere").unwrap();
        for _ in 0..3 {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            child.args(std::env::args().skip(1)).env("TEST_PROGRAM_ARGUMENT", "child").current_dir("elsewhere");
            assert!(child.status().unwrap().success());
        }
        std::env::set_current_dir("elsewhere").unwrap();
        crate::support::in_fork(|| drop(span!("forked")));
    });
    for _ in 0..2 {
        run_ranks(&program, &[""], &[ON]).remove(0).succeeded();
    }
    assert_eq!(program.export(&[]).names(), "child child child forked");
    assert_eq!(program.path("elsewhere").read_dir().unwrap().count(), 0);
}

#[test]
fn a_rank_that_starts_late_records_its_time_or_says_why_not() {
    let program = Program::new(|_| obey(|name| drop(span!(name))));
    fs::write(program.path("config.json"), r#"{"enable": 1, "prof_dir": "tickline-out", "timelimit": 3}"#).unwrap();
    let start = |name| {
        let mut rank = program.start(&[("SERVICE_PROF_CONFIG_PATH", "config.json")]);
        rank.tell(name);
        rank
    };
    let early = start("early");
    sleep_ms(2500);
    let mut late = start("late");
    early.await_log("wrote", 1);
    // The early rank would have switched the file off by now.
    sleep_ms(1500);
    late.tell("still");
    late.await_log("wrote", 1);
    assert!(eventually(|| fs::read_to_string(program.path("config.json")).unwrap().contains(r#""enable": 0"#)));
    start("too late").await_log("not recording: another process reached its limit", 1);
    assert_eq!(late.finish().trace().names(), "late still");
}
