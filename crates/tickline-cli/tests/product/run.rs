//! `tickline run`.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Pid, Signal, kill_process_group};
use tickline::span;

use crate::support::{
    Program, Running, TICKLINE, answer, bare_command, bytes_in, eventually, files, in_fork, obey, sleep_ms, works,
};

const RUN: &[&str] = &[TICKLINE, "run", "--"];

#[test]
fn run_exports_all_processes_and_passes_on_the_status() {
    let program = Program::new(|_| {
        let _parent = span!("parent");
        in_fork(|| drop(span!("child")));
        std::process::exit(7);
    });
    let run = Running::start(program.command(RUN, "", &[])).finish();
    assert_eq!((run.status.code(), run.trace().names().as_str()), (Some(7), "parent child"));
    assert_eq!(files(program.home.path(), ".json").len(), 1);
    assert_eq!(program.export(&[run.trace_paths()[0].parent().unwrap().to_str().unwrap()]).names(), "parent child");

    assert_eq!(program.tickline(&["run", "--", "./missing"]).status.code(), Some(127));
    assert!(program.tickline(&["run", "true"]).succeeded().stderr.contains("recorded nothing"));
}

#[test]
fn run_forwards_signals_and_exports_however_the_program_ends() {
    let program = Program::new(|_| {
        let _open = span!("serving");
        tickline::flush();
        answer(std::process::id());
        obey(|_| {});
    });
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL] {
        // A shell's background job ignores SIGINT, and so would the program.
        let mut running = Running::start(program.command(&["env", "--default-signal", TICKLINE, "run", "--"], "", &[]));
        let pid = running.hear();
        if signal == libc::SIGKILL {
            assert!(works(&["sh", "-c", &format!("kill -9 {pid}")]));
        } else {
            running.signal(signal);
        }
        assert!(eventually(|| running.child.try_wait().unwrap().is_some()));
        let run = running.finish();
        assert_eq!((run.status.code(), run.status.signal()), (Some(128 + signal), None));
        assert_eq!(run.trace().outline(), "main:\n  serving…\n");
    }
}

#[test]
fn the_program_has_the_signal_settings_that_it_would_have_had() {
    let home = tempfile::tempdir().unwrap();
    for option in ["--ignore-signal=HUP,INT,PIPE,CHLD", "--default-signal", "--block-signal=USR1"] {
        let [bare, under_run] = [&[], RUN].map(|launcher| {
            let mut command = bare_command("env", home.path());
            command.arg(option).args(launcher).args(["cat", "/proc/self/status"]);
            let status = Running::start(command).finish().succeeded().stdout;
            let masks = status.lines().filter(|line| line.starts_with("SigIgn") || line.starts_with("SigBlk"));
            masks.map(String::from).collect::<Vec<_>>()
        });
        assert_eq!((bare.len(), &bare), (2, &under_run), "{option}");
    }
}

#[test]
fn a_signal_arrives_once_whether_it_goes_to_the_group_or_to_run_alone() {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: libc::c_int) {
        COUNT.fetch_add(1, Relaxed);
    }
    let program = Program::new(|_| {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(libc::SIGTERM, count as *const () as libc::sighandler_t) };
        answer("ready");
        for _ in std::io::stdin().lines() {
            assert!(eventually(|| COUNT.load(Relaxed) > 0));
            sleep_ms(200);
            answer(COUNT.swap(0, Relaxed));
        }
    });
    let mut command = program.command(RUN, "", &[]);
    command.process_group(0);
    let mut running = Running::start(command);
    running.hear();
    for _ in 0..2 {
        kill_process_group(Pid::from_child(&running.child), Signal::TERM).unwrap();
        assert_eq!(running.tell(""), "1");
        running.signal(libc::SIGTERM);
        assert_eq!(running.tell(""), "1");
    }
}

#[test]
fn a_program_in_standby_stays_so() {
    let program = Program::new(|_| obey(|name| drop(span!(name))));
    std::fs::write(program.path("config.json"), r#"{"enable": 0, "prof_dir": "tickline-out"}"#).unwrap();
    for setting in [("TICKLINE", "standby"), ("SERVICE_PROF_CONFIG_PATH", "config.json")] {
        let mut running = Running::start(program.command(RUN, "", &[setting]));
        // It has had no span yet.
        assert!(eventually(|| program.tickline(&["status"]).status.success()));
        running.tell("off");
        program.tickline(&["start"]).succeeded();
        running.tell("on");
        assert_eq!(running.finish().trace().names(), "on");
    }
}

fn many_spans(_: &str) {
    for index in 0..200_000 {
        drop(span!("work", index));
    }
    drop(span!("last"));
}

#[test]
fn the_trace_keeps_the_disk_budget_and_the_message_says_how_to_get_the_rest() {
    let program = Program::new(many_spans);
    let run = Running::start(program.command(RUN, "", &[("TICKLINE_MAX_DISK", "8MiB")])).finish().succeeded();
    assert!((7 << 20..=8 << 20).contains(&bytes_in(&program.path("tickline-out"))));
    let trace = run.trace();
    let said = format!("cut to the newest {:.0} MiB", trace.path.metadata().unwrap().len() as f64 / 1024.0 / 1024.0);
    assert!(run.stderr.contains(&said) && trace.all("last").len() == 1, "{run:?}");
    let folder = run.stderr.rsplit_once("for all of it, run: tickline export ").unwrap().1.split(' ').next().unwrap();
    assert_eq!(program.export(&[folder]).all("work").len(), 200_000);
}

#[test]
fn the_export_can_be_interrupted() {
    let program = Program::new(many_spans);
    assert!(works(&["mkfifo", program.path("pipe").to_str().unwrap()]));
    let running = Running::start(program.command(&[TICKLINE, "run", "-o", "pipe", "--"], "", &[]));
    // The export has begun once the pipe is open, and cannot end before that is read.
    let pipe = std::fs::File::open(program.path("pipe")).unwrap();
    running.signal(libc::SIGTERM);
    let written = std::io::read_to_string(pipe).unwrap();
    assert!(!written.contains("\"last\"") && running.finish().stderr.contains("error: interrupted"));
}
